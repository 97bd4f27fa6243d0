"""A table, and how it is written as Markdown, CSV and LaTeX. Text in a cell is only ever text."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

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
    is_gain: bool = False

    @property
    def noise(self) -> bool | None:
        """Whether a gain's interval includes 0. It is None for a score, and where there are too few passages."""
        if not (self.is_gain and self.interval and self.interval.known):
            return None
        return round(self.interval.low, 9) <= 0 <= round(self.interval.high, 9)

    @property
    def ends(self) -> list[str]:
        ends = (self.interval.low, self.interval.high) if self.interval and self.interval.known else ()
        return [self._spell(end, 1) for end in ends]

    @property
    def bounds(self) -> str:
        return f"[{', '.join(self.ends)}]" if self.ends else ""

    @property
    def in_words(self) -> str:
        """With its interval, for a terminal or a sentence."""
        return f"{self} ({' to '.join(self.ends) or 'too few passages for an interval'})"

    def __str__(self) -> str:
        return self._spell(self.value, self.digits)

    def _spell(self, value: float, digits: int) -> str:
        return f"{value:{'+' if self.is_gain else ''}z.{digits}f}"


@dataclass(frozen=True)
class Piece:
    """A part of a passage, which may lie in the gold answer or in the prediction."""

    text: str
    gold: bool = False
    predicted: bool = False


Value = str | Number | tuple[Piece, ...] | None


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    rows: Sequence[Mapping[str, Value]]
    note: str = ""
    widths: Sequence[float] = ()  # for a table of prose: each column's share of the page
    tags: Mapping[str, int | None] = field(
        default_factory=dict
    )  # words that the page puts on the rows of these numbers
    folders: Sequence[str] = ()  # each row's names in `status` and TensorBoard, which only the page shows

    @property
    def columns(self) -> list[str]:
        """A column that no row has a value for is left out."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]

    def is_numeric(self, column: str) -> bool:
        return any(isinstance(row.get(column), Number) for row in self.rows)

    def spelled(self, spell: Callable[[Value], str]) -> list[list[str]]:
        """The names of the columns and then the rows, as text."""
        columns = self.columns
        return [[*map(spell, columns)], *([spell(row.get(name)) for name in columns] for row in self.rows)]


def printable(text: str) -> str:
    """One line, without the control characters and halves of emoji that no format can hold."""
    return _UNPRINTABLE.sub("\ufffd", re.sub(r"\s+", " ", text))


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", html.escape(printable(text), quote=False))
    return escaped.replace("$", "&#36;").replace("~", "&#126;")  # not every dialect knows a backslash before these


def markdown(table: Table) -> str:
    def marked(piece: Piece) -> str:
        text = f"<u>{markdown_text(piece.text)}</u>" if piece.predicted else markdown_text(piece.text)
        return f"<b>{text}</b>" if piece.gold else text  # stars fail next to punctuation

    def spell(value: Value) -> str:
        if isinstance(value, Number):
            return f"{value} {value.bounds} {NOISE if value.noise else ''}".rstrip()
        return "".join(map(marked, value)) if isinstance(value, tuple) else markdown_text(value or "")

    head, *rows = table.spelled(spell)
    sides = ["right" if table.is_numeric(column) else None for column in table.columns]
    body = tabulate(rows, head, "pipe", colalign=sides, disable_numparse=True)
    return "\n\n".join(filter(None, [f"**{markdown_text(table.title)}**", body, markdown_text(table.note)])) + "\n"


def inert(text: str) -> str:
    return outputs.inert(printable(text))


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return "\ufeff" + text.getvalue()  # without the mark, Excel does not read UTF-8


def spreadsheet(table: Table) -> str:
    """An interval's ends get columns of their own, so that every number can be computed with."""

    def parts(value: Value) -> dict[str, str]:
        if not isinstance(value, Number):
            return {"": inert("".join(piece.text for piece in value) if isinstance(value, tuple) else value or "")}
        found = {"": f"{value.value:z.{value.digits}f}"}
        if value.interval and value.interval.known:
            found |= {" low": f"{value.interval.low:z.2f}", " high": f"{value.interval.high:z.2f}"}
        elif value.interval:
            found[" interval"] = "too few passages"
        return found if value.noise is None else found | {" within noise": "yes" if value.noise else "no"}

    columns = []
    for name in table.columns:
        cells = [parts(row.get(name)) for row in table.rows]
        for part in dict.fromkeys(part for cell in cells for part in cell):
            columns.append([inert(name + part), *(cell.get(part, "") for cell in cells)])
    return csv_text(zip(*columns, strict=True))


