"""Which command made a data file, so that a run can say how to make its data again.

The note is in the cache, under the file's content: the file then depends on its seed alone, and may be moved.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from robustqa.errors import UserError
from robustqa.results.runs import this_command
from robustqa.storage import cache_dir, file_digest, read_versioned, write_versioned

ORIGIN_VERSION = 1


def _note(path: Path) -> Path:
    return cache_dir("origins") / f"{file_digest(path)}.json"


def remember_origin(path: Path) -> None:
    """Note that the running command wrote this file."""
    with suppress(OSError):  # the note is a convenience, and the file matters
        write_versioned(_note(path), ORIGIN_VERSION, {"command": this_command()})


def origins(paths: Iterable[Path]) -> list[list[str]]:
    """The distinct commands that are known to have written these files."""
    found = []
    for path in paths:
        with suppress(OSError, UserError, KeyError):
            if (command := read_versioned(_note(path), ORIGIN_VERSION)["command"]) not in found:
                found.append(command)
    return found
