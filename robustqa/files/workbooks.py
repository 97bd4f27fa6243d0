"""The sheets of a workbook, with each cell as its author saw it."""

import io
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from robustqa.files import limits
from robustqa.files.cell_formats import formatted
from robustqa.files.column_names import Columns, Entry
from robustqa.files.fields import Malformed
from robustqa.files.table_rows import entries_under, is_question_header, no_header
from robustqa.files.text import check_size, damage_explained

_SHEET_ROWS = 2**20  # Excel's own limit


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data


class Sheet:
    """openpyxl reads a sheet row by row, but then tells neither its merged cells nor which blanks are formulas."""

    def __init__(self, path: Path, sheet: Any) -> None:
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

        self.path, self.sheet = path, sheet
        self.name, self.is_hidden = f"sheet {sheet.title!r}", sheet.sheet_state != "visible"
        self.merged = defaultdict(list)  # by the row in which a block starts: its first column and its last row
        self.unsaved = {}  # the names of the formulas with no saved value, by row and column
        sheet.reset_dimensions()  # some programs declare too few rows, and others a million empty ones
        with sheet._get_source() as source:
            for _, element in iterparse(source):
                tag = element.tag.rpartition("}")[2]
                if tag == "mergeCell":
                    column, top, _, bottom = range_boundaries(element.attrib["ref"])
                    self.merged[top].append((column - 1, bottom))
                elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
                    # A formula whose result is the empty text has the type `str`.
                    if not element.findtext("{*}v") and element.get("t") != "str":
                        self.unsaved[coordinate_to_tuple(element.attrib["r"])] = element.attrib["r"]
                elif tag == "row":
                    element.clear()

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """A merged cell counts for each of the rows that it spans."""
        spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
        with damage_explained(self.path, "workbook"):
            for number, row in enumerate(self.sheet.iter_rows(), 1):
                if number > _SHEET_ROWS:
                    raise ValueError(f"a sheet has more than {_SHEET_ROWS:,} rows")
                cells = [_shown(cell) for cell in row]
                for column, (bottom, text) in spanning.items():
                    if number <= bottom and any(cells):
                        cells += [""] * (column + 1 - len(cells))
                        cells[column] = text
                for column, bottom in self.merged.get(number, ()):
                    spanning[column] = bottom, cells[column] if column < len(cells) else ""
                yield number, cells

    def refuse_unsaved(self, header_row: int, header: list[str], columns: Columns) -> None:
        used = {key for key, *_ in columns.sources(header, columns.wanted).values()}
        for (row, column), name in self.unsaved.items():
            if row > header_row and used.intersection(header[column - 1 : column]):
                raise Malformed(
                    f"{self.name}, cell {name}: a formula has no saved value. "
                    "Open the workbook in a spreadsheet and save it, or write the value itself."
                )


def open_sheets(path: Path, data: bytes) -> list[Sheet]:
    from openpyxl import load_workbook

    with damage_explained(path, "workbook"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [Sheet(path, sheet) for sheet in book.worksheets]


def workbook_entries(sheets: list[Sheet], columns: Columns) -> Iterator[Entry]:
    """The questions of every visible sheet that has a header."""
    headless: dict[str, list[str]] = {}
    found = False
    for sheet in sheets:
        if sheet.is_hidden:
            columns.notes.append(f"{sheet.name}: left out, as it is hidden. To have it read, show it.")
            continue
        top, rows = [], sheet.rows()
        for number, cells in islice(rows, limits.MAX_TITLE_LINES + 1):
            if is_question_header(cells, columns):
                found = True
                sheet.refuse_unsaved(number, cells, columns)
                places = ((f"{sheet.name}, row {at}", row + [""] * (len(cells) - len(row))) for at, row in rows)
                yield from entries_under(cells, f"{sheet.name}, row {number}", places, columns)
                break
            top.append([cell for cell in cells if cell.strip()])
        else:
            if any(top):
                headless[sheet.name] = max(top, key=len)
    if headless and not found:
        name, cells = next(iter(headless.items()))
        raise Malformed(f"{name}: no table {no_header(cells)}")
    columns.notes += [
        f"{name}: left out, as it has no columns `question` and `context`. If it holds questions, add them."
        for name in headless
    ]


def _shown(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    if cell.value is None or isinstance(cell.value, bool):
        return "" if cell.value is None else str(cell.value)
    if isinstance(cell.value, str):
        return unescape(cell.value)  # a workbook spells a carriage return _x000D_
    return formatted(cell.value, cell.number_format)
