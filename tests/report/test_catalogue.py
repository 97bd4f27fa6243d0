"""`status`, the results page and the model card show one catalogue, so they say the same."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from runs import eval_f1, questions, training
from synthetic import answers, edit, evaluate, model, sweep, train
from synthetic import questions as invented

import robustqa as rq
from robustqa.catalogue.folder import Catalogue
from robustqa.catalogue.paths import Paths
from robustqa.catalogue.scores import score_text
from robustqa.report import figures
from robustqa.results.evaluation_files import parse_header
from robustqa.results.evaluations import Seen, read_evaluation, save_evaluation
from robustqa.results.job_records import RowRecord, read_sweep_file
from robustqa.results.runs import kept_epoch
from robustqa.storage import write_versioned

DEV = invented(36, ["notes"])
PROFILE = """
model = "unused"

[baseline.start]
script = "train"
lr = {lr}

[finetune.{name}]
script = "train"
model = "@start"
lr = 0.02
"""


def right_on(count, examples=DEV):
    return answers(examples, lambda at: at < count)


@pytest.fixture
def page(script):
    """Runs report.py, and gives one of its tables by the rows' names."""

    def run(save, table="dev-scores", *flags):
        script("report.py", "--save-dir", save, *flags)
        lines = (save / "report" / "tables" / f"{table}.csv").read_text("utf-8-sig").splitlines()
        return {next(iter(row.values())): row for row in csv.DictReader(lines)}

    return run


def status(save):
    found = rq.Status(save).as_json()
    return found | {"entries": {entry["name"]: entry for entry in found["entries"]}}


def text_in(folder):
    return "".join(path.read_text("utf-8") for path in folder.rglob("*") if path.suffix in (".html", ".md", ".csv"))


@pytest.fixture(scope="module")
def run(script, data, tiny_qa, tmp_path_factory):
    save = tmp_path_factory.mktemp("save")
    script("train.py", *training(data, tiny_qa, save))
    return save / "run-01"


def test_scores_gains_and_the_best_leave_out_what_was_trained_on(page, tmp_path):
    for name, right, trained in (("baseline", 18, 0), ("by-heart", 36, 36), ("half", 21, 18)):
        spans = answers(DEV, lambda at, name=name, right=right: at % 2 if name == "baseline" else at < right)
        saved = evaluate(tmp_path / name, model(name), DEV, spans)
        seen = Seen(frozenset(example.key for example in DEV[:trained]))
        save_evaluation(read_evaluation(saved).having_seen(seen), tmp_path / name)
    rows, found = page(tmp_path), status(tmp_path)
    assert (rows["half"]["F1"], rows["half"]["F1 gain"], rows["by-heart"]["F1 gain"]) == ("16.67", "-33.33", "")
    assert found["entries"]["half"]["f1"] == pytest.approx(100 / 6) and found["entries"]["by-heart"]["remarks"]
    assert found["best"]["name"] == "baseline" and "Best on dev: baseline." in text_in(tmp_path / "report")


def test_the_card_gives_the_held_out_score(script, run, tmp_path):
    run = shutil.copytree(run, tmp_path / "save" / "run-01")
    tiny.write_dataset(tmp_path / "half" / "towns", tiny.examples(6) + tiny.examples(5, skip=50))
    script("train.py", "--do-eval", "--save-dir", run, "--eval-dir", tmp_path / "half", "--eval-datasets", "towns")
    (held_out,) = filter(None, (parse_header(folder).held_out for folder in run.glob("evaluations/*")))
    rq.export_model(run, tmp_path / "out")
    assert re.search(rf"\| +{held_out.overall.f1:.2f} .*without 6 trained-on", text_in(tmp_path / "out"))


