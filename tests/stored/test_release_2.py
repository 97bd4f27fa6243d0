"""What the second release stored opens whole, and none of its finished training is repeated."""

import json
import shutil
from pathlib import Path

import frozen
import numpy as np
import pytest
import sweeping
from frozen import released_2  # noqa: F401  (a fixture)
from runs import eval_f1, manifest, weights
from safetensors.numpy import load_file

import robustqa as rq
from robustqa.results.evaluations import read_answers

pytestmark = pytest.mark.usefixtures("released_2")
DEV = ["--eval-dir", "datasets/oodomain_val", "--eval-datasets", "towns,goods"]


def command(name):
    return frozen.command(name, release=2)


def last_f1(name):
    """A training prints scores on its way, before that of its evaluation."""
    return eval_f1(frozen.output(name, release=2).rpartition("Kept the checkpoint")[2])


def contents(folder, pattern="**/[!.]*"):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file()}


def logits(folder):
    (file,) = Path(folder).glob("evaluations/*/arrays.safetensors")
    return load_file(file)["scores"]


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("first run", "first-01"),
        ("loss", "loss-01"),
        ("architecture", "architecture-01"),
        ("choose-on", "choose-on-01"),
        ("teacher", "student-01"),
        ("soup", "soup"),
    ],
)
def test_a_runs_evaluation_is_reused_and_its_checkpoint_gives_the_same(script, name, run):
    run = Path("save/runs", run)
    reused = script("train.py", "--do-eval", "--save-dir", run, *DEV).stdout
    assert "Reusing" in reused and eval_f1(reused) == last_f1(name)
    script("train.py", "--do-eval", "--model", run, "--save-dir", "again", "--recompute-features", *DEV)
    np.testing.assert_allclose(logits("again"), logits(run), atol=1e-4)


def test_an_abstaining_run_keeps_its_threshold_and_its_confidence():
    reader = rq.Reader("save/runs/abstaining-01")
    examples = rq.read_datasets(Path("blanks/val"), ["towns"])
    answers = [found for (found,) in reader.answer_all((item.question, item.context) for item in examples)]
    (saved,) = Path("save/runs/abstaining-01").glob("evaluations/*/")
    assert [found.text for found in answers] == [found.text for found in read_answers(saved)[1]]
    assert {bool(found.text) for found in answers} == {True, False}
    assert all(found.confidence is not None for found in answers)


@pytest.mark.parametrize(("work", "name"), [("training", "first-01"), ("loss", "loss-01")])
def test_an_interrupted_training_ends_as_the_releases_unbroken_one_did(script, work, name):
    assert "resuming after step" in script(*command(f"interrupted {work}")).stdout
    (run,), unbroken = Path(f"save/interrupted-{work}").glob("*-0?"), Path("save/runs", name)
    assert manifest(run)["status"] == "finished"
    ours, theirs = weights(run)["qa_outputs.weight"], weights(unbroken)["qa_outputs.weight"]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("work", ["adaptation", "prediction"])
def test_interrupted_answering_ends_as_the_releases_unbroken_one_did(script, work):
    assert "Resuming" in script(*command(f"interrupted {work}")).stdout
    np.testing.assert_allclose(logits(f"save/interrupted-{work}"), logits(f"save/{work}"), atol=1e-4)


def test_an_interrupted_file_of_answers_goes_on(script):
    assert "Resuming: 4 of 12" in script(*command("interrupted answers")).stdout
    assert len(Path("answers/long.csv").read_bytes().splitlines()) == 1 + 12


def test_an_export_answers_as_its_run_and_can_be_exported_again(script):
    pair = "Where does Ines live?", "Ines lives in Oslo and sells tea."
    expected = rq.Reader("save/runs/first-01").answer(*pair)
    assert rq.Reader("exported").answer(*pair) == expected
    script(*command("export"))
    assert rq.Reader("exported").answer(*pair) == expected


def test_augmented_and_split_data_are_written_again_byte_for_byte(script):
    before = contents("augmented"), contents("split")
    shutil.rmtree("augmented/eda")  # the others are written over the release's own files
    for name in ("eda", "answer-swap", "corpus", "split"):
        script(*command(name))
    assert (contents("augmented"), contents("split")) == before


@pytest.mark.parametrize("profile", ["small", "open"])
@pytest.mark.parametrize("repeats_its_flags", [False, True])
def test_a_finished_pipeline_trains_nothing_again(steps, profile, repeats_its_flags):
    save = Path("save", profile)
    runs, upload = contents(save, "*/manifest.json"), (save / "final/test_answers.csv").read_bytes()
    flags = ["--profile", profile, "--data-dir", "datasets", "--datasets", "towns,goods"] if repeats_its_flags else []
    launched, _ = steps("2345678", "--save-dir", save, *flags)
    assert contents(save, "*/manifest.json") == runs and "adapt.py" not in launched
    assert (save / "final/test_answers.csv").read_bytes() == upload


def test_an_interrupted_pipeline_resumes_its_training(steps):
    steps("35", *command("interrupted pipeline")[1:])
    (run,) = Path("save/interrupted-pipeline").glob("*-0?")
    assert manifest(run)["status"] == "finished" and "resuming after step" in (run / "log_train.txt").read_text()


def test_a_finished_sweep_runs_nothing(script, monkeypatch):
    launched = sweeping.in_process(script, monkeypatch)
    assert "F1 gain" in script(*command("sweep")).stdout and not launched


def test_status_and_the_results_page_show_everything(script):
    entries = json.loads(script("status.py", "--json").stdout)["entries"]
    states = {entry["name"]: entry["state"] for entry in entries}
    runs = {path.parent.relative_to("save").as_posix() for path in Path("save").glob("*/*/manifest.json")}
    interrupted = {"interrupted-training/first-01", "interrupted-loss/loss-01", "interrupted-pipeline/general-01"}
    assert {run: states[run] for run in runs} == {
        run: "interrupted" if run in interrupted else "finished" for run in runs
    }

    script("report.py", "--save-dir", "save")
    page = Path("save/report/index.html").read_text(encoding="utf-8")
    assert [text for text in (*(runs - interrupted), "A small grid", "my first") if text not in page] == []
