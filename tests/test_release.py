"""What the first release offered and stored still works. Its pipelines and sweeps go on in test_upgrade.py."""

import argparse
import importlib
import inspect
import json
import shutil
import sys
from functools import reduce
from pathlib import Path

import frozen
import numpy as np
import pytest
from conftest import ROOT
from runs import eval_f1, manifest, weights
from safetensors.numpy import load_file

from robustqa.data.readers import read_datasets

INTERFACE = json.loads((frozen.FOLDER / "interface.json").read_bytes())
DEV = ["--eval-dir", "datasets/oodomain_val", "--eval-datasets", "towns,goods"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def logits(folder):
    (file,) = Path(folder).glob("evaluations/*/arrays.safetensors")
    return load_file(file)["scores"]


def still_takes(function, released):
    """Whether each released argument works by place and by name, and nothing more is needed than was."""
    by_place, _, by_name = (part.split() for part in released.partition("*"))
    names = [word.removesuffix("=?") for word in by_place]
    needed = [word for word in by_place + by_name if not word.endswith("=?")]
    signature = inspect.signature(function)
    try:
        signature.bind(*names, **dict.fromkeys(word.removesuffix("=?") for word in by_name))
        signature.bind(**dict.fromkeys(needed))
    except TypeError:
        return False
    present = [name for name, found in signature.parameters.items() if found.kind is found.POSITIONAL_OR_KEYWORD]
    return present[: len(names)] == names[: len(present)]


def test_the_check_of_arguments_sees_each_kind_of_break():
    assert still_takes(lambda a, b=1, new=2, *, c=3: None, "a b=? * c=?")
    broken = [lambda a: None, lambda b, a=1: None, lambda a, b: None, lambda a, z=1: None, lambda a, b=1, *, z: None]
    assert not any(still_takes(function, "a b=?") for function in broken)


def test_every_released_name_remains_with_its_arguments(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "steps")
    broken = []
    for module, names in INTERFACE["names"].items():
        for name, arguments in names.items():
            try:
                found = reduce(getattr, name.split("."), importlib.import_module(module))
            except (ImportError, AttributeError) as error:
                broken.append(f"{module}.{name}: {error}")
                continue
            if arguments is not None and not still_takes(found, arguments):
                broken.append(f"{module}.{name} no longer takes ({arguments})")
    assert not broken


def test_every_released_flag_remains_with_its_choices(script, monkeypatch):
    parsers = []

    def note(parser, *_):
        parsers.append(parser)
        sys.exit()

    monkeypatch.syspath_prepend(ROOT / "steps")
    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", note)
    for name, flags in INTERFACE["flags"].items():
        script(name)
        actions = parsers.pop()._option_string_actions
        assert not flags.keys() - actions.keys(), name
        for flag, choices in flags.items():
            assert actions[flag].choices is None or set(choices.split()) <= set(actions[flag].choices), (name, flag)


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
    warned = sorted(line.split("/")[0] for line in done.stderr.splitlines() if ": unfinished. " in line)
    assert warned == [f"warning: interrupted-{work}" for work in ("adaptation", "pipeline", "prediction", "training")]
    assert len(done.stderr.splitlines()) == len(warned)
    page = Path("save/report/index.html").read_text(encoding="utf-8")
    rows = ["demo/pcl", "full/tapt-bt-01", "best/expert-towns-01", "runs/soup", "ner/tagger-01"]
    assert [text for text in (*rows, "A small grid", "my first") if text not in page] == []


@pytest.fixture
def released_script(script, released, monkeypatch):
    """Runs one of the release's own scripts, with its own args.py, util.py and launcher.py, on today's package."""
    shared = ("args", "util", "launcher")
    todays = {name: sys.modules.pop(name) for name in shared if name in sys.modules}
    monkeypatch.syspath_prepend(released / "scripts")
    monkeypatch.syspath_prepend(released / "scripts" / "steps")
    yield lambda name, *arguments: script(released / "scripts" / name, *arguments).stdout
    for name in shared:
        sys.modules.pop(name, None)
    sys.modules.update(todays)


def test_the_releases_scripts_and_examples_run(released_script, released):
    for folder in ("save/runs", "save/ner", "save/adaptation", "augmented", "split"):
        shutil.rmtree(folder)
    for name in ("first run", "second run", "upload", "soup", "vote", "adaptation", "ner"):
        assert "Eval F1" in released_script(*frozen.command(name)), name
    assert "Eval F1" in released_script("ensemble_weighted.py", *frozen.command("vote")[1:], "--per-dataset")
    for name in ("corpus", "split"):
        released_script(*frozen.command(name))
    released_script(*frozen.command("eda"), "--method", "scripts/examples/typos.py:mistype")
    own_loss = ["--loss", "scripts/examples/adversarial.py:DomainAdversarial", "--train-dir", "augmented/eda"]
    released_script(*frozen.command("first run"), *own_loss, "--max-steps", 1)
    released_script("tapt.py", "--corpus", "augmented/corpus.txt", "--model", "models/base", "--max-steps", 1)
    released_script("shift.py", "tagged/val/people.txt", "--model", "models/base", "--out-dir", "shifted")
    assert "Oslo" in released_script("ask.py", "Where?", "--context", "Oslo", "--model", "save/runs/first-02")
    assert "index.html" in released_script("report.py", "--save-dir", "save/runs")
    assert "in 12 job(s), of which 12 are done" in released_script(*frozen.command("sweep"))
    assert Path(sys.modules["util"].__file__).is_relative_to(released)


def test_the_releases_steps_find_their_work_done(released_script, released, monkeypatch):
    launched = []
    monkeypatch.setattr("robustqa.pipeline.ledger.launch", lambda command: launched.append(command[0]))
    _, *flags = frozen.command("full")
    output = "".join(released_script(step, *flags) for step in sorted(released.glob("scripts/steps/0*.py")))
    assert launched == ["report.py"] and output.count("Done already") == frozen.output("full").count("\n$ ") - 1
    (row,) = (line for line in frozen.output("full").splitlines() if line.startswith("final: "))
    assert " ".join(row.partition("(")[0].split()) in " ".join(output.split())  # its members and scores


def test_a_damaged_copy_of_wordnet_is_mended():
    from robustqa.augment.wordnet import prepare_wordnet

    file = prepare_wordnet() / "adv.exc"
    whole = file.read_bytes()
    file.write_bytes(whole[:10])
    prepare_wordnet()
    assert file.read_bytes() == whole and b"\r" not in whole