def test_a_score_belongs_to_the_weights_that_made_it(script, page, data, run, tiny_qa, tmp_path):
    run = shutil.copytree(run, tmp_path / "run-01")
    own = status(tmp_path)["entries"]["run-01"]["f1"]
    other = eval_f1(script("train.py", "--do-eval", "--model", tiny_qa, "--save-dir", run, *questions(data)).stdout)
    wanted = {"run-01": f"{own:.2f}", f"{tiny_qa.name} in run-01": f"{other:.2f}"}
    assert len(set(wanted.values())) == 2
    assert {name: f"{entry['f1']:.2f}" for name, entry in status(tmp_path)["entries"].items()} == wanted
    assert {name: row["F1"] for name, row in page(tmp_path, "dev-scores", "--baseline", "run-01").items()} == wanted


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_checkpoint_without_weights_is_named_by_all(page, refusal, data, run, tmp_path, has_manifest):
    run = shutil.copytree(run, tmp_path / "run-01")
    (run / "checkpoint" / "model.safetensors").unlink()
    if not has_manifest:
        (run / "manifest.json").unlink()
    entry, listed = status(tmp_path)["entries"]["run-01"], page(tmp_path, "problems")["run-01"]
    assert entry["state"] == listed["State"] == "damaged"
    refused = refusal("train.py", "--do-eval", "--save-dir", run, *questions(data))
    assert all("model.safetensors" in text for text in (entry["detail"], listed["Why"], refused))


def test_the_kept_epoch_other_rules_and_never_answering_are_in_both_tables(page, tmp_path):
    dev = [replace(item, answers=()) if at % 4 == 0 else item for at, item in enumerate(DEV)]
    run = train(tmp_path, "long", dev, right_on(20), num_epochs=4)
    edit(run / "manifest.json", results={"step": 40, "best_step": 10})
    evaluate(tmp_path / "other", model("m"), dev, right_on(9), max_answer_length=80)
    rows, found = page(tmp_path), status(tmp_path)
    assert rows["long-01"]["Notes"] == f"kept {found['entries']['long-01']['kept']}" == "kept epoch 1 of 4"
    assert [rows["other"]["Notes"]] == found["entries"]["other"]["remarks"] == ["up to 80 tokens"]
    assert float(rows["never answering"]["F1"]) == found["dev"][0]["never_answering"] == 25
    cut_short = {"settings": {"num_epochs": 4, "max_steps": 9}, "results": {"step": 9, "best_step": 3}}
    assert kept_epoch(cut_short) == "step 3 of 9"


def test_status_names_rules_other_than_squads(tmp_path):
    dev = [replace(item, language="ja") for item in DEV]
    evaluate(tmp_path / "a", model("m"), dev, right_on(9))
    assert "JSQuAD" in status(tmp_path)["dev"][0]["rules"] and "JSQuAD" in str(rq.Status(tmp_path))


def test_neither_the_page_nor_the_card_shows_a_folder_outside(script, data, run, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "clients/acme/reader")
    shutil.copytree(data, "clients/acme/data")
    taught = training(Path("clients/acme/data"), tiny_qa, tmp_path / "save", "--teacher", "clients/acme/reader")
    script("train.py", *taught, "--max-steps", 1, "--do-eval", *questions(data), "--sub-file", "a.csv")
    shutil.copy("save/run-01/validation_a.csv", "clients/acme")
    script("submit.py", "clients/acme/validation_a.csv", *questions(data), "--save-dir", "save")
    script("report.py", "--save-dir", "save", "--out-dir", "site")
    script("export.py", "--model", "save/run-01", "--out-dir", "card")
    for text in (text_in(Path("site")), text_in(Path("card"))):
        assert "reader" in text and not re.search(f"acme|clients|{tmp_path.parent.name}|{data.name}/", text)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("--model=C:\\Users\\ines\\runs\\a-01\\checkpoint", "--model=a-01"),
        ("/home/ines/project/datasets/oodomain_val", "datasets/oodomain_val"),
        ("/home/ines/my (old) ideas/loss.py:Mix(file='/home/ines/a.txt', k=1/2)", "loss.py:Mix(file='a.txt', k=1/2)"),
        ("save/../private/x", "x"),
        ("save/data/eda", "save/data/eda"),
        ("org/base", "org/base"),
        ("acme/reader", "reader"),
    ],
)
def test_which_paths_stay_whole(tmp_path, typed, shown):
    train(tmp_path / "save", "a", DEV[:1], right_on(1)[:1])
    assert Paths(Catalogue(tmp_path / "save")).command(["train.py", typed]) == ["train.py", shown]


