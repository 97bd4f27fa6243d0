"""Read a grid file, and multiply its axes out. docs/profiles.md describes the format."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustqa.cli import scripts_folder
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.jobs.job import ANSWERING, SCRIPTS, flat
from robustqa.jobs.own_code import find_file
from robustqa.jobs.settings import Settings
from robustqa.storage import check_version

GRID_VERSION = 1
_MOST_POINTS = 10_000  # at a minute each, they would take a week
_PLACEHOLDER = re.compile(r"\{([^{}:]*)\}")  # with a colon, it is a dict among a plug-in's options


@dataclass(frozen=True)
class Entry:
    """A table of a grid or of a profile, at one point of its axes."""

    label: str
    script: str
    flags: dict[str, Any]
    axes: dict[str, Any]
    seeds: Sequence[int]
    answer_test: bool
    is_cell: bool
    place: str  # for messages
    folder: Path  # of its file
    settings: Settings = field(default_factory=Settings)
    is_final: bool = False  # whether it makes the files to hand in


@dataclass(frozen=True)
class Grid:
    name: str
    title: str
    baseline: str | None
    settings: Settings
    entries: dict[str, Entry]


# The settings that a grid may have at its top. sweep.py's flags of the same names replace them.
SETTINGS = ("model", "datasets", "indomain-datasets", "translation-models", "seeds", "max-steps")
# A list gives the type of its items.
_PARENT_FILE = {"format-version": int, "parents": dict}
_GRID = {
    **_PARENT_FILE,
    **dict.fromkeys(["title", "baseline", "include", "model"], str),
    **{name: [str] for name in ("datasets", "indomain-datasets", "translation-models")},
    "seeds": [int],
    "max-steps": int,
    "defaults": dict,
    "cells": dict,
}
_ENTRY = {"script": str, "axes": dict, "seeds": [int], "answer-test": bool}
_WORDS = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table"}


def find_grid(path: Path) -> Path:
    return find_toml(path, "grid", "experiments")


def find_toml(path: Path, kind: str, folder: str) -> Path:
    """The user's file, or else the one of that name that comes with robustqa."""
    included = {file.stem: file for file in sorted((scripts_folder() / folder).glob("*.toml"))}
    if path.is_file():
        return path
    if path.stem in included and path.parent.as_posix() in (".", folder):
        return included[path.stem]
    raise UserError(f"{path} is not a file. Name a {kind} of your own, or one of: {', '.join(included)}.")


def read_grid(path: Path, as_released: bool = False, content: dict[str, Any] | None = None) -> Grid:
    """`as_released` takes included parents as they were before an upgrade changed them, if one has."""
    content = content or parse_toml(path, read_text(path), _GRID)
    _check(content, _GRID, str(path))
    defaults = content.get("defaults", {})
    _check(defaults, dict.fromkeys(ANSWERING, dict), f"{path}, [defaults]")
    found = [*_entries(path, content, "parents", {}), *_entries(path, content, "cells", defaults)]
    if "include" in content:
        shared = path.parent / content["include"]
        earlier = scripts_folder() / "experiments" / "earlier" / shared.name
        if (
            as_released
            and earlier.is_file()
            and shared.resolve().parent == earlier.resolve().parent.with_name("shared")
        ):
            shared = earlier
        found += _entries(shared, parse_toml(shared, read_text(shared), _PARENT_FILE), "parents", {})
    entries: dict[str, Entry] = {}
    for entry in found:
        if entries.setdefault(entry.label, entry) is not entry:
            raise UserError(
                f"{entry.place}: `{entry.label}` is there twice. Rename one, or put each axis in the name as {{axis}}."
            )
    cells = [label for label, entry in entries.items() if entry.is_cell]
    if not cells:
        raise UserError(f"{path} has no cells. Add a table such as [cells.NAME].")
    if (baseline := content.get("baseline")) is not None and baseline not in cells:
        raise UserError(f"{path}: the baseline `{baseline}` is not a cell.{suggestion(baseline, cells)}")
    settings = Settings(**{name.replace("-", "_"): content[name] for name in SETTINGS if name in content})
    return Grid(path.stem, content.get("title", path.stem), baseline, settings, entries)


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f" Did you mean `{close[0]}`?" if close else ""


def parse_toml(path: Path, text: str, kinds: Mapping[str, Any]) -> dict[str, Any]:
    _check(content := load_toml(path, text), kinds, str(path))
    return content


