"""A command replaces only the files that it wrote itself, and that nobody has changed since."""

import csv
import os
import shutil
from pathlib import Path

import frozen
import pytest
import tiny
from frozen import released_2  # noqa: F401  (a fixture)
from runs import manifest, training

import robustqa as rq
from robustqa import outputs, storage
from robustqa.data.records import Answer, Example
from robustqa.results import leaderboard


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(outputs.OVERWRITE, "0")  # so that no --overwrite outlasts its test


def test_a_file_is_ours_until_it_changes_and_wherever_its_folder_goes():
    outputs.write({Path("out/a"): b"one"}, "me")
    outputs.write({Path("out/a"): b"two"}, "me")
    path = Path(shutil.move("out", "moved"), "a")
    with pytest.raises(rq.UserError):
        outputs.write({path: b"three"}, "another script")
    outputs.write({path: b"three"}, "me")
    path.write_bytes(b"threE")
    with pytest.raises(rq.UserError):
        outputs.write({Path("moved/b"): b"new", path: b"four"}, "me")
    assert sorted(file.name for file in Path("moved").iterdir()) == [outputs.RECORD, "a"]
    assert path.read_bytes() == b"threE"


def test_a_file_that_appears_during_the_work_is_kept():
    path = Path("a")
    outputs.check([path], "me")
    with pytest.raises(rq.UserError), outputs.replacing([path], "me") as drafts:
        drafts[path].write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


def test_nothing_is_lost_with_an_empty_file_or_an_equal_one():
    Path("empty").touch()
    Path("equal").write_bytes(b"same")
    outputs.write({Path("empty"): b"text", Path("equal"): b"same"}, "me")
    assert outputs.is_ours(Path("empty"), "me") and outputs.is_ours(Path("equal"), "me")


def test_a_record_that_was_cut_off_still_serves():
    outputs.write({Path("a"): b"one"}, "me")
    with Path(outputs.RECORD).open("ab") as file:
        file.write(b'\n{"format_version": 1, "name": "a", "wri')
    for content in (b"two", b"three"):
        outputs.write({Path("a"): content}, "me")
    assert Path("a").read_bytes() == b"three"


@pytest.fixture
def commands(data, tiny_qa):
    """Each command that writes, with one of its files and the flags that give that file other content."""
    train = ["--train-dir", data / "train", "--train-datasets", "towns"]
    ask = ["ask.py", "--model", tiny_qa, "--questions", data / "test/towns", "--out-file", "out/a.csv"]
    evaluate = ["train.py", "--do-eval", "--model", tiny_qa, "--save-dir", "out", "--sub-file", "a.csv"]
    evaluate += ["--eval-dir", data / "test", "--eval-datasets", "towns"]
    shift = ["shift.py", tiny.write_sentences(Path("people.txt"), 24), "--out-dir", "out", "--shifts", "entity"]
    return {
        "ask": (ask, "out/a.csv", ["--questions", data / "test/goods"]),
        "sub-file": (evaluate, "out/test_a.csv", ["--eval-datasets", "goods"]),
        "aug": (["aug.py", "--method", "answer-swap", *train, "--out-dir", "out"], "out/towns", ["--seed", 1]),
        "corpus": (["aug_context.py", *train, "--num-aug", 0, "--out-file", "out/a"], "out/a", ["--questions-only"]),
        "shift": (shift, "out/people-entity.txt", ["--seed", 1]),
    }


@pytest.mark.parametrize("name", ["ask", "sub-file", "aug", "corpus", "shift"])
def test_a_command_replaces_its_own_file_and_any_other_only_if_told_to(script, refusal, commands, name):
    command, file, other = commands[name]
    path = Path(file)
    path.parent.mkdir()
    path.write_text("someone's own")
    assert str(path) in refusal(*command) and path.read_text() == "someone's own"

    path.unlink()
    script(*command)
    first = path.read_bytes()
    script(*command, *other)
    assert path.read_bytes() != first

    path.write_bytes(checked := path.read_bytes() + b"checked by hand\n")
    assert str(path) in refusal(*command) and path.read_bytes() == checked
    script(*command, "--overwrite")
    assert path.read_bytes() == first


def test_the_labels_for_calibration_are_never_the_out_file(script, refusal, data, tiny_qa):
    ask = ["ask.py", "--model", tiny_qa, "--questions", data / "train/towns", "--out-file", "labels.csv"]
    script(*ask)
    labels = Path("labels.csv").read_bytes()
    assert "is an input" in refusal(*ask, "--calibrate", "labels.csv", "--overwrite")
    assert Path("labels.csv").read_bytes() == labels


