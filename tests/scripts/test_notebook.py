"""The Colab notebook's cells, executed here, with a stand-in for Drive and a tiny model."""

import json
import os
import shlex
import shutil
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import sweeping

from robustqa.cli import commands, steps

ROOT = Path(__file__).parents[2]
NOTEBOOK = json.loads((ROOT / "notebooks" / "colab.ipynb").read_bytes())
SETTINGS, SETUP, *REST = ("".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code")


def execute(cell, names):
    """A magic is not run but noted in `magics`, with its {variables} filled in as IPython would."""
    lines = [f"magics.append(f{line!r})" if line.startswith("%") else line for line in cell.splitlines()]
    exec("\n".join(lines), names)


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"magics": []}
    execute(SETTINGS, names)
    return names


def test_it_goes_from_an_archive_on_drive_to_the_leaderboard_file(names, script, tiny_qa, tmp_path, monkeypatch):
    mounted, ran = [], []
    colab_drive = SimpleNamespace(mount=mounted.append, flush_and_unmount=lambda: ran.append("flush"))
    monkeypatch.setenv("ROBUSTQA_CACHE", os.environ["ROBUSTQA_CACHE"])  # so that it is put back
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=colab_drive))
    execute(SETUP, names)
    assert len(mounted) == 1 and Path(names["SAVE"]).is_relative_to(mounted[0])

    def robustqa(name, *arguments):  # the same scripts, without importing torch for each
        ran.append(name)
        script(commands()[name], *arguments)

    sweeping.in_process(script, monkeypatch)
    monkeypatch.syspath_prepend(ROOT / "steps")
    drive = tmp_path / "My Drive"
    archive = shutil.make_archive(str(drive / "course"), "zip", sweeping.course_data(tmp_path / "course"))
    flags = shlex.join(["--model", str(tiny_qa), "--max-steps", "1", "--datasets", "towns,goods"])
    names |= {"robustqa": robustqa, "SAVE": str(drive / "save"), "DATA": archive, "FLAGS": flags}
    for cell in REST:
        execute(cell, names)

    save = drive / "save" / "demo"
    assert ran == ["prepare", *(step.stem for step in steps()), "flush"]
    assert any((drive / "save" / "cache").iterdir())
    assert len((save / "final" / "test_answers.csv").read_text().splitlines()) == 1 + 6
    assert [*map(shlex.split, names["magics"])] == [
        ["%load_ext", "tensorboard"],
        ["%tensorboard", "--logdir", str(save)],
    ]
    assert any(save.rglob("events.out.tfevents.*"))


def test_a_failing_command_is_shown_and_stops_the_notebook(names, capsys):
    execute(SETUP, names)
    with pytest.raises(RuntimeError, match="failed"):
        names["robustqa"]("no_such_step")
    assert "'no_such_step' is not a command" in capsys.readouterr().out


@pytest.mark.parametrize("ending", [RuntimeError, KeyboardInterrupt])
def test_drive_is_flushed_and_mounted_again_when_a_step_fails_or_is_stopped(names, tmp_path, monkeypatch, ending):
    events = []
    drive = SimpleNamespace(mount=lambda _: events.append("mount"), flush_and_unmount=lambda: events.append("flush"))
    monkeypatch.setenv("ROBUSTQA_CACHE", os.environ["ROBUSTQA_CACHE"])  # so that it is put back
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive))
    execute(SETUP, names)

    def run(*words):
        if "09_report" in words:
            events.append("step 9")
            raise ending

    names |= {"run": run, "SAVE": str(tmp_path)}
    with pytest.raises(ending):
        for cell in REST:
            execute(cell, names)
    assert events == ["mount", "step 9", "flush", "mount"]


def test_without_robustqa_it_asks_for_the_user_s_own_copy(names, monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: iter(()))
    with pytest.raises(RuntimeError, match="Fill in REPOSITORY"):
        execute(SETUP, names)
