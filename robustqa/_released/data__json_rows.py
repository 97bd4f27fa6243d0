from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from robustqa.data._columns import Columns
from robustqa.data._settings import USUAL
from robustqa.data.fields import Row, named
from robustqa.data.json_rows import _json_entries, _json_values


def json_rows(path: Path, file: TextIO) -> Iterator[Row]:
    for entry in _json_entries(path, _json_values(file.read()), Columns(USUAL)):
        yield entry.place, named(entry.columns) | entry.fields
