"""Small projects as each release left them. tools/freeze_release.py made them, and they must never change.

models/  datasets/  grid.toml  ...    what the commands started from
save/  augmented/  cache/  ...        what they wrote
commands.json                         each command, with what it printed

They were made in /tmp/project, so an unpacked copy is a project that has been moved.
"""

import json
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest


def _archive(release):
    return Path(__file__).parent / f"release_{release}" / "project.tar.xz"


@cache
def _commands(release):
    with tarfile.open(_archive(release)) as archive:
        return json.load(archive.extractfile("commands.json"))


def command(name, release=1):
    """The words of a command, for the fixture `script`. The names are the keys of commands.json."""
    return _commands(release)[name]["command"]


def output(name, release=1):
    return _commands(release)[name]["output"]


def _unpacked(release, tmp_path, monkeypatch):
    """A fresh copy, which is the working directory and holds the cache."""
    folder = tmp_path / "project"
    shutil.unpack_archive(_archive(release), folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ROBUSTQA_CACHE", str(folder / "cache"))
    return folder


@pytest.fixture
def released(tmp_path, monkeypatch):
    return _unpacked(1, tmp_path, monkeypatch)


@pytest.fixture
def released_2(tmp_path, monkeypatch):
    return _unpacked(2, tmp_path, monkeypatch)
