"""The one place where a user's bytes become text."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO, cast

from robustqa.data import limits
from robustqa.errors import UserError, first_line

log = logging.getLogger(__name__)

_CHUNK = 2**20
_BOMS = {  # UTF-32 first: its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    rb"PK\x03\x04": "is a zip archive or a workbook. Unpack an archive with prepare.py; save a workbook as CSV",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "is a tar archive. Unpack it with prepare.py",
    rb"\xd0\xcf\x11\xe0": "is an Office document. Save it as CSV or plain text",
    rb"PAR1\x15|ARROW1\0|\xff{4}": "is a Parquet or Arrow file. Export it as JSON Lines, with Dataset.to_json",
    rb"%PDF-": "is a PDF. Save its text as a plain file",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": "is compressed, but not with gzip. Decompress it first",
}
_NOT_DATA = {
    r"(?is)(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head)\b": (
        "is an HTML page, not data. Download the file itself (on GitHub, its Raw link)"
    ),
    r"version https://git-lfs": "is a Git LFS pointer, not data. Run `git lfs pull` in its repository",
}


def read_text(path: Path) -> str:
    """A file's text, whatever its compression and encoding, with its line ends untouched."""
    with open_text(path) as file:
        return file.read()


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Like `read_text`, as a seekable stream, so that a large file need not be held in memory."""
    with _open_bytes(path) as binary:
        try:
            encoding = _encoding(path, binary)
            binary.seek(0)
            with io.TextIOWrapper(binary, encoding, newline="") as file:
                _check_content(path, file)
                yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a cut-off or damaged gzip file ({first_line(error)}). Get it again.") from None
        except UnicodeDecodeError as error:
            raise UserError(
                f"{path} is cut off or mixes encodings: not all of it is {error.encoding}. Save it again as UTF-8."
            ) from None


def opening(file: TextIO) -> str:
    """The first few thousand characters after any blank space. The stream is left at its start."""
    start = ""
    while len(start) < 4096 and (chunk := file.read(4096)):
        start = (start + chunk).lstrip()
    file.seek(0)
    return start


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    _check_size(path, path.stat().st_size)
    with path.open("rb") as opened:
        file: IO[bytes] = opened if opened.seekable() else io.BytesIO(opened.read(limits.MAX_FILE_BYTES + 1))
        zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file


def _check_size(path: Path, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise UserError(f"{path} holds more than {limits.gib(limits.MAX_FILE_BYTES)}, the limit. Cut it into parts.")


def _encoding(path: Path, file: IO[bytes]) -> str:
    """Go through the file once, keeping none of it, to check its size and find its encoding."""
    chunk = head = file.read(_CHUNK)
    for signature, problem in _NOT_TEXT.items():
        if re.match(signature, head):
            raise UserError(f"{path} {problem}.")
    marked = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    size = stray = valid = 0
    while chunk:
        size += len(chunk)
        _check_size(path, size)
        if not marked and not chunk.isascii():
            text = decoder.decode(chunk)
            invalid = len(text.encode("utf-8", "surrogateescape")) - len(text.encode("utf-8", "ignore"))
            stray += invalid
            valid += len(text) - len(text.encode("ascii", "ignore")) - invalid
        chunk = file.read(_CHUNK)
    if marked:
        return marked
    if head.count(0) > len(head) // 20:
        return _guess(path, head[: 2**16], ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"])
    if stray <= valid:  # UTF-8, if damaged: any other reading would garble the letters that are intact
        return "utf-8"
    file.seek(0)
    # Mostly English text has too few other letters to tell code pages apart, so only Excel's usual one is tried.
    encoding = _guess(path, _accented_words(file), ["cp1252"]).replace("cp", "windows-")
    log.warning(f"{path} is not UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8.")
    return encoding


def _accented_words(file: IO[bytes]) -> bytes:
    """A sample of the parts of a file that tell encodings apart."""
    sample = bytearray()
    while len(sample) < 2**16 and (line := file.readline(_CHUNK)):
        if not line.isascii():
            sample += line
    return bytes(sample)


def _guess(path: Path, sample: bytes, among: list[str]) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=among).best()
    if best is None:
        raise UserError(f"{path} is not text, or is in an encoding that cannot be told. Save it as UTF-8.")
    return best.encoding


def _check_content(path: Path, file: TextIO) -> None:
    start = opening(file)
    if not start:
        raise UserError(f"{path} is empty. Download or write it again.")
    for signature, problem in _NOT_DATA.items():
        if re.match(signature, start):
            raise UserError(f"{path} {problem}.")
