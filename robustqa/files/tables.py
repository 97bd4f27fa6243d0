"""Rows out of tables: CSV and TSV, as scripts and spreadsheets write them, and the cells of a workbook's sheet."""

import ast
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from robustqa.files.fields import MAX_CHARS, Columns, Malformed, Row, field_name, listed, shown, spelling
from robustqa.files.text import opening

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
MAX_TITLE_LINES = 50  # above a table's header
_HEADER_CHARS = 10_000
_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d+(?:\.\d*)?"""
# What NumPy adds to Python's way of printing: `array(`, `np.int64(`, a dtype, and spaces in place of commas.
_NUMPY = re.compile(rf"(?:array|np\.\w+)(?=\()|,\s*dtype=[^()]*(?:\(\))?|({_LITERAL})(\s+(?=['\"\d-]))?", re.DOTALL)
_PRINTED_VALUE = re.compile(r"""\{\s*['"]|\[\s*([-\d'"{\]]|[\[(]\d|np\.)|array\(\[|np\.\w+\(""")
_WORD_LIST = re.compile(r"""\[(['"]\S+['"],?\s+)++['"]\S+['"]\]""")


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
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:_HEADER_CHARS]], delimiter=separator, skipinitialspace=True), [])
            if is_header(cells):
                return Header(number, line.rstrip("\r\n"), separator, cells)
        if len(line) >= _HEADER_CHARS:  # no title is that long
            break
    return None


def _cause_and_remedy(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over {MAX_CHARS['context']:,} characters, the limit. Cut it, or close its quote."
    if "end of data" in str(error):
        return "a quote is never closed, so the file may be cut off. Close it, or write the file again."
    return 'text follows a closing quote. Inside a quoted cell, write each " twice.'


def rows_under(
    header: Header, lines: Iterable[str], explain: Callable[[csv.Error], str] = _cause_and_remedy, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts. `lines` are the whole file's, and `dialect` is for csv.reader."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_CHARS["context"]))
    reader = csv.reader(islice(lines, header.line, None), delimiter=header.separator, strict=True, **dialect)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise Malformed(f"line {line}: {explain(error)}") from None


def csv_rows(text: str, columns: Columns) -> Iterator[Row]:
    header = find_header(lines_of(text), lambda cells: is_question_header(cells, columns))
    if header is None:
        first = opening(text).splitlines()[0]
        cells = max((next(csv.reader([first], delimiter=separator)) for separator in SEPARATORS), key=len)
        raise Malformed(f"at its start: neither JSON nor a table {no_header(cells)}")
    return table_rows(header.cells, f"line {header.line}", _cells(text, header, columns), columns)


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


def _cells(text: str, header: Header, columns: Columns) -> Iterator[tuple[str, list[str]]]:
    """Each row with its place. A cell whose lines are whole rows was opened by a quote that belongs to its text."""
    if header.separator == "\t":
        dialect = {"quoting": _quoting_between_tabs(text, header)}
    else:  # only under a header such as "a, b" is a space after the separator no part of a passage
        dialect = {"skipinitialspace": header.text.count(header.separator + " ") == len(header.cells) - 1}
    asks = header.cells.index(columns.sources(header.cells, columns.wanted)["question"][0])
    separator = re.compile(re.escape(header.separator) + "(?! )")  # in prose, a space follows a comma
    for line, cells in rows_under(header, lines_of(text), _cause_and_remedy, **dialect):
        if len(lines := header.separator.join(cells).split("\n")) > 1:
            whole = [row for row in map(separator.split, lines) if len(row) == len(header.cells)]
            if sum(row[asks].rstrip().endswith(("?", "\uff1f")) for row in whole) >= max(2, len(lines) / 2):
                raise Malformed(
                    f"line {line}: a quote is not closed on its line, so it takes in the next rows. "
                    'Put the cell in quotes, and write each " inside it twice.'
                )
        yield f"line {line}", cells


def _quoting_between_tabs(text: str, header: Header) -> int:
    """Spreadsheets quote TSV as they do CSV. Scripts just join with tabs, and then a quote is a letter like others."""

    def widths(quoting: int) -> Counter[int]:
        return Counter(len(cells) for _, cells in rows_under(header, lines_of(text), quoting=quoting))

    unquoted = widths(csv.QUOTE_NONE)
    with suppress(Malformed):  # if every line is a whole row, quotes that join lines or cells were not meant as such
        if set(unquoted) - {0, len(header.cells)} or widths(csv.QUOTE_MINIMAL) == unquoted:
            return csv.QUOTE_MINIMAL
    return csv.QUOTE_NONE


def table_rows(header: list[str], at: str, rows: Iterable[tuple[str, list[str]]], columns: Columns) -> Iterator[Row]:
    """The questions under a `header`, which stands `at` some place. Each of the `rows` is its place and its cells."""
    names = _column_names(header, at)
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
        record = dict(zip(names, cells + [""] * (width - len(cells)), strict=False))
        # A path such as `label.text` leads into a cell that holds JSON.
        opened = {key: _cell_value(record[key], "", place) for key, *below in sources.values() if below}
        fields, rest = columns.read(record | opened, sources, columns.wanted)
        if not any(str(fields[name] or "").strip() for name in texts):
            raise Malformed(f"{place}: the row has neither question nor context. Complete or remove it.")
        if _WORD_LIST.fullmatch(context := str(fields.get("context", ""))):
            fields["context"] = context.split()  # which the reader refuses, as it does any list of words
        for name, cell in fields.items():
            if type(cell) is str and name not in texts:  # a workbook's number is left with its value
                fields[name] = _cell_value(cell, context, place) if "answer" in name else cell.strip()
        columns.leave_out(rest, place)
        yield Row(place, fields, record)
    if short:
        columns.notes.append(
            f"{short[0]}: the row has fewer cells than the header ({len(short):,} such in all), so its last columns "
            "were read as blank. Check that no cell is missing."
        )


def _column_names(header: list[str], place: str) -> list[str]:
    """A name of its own for each column, up to the last that has a heading."""
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    for name, count in Counter(map(spelling, header)).items():
        if count > 1 and field_name(name) in ("question", "context", "id", "answers"):
            raise Malformed(f"{place}: two columns are called `{name}`. Rename or remove one.")
    names: dict[str, None] = {}
    for number, cell in enumerate(header[:width], 1):
        name = cell if cell.strip() else f"column {number}"
        while name in names:
            name = f"{name} {number}"
        names[name] = None
    return list(names)


def _cell_value(cell: str, context: str, place: str) -> Any:
    """A cell's text, or the list or dictionary that JSON, Python or NumPy printed into it."""
    cell = cell.strip()
    if not _PRINTED_VALUE.match(cell) or (cell in context and cell != "[]"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=str)
    source = _NUMPY.sub(lambda match: (match[1] or "") + ("," if match[2] else ""), cell)
    try:
        with warnings.catch_warnings(action="ignore"):  # about odd escapes
            return json.loads(json.dumps(ast.literal_eval(source)))  # so that a tuple becomes a list
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise Malformed(f"{place}: the cell {shown(cell)} is a broken list. Write it as JSON or plain text.") from None
