"""Handing in: an exported system answers as it did, and its reproduce.sh makes the same files again."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from checkouts import ROOT, Checkout
from runs import differing, questions, training, weights

import robustqa as rq
from robustqa.export import reproduce
from robustqa.models import architecture

PAIRS = [(item.question, item.context * 4) for item in tiny.examples(6, skip=90)]
CSVS = ("validation_answers.csv", "test_answers.csv")
PROFILE = """
model = "unused"
[augment.reworded]
script = "aug"
method = "{ideas}/words.py:reword"
[baseline.baseline]
script = "evaluate"
[finetune.unused]
script = "train"
model = "@baseline"
[finetune.mine]
script = "train"
model = "@baseline"
train-dir = "@reworded"
loss = "{ideas}/loss.py:loss"
lr = 0.02
[submit.final]
script = "ensemble"
runs = ["@mine"]
"""
LOSS = """
import robustqa as rq


def loss(model, batch):
    return -rq.span_logits(model, batch).softmax(2)[:, :, {place}].mean()
"""
ONE_TOKEN = "usual = decode\ndecode = lambda logits, n, how, *more: usual(logits, n, Decoding('exact', 1), *more)"
HEAD = """
from torch import nn


class Scaled(nn.Linear):
    def forward(self, states):
        import head_parts

        return head_parts.FACTOR * super().forward(states)


def head(model):
    model.qa_outputs = Scaled(32, 2)
    return model
"""


def commands(export):
    """The script's commands, each after the name of its code."""
    lines = (export / "reproduce.sh").read_text().splitlines()
    return [shlex.split(line)[2:] for line in lines if line.startswith("run ")]


def replay(script, export, data, monkeypatch):
    """What the script does for unedited code, but in this process."""
    (export / "empty").mkdir()
    monkeypatch.chdir(export / "empty")
    Path("datasets").symlink_to(data)
    for _, *command in commands(export):
        script(*command)


def mentions(folder, *words):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return [file for file in files for word in words if str(word).encode() in file.read_bytes()]


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_reproduce_sh_runs_each_command_under_its_own_code(pipeline, script, course, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (ideas := tmp_path / "my ideas").mkdir()
    (ideas / "words.py").write_text("from polite import WORD\n\ndef reword(text, rng):\n    return f'{WORD} {text}'\n")
    (ideas / "polite.py").write_text("WORD = 'Please'\n")
    Path("mine.toml").write_text(PROFILE.format(ideas=ideas))
    flags = ["--profile", "mine.toml", "--model", shutil.copytree(tiny_qa, course / "start")]
    for place, steps in ((3, "235"), (9, "5")):  # the second version of the loss trains mine-02
        (ideas / "loss.py").write_text(LOSS.format(place=place))
        pipeline(*flags, only=steps)
    checkout = Checkout(tmp_path / "checkout", script)
    own = training(course, course / "start", "save", "--train-dir", Path(course.name, "oodomain_train"))
    with checkout.edited("train.py", "learner.update(lr)", "learner.update(lr * 9)"):
        checkout.run("train.py", *own, "--val-dir", course / "oodomain_val", "--run-name", "bold")
        edited = (checkout.folder / "train.py").read_bytes()
    pipeline(*flags, "--add-runs", "save/bold-01", only="8")
    expected = rq.Reader("save").answer_all(PAIRS, 3)
    shutil.rmtree(ideas)

    script("export.py", "--model", "save", "--out-dir", export := tmp_path / "hand in")
    assert not mentions(export, tmp_path, tiny_qa, ROOT)
    assert {folder.name for folder in (export / "members").iterdir()} == {"mine-02", "bold-01"}
    files = {name: (tmp_path / "save" / "final" / name).read_bytes() for name in CSVS}
    assert files == {name: (export / name).read_bytes() for name in CSVS}
    assert [command[:2] for command in commands(export)] == [
        *(["edit-1", "aug.py"], ["edit-2", "train.py"], ["edit-3", "train.py"]),
        *(["shipped", "ensemble.py"], ["shipped", "ensemble.py"]),
    ]
    assert (export / "code/edit-2/loss.py").read_text() == LOSS.format(place=9)
    assert (export / "code/edit-3/train.py").read_bytes() == edited

    # Another machine has the export, the data and a cache of its own.
    shutil.rmtree("save")
    (empty := tmp_path / "empty").mkdir()
    export, data = export.rename(tmp_path / "copied"), course.rename(tmp_path / "their data")
    assert rq.Reader(export).answer_all(PAIRS, 3) == expected
    assert expected[0][0].text in script("ask.py", PAIRS[0][0], "--context", PAIRS[0][1], "--model", export).stdout
    environment = os.environ | {"PYTHON": sys.executable, "ROBUSTQA_CACHE": str(tmp_path / "their cache")}

    def run(data):
        command = ["sh", export / "reproduce.sh", data]
        return subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True)

    refused = run(tmp_path)
    assert refused.returncode == refused.stderr.count("\n") == 1 and not any(empty.iterdir())
    done, made = run(data), empty / "reproduced" / "save"
    assert done.returncode == 0, done.stderr
    assert files == {name: (made / "final" / name).read_bytes() for name in CSVS}
    for new, member in (("mine-01", "mine-02"), ("bold-01", "bold-01")):
        weights = made / new / "checkpoint/model.safetensors", export / "members" / member / "model.safetensors"
        assert weights[0].read_bytes() == weights[1].read_bytes()
    assert run(data).stdout.count("is the same as") == 2 and not (made / "mine-02").exists()


