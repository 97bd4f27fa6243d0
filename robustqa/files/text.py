"""The one place where a user's bytes become text: a file, the documents that rows name, or a corpus to pretrain on."""

import gzip
import io
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

import chardet

from robustqa.errors import UserError, first_line
from robustqa.files.fields import Malformed, Record, as_text, field_name, listed, shown

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2 * 2**30  # on disk, and again after decompression

# How each kind of file starts.
WORKBOOK = re.compile(rb"(?s)PK\x03\x04.*xl/workbook\.xml")
ARROW = re.compile(rb"PAR1\x15|ARROW1\0|\xff{4}")  # Parquet, an Arrow file, and an Arrow stream
JSON_RECORDS = re.compile(r'\s*(\[\s*)*(\{\s*"[^"\n]*"\s*:|\[\s*"(\\.|[^"\\\n])*+"\s*[,\]])')
_NOT_TEXT = {
    rb"PK\x03\x04": "is a zip archive or an office file. Unpack an archive with prepare.py; save a table as CSV",
    rb"(?s).{257}ustar[\0 ][0 ][0\0]": "is a tar archive. Unpack it with prepare.py",
    rb"\xd0\xcf\x11\xe0": "is an old or encrypted Office document. Save it as .xlsx, CSV or plain text",
    ARROW.pattern: "is a Parquet or Arrow file, not text. Save it as CSV or plain text",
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
_CERTAIN = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"]  # the last three start with a byte-order mark
_ENCODINGS = [*_CERTAIN, "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030", "cp932", "cp949", "cp874"]
FILE_NAME = re.compile(r"[^\n]{1,200}\w\.(txt|text|md|rst|pdf|docx?|html?)", re.IGNORECASE)
_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")


def read_text(path: str | Path) -> str:
    """A file's text, whatever its compression and encoding, with its line ends untouched. `-` is standard input."""
    with faults_named(path := Path(path)):
        return decoded(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed."""
    is_input = str(path) == "-"
    if not is_input:
        if path.is_dir() or not path.exists():
            raise UserError(
                f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}. Check the path."
            )
        check_size(path, path.stat().st_size)
    with nullcontext(sys.stdin.buffer) if is_input else path.open("rb") as file:
        data = _within_limit(path, file)
    if data.startswith(b"\x1f\x8b"):
        with damage_explained(path, "gzip file"):
            data = _within_limit(path, gzip.GzipFile(fileobj=io.BytesIO(data)))
    if not data:
        raise UserError(f"{path} is empty. Download or write it again.")
    return data


def _within_limit(path: Path, stream: IO[bytes] | gzip.GzipFile) -> bytes:
    """A pipe or a gzip file does not tell its size beforehand."""
    content = io.BytesIO()
    while content.write(stream.read(2**20)):
        check_size(path, content.tell())
    return content.getvalue()


def check_size(name: str | Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} holds more than {MAX_FILE_BYTES / 2**30:g} GiB, the limit. Cut it into parts.")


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


@contextmanager
def faults_named(path: Path) -> Iterator[None]:
    """Turn what goes wrong while a file is read into one line that starts with its name."""
    try:
        yield
    except Malformed as fault:
        raise UserError(f"{path}, {fault}") from None
    except MemoryError:
        raise UserError(f"{path} does not fit in the memory that is free. Cut it into parts.") from None


@contextmanager
def damage_explained(path: Path, kind: str) -> Iterator[None]:
    """On damaged bytes, the libraries for gzip, workbooks and Parquet raise errors of almost any type."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(first_line(error).split())[:100]
        raise UserError(f"{path} is a cut-off or damaged {kind} ({cause}). Save or download it again.") from None


def files_in(folder: Path) -> dict[str, Path]:
    """The files at any depth that are not hidden, by their paths within the folder."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path for name, path in found.items() if "/." not in f"/{name}"}


class Documents:
    """The passages in --documents. A name is looked up among the folder's files, so it cannot lead out of it."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Set --documents to the folder that holds the text files.")
        self.folder, self.files, self.read_once = folder, files_in(folder), cache(read_text)
        self.whole_names = defaultdict(set)  # of a name without its extension or subfolder, or with the folder's own
        for name, path in self.files.items():
            for short in (name.removesuffix(path.suffix), path.name, path.stem, f"{folder.name}/{name}"):
                self.whole_names[short].add(name)

    def passage(self, fields: Record) -> object:
        """The text of the document that a row names, or else the row's own passage."""
        context = fields.get("context")
        if not (context and str(context).strip()) and fields.get("document") not in (None, ""):
            name = as_text(fields["document"], "document")
        elif isinstance(context, int) or (isinstance(context, str) and len(context) < 300):
            name = str(context)  # the passage's column may hold a name too
        else:
            return context
        plain = PurePosixPath(name.strip().replace("\\", "/")).as_posix()
        found = [plain] if plain in self.files else sorted(self.whole_names.get(plain, ()))
        if len(found) == 1:
            return self.read_once(self.files[found[0]])
        if found:
            raise Malformed(f"the document {shown(name)} could be any of {listed(found)}. Write its whole name.")
        if name == context and not FILE_NAME.fullmatch(name.strip()):
            return context
        raise Malformed(
            f"{self.folder} has no document {name[:100]!r}. It has: {listed(self.files, 5) or 'no files'}. "
            "Mend the name, or check --documents."
        )


def read_corpus(path: str | Path) -> dict[Path, list[str]]:
    """The lines that are not blank, for a text file or for each text file in a folder."""
    if not (path := Path(path)).is_dir():
        return {path: _plain_lines(path)}
    files = files_in(path)
    texts = {
        name: file
        for name, file in files.items()
        if Path(name.lower().removesuffix(".gz")).suffix in _TEXT_SUFFIXES and file.stat().st_size
    }
    if not texts:
        raise UserError(f"{path} holds no text files, such as notes.txt. For files of questions, use aug_context.py.")
    if others := [name for name in files if name not in texts]:
        log.warning(f"{path}: left out {listed(others)}. To be read, a file must hold text and end in .txt or .md.")
    return {file: _plain_lines(file) for file in texts.values()}


def _plain_lines(path: Path) -> list[str]:
    data = read_bytes(path)
    text = "" if WORKBOOK.match(data) or ARROW.match(data) else decoded(path, data)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    headings = re.split("[,;|\t]", lines[0])[:10] if lines else []
    if not lines or JSON_RECORDS.match(text) or (len(headings) > 1 and "question" in map(field_name, headings)):
        raise UserError(
            f"{path} holds JSON or a table, not plain text. To make a corpus of its questions and passages, "
            "give it to aug_context.py as --train-dir and --train-datasets."
        )
    if path.suffix.lower() in (".csv", ".tsv"):
        log.warning(f"{path} is read as plain text, with any header and separators. Keep only its column of text.")
    return lines
