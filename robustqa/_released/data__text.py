import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from robustqa.data.text import _opening, read_text


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    yield io.StringIO(read_text(path), newline="")


def opening(file: TextIO) -> str:
    start = _opening(file.read())
    file.seek(0)
    return start
