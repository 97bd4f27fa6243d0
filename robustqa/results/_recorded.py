"""Read the commands and paths that runs and evaluations have put on record, perhaps on another machine."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import PureWindowsPath


def flag_of(command: Sequence[str], flag: str) -> str | None:
    """The value that the command gives to this flag. If it gives several, the last counts, as it did for the script."""
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    return next((value for name, value in reversed(list(pairwise(words))) if name == flag), None)


def parts_of(path: object) -> tuple[str, ...]:
    """Windows's rules know both kinds of slash."""
    return PureWindowsPath(str(path)).parts
