"""Tagged sentences in CoNLL files: a word a line, its tag in the last column, a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from robustqa.data import limits
from robustqa.data.readers import dataset_name, find_datasets
from robustqa.data.records import Example
from robustqa.data.text import read_text
from robustqa.errors import UserError

_TAG = re.compile(r"O|([BIESLU])-(.+)", re.IGNORECASE)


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


def read_conll(path: Path) -> list[Sentence]:
    """A file with one column is unlabelled."""
    blocks = list(_blocks(read_text(path)))
    if not blocks:
        raise UserError(f"{path} holds no sentences. Check the step that wrote it.")
    widths = Counter(len(columns) > 1 for block in blocks for _, columns in block)
    if not widths[True] and (word := blocks[0][0][1][0]) and re.search(r"[,;|](O|[BI]-\w+)$", word):
        raise UserError(f"{path} has lines such as {word[:40]!r}. Separate its columns with tabs or spaces.")
    sentences = []
    for number, block in enumerate(blocks, 1):
        words = tuple(columns[0] for _, columns in block)
        if sum(map(len, words)) > limits.MAX_PASSAGE_CHARS:
            raise UserError(f"{path}, line {block[0][0]}: a sentence of over {limits.MAX_PASSAGE_CHARS:,} characters.")
        tags = tuple(_tag(path, line, columns) for line, columns in block) if widths[True] else None
        sentences.append(Sentence(words, tags, dataset_name(path), str(number)))
    return sentences


def _blocks(text: str) -> Iterator[list[tuple[int, list[str]]]]:
    """Each sentence's lines, by number. Only tabs and spaces separate: a word may be any other character."""
    block: list[tuple[int, list[str]]] = []
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        columns = [
            part for column in line.split("\t" if "\t" in line.strip(" \t") else " ") if (part := column.strip(" \t"))
        ]
        if len(columns) > 1 and columns[-1][0] == columns[-1][-1] == '"':  # a spreadsheet has quoted every cell
            columns = [column.removeprefix('"').removesuffix('"').replace('""', '"') or column for column in columns]
        if columns and columns[0].upper() != "-DOCSTART-":
            if not (line.startswith("# ") and not block and not _TAG.fullmatch(columns[-1])):  # a comment
                block.append((number, columns))
        elif block:
            yield block
            block = []


def _tag(path: Path, line: int, columns: list[str]) -> str:
    match = _TAG.fullmatch(columns[-1]) if len(columns) > 1 else None
    if not match:
        raise UserError(
            f"{path}, line {line}: {' '.join(columns)[:60]!r} does not end in a tag such as O, B-LOC or I-LOC. "
            "--task ner reads CoNLL files: a word and its tag on each line."
        )
    return f"{match[1].upper()}-{match[2]}" if match[1] else "O"


def conll_text(sentences: Iterable[Sequence[Sequence[str]]]) -> str:
    """Each sentence is given as its columns."""
    return "".join("".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)) + "\n" for columns in sentences)
