"""Add files to a data folder only once all of them are whole, and never in the place of a user's own."""

import filecmp
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robustqa import outputs, storage
from robustqa.errors import UserError
from robustqa.files.readers import dataset_name, visible_files


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block succeeds and none is in another's way."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder. Choose another --data-dir.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(storage.SCRATCH_SUFFIX, ".incoming-", folder) as name:
        scratch = Path(name)
        yield scratch
        moves = []
        for file in sorted(filter(Path.is_file, scratch.rglob("*"))):
            target = folder / file.relative_to(scratch)
            # Finding its own earlier output is no conflict, so an interrupted command can simply be run again.
            if not (target.is_file() and filecmp.cmp(file, target, shallow=False)):
                _check_place(file, target, folder)
                moves.append((file, target))
        for file, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.commit(file, target)


def _check_place(file: Path, target: Path, folder: Path) -> None:
    """Even our own earlier split stays without --overwrite, since runs may have been trained on it."""
    obstacles = [target] if (target.exists() and not target.is_file()) or target.is_symlink() else []
    obstacles += [parent for parent in target.parents if parent.is_file()]
    if target.parent.is_dir():  # `race` and `race.json` are one dataset, so either would hide the other
        obstacles += [
            other
            for other in visible_files(target.parent)
            if dataset_name(other) == dataset_name(target) and not file.with_name(other.name).exists()
        ]
    if obstacles:
        raise UserError(
            f"{obstacles[0]} is already there, and in the way, so nothing was written. "
            "Move it away, or choose another --data-dir."
        )
    if target.exists() and not outputs.may_overwrite():
        raise UserError(
            f"{target} is already there, with other content, so nothing was written. "
            "Choose another --data-dir, or add --overwrite."
        )
    if not target.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"{target.parent} links to a place outside {folder}. Choose another --data-dir.")
