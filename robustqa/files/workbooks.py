"""Rows out of a workbook, with each cell as its author saw it. openpyxl is imported only for such a file."""

import datetime
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from robustqa.files.fields import Columns, Malformed, Row
from robustqa.files.tables import MAX_TITLE_LINES, is_question_header, no_header, table_rows
from robustqa.files.text import check_size, damage_explained

_SHEET_ROWS = 2**20  # Excel's own limit
# The parts of a format such as `"$"#,##0.00` or `d mmmm yyyy`: literal text, digits, and the parts of a date.
_PART = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|AM/PM|General|[#0?][#0?,.]*|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_NUMBER = re.compile(r"(?P<currency>[$£€¥]?)(?P<digits>\d+([.,\u00a0\u202f]\d+)*)(?P<percent>\s?(%|per ?cent))?")
_DATE_CODES = {"yyyy": "Y", "yy": "y", "mmmm": "B", "mmm": "b", "mm": "m", "dddd": "A", "ddd": "a", "dd": "d"}
_DATE_CODES |= {"ss": "S", "am/pm": "p"}  # a format's codes, with strftime's letters for them
_DAYS = (
    *("d mmmm yyyy", "mmmm d, yyyy", "mmmm d yyyy", "d mmm yyyy", "mmm d, yyyy", "yyyy-mm-dd", "yyyy/mm/dd"),
    *("dd/mm/yyyy", "d/m/yyyy", "mm/dd/yyyy", "m/d/yyyy", "dd.mm.yyyy", "d.m.yyyy", "dd/mm/yy", "m/d/yy"),
)
_TIMES = ("h:mm:ss", "hh:mm:ss", "h:mm AM/PM", "h:mmAM/PM", "h:mm", "hh:mm", "h AM/PM", "hAM/PM")


def open_sheets(path: Path, data: bytes) -> list["Sheet"]:
    from openpyxl import load_workbook

    with damage_explained(path, "workbook"), warnings.catch_warnings(action="ignore"):  # it warns about styles
        check_size(path, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [Sheet(path, sheet) for sheet in book.worksheets]


def workbook_rows(sheets: list["Sheet"], columns: Columns) -> Iterator[Row]:
    """The questions of every visible sheet that has a header."""
    headless, found = [], False
    for sheet in sheets:
        if sheet.is_hidden:
            columns.notes.append(f"{sheet.name}: left out, as it is hidden. To have it read, show it.")
            continue
        top, rows = [], sheet.rows()
        for number, header in islice(rows, MAX_TITLE_LINES + 1):
            if is_question_header(header, columns):
                found = True
                sheet.refuse_unsaved(number, header, columns)
                places = ((f"{sheet.name}, row {at}", row + [""] * (len(header) - len(row))) for at, row in rows)
                yield from table_rows(header, f"{sheet.name}, row {number}", places, columns)
                break
            top.append([cell for cell in header if cell.strip()])
        else:
            if any(top):
                headless.append(f"{sheet.name}: no table {no_header(max(top, key=len))}")
                columns.notes.append(f"{sheet.name}: left out, as no header names `question` and `context`.")
    if headless and not found:
        raise Malformed(headless[0])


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
        from openpyxl.utils.escape import unescape

        def as_shown(value: Any, cell: Any) -> str:
            if value is None or isinstance(value, str | bool):
                return "" if value is None else unescape(str(value))  # a workbook spells a carriage return _x000D_
            return formatted(value, cell.number_format)

        spanning: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
        with damage_explained(self.path, "workbook"):
            for number, row in enumerate(self.sheet.iter_rows(), 1):
                if number > _SHEET_ROWS:
                    raise ValueError(f"a sheet has more than {_SHEET_ROWS:,} rows")
                cells = [as_shown(cell.value, cell) for cell in row]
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


class Formatted(str):
    """A cell's text as the spreadsheet shows it, which remembers the value behind it."""

    value: Any
    number_format: str

    def spellings(self, passage: str) -> Iterator[str]:
        """The text, and then other ways to write its value: a spreadsheet shows a typed `1 March 2024` as 1-Mar-24."""
        yield str(self)
        if isinstance(self.value, int | float):
            for match in _NUMBER.finditer(passage):
                if _means(match["digits"], self.value * (100 if match["percent"] else 1)):
                    yield match[0] if match["currency"] in self else match[0][1:]
        elif isinstance(self.value, datetime.time):
            exact = _TIMES[:2] if self.value.second else _TIMES[:6] if self.value.minute else _TIMES
            yield from (_date_text(self.value, form) for form in exact)
        elif isinstance(self.value, datetime.datetime):
            yield from (_date_text(self.value, form) for form in _DAYS)
            if "d" not in self.number_format.lower():
                yield from (_date_text(self.value, form) for form in ("mmmm yyyy", "mmm yyyy"))
            if "y" not in self.number_format.lower():
                yield from (_date_text(self.value, form) for form in ("d mmmm", "mmmm d", "d mmm", "mmm d"))


def formatted(value: Any, number_format: str) -> Formatted:
    # `mm-dd-yy` is openpyxl's name for the short date, which each computer shows in its own way.
    if isinstance(value, datetime.date) and number_format in ("mm-dd-yy", "General"):
        number_format = "yyyy-mm-dd"
    cell = Formatted((_number_text if isinstance(value, int | float) else _date_text)(value, number_format).strip())
    cell.value, cell.number_format = value, number_format
    return cell


def _means(digits: str, value: float) -> bool:
    """Whether the digits have this value, with either a point or a comma before the decimals."""
    for point, groups in ((".", ","), (",", ".")):
        whole, _, decimals = digits.partition(point)
        whole = re.sub(rf"[{groups}\s](?=\d{{3}}(?!\d))", "", whole)
        if (whole + decimals).isdecimal() and f"{float(f'{whole}.{decimals}'):.15g}" == f"{value:.15g}":
            return True
    return False


def _number_text(value: float, number_format: str) -> str:
    sections = number_format.split(";")  # for positive numbers, and perhaps for negative ones
    sign = "-" if value < 0 and len(sections) == 1 else ""
    parts = _PART.findall(sections[1] if value < 0 and len(sections) > 1 else sections[0])
    places = [at for at, part in enumerate(parts) if part[0] in "#0?" or part.lower() == "general"]
    number = Decimal(str(value) if isinstance(value, int) else f"{value:.15g}")
    if not places or {"E", "e", "/"} & set(parts):
        return f"{number:f}"  # a scientific number or a fraction is written out
    number = abs(number) * (100 if "%" in parts else 1)
    texts = [_literal(part) for part in parts]
    if len(places) == 1:
        texts[places[0]] = _digits(number, parts[places[0]])
    else:  # as in the telephone number 000-0000, which is filled from the right
        digits = f"{number:.0f}".zfill(sum(parts[at].count("0") for at in places))
        for at in reversed(places[1:]):
            digits, texts[at] = digits[: -len(parts[at])], digits[-len(parts[at]) :]
        texts[places[0]] = digits
    return sign + "".join(texts)


def _digits(number: Decimal, pattern: str) -> str:
    if pattern.lower() == "general":
        return f"{number:f}"
    before, _, after = pattern.rstrip(",").partition(".")
    number /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))  # each closing comma hides three digits
    with localcontext(rounding=ROUND_HALF_UP):
        whole, _, decimals = f"{number:{',' if ',' in before else ''}.{len(after)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(after.count("0"), "0")
    return whole.zfill(before.count("0")) + (f".{decimals}" if decimals else "")


