"""Writing questions as SQuAD JSON that the course's own code reads too, and adding files to a data folder safely."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from robustqa import outputs, storage
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.json_rows import SQUAD_VERSION
from robustqa.files.readers import dataset_name, visible_files


def write_squad(path: Path, examples: Iterable[Example], about: Mapping[str, Any] | None = None) -> None:
    """Write atomically and in the given order. `about` records where the questions came from."""
    data = [
        {"title": dataset, "paragraphs": [{"context": context, "qas": [_entry(example) for example in group]}]}
        for (dataset, context), group in groupby(examples, lambda example: (example.dataset, example.context))
    ]
    provenance = {"about": dict(sorted(about.items()))} if about else {}
    storage.write_versioned(path, SQUAD_VERSION, {"version": "1.1", **provenance, "data": data}, indent=None)


def _entry(example: Example) -> dict[str, Any]:
    # The course's code needs a number for each offset.
    answers = [
        {"answer_start": -1 if answer.start is None else answer.start, "text": answer.text}
        for answer in example.answers or ()
    ]
    entry: dict[str, Any] = {"id": example.id, "question": example.question, "answers": answers}
    if example.answers == ():
        entry["is_impossible"] = True
    if example.variant_of is not None:
        entry["variant_of"] = example.variant_of
    return entry


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block succeeds and none is in another's way."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder. Choose another --data-dir.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(storage.SCRATCH_SUFFIX, ".incoming-", folder) as scratch:
        yield Path(scratch)
        moves = {
            file: folder / file.relative_to(scratch) for file in sorted(Path(scratch).rglob("*")) if file.is_file()
        }
        # Finding its own earlier output is no conflict, so an interrupted command can simply be run again.
        moves = {file: target for file, target in moves.items() if not outputs.is_copy(file, target)}
        for file, target in moves.items():
            if obstacle := _obstacle(file, target, folder):
                raise UserError(f"{obstacle}, so nothing was written. Move it away, or choose another --data-dir.")
        for file, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.commit(file, target)


def _obstacle(file: Path, target: Path, folder: Path) -> str | None:
    """Even our own earlier split stays without --overwrite, since runs may have been trained on it."""
    others = [target] if (target.exists() and not target.is_file()) or target.is_symlink() else []
    others += [parent for parent in target.parents if parent.is_file()]
    if target.parent.is_dir():  # `race` and `race.json` are one dataset, so either would hide the other
        namesakes = (other for other in visible_files(target.parent) if dataset_name(other) == dataset_name(target))
        others += [other for other in namesakes if not file.with_name(other.name).exists()]
    if others:
        return f"{others[0]} is already there, and in the way"
    if target.exists() and not outputs.may_overwrite():
        return f"{target} is already there, with other content, and --overwrite is not given"
    if not target.resolve().is_relative_to(folder.resolve()):
        return f"{target.parent} links to a place outside {folder}"
    return None
