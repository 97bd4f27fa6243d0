"""Read the flags of a recorded command. The script's own parser may be a user's, or have changed since."""

from collections.abc import Sequence


def flags_of(command: Sequence[str]) -> dict[str, list[str]]:
    """Each flag with the values that follow it."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for word in command:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            values = flags[flag] = [value] if equals else []
        else:
            values.append(word)
    return flags


def has_flag(command: Sequence[str], flag: str) -> bool:
    """A flag may have been shortened, as argparse allows."""
    return any(flag.startswith(typed) for typed in flags_of(command))


def value_of(command: Sequence[str], flag: str, default: str = "") -> str:
    return next(
        (values[0] for typed, values in flags_of(command).items() if values and flag.startswith(typed)), default
    )
