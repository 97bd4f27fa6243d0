"""Workbooks and Parquet, through their libraries. Each is imported only for a file of its kind."""

import datetime
import io
import json
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from robustqa.data import limits
from robustqa.data._columns import Columns, Entry
from robustqa.data.fields import Malformed
from robustqa.data.json_rows import DECODER
from robustqa.data.table_rows import entries_under, is_question_header, no_header
from robustqa.data.text import check_size
from robustqa.errors import UserError, first_line

_SHEET_ROWS = 2**20  # Excel's own limit


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in data


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1\x15")


@contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    """On a damaged file, these libraries raise errors of almost any type."""
    try:
        yield
    except (UserError, Malformed, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(first_line(error).split())[:100]
        raise UserError(f"{path} is a cut-off or damaged {kind} ({cause}). Save or download it again.") from None


def parquet_values(path: Path, data: bytes) -> Iterator[tuple[str, Any]]:
    """Each row, as it would be read from JSON Lines."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with _explained(path, "Parquet file"):
        file = ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        parts = [group.column(index) for group in groups for index in range(group.num_columns)]
        check_size(path, sum(part.total_uncompressed_size for part in parts))
        rows = (row for batch in file.iter_batches(64, use_threads=False) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"row {number}", DECODER.decode(json.dumps(row, ensure_ascii=False, default=_as_cell))


def workbook_entries(path: Path, data: bytes, columns: Columns) -> Iterator[Entry]:
    """The questions of every visible sheet that has a header."""
    headless: dict[str, list[str]] = {}
    found = False
    for name, rows in _sheets(path, data, columns):
        top = []
        for number, cells in islice(rows, limits.MAX_TITLE_LINES + 1):
            if is_question_header(cells, columns):
                found = True
                places = ((f"{name}, row {at}", row + [""] * (len(cells) - len(row))) for at, row in rows)
                yield from entries_under(cells, f"{name}, row {number}", places, columns)
                break
            top.append([cell for cell in cells if cell.strip()])
        else:
            if any(top):
                headless[name] = max(top, key=len)
    if headless and not found:
        name, cells = next(iter(headless.items()))
        raise Malformed(f"{name}: no table {no_header(cells)}")
    columns.notes += [
        f"{name}: left out, as it has no columns `question` and `context`. If it holds questions, add them."
        for name in headless
    ]


def _sheets(path: Path, data: bytes, columns: Columns) -> Iterator[tuple[str, Iterator[tuple[int, list[str]]]]]:
    from openpyxl import load_workbook

    with _explained(path, "workbook"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            sheets = load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
    for sheet in sheets:
        if sheet.sheet_state != "visible":
            columns.notes.append(f"sheet {sheet.title!r}: left out, as it is hidden. To have it read, show it.")
            continue
        sheet.reset_dimensions()  # some programs declare too few rows, and others a million empty ones
        yield f"sheet {sheet.title!r}", _rows(path, sheet.iter_rows(values_only=True))


def _rows(path: Path, rows: Iterable[Iterable[Any]]) -> Iterator[tuple[int, list[str]]]:
    with _explained(path, "workbook"):
        for number, row in enumerate(rows, 1):
            if number > _SHEET_ROWS:
                raise ValueError(f"a sheet has more than {_SHEET_ROWS:,} rows")
            yield number, [_as_cell(value) for value in row]


def _as_cell(value: object) -> str:
    """A value as text: 1952 and not 1952.0, and a day without its midnight."""
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value)  # a workbook spells a carriage return _x000D_
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
