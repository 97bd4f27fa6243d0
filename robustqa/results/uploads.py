"""The ledger of leaderboard files: which run made each one that submit.py accepted."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from robustqa.errors import LAUNCHER, UserError
from robustqa.results import course_rules
from robustqa.results.evaluation_files import EVALUATIONS, HEADER, Header, parse_header, read_answers, read_typed
from robustqa.results.metrics import Scores
from robustqa.results.runs import now
from robustqa.storage import file_digest, write_versioned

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


@dataclass(frozen=True)
class _Ledger:
    uploads: list[Upload]


def read_ledger(folder: Path) -> list[Upload]:
    return read_typed(folder / LEDGER, LEDGER_VERSION, _Ledger).uploads if (folder / LEDGER).exists() else []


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
    folder, maker = save_dir or csv.parent, None
    # Its answers tell which run made a file, so it may have been renamed or saved again.
    if found := next(_evaluations_with(answers, csv.parent, save_dir), None):
        place, header = found
        system, holder = header.system, place.parent.parent
        log.info(f"Made by {holder}, with the {header.decoding.decoder} decoder.")
        if not LAUNCHER:  # a pipeline names the rules once, at its end
            course_rules.log_notice(asdict(system), header.split, answers)
        made = system.kind, [source["name"] for source in system.sources], header.decoding.decoder
        rules = system.public_checkpoint, system.transductive
        maker = Maker(_relative(holder, folder), place.name, *made, *rules, list(header.command))
    else:
        hint = "" if save_dir else " If the file was moved, --save-dir says where to look."
        log.info(f"No evaluation in {folder} gave these answers, so their run is unknown.{hint}")
    if ledger and csv.is_file():  # a pipe cannot be uploaded
        file = _relative(csv, folder), file_digest(csv), len(answers), "validation" if scores else "test"
        f1, em = (round(scores.overall.f1, 2), round(scores.overall.em, 2)) if scores else (None, None)
        try:
            record(folder, Upload(now(), *file, f1, em, maker, note))
            log.info(f"Recorded in {folder / LEDGER}.")
        except (UserError, OSError, NotImplementedError) as error:  # the last is a file system without locks
            log.warning(f"The file passed, but is not in the ledger, which --save-dir can put elsewhere: {error}")


def record(folder: Path, upload: Upload) -> None:
    """Add an entry. A file that is checked again becomes the latest, and keeps its maker and any note."""
    with FileLock(folder / f".{LEDGER}.lock", timeout=10):
        entries = {(entry.file, entry.digest): entry for entry in read_ledger(folder)}
        first = entries.pop((upload.file, upload.digest), upload)
        entry = replace(upload, maker=first.maker or upload.maker, note=upload.note or first.note)
        write_versioned(folder / LEDGER, LEDGER_VERSION, asdict(_Ledger([*entries.values(), entry])))


def _evaluations_with(answers: _Answers, beside: Path, save_dir: Path | None) -> Iterator[tuple[Path, Header]]:
    """Those beside the file and then all others, newest first, because two systems can give the same answers."""
    datasets, pattern = {dataset for dataset, _ in answers}, f"{EVALUATIONS}/*/{HEADER}"
    for paths in (beside.glob(pattern), save_dir.rglob(pattern) if save_dir else ()):
        headers = {}
        for path in paths:
            with suppress(*_DAMAGE):
                headers[path.parent] = parse_header(path.parent)
        for folder in sorted(headers, key=lambda folder: (headers[folder].created, folder), reverse=True):
            with suppress(*_DAMAGE):
                pairs = zip(*read_answers(folder), strict=True) if headers[folder].datasets == datasets else ()
                if {example.key: answer.text for example, answer in pairs} == answers:
                    yield folder, headers[folder]


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()
