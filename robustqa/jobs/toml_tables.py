"""Read a grid or a profile, and multiply its axes out. docs/profiles.md describes both formats."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.cli import scripts_folder, steps
from robustqa.data.layout import SAMPLE
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.jobs.job import ANSWERING, SCRIPTS, Job, Table, find_file, flat, readable
from robustqa.jobs.settings import Settings
from robustqa.storage import check_version

FORMAT_VERSION = 1
_MOST_POINTS = 10_000  # at a minute each, they would take a week
_PLACEHOLDER = re.compile(r"\{([^{}:]*)\}")  # with a colon, it is a dict among a plug-in's options

# The keys that may stand in each place, with their types. A list gives the type of its items.
_PROFILE = {"format-version": int, "revision": int, "model": str, "data-dir": str, "windows": dict}
_PARENT_FILE = {"format-version": int, "parents": dict}
_SETTINGS = {"model": str, "seeds": [int], "max-steps": int}  # sweep.py's flags of the same names replace these
_SETTINGS |= {name: [str] for name in ("datasets", "indomain-datasets", "translation-models")}
_GRID = _PARENT_FILE | _SETTINGS | {"title": str, "baseline": str, "include": str, "defaults": dict, "cells": dict}
_NO_FLAGS = {"axes": dict, "seeds": [int], "answer-test": bool, "from": str}
_WORDS = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table"}


@dataclass(frozen=True)
class Grid:
    name: str
    title: str
    baseline: str | None
    settings: Table  # those at its top, by their names in `Settings`
    tables: dict[str, Job]  # each parent and cell, at each point of its axes
    cells: list[str]


@dataclass(frozen=True)
class Profile:
    path: Path
    text: str
    revision: int  # a release raises it when it changes the recipe, and a user's edit does not
    model: str
    data_dir: Path
    windows: Table
    sections: dict[str, dict[str, Table]]  # for each step, its tables by name
    axes: dict[str, set[str]]  # of each table
    remark: str = ""  # why it is not what its file says


def find_grid(path: Path) -> Path:
    return _find(path, "grid", "experiments")


def find_profile(name: str) -> Path:
    return _find(Path(name).expanduser(), "profile", "profiles")


def _find(path: Path, kind: str, folder: str) -> Path:
    """The user's file, or else the one of that name that comes with robustqa."""
    included = {file.stem: file for file in sorted((scripts_folder() / folder).glob("*.toml"))}
    if path.is_file():
        return path
    if path.stem in included and path.parent.as_posix() in (".", folder):
        return included[path.stem]
    raise UserError(f"{path} is not a file. Name a {kind} of your own, or one of: {', '.join(included)}.")


def read_grid(path: Path, as_released: bool = False, content: Table | None = None) -> Grid:
    """`as_released` takes included parents as they were before an upgrade changed them, if one has."""
    content = _checked(content or load_toml(path, read_text(path)), _GRID, path)
    defaults = _checked(content.get("defaults", {}), dict.fromkeys(ANSWERING, dict), f"{path}, [defaults]")
    found, cells = [*_grid_tables(path, content, "parents", {})], [*_grid_tables(path, content, "cells", defaults)]
    if "include" in content:
        shared, ours = path.parent / content["include"], (scripts_folder() / "experiments").resolve()
        if as_released and shared.resolve().parent == ours / "shared" and (ours / "earlier" / shared.name).is_file():
            shared = ours / "earlier" / shared.name
        found += _grid_tables(
            shared, _checked(load_toml(shared, read_text(shared)), _PARENT_FILE, shared), "parents", {}
        )
    tables: dict[str, Job] = {}
    for job in (*found, *cells):
        if tables.setdefault(job.name, job) is not job:
            raise UserError(
                f"{job.place}: `{job.name}` is there twice. Rename one, or put each axis in the name as {{axis}}."
            )
    if not (names := [job.name for job in cells]):
        raise UserError(f"{path} has no cells. Add a table such as [cells.NAME].")
    if (baseline := content.get("baseline")) is not None and baseline not in names:
        raise UserError(f"{path}: the baseline `{baseline}` is not a cell.{suggestion(baseline, names)}")
    settings = {name.replace("-", "_"): content[name] for name in _SETTINGS if name in content}
    return Grid(path.stem, content.get("title") or path.stem, baseline, settings, tables, names)


def _grid_tables(path: Path, content: Table, section: str, defaults: Table) -> Iterator[Job]:
    for name, own in content.get(section, {}).items():
        place, is_cell = f'{path}, [{section}."{name}"]', section == "cells"
        if not isinstance(own, dict):
            raise UserError(f"{path}: `{name}` stands directly under [{section}]. Start a [{section}.NAME] first.")
        script = script_of(own, ANSWERING if is_cell else SCRIPTS, place, path.parent)
        table = {key: value for key, value in (defaults.get(script, {}) | own).items() if key != "script"}
        _checked({key: table[key] for key in _NO_FLAGS if key in table}, _NO_FLAGS, place)
        if (key := "from" if is_cell else "answer-test") in table:
            raise UserError(f"{place}: `{key}` is for {'parents' if is_cell else 'cells'}.")
        if "seed" in table or {"seed", "seeds"} & {*table.get("axes", ())}:
            raise UserError(f"{place}: a seed is not a flag or an axis here. Write `seeds = [1, 2]`.")
        for label, filled, point in _multiplied(name, table, own, place):
            yield Job(label, script, filled, Settings(), place, path.parent, point)


def read_profile(name: str) -> Profile:
    return parse_profile(path := find_profile(name), read_text(path))


