"""Files that a user names as a command's output. A command replaces only its own, unchanged since it wrote them.

Each folder that gets such a file also gets the hidden file `.robustqa-written`, with a line of JSON for each: its name,
its hash, and the `writer`, which is the script or flag that wrote it. Lines are only ever added, and before their file
is in place. So processes that share a folder need no lock, and a kill at any moment leaves every file accounted for.

The command that made a data file is noted in the cache instead, under the file's content, so that a run can say how to
make its data again. The file then depends on its seed alone, and may be moved.
"""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from robustqa import edits
from robustqa.cli import this_command
from robustqa.errors import UserError
from robustqa.storage import atomic_path, cache_dir, check_version, file_digest, read_versioned, write_versioned

RECORD, RECORD_VERSION = ".robustqa-written", 1
OVERWRITE = "ROBUSTQA_OVERWRITE"  # --overwrite sets this variable, which also reaches the jobs of a pipeline
_FORMULA = re.compile(r"\s*[-+=@]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?")
ORIGIN_VERSION = 1


def check(paths: Iterable[Path], writer: str, inputs: Sequence[Path] = ()) -> None:
    """Refuse unless all these files may be replaced. A command calls this before its work, to waste none."""
    for path in filter(Path.exists, paths):
        if not path.is_file():
            raise UserError(f"{path} is a folder or a device, so no file can be written there. Choose another name.")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise UserError(f"{path} is an input, and would be overwritten. Choose another place for the output.")
        if path.stat().st_size and not may_overwrite() and not is_ours(path, writer):
            edited = any(by == writer for by, _ in _versions(path))
            cause = f"has changed since {writer} wrote it" if edited else f"is not known to be from {writer}"
            raise UserError(f"{path} {cause}, so it is left as it is. Move it away, or add --overwrite.")


def claim(drafts: Mapping[Path, Path], writer: str) -> None:
    """Call this just before each finished draft is moved to its place, which is its key. It refuses all or none."""
    # Nothing is lost if a file is replaced by the same bytes, whoever wrote it.
    check([path for path, draft in drafts.items() if not is_copy(path, draft)], writer)
    for path, draft in drafts.items():
        _record(path, writer, file_digest(draft))


@contextmanager
def replacing(paths: Iterable[Path], writer: str) -> Iterator[dict[Path, Path]]:
    """Yield a scratch file for each path. They take their places only if the block succeeds and all of them may."""
    with ExitStack() as stack:
        drafts = {path: stack.enter_context(atomic_path(path)) for path in paths}
        yield drafts
        claim(drafts, writer)


def write(files: Mapping[Path, bytes], writer: str) -> None:
    with replacing(files, writer) as drafts:
        for path, content in files.items():
            drafts[path].write_bytes(content)


def may_overwrite() -> bool:
    return os.environ.get(OVERWRITE) == "1"


def is_copy(path: Path, other: Path) -> bool:
    return path.is_file() and other.is_file() and filecmp.cmp(path, other, shallow=False)


def is_ours(path: Path, writer: str) -> bool:
    """Whether `writer` wrote this file, and nobody has changed it since."""
    if not path.is_file():
        return False
    versions = _versions(path)
    return (writer, file_digest(path)) in versions if versions else _is_from_a_release_without_records(path)


def adopt(path: Path, writer: str) -> None:
    """Record a file that is known in some other way to be `writer`'s."""
    _record(path, writer, file_digest(path))


def inert(text: str) -> str:
    """Text for a CSV that people open. A spreadsheet runs what starts like a formula, unless an apostrophe is first."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _versions(path: Path) -> set[tuple[str, str]]:
    """The writer and the hash of each file that we have written under this name."""
    record, name, found = path.with_name(RECORD), json.dumps(path.name).encode(), set()
    lines = record.read_bytes().splitlines() if record.exists() else []
    for line in (line for line in lines if name in line):  # parsing the others would slow a large folder down
        with suppress(ValueError, KeyError, TypeError):  # a line that a full disk cut off vouches for nothing
            entry = json.loads(line)
            check_version(record, entry["format_version"], RECORD_VERSION)
            if entry["name"] == path.name:
                found.add((entry["writer"], entry["hash"]))
    return found


def _record(path: Path, writer: str, content: str) -> None:
    if (writer, content) not in _versions(path):
        entry = {"format_version": RECORD_VERSION, "name": path.name, "writer": writer, "hash": content}
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(RECORD).open("ab") as file:
            file.write(f"\n{json.dumps(entry)}".encode())  # the line break comes first, to end any line that is cut off


def _is_from_a_release_without_records(path: Path) -> bool:
    """Such a release noted its files elsewhere: in the cache, in a pipeline's ledger, or in a results page's list."""
    if _note(path).exists():
        return True
    content, path = file_digest(path), path.absolute()
    for folder in path.parents[:3]:
        mentions = dict.fromkeys([folder / "steps.json", *folder.glob(".ledger/*.json")], content)
        mentions[folder / ".files.json"] = path.relative_to(folder).as_posix()
        for file, word in mentions.items():
            with suppress(OSError):
                if json.dumps(word).encode() in file.read_bytes():
                    return True
    return False


def _note(path: Path) -> Path:
    return cache_dir("origins") / f"{file_digest(path)}.json"


def remember_origin(path: Path) -> None:
    """Note that the running command wrote this file, and keep its edits and the user's own files with the note."""
    code, note = edits.running(), _note(path)
    with suppress(OSError):  # the note is a convenience, and the file matters
        shutil.rmtree(note.with_suffix(""), ignore_errors=True)
        code.copy(code.in_use(), note.with_suffix(""))
        write_versioned(note, ORIGIN_VERSION, {"command": this_command()})


def origins(paths: Iterable[Path]) -> dict[tuple[str, ...], Path]:
    """The distinct commands that are known to have written these files, each with the folder for copies of its code."""
    found = {}
    for note in map(_note, paths):
        with suppress(OSError, UserError, KeyError):
            found[tuple(read_versioned(note, ORIGIN_VERSION)["command"])] = note.with_suffix("") / edits.CODE
    return found