def test_the_page_replaces_only_its_own_unchanged_files(script, refusal, tmp_path):
    train(tmp_path / "save", "a", DEV, right_on(9))
    flags, index = ["--save-dir", tmp_path / "save", "--out-dir", tmp_path / "site"], tmp_path / "site" / "index.html"
    index.parent.mkdir()
    index.write_text("My home page")
    assert "index.html" in refusal("report.py", *flags)
    assert index.read_text() == "My home page" and list(index.parent.iterdir()) == [index]
    index.unlink()
    script("report.py", *flags)
    train(tmp_path / "save", "b", DEV, right_on(12), lr=1)
    script("report.py", *flags)
    (table := tmp_path / "site" / "tables" / "dev-scores.tex").write_text("% tidied by hand")
    assert table.name in refusal("report.py", *flags) and table.read_text() == "% tidied by hand"


def test_an_edited_profile_gives_the_terminals_rows_and_gains(pipeline, page, tiny_qa, tmp_path):
    save, profile = tmp_path / "save", tmp_path / "mine.toml"
    for lr, name in ((0.03, "first"), (0.0001, "second")):
        profile.write_text(PROFILE.format(lr=lr, name=name))
        printed = pipeline("--profile", profile, "--model", tiny_qa, only="359")[1]
    rows = page(save)
    assert len(rows) == 2 and all(re.search(rf"\n{name} +{row['F1']} ", printed) for name, row in rows.items())
    assert f"{rows['fine-tune second']['F1 gain']} (" in printed
    named = {entry["row"]: f"{entry['f1']:.2f}" for entry in status(save)["entries"].values() if entry["row"]}
    assert named == {name: row["F1"] for name, row in rows.items()} and status(save)["best"]["row"] in rows
    assert len(page(save, "dev-scores", "--replaced")) == 4


def test_final_is_what_made_the_file_and_the_pages_command_takes_the_best(pipeline, page, tiny_qa, tmp_path):
    save, profile = tmp_path / "save", tmp_path / "mine.toml"
    profile.write_text(PROFILE.format(lr=0.0001, name="tuned") + '[submit.final]\nscript = "ensemble"\n')
    pipeline("--profile", profile, "--model", tiny_qa, only="35")
    for member in ("start", "tuned", "start"):
        pipeline("--members", member, only="8")
    rows, found = page(save), status(save)
    start, tuned, final = (float(row["F1"]) for row in rows.values())
    assert final == start == pytest.approx(found["entries"]["final"]["f1"], abs=0.01) and start < tuned
    assert not found["last_checked"]["changed"] and all(Path(row["path"]).exists() for row in found["entries"].values())

    (member,) = re.findall(r"robustqa 08_submit --save-dir save --members (\w+)<", text_in(save / "report"))
    pipeline("--members", member, only="8")
    assert [float(row["F1"]) for row in page(save).values()] == [start, tuned, tuned]


def test_each_sweep_keeps_its_own_baseline(page, tmp_path):
    runs = [train(tmp_path, name, DEV, right_on(9 * at), lr=at) for at, name in enumerate("abcd", 1)]
    for name, cells in (("one", runs[:2]), ("two", runs[2:])):
        rows = [(f"{name} {run.name}", {}, 1, run, "finished") for run in cells]
        sweep(tmp_path / "sweeps" / name, rows, rows[0][0])
    first, second = (page(tmp_path, f"{name}-scores", "--baseline", "b-01") for name in ("one", "two"))
    assert [row["F1 gain"] for row in first.values()] == ["-25.00", ""]
    assert [row["F1 gain"] for row in second.values()] == ["", "25.00"]


def test_a_pipeline_and_two_sweeps_give_few_files_with_names_to_cite(page, tmp_path):
    runs = [train(tmp_path, name, DEV, right_on(5 * at), lr=at) for at, name in enumerate("abcdef", 1)]
    rows = [RowRecord(run.name, {}, 1, run, next(run.glob("evaluations/*"))).stored(tmp_path) for run in runs[:2]]
    write_versioned(tmp_path / "pipeline.json", 1, {"steps": {"05_finetune": {"jobs": [], "rows": rows}}})
    for name, cells in (("table1", runs[2:4]), ("blocks", runs[4:])):
        sweep(tmp_path / "sweeps" / name, [(run.name, {}, 1, run, "finished") for run in cells])
    page(tmp_path)
    found = {kind: {path.stem for path in tmp_path.glob(f"report/{kind}/[!.]*")} for kind in ("tables", "figures")}
    assert found["tables"] == {
        *("dev-scores", "table1-scores", "blocks-scores"),
        *("dev-kinds", "dev-sample", "dev-changes"),
    }
    assert len(found["figures"]) == 10 and {"dev-gains", "table1-gains", "blocks-curves"} < found["figures"]


