"""Questions out of CSV and TSV, as scripts and spreadsheets write them."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from robustqa.data._tables import HEADER_CHARS, Header, find_header, rows_under
from robustqa.data.fields import Malformed, Row, field_name, named, shown, spelling
from robustqa.data.text import opening

_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d+(?:\.\d*)?"""
_NUMPY = re.compile(rf"({_LITERAL})(\s+(?=['\"\d-]))?|array\(|,\s*dtype=[^)]{{1,20}}\)|\)", re.DOTALL)


def table_rows(file: TextIO) -> Iterator[Row]:
    header = _find_header(file)
    columns = named({cell: index for index, cell in enumerate(header.cells)})
    needed = max(columns["question"], columns["context"]) + 1
    width = max(index for index, cell in enumerate(header.cells) if cell.strip()) + 1
    quoted = header.separator != "\t" or _follows_quoting(file, header)
    for line, cells in _records(file, header, quoted):
        if cells == header.cells or not any(cell.strip() for cell in cells):
            continue
        if len(cells) < needed or any(cell.strip() for cell in cells[width:]):
            raise Malformed(
                f"line {line}: the header has {width} columns, and this row {len(cells)} ({shown(cells[0])}). "
                "Complete or remove the row; a cell that holds the separator or a line break needs double quotes."
            )
        fields: dict[str, Any] = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        if not fields["question"].strip() and not fields["context"].strip():
            raise Malformed(f"line {line}: the row has neither question nor context. Complete or remove it.")
        for name in ("answers", "answer_start", "text"):
            if name in fields:
                fields[name] = _cell_value(fields[name], fields["context"], line)
        for name in ("id", "qid", "variant_of"):
            if name in fields:
                fields[name] = fields[name].strip()
        yield f"line {line}", fields


def _find_header(file: TextIO) -> Header:
    first = opening(file).splitlines()[0].strip()
    lines = iter(lambda: file.readline(HEADER_CHARS), "")  # a file that is no table may be one huge line
    header = find_header(lines, lambda cells: {"question", "context"} <= set(map(field_name, cells)))
    if header is None:
        raise Malformed(
            f"at its start ({shown(first)}): neither JSON nor a table with the columns `question` and `context`. "
            "Give SQuAD JSON, JSON Lines, or CSV with such a header."
        )
    spelled = [spelling(cell) for cell in header.cells]
    for name in spelled:
        if spelled.count(name) > 1 and field_name(name) in ("question", "context", "id", "answers"):
            raise Malformed(f"line {header.line}: two columns are called `{name}`. Rename or remove one.")
    return header


def _records(file: TextIO, header: Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    # Only under a header such as "a, b" is a space after the separator no part of a passage.
    spaced = header.separator != "\t" and header.text.count(header.separator + " ") == len(header.cells) - 1
    file.seek(0)
    return rows_under(header, file, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE, skipinitialspace=spaced)


def _follows_quoting(file: TextIO, header: Header) -> bool:
    """Spreadsheets quote TSV as they do CSV. Scripts just join with tabs, and then a quote is a letter like others."""
    if all(len(cells) in (0, len(header.cells)) for _, cells in _records(file, header, False)):
        try:
            return all(len(cells) in (0, len(header.cells)) for _, cells in _records(file, header, True))
        except Malformed:
            return False
    return True


def _cell_value(cell: str, context: str, line: int) -> Any:
    """A cell's text, or the list or dictionary that JSON, Python or NumPy printed into it."""
    cell = cell.strip()
    if not re.match(r"""\{\s*['"]|\[\s*[-\d'"{\]]""", cell) or (cell in context and cell != "[]"):
        return cell
    try:
        return json.loads(cell, parse_float=str)
    except (ValueError, RecursionError):
        pass
    try:
        # NumPy prints ['a' 'b'], which Python would read as ['ab'].
        source = _NUMPY.sub(lambda match: (match[1] or "") + ("," if match[2] else ""), cell)
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Malformed(
            f"line {line}: the cell {shown(cell)} is a broken list of answers. Write it as JSON, or as plain text."
        ) from None
