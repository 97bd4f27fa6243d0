"""The numbered steps, with tiny models. The scripts that they launch run in this process."""

import csv
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import tiny
from runs import manifest, questions, training
from test_augment_translation import service  # noqa: F401  (a fixture: no test here can reach Google)
from tiny_translator import save_translator

from robustqa.pipeline import ledger
from robustqa.report.folders import read_save_dir
from robustqa.report.lineage import Ancestry, lineages
from robustqa.results.evaluations import saved_evaluations

ROOT = Path(__file__).parent.parent


@pytest.fixture
def course(data, tmp_path):
    folder = tmp_path / "my data"
    for split in ("train", "val", "test"):
        shutil.copytree(data / split, folder / f"oodomain_{split}")
    for split, skip in (("train", 60), ("val", 90)):
        tiny.write_dataset(folder / f"indomain_{split}" / "squad", tiny.examples(10, "squad", skip))
    return folder


@pytest.fixture
def pipeline(script, course, tmp_path, monkeypatch):
    """Runs run.py, and gives the scripts that were launched and all that the steps printed."""
    monkeypatch.syspath_prepend(ROOT / "steps")

    def run(*flags):
        launched, printed = [], []

        def launch(command):
            log = logging.getLogger("robustqa")
            handlers, log.handlers = log.handlers, []
            output = script(*command).stdout
            log.handlers, log.propagate = handlers, False
            if command[0].startswith("steps/"):
                printed.append(output)
            else:
                launched.append(command[0])

        monkeypatch.setattr(ledger, "launch", launch)
        script(
            "run.py",
            "--data-dir",
            course,
            "--datasets",
            "towns,goods",
            "--save-dir",
            tmp_path / "save",
            "--max-steps",
            "2",
            *flags,
        )
        return launched, "".join(printed)

    return run


def rows(path):
    return len(list(csv.reader(path.read_text().splitlines()))) - 1


def test_full_is_the_reports_recipe(pipeline, tiny_base, tmp_path):
    translator = save_translator(tmp_path / "translator")
    _, output = pipeline(
        "--profile", "full", "--model", tiny_base, "--translation-models", f"{translator},{translator}"
    )
    save = tmp_path / "save"
    parents = {run.name: Path(manifest(run)["parent"]["name"]).name for run in save.glob("*-01")}
    assert parents == {
        "baseline-01": tiny_base.name,
        "tapt-encoder-01": tiny_base.name,
        "tapt-01": "tapt-encoder-01",
        "tapt-bt-01": "tapt-01",
        "tapt-eda-01": "tapt-01",
    }
    (lineage,) = [found for found in lineages(Ancestry(read_save_dir(save))) if found.place == "tapt-eda-01"]
    order = ["aug_context.py", "tapt.py", "train.py", "aug.py", "train.py", "train.py"]
    assert [command.split()[1] for command in lineage.commands[:6]] == order
    assert (save / "final" / "log_test.txt").read_text().count("Member") == 3
    assert (rows(save / "final" / "validation_answers.csv"), rows(save / "final" / "test_answers.csv")) == (20, 14)
    assert str(save / "final" / "test_answers.csv") in output and "tensorboard --logdir" in output
    assert "public" not in output and (save / "report" / "index.html").exists()


