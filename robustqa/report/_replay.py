"""Turn recorded commands into a list that works in an empty save folder."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from robustqa.jobs._commands import quoted
from robustqa.report._flags import value_of
from robustqa.report.folders import last_part

Command = tuple[str, ...]


@dataclass(frozen=True)
class Step:
    command: Command
    makes: object = None  # a run or a system's digest, since one command can have made several; None for data
    folder: str = ""  # the name by which later commands know the run that it trains


@dataclass(frozen=True)
class Lost:
    """A run or a system that is needed, and of which the save folder has no record."""

    name: str


def replay(steps: Iterable[Step | Lost]) -> tuple[list[str], list[str]]:
    """The commands, and remarks on them. A run that was `eda-02` is `eda-01` if no `eda` is trained before it."""
    commands, remarks = [], []
    trained: Counter[tuple[str, str]] = Counter()
    renamed: dict[tuple[str, str], str] = {}  # by the names of its save folder and of its own
    for step in _without_repeats(steps):
        if isinstance(step, Lost):
            remarks.append(f"{step.name} is needed too. This save folder has no record of how it was made.")
            continue
        commands.append(quoted(["python", *(_with_names(word, renamed) for word in step.command)]))
        if numbered := re.fullmatch(r"(.*)-\d{2,}", step.folder):
            save_dir, name = value_of(step.command, "--save-dir", "save").rstrip("/\\"), numbered[1]
            trained[save_dir, name] += 1
            if (now := f"{name}-{trained[save_dir, name]:02d}") != step.folder:
                renamed[last_part(save_dir), step.folder] = now
                remarks.append(f"In an empty folder, {step.folder} is called {now}, and so the commands call it that.")
    return commands, remarks


def _without_repeats(steps: Iterable[Step | Lost]) -> Iterator[Step | Lost]:
    """Data is made again if another command has written over it."""
    last: dict[object, Step | Lost] = {}
    for step in steps:
        place: object = step
        if isinstance(step, Step) and step.makes is None:
            place = value_of(step.command, "--out-dir") or value_of(step.command, "--out-file") or step
        if last.get(place) != step:
            last[place] = step
            yield step


def _with_names(word: str, renamed: Mapping[tuple[str, str], str]) -> str:
    pieces = re.split(r"([/\\=])", word)  # names, with a separator between each two
    above = [".", *pieces[:-1:2]]
    pieces[::2] = [renamed.get(pair, pair[1]) for pair in zip(above, pieces[::2], strict=True)]
    return "".join(pieces)
