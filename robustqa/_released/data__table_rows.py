from collections.abc import Iterator
from typing import TextIO

from robustqa.data._columns import Columns
from robustqa.data._settings import USUAL
from robustqa.data.fields import Row, named
from robustqa.data.table_rows import _table_entries


def table_rows(file: TextIO) -> Iterator[Row]:
    for entry in _table_entries(file.read(), Columns(USUAL)):
        yield entry.place, named(entry.columns) | entry.fields
