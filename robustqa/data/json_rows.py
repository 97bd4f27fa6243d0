"""Questions out of JSON and JSON Lines: SQuAD, MRQA, flat records and dictionaries of columns."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from robustqa import storage
from robustqa.data import limits
from robustqa.data.fields import Malformed, Row, named, shown
from robustqa.data.writer import FORMAT_VERSION

# Fractions stay as written, so that the answer 3.50 is still found in its passage. pandas writes NaN for "none".
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")
_LISTS = ("data", "paragraphs", "qas")
_COLUMNS = ("question", "context", "id", "answers", "answer_start", "is_impossible", "variant_of")


def json_rows(path: Path, file: TextIO) -> Iterator[Row]:
    try:
        for place, document in _documents(file):
            if isinstance(document, dict) and type(document.get("format_version")) is int:
                storage.check_version(path, document["format_version"], FORMAT_VERSION)
            yield from _rows(document, place, None)
    except RecursionError:
        raise Malformed(
            f"its JSON: nested more than {limits.MAX_NESTING} levels deep, the limit. Write it as SQuAD JSON."
        ) from None


def _documents(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Each top-level value: a line at a time for as long as that works, so that JSON Lines is never held whole."""
    number = 0
    while line := file.readline():
        number += 1
        if line.isspace():
            continue
        try:
            document = _DECODER.decode(line)
        except ValueError:
            yield from _spread_documents(line + file.read(), number)
            return
        del line
        yield f"line {number}", document


def _spread_documents(text: str, first_line: int) -> Iterator[tuple[str, Any]]:
    position, line = 0, first_line
    while found := _NOT_SPACE.search(text, position):
        start = found.start()
        line += text.count("\n", position, start)
        try:
            document, position = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Malformed(_syntax_fault(error, first_line)) from None
        except ValueError:
            raise Malformed(f"line {line}: a number has thousands of digits. Put it in quotes.") from None
        yield f"line {line}", document
        line += text.count("\n", start, position)


def _syntax_fault(error: json.JSONDecodeError, first_line: int) -> str:
    place = f"line {first_line + error.lineno - 1}, column {error.colno}"
    rest = error.doc[error.pos : error.pos + 12].strip()
    unfinished = error.pos + 6 >= len(error.doc) and not rest.endswith(("}", "]"))
    if unfinished or error.msg.startswith("Unterminated"):
        return f"{place}: the JSON stops short, so the file is probably cut off. Download or write it again."
    cause = error.msg.removesuffix(" at")
    return f"{place}: not valid JSON ({cause}, at {shown(rest)}). Mend it there, or write the file with json.dump."


def _rows(value: Any, place: str, context: Any) -> Iterator[Row]:
    """Walk down to the questions, handing each the passage that encloses it."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _rows(item, f"{place}[{index}]", context)
        return
    if not isinstance(value, dict):
        raise Malformed(f"{place}: found {shown(value)} where an object belongs. Write it as SQuAD JSON.")
    fields = named(value)
    context = fields.get("context", context)
    inner = next((name for name in _LISTS if name in fields), None)
    if isinstance(fields.get("question"), list | dict) and isinstance(context, list | dict):
        yield from _column_rows(fields, place)
    elif inner and "question" not in fields:
        yield from _rows(fields[inner] or [], f"{place}{'.' if place.endswith(']') else ', '}{inner}", context)
    elif isinstance(fields.get("question"), list):
        yield from _rows(fields["question"], f"{place}.questions", context)
    elif "question" in fields:
        yield place, {**fields, "context": context}
    elif list(fields) == ["context"] and "paragraphs[" in place:
        return  # a SQuAD paragraph that nobody asked about
    elif list(fields) != ["header"]:  # MRQA's first line
        raise Malformed(
            f"{place}: no question here, only the keys {shown(list(value))}. "
            "Give SQuAD's `data`, MRQA's `qas`, or `question` and `context`."
        )


def _column_rows(fields: dict[str, Any], place: str) -> Iterator[Row]:
    """The course code's dictionary of lists, or the dictionary of dictionaries that pandas writes."""
    questions = fields["question"]
    keys = list(questions) if isinstance(questions, dict) else range(len(questions))
    columns = {name: fields[name] for name in _COLUMNS if fields.get(name) not in (None, [])}
    for name, column in columns.items():
        if type(column) is not type(questions) or len(column) != len(keys):
            count = len(column) if isinstance(column, list | dict) else 1
            raise Malformed(
                f"{place}: the columns do not line up: {len(keys):,} questions, but {count:,} in `{name}`. "
                "Give every column one entry for each question."
            )
    for key in keys:
        yield (
            f"{place}, entry {shown(key)}",
            {name: column.get(key) if isinstance(column, dict) else column[key] for name, column in columns.items()},
        )
