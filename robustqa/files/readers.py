"""The one reader of question-answering files. A file's format is recognised by its content, never by its name."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from robustqa import storage
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files import label_checks, limits
from robustqa.files.answer_scripts import with_languages
from robustqa.files.answers import gold_answers
from robustqa.files.arrow_rows import FIRST_PART, arrow_values, first_part, is_arrow
from robustqa.files.column_names import Columns, Entry, Record
from robustqa.files.documents import FILE_NAME, Documents
from robustqa.files.fields import USUAL, Malformed, ReadSettings, as_text, shown
from robustqa.files.json_rows import json_entries, json_values, with_numbers
from robustqa.files.label_checks import Questions
from robustqa.files.table_rows import table_entries
from robustqa.files.text import decoded, opening, read_bytes, within_memory
from robustqa.files.workbooks import is_workbook, open_sheets, workbook_entries

log = logging.getLogger(__name__)

_EXTENSIONS = re.compile(r"(?<=.)(\.(json|jsonl|gz|csv|tsv|txt|conll|xlsx|parquet|arrow))+$", re.IGNORECASE)
_JSON_START = re.compile(r'\{|\[\s*([\[\]{"]|$)')
_TRIAL_ROWS = 100  # read again, to try a hint before it is given
_FAULTS = {
    "repaired": "answers repaired, with the passage's spelling or with offsets moved to where the text stands",
    "dropped": "answers not in their passage (scored, but not trained on)",
    "blank questions": "blank questions",
    "blank passages": "questions with a blank passage",
}


@dataclass(frozen=True)
class Reading:
    """A file's questions, a count of each kind of fault met on the way, and what the user should be told."""

    examples: list[Example]
    faults: Counter[str]
    notes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # a note for each column that --fields names in vain
    unfit: str | None = None  # why its labels can be neither trained on nor scored
    sample: str | None = None  # if it gives only offsets, an answer by which the user can check them


def dataset_name(path: Path) -> str:
    return path.absolute().parent.name if FIRST_PART.fullmatch(path.name) else _EXTENSIONS.sub("", path.name)


def visible_files(folder: Path) -> list[Path]:
    """A folder from save_to_disk counts as one file."""
    paths = (first_part(path) for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if path.is_file())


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


def find_datasets(folder: str | Path, names: Sequence[str]) -> list[Path]:
    paths = [find_dataset(Path(folder), name) for name in names]
    for name, count in Counter(map(dataset_name, paths)).items():
        if count > 1:
            raise UserError(f"The dataset `{name}` of {folder} is named {count} times. Name it once.")
    return paths


def read_datasets(
    folder: str | Path,
    names: Sequence[str],
    *,
    unique_ids: bool = False,
    language: str | None = None,
    settings: ReadSettings = USUAL,
) -> list[Example]:
    """The named files' questions, in order. Scoring and submitting need `unique_ids`; training does not.

    The answers' script chooses the rules of the score, unless `language`, the `settings` or a file's name does.
    """
    examples, settings = [], replace(settings, language=language) if language else settings
    for path in find_datasets(folder, names):
        found = one_per_id(path, read_file(path, settings)) if unique_ids else read_file(path, settings)
        examples += with_languages(dataset_name(path), found, settings)
    return examples


def read_file(path: Path, settings: ReadSettings = USUAL) -> list[Example]:
    """A file's questions in its own order, with warnings for all that was mended or left out."""
    return accepted(path, inspect_file(path, settings))


def read_rows(path: str | Path, settings: ReadSettings = USUAL) -> list[tuple[Example, dict[str, Any]]]:
    """Every question of a file, in its order and repeats included, with its row's columns under the file's names."""
    path = Path(path)
    rows: list[Record] = []
    reading = _read(path, settings, rows)
    _warn(path, reading, ["blank questions", "blank passages"])
    return list(zip(reading.examples, rows, strict=True))


def inspect_file(path: Path, settings: ReadSettings = USUAL) -> Reading:
    """`read_file`, with the faults and notes returned instead of logged, and no refusal of unfit labels."""
    return _read(path, settings, None)


def accepted(path: Path, reading: Reading) -> list[Example]:
    """The questions, if their labels can be trained on and scored."""
    if reading.unfit:
        raise UserError(reading.unfit)
    _warn(path, reading)
    if reading.sample:
        log.info(reading.sample)
    return reading.examples


def refuse_missing(reading: Reading) -> None:
    """Among several files, --fields may be meant for another. With one file, a column that it lacks is a mistake."""
    if reading.missing:
        raise UserError(reading.missing[0])


def _warn(path: Path, reading: Reading, kinds: Sequence[str] = tuple(_FAULTS)) -> None:
    if counts := [f"{_FAULTS[kind]}: {reading.faults[kind]:,}" for kind in kinds if reading.faults[kind]]:
        log.warning(f"{path}: {'; '.join(counts)}.")
    for note in [*reading.missing, *reading.notes]:
        log.warning(note)