def test_an_unreadable_diagnosis_is_named_and_the_others_appear(page, tmp_path):
    train(tmp_path, "a", DEV, right_on(9))
    page(tmp_path)
    file = tmp_path / "report" / "diagnoses.csv"
    head, first, second, *rest = file.read_text("utf-8").splitlines()
    file.write_text("\n".join([head, f'{first}"Ann" is wrong', f"{second}needs two sentences", *rest]), "utf-8")
    assert "needs two sentences" in [row["Diagnosis"] for row in page(tmp_path, "dev-sample").values()]
    assert "line 2" in (tmp_path / "report" / "index.html").read_text("utf-8")


def test_cells_that_differ_only_in_a_folder_outside_keep_their_rows(page, tmp_path):
    cells = []
    for at, client in enumerate(("acme", "zenith"), 1):
        run, teacher = train(tmp_path, "run", DEV, right_on(9 * at), lr=at), f"clients/{client}/reader"
        cells.append((f"by {teacher}", {"teacher": teacher}, 1, run, "finished"))
    sweep(tmp_path / "sweeps" / "grid", cells, cells[1][0])
    gains = {name: row["F1 gain"] for name, row in page(tmp_path, "grid-scores").items()}
    assert gains == {"by reader": "-25.00", "by reader #2": ""} and "clients" not in text_in(tmp_path / "report")


def test_a_grids_table_has_its_axes_and_in_domain_scores_and_a_curve_for_each_cell(page, tmp_path, monkeypatch):
    squad, cells = invented(36, ["indomain"]), []
    for at, idea in enumerate(("plain", "mine", "other"), 1):
        parent = train(tmp_path, f"in-{idea}", squad, right_on(9 * at, squad), idea=idea)
        validations = [{"step": step, "indomain/F1": 10 * at + step, "dev/F1": at + step} for step in (1, 3)]
        edit(parent / "manifest.json", data={"val": "in"}, results={"losses": [3, 2, 1], "validations": validations})
        for lr, seed in ((1, 1), (1, 2), (2, 1), (2, 2)):
            run = train(tmp_path, idea, DEV, right_on(at + seed), parent=parent, losses=[seed, lr], lr=lr, seed=seed)
            cells.append((f"{idea}, lr {lr}", {"idea": idea, "lr": lr}, seed, run, "finished"))
    edit(next(run.glob("evaluations/*/evaluation.json")), notes={"seconds": 1, "samples": 5})
    sweep(tmp_path / "sweeps" / "grid", cells, "plain, lr 1")
    drawn = []
    monkeypatch.setattr(figures.Figure, "savefig", lambda figure, _, format, **__: drawn.append((format, figure.axes)))

    row = page(tmp_path, "grid-scores")["mine, lr 2"]
    assert [row[name] for name in ("idea", "lr", "In-domain F1", "In-domain F1 gain")] == [
        "mine",
        "2",
        "50.00",
        "25.00",
    ]
    printed = score_text(tmp_path, read_sweep_file(tmp_path / "sweeps" / "grid"))
    assert re.search(rf"\nmine, lr 2 +{row['F1']} .* 50.00 +\+25.00 \(", printed)
    assert "Samples/s" not in row and not list(tmp_path.glob("report/tables/in-domain*"))
    *_, parents, tuned = (
        [[[*line.get_ydata()] for line in p.lines] for p in panels] for kind, panels in drawn if kind == "png"
    )
    assert parents[1:] == [[[11, 13], [21, 23], [31, 33]], [[2, 4], [3, 5], [4, 6]]]
    assert tuned[0] == [[1.5, 1], [1.5, 2]] * 3
