"""The one place where a user's bytes become text."""

import gzip
import io
import logging
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from robustqa.data import limits
from robustqa.errors import UserError, first_line

log = logging.getLogger(__name__)

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_CHUNK = 2**16
_STRETCH = 64 * 2**20  # bytes in one passage or line: far past the limit, in any encoding and with any escapes
_LONE_QUOTE = re.compile(rb'"(?<=[^\\"]")[^"]')  # not one that JSON or CSV has escaped
_NOT_TEXT = {
    rb"PK\x03\x04": "is a zip archive or an office file. Unpack an archive with prepare.py; save a table as CSV",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "is a tar archive. Unpack it with prepare.py",
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Office document. Save it as .xlsx, CSV or plain text",
    rb"PAR1\x15": "is a Parquet file, not text. Save it as CSV or plain text",
    rb"ARROW1\0|\xff{4}": "is an Arrow file. Export it with Dataset.to_parquet or Dataset.to_json",
    rb"%PDF-": "is a PDF. Save its text as a plain file",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "is compressed, but not with gzip. Decompress it first",
    rb"\0{16}": "starts with nothing but zeros, so it was never filled. Download or write it again",
}
_NOT_DATA = {
    r"\Z": "is empty. Download or write it again",
    r"(?is)(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head)\b": (
        "is an HTML page, not data. Download the file itself (on GitHub, its Raw link)"
    ),
    r"version https://git-lfs": "is a Git LFS pointer, not data. Run `git lfs pull` in its repository",
}


def read_text(path: Path) -> str:
    """A file's text, whatever its compression and encoding, with its line ends untouched. `-` is standard input."""
    with _within_memory(path):
        return _as_text(path, _read_bytes(path))


def _as_text(path: Path, data: bytes) -> str:
    for signature, problem in _NOT_TEXT.items():
        if re.match(signature, data):
            raise UserError(f"{path} {problem}.")

    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if best is None:
        raise UserError(f"{path} is not text, or is in an encoding that cannot be told. Save it as UTF-8.")
    if best.encoding != "utf_8" and not best.bom:
        log.warning(
            f"{path} was read as {best.encoding.replace('cp', 'windows-')}, which is not UTF-8. "
            "If letters look wrong, save it as UTF-8 with a byte-order mark."
        )
    text = str(best)

    for pattern, problem in _NOT_DATA.items():
        if re.match(pattern, _opening(text)):
            raise UserError(f"{path} {problem}.")
    return text


def _opening(text: str) -> str:
    """The first few thousand characters after any blank space."""
    start = re.search(r"\S", text)
    return text[start.start() : start.start() + 4096] if start else ""


def _read_bytes(path: Path) -> bytes:
    """A file's content, decompressed. It is checked against the limits before any of it is kept."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if str(path) != "-":
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        _check_size(path, path.stat().st_size)
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(b"".join(_checked_chunks(path, opened)))
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        return _decompressed(path, file) if zipped else _whole(file, sum(map(len, _checked_chunks(path, file))))


def _whole(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    return file.read(size)


def _decompressed(path: Path, zipped: IO[bytes]) -> bytes:
    # A gzip file ends with its size. A cut-off one ends with anything, so that is believed only of a large one.
    zipped.seek(max(zipped.seek(0, io.SEEK_END) - 4, 0))
    declared, size = int.from_bytes(zipped.read(), "little"), 0
    zipped.seek(0)
    file = cast(IO[bytes], gzip.GzipFile(fileobj=zipped))
    try:
        for chunk in _checked_chunks(path, file):
            size += len(chunk)
            if declared > limits.MAX_FILE_BYTES and size > limits.MAX_FILE_BYTES // 8:
                raise UserError(
                    f"{path} holds more than {limits.gib(limits.MAX_FILE_BYTES)}, the limit, or is cut off. "
                    "Cut it into parts, or get it again."
                )
        return _whole(file, size)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a cut-off or damaged gzip file ({first_line(error)}). Get it again.") from None


def _checked_chunks(path: Path, file: IO[bytes], markup: bool = False) -> Iterator[bytes]:
    """Stop at a file that is too large, or at a passage that never ends. In `markup`, only a tag ends one."""
    size = stretch = 0
    quoted = False
    while chunk := file.read(_CHUNK):
        if markup:
            has_end = b"<" in chunk
        else:
            in_cell = quoted or chunk.startswith(b'"')  # the second may be half of a doubled quote
            has_end = (not in_cell and (b"\n" in chunk or b"\r" in chunk)) or bool(_LONE_QUOTE.search(chunk))
            quoted ^= chunk.count(b'"') % 2 == 1
        size, stretch = size + len(chunk), 0 if has_end else stretch + len(chunk)
        _check_size(path, size)
        _check_stretch(path, stretch)
        yield chunk


def _check_size(path: Path, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise UserError(f"{path} holds more than {limits.gib(limits.MAX_FILE_BYTES)}, the limit. Cut it into parts.")


def _check_stretch(path: Path, size: int) -> None:
    if size > _STRETCH:
        raise UserError(
            f"{path} has a passage or line of over {limits.MAX_PASSAGE_CHARS:,} characters, the limit. "
            "Cut it into parts."
        )


@contextmanager
def _within_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UserError(
            f"{path} does not fit in the memory that is free. Cut it into parts; the limit for one passage is "
            f"{limits.MAX_PASSAGE_CHARS:,} characters."
        ) from None