@pytest.fixture(scope="module")
def save(script, data, tiny_qa, tmp_path_factory):
    """Two runs with other windows than the usual, and the answers of the model that they start from."""
    save = tmp_path_factory.mktemp("project") / "save"
    shutil.copytree(data, save.parent / "data")
    start = shutil.copytree(tiny_qa, save.parent / "data" / "start")
    for name, rate in (("slow", 0.003), ("fast", 0.03)):
        flags = ["--run-name", name, "--lr", rate, "--max-length", 32, "--overlap", 8]
        script("train.py", *training(save.parent / "data", start, save, *flags))
    for split in ("val", "test"):
        flags = [*questions(save.parent / "data", split), "--model", start, "--save-dir", save / "baseline"]
        script("train.py", "--do-eval", *flags)
    return save


@pytest.mark.parametrize(
    ("command", "members"),
    [
        ("ensemble.py --runs slow-01 baseline", {"slow-01", "baseline"}),
        ("ensemble.py --runs fast-01 fast-01/checkpoint", None),
        ("ensemble_weighted.py --runs slow-01 fast-01", {"slow-01", "fast-01"}),
        ("ensemble_weighted.py --runs slow-01 fast-01 --soup", None),
        ("ensemble_weighted.py --runs slow-01 fast-01 --per-dataset", "any"),
        ("adapt.py --model fast-01", {"fast-01"}),
    ],
)
def test_each_kind_of_system_is_handed_in(script, refusal, save, tmp_path, monkeypatch, command, members):
    name, *words = command.split()
    data, system, export = save.parent / "data", save / tmp_path.name, tmp_path / "export"
    flags = [word if word.startswith("--") else save / word for word in words]
    flags += ["--val-dir", data / "val"] if "weighted" in name else []
    for split in ("val", "test"):
        script(name, *flags, *questions(data, split), "--save-dir", system, "--sub-file", "answers.csv")
    written = {csv: (system / csv).read_bytes() for csv in CSVS}
    if name == "ensemble.py":
        (system / "test_answers.csv").write_text("saved again by a spreadsheet")
    script("export.py", "--model", system, "--out-dir", export)

    assert not mentions(export, save.parent)
    assert members == "any" or {folder.name for folder in export.glob("members/*")} == (members or set())
    if name == "adapt.py":
        assert "members" in refusal("ask.py", "Who?", "--context", "Ines", "--model", export)
    for dataset in ("towns", "goods", None) * (name != "adapt.py"):
        ours, theirs = (rq.Reader(folder, dataset=dataset).answer_all(PAIRS, 3) for folder in (export, system))
        assert ours == theirs
    replay(script, export, data, monkeypatch)
    for csv in CSVS:
        assert Path("save", system.name, csv).read_bytes() == (export / csv).read_bytes() == written[csv]


def test_shortened_flags_are_replayed_like_whole_ones(script, save, tmp_path, monkeypatch):
    data, export = save.parent / "data", tmp_path / "export"
    flags = ["--do-train", "--mod", save / "slow-01", f"--save-d={save}", "--run", "short", "--max-st", 1]
    flags += ["--train-di", data / "train", "--val-di", data / "val", "--train-da", "towns,goods"]
    script("train.py", *flags)
    script("export.py", "--model", save / "short-01", "--out-dir", export)
    assert not mentions(export, save.parent)
    replay(script, export, data, monkeypatch)
    assert not differing(weights(Path("save/short-01")), weights(save / "short-01"))


