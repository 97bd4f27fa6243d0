"""A table, and how it is written as Markdown and CSV. Text in a cell is only ever text."""

import csv
import html
import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from tabulate import tabulate

from robustqa import outputs
from robustqa.results.intervals import Interval

NOISE = "~"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Number:
    value: float
    digits: int = 2
    interval: Interval | None = None
    noise: bool | None = None  # set only for a difference: whether its interval includes 0
    signed: bool = False  # whether it is a difference, even if it has no interval
    caveat: str = ""  # why it has no interval

    @classmethod
    def of(cls, found: Interval, signed: bool = False) -> "Number":
        return cls(found.mean, interval=found if found.known else None, signed=signed)

    @property
    def spelled(self) -> str:
        """With its interval, for a sentence."""
        return f"{self} {self.bounds}".strip()

    def __str__(self) -> str:
        return self._spell(self.value, self.digits)

    @property
    def bounds(self) -> str:
        found = self.interval
        return f"[{self._spell(found.low, 1)}, {self._spell(found.high, 1)}]" if found else ""

    def _spell(self, value: float, digits: int) -> str:
        return f"{value:{'+' if self.signed or self.noise is not None else ''}z.{digits}f}"


@dataclass(frozen=True)
class Piece:
    text: str
    gold: bool = False
    predicted: bool = False


Excerpt = tuple[Piece, ...]
Value = str | Number | Excerpt | None


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    columns: list[str]
    rows: list[list[Value]]
    note: str = ""
    widths: Sequence[float] = ()  # for a table of prose: each column's share of the page
    emphasis: int | None = None  # the baseline's row
    tags: Mapping[int, Sequence[str]] = field(default_factory=dict)  # words that the page puts after some rows' names

    def numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


def table(
    name: str, title: str, rows: Sequence[dict[str, Value]], note: str = "", emphasis: int | None = None
) -> Table:
    """A table without the columns that no row has a value for."""
    columns = [column for column in rows[0] if any(row[column] is not None for row in rows)]
    return Table(name, title, columns, [[row[column] for column in columns] for row in rows], note, (), emphasis)


def without_sparse(table: Table, optional: Collection[str]) -> Table:
    """Without those of the `optional` columns that have a value in fewer than a quarter of the rows."""
    kept = [
        name not in optional or 4 * sum(row[at] is not None for row in table.rows) >= len(table.rows)
        for at, name in enumerate(table.columns)
    ]
    return replace(table, columns=[*compress(table.columns, kept)], rows=[[*compress(row, kept)] for row in table.rows])


def printable(text: str) -> str:
    """One line, without the control characters and halves of emoji that no format can hold."""
    return _UNPRINTABLE.sub("\ufffd", re.sub(r"\s+", " ", text))


def spell(value: Value, escape: Callable[[str], str], highlight: Callable[[Piece], str]) -> str:
    if isinstance(value, Number):
        return escape(f"{value} {value.bounds} {NOISE if value.noise else ''}".rstrip())
    return "".join(map(highlight, value)) if isinstance(value, tuple) else escape(value or "")


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", html.escape(printable(text), quote=False))
    return escaped.replace("$", "&#36;").replace("~", "&#126;")  # not every dialect knows a backslash before these


def _markdown_piece(piece: Piece) -> str:
    text = markdown_text(piece.text)
    text = f"<u>{text}</u>" if piece.predicted else text
    return f"<b>{text}</b>" if piece.gold else text  # stars fail next to punctuation


def markdown(table: Table) -> str:
    def cell(value: Value) -> str:
        return spell(value, str if isinstance(value, Number) else markdown_text, _markdown_piece)

    sides = ["right" if table.numeric(at) else None for at in range(len(table.columns))] if table.rows else None
    rows = [list(map(cell, row)) for row in table.rows]
    body = tabulate(rows, list(map(cell, table.columns)), "pipe", colalign=sides, disable_numparse=True)
    return "\n\n".join(filter(None, [f"**{markdown_text(table.title)}**", body, markdown_text(table.note)])) + "\n"


def inert(text: str) -> str:
    return outputs.inert(printable(text))


def csv_text(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return "\ufeff" + text.getvalue()  # without the mark, Excel does not read UTF-8


def spreadsheet(table: Table) -> str:
    """An interval's ends get columns of their own, so that every number can be computed with."""
    columns: list[list[str]] = []
    for at, name in enumerate(table.columns):
        cells = [row[at] for row in table.rows]
        columns.append([inert(name), *map(_csv_cell, cells)])
        numbers = [cell if isinstance(cell, Number) else Number(0) for cell in cells]
        if any(number.interval for number in numbers):
            columns.append([inert(f"{name} low"), *(f"{n.interval.low:z.2f}" if n.interval else "" for n in numbers)])
            columns.append([inert(f"{name} high"), *(f"{n.interval.high:z.2f}" if n.interval else "" for n in numbers)])
        if any(number.noise is not None for number in numbers):
            verdicts = {True: "yes", False: "no", None: ""}
            columns.append([inert(f"{name} within noise"), *(verdicts[number.noise] for number in numbers)])
        if any(number.caveat for number in numbers):
            columns.append([inert(f"{name} interval"), *(number.caveat for number in numbers)])
    return csv_text(list(zip(*columns, strict=True)))


def _csv_cell(value: Value) -> str:
    if isinstance(value, Number):
        return f"{value.value:z.{value.digits}f}"
    return inert(spell(value, str, lambda piece: piece.text))
