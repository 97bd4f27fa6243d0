"""The ledger of leaderboard files: which run made each one that submit.py accepted."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa.errors import UserError
from robustqa.results import course_rules
from robustqa.results.evaluation_files import EVALUATIONS, HEADER, Header, parse_header, read_answers
from robustqa.results.metrics import Scores
from robustqa.results.runs import now
from robustqa.stopping import LAUNCHER
from robustqa.storage import file_digest, read_versioned, write_versioned

log = logging.getLogger(__name__)

LEDGER, LEDGER_VERSION = "uploads.json", 1
_DAMAGE = (UserError, OSError, LookupError, TypeError, ValueError, AttributeError)
_Answers = Mapping[tuple[str, str], str]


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
    checked: str  # when last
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


def trace_upload(
    csv: str | Path,
    answers: _Answers,
    scores: Scores | None,
    save_dir: str | Path | None,
    note: str = "",
    ledger: bool = True,
) -> None:
    """Say which run made a checked file and which of the course's rules it touches, and record it in the ledger."""
    csv, save_dir = Path(csv), Path(save_dir) if save_dir else None
    if save_dir and not save_dir.is_dir():
        raise UserError(f"{save_dir} is not a folder. Set --save-dir to the folder that holds your runs.")
    # A pipeline names the rules once, at its end.
    if not LAUNCHER and (found := _find_evaluation(answers, csv.parent, save_dir)):
        _, header = found
        with suppress(*_DAMAGE):
            course_rules.log_notice(asdict(header.system), header.split, answers)
    if not ledger or not csv.is_file():  # a pipe cannot be uploaded
        return
    folder, upload = save_dir or csv.parent, describe(csv, answers, scores, save_dir, note)
    if maker := upload.maker:
        log.info(f"Made by {os.path.normpath(folder / maker.folder)}, with the {maker.decoder} decoder.")
    else:
        hint = "" if save_dir else " If the file was moved, --save-dir says where to look."
        log.info(f"No evaluation in {folder} gave these answers, so their run is unknown.{hint}")
    try:
        record(folder, upload)
        log.info(f"Recorded in {folder / LEDGER}.")
    except UserError as error:
        log.warning(f"The file passed, but is not in the ledger: {error}")


def describe(csv: Path, answers: _Answers, scores: Scores | None, save_dir: Path | None, note: str) -> Upload:
    """The entry for a checked file. Its answers tell which run made it, so it may have been renamed or saved again."""
    folder = save_dir or csv.parent
    f1, em = (round(scores.overall.f1, 2), round(scores.overall.em, 2)) if scores else (None, None)
    found = _find_evaluation(answers, csv.parent, save_dir)
    maker = _maker(*found, folder) if found else None
    split = "validation" if scores else "test"
    return Upload(now(), _relative(csv, folder), file_digest(csv), len(answers), split, f1, em, maker, note)


def record(folder: Path, upload: Upload) -> None:
    """Add an entry. A file that is checked again becomes the latest, and keeps its maker and any note."""
    try:
        with FileLock(folder / f".{LEDGER}.lock", timeout=10):
            entries = {(entry.file, entry.digest): entry for entry in read_ledger(folder)}
            first = entries.pop((upload.file, upload.digest), upload)
            entry = replace(upload, maker=first.maker or upload.maker, note=upload.note or first.note)
            entries[upload.file, upload.digest] = entry
            write_versioned(folder / LEDGER, LEDGER_VERSION, {"uploads": [asdict(each) for each in entries.values()]})
    except Timeout:
        raise UserError(f"Another process holds {folder / LEDGER}.") from None
    except (OSError, NotImplementedError) as error:  # the second is a file system without locks
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{folder} cannot be written ({cause}). --save-dir names another place.") from None


def _find_evaluation(answers: _Answers, beside: Path, save_dir: Path | None) -> tuple[Path, Header] | None:
    """Look beside the file and then everywhere, newest first, because two systems can give the same answers."""
    datasets, pattern = {dataset for dataset, _ in answers}, f"{EVALUATIONS}/*/{HEADER}"
    for paths in (beside.glob(pattern), save_dir.rglob(pattern) if save_dir else ()):
        headers = {}
        for path in paths:
            with suppress(*_DAMAGE):
                headers[path.parent] = parse_header(path.parent)
        for folder in sorted(headers, key=lambda folder: (headers[folder].created, folder), reverse=True):
            with suppress(*_DAMAGE):
                if headers[folder].datasets == datasets:
                    pairs = zip(*read_answers(folder), strict=True)
                    if {example.key: answer.text for example, answer in pairs} == answers:
                        return folder, headers[folder]
    return None


def _maker(evaluation: Path, header: Header, ledger_folder: Path) -> Maker:
    return Maker(
        _relative(evaluation.parent.parent, ledger_folder),
        evaluation.name,
        header.system.kind,
        [source["name"] for source in header.system.sources],
        header.decoding.decoder,
        header.system.public_checkpoint,
        header.system.transductive,
        list(header.command),
    )


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()
