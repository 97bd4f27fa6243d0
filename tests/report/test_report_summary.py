"""The page's first lines, its names for the splits, and its words on other people's data."""

import html
import re
import shutil
from dataclasses import replace

import pytest
from synthetic import answers, evaluate, member, model, questions, train
from tiny import write_submission

import robustqa as rq
from robustqa.catalogue import scores
from robustqa.data.records import Answer, Example
from robustqa.report import figures, mistakes
from robustqa.results import uploads
from robustqa.results.evaluations import System, read_answers


@pytest.fixture
def page_of(script, monkeypatch):
    """Runs report.py without drawing, and gives the page's text."""
    monkeypatch.setattr(figures.Figure, "savefig", lambda *_, **__: None)

    def run(folder):
        script("report.py", "--save-dir", folder)
        page = (folder / "report" / "index.html").read_text("utf-8")
        return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<.*?>", " ", page)).split())

    return run


def first_lines(folder):
    page = rq.ResultsPage(folder, folder / "report")
    page.add_summary()
    return " ".join(" ".join(line) for line in page.first_lines)


def check(evaluation):
    """What submit.py does with a file of this evaluation's answers."""
    examples, predictions = read_answers(evaluation)
    said = {item.key: answer.text for item, answer in zip(examples, predictions, strict=True)}
    file = evaluation.parent.parent / f"{evaluation.name.partition('-')[0]}_answers.csv"
    write_submission(file, {key[1]: text for key, text in said.items()})
    uploads.trace_upload(file, said, None, None)
    return file


def project(save, datasets, labelled_test=False):
    """On dev, the baseline scores 25, `final` 50 and `pcl` 100. Only `final` answers the test set."""
    dev, test = questions(12, datasets), questions(12, datasets, labelled_test)
    test = [replace(item, id=f"test-{item.id}") for item in test]
    on = {split: ["any.py", "--eval-dir", f"data/oodomain_{split}"] for split in ("val", "test")}
    runs = [train(save, name, dev, answers(dev, lambda at: at % 4 == 0), lr=name) for name in ("baseline", "eda")]
    vote = System("vote", {}, list(map(member, runs)))
    evaluate(save / "final", vote, dev, answers(dev, lambda at: at % 2), command=on["val"])
    evaluate(save / "pcl", model("m", kind="adapted", transductive=True), dev, answers(dev, lambda at: True))
    return check(evaluate(save / "final", vote, test, answers(test, lambda at: at % 3), command=on["test"]))


def test_the_first_lines_name_the_best_and_the_upload_and_say_why_they_differ(tmp_path, page_of):
    project(tmp_path, ["race", "duorc", "relation_extraction"])
    text = page_of(tmp_path)
    start = text[: text.index("Made by robustqa")]
    assert "Best on dev (oodomain_val): pcl. F1 100.00 [100.0, 100.0]; against baseline-01, +75.00 [" in start
    assert "To upload: final/test_answers.csv. It was made by final, the simple ensemble of baseline-01 + eda" in start
    assert "Its dev F1 is 50.00 [" in start and "pcl scores +50.00 [" in start and "more than noise" in start
    assert "As the highest of 4" in start
    assert "It is transductive" in start and f" --runs {tmp_path.name}/pcl " in start
    assert "pcl ‡ best 100.00" in text and "final upload 50.00" in text
    assert "Dev (oodomain_val): 36 questions" in text and "Test (oodomain_test): 36 questions" in text
    for table in ("uploads.csv", "test-answered.csv"):
        assert ",50.00" in next(tmp_path.glob(f"report/tables/{table}")).read_text("utf-8")


def test_the_upload_is_the_last_test_file_that_is_still_as_it_was_checked(tmp_path):
    first = project(tmp_path, ["race"])
    test = questions(12, ["race"], False)
    adapted = model("m", kind="adapted", transductive=True)
    second = check(evaluate(tmp_path / "pcl", adapted, test, answers(test, bool)))
    assert "To upload: pcl/test" in first_lines(tmp_path) and "They are the same system" in first_lines(tmp_path)
    assert "transductive" in first_lines(tmp_path).partition("To upload")[2]
    second.write_text("edited")
    assert "To upload: final/test" in first_lines(tmp_path)
    first.unlink()
    assert "has changed or gone since" in first_lines(tmp_path)


def test_an_upload_never_borrows_the_score_of_another_system_in_its_folder(tmp_path):
    dev, test = questions(), questions(labelled=False)
    evaluate(tmp_path / "final", model("old"), dev, answers(dev, bool))
    assert "Nothing to upload yet" in first_lines(tmp_path)
    check(evaluate(tmp_path / "final", model("new"), test, answers(test, bool)))
    assert "has no score on dev" in first_lines(tmp_path)


