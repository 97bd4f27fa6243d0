"""An interruption at any time, or a full disk under any file, ends a script with one line."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runs import board, questions

from robustqa.cli import commands
from robustqa.training.board import Board

ROOT = Path(__file__).parents[2]
FULL = Path("/dev/full")  # every write to it fails as on a full disk
INTERRUPTED = "Interrupted. Run the same command to go on.\n"
pytestmark = pytest.mark.skipif(not FULL.exists(), reason="needs Linux")

# What real libraries do with an interruption of their import: pass it on, disguise it, or swallow it.
LIBRARY = """
import signal
try:
    signal.raise_signal({number})
except KeyboardInterrupt:
    {reaction}
"""
REACTIONS = ["raise", "raise ImportError('the C extensions failed to load') from None", "pass"]


def with_library(folder, name, *argv, number=signal.SIGINT, reaction="raise"):
    """Run Python, with a library of this name that is interrupted while it is being imported."""
    (folder / f"{name}.py").write_text(LIBRARY.format(number=int(number), reaction=reaction))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}
    result = subprocess.run([sys.executable, *argv], cwd=folder, env=environment, capture_output=True, text=True)
    return result.returncode, result.stderr


@pytest.mark.parametrize("reaction", REACTIONS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_import_is_one_line_whatever_the_library_makes_of_it(data, tmp_path, number, reaction):
    argv = [ROOT / "adapt.py", "--model", tmp_path, "--save-dir", tmp_path]
    argv += ["--eval-dir", data / "val", "--eval-datasets", "towns"]
    assert with_library(tmp_path, "numpy", *argv, number=number, reaction=reaction) == (130, INTERRUPTED)


@pytest.mark.parametrize("name", commands())
def test_so_is_an_import_at_the_top_of_any_script(tmp_path, name):
    """The library is imported right after util, long before util.run."""
    (tmp_path / "start.py").write_text(
        "import runpy, sys\n"
        f"sys.path.append({str(commands()[name].parent)!r})\n"
        f"runpy.run_path({str(commands()[name])!r})\n"
        "import library\n"
    )
    assert with_library(tmp_path, "library", "start.py") == (130, INTERRUPTED)


def test_the_robustqa_command_is_covered_before_the_script_imports_util(tmp_path):
    assert with_library(tmp_path, "argparse", "-m", "robustqa", "train", "--help") == (130, INTERRUPTED)


def test_a_prompt_that_has_imported_util_outlives_an_interrupted_import(tmp_path):
    code = "import util\ntry:\n    import library\nexcept KeyboardInterrupt:\n    pass"
    assert with_library(tmp_path, "library", "-c", code) == (0, "")


def test_a_full_disk_under_the_log(refusal, data, tiny_qa, tmp_path):
    (tmp_path / "log_validation.txt").symlink_to(FULL)
    line = refusal("adapt.py", "--model", tiny_qa, "--save-dir", tmp_path, *questions(data))
    assert "log_validation.txt: No space left on device. Free some space" in line


def test_a_full_disk_under_tensorboard(script, refusal, data, tiny_qa, tmp_path, monkeypatch):
    def fill_the_disk(self, values, step):
        if step == 2:
            (events,) = tmp_path.glob("tensorboard/*/events.*")
            shutil.move(events, tmp_path / "events")
            events.symlink_to(FULL)
        scalars(self, values, step)

    scalars = Board.scalars
    flags = ["--model", tiny_qa, "--save-dir", tmp_path, *questions(data), "--save-seconds", "0"]
    with monkeypatch.context() as patch:
        patch.setattr(Board, "scalars", fill_the_disk)
        line = refusal("adapt.py", *flags)
    (events,) = tmp_path.glob("tensorboard/*/events.*")
    assert f"{events}: No space left" in line

    (tmp_path / "events").replace(events)
    assert "Resuming after batch 2" in script("adapt.py", *flags).stdout
    assert [step for step, _ in board(events.parent)["adapt/loss"]] == [0, 1, 2, 3]


@pytest.mark.parametrize("output", ["print('answer')", "util.log.info('answer')"])
def test_a_full_disk_under_the_output(output):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with FULL.open("w") as full:
        argv = [sys.executable, "-c", f"import util; util.run(lambda: {output})"]
        result = subprocess.run(argv, cwd=ROOT, env=environment, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "error: No space left on device. Free some space, and run the same command.\n"