def _read(path: Path, settings: ReadSettings, rows: list[Record] | None) -> Reading:
    """Given a list of `rows`, it keeps every column there. No column then goes unused, and labels do not matter."""
    path, columns = first_part(path), Columns(settings)
    dataset = as_text(dataset_name(path), "name")
    documents = Documents(Path(settings.documents)) if settings.documents else None
    try:
        with within_memory(path):
            entries = _open(path)
            found = _questions(entries(columns), columns, dataset, documents, rows)
    except Malformed as fault:
        raise UserError(f"{path}, {fault}") from None
    examples = found.examples
    if not examples:
        raise UserError(f"{path} holds no questions. Check the step that wrote it.")
    if all(FILE_NAME.fullmatch(example.context.strip()) for example in examples):
        first = shown(examples[0].context)
        raise UserError(f"{path} has names of files as passages, such as {first}. Give their folder as --documents.")

    def read_with(fields: dict[str, str]) -> list[Example]:
        other = Columns(replace(settings, fields={**settings.fields, **fields}))
        return _questions(islice(entries(other), _TRIAL_ROWS), other, dataset, documents).examples

    if found.is_labelled and settings.empty_is_unanswerable:
        for index in found.empty:
            examples[index] = replace(examples[index], answers=())
    unfit, notes = label_checks.judge(found, columns, settings, read_with) if rows is None else (None, [])
    return Reading(
        examples,
        found.faults,
        notes=[f"{path}, {note}" for note in [*columns.notes, *notes]],
        missing=[f"{path} {note}" for note in columns.about_missing()],
        unfit=unfit and f"{path}, {unfit}",
        sample=f"{path} gives its answers as offsets. {label_checks.sample(examples)}" if found.spans else None,
    )


def _open(path: Path) -> Callable[[Columns], Iterator[Entry]]:
    """A function that goes through the file's questions, as often as it is called."""
    data = read_bytes(path)
    if is_workbook(data):
        return partial(workbook_entries, open_sheets(path, data))
    if is_arrow(data):
        return lambda columns: json_entries(path, arrow_values(path, data), columns)
    text = decoded(path, data)
    if _JSON_START.match(opening(text)):
        return lambda columns: json_entries(path, json_values(text), columns)
    return partial(table_entries, text)


def _questions(
    entries: Iterator[Entry],
    columns: Columns,
    dataset: str,
    documents: Documents | None,
    rows: list[Record] | None = None,
) -> Questions:
    found = Questions()
    passages: dict[str, str] = {}  # so that the questions on one passage share its text
    for place, fields, record in label_checks.not_rejected(entries, columns) if rows is None else entries:
        try:
            if documents:
                fields["context"] = documents.passage(fields)
            example = _example(fields, dataset, passages, found, needs_labels=rows is None)
        except Malformed as fault:
            raise Malformed(f"{place}: {fault}") from None
        if rows is not None:
            rows.append(with_numbers(record))
        if example.answers is None and ("answers" in fields or "answer_end" in fields):
            found.empty[len(found.examples)] = place
        elif example.answers is None:
            found.absent.append(place)
        found.examples.append(example)
    found.examples = label_checks.from_ranges(found.examples, columns.marker, found.spans)
    if columns.marker:
        found.examples = [label_checks.without_marker(example, columns.marker) for example in found.examples]
    found.faults += Counter(dropped=sum(gold.start is None for item in found.examples for gold in item.answers or ()))
    return found


def _example(
    fields: dict[str, Any], dataset: str, passages: dict[str, str], found: Questions, needs_labels: bool
) -> Example:
    raw = fields.get("context")
    if not isinstance(raw, str) or (context := passages.get(raw)) is None:
        context = _bounded(raw, "context", limits.MAX_PASSAGE_CHARS)
        context = passages.setdefault(context, context)
    question = _bounded(fields.get("question"), "question", limits.MAX_QUESTION_CHARS)
    if not question or question.isspace():
        found.faults["blank questions"] += 1
    if not context or context.isspace():
        found.faults["blank passages"] += 1
    try:
        answers = gold_answers(fields, context, found.faults, found.spans)
    except Malformed:
        if needs_labels:
            raise
        answers = None  # in a table that is only to be answered, `start` and `end` may well be dates
    # MRQA has both: its scorer and the course's files go by `qid`.
    given = _optional(fields, "qid") or _optional(fields, "id")
    return Example(
        id=given or storage.digest(_passage_digest(context), question),
        question=question,
        context=context,
        answers=answers,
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
    examples = _told_apart(path, examples)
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


def _told_apart(path: Path, examples: list[Example]) -> list[Example]:
    """One question may be asked of many documents under one id. Each then gets its passage's digest after the id."""
    firsts: dict[str, Example] = {}
    shared, clashing = {}, set()
    for example in examples:
        first = firsts.setdefault(example.id, example)
        if first.question != example.question:
            clashing.add(example.id)
        elif first.context != example.context:
            shared[example.id] = True
    if not shared or clashing:  # a clash is refused, under the id that the file has
        return examples
    log.warning(
        f"{path}: {len(shared):,} id(s), such as {next(iter(shared))[:100]!r}, have one question on several passages. "
        "Each gets a suffix from its passage; to avoid that, give them ids of their own."
    )

    def own(name: str, example: Example) -> str:
        return f"{name}-{_passage_digest(example.context)[:8]}" if name in shared else name

    return [
        replace(item, id=own(item.id, item), variant_of=item.variant_of and own(item.variant_of, item))
        for item in examples
    ]
