"""Changes to a text, as spans of the original, so that everything else stays and offsets can be carried."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_ARTICLE = re.compile(r"(?<![\w'’-])(an?)\s+$", re.IGNORECASE)
_POSSESSIVE = re.compile(r"['’]s\b|(?<=s)['’](?= \w)")
_VOWEL_SOUND = re.compile(r"hour|honest|hono|heir|(?!eu|ewe|onc?e\b|u[bkrst][aeiou]|uni(?![mn]|de)|unan)[aeiou]")


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Put `replacement` in the place of `text[start:end]`."""

    start: int
    end: int
    replacement: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """The edits may come in any order, and must not overlap."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    return text


def moved(start: int, end: int, edits: Iterable[Edit]) -> tuple[int, int] | None:
    """Where [start, end) is after the edits. None if one touches it, other than by replacing exactly that span."""
    shift, size = 0, end - start
    for edit in edits:
        if edit.end <= start:
            shift += len(edit.replacement) - (edit.end - edit.start)
        elif (edit.start, edit.end) == (start, end) and edit.replacement:
            size = len(edit.replacement)
        elif edit.start < end:
            return None
    return start + shift, start + shift + size


def replace_word(text: str, start: int, end: int, word: str, plural: bool = False) -> list[Edit]:
    """The edits that put `word` at [start, end) in the old word's case, with "a", "an" and "'s" made to agree."""
    edits = [Edit(start, end, _in_case_of(text[start:end], word))]
    if article := _ARTICLE.search(text, 0, start):
        agreeing = article[1][0] + ("n" if _VOWEL_SOUND.match(word) else "")
        if agreeing != article[1]:
            edits.insert(0, Edit(*article.span(1), agreeing))
    if plural and (possessive := _POSSESSIVE.match(text, end)):
        agreeing = possessive[0][0] + ("" if word.endswith("s") else "s")
        if agreeing != possessive[0]:
            edits.append(Edit(*possessive.span(), agreeing))
    return edits


def _in_case_of(old: str, new: str) -> str:
    return new[0].upper() + new[1:] if old[0].isupper() else new