_ROWS_IN_A_FLOAT = 40
_PREAMBLE = r"""% Needs \usepackage[T1]{fontenc} and \usepackage{array,booktabs,graphicx,longtable}.
% pdfLaTeX prints a character that it lacks as its code. XeLaTeX and LuaLaTeX print the character.
\providecommand{\rqachar}[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"""
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_QUOTES = {'"': "quotedbl", "'": "quotesingle", "`": "asciigrave"}
_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: rf"\text{name}{{}}" for character, name in (_NAMED | _QUOTES).items()},
    **{character: f"{{{character}}}" for character in "[]*"},  # at the start of a row, these belong to the \\ before
}
_KNOWN = re.compile(r"(?![ĦħĸĿŀŉŦŧſ])[ -~¡-ſ–—‘’“”„†‡•…€→]")  # to pdfLaTeX with T1 fonts


def latex_text(text: str) -> str:
    escaped = "".join(
        _ESCAPES.get(letter, letter) if _KNOWN.match(letter) else rf"\rqachar{{{letter}}}{{{ord(letter):04X}}}"
        for letter in unicodedata.normalize("NFC", printable(text))
    )
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # two in a row would join into another sign


def latex(table: Table) -> str:
    """To be read with \\input. It compiles whatever its cells hold."""

    def marked(piece: Piece) -> str:
        words = map(latex_text, printable(piece.text).split(" "))  # an underlined phrase could not break across lines
        text = " ".join(rf"\underline{{{word}}}" if piece.predicted and word else word for word in words)
        return rf"\textbf{{{text}}}" if piece.gold else text

    def spell(value: Value) -> str:
        if isinstance(value, Number):
            bounds = rf" {{\scriptsize ${value.bounds}$}}" if value.bounds else ""
            return f"${value}${bounds}" + (r"\rlap{$^\sim$}" if value.noise else "")
        return "".join(map(marked, value)) if isinstance(value, tuple) else latex_text(value or "")

    names, *rows = (" & ".join(row) + r" \\" for row in table.spelled(spell))
    head, lines = [r"\toprule", names, r"\midrule"], [_PREAMBLE]
    caption = rf"\caption{{{latex_text(f'{table.title}. {table.note}'.strip())}}}\label{{tab:{table.name}}}"
    if table.widths:  # prose may go on over several pages
        column = r">{\raggedright\arraybackslash}p{\dimexpr%.4f\linewidth-2\tabcolsep\relax}"
        columns = "".join(column % (width / sum(table.widths) - 1e-4) for width in table.widths)
        lines += [r"\begingroup\footnotesize\setlength{\LTcapwidth}{\linewidth}", rf"\begin{{longtable}}{{{columns}}}"]
        lines += [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*(row + r" \addlinespace" for row in rows), r"\bottomrule", r"\end{longtable}", r"\endgroup"]
        return "\n".join(lines) + "\n"
    columns = "".join("r" if table.is_numeric(column) else "l" for column in table.columns)
    fitted = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    for low in range(0, len(rows), _ROWS_IN_A_FLOAT):
        lines += [r"\begin{table}[htbp]", r"\centering\small", fitted, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [*head, *rows[low : low + _ROWS_IN_A_FLOAT], r"\bottomrule", r"\end{tabular}}"]
        lines += [r"\caption{Continued.}" if low else caption, r"\end{table}"]
    return "\n".join(lines) + "\n"