@pytest.mark.parametrize("teacher", ["--teacher pipeline", "--teacher pipeline/final", "--xtune-teacher fast-01"])
def test_a_teacher_is_made_before_its_student(script, save, tmp_path, monkeypatch, teacher):
    flag, name = teacher.split()
    data, export = save.parent / "data", tmp_path / "export"
    runs = ["--runs", save / "slow-01", save / "fast-01"]
    script("ensemble.py", *runs, *questions(data), "--save-dir", save / "pipeline/final")
    flags = [flag, save / name, "--max-steps", 1, "--run-name", tmp_path.name]
    script("train.py", *training(data, data / "start", save, *["--xtune", "noise"] * ("xtune" in flag), *flags))
    script("export.py", "--model", save / f"{tmp_path.name}-01", "--out-dir", export)
    replay(script, export, data, monkeypatch)
    weights = [Path(folder, f"{tmp_path.name}-01/checkpoint/model.safetensors") for folder in ("save", save)]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_an_export_replaces_an_earlier_one_whole_unless_that_was_changed(script, refusal, save, tmp_path):
    vote, flags = save / "replaced", ["--out-dir", tmp_path]
    runs = ["--runs", save / "slow-01", save / "fast-01", "--sub-file", "a.csv"]
    script("ensemble.py", *runs, *questions(save.parent / "data"), "--save-dir", vote)
    script("export.py", "--model", save / "slow-01", *flags)
    alone = set(tmp_path.rglob("*"))
    script("export.py", "--model", vote, *flags)
    assert not (tmp_path / "model.safetensors").exists()
    settings = tmp_path / "members" / "fast-01" / "answering.json"
    settings.write_bytes((content := settings.read_bytes()) + b" ")
    assert str(settings) in refusal("export.py", "--model", save / "slow-01", *flags)
    settings.write_bytes(content)
    script("export.py", "--model", save / "slow-01", *flags)
    assert set(tmp_path.rglob("*")) == alone


def test_a_damaged_export_gets_one_line(script, refusal, save, tmp_path):
    runs = ["--runs", save / "slow-01", save / "fast-01", "--weights", 1, 3]
    script("ensemble_weighted.py", *runs, *questions(save.parent / "data"), "--save-dir", save / "damaged")
    script("export.py", "--model", save / "damaged", "--out-dir", tmp_path)
    asking, file = ["ask.py", "Who?", "--context", "Ines", "--model", tmp_path], tmp_path / "ensemble.json"
    whole = file.read_text()
    for text in (whole[:50], whole.replace("0.25,", ""), whole.replace('"name"', '"nam"')):
        file.write_text(text)
        assert str(file) in refusal(*asking)
    file.write_text(whole)
    shutil.rmtree(tmp_path / "members" / "fast-01")
    assert "fast-01" in refusal(*asking)


def test_a_run_takes_no_answers_to_private_passages_along(script, save, tmp_path):
    run = shutil.copytree(save / "slow-01", tmp_path / "save" / "slow-01")
    script("train.py", "--do-eval", *questions(save.parent / "data"), "--save-dir", run, "--sub-file", "a.csv")
    script("export.py", "--model", run, "--out-dir", tmp_path / "export")
    assert not list(tmp_path.glob("export/*.csv")) and (run / "validation_a.csv").exists()