def load_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        content = tomllib.loads("\n".join(re.split(r"\r\n?|\n", text)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read. A value is text, a number or one list.") from None
    if isinstance(version := content.get("format-version"), int):  # first, as a newer format has keys unknown here
        check_version(path, version, GRID_VERSION)
    return content


def _check(table: Mapping[str, Any], kinds: Mapping[str, Any], place: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise UserError(f"{place}: unknown key `{key}`.{suggestion(key, kinds) or ' Use: ' + ', '.join(kinds)}")
        kind = kinds[key]
        if isinstance(kind, list):
            if not (value and isinstance(value, list) and all(type(item) is kind[0] for item in value)):
                raise UserError(f"{place}: `{key}` must be a list in [brackets], each item {_WORDS[kind[0]]}.")
        elif type(value) is not kind:
            raise UserError(f"{place}: `{key}` must be {_WORDS[kind]}.")


def _entries(path: Path, content: Mapping[str, Any], section: str, defaults: Mapping[str, Any]) -> Iterator[Entry]:
    for name, table in content.get(section, {}).items():
        place, is_cell = f'{path}, [{section}."{name}"]', section == "cells"
        if not isinstance(table, dict):
            raise UserError(f"{path}: `{name}` stands directly under [{section}]. Start a [{section}.NAME] first.")
        script = script_of(table, ANSWERING if is_cell else SCRIPTS, place, path.parent)
        merged = defaults.get(script, {}) | table
        _check({key: merged[key] for key in _ENTRY if key in merged}, _ENTRY, place)
        if "answer-test" in merged and not is_cell:
            raise UserError(f"{place}: `answer-test` is for cells.")
        flags, axes = {key: value for key, value in merged.items() if key not in _ENTRY}, merged.get("axes", {})
        if {"seed", "seeds"} & {*axes, *flags}:
            raise UserError(f"{place}: a seed is not a flag or an axis here. Write `seeds = [1, 2]`.")
        seeds, answer_test = merged.get("seeds", ()), merged.get("answer-test", False)
        for label, filled, point in multiply(name, flags, axes, table, place):
            yield Entry(label, script, filled, point, seeds, answer_test, is_cell, place, path.parent)


def script_of(table: Mapping[str, Any], allowed: Sequence[str], place: str, folder: Path) -> str:
    """One of ours by its name, or the user's own by its file."""
    script = str(table.get("script"))
    if script.removesuffix(".py") in allowed:
        return script.removesuffix(".py")
    if script.endswith(".py") and script.removesuffix(".py") not in SCRIPTS:
        if not Path(file := find_file(script, folder)).is_file():
            raise UserError(f"{place}: {script} does not exist, from the working directory or from {folder}.")
        return file
    found = f"not {script!r}" if "script" in table else "and is missing"
    raise UserError(f"{place}: `script` must be one of {', '.join(allowed)}, or your own FILE.py, {found}.")


def multiply(
    name: str, flags: Mapping[str, Any], axes: Mapping[str, Any], own: Collection[str], place: str
) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """The label, the flags and the axes' values at each point. `own` are the flags that came from no defaults."""
    mentioned = _PLACEHOLDER.findall(" ".join(value for value in flat(flags.values()) if isinstance(value, str)))
    if both := [axis for axis in axes if axis in own and axis not in mentioned]:
        raise UserError(f"{place}: `{both[0]}` is both a flag and an axis. Keep one.")
    for point in _points(axes, place):
        filled = {key: _fill(value, point, place) for key, value in flags.items()}
        filled |= {axis: value for axis, value in point.items() if axis not in mentioned}
        shown = {axis: value.removeprefix("@") if isinstance(value, str) else value for axis, value in point.items()}
        yield _fill(name, shown, place), filled, shown


def _points(axes: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    for axis, values in axes.items():
        if not (values and isinstance(values, list) and all(isinstance(item, str | int | float) for item in values)):
            raise UserError(f"{place}: the axis `{axis}` must be a list in [brackets] of texts or numbers.")
    if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise UserError(f"{place}: its axes make {count:,} combinations, and the limit is {_MOST_POINTS:,}. Use fewer.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _fill(value: Any, point: Mapping[str, Any], place: str) -> Any:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in point:
            raise UserError(f"{place}: {match[0]} is not one of its axes.{suggestion(match[1], point)}")
        return str(point[match[1]])

    if isinstance(value, list):
        return [_fill(item, point, place) if isinstance(item, str) else item for item in value]
    return _PLACEHOLDER.sub(value_of, value) if isinstance(value, str) else value