def test_a_dev_file_that_prepare_made_never_becomes_training_questions(script, refusal, data):
    script("prepare.py", data / "train/towns", "--split", "--data-dir", "mine")
    (dev,) = Path("mine/oodomain_val").glob("towns*")
    before = dev.read_bytes()
    flags = ["--method", "answer-swap", "--train-dir", "mine/oodomain_train", "--train-datasets", "towns"]
    assert str(dev) in refusal("aug.py", *flags, "--out-dir", dev.parent) and dev.read_bytes() == before


def test_augmented_data_never_hides_a_file_of_the_same_dataset(refusal, data):
    tiny.write_dataset(Path("dev/towns.json"), tiny.examples(3))
    flags = ["--method", "answer-swap", "--train-dir", data / "train", "--train-datasets", "towns"]
    assert "towns.json" in refusal("aug.py", *flags, "--out-dir", "dev") and not Path("dev/towns").exists()


@pytest.mark.usefixtures("released_2")
def test_a_step_passes_overwrite_on_to_its_jobs(steps):
    file = Path("save/small/data/eda/towns")
    made = file.read_bytes()
    file.write_bytes(made + b" ")
    steps("2", "--save-dir", "save/small", "--overwrite")
    assert file.read_bytes() == made and b"overwrite" not in Path("save/small/pipeline.json").read_bytes()


@pytest.mark.usefixtures("released_2")
def test_what_a_release_wrote_is_ours_until_it_changes(script, refusal):
    for folder, writer in (("save/small/data/eda/towns", "aug.py"), ("augmented/corpus.txt", "aug_context.py")):
        assert outputs.is_ours(Path(folder), writer)
    shutil.rmtree("cache")
    files = [Path("save/small", name) for name in ("data/eda/towns", "data/corpus.txt", "final/test_answers.csv")]
    assert all(outputs.is_ours(file, "any") for file in files)
    files[0].write_text("edited")
    assert not outputs.is_ours(files[0], "any") and not outputs.is_ours(Path("datasets/oodomain_val/towns"), "any")

    answers = Path("save/prediction/validation_answers.csv")
    before = answers.read_bytes()
    script(*frozen.command("prediction", release=2), "--eval-datasets", "goods")
    assert answers.read_bytes() != before

    script("ask.py", "--model", "exported", "--calibrate", "blanks/val/towns")
    assert "answering.json" in refusal(*frozen.command("export", release=2))


@pytest.mark.parametrize(("dataset", "is_exact"), [("race", True), ("leases", False)])
def test_only_the_leaderboards_file_holds_a_formula(dataset, is_exact):
    texts = {"a": "=1+116", "b": "-40", "c": "'=quoted", "=d": "@home", "e": "plain"}
    examples = [Example(id_, "What?", f"It is {text}.", (Answer(text, 6),), dataset) for id_, text in texts.items()]
    leaderboard.write_answers(Path("s.csv"), examples, list(texts.values()))
    with Path("s.csv").open(newline="") as file:
        rows = dict(list(csv.reader(file))[1:])
    safe = {"a": "'=1+116", "b": "-40", "c": "'=quoted", "'=d": "'@home", "e": "plain"}
    assert rows == (texts if is_exact else safe)
    checked = rq.check_submission("s.csv", examples)
    assert checked.answers == {(dataset, id_): text for id_, text in texts.items()} and not checked.notes


def test_only_our_own_scratch_files_are_removed():
    theirs = [".draft.docx.partial", ".thesis.2.partial", ".tmpAbC123", ".tmp_notes"]
    for name in [*theirs, ".state.safetensors.77.partial", f".a.csv.77{storage.SCRATCH_SUFFIX}"]:
        Path(name).write_text("some text that is long enough to have held a header")
    storage.write_arrays(Path(".tmpXyZ789"), 1, {})
    storage.remove_scratch(Path())
    assert sorted(path.name for path in Path().iterdir()) == sorted(theirs)


def test_a_training_goes_on_when_windows_refuses_a_rename(script, data, tiny_qa, monkeypatch):
    """The note on its progress is refused every time, and each other file once."""
    rename, refused = os.replace, set()

    def as_while_someone_reads(source, target):
        name = Path(target).name
        if name == "progress.json" or (name.endswith((".json", ".safetensors")) and name not in refused):
            refused.add(name)
            raise PermissionError(13, "Access is denied", str(source))
        rename(source, target)

    monkeypatch.setattr(os, "replace", as_while_someone_reads)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    script("train.py", *training(data, tiny_qa, Path("save"), "--max-steps", 2))
    assert manifest(Path("save/run-01"))["status"] == "finished"
    assert {"progress.json", "manifest.json", "model.safetensors"} <= refused
