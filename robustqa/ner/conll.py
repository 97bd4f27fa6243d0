"""Tagged sentences in CoNLL files: a word a line, its tag in a later column, a blank line after each sentence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.readers import dataset_name, find_datasets
from robustqa.files.text import JSON_RECORDS, MAX_PASSAGE_CHARS, read_text
from robustqa.ner.conll_columns import TAG, Block, Line, words_and_tags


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
    """A file with only words is unlabelled."""
    text = read_text(path)
    if JSON_RECORDS.match(text):
        raise UserError(f"{path} is JSON. --task ner reads CoNLL files: write a word and its tag on each line.")
    blocks = list(_blocks(text))
    sentences = []
    for number, (line, words, tags) in enumerate(words_and_tags(path, blocks) if blocks else (), 1):
        if sum(map(len, words)) > MAX_PASSAGE_CHARS:
            raise UserError(f"{path}, line {line}: a sentence of over {MAX_PASSAGE_CHARS:,} characters.")
        sentences.append(Sentence(tuple(words), tuple(tags) if tags else None, dataset_name(path), str(number)))
    if not sentences:
        raise UserError(f"{path} holds no sentences. Check the step that wrote it.")
    return sentences


def _blocks(text: str) -> Iterator[Block]:
    """Each sentence's lines. Only tabs and spaces separate: a word may be any other character."""
    block: Block = []
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        columns = [
            part for column in line.split("\t" if "\t" in line.strip(" \t") else " ") if (part := column.strip(" \t"))
        ]
        if len(columns) > 1 and columns[-1][0] == columns[-1][-1] == '"':  # a spreadsheet has quoted every cell
            columns = [column.removeprefix('"').removesuffix('"').replace('""', '"') or column for column in columns]
        if columns and columns[0].upper() != "-DOCSTART-":
            if block or not _is_comment(line, columns):
                block.append(Line(number, columns, line))
        elif block:
            yield block
            block = []


def _is_comment(line: str, columns: list[str]) -> bool:
    """At a sentence's start, `# text = ...` is a comment, and `# O` is the word `#`."""
    return line.startswith(("# ", "#\t")) and ("=" in columns or not TAG.fullmatch(columns[-1]))


def conll_text(sentences: Iterable[Sequence[Sequence[str]]]) -> str:
    """Each sentence is given as its columns."""
    return "".join("".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)) + "\n" for columns in sentences)