def parse_profile(path: Path, text: str) -> Profile:
    known = [section_of(step) for step in steps()]
    content = _checked(load_toml(path, text), _PROFILE | dict.fromkeys(known, dict), path)
    if "model" not in content:
        raise UserError(f'{path} names no model to start from. Add model = "NAME" at its top.')
    folder = content.get("data-dir", "datasets")
    axes: dict[str, set[str]] = {}
    sections = {name: _profile_tables(content[name], f"{path}, [{name}]", axes) for name in known if name in content}
    data_dir = SAMPLE if folder == "@sample" else Path(folder).expanduser()
    revision, windows = content.get("revision", 1), content.get("windows", {})
    return Profile(path, text, revision, content["model"], data_dir, windows, sections, axes)


def _profile_tables(section: Table, place: str, axes_of: dict[str, set[str]]) -> dict[str, Table]:
    """Each table, at each point of its axes. The section's own keys hold for it too."""
    shared = {key: value for key, value in section.items() if key == "axes" or not isinstance(value, dict)}
    found: dict[str, Table] = {}
    for name in (key for key in section if key not in shared):
        for label, filled, point in _multiplied(name, inheriting(shared, section[name]), section[name], place):
            label = readable(label, point)
            axes_of[label] = set(point)
            if str(filled.get("model")).startswith("@"):
                filled["model"] = readable(filled["model"], point)
            if found.setdefault(label, filled) is not filled:
                raise UserError(f"{place}: `{label}` is there twice. Put each axis in the name as {{axis}}.")
    if shared and not found:
        raise UserError(f"{place} has settings, but no table that uses them. Add one, or remove the section.")
    return found


def section_of(step: str | Path) -> str:
    """steps/05_finetune.py reads [finetune]."""
    return Path(step).stem.partition("_")[2]


def inheriting(shared: Table, own: Table) -> Table:
    """A table's `own` keys, and the `shared` ones that it does not set to false."""
    return {key: value for key, value in (shared | own).items() if value is not False or key not in shared}


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f" Did you mean `{close[0]}`?" if close else ""


def load_toml(path: Path, text: str) -> Table:
    try:
        content = tomllib.loads("\n".join(re.split(r"\r\n?|\n", text)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read. A value is text, a number or one list.") from None
    if isinstance(version := content.get("format-version"), int):  # first, as a newer format has keys unknown here
        check_version(path, version, FORMAT_VERSION)
    return content


def _checked(table: Table, kinds: Mapping[str, Any], place: str | Path) -> Table:
    for key, value in table.items():
        if key not in kinds:
            raise UserError(f"{place}: unknown key `{key}`.{suggestion(key, kinds) or ' Use: ' + ', '.join(kinds)}")
        kind = kinds[key]
        if isinstance(kind, list):
            if not (value and isinstance(value, list) and all(type(item) is kind[0] for item in value)):
                raise UserError(f"{place}: `{key}` must be a list in [brackets], each item {_WORDS[kind[0]]}.")
        elif type(value) is not kind:
            raise UserError(f"{place}: `{key}` must be {_WORDS[kind]}.")
    return table


def script_of(table: Mapping[str, Any], allowed: Sequence[str], place: str, folder: Path) -> str:
    """One of ours by its name, or the user's own by its file."""
    script = str(table.get("script"))
    if script.removesuffix(".py") in allowed:
        return script.removesuffix(".py")
    if script.endswith(".py") and script.removesuffix(".py") not in SCRIPTS:
        if not Path(find_file(script, folder)).is_file():
            raise UserError(f"{place}: {script} does not exist, from the working directory or from {folder}.")
        return script
    found = f"not {script!r}" if "script" in table else "and is missing"
    raise UserError(f"{place}: `script` must be one of {', '.join(allowed)}, or your own FILE.py, {found}.")


def _multiplied(name: str, table: Table, own: Collection[str], place: str) -> Iterator[tuple[str, Table, Table]]:
    """The name, the table and the axes' values at each point. `own` are the keys that the table has not inherited."""
    flags, axes = {key: value for key, value in table.items() if key != "axes"}, table.get("axes", {})
    if not isinstance(axes, dict):
        raise UserError(f"{place}: an axis is written as `axes.lr = [1e-5, 3e-5]`.")
    for axis, values in axes.items():
        if not (values and isinstance(values, list) and all(isinstance(item, str | int | float) for item in values)):
            raise UserError(f"{place}: the axis `{axis}` must be a list in [brackets] of texts or numbers.")
    if (count := math.prod(map(len, axes.values()))) > _MOST_POINTS:
        raise UserError(f"{place}: its axes make {count:,} combinations, and the limit is {_MOST_POINTS:,}. Use fewer.")
    mentioned = _PLACEHOLDER.findall(" ".join(value for value in flat(flags.values()) if isinstance(value, str)))
    if both := [axis for axis in axes if axis in own and axis not in mentioned]:
        raise UserError(f"{place}: `{both[0]}` is both a flag and an axis. Keep one.")
    for point in (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())):
        filled = {key: _fill(value, point, place) for key, value in flags.items()}
        filled |= {axis: value for axis, value in point.items() if axis not in mentioned}
        shown = {axis: value.removeprefix("@") if isinstance(value, str) else value for axis, value in point.items()}
        yield _fill(name, shown, place), filled, shown


def _fill(value: Any, point: Mapping[str, Any], place: str) -> Any:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in point:
            raise UserError(f"{place}: {match[0]} is not one of its axes.{suggestion(match[1], point)}")
        return str(point[match[1]])

    if isinstance(value, list):
        return [_fill(item, point, place) if isinstance(item, str) else item for item in value]
    return _PLACEHOLDER.sub(value_of, value) if isinstance(value, str) else value
