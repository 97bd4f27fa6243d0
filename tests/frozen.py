"""A small project as the first release left it. tools/freeze_release.py made it, and it must never change.

models/  datasets/  tagged/  grid.toml    what the commands started from
save/  augmented/  split/  cache/         what they wrote
scripts/                                  the release's own root scripts, steps and examples
commands.json                             each command, with what it printed

It was made in /tmp/project, so an unpacked copy is a project that has been moved.
"""

import json
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "release_1"


@cache
def _commands():
    with tarfile.open(FOLDER / "project.tar.xz") as archive:
        return json.load(archive.extractfile("commands.json"))


def command(name):
    """The words of a command, for the fixture `script`. The names are those of COMMANDS in the generator."""
    return _commands()[name]["command"]


def output(name):
    return _commands()[name]["output"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A fresh copy, which is the working directory and holds the cache."""
    folder = tmp_path / "project"
    shutil.unpack_archive(FOLDER / "project.tar.xz", folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ROBUSTQA_CACHE", str(folder / "cache"))
    return folder
