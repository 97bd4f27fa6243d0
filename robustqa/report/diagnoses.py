"""The file beside the results page in which the student diagnoses each sampled error. No diagnosis is ever dropped."""

import logging
import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from robustqa.catalogue.formats import csv_text, inert
from robustqa.errors import UserError
from robustqa.files.fields import Malformed
from robustqa.files.tables import find_header, lines_of, rows_under
from robustqa.files.text import read_text
from robustqa.report.mistakes import Grade
from robustqa.storage import write_text

log = logging.getLogger(__name__)

FILE = "diagnoses.csv"
COLUMNS = ["Key", "Dataset", "Question", "Answer", "Prediction", "Diagnosis"]
_KEY = re.compile(r"error-[0-9a-f]{8}")


def update_diagnoses(path: Path, mistakes: Iterable[Grade]) -> tuple[dict[str, str], list[str]]:
    """Add a row for each error that has none. Gives the diagnoses by key, and a remark on each row that was unreadable.

    A file with such a row is left as it is, since writing it again would lose that row.
    """
    try:
        header, rows, faults = _read(path) if path.exists() else (COLUMNS, [], [])
    except UserError as error:
        header, rows, faults = COLUMNS, [], [str(error).replace(f"{path.parent}{os.sep}", "")]
    remarks = [f"Part of {path.name} is not shown, and the file is left as it is: {fault}" for fault in faults]
    for remark in remarks:
        log.warning(remark)
    key, diagnosis = header.index("Key"), header.index("Diagnosis")
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    found: dict[str, str] = {}
    for row in rows:  # a row that was copied has a second diagnosis
        if name := row[key].strip():
            found[name] = f"{found.get(name, '')} {row[diagnosis].strip()}".strip()
    if faults:
        return found, remarks
    added = []
    for mistake in mistakes:
        if mistake.key not in found:
            found[mistake.key] = ""
            texts = [mistake.key, mistake.example.dataset, mistake.example.question, mistake.wanted]
            cells = dict(zip(COLUMNS, map(inert, [*texts, mistake.text, ""]), strict=True))
            added.append([cells.get(name, "") for name in header])
    if added:
        # A spreadsheet may have dropped our apostrophes. The student's own columns stay as they were typed.
        ours = [name in COLUMNS[:-1] for name in header]
        kept = [[inert(cell) if at < len(ours) and ours[at] else cell for at, cell in enumerate(row)] for row in rows]
        write_text(path, csv_text([header, *kept, *added]))
    return found, []


def _read(path: Path) -> tuple[list[str], list[list[str]], list[str]]:
    """The columns' names, the rows, and what is wrong with each row that is left out."""
    lines = list(lines_of(read_text(path)))
    header = find_header(lines[:1], lambda cells: {"Key", "Diagnosis"} <= set(map(_column, cells)))
    if header is None:
        raise UserError("its first line must name the columns Key and Diagnosis.")
    names = list(map(_column, header.cells))
    while not names[-1]:  # a spreadsheet adds these above the rest of a diagnosis that was cut at a comma
        names = names[:-1]
    # Each line that starts with a key starts a row, so one open quote cannot take in the rest of the file.
    starts = [at for at, line in enumerate(lines) if at == 1 or (at and _KEY.match(line.lstrip('" ')))]
    rows, faults = [], []
    for start, end in pairwise([*starts, len(lines)]):
        try:
            for line, cells in rows_under(header._replace(line=start), lines[:end]):
                rows.append(_whole(cells, line, names, header.separator))
        except Malformed as error:
            faults.append(str(error))
    return names, rows, faults


def _column(name: str) -> str:
    """Ours are known in any case. The student's own stay as they were typed."""
    return ours if (ours := name.strip().capitalize()) in COLUMNS else name


def _whole(cells: list[str], line: int, names: list[str], separator: str) -> list[str]:
    """A row as its writer meant it, although a text editor puts no quotes around what is typed."""
    if any(re.search(rf"(?s)[\r\n].*{_KEY.pattern}{re.escape(separator)}", cell) for cell in cells):
        raise Malformed(f"line {line}: a quote is not closed on its line, so it takes in the next row. Close it.")
    if "".join(cells).strip() and len(cells) <= names.index("Diagnosis") and not any(map(_KEY.search, cells)):
        raise Malformed(f"line {line} is not a row. If a diagnosis goes on there, put all of it in quotes.")
    while len(cells) > len(names) and not cells[-1]:
        cells = cells[:-1]
    if len(cells) <= len(names):
        return cells
    if names[-1] != "Diagnosis":
        raise Malformed(f"line {line} has more cells than the header. Put quotes around text that holds `{separator}`.")
    return [*cells[: len(names) - 1], separator.join(cells[len(names) - 1 :])]
