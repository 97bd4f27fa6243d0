"""Which of a record's columns holds which field, by --fields or else by its name, and which columns go unused."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from robustqa.files.fields import ReadSettings, field_name, named, shown, spelling

Record = dict[str, Any]
Wanted = tuple[tuple[str, str], ...]  # --fields, as pairs of our name and the column

FIELDS = ("question", "context", "document", "id", "qid", "variant_of")
LABELS = ("answers", "answer_start", "answer_end", "is_impossible", "detected_answers")
# What SQuAD, MRQA, NoiseQA, Haystack, Label Studio, Prodigy, pandas and our own writer add. It is not worth a warning.
_BOOKKEEPING = {
    *("title", "version", "plausible_answers", "subset", "context_tokens", "question_tokens"),
    *("original_question", "context_text", "input_hash", "task_hash", "view_id", "session_id", "annotator_id"),
    *("document_id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("index", "index_level_0", "unnamed_0", "column_1", "format_version", "about"),
}
_OTHER_OFFSETS = {"start_position", "end_position"}  # nor are these, beside answers that were read


class Entry(NamedTuple):
    """One question, as its file gives it."""

    place: str
    fields: Record  # under our names
    columns: Record  # under the file's


class Columns:
    """Finds the fields in one file's records, and keeps what the user should be told about them."""

    def __init__(self, settings: ReadSettings) -> None:
        given = {field_name(name): column for name, column in settings.fields.items()}
        self.marker = given.pop("no_answer", None)
        self.wanted: Wanted = tuple(given.items())
        self.names_documents = settings.documents is not None
        self.missing = dict(self.wanted)  # what --fields names, until a record has it
        self.unused: dict[str, tuple[str, Any]] = {}  # for each column, its first value that is not blank, and where
        self.notes: list[str] = []  # about anything else that is left out, each with its place

    def sources(self, keys: Iterable[str], wanted: Wanted, enclosed: bool = False) -> dict[str, tuple[str, ...]]:
        """For each field, its key, followed by any keys below that. An `enclosed` record has its passage already."""
        return _sources(tuple(keys), wanted, enclosed, self.names_documents)

    def read(self, record: Record, wanted: Wanted, enclosed: bool = False) -> tuple[Record, list[str]]:
        """A record's fields, and the keys that none of them comes from."""
        sources = self.sources(record, wanted, enclosed)
        fields = {name: _look_up(record, path) for name, path in sources.items()}
        for name, column in wanted:
            if name in self.missing and _path(tuple(record), column) and _is_there(fields[name], sources[name]):
                del self.missing[name]
        used = {path[0] for path in sources.values()}
        return fields, [key for key in record if key not in used]

    def leave_out(self, record: Record, keys: Iterable[str], place: str) -> None:
        for key in keys:
            value = record[key]
            if key not in self.unused and spelling(key) not in _BOOKKEEPING and value not in (None, "", [], {}):
                self.unused[key] = place, value

    def about_missing(self) -> list[str]:
        others = f" Its unused columns: {listed(self.unused)}." if self.unused else ""
        return [
            f"has no column {shown(column)}, which --fields names. Check the spelling.{others}"
            for column in self.missing.values()
        ]

    def about_unused(self, labelled: bool, hint: str) -> list[str]:
        names = [key for key in self.unused if not (labelled and spelling(key) in _OTHER_OFFSETS)]
        if not names:
            return []
        place, which = self.unused[names[0]][0], f"the column{'s' if len(names) > 1 else ''} {listed(names)}"
        if labelled:
            return [f"{place}: nothing is read from {which}. If one holds the ids or answers, name it with --fields."]
        return [f"{place}: no question has an answer, and nothing is read from {which}.{hint}"]


def listed(names: Iterable[str], most: int = 8) -> str:
    """Names from a file, few and short enough for a message."""
    found = [f"`{' '.join(name.split())[:40]}`" for name in names]
    return ", ".join(found[:most]) + (f" and {len(found) - most:,} more" if len(found) > most else "")


@lru_cache(maxsize=256)
def _sources(keys: tuple[str, ...], wanted: Wanted, enclosed: bool, documents: bool) -> dict[str, tuple[str, ...]]:
    chosen = {name: path for name, column in wanted if (path := _path(keys, column))}
    usual = named({key: (key,) for key in keys if (key,) not in chosen.values()})
    if enclosed and "context" in dict(wanted):  # the passage that was asked for is not replaced by a snippet
        usual.pop("context", None)
    found = {name: path for name, path in usual.items() if name in FIELDS or name in LABELS} | chosen
    if not documents:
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


def _path(keys: tuple[str, ...], column: str) -> tuple[str, ...]:
    """The key that is called `column`, or for `gold.text` the key `gold`, followed by `text`."""
    for first, *rest in ([column], column.split(".")):
        if (key := _key(keys, first)) is not None:
            return key, *rest
    return ()


def _key(keys: Iterable[str], name: str) -> str | None:
    if name in keys:
        return name
    return next((key for key in keys if spelling(key) == spelling(name) != ""), None)


def _look_up(value: Any, path: tuple[str, ...]) -> Any:
    """In a list, a number picks an item, and a key is looked up in every item."""
    for at, step in enumerate(path):
        if isinstance(value, dict):
            value = value.get(_key(value, step))
        elif not isinstance(value, list):
            return None
        elif step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            return [_look_up(item, path[at:]) for item in value]
    return value


def _is_there(value: Any, path: tuple[str, ...]) -> bool:
    """A blank column is there. A path that leads to nothing may be mistyped."""
    if isinstance(value, list) and len(path) > 1:
        return any(_is_there(item, path) for item in value)
    return len(path) == 1 or value is not None
