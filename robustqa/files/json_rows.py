"""Questions out of JSON and JSON Lines: SQuAD, MRQA, Label Studio, records at any depth, and objects of columns."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from robustqa import storage
from robustqa.files import limits
from robustqa.files.column_names import Columns, Entry, Record, Wanted, listed
from robustqa.files.fields import Malformed, are_words, field_name, refuse_words, shown, spelling
from robustqa.files.writer import FORMAT_VERSION


class _Fraction(str):
    """A number as it was written, so that the answer 3.50 is still found in its passage."""


DECODER = json.JSONDecoder(parse_float=_Fraction, parse_constant=lambda _: None)  # pandas writes NaN for "none"
_NOT_SPACE = re.compile(r"\S")
_PASSAGE = ("context", "document")


def json_values(text: str) -> Iterator[tuple[str, Any]]:
    """Each top-level value with its line, one at a time, so that JSON Lines is never parsed whole."""
    position, line = 0, 1
    while found := _NOT_SPACE.search(text, position):
        start = found.start()
        line += _line_ends(text, position, start)
        try:
            value, position = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Malformed(_syntax_fault(error)) from None
        except ValueError:
            raise Malformed(f"line {line}: a number has thousands of digits. Put it in quotes.") from None
        yield f"line {line}", value
        line += _line_ends(text, start, position)


def _line_ends(text: str, start: int, end: int) -> int:
    return text.count("\n", start, end) or text.count("\r", start, end)


def _syntax_fault(error: json.JSONDecodeError) -> str:
    place = f"line {error.lineno}, column {error.colno}"
    rest = error.doc[error.pos : error.pos + 12].strip()
    unfinished = error.pos + 6 >= len(error.doc) and not rest.endswith(("}", "]"))
    if unfinished or error.msg.startswith("Unterminated"):
        return f"{place}: the JSON stops short, so the file is probably cut off. Download or write it again."
    cause = error.msg.removesuffix(" at")
    return f"{place}: not valid JSON ({cause}, at {shown(rest)}). Mend it there, or write the file with json.dump."


def with_numbers(value: Any) -> Any:
    """A value as Python's json would have read it."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, str):
        return float(value) if isinstance(value, _Fraction) else str(value)
    return value


