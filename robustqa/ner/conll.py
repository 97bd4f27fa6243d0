"""Tagged sentences in CoNLL files: a word a line, its tag in a later column, a blank line after each sentence.

The whole file decides which column holds the words and which the tags, and never one line.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import MAX_CHARS
from robustqa.files.readers import dataset_name, find_datasets
from robustqa.files.text import JSON_RECORDS, read_text

log = logging.getLogger(__name__)

_TAG = re.compile(r"O|(?P<prefix>[BIESLUM])[-_](?P<kind>.+)", re.IGNORECASE)
_OTHER_TAGS = [  # PER-B, then B with no type, then PER with no prefix
    re.compile(r"(?P<kind>.+)-(?P<prefix>[BIES])"),
    re.compile(r"(?P<prefix>[BIES])"),
    re.compile(r"(?P<kind>[^\W\d_][\w .-]*)"),
]
_NUMBER = re.compile(r"\d+([-.]\d+)?")
_OTHER_SEPARATOR = re.compile(r"\S[,;|] ?[^\s,;|]+,*$")
_CHUNKS = {"B-NP", "I-NP", "B-VP", "I-VP"}
_HEADINGS = {"word", "words", "token", "tokens"}, {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags"}


@dataclass(frozen=True, slots=True)
class Entity:
    kind: str
    start: int  # in words, half-open
    end: int


@dataclass(frozen=True, slots=True)
class Sentence:
    words: tuple[str, ...]
    tags: tuple[str, ...] | None  # None when it is unlabelled
    dataset: str = ""
    id: str = ""

    @property
    def example(self) -> Example:
        """Its text and identity, for code that keeps track of any kind of sample."""
        return Example(self.id, "", " ".join(self.words), None if self.tags is None else (), self.dataset)


def entities(tags: Sequence[str]) -> list[Entity]:
    """By the rules of conlleval and seqeval: an I- tag that continues nothing begins an entity."""
    found: list[Entity] = []
    open_kind = None
    for at, tag in enumerate(tags):
        prefix, _, kind = tag.partition("-")
        if kind == open_kind and prefix in ("I", "E", "L"):
            found[-1] = Entity(kind, found[-1].start, at + 1)
        elif kind:
            found.append(Entity(kind, at, at + 1))
        open_kind = kind if prefix in ("B", "I") else None
    return found


def bio(found: Iterable[Entity], length: int) -> tuple[str, ...]:
    tags = ["O"] * length
    for entity in found:
        tags[entity.start : entity.end] = [f"B-{entity.kind}", *[f"I-{entity.kind}"] * (entity.end - entity.start - 1)]
    return tuple(tags)


def kinds(tags: Iterable[str]) -> list[str]:
    return sorted({tag.partition("-")[2] for tag in tags} - {""})


def read_sentences(folder: Path, names: Sequence[str]) -> list[Sentence]:
    return [sentence for path in find_datasets(folder, names) for sentence in read_conll(path)]


@dataclass(slots=True)
class _Line:
    number: int
    sentence: int  # the number of the line on which its sentence starts
    text: str
    cells: list[str]
    has_tabs: bool


def read_conll(path: Path) -> list[Sentence]:
    """A file with only words is unlabelled."""
    if JSON_RECORDS.match(text := read_text(path)):
        raise UserError(f"{path} is JSON. --task ner reads CoNLL files: write a word and its tag on each line.")
    lines = list(_lines(text))
    joined = [line.text.strip() for line in lines if not line.has_tabs and _OTHER_SEPARATOR.search(line.text.strip())]
    is_tagged = any(re.search(r'[,;|] ?"?(O|[BI]-\w+)"?$', line) for line in joined)
    if len(joined) > 0.8 * len(lines) and (is_tagged or len(joined) > 2):
        raise UserError(f"{path} has lines such as {joined[-1][:40]!r}. Separate its columns with tabs or spaces.")
    headings = {cell.lower() for line in lines[:1] for cell in line.cells}
    if all(headings & names for names in _HEADINGS) and not any(map(_TAG.fullmatch, headings)):
        del lines[0]
    if not lines:
        raise UserError(f"{path} holds no sentences. Check the step that wrote it.")

    lines, width = _evened(path, lines)
    first, name = _word_column(lines, width), dataset_name(path)
    tags = iter(_tags(path, lines, first, width)) if any(len(line.cells) != first + 1 for line in lines) else None
    sentences = []
    for number, (start, group) in enumerate(groupby(lines, lambda line: line.sentence), 1):
        words = tuple(line.cells[first] for line in group)
        if sum(map(len, words)) > MAX_CHARS["context"]:
            raise UserError(f"{path}, line {start}: a sentence of over {MAX_CHARS['context']:,} characters.")
        sentences.append(Sentence(words, tuple(islice(tags, len(words))) if tags else None, name, str(number)))
    return sentences


def _lines(text: str) -> Iterator[_Line]:
    """The lines that hold words. Only tabs and spaces separate: a word may be any other character."""
    start = 0
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        has_tabs = "\t" in line.strip(" \t")
        cells = [cell for part in line.split("\t" if has_tabs else " ") if (cell := part.strip(" \t"))]
        if len(cells) > 1 and cells[-1][0] == cells[-1][-1] == '"':  # a spreadsheet has quoted every cell
            cells = [cell.removeprefix('"').removesuffix('"').replace('""', '"') or cell for cell in cells]
        if not cells or cells[0].upper() == "-DOCSTART-":
            start = 0
        # Before a sentence, `# text = ...` is a comment, but `# O` is the word `#`.
        elif start or not line.startswith(("# ", "#\t")) or ("=" not in cells and _TAG.fullmatch(cells[-1])):
            start = start or number
            yield _Line(number, start, line, cells, has_tabs)


def _evened(path: Path, lines: list[_Line]) -> tuple[list[_Line], int]:
    """Find the usual number of columns. Bring lines with more or fewer into shape, and say so."""
    outside = [line for line in lines if len(line.cells) > 1 and line.cells[-1].upper() == "O" and not _has_gap(line)]
    widths = Counter(len(line.cells) for line in outside or lines)
    width = min(widths, key=lambda count: (-widths[count], count))
    first, kept, odd = _word_column(lines, width), [], defaultdict(list)
    for line in lines:
        cells = line.cells
        if outside and not line.has_tabs and not _TAG.fullmatch(cells[-1]):  # a type with a space: B-Lot number
            at = next((at for at in range(len(cells) - 2, width - 2, -1) if _TAG.fullmatch(cells[at])), len(cells) - 1)
            cells[at:] = [" ".join(cells[at:])]
        extra = len(cells) - width if width > 1 else 0
        are_filled = [bool(part.strip(" ")) for part in line.text.split("\t")]
        if extra < 0 and line.has_tabs and len(are_filled) >= width and not any(are_filled[width:]):
            filled = iter(cells)  # the tabs show which columns are blank
            cells[:], extra = [next(filled) if is_filled else "" for is_filled in are_filled[:width]], 0
        elif extra == -1 and not first and line.text[0] in " \t" and any(map(_TAG.fullmatch, cells)):
            cells, extra = ["", *cells], 0
        if not (extra or cells[first]):
            odd["has a tag but no word, and is left out"].append(line)
            continue
        if first and (extra < 0 or (extra and line.has_tabs)):
            raise UserError(
                f"{path}, line {line.number}: {line.text[:40]!r} has not {width} columns like the others, so its word "
                "and its tag are uncertain. Give every line the same columns."
            )
        if extra > 0 and not line.has_tabs:
            odd["has more columns than the others, and is read as one word with spaces"].append(line)
            cells[first : first + extra + 1] = [" ".join(cells[first : first + extra + 1])]
        elif extra and len(cells) > 1:
            odd[f"has not {width} columns like the others, so only its word and tag count"].append(line)
        kept.append(line)
    for fault, found in odd.items():
        log.warning(
            f"{path}, line {found[0].number}: {found[0].text[:40]!r} {fault} ({len(found):,} such in all). "
            "Give every line the same columns, separated by tabs."
        )
    return kept, width


def _has_gap(line: _Line) -> bool:
    """Whether a column before the last may be blank."""
    return line.text[0] in " \t" or "\t\t" in line.text.rstrip().replace(" ", "")


def _word_column(lines: Sequence[_Line], width: int) -> int:
    """The first, after any that number the words or name their sentence. Only full lines of the usual `width` count."""
    lines = [line for line in lines if len(line.cells) == width and all(line.cells)]
    lengths = Counter(line.sentence for line in lines)
    for at in range(width - 1):
        are_numbers = len(lines) > 1 and all(_NUMBER.fullmatch(line.cells[at]) for line in lines)
        are_names = (
            len({(line.sentence, line.cells[at]) for line in lines}) == len(lengths) and max(lengths.values()) > 2
        )
        if not (are_numbers or are_names) or _are_tags([line.cells[at + 1] for line in lines]):
            return at
    return width - 1


def _are_tags(column: Sequence[str]) -> bool:
    return 2 * sum(count for value, count in Counter(column).items() if _TAG.fullmatch(value)) > len(column)


def _tags(path: Path, lines: Sequence[_Line], first: int, width: int) -> list[str]:
    """Each line's tag. It is in the last column that holds tags, or among numbered words, as in GermEval, the first."""
    places = range(-1, min(first - width, -2), -1)  # of the columns after the word, counted from the end
    columns = {at: [line.cells[at] if len(line.cells) + at > first else "" for line in lines] for at in places}
    tagged = [at for at, values in columns.items() if _are_tags(values) and (at == -1 or _CHUNKS.isdisjoint(values))]
    layers = [at for at in tagged if any(len(value) > 1 and _TAG.fullmatch(value) for value in set(columns[at]))]
    chosen = layers[-1] if first and layers else -1 if "O" in columns[-1] or not tagged else tagged[0]
    if others := [at for at in layers if at != chosen]:
        log.warning(
            f"{path}: the tags are read from column {width + chosen + 1}, and those of column {width + others[0] + 1} "
            "are not used. To use those, remove the other column."
        )
    values = set(columns[chosen])
    # Tags in another style are known by their O's. Among tags with a prefix, one without is a slip.
    styles = _OTHER_TAGS if "O" in values and not any("-" in tag[:2] and _TAG.fullmatch(tag) for tag in values) else []
    tags = {value: _as_tag(value, styles) for value in values}
    for line, value in zip(lines, columns[chosen], strict=True):
        if not tags[value]:
            raise UserError(
                f"{path}, line {line.number}: {' '.join(line.cells)[:60]!r} lacks a tag such as O, B-LOC or I-LOC. "
                "--task ner reads CoNLL files: a word and its tag on each line."
            )
    return [tags[value] for value in columns[chosen]]


def _as_tag(value: str, styles: Sequence[re.Pattern[str]]) -> str:
    """In our spelling, or empty if it is no tag. BMES has M for I, and a type with no prefix runs on like I."""
    match = next(filter(None, (style.fullmatch(value) for style in (_TAG, *styles))), None)
    if not match or value.upper() == "O":
        return "O" if match else ""
    parts = match.groupdict()
    return f"{parts.get('prefix', 'I').upper().replace('M', 'I')}-{parts.get('kind', 'ENTITY')}"


def conll_text(sentences: Iterable[Sequence[Sequence[str]]]) -> str:
    """Each sentence is given as its columns."""
    return "".join("".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)) + "\n" for columns in sentences)
