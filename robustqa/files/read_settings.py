"""How to read questions, where a file does not say so itself."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robustqa.errors import UserError
from robustqa.files.fields import field_name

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
