"""The ledger of leaderboard files: which run made each one that submit.py accepted.

It reads evaluations as plain JSON, because `results.evaluations` imports numpy and a check should not wait for that.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustqa.errors import UserError
from robustqa.results import _rules
from robustqa.results.metrics import Scores
from robustqa.results.runs import now
from robustqa.storage import file_digest, read_versioned, write_versioned

LEDGER, LEDGER_VERSION = "uploads.json", 1
EVALUATION_VERSION = 1  # the newest that this module can read
_DAMAGE = (UserError, OSError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Maker:
    """The saved evaluation that gave a file's answers."""

    folder: str  # the run, or whatever else holds the evaluation, relative to the ledger
    evaluation: str
    kind: str
    sources: list[str]  # the model, or the members
    decoder: str
    public_checkpoint: str | None
    transductive: bool
    command: list[str]


@dataclass(frozen=True)
class Upload:
    checked: str  # when first
    file: str  # relative to the ledger
    digest: str  # the start of the file's SHA-256
    rows: int
    split: str
    f1: float | None
    em: float | None
    maker: Maker | None
    note: str


def read_ledger(folder: Path) -> list[Upload]:
    path = folder / LEDGER
    if not path.exists():
        return []
    try:
        entries = read_versioned(path, LEDGER_VERSION)["uploads"]
        return [Upload(**entry | {"maker": entry["maker"] and Maker(**entry["maker"])}) for entry in entries]
    except (KeyError, TypeError):
        raise UserError(f"{path} is damaged. Restore it or move it away.") from None


def describe(
    csv: Path, answers: Mapping[tuple[str, str], str], scores: Scores | None, save_dir: Path | None, note: str
) -> Upload:
    """The entry for a checked file. Its answers tell which run made it, so it may have been renamed or saved again."""
    folder = save_dir or csv.parent
    f1, em = (round(scores.overall.f1, 2), round(scores.overall.em, 2)) if scores else (None, None)
    maker = _find_maker(answers, csv.parent, save_dir)
    split = "validation" if scores else "test"
    return Upload(now(), _relative(csv, folder), file_digest(csv), len(answers), split, f1, em, maker, note)


def record(folder: Path, upload: Upload) -> None:
    """Add an entry. Checking the same file again changes only its note, and a maker that was unknown."""
    try:
        with FileLock(folder / f".{LEDGER}.lock", timeout=10):
            entries = {(entry.file, entry.digest): entry for entry in read_ledger(folder)}
            first = entries.get((upload.file, upload.digest), upload)
            entry = replace(first, maker=first.maker or upload.maker, note=upload.note or first.note)
            entries[upload.file, upload.digest] = entry
            write_versioned(folder / LEDGER, LEDGER_VERSION, {"uploads": [asdict(each) for each in entries.values()]})
    except Timeout:
        raise UserError(f"Another process holds {folder / LEDGER}.") from None
    except (OSError, NotImplementedError) as error:  # the second is a file system without locks
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{folder} cannot be written ({cause}). --save-dir names another place.") from None


def _find_maker(answers: Mapping[tuple[str, str], str], beside: Path, save_dir: Path | None) -> Maker | None:
    datasets = {dataset for dataset, _ in answers}
    for folder, header in _candidates(beside, save_dir):
        with suppress(*_DAMAGE):
            if set(header["datasets"]) != datasets:
                continue
            rows = read_versioned(folder / "questions.json", EVALUATION_VERSION)["questions"]
            if {(row["dataset"], row["id"]): row["prediction"]["text"] for row in rows} == answers:
                system = header["system"]
                return Maker(
                    _relative(folder.parent.parent, save_dir or beside),
                    folder.name,
                    system["kind"],
                    [source["name"] for source in system["sources"]],
                    header["decoding"]["decoder"],
                    system["public_checkpoint"],
                    system["transductive"],
                    header["command"],
                )
    return None


def _log_rules(csv: Path, answers: Mapping[tuple[str, str], str], save_dir: Path | None) -> None:
    """Say which of the course's rules the system that gave these answers touches."""
    if maker := _find_maker(answers, csv.parent, save_dir):
        folder = (save_dir or csv.parent) / maker.folder / "evaluations" / maker.evaluation
        with suppress(*_DAMAGE):
            header = read_versioned(folder / "evaluation.json", EVALUATION_VERSION)
            _rules.log_notice(header["system"], header["split"], answers)


def _candidates(beside: Path, save_dir: Path | None) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Evaluations beside the file and then all others, newest first: two systems can give the same answers."""
    pattern = "evaluations/*/evaluation.json"
    for paths in (beside.glob(pattern), save_dir.rglob(pattern) if save_dir else ()):
        found = []
        for path in paths:
            with suppress(*_DAMAGE):
                header = read_versioned(path, EVALUATION_VERSION)
                found.append((str(header["created"]), path.parent, header))
        yield from ((folder, header) for _, folder, header in sorted(found, key=lambda item: item[:2], reverse=True))


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()
