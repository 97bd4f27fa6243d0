"""The one way from a file to examples. A file's format is recognised by its content, never by its name.

    bytes (text.py) -> rows (tables.py, workbooks.py or json_rows.py) -> examples (here, with answers.py)

fields.py says which column holds what, and labels.py judges all of a file's answers together.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from robustqa import storage
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.answers import gold_answers
from robustqa.files.fields import USUAL, Columns, Malformed, ReadSettings, Record, Row, as_text, listed, shown
from robustqa.files.json_rows import FIRST_PART, arrow_values, json_rows, json_values, with_numbers
from robustqa.files.labels import Reading, judge, settle, with_languages
from robustqa.files.tables import csv_rows
from robustqa.files.text import ARROW, FILE_NAME, WORKBOOK, Documents, decoded, faults_named, opening, read_bytes
from robustqa.files.workbooks import open_sheets, workbook_rows

log = logging.getLogger(__name__)

_EXTENSIONS = re.compile(r"(?<=.)(\.(json|jsonl|gz|csv|tsv|txt|conll|xlsx|parquet|arrow))+$", re.IGNORECASE)
_JSON_START = re.compile(r'\{|\[\s*([\[\]{"]|$)')
_TRIAL_ROWS = 100  # read again, to try a hint before it is given
_FAULTS = {
    "repaired": "answers repaired, with the passage's spelling or with offsets moved to where the text stands",
    "blank_questions": "blank questions",
    "blank_passages": "questions with a blank passage",
}
_digest = lru_cache(maxsize=1)(storage.digest)  # of a passage, which the next question mostly has too


def read_datasets(
    folder: str | Path, names: Sequence[str], *, unique_ids: bool = False, settings: ReadSettings = USUAL
) -> list[Example]:
    """The named files' questions, in order. Scoring and submitting need `unique_ids`; training does not."""
    examples = []
    for path in find_datasets(folder, names):
        found = read_file(path, settings)
        examples += with_languages(dataset_name(path), one_per_id(path, found) if unique_ids else found, settings)
    return examples


def read_file(path: Path, settings: ReadSettings = USUAL, alone: bool = False) -> list[Example]:
    """A file's questions, if their labels can be trained on and scored, with warnings for all that was mended."""
    reading = inspect_file(path, settings, alone)
    if reading.unfit:
        raise UserError(reading.unfit)
    tell(path, reading, _FAULTS)
    return reading.examples


def read_rows(path: str | Path, settings: ReadSettings = USUAL) -> list[tuple[Example, Record]]:
    """Every question of a file, in its order and repeats included, with its row's columns under the file's names."""
    reading = inspect_file(Path(path), settings, as_rows=True)
    tell(Path(path), reading, ["blank_questions", "blank_passages"])
    return list(zip(reading.examples, reading.columns, strict=True))


def inspect_file(path: Path, settings: ReadSettings = USUAL, alone: bool = False, as_rows: bool = False) -> Reading:
    """A file's questions, with its faults returned instead of told.

    Among several files, --fields may be meant for another. If a file is read `alone`, a column that it lacks is a
    mistake. If it is read `as_rows`, every row and column is kept, and its labels do not matter.
    """
    path, columns = first_part(path), Columns(settings)
    documents = Documents(Path(settings.documents)) if settings.documents else None

    def read_with(fields: Record) -> Reading:
        other = Columns(replace(settings, fields={**settings.fields, **fields}))
        return _examples(path, documents, as_rows, islice(rows(other), _TRIAL_ROWS), other)

    with faults_named(path):
        rows = _open(path)
        reading = _examples(path, documents, as_rows, rows(columns), columns)
    if not reading.examples:
        raise UserError(f"{path} holds no questions. Check the step that wrote it.")
    if all(FILE_NAME.fullmatch(example.context.strip()) for example in reading.examples):
        first = shown(reading.examples[0].context)
        raise UserError(f"{path} has names of files as passages, such as {first}. Give their folder as --documents.")

    for column in columns.missing.values():
        others = f" Its unused columns: {listed(columns.unused)}." if columns.unused else ""
        note = f"{path} has no column {shown(column)}, which --fields names. Check the spelling.{others}"
        if alone:
            raise UserError(note)
        reading.notes.append(note)
    notes = columns.notes if as_rows else [*columns.notes, *judge(reading, columns, read_with)]
    reading.notes += [f"{path}, {note}" for note in notes]
    reading.unfit = reading.unfit and f"{path}, {reading.unfit}"
    return reading


def tell(path: Path, reading: Reading, faults: Iterable[str] = ()) -> None:
    """Log the counts of these faults, and the notes. Of answers that were only offsets, show one to check."""
    if counts := [f"{_FAULTS[kind]}: {reading.counts[kind]:,}" for kind in faults if reading.counts[kind]]:
        log.warning(f"{path}: {'; '.join(counts)}.")
    for note in reading.notes:
        log.warning(note)
    if not reading.columns and (reading.counts["whole_spans"] or reading.counts["cut_spans"]):
        golds = ((item.question[:100], gold.text[:300]) for item in reading.examples if (gold := item.training_answer))
        question, answer = next(golds, ("", ""))
        log.info(f"{path} gives its answers as offsets. Check one: {question!r} has the answer {answer!r}.")


