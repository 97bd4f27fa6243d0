"""Rows out of nested records: SQuAD, MRQA, Label Studio, records at any depth, and objects of columns.

The records come from JSON, JSON Lines, Parquet or Arrow. pyarrow is imported only for a file that needs it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from robustqa import storage
from robustqa.files.fields import Columns, Malformed, Record, Row, Wanted, field_name, in_words, listed, shown, spelling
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
    top = _Level(columns, {"data", "paragraphs", "qas"}, columns.wanted, {}, {})
    try:
        for place, value in values:
            if isinstance(value, dict) and type(value.get("format_version")) is int:
                storage.check_version(path, value.pop("format_version"), SQUAD_VERSION)
                columns.missing.clear()  # we wrote this file, perhaps from the one that --fields describes
            yield from top.rows(value, place)
    except RecursionError:  # Python's parser gives up at some greater depth
        raise Malformed("its JSON: nested more than 200 levels deep, the limit. Write it as SQuAD JSON.") from None


class _Level(NamedTuple):
    """A step on the way down to the questions, with what it takes over from the records that enclose it."""

    columns: Columns
    lists: set[str]  # the keys that are known to lead to questions
    wanted: Wanted  # without the parts of its paths that led here
    fields: Record  # such as the passage
    cells: Record  # all plain values, under the file's names

    def rows(self, record: Any, place: str) -> Iterator[Row]:
        if isinstance(record, list):
            for index, item in enumerate(record):
                yield from self.rows(item, f"{place}[{index}]")
        elif not isinstance(record, dict):
            raise Malformed(f"{place}: found {shown(record)} where an object belongs. Write it as SQuAD JSON.")
        elif isinstance(record.get("data"), dict) and ("annotations" in record or "completions" in record):
            yield from self._replace(wanted=_below("data", self.wanted))._read(_label_studio(record, place), place)
        else:
            yield from self._read(record, place)

    def _read(self, record: Record, place: str) -> Iterator[Row]:
        sources = self.columns.sources(record, self.wanted, "context" in self.fields)
        own, rest = self.columns.read(record, sources, self.wanted)
        if "question" not in sources:
            yield from self._search(record, own, rest, place)
            return
        fields, (key, *below) = self.fields | own, sources["question"]
        question, context = fields["question"], fields.get("context", fields.get("document"))
        # A list is many questions, unless it is one question's words.
        is_one = in_words(question) and (in_words(context) or isinstance(context, str) or "?" in question)
        if not (below or is_one) and isinstance(question, list | dict) and isinstance(context, list | dict):
            # The course code's dictionary of lists, or the dictionary of dictionaries that pandas writes.
            self.columns.leave_out(rest, place)
            for at, its_fields, its_cells in _side_by_side(question, fields, record, place):
                yield Row(f"{place}, entry {shown(at)}", its_fields, its_cells)
        elif not is_one and (isinstance(record[key], list) or (below and isinstance(record[key], dict))):
            yield from self._inside(record, key, place)
        else:
            self.columns.leave_out(rest, place)
            yield Row(place, fields, self.cells | record)

    def _search(self, record: Record, own: Record, rest: Record, place: str) -> Iterator[Row]:
        """The questions further down in a record that has none itself."""
        keys = [key for key in record if spelling(key) in self.lists][:1]
        keys = keys or [key for key, value in record.items() if self._holds_question(value)]
        if len(keys) == 1:
            yield from self._inside(record, keys[0], place)
        elif lists := [key for key in keys if isinstance(record[key], list)]:
            choice = f"--fields question={' '.join(lists[0].split())[:40]}"
            raise Malformed(f"{place}: there are questions under {listed(keys)}. Choose one, as {choice} does.")
        elif keys:  # they stand under their ids
            level = self._replace(fields=self.fields | _passage(own))
            for key in [key for key, value in rest.items() if isinstance(value, dict)]:
                yield from level.rows(rest.pop(key), _within(place, key))
            self.columns.leave_out(rest, place)
        elif list(record) != ["header"] and not (list(own) == ["context"] and not rest and "paragraphs[" in place):
            # It is neither MRQA's first line, nor a SQuAD paragraph that nobody asked about.
            remedy = "Write a record for each question, with the keys `question`, `context` and `answer`."
            if _has_text(rest):
                remedy = "If one holds the questions, name it with --fields question=KEY,context=KEY,answer=KEY."
            raise Malformed(f"{place}: no question here, only {listed(record) or 'an empty object'}. {remedy}")

    def _holds_question(self, value: Any) -> bool:
        if isinstance(value, dict):
            return "question" in self.columns.sources(value, self.wanted) or self._holds_question([*value.values()])
        return isinstance(value, list) and any(map(self._holds_question, value))

    def _inside(self, record: Record, key: str, place: str) -> Iterator[Row]:
        """The questions under one of a record's keys."""
        inner, within = record[key] or [], _within(place, key)
        sources = self.columns.sources(record, self.wanted, "context" in self.fields)
        others = {name: value for name, value in record.items() if name != key}
        beside, rest = self.columns.read(others, {name: path for name, path in sources.items() if path[0] != key})
        plain = {name: value for name, value in others.items() if not isinstance(value, list | dict)}
        level = _Level(self.columns, self.lists, _below(key, self.wanted), self.fields | beside, self.cells | plain)
        if not isinstance(inner, list):  # it wraps one question, whose id and answers may stand beside it
            self.columns.leave_out(rest, place)
            yield from level.rows(inner, within)
            return

        if "question" not in sources:
            self.lists.add(spelling(key))
        # Lists beside the questions give each its own answer, offset or id. One answer for all of them is not used.
        parallel = {name: value for name, value in beside.items() if isinstance(value, list) and name not in _PASSAGE}
        self.columns.leave_out({name: value for name, value in rest.items() if name not in plain}, place)
        if "answers" in beside and "answers" not in parallel:
            self.columns.leave_out({sources["answers"][0]: beside["answers"]}, place)
        passage, as_named = _passage(level.fields), {sources[name][0]: value for name, value in parallel.items()}
        for at, fields, cells in _side_by_side(inner, parallel, as_named, place):
            item = {"question": inner[at]} if isinstance(inner[at], str) and "question" in sources else inner[at]
            its = _Level(self.columns, self.lists, level.wanted, passage | fields, level.cells | cells)
            yield from its.rows(item, f"{within}[{at}]")


def _side_by_side(questions: Any, fields: Record, columns: Record, place: str) -> Iterator[tuple[Any, Record, Record]]:
    """Each question's index, with its entry in every one of the fields, and in each column that has one for it."""

    def fits(column: Any) -> bool:
        return type(column) is type(questions) and len(column) == len(questions)

    for name, column in fields.items():
        if column not in (None, []) and not fits(column):
            count = len(column) if isinstance(column, list | dict) else 1
            raise Malformed(
                f"{place}: the columns do not line up: {len(questions):,} questions, but {count:,} in `{name}`. "
                "Give every column one entry for each question."
            )
    ours, theirs = ([item for item in table.items() if fits(item[1])] for table in (fields, columns))
    pick: Any = dict.get if isinstance(questions, dict) else list.__getitem__
    for at in questions if isinstance(questions, dict) else range(len(questions)):
        yield at, {name: pick(part, at) for name, part in ours}, {name: pick(part, at) for name, part in theirs}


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


def _label_studio(task: Record, place: str) -> Record:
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
