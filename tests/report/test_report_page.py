"""report.py from end to end, and its page in a real browser."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic import answers, evaluate, model, questions, sweep, train
from tiny import write_submission

from robustqa.data.records import Answer, Example

ROOT = Path(__file__).parents[2]
MARKUP = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
CONTEXT = f"🦉 {MARKUP} \ud83d Zoe\u0301 met =SUM(A1) in Oslo."
ODD = Example("odd", f"{MARKUP} 5% a_b | c?", CONTEXT, (Answer("Oslo", CONTEXT.index("Oslo")),), "race")
DEV = [*questions(), ODD]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The results page of a small sweep, made in a process of its own, and the modules that this imported."""
    save = tmp_path_factory.mktemp("save")
    odd = (CONTEXT.index("=SUM"), CONTEXT.index("Oslo") + 4)
    cells = []
    for blocks, seed, every in ((0, 1, 2), (1, 1, 3), (1, 2, 1)):
        spans = [*answers(DEV[:-1], lambda at, every=every: at % every == 0), odd]
        run = train(save, "run", DEV, spans, reinit_layers=blocks, seed=seed)
        cells.append((f"{blocks} <b>$x^$</b>", {"reinit-layers": blocks}, seed, run, "finished"))
    sweep(save, [*cells, (MARKUP, {}, 1, None, "failed")], cells[0][0], title=MARKUP)
    command = [sys.executable, "-X", "importtime", "report.py", "--save-dir", save, "--num-errors", "99"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return save / "report", {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_every_table_and_figure_has_its_files_and_the_page_needs_none_of_them(report):
    folder, imported = report
    assert "matplotlib" in imported and not imported & {"torch", "transformers"}
    page = (folder / "index.html").read_text("utf-8")
    files = {path.relative_to(folder).as_posix() for path in folder.glob("*/[!.]*")}
    assert set(re.findall(r'href="((?:tables|figures)/.*?)"', page)) == files
    tables = "scores datasets kinds sample changes problems rules".split()  # noqa: SIM905
    figures = "gains datasets against-reinit-layers lengths confidence kinds curves".split()  # noqa: SIM905
    wanted = {f"{name}.{suffix}" for name in tables for suffix in ("md", "tex", "csv")}
    wanted |= {f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")}
    assert {re.sub(r".*/(save\d+-)?", "", name) for name in files} == wanted
    assert set(re.findall(r'src="(.{5})', page)) == {"data:"} and "<script>window" not in page


def test_mistakes_end_in_one_line(refusal, report, tmp_path):
    assert "is not a folder" in refusal("report.py", "--save-dir", tmp_path / "x")
    assert "holds no run" in refusal("report.py", "--save-dir", tmp_path)
    for flag in ("--baseline", "--system"):
        assert f"{flag} 'x' names no" in refusal("report.py", "--save-dir", report[0].parent, flag, "x")


def test_without_labels_it_lists_the_answers_and_a_second_report_clears_only_its_own_files(script, tmp_path):
    test = questions(3, labelled=False)
    saved = evaluate(tmp_path / "a", model("m"), test, answers(test, bool))
    assert "no scores" in script("report.py", "--save-dir", tmp_path).stderr
    tables = tmp_path / "report" / "tables"
    assert len(list(tables.glob("test-answered.*"))) == 3
    (tables / "mine.tex").write_text("")
    (saved / "evaluation.json").unlink()
    script("report.py", "--save-dir", tmp_path)
    assert sorted(path.name for path in tables.glob("[!.]*")) == [
        "mine.tex",
        "problems.csv",
        "problems.md",
        "problems.tex",
    ]


def test_a_real_run_and_its_upload(script, data, tiny_qa, tmp_path):
    names = ["--eval-dir", data / "val", "--eval-datasets", "towns"]
    training = ["--train-dir", data / "train", "--train-datasets", "towns", "--val-dir", data / "val", "--max-steps", 2]
    where = ["--model", tiny_qa, "--run-name", "real", "--save-dir", tmp_path, "--sub-file", "s.csv"]
    line = script("train.py", "--do-train", "--do-eval", *training, *names, *where).stdout.rpartition("Eval F1: ")[2]
    script("submit.py", tmp_path / "real-01" / "validation_s.csv", *names, "--note", "=first try")
    write_submission(tmp_path / "other.csv", {f"towns{at}": "in" for at in range(24, 34)})
    script("submit.py", tmp_path / "other.csv", *names)
    assert not script("report.py", "--save-dir", tmp_path, "--out-dir", tmp_path / "out").stderr

    name, f1, *_ = next(tmp_path.glob("out/tables/*-scores.csv")).read_text("utf-8").splitlines()[1].split(",")
    assert (name, float(f1)) == ("real-01", float(line.partition(",")[0]))
    _, first, second = (tmp_path / "out" / "tables" / "uploads.csv").read_text("utf-8").splitlines()
    assert ",real-01," in first and first.endswith("'=first try") and ",unknown," in second
    page = (tmp_path / "out" / "index.html").read_text("utf-8")
    assert "python train.py --do-train --do-eval" in page


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser, report):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((report[0] / "index.html").as_uri())
    yield page
    assert not errors and page.evaluate("window.ran") is None and len(requests) == 1
    page.close()


def column(page, number, within=".browser"):
    return page.locator(f"{within} tbody td:nth-child({number})").all_text_contents()


def test_the_filter(page):
    def count():
        return int(page.locator(".browser output").text_content().split()[0])

    assert count() == 25  # the errors of the seed that gets every third answer right
    page.select_option("[name=dataset]", "duorc")
    assert count() == 8 and all("duorc" in text for text in column(page, 1))
    page.select_option("[name=change]", "wrong to right")
    assert [text.rpartition(" ")[2] for text in column(page, 1)] == ["duorc3", "duorc9"]
    page.select_option("[name=after]", index=2)
    assert count() == 6
    page.select_option("[name=change]", "")
    page.select_option("[name=dataset]", "")
    assert (count(), len(column(page, 1))) == (37, 25)
    page.fill("[name=page]", "2")
    assert len(column(page, 1)) == 12
    page.fill("[name=search]", "NUMBER 11")
    assert len(column(page, 1)) == 3
    assert "…" in column(page, 2)[0]
    page.locator(".browser td button").first.click()
    assert column(page, 2)[0] == DEV[11].context


def test_text_stays_text_and_highlights_are_in_place_after_an_emoji(page):
    page.select_option("[name=kind]", "too long")
    assert column(page, 1)[0].startswith(ODD.question) and page.locator("h2", has_text=MARKUP).count() == 1
    for place in (".browser tbody", "[id$=-sample] tr:has-text('Oslo')"):
        assert page.locator(f"{place} mark.gold").all_text_contents() == ["Oslo"]
        assert "".join(page.locator(f"{place} mark.predicted").all_text_contents()) == "=SUM(A1) in Oslo"


def test_the_filters_and_their_rows_are_the_same_after_back(browser, report):
    def view():
        chosen = [page.input_value(f"[name={name}]") for name in ("after", "before", "dataset", "kind", "search")]
        return chosen, page.locator("[aria-sort]").all_text_contents(), column(page, 1)

    page = browser.new_page()
    page.goto((report[0] / "index.html").as_uri())
    page.select_option("[name=after]", index=2)
    page.select_option("[name=kind]", "")
    page.select_option("[name=dataset]", "duorc")
    page.fill("[name=search]", "number 1")
    page.press("[name=search]", "Enter")
    page.click("th:has-text('Sure')")
    page.click("nav a >> text=Every answer")
    before = view()
    assert before[0][0].endswith("seed 2") and before[0][2:] == ["duorc", "", "number 1"] and len(before[2]) == 3
    with page.expect_navigation():
        page.click("a[href$='.png']")
    page.go_back()
    page.wait_for_selector("[aria-sort]")
    assert view() == before
    page.close()


def test_a_comparison_names_marks_and_searches_both_answers(page):
    page.select_option("[name=change]", "wrong to right")
    page.fill("[name=search]", "du0w0")  # only the system before said this
    assert column(page, 1) == []
    page.fill("[name=search]", "du1w0")
    assert (column(page, 4), column(page, 5)) == (["du1w0"], ["du1w20 du1w21"])
    assert page.locator(".browser tbody mark.before").all_text_contents() == ["du1w0"]
    assert page.locator(".browser tbody mark.predicted").all_text_contents() == ["du1w20 du1w21"]


def test_a_phone_keeps_names_in_sight(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    table = page.locator("[id^=table][id$=-datasets] .scroll")
    name = table.locator("td").first
    left = name.bounding_box()["x"]
    assert table.evaluate("(box) => { box.scrollLeft = 9999; return box.scrollLeft }") > 100
    assert name.bounding_box()["x"] == pytest.approx(left, abs=1) and name.bounding_box()["width"] < 200


def test_sorting_is_by_number_over_all_pages_and_a_third_click_undoes_it(page):
    page.select_option("[name=kind]", "")
    page.click("th:has-text('Sure')")
    low = list(map(int, column(page, 8)))
    page.fill("[name=page]", "2")
    both = low + list(map(int, column(page, 8)))
    assert both == sorted(both) and len(set(both)) > 10
    page.click("th:has-text('Sure')")
    assert int(column(page, 8)[0]) == both[-1]

    table = "[id$=-scores]"
    for expected in (["50.00", "66.22"], ["66.22", "50.00"], ["50.00", "66.22"]):
        page.locator(f"{table} th:has(:text-is('F1'))").click()
        assert [text.split()[0] for text in column(page, 4, table)] == expected
