"""Which column of a CoNLL file holds the words and which the tags. The whole file decides, and never one line."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robustqa.errors import UserError

log = logging.getLogger(__name__)

TAG = re.compile(r"O|(?P<prefix>[BIESLUM])[-_](?P<kind>.+)", re.IGNORECASE)
_OTHER_TAGS = [  # PER-B, then B with no type, then PER with no prefix
    re.compile(r"(?P<kind>.+)-(?P<prefix>[BIES])"),
    re.compile(r"(?P<prefix>[BIES])"),
    re.compile(r"(?P<kind>[^\W\d_][\w .-]*)"),
]
_NUMBER = re.compile(r"\d+([-.]\d+)?")
_CHUNKS = {"B-NP", "I-NP", "B-VP", "I-VP"}
_HEADINGS = {"word", "words", "token", "tokens"}, {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags"}


class Line(NamedTuple):
    number: int
    cells: list[str]
    text: str

    @property
    def has_tabs(self) -> bool:
        return "\t" in self.text.strip(" \t")

    @property
    def has_gap(self) -> bool:
        """Whether a column before the last may be blank."""
        return self.text[0] in " \t" or "\t\t" in self.text.rstrip().replace(" ", "")


Block = list[Line]  # one sentence


def words_and_tags(path: Path, blocks: list[Block]) -> list[tuple[int, list[str], list[str] | None]]:
    """Each sentence's first line, its words, and its tags unless the file has only words."""
    _refuse_other_separators(path, [line for block in blocks for line in block])
    blocks = _evened(path, _without_header(blocks))
    if not blocks:
        return []
    first = _word_column(blocks)
    lines = [line for block in blocks for line in block]
    if all(len(line.cells) == first + 1 for line in lines):
        return [(block[0].number, [line.cells[first] for line in block], None) for block in blocks]
    last = _tag_column(path, lines, first)
    values = {_cell(line, first, last) for line in lines}
    # Tags in another style are known by their O's. Among tags with a prefix, one without is a slip.
    styles = _OTHER_TAGS if "O" in values and not any("-" in tag[:2] and TAG.fullmatch(tag) for tag in values) else []
    tags = {value: _as_tag(value, styles) for value in values}
    for line in lines:
        if not tags[_cell(line, first, last)]:
            raise UserError(
                f"{path}, line {line.number}: {' '.join(line.cells)[:60]!r} lacks a tag such as O, B-LOC or I-LOC. "
                "--task ner reads CoNLL files: a word and its tag on each line."
            )
    return [
        (block[0].number, [line.cells[first] for line in block], [tags[_cell(line, first, last)] for line in block])
        for block in blocks
    ]


def _refuse_other_separators(path: Path, lines: Sequence[Line]) -> None:
    joined = [line for line in lines if not line.has_tabs and re.search(r"\S[,;|] ?[^\s,;|]+,*$", line.text.strip())]
    tagged = any(re.search(r'[,;|] ?"?(O|[BI]-\w+)"?$', line.text.strip()) for line in joined)
    if len(joined) > 0.8 * len(lines) and (tagged or len(joined) > 2):
        raise UserError(f"{path} has lines such as {joined[-1].text[:40]!r}. Separate its columns with tabs or spaces.")


def _without_header(blocks: list[Block]) -> list[Block]:
    cells = {cell.lower() for cell in blocks[0][0].cells}
    if all(cells & names for names in _HEADINGS) and not any(map(TAG.fullmatch, cells)):
        return [block for block in (blocks[0][1:], *blocks[1:]) if block]
    return blocks


