"""Read a profile: the tables that each numbered step turns into jobs. docs/profiles.md describes the format."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustqa.cli import scripts_folder, steps
from robustqa.data.layout import SAMPLE
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.jobs.grid import find_toml, multiply, parse_toml
from robustqa.jobs.memory import Memory, read_history, section_of
from robustqa.jobs.own_code import readable
from robustqa.jobs.settings import Table, without_translation

_TOP = {"format-version": int, "revision": int, "model": str, "data-dir": str, "windows": dict}
_BACK_TRANSLATION = re.compile(r"\b(backtranslation|bt)\b")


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


def find_profile(name: str) -> Path:
    return find_toml(Path(name).expanduser(), "profile", "profiles")


def read_profile(name: str) -> Profile:
    return _parse(path := find_profile(name), read_text(path))


def profile_text(name: str, save_dir: str | Path | None = None) -> str:
    """The text of the named profile, or else of the one that this save folder holds."""
    history = read_history(Path(save_dir)) if save_dir else {"flags": {}, "recipe": {}}
    held = history["flags"].get("profile")
    return history["recipe"].get("text") or _of_a_release(held).get(held) or read_text(find_profile(held or name))


def profile_of(name: str, memory: Memory, takes_upgrade: bool) -> Profile:
    """The profile that a save folder is to run, which the folder then holds.

    It is the named file, with any edits. The folder's own copy takes its place if the user's file is gone, or if an
    upgrade has changed a profile that comes with robustqa, since all its trainings would otherwise be repeated.
    """
    held, own = memory.history["recipe"], Path(name).expanduser()
    is_included = held.get("included") and _included(held["included"]).is_file()
    if held and name == memory.last_profile and not own.is_file() and not is_included:
        return replace(_parse(own, held["text"]), remark=f"{own} is not there, so {memory.save_dir} uses its copy.")
    path = find_profile(name)
    profile = _parse(path, read_text(path))
    included = path.stem if path.resolve() == _included(path.stem).resolve() else None

    begun: dict[str, str] = {}  # the text of each included profile that the folder has begun
    if memory.history["steps"]:
        begun = held["begun"] if held else _of_a_release(memory.last_profile)
    elif (memory.save_dir / "steps.json").exists():  # the first release remembered no flags
        begun = held["begun"] if held else _of_a_release(included)
    if included in begun and not takes_upgrade:
        kept = _parse(path, begun[included])
        if kept.revision != profile.revision:
            remark = f"{memory.save_dir} keeps the recipe that it began with, although `{included}` has changed since."
            profile = replace(kept, remark=f"{remark} To train the new one, add --forget recipe.")
    begun |= {included: profile.text} if included else {}
    memory.history["recipe"] = {"text": profile.text, "included": included, "begun": begun}
    return profile


def _included(name: str) -> Path:
    return scripts_folder() / "profiles" / f"{name}.toml"


def _of_a_release(name: str | None) -> dict[Any, str]:
    """Folders did not always hold their profiles. Those that have changed since then are in profiles/earlier."""
    earlier = _included(f"earlier/{Path(name or '').stem}")
    return {earlier.stem: read_text(earlier)} if earlier.is_file() else {}


def _parse(path: Path, text: str) -> Profile:
    known = [section_of(step) for step in steps()]
    content = parse_toml(path, text, _TOP | dict.fromkeys(known, dict))
    if "model" not in content:
        raise UserError(f'{path} names no model to start from. Add model = "NAME" at its top.')
    folder = content.get("data-dir", "datasets")
    axes: dict[str, set[str]] = {}
    sections = {name: _tables(content[name], f"{path}, [{name}]", axes) for name in known if name in content}
    data_dir = SAMPLE if folder == "@sample" else Path(folder).expanduser()
    revision, windows = content.get("revision", 1), content.get("windows", {})
    return Profile(path, text, revision, content["model"], data_dir, windows, sections, axes)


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
        for label, filled, point in multiply(name, flags, axes, own, place):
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
        return _BACK_TRANSLATION.sub("wordnet", value) if isinstance(value, str) and value.startswith("@") else value

    found: dict[str, Table] = {}
    for name, table in tables.items():
        kept = {key: renamed(value) for key, value in without_translation(table).items()}
        if found.setdefault(_BACK_TRANSLATION.sub("wordnet", name), kept) != kept:
            raise UserError(f"With --no-backtranslation, `{name}` would share its name with another table. Rename it.")
    return found
