"""What can be deleted without any training having to be repeated."""

import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from robustqa.catalogue.entries import RUNNING, Entry, walk
from robustqa.results.evaluation_files import EVALUATIONS
from robustqa.results.runs import STATE
from robustqa.storage import delete_file, is_scratch, previous_version

_ABANDONED_AFTER = 600  # seconds; a younger scratch file may still be being written


@dataclass(frozen=True)
class Unneeded:
    path: Path
    size: int
    reason: str = field(compare=False)


def leftovers(entries: Sequence[Entry]) -> Iterator[Unneeded]:
    """What killed processes left behind, and no command will ever read."""
    busy = {entry.holder for entry in entries if entry.state == RUNNING}
    for holder in dict.fromkeys(entry.holder for entry in entries if entry.holder not in busy):
        for folder in (holder, *holder.glob(f"{EVALUATIONS}/*/")):
            for path in folder.glob(".*"):
                with suppress(OSError):
                    if is_scratch(path) and time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                        yield from _existing([path], "half written by a process that was killed")
    for entry in entries:
        if entry.manifest.get("status") == "finished":
            yield from _existing(_states(entry), "the state to resume a training that has finished")


def delete(path: Path) -> None:
    if path.is_dir():
        for file in [*path.glob("*.safetensors")]:  # on Colab's Drive, this keeps them out of the trash
            delete_file(file)
        shutil.rmtree(path)
    else:
        delete_file(path)


def _states(run: Entry) -> list[Path]:
    return [run.folder / STATE, previous_version(run.folder / STATE)]


def _existing(paths: Iterable[Path], reason: str) -> Iterator[Unneeded]:
    for path in paths:
        if path.exists() and not path.is_symlink():
            yield Unneeded(path, sum(walk(path).values()) if path.is_dir() else path.stat().st_size, reason)
