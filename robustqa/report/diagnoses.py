"""The file beside the results page in which the student diagnoses each sampled error. No diagnosis is ever dropped."""

import io
import logging
from collections.abc import Iterable
from pathlib import Path

from robustqa.data._tables import find_header, rows_under
from robustqa.data.fields import Malformed
from robustqa.data.text import read_text
from robustqa.errors import UserError
from robustqa.report.mistakes import Mistake
from robustqa.report.tables import csv_text, inert
from robustqa.storage import write_text

log = logging.getLogger(__name__)

FILE = "diagnoses.csv"
COLUMNS = ["Key", "Dataset", "Question", "Answer", "Prediction", "Diagnosis"]


def update_diagnoses(path: Path, mistakes: Iterable[Mistake]) -> dict[str, str]:
    """Add a row for each error that has none, and give the diagnoses by key."""
    try:
        header, *rows = _read(path) if path.exists() else [COLUMNS]
    except (UserError, Malformed) as error:
        log.warning(f"{path} is left as it is, and its diagnoses are not shown: {error}")
        return {}
    key, diagnosis = header.index("Key"), header.index("Diagnosis")
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    found = {row[key]: row[diagnosis] for row in rows}
    added = []
    for mistake in mistakes:
        if mistake.key not in found:
            found[mistake.key] = ""
            texts = [mistake.key, mistake.example.dataset, mistake.example.question, mistake.gold]
            cells = dict(zip(COLUMNS, map(inert, [*texts, mistake.prediction.text, ""]), strict=True))
            added.append([cells.get(name, "") for name in header])
    if added:
        # A spreadsheet may have dropped our apostrophes. The student's own columns stay as they were typed.
        ours = [name in COLUMNS[:-1] for name in header]
        kept = [[inert(cell) if at < len(ours) and ours[at] else cell for at, cell in enumerate(row)] for row in rows]
        write_text(path, csv_text([header, *kept, *added]))
    return found


def _read(path: Path) -> list[list[str]]:
    lines = io.StringIO(read_text(path), newline="").readlines()
    header = find_header(lines[:1], lambda cells: {"Key", "Diagnosis"} <= set(cells))
    if header is None:
        raise UserError("its first line must name the columns Key and Diagnosis.")
    return [header.cells, *(cells for _, cells in rows_under(header, lines))]