@pytest.mark.parametrize("labelled_test", [False, True])
def test_other_data_hears_of_no_course_and_a_labelled_test_set_is_named_as_one(tmp_path, page_of, labelled_test):
    project(tmp_path / "save", ["leases"], labelled_test)
    text = page_of(tmp_path / "save")
    exported = "".join(path.read_text("utf-8") for path in tmp_path.glob("save/report/tables/[!.]*"))
    assert not re.search("course|leaderboard|(?<!tab:)upload", text + exported, re.IGNORECASE)
    assert "Best on dev (oodomain_val): pcl." in text and "Test (oodomain_test): 12 questions of leases" in text
    assert ("On test (oodomain_test), its F1 is 66.67." in text) == labelled_test


@pytest.mark.parametrize(
    ("command", "in_training", "title"),
    [
        ("--do-train", True, "In-domain dev (indomain_val)"),
        ("--do-train --do-eval --val-dir=a/dev --eval-dir a/test", True, "Dev (dev)"),
        ("--do-train --do-eval --val-dir=a/dev --eval-dir a/test", False, "Test (test)"),
        ("--do-eval --eval-dir C:\\data\\oodomain_train\\", False, "Training data (oodomain_train)"),
        ("--do-eval --eval-dir latest", False, "Dev (latest)"),
    ],
)
def test_a_section_names_its_split(tmp_path, command, in_training, title):
    dev, notes = questions(3), {"in_training": in_training}
    evaluate(tmp_path / "a", model("m"), dev, answers(dev, bool), notes=notes, command=["train.py", *command.split()])
    assert rq.ResultsPage(tmp_path, tmp_path).found[0].title.startswith(f"{title}: 9 questions")


def test_systems_that_abstain_share_a_table_and_are_scored_with_and_without_an_answer(tmp_path, page_of):
    full = questions(36, ["leases"])
    dev = [replace(item, answers=()) if at % 3 == 0 else item for at, item in enumerate(full)]
    right = answers(full, lambda at: True)
    evaluate(tmp_path / "baseline", model("b"), dev, right)
    for seed, threshold in ((1, 0.5), (2, 1.5)):  # it abstains on all 12 with no answer, and on 6 of the other 24
        spans = [(0, 0) if at % 3 == 0 or at % 6 == 1 else span for at, span in enumerate(right)]
        run = train(tmp_path, "tuned", dev[:1], right[:1], seed=seed)
        shutil.rmtree(run / "evaluations")
        evaluate(run, model(run, run=run), dev, spans, null_threshold=threshold, max_answer_length=80)
    (comparison,) = rq.ResultsPage(tmp_path, tmp_path).found

    def rows(table):
        return table.spelled(str)[1:]

    assert rows(scores.abstention_table(comparison)) == [
        ["baseline", "66.67", "100.00", "0.00", "0.0", "None"],
        ["tuned", "83.33", "75.00", "100.00", "50.0", "1.00"],
    ]
    overall = scores.score_table(comparison)
    assert [row.get("Notes") for row in overall.rows] == [None, "abstains; up to 80 tokens", None]
    assert rows(overall)[-1][:3] == ["never answering", "None", "33.33"]
    study = mistakes.Study(comparison, comparison.rows[1])
    assert study.kinds_table().columns[-2:] == ["Wrongly abstained", "Should abstain"]
    assert [row[-2:] for row in rows(study.kinds_table())] == [["0.0", "33.3"], ["16.7", "0.0"]]
    assert rows(study.change_table())[-1][-3::2] == ["(unanswerable)", "(no answer)"]
    assert "(no answer) wrongly abstained" in page_of(tmp_path)


def test_one_system_at_several_thresholds_has_a_row_for_each(tmp_path):
    dev = questions(3)
    for threshold in (None, 0.0, 2.0):
        evaluate(tmp_path / "a", model("m"), dev, answers(dev, bool), null_threshold=threshold)
    (comparison,) = rq.ResultsPage(tmp_path, tmp_path).found
    assert [row.label for row in comparison.rows] == [f"a (abstains {how})" for how in ("never", "above 0", "above 2")]


def test_rules_other_than_squads_are_named_and_used(tmp_path):
    usual = [Example("1", "?", "東京都です", (Answer("東京都", 0),), "towns")]
    for folder, dev in (("ja", [replace(usual[0], language="ja")]), ("usual", usual)):
        evaluate(tmp_path / folder / "a", model("m"), dev, [(0, 2)])
    assert "F1 80.00, by JSQuAD's rules." in first_lines(tmp_path / "ja")
    assert "F1 0.00." in first_lines(tmp_path / "usual")
    titles = [comparison.title for comparison in rq.ResultsPage(tmp_path, tmp_path).found]
    assert [title.partition("decoder")[2] for title in titles] == ["; scored by JSQuAD's rules", ""]
