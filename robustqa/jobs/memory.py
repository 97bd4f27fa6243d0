"""The flags and the profile that a save folder remembers in pipeline.json, so that a step needs only --save-dir."""

import os
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.cli import scripts_folder
from robustqa.errors import UserError
from robustqa.files.text import read_text
from robustqa.jobs.commands import quoted
from robustqa.jobs.toml_tables import Profile, find_profile, parse_profile, read_profile, section_of, suggestion
from robustqa.results.job_records import FIRST_LEDGER, PIPELINE, VERSION, read_history, relative
from robustqa.storage import write_versioned

FOR_ALL_STEPS = (
    *("profile", "model", "data_dir", "datasets", "indomain_datasets", "no_backtranslation", "device"),
    *("fields", "documents", "empty_is_unanswerable"),
)
# A new value holds from the step that is given it, so that it never costs an earlier step's training.
_FROM_A_STEP_ON = (
    *("max_steps", "indomain_questions", "adapt_test", "precision", "engine", "translation_models"),
    *("decoder", "max_answer_length", "abstain", "no_abstain", "language", "squad_rules"),
)
# The steps that take each of the rest. robustqa run gives it to the last of them.
_FOR_ONE_STEP = {
    **dict.fromkeys(["reinit_layers", "num_epochs", "lr"], ("03_baseline", "04_tapt", "05_finetune")),
    **dict.fromkeys(["ensemble", "add_runs", "members"], ("08_submit",)),
}
_REMEMBERED = (*FOR_ALL_STEPS, *_FROM_A_STEP_ON, *_FOR_ONE_STEP)
# Typing either flag of a pair makes the folder forget the other.
_OPPOSITES = [("abstain", "no_abstain"), ("language", "squad_rules")]
_PATHS = ("profile", "model", "data_dir", "documents", "add_runs", "members")