def test_best_goes_from_a_users_own_run_through_experts_to_a_checked_csv(
    script, pipeline, course, data, tiny_qa, tmp_path
):
    many = [replace(item, context=f"{item.context} {number}") for number, item in enumerate(tiny.examples(50))]
    tiny.write_dataset(course / "oodomain_train" / "towns", many)
    script("train.py", *training(data, tiny_qa, tmp_path / "own", "--max-steps", "1"))
    flags, save = ["--profile", "best", "--model", tmp_path / "own" / "run-01"], tmp_path / "save"
    launched, output = pipeline(*flags)
    assert not {"aug.py", "aug_context.py", "tapt.py", "adapt.py"} & set(launched) and launched.count("submit.py") == 2
    parents = {run.name: manifest(run)["parent"]["run"] for run in save.glob("*-01")}
    assert parents == dict.fromkeys(["general-01", "expert-towns-01"], str(tmp_path / "own" / "run-01"))
    lengths = {
        header["system"]["settings"]["windows"]["max_length"]
        for member in ("baseline", *parents)
        for header in saved_evaluations(save / member).values()
    }
    assert lengths == {512}  # although the user's run has 384
    assert rows(save / "final" / "test_answers.csv") == 14 and "cross-validated" in output and "public" not in output
    assert pipeline(*flags)[0] == ["report.py"]


def test_finished_steps_are_skipped_until_their_inputs_change(pipeline, course, tiny_qa, tmp_path):
    flags, save = ["--profile", "demo", "--model", tiny_qa], tmp_path / "save"
    launched, output = pipeline(*flags)
    stages = {
        "prepare",
        "aug",
        "aug_context",
        "train",
        "tapt",
        "ensemble",
        "ensemble_weighted",
        "adapt",
        "submit",
        "report",
    }
    assert set(launched) == {f"{stage}.py" for stage in stages} and rows(save / "pcl" / "test_answers.csv") == 14
    assert all(
        title in output for title in ("TAPT", "fine-tune tapt-eda", "simple ensemble", "weighted ensemble", "PCL on")
    )
    assert pipeline(*flags)[0] == ["report.py"]

    (save / "final" / "test_answers.csv").unlink()
    assert pipeline(*flags)[0] == ["ensemble.py", "report.py"]

    tiny.write_dataset(course / "oodomain_train" / "towns", tiny.examples(20, skip=50))
    assert {"aug.py", "tapt.py", "ensemble.py"} <= set(pipeline(*flags)[0])
    assert manifest(save / "tapt-eda-02")["parent"]["run"] == str(save / "tapt-02") and (save / "tapt-eda-01").exists()


def test_a_users_own_file_goes_through_the_pipeline(script, pipeline, tiny_qa, tmp_path):
    tiny.write_dataset(tmp_path / "mine.json", tiny.examples(40))
    script("prepare.py", tmp_path / "mine.json", "--split", "--data-dir", tmp_path / "split")
    _, output = pipeline("--profile", "cpu", "--model", tiny_qa, "--data-dir", tmp_path / "split", "--datasets", "mine")
    (line,) = [line for line in output.splitlines() if line.startswith("Leaderboard file:")]
    assert rows(Path(line.split(":", 1)[1].strip())) == 8


def test_a_step_names_what_is_missing_and_a_dry_run_writes_nothing(script, refusal, course, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "steps")
    flags = ["--data-dir", course, "--datasets", "towns,goods", "--save-dir", tmp_path / "save"]
    assert "train.py --do-train" in script("steps/05_finetune.py", *flags, "--dry-run").stdout.replace(
        "robustqa train", "train.py"
    )
    assert not (tmp_path / "save").exists()
    assert "Run the earlier steps" in refusal("steps/05_finetune.py", *flags)
    assert "race" in refusal("steps/01_prepare.py", *flags, "--datasets", "race")


def test_the_ledger_takes_up_an_earlier_run_and_follows_its_outputs(script, data, tiny_qa, tmp_path):
    launched = []
    book = ledger.Ledger(tmp_path, launcher=lambda command: launched.append(script(*command)))

    def stage(*flags):
        run = book.train("run", ["train.py", *training(data, tiny_qa, tmp_path, *flags)], [tiny_qa])
        command = ["train.py", "--do-eval", "--save-dir", run, *questions(data), "--sub-file", "a.csv"]
        book.run("answers", command, [run], [run / "validation_a.csv"])
        return run

    assert [stage().name, stage("--max-steps", "99").name] == ["run-01", "run-02"]  # the same weights
    assert (tmp_path / "run-02" / "validation_a.csv").exists()
    assert stage().name == "run-01" and sum("Training for" in result.stdout for result in launched) == 2


