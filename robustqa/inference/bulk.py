"""Answer a whole file of questions, a part at a time, and write its rows again with the answers beside them."""

import csv
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa import outputs
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.results.evaluation_files import Prediction, read_typed
from robustqa.storage import digest, remove_scratch, write_versioned
from robustqa.terminal import progress_bar

log = logging.getLogger(__name__)

PART_VERSION = 1
ADDED = ("answer", "answer_start", "answer_end", "confidence")
WRITER = "ask.py"

Row = Mapping[str, Any]


@dataclass(frozen=True)
class _Part:
    answers: list[Prediction]


def parts(examples: Sequence[Example], chars: int) -> Iterator[Sequence[Example]]:
    """Neighbouring questions with about so much text, so that the memory does not grow with the file."""
    first, size = 0, 0
    for number, example in enumerate(examples, 1):
        size += len(example.question) + len(example.context)
        if size >= chars or number == len(examples):
            yield examples[first:number]
            first, size = number, 0


def answer_in_parts(
    examples: Sequence[Example],
    answer: Callable[[Sequence[Example]], list[Prediction]],
    system: str,
    chars: int,
    progress: Path,
) -> list[Prediction]:
    """Each part's answers are saved in `progress`, under the digest of its text and of the `system` that answers."""
    progress.mkdir(parents=True, exist_ok=True)
    files = [
        (part, progress / f"{digest(system, [(item.question, item.context) for item in part])}.json")
        for part in parts(examples, chars)
    ]
    saved = {file: _read_part(file) for _, file in files}
    if done := sum(len(saved[file]) for _, file in files):
        log.info(f"Resuming: {done:,} of {len(examples):,} questions are done.")
    with progress_bar("Answering", len(examples), "question", done) as bar:
        for part, file in files:
            if len(saved[file]) != len(part):
                saved[file] = answer(part)
                write_versioned(file, PART_VERSION, {"answers": [found.record() for found in saved[file]]}, None)
                bar.update(len(part))
    return [found for _, file in files for found in saved[file]]


def _read_part(file: Path) -> list[Prediction]:
    try:
        return read_typed(file, PART_VERSION, _Part).answers if file.exists() else []
    except UserError:
        log.warning(f"{file} is damaged, so its questions are answered again.")
        return []


def check_out_file(out_file: str | Path, inputs: Sequence[str | Path] = ()) -> None:
    """Refuse a file that answers may not be written to, such as one of the `inputs`."""
    out_file = Path(out_file)
    if out_file.suffix.lower() not in (".csv", ".jsonl") or out_file.is_dir():
        raise UserError(f"The answers cannot be written to {out_file}. Name a file that ends in .csv or .jsonl.")
    outputs.check([out_file], WRITER, [Path(file) for file in inputs])


def progress_folder(out_file: Path) -> Path:
    """Where the answers wait until all are there. A wrong place for the file is refused now, before the work."""
    check_out_file(out_file)
    return out_file.with_name(f".{out_file.name}.progress")


def write_rows(rows: Sequence[Row], answers: Sequence[Prediction], out_file: Path) -> None:
    """A row keeps its columns. One that has the name of an added column gets `input_` in front."""
    names = _column_names(rows)
    answered = (
        {names[name]: value for name, value in row.items()} | _added(answer)
        for row, answer in zip(rows, answers, strict=True)
    )
    is_csv = out_file.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # without the mark, Excel does not read UTF-8
    remove_scratch(out_file.parent, out_file.name)
    with (
        outputs.replacing([out_file], WRITER) as drafts,
        drafts[out_file].open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        if is_csv:
            columns, table = [*names.values(), *ADDED], csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(map(_cell, columns))
            table.writerows([_cell(row.get(name)) for name in columns] for row in answered)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in answered)
    shutil.rmtree(progress_folder(out_file), ignore_errors=True)


def _column_names(rows: Sequence[Row]) -> dict[str, str]:
    """Each of the input's columns, with its name in the output."""
    names = {name: name for row in rows for name in row}
    for name in names:
        if name.strip().lower() in ADDED:
            renamed = f"input_{name}"
            while renamed in names:
                renamed = f"input_{renamed}"
            names[name] = renamed
    return names


def _added(answer: Prediction) -> dict[str, Any]:
    place = (answer.start, answer.end) if answer.text else (None, None)
    confidence = answer.probability if answer.confidence is None else answer.confidence
    return dict(zip(ADDED, (answer.text, *place, round(confidence, 4)), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return outputs.inert(value) if isinstance(value, str) else value