def json_entries(path: Path, values: Iterable[tuple[str, Any]], columns: Columns) -> Iterator[Entry]:
    walk = _Walk(columns)
    try:
        for place, value in values:
            if isinstance(value, dict) and type(value.get("format_version")) is int:
                storage.check_version(path, value["format_version"], FORMAT_VERSION)
                columns.missing.clear()  # we wrote this file, perhaps from the one that --fields describes
            yield from walk.entries(value, place, _Above({}, {}, columns.wanted))
    except RecursionError:
        raise Malformed(
            f"its JSON: nested more than {limits.MAX_NESTING} levels deep, the limit. Write it as SQuAD JSON."
        ) from None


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

    def entries(self, value: Any, place: str, above: _Above) -> Iterator[Entry]:
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.entries(item, f"{place}[{index}]", above)
            return
        if not isinstance(value, dict):
            raise Malformed(f"{place}: found {shown(value)} where an object belongs. Write it as SQuAD JSON.")
        if isinstance(value.get("data"), dict) and ("annotations" in value or "completions" in value):
            value, above = _label_studio_record(value, place), above._replace(wanted=_below("data", above.wanted))
        enclosed = "context" in above.fields
        own, spare = self.columns.read(value, above.wanted, enclosed)
        fields = above.fields | own
        question, context = fields.get("question"), fields.get("context", fields.get("document"))
        key, *below = self.columns.sources(value, above.wanted, enclosed).get("question", [None])

        if key is None:
            yield from self._without_question(value, own, spare, place, above)
        elif are_words(question) and (are_words(context) or isinstance(context, str) or "?" in (question or ())):
            refuse_words(place)
        elif below and isinstance(value[key], list | dict):  # --fields gives the way down
            yield from self._inside(value, key, own, spare, place, above)
        elif isinstance(question, list | dict) and isinstance(context, list | dict):
            self.columns.leave_out(value, spare, place)
            yield from _column_entries(value, fields, place)
        elif isinstance(question, list):
            yield from self._inside(value, key, own, spare, place, above)
        else:
            self.columns.leave_out(value, spare, place)
            yield Entry(place, fields, above.columns | value)

    def _without_question(
        self, record: Record, own: Record, spare: list[str], place: str, above: _Above
    ) -> Iterator[Entry]:
        keys = [key for key in record if spelling(key) in self.lists][:1]
        keys = keys or [key for key, value in record.items() if self._holds_question(value, above.wanted)]
        if len(keys) == 1:
            yield from self._inside(record, keys[0], own, spare, place, above)
        elif keys and all(isinstance(record[key], dict) for key in keys):  # questions under their ids
            for key in record:
                if key in spare and isinstance(record[key], dict):
                    passage = {name: own[name] for name in _PASSAGE if name in own}
                    inner = above._replace(fields=above.fields | passage)
                    yield from self.entries(record[key], _within(place, key), inner)
            self.columns.leave_out(record, [key for key in spare if not isinstance(record[key], dict)], place)
        elif keys:
            key = next((key for key in keys if isinstance(record[key], list)), keys[0])
            raise Malformed(
                f"{place}: there are questions under {listed(keys)}. "
                f"Choose one, as --fields question={' '.join(key.split())[:40]} does."
            )
        elif list(record) != ["header"] and not (list(own) == ["context"] and not spare and "paragraphs[" in place):
            # Neither MRQA's first line, nor a SQuAD paragraph that nobody asked about.
            remedy = "Write a record for each question, with the keys `question`, `context` and `answer`."
            if any(_has_text(record[key]) for key in spare):
                remedy = "If one holds the questions, name it with --fields question=KEY,context=KEY,answer=KEY."
            raise Malformed(
                f"{place}: no question here, only the keys {listed(record) or 'of an empty object'}. {remedy}"
            )

    def _holds_question(self, value: Any, wanted: Wanted) -> bool:
        if isinstance(value, dict):
            return "question" in self.columns.sources(value, wanted) or self._holds_question([*value.values()], wanted)
        return isinstance(value, list) and any(self._holds_question(item, wanted) for item in value)

    def _inside(
        self, record: Record, key: str, own: Record, spare: list[str], place: str, above: _Above
    ) -> Iterator[Entry]:
        """The questions under one of a record's keys."""
        inner, wanted = record[key] or [], _below(key, above.wanted)
        sources = self.columns.sources(record, above.wanted, "context" in above.fields)
        beside = {name: value for name, value in own.items() if sources[name][0] != key}
        plain = {name: value for name, value in record.items() if not isinstance(value, list | dict) and name != key}
        columns = above.columns | {name: value for name, value in plain.items() if name != "format_version"}
        if not isinstance(inner, list):  # it wraps one question, whose id and answers may stand beside it
            self.columns.leave_out(record, [name for name in spare if name != key], place)
            yield from self.entries(inner, _within(place, key), _Above(above.fields | beside, columns, wanted))
            return

        if "question" not in own:
            self.lists.add(spelling(key))
        fields = {name: value for name, value in (above.fields | beside).items() if name in _PASSAGE}
        # Lists beside the questions give each its own answer, offset or id.
        parallel = {name: value for name, value in beside.items() if isinstance(value, list) and name not in _PASSAGE}
        _check_lengths(parallel, inner, place)
        unused = [name for name in spare if name != key and name not in plain]
        unused += [sources[name][0] for name in beside if name == "answers" and name not in parallel]
        self.columns.leave_out(record, unused, place)
        for index, item in enumerate(inner):
            its = {name: values[index] for name, values in parallel.items() if values}
            item = {"question": item} if isinstance(item, str) and "question" in own else item
            shown_as = {sources[name][0]: value for name, value in its.items()}
            at = f"{_within(place, key)}[{index}]"
            yield from self.entries(item, at, _Above(fields | its, columns | shown_as, wanted))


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


def _check_lengths(fields: Record, questions: Any, place: str) -> None:
    for name, column in fields.items():
        if column not in (None, []) and (type(column) is not type(questions) or len(column) != len(questions)):
            count = len(column) if isinstance(column, list | dict) else 1
            raise Malformed(
                f"{place}: the columns do not line up: {len(questions):,} questions, but {count:,} in `{name}`. "
                "Give every column one entry for each question."
            )


def _column_entries(record: Record, fields: Record, place: str) -> Iterator[Entry]:
    """The course code's dictionary of lists, or the dictionary of dictionaries that pandas writes."""
    questions = fields["question"]
    _check_lengths(fields, questions, place)

    def entry(columns: Record, key: Any) -> Record:
        whole = (
            item for item in columns.items() if type(item[1]) is type(questions) and len(item[1]) == len(questions)
        )
        return {name: column.get(key) if isinstance(column, dict) else column[key] for name, column in whole}

    for key in questions if isinstance(questions, dict) else range(len(questions)):
        yield Entry(f"{place}, entry {shown(key)}", entry(fields, key), entry(record, key))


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
