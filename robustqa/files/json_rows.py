"""Rows out of nested records: SQuAD, MRQA, Label Studio, records at any depth, and objects of columns.

The records come from JSON, JSON Lines, Parquet or Arrow. pyarrow is imported only for a file that needs it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from robustqa import storage
from robustqa.files.fields import (
    LISTS_OF_WORDS,
    Columns,
    Malformed,
    Record,
    Row,
    Sources,
    Wanted,
    are_words,
    field_name,
    listed,
    shown,
    spelling,
)
from robustqa.files.text import check_size, damage_explained, read_bytes

SQUAD_VERSION = 1  # of the files that we write
# Hugging Face's save_to_disk writes a folder of numbered parts. The first of them stands for all.
FIRST_PART = re.compile(r"data-00000-of-(\d{5})\.arrow")


class _Fraction(str):
    """A number as it was written, so that the answer 3.50 is still found in its passage."""


_DECODER = json.JSONDecoder(parse_float=_Fraction, parse_constant=lambda _: None)  # pandas writes NaN for "none"
_NOT_SPACE = re.compile(r"\S")
_PASSAGE = ("context", "document")


def json_values(text: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value with its line, one at a time, so that JSON Lines is never parsed whole."""
    start, end, line = 0, 0, 1
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start()) or text.count("\r", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Malformed(f"line {error.lineno}, column {error.colno}: {_syntax_fault(error)}") from None
        except ValueError:
            raise Malformed(f"line {line}: a number has thousands of digits. Put it in quotes.") from None
        yield f"line {line}", value


def _syntax_fault(error: json.JSONDecodeError) -> str:
    rest, cause = error.doc[error.pos : error.pos + 12].strip(), error.msg.removesuffix(" at")
    if cause.startswith("Unterminated") or (error.pos + 6 >= len(error.doc) and not rest.endswith(("}", "]"))):
        return "the JSON stops short, so the file is probably cut off. Download or write it again."
    return f"not valid JSON ({cause}, at {shown(rest)}). Mend it there, or write the file with json.dump."


def with_numbers(value: Any) -> Any:
    """A value as Python's json would have read it."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    return float(value) if isinstance(value, _Fraction) else str(value) if isinstance(value, str) else value


def arrow_values(path: Path, data: bytes, part: str = "") -> Iterator[tuple[str, Any]]:
    """Each row of a Parquet or Arrow file, as it would be read from JSON Lines."""
    import pyarrow.parquet

    with damage_explained(path, "Parquet file" if data.startswith(b"PAR") else "Arrow file"):
        if data.startswith(b"PAR"):
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
            check_size(path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
            batches = file.iter_batches(64, use_threads=False)
        else:
            table = (pyarrow.ipc.open_file if data.startswith(b"ARROW") else pyarrow.ipc.open_stream)(data).read_all()
            table.validate(full=True)
            batches = table.to_batches(64)
        structs = (batch.to_struct_array() for batch in batches)
        rows = (row for some in structs for row in some.cast(_in_microseconds(some.type), safe=False).to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{part}row {number}", _DECODER.decode(json.dumps(row, ensure_ascii=False, default=_as_json))
    if first := FIRST_PART.fullmatch(path.name):
        for other in (path.with_name(f"data-{index:05}-of-{first[1]}.arrow") for index in range(1, int(first[1]))):
            yield from arrow_values(other, read_bytes(other), f"{other.name}, ")


def _in_microseconds(kind: Any) -> Any:
    """pandas writes times in nanoseconds, which Python's own types cannot hold."""
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(_in_microseconds(part.type)) for part in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_in_microseconds(kind.value_type))
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return {pa.time64("ns"): pa.time64("us"), pa.duration("ns"): pa.duration("us")}.get(kind, kind)


def _as_json(value: object) -> str:
    """Bytes, a decimal or a time. A day is written without its midnight."""
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value).removesuffix(" 00:00:00")


def json_rows(path: Path, values: Iterable[tuple[str, Any]], columns: Columns) -> Iterator[Row]:
    walk = _Walk(columns)
    try:
        for place, value in values:
            if isinstance(value, dict) and type(value.get("format_version")) is int:
                storage.check_version(path, value.pop("format_version"), SQUAD_VERSION)
                columns.missing.clear()  # we wrote this file, perhaps from the one that --fields describes
            if not (isinstance(value, dict) and list(value) == ["header"]):  # MRQA's first line has no question
                yield from walk.rows(value, place, _Above({}, {}, columns.wanted))
    except RecursionError:  # Python's parser gives up at some greater depth
        raise Malformed("its JSON: nested more than 200 levels deep, the limit. Write it as SQuAD JSON.") from None


