"""The one place where a user's bytes become text."""

import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet

from robustqa.errors import UserError, first_line
from robustqa.files import limits

log = logging.getLogger(__name__)

_CERTAIN = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"]  # the last three start with a byte-order mark
_ENCODINGS = [*_CERTAIN, "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030", "cp932", "cp949", "cp874"]
_NOT_TEXT = {
    rb"PK\x03\x04": "is a zip archive or an office file. Unpack an archive with prepare.py; save a table as CSV",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "is a tar archive. Unpack it with prepare.py",
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Office document. Save it as .xlsx, CSV or plain text",
    rb"PAR1\x15": "is a Parquet file, not text. Save it as CSV or plain text",
    rb"ARROW1\0|\xff{4}": "is an Arrow file, not text. Save it as CSV or plain text",
    rb"%PDF-": "is a PDF. Save its text as a plain file",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "is compressed, but not with gzip. Decompress it first",
    rb"\0{16}": "starts with nothing but zeros, so it was never filled. Download or write it again",
}
_NOT_DATA = {
    r"\Z": "is empty. Download or write it again",
    r"(?is)(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head)\b": (
        "is an HTML page, not data. Download the file itself (on GitHub, its Raw link)"
    ),
    r'(?s)\{.*?"features":\s*\{.*?"_type":': "only describes a saved dataset. Name the dataset's folder",
    r"version https://git-lfs": "is a Git LFS pointer, not data. Run `git lfs pull` in its repository",
}


def read_text(path: str | Path) -> str:
    """A file's text, whatever its compression and encoding, with its line ends untouched. `-` is standard input."""
    path = Path(path)
    with within_memory(path):
        return decoded(path, read_bytes(path))


def decoded(path: Path, data: bytes) -> str:
    for signature, problem in _NOT_TEXT.items():
        if re.match(signature, data):
            raise UserError(f"{path} {problem}.")

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not text, or is in an encoding that cannot be told. Save it as UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: a letter is cut off or damaged. Save it as UTF-8.") from None
    if encoding.lower() not in _CERTAIN:
        log.warning(f"{path} was read as {encoding}, which is not UTF-8. If letters look wrong, save it as UTF-8.")

    for pattern, problem in _NOT_DATA.items():
        if re.match(pattern, opening(text)):
            raise UserError(f"{path} {problem}.")
    return text


def opening(text: str) -> str:
    """The first few thousand characters after any blank space."""
    start = re.search(r"\S", text)
    return text[start.start() : start.start() + 4096] if start else ""


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed."""
    if str(path) == "-":
        data = _within_limit(path, sys.stdin.buffer)
    elif path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    elif not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    else:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            data = _within_limit(path, file)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _within_limit(path, gzip.GzipFile(fileobj=io.BytesIO(data)))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a cut-off or damaged gzip file ({first_line(error)}). Get it again.") from None
    if not data:
        raise UserError(f"{path} is empty. Download or write it again.")
    return data


def _within_limit(path: Path, stream: IO[bytes] | gzip.GzipFile) -> bytes:
    """A pipe or a gzip file does not tell its size beforehand."""
    content = io.BytesIO()
    while content.write(stream.read(2**20)):
        check_size(path, content.tell())
    return content.getvalue()


def check_size(path: Path, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise UserError(f"{path} holds more than {limits.gib(limits.MAX_FILE_BYTES)}, the limit. Cut it into parts.")


@contextmanager
def within_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UserError(f"{path} does not fit in the memory that is free. Cut it into parts.") from None


@contextmanager
def damage_explained(path: Path, kind: str) -> Iterator[None]:
    """On a damaged file, the libraries for workbooks and Parquet raise errors of almost any type."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(first_line(error).split())[:100]
        raise UserError(f"{path} is a cut-off or damaged {kind} ({cause}). Save or download it again.") from None