class Memory:
    """What the folder remembers, with the changes that a command makes. Only `save` writes them."""

    def __init__(self, command: Namespace, save_dir: Path, step: str) -> None:
        self.save_dir, self.step = save_dir, step
        self.history = read_history(save_dir)
        self.differences: list[tuple[str, Any, Any]] = []  # each flag that has changed, from what and to what
        self.typed: list[str] = command.typed
        self._last_profile: str | None = self.history["flags"].get("profile")  # as it was typed
        self._command = vars(command)
        for name in self._forgotten():
            self._change(name, forget=True)
        for name in (name for name in _REMEMBERED if name in self.typed):
            self._change(name, forget=False)

    def flags_of(self, step: str) -> Namespace:
        found = {name: self._recall(name, value) for name, value in self._stored(step).items()}
        typed = [name for name in self.typed if name not in _FOR_ONE_STEP or self._owner(name) == step]
        return Namespace(**self._command | dict.fromkeys(_FOR_ONE_STEP) | found | {"typed": typed})

    def recalled(self) -> str:
        """The flags that hold for this step though they were not typed, as they would be."""
        flags = vars(self.flags_of(self.step))
        names = [name for name in _REMEMBERED if name not in self.typed and flags[name] != self._command[name]]
        return " ".join(spelt(name, flags[name]) for name in names if flags[name])

    def find(self, path: str) -> str:
        """Where a path led when it was given, as seen from the working directory."""
        if path in self.history["places"]:
            place = os.path.normpath(self.save_dir.resolve() / self.history["places"][path])
            if Path(place).exists():
                return relative(place, Path.cwd())
        return path

    def note_place(self, path: str) -> None:
        self.history["places"].pop(path, None)
        if not Path(path).is_absolute() and Path(path).exists():
            self.history["places"][path] = relative(path, self.save_dir.resolve())

    def note_step(self) -> None:
        flags = vars(self.flags_of(self.step))
        kept = {name: flags[name] for name in _FROM_A_STEP_ON}
        self.history["steps"][self.step] = {"flags": kept, "jobs": []}

    def profile(self, name: str) -> Profile:
        """The profile that the folder is to run, and then holds.

        It is the named file, with any edits. The folder's own copy takes its place if the user's file is gone, or if an
        upgrade has changed a profile that comes with robustqa, since all its trainings would otherwise be repeated.
        """
        held, own = self.history["recipe"], Path(name).expanduser()
        is_included = held.get("included") and _included(held["included"]).is_file()
        if held and name == self._last_profile and not own.is_file() and not is_included:
            remark = f"{own} is not there, so {self.save_dir} uses its copy."
            return replace(parse_profile(own, held["text"]), remark=remark)
        profile = read_profile(name)
        included = profile.path.stem if profile.path.resolve() == _included(profile.path.stem).resolve() else None

        begun: dict[str, str] = {}  # the text of each included profile that the folder has begun
        if self.history["steps"] or (self.save_dir / FIRST_LEDGER).exists():  # the first release remembered no flags
            begun = held["begun"] if held else _of_a_release(self._last_profile if self.history["steps"] else included)
        if included in begun and "recipe" not in self._command["forget"]:
            kept = parse_profile(profile.path, begun[included])
            if kept.revision != profile.revision:
                remark = f"{self.save_dir} keeps the recipe that it began with, though `{included}` has changed since."
                profile = replace(kept, remark=f"{remark} To train the new one, add --forget recipe.")
        begun |= {included: profile.text} if included else {}
        self.history["recipe"] = {"text": profile.text, "included": included, "begun": begun}
        return profile

    def save(self) -> None:
        write_versioned(self.save_dir / PIPELINE, VERSION, self.history)

    def _stored(self, step: str) -> dict[str, Any]:
        stored = self.history["flags"] | self.history["choices"].get(section_of(step), {})
        if step in self.history["steps"]:
            stored |= dict.fromkeys(_FROM_A_STEP_ON) | self.history["steps"][step]["flags"]
        return stored

    def _recall(self, name: str, value: Any) -> Any:
        if name not in _PATHS or value is None:
            return value
        if isinstance(value, list):
            return [*map(self.find, value)]
        return Path(self.find(value)) if name in ("data_dir", "documents") else self.find(value)

    def _forgotten(self) -> list[str]:
        known = {name.replace("_", "-"): name for name in _REMEMBERED} | {"translator": "translation_models"}
        words = [word for word in self._command["forget"] if word != "recipe"]  # that one is for `profile`
        if unknown := [word for word in words if word not in known]:
            raise UserError(f"--forget: a save folder remembers no flag `{unknown[0]}`.{suggestion(unknown[0], known)}")
        names = [known[word] for word in words]
        names += [name for pair in _OPPOSITES if set(pair) & set(self.typed) for name in pair]
        if self._command["all_steps"] and "profile" in self.typed:
            names.append("max_steps")  # whoever asks for a whole profile after a trial of it wants the real thing
        if self._owner("members") == self.step or self._command["all_steps"]:  # the latest way to name members holds
            if "members" in self.typed:
                names.append("add_runs")
            elif "ensemble" in self.typed or "add_runs" in self.typed:
                names.append("members")
        return [name for name in names if name not in self.typed]

    def _owner(self, name: str) -> str:
        steps = _FOR_ONE_STEP[name]
        return self.step if self.step in steps and not self._command["all_steps"] else steps[-1]

    def _change(self, name: str, forget: bool) -> None:
        value, every_step = self._command[name], self._command["all_steps"]
        value = str(value) if isinstance(value, Path) else value
        step = self._owner(name) if name in _FOR_ONE_STEP else self.step
        begun = self.history["steps"] if name in _FROM_A_STEP_ON else {}
        later = [entry["flags"] for other, entry in begun.items() if every_step or "" < step <= other]
        earlier = [self._recall(name, flags.get(name)) for flags in (self._stored(step), *later)]
        if others := [old for old in earlier if _plain(old) != _plain(value) and not (forget and old is None)]:
            if step != self.step and not every_step:
                owners = ", ".join(_FOR_ONE_STEP[name])
                raise UserError(f"{spelt(name, True)} does nothing in this step. It is for {owners}.")
            self.differences.append((name, others[0], None if forget else value))

        choices = self.history["choices"]
        store = choices.setdefault(section_of(step), {}) if name in _FOR_ONE_STEP else self.history["flags"]
        for flags in (store, *later):
            flags[name] = value
        if forget:
            del store[name]
        elif name in _PATHS and value:
            for path in value if isinstance(value, list) else [value]:
                if name != "profile" or not Path(path).is_dir():
                    self.note_place(path)


def profile_text(name: str, save_dir: str | Path | None = None) -> str:
    """The text of the named profile, or else of the one that this save folder holds."""
    history = read_history(Path(save_dir)) if save_dir else {"flags": {}, "recipe": {}}
    held = history["flags"].get("profile")
    return history["recipe"].get("text") or _of_a_release(held).get(held) or read_text(find_profile(held or name))


def _included(name: str) -> Path:
    return scripts_folder() / "profiles" / f"{name}.toml"


def _of_a_release(name: str | None) -> dict[Any, str]:
    """Folders did not always hold their profiles. Those that have changed since then are in profiles/earlier."""
    earlier = _included(f"earlier/{Path(name or '').stem}")
    return {earlier.stem: read_text(earlier)} if earlier.is_file() else {}


def spelt(name: str, value: Any) -> str:
    """A flag as it is typed."""
    values = [] if value is True else value if isinstance(value, list) else [value]
    if isinstance(value, Mapping):
        values = [",".join(f"{key}={item}" for key, item in value.items())]
    return quoted([f"--{name.replace('_', '-')}", *([",".join(values)] if name.endswith("datasets") else values)])


def _plain(value: Any) -> Any:
    """For comparing: two spellings of a path are equal, and so are the two ways of being off."""
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, str | Path):
        return Path(value).resolve() if Path(value).exists() else str(value)
    return None if value is False else value