class _Above(NamedTuple):
    """What a value takes over from the records that enclose it."""

    fields: Record
    columns: Record
    wanted: Wanted  # without the parts of its paths that led here


class _Walk:
    """Goes down to the questions, handing each the passage that encloses it."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.lists = {"data", "paragraphs", "qas"}  # the keys that are known to lead to questions

    def rows(self, record: Any, place: str, above: _Above) -> Iterator[Row]:
        if isinstance(record, list):
            for index, item in enumerate(record):
                yield from self.rows(item, f"{place}[{index}]", above)
            return
        if not isinstance(record, dict):
            raise Malformed(f"{place}: found {shown(record)} where an object belongs. Write it as SQuAD JSON.")
        if isinstance(record.get("data"), dict) and ("annotations" in record or "completions" in record):
            record, above = _label_studio_record(record, place), above._replace(wanted=_below("data", above.wanted))
        sources = self.columns.sources(record, above.wanted, "context" in above.fields)
        own, rest = self.columns.read(record, sources, above.wanted)
        fields = above.fields | own
        question, context = fields.get("question"), fields.get("context", fields.get("document"))
        key, *below = sources.get("question", [None])

        if key is None and len(keys := self._keys_to_questions(record, own, rest, place, above.wanted)) != 1:
            self.columns.leave_out({name: value for name, value in rest.items() if name not in keys}, place)
            for id_ in keys:
                yield from self.rows(record[id_], _within(place, id_), above._replace(fields=_passage(fields)))
        elif key is None:
            yield from self._inside(record, keys[0], sources, place, above)
        elif are_words(question) and (are_words(context) or isinstance(context, str) or "?" in (question or ())):
            raise Malformed(f"{place}: {LISTS_OF_WORDS}")
        elif not below and isinstance(question, list | dict) and isinstance(context, list | dict):
            # The course code's dictionary of lists, or the dictionary of dictionaries that pandas writes.
            self.columns.leave_out(rest, place)
            for at, its_fields, its_columns in _side_by_side(question, fields, record, place):
                yield Row(f"{place}, entry {shown(at)}", its_fields, its_columns)
        elif isinstance(record[key], list) or (below and isinstance(record[key], dict)):  # --fields may lead down
            yield from self._inside(record, key, sources, place, above)
        else:
            self.columns.leave_out(rest, place)
            yield Row(place, fields, above.columns | record)

    def _keys_to_questions(self, record: Record, own: Record, rest: Record, place: str, wanted: Wanted) -> list[str]:
        """The one key that leads to the questions, or else the ids under which they stand."""
        keys = [key for key in record if spelling(key) in self.lists][:1]
        keys = keys or [key for key, value in record.items() if self._holds_question(value, wanted)]
        if len(keys) == 1:
            return keys
        if lists := [key for key in keys if isinstance(record[key], list)]:
            choice = f"--fields question={' '.join(lists[0].split())[:40]}"
            raise Malformed(f"{place}: there are questions under {listed(keys)}. Choose one, as {choice} does.")
        if keys:
            return [key for key, value in rest.items() if isinstance(value, dict)]
        if list(own) == ["context"] and not rest and "paragraphs[" in place:
            return []  # it is a SQuAD paragraph that nobody asked about
        remedy = "Write a record for each question, with the keys `question`, `context` and `answer`."
        if _has_text(rest):
            remedy = "If one holds the questions, name it with --fields question=KEY,context=KEY,answer=KEY."
        raise Malformed(f"{place}: no question here, only the keys {listed(record) or 'of an empty object'}. {remedy}")

    def _holds_question(self, value: Any, wanted: Wanted) -> bool:
        if isinstance(value, dict):
            return "question" in self.columns.sources(value, wanted) or self._holds_question([*value.values()], wanted)
        return isinstance(value, list) and any(self._holds_question(item, wanted) for item in value)

    def _inside(self, record: Record, key: str, sources: Sources, place: str, above: _Above) -> Iterator[Row]:
        """The questions under one of a record's keys."""
        inner, within = record[key] or [], _within(place, key)
        others = {name: value for name, value in record.items() if name != key}
        beside, rest = self.columns.read(others, {name: path for name, path in sources.items() if path[0] != key}, ())
        plain = {name: value for name, value in others.items() if not isinstance(value, list | dict)}
        above = _Above(above.fields | beside, above.columns | plain, _below(key, above.wanted))
        if not isinstance(inner, list):  # it wraps one question, whose id and answers may stand beside it
            self.columns.leave_out(rest, place)
            yield from self.rows(inner, within, above)
            return

        if "question" not in sources:
            self.lists.add(spelling(key))
        # Lists beside the questions give each its own answer, offset or id. One answer for all of them is not used.
        parallel = {name: value for name, value in beside.items() if isinstance(value, list) and name not in _PASSAGE}
        self.columns.leave_out({name: value for name, value in rest.items() if name not in plain}, place)
        if "answers" in beside and "answers" not in parallel:
            self.columns.leave_out({sources["answers"][0]: beside["answers"]}, place)
        passage, as_named = _passage(above.fields), {sources[name][0]: value for name, value in parallel.items()}
        for at, fields, columns in _side_by_side(inner, parallel, as_named, place):
            item = {"question": inner[at]} if isinstance(inner[at], str) and "question" in sources else inner[at]
            its = _Above(passage | fields, above.columns | columns, above.wanted)
            yield from self.rows(item, f"{within}[{at}]", its)


