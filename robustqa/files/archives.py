"""Unpack zip and tar archives: plain files only, within limits, and never outside the folder.

The files are copied out one by one, because tarfile's data filter is missing from Debian 12's Python 3.11.2.
"""

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, cast

from robustqa.data.layout import SPLITS
from robustqa.errors import UserError, first_line
from robustqa.files import limits
from robustqa.files.staging import staged

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


@dataclass(frozen=True)
class _Entry:
    name: str
    size: int
    kind: str  # file, folder or link
    open: Callable[[], IO[bytes] | None]


def is_archive(path: str | Path) -> bool:
    """By content. A workbook is a zip file too, but it is the reader's. So is a file of zeros: a tar of nothing."""
    path = Path(path)
    if not path.is_file():
        return False
    try:
        if _is_zip(path):
            with zipfile.ZipFile(path) as archive:
                return not {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
        with path.open("rb") as file:
            if not any(file.read(tarfile.BLOCKSIZE)):
                return False
        with tarfile.open(path) as tar:
            return tar.next() is not None
    except (*_DAMAGE, RuntimeError):
        return _is_zip(path)


def unpack(path: str | Path, folder: str | Path) -> int:
    """Put an archive's files in `folder`, and count them. Of the course's layout, only the split folders are taken."""
    path = Path(path)
    with staged(Path(folder)) as scratch:
        raw = scratch / ".raw"  # hidden names are never extracted, so this one is free
        names = extract(path, raw)
        course = [name for name in names if name.parent.name in SPLITS]
        for name in course or names:
            target = scratch / (PurePosixPath(*name.parts[-2:]) if course else name)
            if target.exists():
                raise UserError(f"{path} holds {name.parent.name}/{name.name} twice. Pack only one copy.")
            target.parent.mkdir(parents=True, exist_ok=True)
            (raw / name).rename(target)
        shutil.rmtree(raw)
    return len(course or names)


def extract(path: Path, folder: Path) -> list[PurePosixPath]:
    """Write an archive's visible files under the new `folder`, and list them."""
    names, total = [], 0
    try:
        with closing(_zip_entries(path) if _is_zip(path) else _tar_entries(path)) as entries:
            for count, entry in enumerate(entries, 1):
                total += entry.size
                _check_limits(path, entry, count, total)
                name = _safe_name(path, entry)
                if entry.kind == "folder" or any(part.startswith((".", "__MACOSX")) for part in name.parts):
                    continue
                if entry.kind == "link":
                    raise UserError(f"{path} holds a link or device, {entry.name!r}. Pack the files themselves.")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with cast(IO[bytes], entry.open()) as source, (folder / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
                names.append(name)
    except (FileExistsError, NotADirectoryError):
        raise UserError(f"{path} holds {entry.name!r} twice. Pack only one copy.") from None
    except _DAMAGE as error:
        raise UserError(f"{path} is a cut-off or damaged archive ({first_line(error)}). Get it again.") from None
    except RuntimeError:  # zipfile's word for a password, or for a method that it lacks
        raise UserError(f"{path} is encrypted or compressed in a rare way. Unpack it with your own tool.") from None
    if not names:
        raise UserError(f"{path} holds no files. Get it again.")
    return names


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _zip_entries(path: Path) -> Generator[_Entry, None, None]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if info.header_offset < 0:  # zipfile would fail with a bare "Invalid argument"
                raise zipfile.BadZipFile("Bad offset")
            folder = info.filename.endswith(("/", "\\"))
            kind = "folder" if folder else "link" if stat.S_ISLNK(info.external_attr >> 16) else "file"
            yield _Entry(info.filename, info.file_size, kind, partial(archive.open, info))


def _tar_entries(path: Path) -> Generator[_Entry, None, None]:
    with tarfile.open(path) as archive:
        for info in archive:
            kind = "folder" if info.isdir() else "file" if info.isfile() else "link"
            yield _Entry(info.name, info.size, kind, partial(archive.extractfile, info))
        # gzip checks its checksum only at its very end, and tarfile stops before the padding.
        cast(IO[bytes], archive.fileobj).read(2**24)


def _check_limits(path: Path, entry: _Entry, count: int, total: int) -> None:
    """The declared sizes will do, since neither library reads past them."""
    limit = None
    if count > limits.MAX_ARCHIVE_ENTRIES:
        limit = f"{limits.MAX_ARCHIVE_ENTRIES:,} entries"
    elif entry.size > limits.MAX_FILE_BYTES:
        limit = f"{limits.gib(limits.MAX_FILE_BYTES)} in {entry.name!r}"
    elif total > limits.MAX_ARCHIVE_BYTES:
        limit = f"{limits.gib(limits.MAX_ARCHIVE_BYTES)} in all"
    if limit:
        raise UserError(f"{path} holds more than {limit}, the limit. Pack only the files that you need.")


def _safe_name(path: Path, entry: _Entry) -> PurePosixPath:
    name = PurePosixPath(entry.name.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or any(PureWindowsPath(part).drive for part in name.parts):
        raise UserError(f"{path} holds {entry.name!r}, a path outside its folder. Pack it again with relative paths.")
    return name
