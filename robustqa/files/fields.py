"""Which of a file's columns holds which field of a question: by --fields, or else by the column's name."""

import dataclasses
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from robustqa.data.records import without_surrogates
from robustqa.errors import UserError

Record = dict[str, Any]
Wanted = tuple[tuple[str, str], ...]  # --fields, as pairs of our name and the column
Sources = dict[str, tuple[str, ...]]  # for each field, its key, followed by any keys below that

# Our name for each field, with the other names that files give it.
_FIELDS = {
    "question": ("questions", "query", "question_text"),
    "context": ("contexts", "passage", "passages", "paragraph"),
    "answers": ("answer", "answer_text", "answers_text", "answer_texts", "gold_answer"),
    "answer_start": ("answer_starts", "answers_answer_start", "answer_answer_start", "start", "start_offset"),
    "answer_end": ("answer_ends", "answers_answer_end", "answer_answer_end", "end", "end_offset"),
    "id": ("ids", "question_id"),
    "is_impossible": (),
    "document": ("doc", "document_name", "file", "file_name", "filename"),
}
_OUR_NAMES = {alias: name for name, aliases in _FIELDS.items() for alias in aliases}
_READ = {*_FIELDS, "qid", "detected_answers", "variant_of"}  # MRQA adds two fields, and our own writer adds one
# What SQuAD, MRQA, NoiseQA, Haystack, Label Studio, Prodigy, pandas and our own writer add. It is not worth a warning.
_BOOKKEEPING = {
    *("title", "version", "plausible_answers", "subset", "context_tokens", "question_tokens"),
    *("original_question", "context_text", "input_hash", "task_hash", "view_id", "session_id", "annotator_id"),
    *("document_id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("index", "index_level_0", "unnamed_0", "column_1", "format_version", "about"),
}
MAX_CHARS = {"context": 1_000_000, "question": 100_000}  # far above real use, to make a refusal quick


class Malformed(Exception):
    """A fault in a file's content. The reader puts the file's name before the message."""


class Row(NamedTuple):
    """One question, as its file gives it. Every format is turned into these."""

    place: str
    fields: Record  # under our names
    columns: Record  # under the file's


@dataclass(frozen=True)
class ReadSettings:
    """Each setting means what the flag of its name does."""

    # The column of a field, as in {"context": "review"}. `no_answer` instead gives the text that stands for none.
    fields: Mapping[str, str] = field(default_factory=dict)
    documents: str | Path | None = None  # the folder of the passages that rows name
    empty_is_unanswerable: bool = False
    language: str | None = None
    squad_rules: bool = False  # score by them, even if a file's name gives a language

    def __post_init__(self) -> None:
        known = [*_FIELDS, "no_answer"]
        if unknown := [name for name in self.fields if field_name(name) not in known]:
            raise UserError(f"--fields knows no field `{unknown[0]}`. Write FIELD=COLUMN for {', '.join(known)}.")
        if self.language and self.squad_rules:
            raise UserError("--language and --squad-rules each choose the rules of the score. Leave out one of them.")


USUAL = ReadSettings()


def settings_in(flags: Mapping[str, Any]) -> ReadSettings:
    """The settings among a script's flags."""
    names = (setting.name for setting in dataclasses.fields(ReadSettings))
    return ReadSettings(**{name: flags[name] for name in names if flags.get(name) is not None})


class Columns:
    """Finds the fields in one file's records, and keeps what the user should be told about them."""

    def __init__(self, settings: ReadSettings) -> None:
        given = {field_name(name): column for name, column in settings.fields.items()}
        self.settings, self.marker = settings, given.pop("no_answer", None)
        self.wanted: Wanted = tuple(given.items())
        self.missing = given  # what --fields names, until a record has it
        self.unused: dict[str, tuple[str, Any]] = {}  # for each column, its first value that is not blank, and where
        self.notes: list[str] = []  # about anything else that is left out, each with its place

    def sources(self, keys: Iterable[str], wanted: Wanted, enclosed: bool = False) -> Sources:
        """Where a record with these keys has each field. An `enclosed` record has its passage already."""
        return _sources(tuple(keys), wanted, enclosed, self.settings.documents is not None)

    def read(self, record: Record, sources: Sources, wanted: Wanted = ()) -> tuple[Record, Record]:
        """A record's fields, and the rest of it."""
        fields, rest = {}, dict(record)
        for name, path in sources.items():
            fields[name] = _look_up(record, path) if len(path) > 1 else record[path[0]]
            rest.pop(path[0], None)
        for name, column in wanted:
            # A blank column is there, but a path that leads to nothing may be mistyped.
            path = _path(record, column) if name in self.missing else ()
            if len(path) == 1 or (path and any(item is not None for item in as_list(fields[name]))):
                del self.missing[name]
        return fields, rest

    def leave_out(self, rest: Record, place: str) -> None:
        for key, value in rest.items():
            if key not in self.unused and spelling(key) not in _BOOKKEEPING and value not in (None, "", [], {}):
                self.unused[key] = place, value


@lru_cache(maxsize=256)
def _sources(keys: tuple[str, ...], wanted: Wanted, enclosed: bool, has_documents: bool) -> Sources:
    chosen = {name: path for name, column in wanted if (path := _path(keys, column))}
    usual = named({key: (key,) for key in keys if (key,) not in chosen.values()})
    if enclosed and "context" in dict(wanted):  # the passage that was asked for is not replaced by a snippet
        usual.pop("context", None)
    found = {name: path for name, path in usual.items() if name in _READ} | chosen
    if not has_documents:
        found.pop("document", None)
    # `text` is the passage if there is no other, and the answer if it has an offset beside it.
    if "text" in usual and not (enclosed or "context" in found or "document" in found):
        found["context"] = usual["text"]
    elif "text" in usual and "answer_start" in found and usual["text"] != found.get("context"):
        found.setdefault("answers", usual["text"])
    if "annotation_id" in usual and "label" in usual:  # Label Studio's usual name for marked spans
        found.setdefault("answers", usual["label"])
    if "answers" not in found and not ("answer_start" in found and "answer_end" in found):
        # One offset alone marks no answer, so its column goes unused.
        found = {name: path for name, path in found.items() if name not in ("answer_start", "answer_end")}
    return found


def _path(keys: Iterable[str], column: str) -> tuple[str, ...]:
    """The key that is called `column`, or for `gold.text` the key `gold`, followed by `text`."""
    for first, *rest in ([column], column.split(".")):
        if (key := _key(keys, first)) is not None:
            return key, *rest
    return ()


def _key(keys: Iterable[str], name: str) -> str | None:
    return name if name in keys else next((key for key in keys if spelling(key) == spelling(name) != ""), None)


def _look_up(value: Any, path: tuple[str, ...]) -> Any:
    """In a list, a number picks an item, and a key is looked up in every item."""
    for at, step in enumerate(path):
        if isinstance(value, dict):
            value = value.get(_key(value, step))
        elif isinstance(value, list) and not step.isdecimal():
            return [_look_up(item, path[at:]) for item in value]
        else:
            value = value[int(step)] if isinstance(value, list) and int(step) < len(value) else None
    return value


@lru_cache(maxsize=1024)
def spelling(name: str) -> str:
    """`Answer Start`, `answerStart` and `answer-start` are all `answer_start`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def field_name(name: str) -> str:
    return _OUR_NAMES.get(spelling(name), spelling(name))


def named(record: Mapping[Any, Any]) -> Record:
    """`record` under our names. Where it has both `context` and `passage`, say, our own name wins."""
    fields: Record = {}
    for key, value in record.items():
        name = _OUR_NAMES.get(spelled := spelling(str(key)), spelled)
        if name == spelled or name not in fields:
            fields[name] = value
    return fields


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_text(value: object, name: str) -> str:
    if isinstance(value, str) or type(value) is int:
        if len(text := str(value)) > MAX_CHARS.get(name, len(text)):
            raise Malformed(f"the {name} has {len(text):,} characters, and the limit is {MAX_CHARS[name]:,}. Cut it.")
        return without_surrogates(text)
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0], name)
    if in_words(value):
        raise Malformed("the texts are lists of words. Join each with spaces, and give each answer as its text.")
    if value is None:
        naming = "Name its key with --fields context=KEY, or if the row names a file, give its folder as --documents"
        raise Malformed(f"the {name} is missing. {naming if name == 'context' else 'Add it, or remove the entry'}.")
    part = f", or name a part with --fields {name}=KEY.PART" if isinstance(value, dict | list) else ""
    raise Malformed(f"the {name} is {shown(value)}, not text. Write it as one string{part}.")


def in_words(value: object) -> bool:
    """Whether this is one text, cut into words. A list of whole texts has spaces, or in Chinese long entries."""
    if not (isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value)):
        return False
    unspaced = [word for word in value if max(word, default="") >= "\u0e00"]
    spaces = any(" " in word.strip() for word in value)
    asks_twice = sum(word.endswith(("?", "\uff1f")) for word in value) > 1
    return not spaces and not asks_twice and sum(map(len, unspaced)) <= 4 * len(unspaced)


shown = reprlib.repr  # a value from a file, short enough for a message


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names from a file, few and short enough for a message."""
    found = [f"`{' '.join(name.split())[:40]}`" for name in names]
    return ", ".join(found[:most]) + (f" and {len(found) - most:,} more" if len(found) > most else "")