def _evened(path: Path, blocks: list[Block]) -> list[Block]:
    """Bring lines with more or fewer columns than the rest into shape, and say so."""
    lines = [line for block in blocks for line in block]
    outside = [line for line in lines if len(line.cells) > 1 and line.cells[-1].upper() == "O" and not line.has_gap]
    widths = Counter(len(line.cells) for line in outside or lines)
    width = min(widths, key=lambda count: (-widths[count], count), default=0)
    regular = [[line for line in block if len(line.cells) == width] for block in blocks]
    first = _word_column([block for block in regular if block]) if width > 1 else 0
    odd: dict[str, list[Line]] = {}

    def evened(line: Line) -> Line | None:
        cells = line.cells
        if outside and not line.has_tabs and not TAG.fullmatch(cells[-1]):  # a type with a space: B-Lot number
            at = next((at for at in range(len(cells) - 2, width - 2, -1) if TAG.fullmatch(cells[at])), 0)
            cells = [*cells[:at], " ".join(cells[at:])] if at else cells
        if len(cells) == width or width == 1:
            return line._replace(cells=cells)
        is_blank = line.has_gap and (first > 0 or line.text[0] in " \t")  # and not some column after the word
        if len(cells) == width - 1 and is_blank and any(map(TAG.fullmatch, cells)):
            odd.setdefault("has a tag but no word, and is left out", []).append(line)
            return None
        if len(cells) > width and not line.has_tabs:
            end = first + len(cells) - width + 1
            odd.setdefault("has more columns than the others, and is read as one word with spaces", []).append(line)
            return line._replace(cells=[*cells[:first], " ".join(cells[first:end]), *cells[end:]])
        if len(cells) > 1:
            odd.setdefault(f"has not {width} columns like the others, so only its word and tag count", []).append(line)
        return line

    blocks = [kept for block in blocks if (kept := [line for line in map(evened, block) if line])]
    for fault, found in odd.items():
        log.warning(
            f"{path}, line {found[0].number}: {found[0].text[:40]!r} {fault} ({len(found):,} such in all). "
            "Give every line the same columns, separated by tabs."
        )
    return blocks


def _word_column(blocks: Sequence[Block]) -> int:
    """The first, after any that number the words or name their sentence."""
    lines = [line.cells for block in blocks for line in block]
    at = 0
    while len(lines) > 1 and all(len(cells) > at + 1 for cells in lines):
        numbers = all(_NUMBER.fullmatch(cells[at]) for cells in lines)
        names = any(len(block) > 2 for block in blocks) and all(
            line.cells[at] == block[0].cells[at] for block in blocks for line in block
        )
        if not (numbers or names) or sum(bool(TAG.fullmatch(cells[at + 1])) for cells in lines) > len(lines) / 2:
            break
        at += 1
    return at


def _tag_column(path: Path, lines: Sequence[Line], first: int) -> int:
    """Counted from the end: the last column that holds tags, or among numbered words, as in GermEval, the first."""
    width = Counter(len(line.cells) for line in lines).most_common(1)[0][0]
    columns = {at: Counter(_cell(line, first, at) for line in lines) for at in range(-1, first - width, -1)}
    tagged = [
        at
        for at, values in columns.items()
        if sum(count for value, count in values.items() if TAG.fullmatch(value)) > len(lines) / 2
        and (at == -1 or not _CHUNKS & set(values))
    ]
    layers = [at for at in tagged if any(len(value) > 1 and TAG.fullmatch(value) for value in columns[at])]
    if "O" in columns.get(-1, ()) and not (first and layers):
        chosen = -1
    else:
        chosen = layers[-1] if first and layers else (tagged or [-1])[0]
    if others := [at for at in layers if at != chosen]:
        log.warning(
            f"{path}: the tags are read from column {width + chosen + 1}, and those of column {width + others[0] + 1} "
            "are not used. To use those, remove the other column."
        )
    return chosen


def _cell(line: Line, first: int, at: int) -> str:
    return line.cells[at] if len(line.cells) + at > first else ""


def _as_tag(value: str, styles: Sequence[re.Pattern[str]]) -> str:
    """In our spelling, or empty if it is no tag. BMES has M for I, and a type with no prefix runs on like I."""
    match = next(filter(None, (style.fullmatch(value) for style in (TAG, *styles))), None)
    if not match or value.upper() == "O":
        return "O" if match else ""
    parts = match.groupdict()
    return f"{parts.get('prefix', 'I').upper().replace('M', 'I')}-{parts.get('kind', 'ENTITY')}"
