"""Paths as the results page and the model card show them, which is to other people."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from robustqa.catalogue.entries import Source
from robustqa.catalogue.folder import Catalogue
from robustqa.data import layout
from robustqa.results.job_records import TableRecord
from robustqa.results.old_commands import parts_of, value_of
from robustqa.results.runs import CHECKPOINT

_CODE = re.compile(r"(.*?\.py)(:\w.*)", re.DOTALL)  # a user's own function, as FILE.py:NAME(OPTIONS)
_QUOTED = re.compile(r"""(['"])(.*?)\1""")
_PATH_AXES = ("model", "teacher", "runs", "corpus")
_NO_PATHS = ("--fields", "--run-name")


class Paths:
    """A path in the save folder starts at that folder, and any other is only its last name.

    The course's data folders and the names of hub models stay whole, since they tell nothing about anyone.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        home = catalogue.home
        self.save_dir = f"save/{home.name}" if home.parent.name == "save" else home.name
        sources = [source for entry in catalogue.entries for source in entry.sources]
        sources += [source for result in catalogue.results for source in result.system.sources]
        sources += [source for entry in catalogue.entries if entry.run for source in entry.run.teachers]
        self.on_hub = {source["name"] for source in sources if is_on_hub(source)}
        # A command names the save folder as it was typed then. What follows that in its --save-dir is still the same.
        self._as_typed = {home.parts}
        for entry in catalogue.entries:
            if entry.command and entry.save_dir.is_relative_to(home):
                typed = parts_of(value_of(entry.command, "--save-dir") or "save")
                below = entry.save_dir.relative_to(home).parts
                if typed[len(typed) - len(below) :] == below:
                    self._as_typed.add(typed[: len(typed) - len(below)])

    def command(self, command: Sequence[str]) -> list[str]:
        words, flag = [], ""
        for word in command:
            start = ""
            if word.startswith("--"):
                flag, equals, word = word.partition("=")
                start = flag + equals
            values = word.split(",") if flag.endswith("-datasets") else [word]
            is_hub_name = flag == "--translation-models" and len(parts_of(word)) == 2 and not Path(word).exists()
            words.append(start + (word if is_hub_name or flag in _NO_PATHS else ",".join(map(self.shown, values))))
        return words

    def axes(self, axes: Mapping[str, Any]) -> dict[str, Any]:
        """The axes of a sweep's cell, which may name models, data or code."""

        def is_path(axis: str, value: str) -> bool:
            return bool(
                axis in _PATH_AXES or axis.endswith("-dir") or _CODE.match(value) or PureWindowsPath(value).anchor
            )

        return {axis: self.shown(at) if isinstance(at, str) and is_path(axis, at) else at for axis, at in axes.items()}

    def labels(self, sweep: TableRecord) -> dict[str, str]:
        """Each label of a sweep as it is shown. Two that differed only in their folders still differ."""
        labels: dict[str, str] = {}
        for label, axes in {cell.label: cell.axes for cell in sweep.cells}.items():
            text = label
            for axis, shown in self.axes(axes).items():
                text = text.replace(str(axes[axis]), str(shown))
            labels[label] = unique(text, labels.values(), " #")
        return labels

    def shown(self, word: str) -> str:
        return without_folders(word, self._path)

    def _path(self, path: str) -> str:
        parts = parts_of(path)
        if path in self.on_hub:
            return path
        for start in sorted(self._as_typed, key=len, reverse=True):
            is_inside = parts[: len(start)] == start and ".." not in parts[len(start) :]
            if start and is_inside and (len(parts) > 1 or start == (path,)):
                return "/".join([self.save_dir, *parts[len(start) :]])
        if parts[-2:-1] == ("datasets",) and parts[-1] in layout.SPLITS:
            return "/".join(parts[-2:])
        return _last_name(path)


def unique(name: str, taken: Collection[str], joint: str = "-") -> str:
    options = (name, *(f"{name}{joint}{number}" for number in range(2, len(taken) + 2)))
    return next(option for option in options if option not in taken)


def is_on_hub(source: Source) -> bool:
    """A local model is on record with its run, or by its absolute path."""
    return not source.get("run") and not PureWindowsPath(source["name"]).anchor and len(parts_of(source["name"])) <= 2


def _last_name(path: str) -> str:
    """Every run has a folder `checkpoint`, so that goes by its run's name."""
    parts = parts_of(path)
    return path if len(parts) < 2 else parts[-2] if parts[-1] == CHECKPOINT else parts[-1]


def without_folders(word: str, shorten: Callable[[str], str] = _last_name) -> str:
    """For a path, or for a user's own function, whose file and options may hold paths."""
    if code := _CODE.fullmatch(word):
        return shorten(code[1]) + _QUOTED.sub(lambda text: text[1] + shorten(text[2]) + text[1], code[2])
    return shorten(word)