def test_data_is_known_by_its_last_name_unless_two_folders_share_that(script, data, tiny_qa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for copy in ("first", "second"):
        shutil.copytree(data, copy)
    script("train.py", *training(Path("first"), tiny_qa, "save", "--max-steps", 1))
    more = ["--train-dir", "second/train", "--max-steps", 1]
    script("train.py", *training(tmp_path / "first", "save/run-01", tmp_path / "save", *more))
    script("export.py", "--model", "save/run-02", "--out-dir", "export")
    first, second = ({word for word in command if "/" in word} for command in commands(Path("export")))
    assert first == {"datasets/train", "datasets/val", f"datasets/{tiny_qa.name}"}
    assert second == {"datasets/train-2", "datasets/val", "save/run-01"}


@pytest.mark.parametrize("named", ["decoded", "slow-01"])
def test_an_export_answers_under_its_edited_decoder_or_not_at_all(script, refusal, save, tmp_path, named):
    checkout, decoder = Checkout(tmp_path / "checkout", script), "robustqa/results/decode.py"
    export, asking = tmp_path / "export", ["ask.py", PAIRS[0][0], "--context", PAIRS[0][1], "--top-k", 5, "--model"]
    with checkout.edited(decoder, "", ONE_TOKEN):
        flags = [*questions(save.parent / "data"), "--model", save / "slow-01", "--save-dir", save / "decoded"]
        checkout.run("train.py", "--do-eval", *flags)
        expected = checkout.run(*asking, save / "slow-01").stdout
        # A folder of answers knows its code. A run is exported as it answers at present.
        (script if named == "decoded" else checkout.run)("export.py", "--model", save / named, "--out-dir", export)
    assert decoder in refusal(*asking, export)
    (tmp_path / "team" / "members").mkdir(parents=True)  # in an ensemble's export, the list stands above the members
    member = shutil.copytree(export, tmp_path / "team" / "members" / "one")
    (member / "edits.json").rename(tmp_path / "team" / "edits.json")
    (tmp_path / "team" / "ensemble.json").touch()
    asked = [*questions(save.parent / "data"), "--save-dir", tmp_path / "out"]
    for command in (["train.py", "--do-eval", "--model"], ["adapt.py", "--model"], ["ensemble.py", "--runs"]):
        assert all(decoder in refusal(*command, model, *asked) for model in (export, member))
    shutil.copytree(export / "code/answering", checkout.folder, dirs_exist_ok=True)
    assert checkout.run(*asking, export).stdout == expected != script(*asking, save / "slow-01").stdout
    if named == "decoded":
        assert [command[0] for command in commands(export)] == ["shipped", "edit-1"]
        reproduce.lay_out(export / "code/edit-1", tmp_path / "laid out")
        assert ONE_TOKEN in (tmp_path / "laid out" / decoder).read_text()


def test_an_architecture_takes_its_helpers_along(script, refusal, data, tiny_qa, tmp_path, monkeypatch):
    (parts := tmp_path / "ideas" / "head_parts").mkdir(parents=True)
    (parts / "__init__.py").write_text("from .numbers import FACTOR")
    (parts / "numbers.py").write_text("FACTOR = 3")
    (parts.parent / "head.py").write_text(HEAD)
    flags = ["--architecture", f"{parts.parent / 'head.py'}:head", "--max-steps", 1]
    script("train.py", *training(data, tiny_qa, tmp_path / "save", *flags))
    run, export = tmp_path / "save/run-01", tmp_path / "export"
    script(
        "train.py", "--do-eval", *questions(data), "--model", run, "--save-dir", answered := tmp_path / "save/answered"
    )
    asking = ["ask.py", PAIRS[0][0], "--context", PAIRS[0][1], "--json", "--model"]
    expected = script(*asking, run).stdout
    script("export.py", "--model", run, "--out-dir", export)
    (parts / "numbers.py").write_text("FACTOR = 40")
    assert "numbers.py" in refusal("export.py", "--model", answered, "--out-dir", tmp_path / "stale")

    def on_another_machine(name):
        monkeypatch.setenv("ROBUSTQA_CACHE", str(tmp_path / name))
        monkeypatch.setattr(architecture, "_TRUSTED", set())
        for module in [module for module in sys.modules if module.startswith(("head_parts", "robustqa_plugin_"))]:
            del sys.modules[module]

    shutil.rmtree(parts.parent)
    on_another_machine("theirs")
    assert "--trust-code" in refusal(*asking, export)
    assert script(*asking, export, "--trust-code").stdout == expected
    script("train.py", *training(data, export, tmp_path / "more", "--max-steps", 1))
    (export / "architecture_1.head_parts.numbers.py").write_text("FACTOR = 5")
    assert "--trust-code" in refusal(*asking, export)  # the consent was for other code
    on_another_machine("a third")
    assert script(*asking, tmp_path / "more/run-01", "--trust-code").stdout


def test_an_edit_that_a_command_did_not_run_never_reaches_it(tmp_path, monkeypatch):
    monkeypatch.setattr("robustqa.edits.Code.__init__", lambda code: setattr(code, "edited", {"train.py": "0"}))
    with pytest.raises(SystemExit, match=r"train\.py"):
        reproduce.lay_out(tmp_path / "shipped", tmp_path / "laid out")
    assert not any(tmp_path.iterdir())
