"""A prediction or an adaptation in progress, in evaluations/.progress-KEY/: its command, and a lock while it runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from robustqa.results.runs import this_command
from robustqa.storage import read_versioned, write_versioned

COMMAND, COMMAND_VERSION = "command.json", 1


def has_saved_work(scratch: Path) -> bool:
    return any(scratch.glob("*.safetensors*"))


@contextmanager
def working_in(scratch: Path) -> Iterator[None]:
    """Let status.py see this work. If it ends with nothing saved to resume from, it leaves no folder."""
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(scratch / ".lock"):
            write_versioned(scratch / COMMAND, COMMAND_VERSION, {"command": this_command()})
            yield
    finally:
        if not has_saved_work(scratch):
            shutil.rmtree(scratch, ignore_errors=True)


def read_command(scratch: Path) -> list[str]:
    """Empty for work that the first release began."""
    path = scratch / COMMAND
    return list(map(str, read_versioned(path, COMMAND_VERSION)["command"])) if path.exists() else []
