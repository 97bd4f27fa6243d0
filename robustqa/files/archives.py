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
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from robustqa.data.layout import SPLITS
from robustqa.errors import UserError, first_line
from robustqa.files.text import check_size
from robustqa.files.writer import staged

MAX_BYTES = 8 * 2**30  # of all files together, unpacked
MAX_ENTRIES = 10_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)

Places = dict[PurePosixPath, str]  # the files to take from an archive, each with the name that it gets


def is_archive(path: str | Path) -> bool:
    """By content. A workbook is a zip file too, but it is the reader's. So is a file of zeros: a tar of nothing."""
    if not (path := Path(path)).is_file() or not any(_start(path)):
        return False
    try:
        with _open(path) as archive:
            if isinstance(archive, zipfile.ZipFile):
                return not {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
            return archive.next() is not None
    except (*_DAMAGE, RuntimeError):
        return _start(path).startswith(b"PK\x03\x04")


def unpack(path: str | Path, folder: str | Path) -> int:
    """Put an archive's files in `folder`, and count them. Of the course's layout, only the split folders are taken."""

    def places(names: list[PurePosixPath]) -> Places:
        course = {name: "/".join(name.parts[-2:]) for name in names if name.parent.name in SPLITS}
        return course or {name: str(name) for name in names}

    with staged(Path(folder)) as scratch:
        return extract(Path(path), scratch, places)


def extract(path: Path, folder: Path, choose: Callable[[list[PurePosixPath]], Places]) -> int:
    """Write those of an archive's visible files that `choose` gives a place under `folder`, and count them."""
    try:
        with _open(path) as archive:
            files = list(_visible_files(path, archive))
            places = choose([name for name, _ in files])
            for name, open_file in files:
                with open_file() as source:  # even if it is not taken, as a zip's damaged name shows only now
                    if name in places:
                        (folder / places[name]).parent.mkdir(parents=True, exist_ok=True)
                        with (folder / places[name]).open("xb") as target:
                            shutil.copyfileobj(source, target)
    except (FileExistsError, NotADirectoryError):
        raise UserError(f"{path} holds {places[name]} twice. Pack only one copy.") from None
    except _DAMAGE as error:
        raise UserError(f"{path} is a cut-off or damaged archive ({first_line(error)}). Get it again.") from None
    except RuntimeError:  # zipfile's word for a password, or for a method that it lacks
        raise UserError(f"{path} is encrypted or compressed in a rare way. Unpack it with your own tool.") from None
    if not places:
        raise UserError(f"{path} holds no files. Get it again.")
    return len(places)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(tarfile.BLOCKSIZE)


def _open(path: Path) -> zipfile.ZipFile | tarfile.TarFile:
    return zipfile.ZipFile(path) if _start(path).startswith((b"PK\x03\x04", b"PK\x05\x06")) else tarfile.open(path)


def _visible_files(path: Path, archive: Any) -> Iterator[tuple[PurePosixPath, Callable[[], Any]]]:
    """Each file's name, and what opens it. The declared sizes will do, since neither library reads past them."""
    total = 0
    for count, (written, size, is_folder, is_file, open_file) in enumerate(_entries(archive), 1):
        check_size(f"{path}: {written!r}", size)
        if count > MAX_ENTRIES or (total := total + size) > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_ENTRIES:,} entries or {MAX_BYTES >> 30} GiB, the limit. Pack less.")
        name = PurePosixPath(written.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts or any(PureWindowsPath(part).drive for part in name.parts):
            raise UserError(f"{path} holds {written!r}, a path outside its folder. Pack it again with relative paths.")
        if not (is_folder or any(part.startswith((".", "__MACOSX")) for part in name.parts)):
            if not is_file:
                raise UserError(f"{path} holds a link or device, {written!r}. Pack the files themselves.")
            yield name, open_file


def _entries(archive: Any) -> Iterator[tuple[str, int, bool, bool, Callable[[], Any]]]:
    """Each entry's name and size, whether it is a folder, whether it is a plain file, and what opens it."""
    if isinstance(archive, zipfile.ZipFile):
        for info in archive.infolist():
            if info.header_offset < 0:  # zipfile would fail with a bare "Invalid argument"
                raise zipfile.BadZipFile("Bad offset")
            is_folder, is_link = info.filename.endswith(("/", "\\")), stat.S_ISLNK(info.external_attr >> 16)
            yield info.filename, info.file_size, is_folder, not is_link, partial(archive.open, info)
    else:
        for item in archive:
            yield item.name, item.size, item.isdir(), item.isfile(), partial(archive.extractfile, item)
        archive.fileobj.read(2**24)  # gzip checks its checksum only at its very end, and tarfile stops before that
