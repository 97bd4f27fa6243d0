"""Folders of text files: the documents that rows name, and the corpus for pretraining."""

import logging
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from robustqa.errors import UserError
from robustqa.files.arrow_rows import is_arrow
from robustqa.files.column_names import Record, listed
from robustqa.files.fields import Malformed, as_text, field_name, shown
from robustqa.files.tables import find_header, lines_of
from robustqa.files.text import decoded, read_bytes, read_text
from robustqa.files.workbooks import is_workbook

log = logging.getLogger(__name__)

FILE_NAME = re.compile(r"[^\n]{1,200}\w\.(txt|text|md|rst|pdf|docx?|html?)", re.IGNORECASE)
JSON_RECORDS = re.compile(r'\s*(\[\s*)*(\{\s*"[^"\n]*"\s*:|\[\s*"(\\.|[^"\\\n])*+"\s*[,\]])')
_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".rst")


def files_in(folder: Path) -> dict[str, Path]:
    """The files at any depth that are not hidden, by their paths within the folder."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path for name, path in found.items() if "/." not in f"/{name}"}


class Documents:
    """The passages in --documents. A name is looked up among the folder's files, so it cannot lead out of it."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Set --documents to the folder that holds the text files.")
        self.folder, self._files = folder, files_in(folder)
        self._texts: dict[Path, str] = {}
        self._short_names = defaultdict(set)  # without the extension or the subfolder, or with the folder's own name
        for name, path in self._files.items():
            for short in (name.removesuffix(path.suffix), path.name, path.stem, f"{folder.name}/{name}"):
                self._short_names[short].add(path)

    def passage(self, fields: Record) -> object:
        """The text of the document that a row names, or else the row's own passage."""
        context = fields.get("context")
        if isinstance(context, str) and len(context) < 300 and context.strip():
            if self._find(context) or FILE_NAME.fullmatch(context.strip()):  # a name in the passage's column
                return self._text(context)
        elif not (context and str(context).strip()) and fields.get("document") not in (None, ""):
            return self._text(as_text(fields["document"], "document"))
        elif isinstance(context, int):
            return self._text(str(context))
        return context

    def _find(self, name: str) -> list[Path]:
        name = PurePosixPath(name.strip().replace("\\", "/")).as_posix()
        return [self._files[name]] if name in self._files else sorted(self._short_names.get(name, ()))

    def _text(self, name: str) -> str:
        found = self._find(name)
        if len(found) > 1:
            paths = listed(path.relative_to(self.folder).as_posix() for path in found)
            raise Malformed(f"the document {shown(name)} could be any of {paths}. Write its whole name.")
        if not found:
            raise Malformed(
                f"{self.folder} has no document {name[:100]!r}. It has: {listed(self._files, 5) or 'no files'}. "
                "Mend the name, or check --documents."
            )
        if found[0] not in self._texts:
            self._texts[found[0]] = read_text(found[0])
        return self._texts[found[0]]


def read_corpus(path: str | Path) -> dict[Path, list[str]]:
    """The lines that are not blank, for a text file or for each text file in a folder."""
    path = Path(path)
    if not path.is_dir():
        return {path: _plain_lines(path)}
    files = files_in(path)
    texts = {
        name: file
        for name, file in files.items()
        if Path(name.lower().removesuffix(".gz")).suffix in _TEXT_SUFFIXES and file.stat().st_size
    }
    if not texts:
        raise UserError(
            f"{path} holds no text files, such as notes.txt. Save your documents as plain text, or for files of "
            "questions, make the corpus with aug_context.py."
        )
    if others := [name for name in files if name not in texts]:
        log.warning(f"{path}: left out {listed(others)}. To be read, a file must hold text and end in .txt or .md.")
    return {file: _plain_lines(file) for file in texts.values()}


def _plain_lines(path: Path) -> list[str]:
    data = read_bytes(path)
    text = "" if is_workbook(data) or is_arrow(data) else decoded(path, data)
    is_table = find_header(lines_of(text), lambda cells: len(cells) > 1 and "question" in map(field_name, cells[:10]))
    if not text or JSON_RECORDS.match(text) or (is_table and is_table.line == 1):
        raise UserError(
            f"{path} holds JSON or a table, not plain text. To make a corpus of its questions and passages, "
            "give it to aug_context.py as --train-dir and --train-datasets."
        )
    if path.suffix.lower() in (".csv", ".tsv"):
        log.warning(f"{path} is read as plain text, with any header and separators. Keep only its column of text.")
    return [line.strip() for line in text.splitlines() if line.strip()]
