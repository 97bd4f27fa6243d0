"""The one reader of question-answering files. A file's format is recognised by its content, never by its name."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from robustqa import storage
from robustqa.data import limits
from robustqa.data.answers import gold_answers
from robustqa.data.fields import Malformed, as_text
from robustqa.data.json_rows import json_rows
from robustqa.data.records import Example
from robustqa.data.table_rows import table_rows
from robustqa.data.text import open_text, opening
from robustqa.errors import UserError

log = logging.getLogger(__name__)

_EXTENSIONS = re.compile(r"(?<=.)(\.(json|jsonl|gz|csv|tsv|txt|conll))+$", re.IGNORECASE)
_LANGUAGE = re.compile(r"^xquad\.([a-z]{2})$|-context-([a-z]{2})-question-[a-z]{2}$")
_JSON_START = re.compile(r'\{|\[\s*([\[\]{"]|$)')
_FAULTS = {
    "repaired": "answer offsets moved to where the text stands",
    "dropped": "answers not in their passage (scored, but not trained on)",
    "blank questions": "blank questions",
    "blank passages": "questions with a blank passage",
}


@dataclass(frozen=True)
class Reading:
    """A file's questions, and a count of each kind of fault met on the way."""

    examples: list[Example]
    faults: Counter[str]


def dataset_name(path: Path) -> str:
    return _EXTENSIONS.sub("", path.name)


def visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))


def find_dataset(folder: Path, name: str) -> Path:
    """The file in `folder` that is called `name`, with or without its extension."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}. Name the folder that holds `{name}`, or get the data with prepare.py.")
    if (folder / name).is_file():
        return folder / name
    files = visible_files(folder)
    found = [path for path in files if dataset_name(path) == dataset_name(Path(name))]
    if len(found) > 1:
        raise UserError(f"{folder} has {' and '.join(path.name for path in found)}. Name one, with its extension.")
    if not found:
        names = [dataset_name(path) for path in files] or [f"{path.name}/" for path in sorted(folder.glob("[!.]*"))]
        listing = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        remedy = f"It has: {listing}." if names else "It is empty: get the data with prepare.py."
        raise UserError(f"{folder} has no dataset `{name}`. {remedy}")
    return found[0]


def find_datasets(folder: Path, names: Sequence[str]) -> list[Path]:
    paths = [find_dataset(folder, name) for name in names]
    for name, count in Counter(map(dataset_name, paths)).items():
        if count > 1:
            raise UserError(f"The dataset `{name}` of {folder} is named {count} times. Name it once.")
    return paths


def read_datasets(
    folder: Path, names: Sequence[str], *, unique_ids: bool = False, language: str | None = None
) -> list[Example]:
    """The named files' questions, in order. Scoring and submitting need `unique_ids`; training does not.

    The names of XQuAD's and MLQA's files give their language, unless `language` does.
    """
    examples = []
    for path in find_datasets(folder, names):
        found = one_per_id(path, read_file(path)) if unique_ids else read_file(path)
        named = _LANGUAGE.search(dataset_name(path))
        spoken = language or (named[named.lastindex or 0] if named else None)
        examples += [replace(example, language=spoken) for example in found] if spoken else found
    return examples


def read_file(path: Path) -> list[Example]:
    """A file's questions in its own order, with one warning for all that had to be mended."""
    reading = inspect_file(path)
    if reading.faults:
        counts = (f"{words}: {reading.faults[kind]:,}" for kind, words in _FAULTS.items() if reading.faults[kind])
        log.warning(f"{path}: {'; '.join(counts)}.")
    return reading.examples


def inspect_file(path: Path) -> Reading:
    """`read_file`, with the faults returned instead of logged."""
    reading = Reading([], Counter())
    passages: dict[str, str] = {}
    dataset = as_text(dataset_name(path), "name")
    with open_text(path) as file:
        try:
            for place, fields in json_rows(path, file) if _JSON_START.match(opening(file)) else table_rows(file):
                try:
                    reading.examples.append(_example(fields, dataset, passages, reading.faults))
                except Malformed as fault:
                    raise Malformed(f"{place}: {fault}") from None
        except Malformed as fault:
            raise UserError(f"{path}, {fault}") from None
    if not reading.examples:
        raise UserError(f"{path} holds no questions. Check the step that wrote it.")
    return reading


def _example(fields: dict[str, Any], dataset: str, passages: dict[str, str], faults: Counter[str]) -> Example:
    raw = fields.get("context")
    if not isinstance(raw, str) or (context := passages.get(raw)) is None:
        context = _bounded(raw, "context", limits.MAX_PASSAGE_CHARS)
        context = passages.setdefault(context, context)
    question = _bounded(fields.get("question"), "question", limits.MAX_QUESTION_CHARS)
    if not question or question.isspace():
        faults["blank questions"] += 1
    if not context or context.isspace():
        faults["blank passages"] += 1
    # MRQA has both: its scorer and the course's files go by `qid`.
    given = _optional(fields, "qid") or _optional(fields, "id")
    return Example(
        id=given or storage.digest(_passage_digest(context), question),
        question=question,
        context=context,
        answers=gold_answers(fields, context, faults),
        dataset=dataset,
        variant_of=_optional(fields, "variant_of"),
    )


def _bounded(value: object, name: str, limit: int) -> str:
    text = as_text(value, name)
    if len(text) > limit:
        raise Malformed(f"the {name} has {len(text):,} characters, and the limit is {limit:,}. Cut it into parts.")
    return text


def _optional(fields: dict[str, Any], name: str) -> str | None:
    return None if fields.get(name) in (None, "") else as_text(fields[name], name)


@lru_cache(maxsize=1)
def _passage_digest(context: str) -> str:
    return storage.digest(context)


def one_per_id(path: Path, examples: list[Example]) -> list[Example]:
    """Repeats of a question become one, with the answers of all: some files give each answer a row."""
    kept: dict[str, Example] = {}
    pooled: dict[str, list[Example]] = {}
    for example in examples:
        first = kept.setdefault(example.id, example)
        if (first.question, first.context) != (example.question, example.context):
            raise UserError(
                f"{path}: two different questions have the id {example.id[:100]!r}, so their answers could not be "
                "told apart. Give each question its own id."
            )
        if example.answers is not None and example.answers != first.answers:
            pooled.setdefault(example.id, [first]).append(example)
    for key, repeats in pooled.items():
        answers = dict.fromkeys(answer for repeat in repeats for answer in repeat.answers or ())
        kept[key] = replace(kept[key], answers=tuple(answers))
    return list(kept.values())