def _side_by_side(questions: Any, fields: Record, columns: Record, place: str) -> Iterator[tuple[Any, Record, Record]]:
    """Each question's index, with its entry in every one of the fields, and in each column that has one for it."""

    def fits(column: Any) -> bool:
        return type(column) is type(questions) and len(column) == len(questions)

    def entries(table: Record, at: Any) -> Record:
        return {
            name: part.get(at) if isinstance(part, dict) else part[at] for name, part in table.items() if fits(part)
        }

    for name, column in fields.items():
        if column not in (None, []) and not fits(column):
            count = len(column) if isinstance(column, list | dict) else 1
            raise Malformed(
                f"{place}: the columns do not line up: {len(questions):,} questions, but {count:,} in `{name}`. "
                "Give every column one entry for each question."
            )
    for at in questions if isinstance(questions, dict) else range(len(questions)):
        yield at, entries(fields, at), entries(columns, at)


def _passage(fields: Record) -> Record:
    return {name: fields[name] for name in _PASSAGE if name in fields}


def _has_text(value: Any) -> bool:
    """Whether --fields could lead to a question in this value. It cannot pick one out of [29, 42, "Who?"]."""
    if isinstance(value, dict):
        return any(map(_has_text, value.values()))
    if isinstance(value, list):
        return bool(value) and _has_text(value[0])
    return isinstance(value, str) and not (value.isascii() and re.fullmatch(r"[\w.-]*", value))  # not just an id


def _within(place: str, key: str) -> str:
    return f"{place}{'.' if ',' in place or '[' in place else ', '}{key if key.isidentifier() else shown(key)}"


def _below(key: str, wanted: Wanted) -> Wanted:
    """What is left of paths such as `qas.query` inside `qas`."""
    split = ((name, column, *column.partition(".")) for name, column in wanted)
    return tuple(
        (name, rest if rest and spelling(first) == spelling(key) else whole) for name, whole, first, _, rest in split
    )


def _label_studio_record(task: Record, place: str) -> Record:
    """A task of its full export, with a column for each control of its form. A model's `predictions` are no labels."""
    marked: dict[str, list[Any]] = {}
    try:
        for annotation in task.get("annotations") or task.get("completions") or ():
            if annotation.get("was_cancelled"):
                continue
            marked.setdefault("answer", [])
            for result in annotation["result"]:
                value, name = result.get("value") or {}, str(result.get("from_name", "relation"))
                if "start" in value:  # a marked span, whatever its control is called
                    marked["answer"].append(value)
                else:
                    marked.setdefault(name, []).extend(value.get("text") or value.get("choices") or [value])
    except (AttributeError, KeyError, TypeError):
        raise Malformed(f"{place}: the annotations are not Label Studio's. Export the project again as JSON.") from None
    record = {"id": task.get("id"), **task["data"]}
    for name, values in marked.items():
        if field_name(name) == "answers":
            if values or not record.get("answer"):
                record["answer"] = values if name == "answer" else [*marked["answer"], *values]
        else:  # such as a question that was typed into the form
            record[name] = values[0] if len(values) == 1 else values
    return record
