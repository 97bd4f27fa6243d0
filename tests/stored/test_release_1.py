"""What the first release offered and stored still works. Its pipelines and sweeps go on in test_upgrade.py."""

import json
import shutil
from pathlib import Path

import frozen
import numpy as np
import pytest
from runs import eval_f1, manifest, weights
from safetensors.numpy import load_file

from robustqa.files.readers import read_datasets

DEV = ["--eval-dir", "datasets/oodomain_val", "--eval-datasets", "towns,goods"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def logits(folder):
    (file,) = Path(folder).glob("evaluations/*/arrays.safetensors")
    return load_file(file)["scores"]


@pytest.mark.parametrize(
    ("name", "run", "questions"),
    [
        ("first run", "save/runs/first-01", DEV),
        ("soup", "save/runs/soup", DEV),
        ("ner", "save/ner/tagger-01", ["--task", "ner", "--eval-dir", "tagged/val", "--eval-datasets", "people"]),
    ],
)
def test_a_runs_evaluation_is_reused_and_its_checkpoint_gives_the_same(script, released, name, run, questions):
    score = eval_f1(frozen.output(name).rpartition("Kept the checkpoint")[2])  # a training prints scores on its way
    reused = script("train.py", "--do-eval", "--save-dir", run, *questions).stdout
    assert "Reusing" in reused and eval_f1(reused) == score
    again = script("train.py", "--do-eval", "--model", run, "--save-dir", "again", "--recompute-features", *questions)
    assert "Reusing" not in again.stdout and eval_f1(again.stdout) == score
    np.testing.assert_allclose(logits("again"), logits(run), atol=1e-4)


def test_released_runs_still_vote_from_their_saved_logits(script, released):
    output = script(*frozen.command("vote"), "--save-dir", "again").stdout
    assert output.count("Reusing") == 2 and eval_f1(output) == eval_f1(frozen.output("vote"))


def test_an_interrupted_training_ends_as_the_releases_unbroken_one_did(script, released):
    output = script(*frozen.command("interrupted training")).stdout
    (run,), unbroken = Path("save/interrupted-training").glob("*-0?"), Path("save/runs/first-01")
    assert "resuming after step 4" in output and manifest(run)["status"] == "finished"
    assert manifest(run)["results"]["losses"] == pytest.approx(manifest(unbroken)["results"]["losses"], abs=1e-3)
    ours, theirs = weights(run)["qa_outputs.weight"], weights(unbroken)["qa_outputs.weight"]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("work", "message"), [("adaptation", "Resuming after batch"), ("prediction", "Resuming: 32 of 58")]
)
def test_interrupted_answering_ends_as_the_releases_unbroken_one_did(script, released, work, message):
    assert message in script(*frozen.command(f"interrupted {work}")).stdout
    np.testing.assert_allclose(logits(f"save/interrupted-{work}"), logits(f"save/{work}"), atol=1e-4)
    assert not list(Path(f"save/interrupted-{work}").glob("evaluations/.progress-*"))


def test_augmented_and_split_data_are_written_again_byte_for_byte(script, released):
    for folder in ("augmented", "split"):
        shutil.move(folder, f"released-{folder}")
    for name in ("eda", "answer-swap", "backtranslation", "corpus", "split"):
        script(*frozen.command(name))
    assert contents("augmented") == contents("released-augmented") and contents("split") == contents("released-split")


def test_a_run_on_augmented_data_knows_the_command_that_made_it(script, released):
    script(*frozen.command("interrupted training"), "--train-dir", "augmented/eda", "--one-variant", "--max-steps", 1)
    (command,) = manifest(Path("save/interrupted-training/first-02"))["data_commands"]
    assert command == frozen.command("eda")


def test_cached_translations_are_used(script, released):
    question, paraphrase = "Where does Ines live?", "Where does Ines dwell?"
    for file in Path("cache/translations").glob("*.json"):
        # The tiny translator writes nonsense, so a paraphrase in the output can only have come from here.
        content = json.loads(file.read_bytes())
        content["translations"][content["translations"][question]] = paraphrase
        file.write_text(json.dumps(content))
    script(*frozen.command("backtranslation"))
    assert paraphrase in {example.question for example in read_datasets(Path("augmented/backtranslation"), ["towns"])}


def test_cached_tokens_are_used(script, released):
    before = {file: file.stat().st_mtime_ns for file in Path("cache/tokens").iterdir()}
    assert "Reusing" not in script("train.py", "--do-eval", "--model", "models/qa", "--save-dir", "new", *DEV).stdout
    assert {file: file.stat().st_mtime_ns for file in Path("cache/tokens").iterdir()} == before


def test_the_ledger_of_uploads_keeps_its_entry_and_takes_another(script, released):
    ledger = Path("save/runs/first-01/uploads.json")
    (first,) = json.loads(ledger.read_bytes())["uploads"]
    shutil.copy(ledger.with_name("validation_answers.csv"), ledger.with_name("copy.csv"))
    script("submit.py", ledger.with_name("copy.csv"), *DEV)
    old, new = json.loads(ledger.read_bytes())["uploads"]
    assert first.items() <= old.items() and first["maker"].items() <= new["maker"].items()


def test_everything_is_reported(script, released):
    done = script("report.py", "--save-dir", "save")
    warned = sorted(
        line.partition(": unfinished")[0].split("/")[0] for line in done.stderr.splitlines() if ": unfinished. " in line
    )
    assert warned == [f"warning: interrupted-{work}" for work in ("adaptation", "pipeline", "prediction", "training")]
    assert len(done.stderr.splitlines()) == len(warned)
    page = Path("save/report/index.html").read_text(encoding="utf-8")
    rows = ["demo/pcl", "full/tapt-bt-01", "best/expert-towns-01", "runs/soup", "ner/tagger-01"]
    assert [text for text in (*rows, "A small grid", "my first") if text not in page] == []