def _open(path: Path) -> Callable[[Columns], Iterator[Row]]:
    """A function that goes through the file's rows, as often as it is called."""
    data = read_bytes(path)
    if WORKBOOK.match(data):
        return partial(workbook_rows, open_sheets(path, data))
    if ARROW.match(data):
        return lambda columns: json_rows(path, arrow_values(path, data), columns)
    text = decoded(path, data)
    if _JSON_START.match(opening(text)):
        return lambda columns: json_rows(path, json_values(text), columns)
    return partial(csv_rows, text)


def _examples(path: Path, documents: Documents | None, as_rows: bool, rows: Iterator[Row], columns: Columns) -> Reading:
    reading, dataset = Reading(), as_text(dataset_name(path), "name")
    passages: dict[str, str] = {}  # so that the questions on one passage share its text
    for place, fields, record in rows if as_rows else _accepted(rows, columns):
        try:
            passage = documents.passage(fields) if documents else fields.get("context")
            if not isinstance(passage, str) or (context := passages.get(passage)) is None:
                context = as_text(passage, "context")
                context = passages.setdefault(context, context)
            question = as_text(fields.get("question"), "question")
            # MRQA has both kinds of id. Its scorer and the course's files go by `qid`.
            id_ = _optional(fields, "qid") or _optional(fields, "id") or storage.digest(_digest(context), question)
            variant_of = _optional(fields, "variant_of")
            try:
                answers = gold_answers(fields, context, columns.marker, reading.counts)
            except Malformed:
                if not as_rows:
                    raise
                answers = None  # in a table that is only to be answered, `start` and `end` may well be dates
        except Malformed as fault:
            raise Malformed(f"{place}: {fault}") from None
        if answers is None and ("answers" in fields or "answer_end" in fields):
            reading.empty[len(reading.examples)] = place
        elif answers is None:
            reading.absent.append(place)
        reading.examples.append(Example(id_, question, context, answers, dataset, variant_of))
        if as_rows:
            reading.columns.append(with_numbers(record))
    settle(reading, columns.settings)
    return reading


def _accepted(rows: Iterator[Row], columns: Columns) -> Iterator[Row]:
    """Prodigy keeps its annotator's verdict on a row under `answer`. It counts once --fields names another column."""
    may_judge, rejected = dict(columns.wanted).get("answers", "answer").lower() != "answer", []
    for row in rows:
        if may_judge and (verdict := row.columns.get("answer")) in ("accept", "reject", "ignore"):
            columns.unused.pop("answer", None)
            if verdict != "accept":
                rejected.append(row.place)
                continue
            if row.fields.get("answers") == verdict:  # nothing was marked, so the row lacks the named column
                row.fields["answers"] = None
        yield row
    if rejected:
        columns.notes.append(f"{rejected[0]}: left out, as its annotator did not accept it ({len(rejected):,} in all).")


def _optional(fields: Record, name: str) -> str | None:
    return None if fields.get(name) in (None, "") else as_text(fields[name], name)


def one_per_id(path: Path, examples: list[Example]) -> list[Example]:
    """Repeats of a question become one, with the answers of all: some files give each answer a row."""
    kept: dict[str, Example] = {}
    shared = {}  # the ids under which one question is asked of several passages, in order
    for example in examples:
        first = kept.setdefault(example.id, example)
        if first.question != example.question:
            raise UserError(
                f"{path}: two different questions have the id {example.id[:100]!r}, so their answers could not be "
                "told apart. Give each question its own id."
            )
        if first.context != example.context:
            shared[example.id] = True
        elif example.answers not in (None, first.answers):
            pooled = dict.fromkeys([*(first.answers or ()), *(example.answers or ())])
            kept[example.id] = replace(first, answers=tuple(pooled))
    if not shared:
        return list(kept.values())
    log.warning(
        f"{path}: {len(shared):,} id(s), such as {next(iter(shared))[:100]!r}, have one question on several passages. "
        "Each gets a suffix from its passage; to avoid that, give them ids of their own."
    )

    def own(name: Any, example: Example) -> Any:
        return f"{name}-{_digest(example.context)[:8]}" if name in shared else name

    apart = [replace(item, id=own(item.id, item), variant_of=own(item.variant_of, item)) for item in examples]
    return one_per_id(path, apart)


def find_datasets(folder: str | Path, names: Sequence[str]) -> list[Path]:
    paths = [find_dataset(Path(folder), name) for name in names]
    for name, count in Counter(map(dataset_name, paths)).items():
        if count > 1:
            raise UserError(f"The dataset `{name}` of {folder} is named {count} times. Name it once.")
    return paths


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
        remedy = f"It has: {listed(names, 20)}." if names else "It is empty: get the data with prepare.py."
        raise UserError(f"{folder} has no dataset `{name}`. {remedy}")
    return found[0]


def visible_files(folder: Path) -> list[Path]:
    paths = (first_part(path) for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if path.is_file())


def first_part(path: Path) -> Path:
    """The file that stands for a folder from Hugging Face's save_to_disk. Any other path stands for itself."""
    return next((part for part in path.glob("*.arrow") if FIRST_PART.fullmatch(part.name)), path)


def dataset_name(path: Path) -> str:
    return path.absolute().parent.name if FIRST_PART.fullmatch(path.name) else _EXTENSIONS.sub("", path.name)
