"""Writing questions as SQuAD JSON that the course's own code reads too."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from robustqa import storage
from robustqa.data.records import Example

FORMAT_VERSION = 1


def write_squad(path: Path, examples: Iterable[Example], about: Mapping[str, Any] | None = None) -> None:
    """Write atomically and in the given order. `about` records where the questions came from."""
    data = [
        {"title": dataset, "paragraphs": [{"context": context, "qas": [_entry(example) for example in group]}]}
        for (dataset, context), group in groupby(examples, lambda example: (example.dataset, example.context))
    ]
    provenance = {"about": dict(sorted(about.items()))} if about else {}
    storage.write_versioned(path, FORMAT_VERSION, {"version": "1.1", **provenance, "data": data}, indent=None)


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
