"""Questions out of tables: CSV and TSV, as scripts and spreadsheets write them, and the sheets of a workbook."""

import ast
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from robustqa.files.cell_formats import Formatted
from robustqa.files.column_names import Columns, Entry, listed
from robustqa.files.fields import Malformed, field_name, refuse_words, shown, spelling
from robustqa.files.tables import HEADER_CHARS, SEPARATORS, Header, find_header, lines_of, rows_under
from robustqa.files.text import opening

_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d+(?:\.\d*)?"""
_SPACED_ITEM = re.compile(rf"({_LITERAL})(\s+(?=['\"\d-]))?", re.DOTALL)
_PRINTED_VALUE = re.compile(r"""\{\s*['"]|\[\s*([-\d'"{\]]|[\[(]\d|np\.)|array\(\[|np\.\w+\(""")
_WORD_LIST = re.compile(r"""\[(['"]\S+['"],?\s+)++['"]\S+['"]\]""")


def table_entries(text: str, columns: Columns) -> Iterator[Entry]:
    header = find_header(lines_of(text[: 60 * HEADER_CHARS]), lambda cells: is_question_header(cells, columns))
    if header is None:
        first = opening(text).splitlines()[0]
        cells = max((next(csv.reader([first], delimiter=separator)) for separator in SEPARATORS), key=len)
        raise Malformed(f"at its start: neither JSON nor a table {no_header(cells)}")
    quoted = header.separator != "\t" or _follows_quoting(text, header)
    rows = _without_stray_quotes(_records(text, header, quoted), header, columns)
    return entries_under(header.cells, f"line {header.line}", rows, columns)


def is_question_header(cells: list[str], columns: Columns) -> bool:
    found = columns.sources(cells, columns.wanted)
    return "question" in found and ("context" in found or "document" in found)


def no_header(cells: list[str]) -> str:
    """The end of the refusal of a table whose first row has these cells."""
    documents = " If a column names files, give their folder as --documents."
    return (
        f"with the columns `question` and `context`, only {listed(cells)}. "
        "Say which is which with --fields question=COLUMN,context=COLUMN,answer=COLUMN."
    ) + (documents if "document" in map(field_name, cells) else "")


def entries_under(
    header: list[str], header_place: str, rows: Iterable[tuple[str, list[str]]], columns: Columns
) -> Iterator[Entry]:
    names = _column_names(header, header_place)
    sources = columns.sources(names, columns.wanted)
    texts = [name for name in ("question", "context", "document") if name in sources]
    needed, width = max(names.index(sources[name][0]) for name in texts[:2]) + 1, len(names)
    short = []
    for place, cells in rows:
        if cells == header or not any(cell.strip() for cell in cells):
            continue
        if len(cells) < needed or any(cell.strip() for cell in cells[width:]):
            raise Malformed(
                f"{place}: the header has {width} columns, and this row {len(cells)} ({shown(cells[0])}). Complete or "
                "remove the row, and name every column. A cell that holds the separator or a line break needs quotes."
            )
        if len(cells) < width:
            short.append(place)
        record = dict(zip(names, cells[:width] + [""] * (width - len(cells)), strict=True))
        # A path such as `label.text` leads into a cell that holds JSON.
        opened = {key: _cell_value(record[key], "", place) for key, *below in sources.values() if below}
        fields, spare = columns.read(record | opened, columns.wanted)
        if not any(str(fields[name] or "").strip() for name in texts):
            raise Malformed(f"{place}: the row has neither question nor context. Complete or remove it.")
        context = str(fields.get("context", ""))
        if _WORD_LIST.fullmatch(context):
            refuse_words(place)
        for name, cell in fields.items():
            if isinstance(cell, str) and name in ("answers", "answer_start", "answer_end", "detected_answers"):
                fields[name] = _cell_value(cell, context, place)
            elif isinstance(cell, str) and name not in texts:
                fields[name] = cell.strip()
        columns.leave_out(record, spare, place)
        yield Entry(place, fields, record)
    if short:
        columns.notes.append(
            f"{short[0]}: the row has fewer cells than the header ({len(short):,} such in all), so its last columns "
            "were read as blank. Check that no cell is missing."
        )


def _column_names(header: list[str], place: str) -> list[str]:
    """A name of its own for each column, up to the last that has a heading."""
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    names: dict[str, None] = {}
    spelled = set()
    for number, cell in enumerate(header[:width], 1):
        if spelling(cell) in spelled and field_name(cell) in ("question", "context", "id", "answers"):
            raise Malformed(f"{place}: two columns are called `{spelling(cell)}`. Rename or remove one.")
        spelled.add(spelling(cell))
        name = cell if cell.strip() else f"column {number}"
        while name in names:
            name = f"{name} {number}"
        names[name] = None
    return list(names)


def _records(text: str, header: Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    # Only under a header such as "a, b" is a space after the separator no part of a passage.
    spaced = header.separator != "\t" and header.text.count(header.separator + " ") == len(header.cells) - 1
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return rows_under(header, lines_of(text), quoting=quoting, skipinitialspace=spaced)


def _follows_quoting(text: str, header: Header) -> bool:
    """Spreadsheets quote TSV as they do CSV. Scripts just join with tabs, and then a quote is a letter like others."""
    widths = Counter(len(cells) for _, cells in _records(text, header, False))
    if not set(widths) <= {0, len(header.cells)}:
        return True
    try:  # every line is a whole row, so quotes that join lines or cells were not meant as such
        return Counter(len(cells) for _, cells in _records(text, header, True)) == widths
    except Malformed:
        return False


def _without_stray_quotes(
    rows: Iterable[tuple[int, list[str]]], header: Header, columns: Columns
) -> Iterator[tuple[str, list[str]]]:
    """Each row with its place. A cell whose lines are whole rows was opened by a quote that belongs to its text."""
    asks = header.cells.index(columns.sources(header.cells, columns.wanted)["question"][0])
    separator = re.compile(re.escape(header.separator) + "(?! )")  # in prose, a space follows a comma
    for line, cells in rows:
        if len(lines := header.separator.join(cells).split("\n")) > 1:
            whole = [row for row in map(separator.split, lines) if len(row) == len(header.cells)]
            if sum(row[asks].rstrip().endswith(("?", "\uff1f")) for row in whole) >= max(2, len(lines) / 2):
                raise Malformed(
                    f"line {line}: a quote is not closed on its line, so it takes in the next rows. "
                    'Put the cell in quotes, and write each " inside it twice.'
                )
        yield f"line {line}", cells


def _cell_value(cell: str, context: str, place: str) -> Any:
    """A cell's text, or the list or dictionary that JSON, Python or NumPy printed into it."""
    if isinstance(cell, Formatted):
        return cell
    cell = cell.strip()
    if not _PRINTED_VALUE.match(cell) or (cell in context and cell != "[]"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=str)
    try:
        # NumPy prints ['a' 'b'], which Python would read as ['ab'].
        source = _SPACED_ITEM.sub(lambda match: match[1] + ("," if match[2] else ""), cell)
        with warnings.catch_warnings(action="ignore"):
            return _printed(ast.parse(source, mode="eval").body)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Malformed(
            f"{place}: the cell {shown(cell)} is a broken list of answers. Write it as JSON, or as plain text."
        ) from None


def _printed(node: Any) -> Any:
    """The value that Python printed. Nothing is run: `array([29])` and `np.int64(29)` stand for their argument."""
    if isinstance(node, ast.Call) and node.args:
        return _printed(node.args[0])
    if isinstance(node, ast.List | ast.Tuple):
        return [_printed(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_printed(key): _printed(item) for key, item in zip(node.keys, node.values, strict=True)}
    return ast.literal_eval(node)
