"""Read the commands and paths that runs and evaluations have put on record, perhaps on another machine.

The script's own parser cannot do it, since that may be a user's, or have changed since.
"""

from collections.abc import Sequence
from pathlib import PureWindowsPath


def flags_of(command: Sequence[str]) -> dict[str, list[str]]:
    """Each flag with the values that follow it. If a flag is repeated, the last counts, as it did for the script."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in command:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            values = flags[flag] = [value] if equals else []
        else:
            values.append(word)
    return flags


def value_of(command: Sequence[str], flag: str) -> str:
    """It is empty if the command gives the flag no value. The flag may have been shortened, as argparse allows."""
    return next((values[0] for typed, values in flags_of(command).items() if values and flag.startswith(typed)), "")


def parts_of(path: object) -> tuple[str, ...]:
    """Windows's rules know both kinds of slash."""
    return PureWindowsPath(str(path)).parts


def last_part(path: object) -> str:
    return PureWindowsPath(str(path)).name