def test_a_run_that_ended_just_before_an_interruption_is_not_trained_again(
    script, data, tiny_qa, tmp_path, monkeypatch
):
    def launch_then_die(command):
        script(*command)
        raise KeyboardInterrupt

    monkeypatch.setattr(ledger, "launch", launch_then_die)
    command = ["train.py", "--do-train", "--model", tiny_qa, "--max-steps", "1", "--train-datasets", "towns"]
    command += ["--train-dir", data / "train", "--val-dir", data / "val"]
    with pytest.raises(KeyboardInterrupt):
        ledger.Ledger(tmp_path).train("run", command, [tiny_qa])
    monkeypatch.setattr(ledger, "launch", lambda command: pytest.fail("trained again"))
    assert ledger.Ledger(tmp_path).train("run", command, [tiny_qa]) == tmp_path / "run-01"


def test_small_goes_from_a_plain_encoder_to_checked_csvs_and_passes_its_flags_on(pipeline, tiny_base, tmp_path):
    flags, save = ["--profile", "small", "--model", tiny_base, "--indomain-questions", "6"], tmp_path / "save"
    flags += ["--decoder", "starter", "--engine", "textaugment"]
    _, output = pipeline(*flags, "--precision", "bf16")
    parents = {run.name: Path(manifest(run)["parent"]["name"]).name for run in save.glob("*-01")}
    assert parents == {
        "baseline-01": tiny_base.name,
        "tapt-encoder-01": tiny_base.name,
        "tapt-01": "tapt-encoder-01",
        "tapt-wordnet-01": "tapt-01",
        "tapt-eda-01": "tapt-01",
    }
    assert {manifest(save / run)["results"]["hardware"] for run in parents} == {"cpu in bf16"}
    assert manifest(save / "tapt-01")["results"]["step"] == 1  # all ten questions would take two
    commands = [line for line in output.splitlines() if line.startswith("$ ")]
    assert sum("--engine textaugment" in command for command in commands) == 3
    assert all("--decoder starter" in line for line in commands if "--do-train" in line or "--sub-file" in line)
    assert (rows(save / "final" / "validation_answers.csv"), rows(save / "final" / "test_answers.csv")) == (20, 14)
    assert "starter decoder" in output and "public" not in output

    assert "--precision fp32" in pipeline(*flags, "--precision", "fp32")[1]
    assert not list(save.glob("*-02"))


def test_a_folder_whose_corpus_came_from_the_default_engine_keeps_it(script, course, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "steps")
    launched = []

    def launch(command):
        launched.append(command)
        if command[0] == "aug.py":
            shutil.copytree(course / "oodomain_train", command[command.index("--out-dir") + 1])
        else:
            Path(command[command.index("--out-file") + 1]).write_text("A line.")

    monkeypatch.setattr(ledger, "launch", launch)
    flags = ["steps/02_augment.py", "--profile", "full", "--data-dir", course, "--datasets", "towns,goods"]
    script(*flags, "--save-dir", tmp_path / "new")
    assert "textaugment" in launched[-1]
    script(*flags, "--save-dir", tmp_path / "old", "--engine", "default")
    assert "--engine" not in launched[-1] and len(launched) == 6
    script(*flags, "--save-dir", tmp_path / "old")
    assert len(launched) == 6


def test_full_goes_without_back_translation_and_says_so(pipeline, tiny_base, tmp_path, service):  # noqa: F811
    _, output = pipeline("--profile", "full", "--model", tiny_base, "--no-backtranslation", "--device", "cpu")
    assert "fine-tune tapt-wordnet" in output and "WordNet stands in" in output and not service.requests
    assert "--device" in manifest(tmp_path / "save" / "tapt-wordnet-01")["command"]