def _date_text(value: Any, number_format: str) -> str:
    midnight = datetime.datetime(1900, 1, 1)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(midnight, value)
    elif isinstance(value, datetime.timedelta):
        value = midnight + value
    parts = _PART.findall(number_format.split(";")[0])
    codes = [part.lower() for part in parts]
    hour = int(f"{value:%I}" if "am/pm" in codes else f"{value:%H}")
    texts = {code: f"{value:%{letter}}" for code, letter in _DATE_CODES.items()}
    texts |= {code: str(int(texts[code * 2])) for code in "mds"} | {"h": str(hour), "hh": f"{hour:02}"}
    if "[h]" in codes or "[hh]" in codes:  # a duration, whose hours go past 24
        texts["[h]"] = texts["[hh]"] = str((value - midnight) // datetime.timedelta(hours=1))
    shown = []
    for at, (part, code) in enumerate(zip(parts, codes, strict=True)):
        # `m` is the minute beside hours or seconds, and the month elsewhere.
        if code in ("m", "mm") and ("h" in "".join(codes[max(at - 2, 0) : at]) or "ss" in codes[at : at + 3]):
            shown.append(str(value.minute).zfill(len(code)))
        else:
            shown.append(texts.get(code) or _literal(part))
    return "".join(shown)


def _literal(part: str) -> str:
    """What a part shows that holds no value. `_` and `*` only pad, and brackets hold a colour or a currency."""
    if part[0] == "[":
        return part[2:-1].partition("-")[0] if part.startswith("[$") else ""
    return "" if part[0] in "_*" else part.removeprefix("\\").strip('"')
