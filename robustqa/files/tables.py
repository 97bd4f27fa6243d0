"""Tables as spreadsheets save them: with any of four separators, and perhaps a title above the header."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from robustqa.files import limits
from robustqa.files.fields import Malformed

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
HEADER_CHARS = 10_000


class Header(NamedTuple):
    line: int  # counted from 1
    text: str
    separator: str
    cells: list[str]


def lines_of(text: str) -> Iterator[str]:
    """Each line with its end, as a file gives them. str.splitlines would also break at a form feed in a cell."""
    return (line[0] for line in re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text))


def find_header(lines: Iterable[str], is_header: Callable[[list[str]], bool]) -> Header | None:
    """The header tells the separator. csv.Sniffer would guess it from the rows, which are full of punctuation."""
    for number, line in enumerate(islice(lines, limits.MAX_TITLE_LINES + 1), 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:HEADER_CHARS]], delimiter=separator, skipinitialspace=True), [])
            if is_header(cells):
                return Header(number, line.rstrip("\r\n"), separator, cells)
        if len(line) >= HEADER_CHARS:  # no title is that long
            break
    return None


def _cause_and_remedy(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over {limits.MAX_PASSAGE_CHARS:,} characters, the limit. Cut it, or close its quote."
    if "end of data" in str(error):
        return "a quote is never closed, so the file may be cut off. Close it, or write the file again."
    return 'text follows a closing quote. Inside a quoted cell, write each " twice.'


def rows_under(
    header: Header, lines: Iterable[str], explain: Callable[[csv.Error], str] = _cause_and_remedy, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts. `lines` are the whole file's, and `dialect` is for csv.reader."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_PASSAGE_CHARS))
    reader = csv.reader(islice(lines, header.line, None), delimiter=header.separator, strict=True, **dialect)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"line {line}: {explain(error)}") from None
