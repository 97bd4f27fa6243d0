"""Atomic writes, versioned JSON and arrays, content hashes and the cache's home."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tenacity

from robustqa.errors import UserError, first_line

if TYPE_CHECKING:
    import numpy as np

SCRATCH_SUFFIX = ".robustqa.partial"  # no file of anyone else's ends like this
# Earlier releases ended theirs with `.partial` alone, so those are known by their whole names.
_EARLIER_SCRATCH = re.compile(
    r"\.(checkpoint|(state|arrays|trained)\.safetensors\.\d+|(manifest|progress|questions|evaluation)\.json\.\d+)\.partial"
)
_COLAB_DRIVE = Path("/content/drive")
_UMASK = os.umask(0o022)  # it can be read only by setting it
os.umask(_UMASK)

# Windows refuses to rename or delete a file while another program, such as a virus scanner or status.py, reads it.
_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(PermissionError),
    wait=tenacity.wait_exponential(0.02),
    stop=tenacity.stop_after_attempt(7),
    reraise=True,
)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}{SCRATCH_SUFFIX}")
    try:
        yield scratch
        commit(scratch, path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(scratch):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def commit(scratch: Path, path: Path) -> None:
    """Rename a finished file into place, once its bytes would survive a power cut."""
    with scratch.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # safetensors makes its files private, which shuts out a teammate on a shared disk
        scratch.chmod(0o666 & ~_UMASK)
    if _is_on_drive(path) and path.suffix == ".safetensors" and path.exists():
        path.replace(previous_version(path))
        scratch.replace(path)
        delete_file(previous_version(path))
    else:
        _patiently(scratch.replace)(path)


def _is_on_drive(path: Path) -> bool:
    return path.resolve().is_relative_to(_COLAB_DRIVE)


def previous_version(path: Path) -> Path:
    """Where a file on Drive waits while its successor is moved into place."""
    return path.with_name(f".{path.name}.previous")


@_patiently
def delete_file(path: Path) -> None:
    """Drive keeps a deleted or replaced file in its trash, where it still counts. So there it is emptied first."""
    if _is_on_drive(path) and path.exists():
        doomed = path.replace(path.with_name(f".{path.name}{SCRATCH_SUFFIX}"))  # no reader may find it empty
        os.truncate(doomed, 0)
        doomed.unlink()
    path.unlink(missing_ok=True)


def is_scratch(path: Path) -> bool:
    """Whether this is provably one of our half-written files or folders, which nothing ever reads."""
    if re.fullmatch(r"\.tmp[A-Za-z0-9]{6}", path.name) and path.is_file():
        # safetensors writes under such a name, but so do other programs. Only ours have `write_arrays`' header.
        with path.open("rb") as file:
            return file.read(64)[8:].startswith((b'{"__metadata__":{"format_version"', b'{"__metadata__":{"notes"'))
    return path.name.endswith(SCRATCH_SUFFIX) or bool(_EARLIER_SCRATCH.fullmatch(path.name))


def remove_scratch(folder: Path, name: str = "") -> None:
    """Delete what killed writers left of files whose names start with `name`. No live writer may be at work."""
    for path in folder.glob(".*"):
        if path.name.startswith(f".{name}") and path.is_file() and is_scratch(path):
            delete_file(path)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically, with line ends exactly as given."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(text.encode("utf-8"))


def write_versioned(path: Path, version: int, content: Mapping[str, Any], indent: int | None = 2) -> None:
    write_text(path, json.dumps({"format_version": version, **content}, indent=indent, default=str) + "\n")


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_versioned` wrote, refusing damaged files and those of a newer release."""
    try:
        content = json.loads(path.read_bytes())
        found = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged, or was not written by robustqa. Restore it or move it away.") from None
    check_version(path, found, version)
    return content


def write_arrays(path: Path, version: int, arrays: Mapping[str, "np.ndarray"], notes: Any = None) -> None:
    """Write arrays as safetensors, with JSON-like `notes` in the same atomic file."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    contiguous = {name: array if array.flags.c_contiguous else array.copy() for name, array in arrays.items()}
    with atomic_path(path) as scratch:
        try:
            save_file(contiguous, scratch, {"format_version": str(version), "notes": json.dumps(notes)})
        except SafetensorError as error:
            raise OSError(errno.EIO, first_line(error)) from error


def read_arrays(path: Path, version: int) -> tuple[dict[str, "np.ndarray"], Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata()
            check_version(path, int(header["format_version"]), version)
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(header["notes"])  # noqa: SIM118
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or was not written by robustqa. Restore it or move it away.") from None


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise UserError(f"{path} has format version {found}, and this robustqa reads up to {known}. Upgrade robustqa.")


def digest(*values: Any) -> str:
    """A short, stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def disk_usage(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def cache_dir(kind: str) -> Path:
    """A folder for things that can be made again, under $ROBUSTQA_CACHE or the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robustqa"
    return Path(os.environ.get("ROBUSTQA_CACHE") or default) / kind
