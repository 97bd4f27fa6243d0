"""Read a profile: the tables that each numbered step turns into jobs. docs/pipeline.md describes the format."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.cli import steps
from robustqa.data._layout import SAMPLE
from robustqa.data.text import read_text
from robustqa.errors import UserError
from robustqa.jobs._code import readable
from robustqa.jobs.grid import _find, _multiply, _read

Table = dict[str, Any]
_TOP = {"format-version": int, "model": str, "data-dir": str, "windows": dict}
_BACK_TRANSLATION = re.compile(r"\b(backtranslation|bt)\b")


@dataclass(frozen=True)
class Profile:
    path: Path
    model: str
    data_dir: Path
    windows: Table
    sections: dict[str, dict[str, Table]]  # for each step, its tables by name
    axes: dict[str, set[str]]  # of each table


def section_of(step: Path) -> str:
    """steps/05_finetune.py reads [finetune]."""
    return step.stem.partition("_")[2]


def find_profile(name: str) -> Path:
    return _find(Path(name).expanduser(), "profile", "profiles")


def profile_text(name: str) -> str:
    return read_text(find_profile(name))


def read_profile(name: str) -> Profile:
    path, known = find_profile(name), [section_of(step) for step in steps()]
    content = _read(path, _TOP | dict.fromkeys(known, dict))
    if "model" not in content:
        raise UserError(f'{path} names no model to start from. Add model = "NAME" at its top.')
    folder = content.get("data-dir", "datasets")
    axes: dict[str, set[str]] = {}
    sections = {name: _tables(content[name], f"{path}, [{name}]", axes) for name in known if name in content}
    data_dir = SAMPLE if folder == "@sample" else Path(folder).expanduser()
    return Profile(path, content["model"], data_dir, content.get("windows", {}), sections, axes)


def _tables(section: Table, place: str, axes_of: dict[str, set[str]]) -> dict[str, Table]:
    """Each table, at each point of its axes. The section's own keys hold for it too, unless it sets them to false."""
    shared = {key: value for key, value in section.items() if key == "axes" or not isinstance(value, dict)}
    found: dict[str, Table] = {}
    for name in (key for key in section if key not in shared):
        own = section[name]
        table = {key: value for key, value in (shared | own).items() if value is not False or not shared.get(key)}
        flags, axes = {key: value for key, value in table.items() if key != "axes"}, table.get("axes", {})
        if not isinstance(axes, dict):
            raise UserError(f"{place}: an axis is written as `axes.lr = [1e-5, 3e-5]`.")
        for label, filled, point in _multiply(name, flags, axes, own, place):
            label = readable(label, point.values())
            axes_of[label] = set(point)
            if str(filled.get("model")).startswith("@"):
                filled["model"] = readable(filled["model"], point.values())
            if found.setdefault(label, filled) is not filled:
                raise UserError(f"{place}: `{label}` is there twice. Put each axis in the name as {{axis}}.")
    if shared and not found:
        raise UserError(f"{place} has settings, but no table that uses them. Add one, or remove the section.")
    return found


def with_wordnet(tables: dict[str, Table]) -> dict[str, Table]:
    """With WordNet in the place of back translation, in the names too. A table that is then there twice is one."""

    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(item) for item in value]
        is_name = isinstance(value, str) and (value == "backtranslation" or value.startswith("@"))
        return _BACK_TRANSLATION.sub("wordnet", value) if is_name else value

    found: dict[str, Table] = {}
    for name, table in tables.items():
        kept = {key: renamed(value) for key, value in table.items() if key not in ("languages", "translation-models")}
        if found.setdefault(_BACK_TRANSLATION.sub("wordnet", name), kept) != kept:
            raise UserError(f"With --no-backtranslation, `{name}` would share its name with another table. Rename it.")
    return found
