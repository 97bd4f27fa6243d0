"""The names that files give to a question's fields, the values that those may hold, and the settings that name them."""

import dataclasses
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from robustqa.data.records import without_surrogates
from robustqa.errors import UserError
from robustqa.files.cell_formats import Formatted

_ALIASES = {
    "question": ("questions", "query", "question_text"),
    "context": ("contexts", "passage", "passages", "paragraph"),
    "document": ("doc", "document_name", "file", "file_name", "filename"),
    "id": ("ids", "question_id"),
    "answers": ("answer", "answer_text", "answers_text", "answer_texts", "gold_answer"),
    "answer_start": ("answer_starts", "answers_answer_start", "answer_answer_start", "start", "start_offset"),
    "answer_end": ("answer_ends", "answers_answer_end", "answer_answer_end", "end", "end_offset"),
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases}


class Malformed(Exception):
    """A fault in a file's content. The reader puts the file's name before the message."""


@lru_cache(maxsize=1024)
def spelling(name: str) -> str:
    """`Answer Start`, `answerStart` and `answer-start` are all `answer_start`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def field_name(name: str) -> str:
    return _NAMES.get(spelling(name), spelling(name))


def named(record: Mapping[Any, Any]) -> dict[str, Any]:
    """`record` under our names. Where it has both `context` and `passage`, say, our own name wins."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        spelled = spelling(str(key))
        name = _NAMES.get(spelled, spelled)
        if name == spelled or name not in fields:
            fields[name] = value
    return fields


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    return reprlib.repr(value)


def as_text(value: object, name: str) -> str:
    if isinstance(value, str):
        return without_surrogates(str(value))
    if type(value) is int:
        return str(value)
    if are_words(value):
        refuse_words()
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0], name)
    if value is None and name == "context":
        raise Malformed(
            "the context is missing. Name its key with --fields context=KEY, or if the row names a file, "
            "give that file's folder as --documents."
        )
    if value is None:
        raise Malformed(f"the {name} is missing. Add it, or remove the entry.")
    part = f", or name a part with --fields {name}=KEY.PART" if isinstance(value, dict | list) else ""
    raise Malformed(f"the {name} is {shown(value)}, not text. Write it as one string{part}.")


def are_words(value: object) -> bool:
    """Whether this is one text, cut into words. A list of whole texts has spaces, or in Chinese long entries."""
    if not (isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value)):
        return False
    unspaced = [word for word in value if max(word, default="") >= "\u0e00"]
    spaces = any(" " in word.strip() for word in value)
    asks_twice = sum(word.endswith(("?", "\uff1f")) for word in value) > 1
    return not spaces and not asks_twice and sum(map(len, unspaced)) <= 4 * len(unspaced)


def refuse_words(place: str = "") -> NoReturn:
    raise Malformed(
        f"{place}{': ' if place else ''}the texts are lists of words, not strings. "
        "Join each with spaces, and give each answer as its text."
    )


def as_offset(value: object, name: str = "answer_start") -> int | None:
    """Negative and blank offsets are the usual ways to say that there is none."""
    if isinstance(value, Formatted):
        value = value.value
    elif isinstance(value, str):
        if value.strip().lower() in ("", "-", "na", "n/a", "#n/a", "nan", "none", "null"):
            return None
        if number := re.fullmatch(r"'?([-+]?\d{1,3}(?:[,.'\s]?\d{3}){0,5})(?:[.,]0{1,2})?", value.strip()):
            value = int(re.sub(r"[^-\d]", "", number[1]))
        elif span := re.fullmatch(r"\((\d{1,9}), ?\d+\)", value.strip()):  # its start and its end
            value = int(span[1])
        elif re.fullmatch(r"\d([.,]\d+)?[eE]\+?\d\d?", value.strip()):  # as numpy.savetxt writes every number
            value = float(value.replace(",", "."))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None:
        return None
    if type(value) is not int:
        raise Malformed(f"{name} is {shown(value)}. Give a whole number of characters, or leave it out.")
    return value if value >= 0 else None


def as_flag(value: object, name: str) -> bool:
    word = "" if value is None else str(value).strip().lower() if isinstance(value, str | int) else "?"
    if word in ("true", "1", "1.0", "yes"):
        return True
    if word in ("false", "0", "0.0", "no", ""):
        return False
    raise Malformed(f"{name} is {shown(value)}. Write true or false.")


_FIELDS = (
    "question",
    "context",
    "answer",
    "answer_start",
    "answer_end",
    "id",
    "is_impossible",
    "document",
    "no_answer",
)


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
        for name in self.fields:
            if field_name(name) not in map(field_name, _FIELDS):
                raise UserError(
                    f"--fields knows no field `{name}`. Before each `=`, write one of {', '.join(_FIELDS)}; "
                    "after it, your column."
                )
        if self.language and self.squad_rules:
            raise UserError("--language and --squad-rules each choose the rules of the score. Leave out one of them.")


USUAL = ReadSettings()


def settings_in(flags: Mapping[str, Any]) -> ReadSettings:
    """The settings among a script's flags."""
    names = (setting.name for setting in dataclasses.fields(ReadSettings))
    return ReadSettings(**{name: flags[name] for name in names if flags.get(name) is not None})
