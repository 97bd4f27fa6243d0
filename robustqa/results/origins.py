"""Which command made a data file, so that a run can say how to make its data again.

The note is in the cache, under the file's content: the file then depends on its seed alone, and may be moved.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from robustqa import edits
from robustqa.errors import UserError
from robustqa.results.runs import this_command
from robustqa.storage import cache_dir, file_digest, read_versioned, write_versioned

ORIGIN_VERSION = 1


def _note(path: Path) -> Path:
    return cache_dir("origins") / f"{file_digest(path)}.json"


def remember_origin(path: Path) -> None:
    """Note that the running command wrote this file, and keep its edits and the user's own files with the note."""
    code, note = edits.running(), _note(path)
    with suppress(OSError):  # the note is a convenience, and the file matters
        shutil.rmtree(note.with_suffix(""), ignore_errors=True)
        code.copy(code.in_use(), note.with_suffix(""))
        write_versioned(note, ORIGIN_VERSION, {"command": this_command()})


def origins(paths: Iterable[Path]) -> dict[tuple[str, ...], Path]:
    """The distinct commands that are known to have written these files, each with the folder for copies of its code."""
    found = {}
    for note in map(_note, paths):
        with suppress(OSError, UserError, KeyError):
            found[tuple(read_versioned(note, ORIGIN_VERSION)["command"])] = note.with_suffix("") / edits.CODE
    return found
