"""A user's own code in a grid or a profile: where its file is, and what it is called in a table."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robustqa.plugins import is_plugin, parse_reference


class Code(str):
    """FILE.py:NAME as a script needs it. A job is known by the path as `written`, which no working directory alters."""

    written: str


def is_code(value: Any) -> bool:
    return isinstance(value, str) and is_plugin(value) and not value.startswith("@")


def find_file(file: str, folder: Path) -> str:
    """From the working directory, or else from the `folder` of the grid or the profile."""
    return file if Path(file).is_file() or not (folder / file).is_file() else os.path.normpath(folder / file)


def find_code(text: str, folder: Path) -> Code:
    """With its options in one order and one spelling."""
    call, file = parse_reference(text).call, text[: text.index(".py:") + len(".py")]
    found = Code(f"{find_file(file, folder)}:{call}")
    found.written = f"{file}:{call}"
    return found


def as_written(value: Any) -> Any:
    return value.written if isinstance(value, Code) else value


def readable(name: str, values: Iterable[Any]) -> str:
    """The name, with `Mine weight=0.3` where it has one of these values, such as ideas/mine.py:Mine(weight=0.3)."""
    for text in sorted(filter(is_code, values), key=len, reverse=True):
        reference = parse_reference(text)
        options = (f"{option}={value}" for option, value in reference.options.items())
        name = name.replace(text, " ".join([reference.name, *options]))
    return name
