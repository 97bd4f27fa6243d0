"""What one folder holds: a run, the systems that answered questions there, and work in progress."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustqa.catalogue.results import Result
from robustqa.errors import UserError
from robustqa.models.sources import missing_file
from robustqa.results.evaluation_files import EVALUATIONS
from robustqa.results.evaluations import read_command
from robustqa.results.old_commands import last_part, parts_of, value_of
from robustqa.results.runs import CHECKPOINT, MANIFEST, Training, read_progress, read_training

FINISHED, RUNNING, INTERRUPTED, OUT_OF_DATE, DAMAGED = "finished", "running", "interrupted", "out of date", "damaged"
_STAGES = {"qa": "training", "tapt": "TAPT", "ner": "tagger"}
_SYSTEMS = {"model": "evaluation", "adapted": "adaptation"}
Source = Mapping[str, Any]  # a model or a member as a record describes it, by its name, its run and its digest


@dataclass(frozen=True)
class Problem:
    path: Path
    state: str  # unfinished, damaged, skipped, failed or pending
    detail: str


@dataclass(eq=False)
class Entry:
    """A run or another model, a system that has answered questions, or a prediction or adaptation in progress."""

    folder: Path  # where its files are
    holder: Path  # the run or --save-dir around them, which may hold other entries too
    kind: str
    created: str = ""
    command: Sequence[str] = ()
    sources: Sequence[Source] = ()  # the models or members that it builds on
    results: list[Result] = field(default_factory=list)  # oldest first
    run: Training | None = None
    is_model: bool = False  # whether its weights belong in this folder
    is_work: bool = False
    state: str = FINISHED
    detail: str = ""
    progress: dict[str, Any] | None = None
    replaced: bool = False  # whether a pipeline or a sweep has made it, and no longer uses it

    @property
    def has_final_scores(self) -> bool:
        """Until a training has ended, its checkpoint may yet change."""
        return self.run.status != "unfinished" if self.run else self.kind != "run"

    @property
    def weights(self) -> set[str]:
        """The digest of its own weights, if an evaluation has put that on record."""
        return {result.system.sources[0]["digest"] for result in self.results} if self.is_model else set()

    @property
    def save_dir(self) -> Path:
        """Where the --save-dir of its command is today."""
        return self.holder.parent if self.run and self.kind != "soup" else self.holder

    def find_path(self, typed: str) -> Path:
        """Where a path of its command is today. It may have moved together with the save folder."""
        save_dir = value_of(self.command, "--save-dir") or "save"
        if Path(typed).is_absolute() == Path(save_dir).is_absolute():
            with suppress(ValueError):  # the two lie on different drives
                return absolute(self.save_dir / os.path.relpath(Path(*parts_of(typed)), Path(*parts_of(save_dir))))
        return absolute(typed)


def source_name(source: Source) -> str:
    """Only its last name. A member that was given as one of a folder's evaluations goes by that folder's."""
    parts = parts_of(source["name"])
    if len(parts) > 2 and parts[-2] == EVALUATIONS and parts[-1].startswith(("validation-", "test-")):
        return parts[-3]
    return last_part(source.get("run") or source["name"]) if parts[-1:] in ((), (CHECKPOINT,)) else parts[-1]


def absolute(path: str | Path) -> Path:
    """Without following links, so that `save/..` is the project even if `save` links to another disk."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def walk(root: Path, depth: float = float("inf")) -> dict[Path, int]:
    """Every folder, once, with the bytes of the files directly in it. Files may vanish meanwhile."""
    sizes, seen, waiting = {}, set(), [root]
    while waiting:
        folder = waiting.pop()
        with suppress(OSError):
            if (real := folder.resolve()) in seen or len(folder.parts) - len(root.parts) > depth:
                continue
            seen.add(real)
            sizes[folder] = 0
            for item in list(os.scandir(folder)):
                if item.is_dir():  # links wait until the end, so that a run goes by its own name
                    waiting.insert(0 if item.is_symlink() else len(waiting), folder / item.name)
                else:
                    with suppress(OSError):
                        sizes[folder] += item.stat(follow_symlinks=False).st_size
    return sizes


@contextmanager
def noting_damage(path: Path, problems: list[Problem]) -> Iterator[None]:
    """A file that cannot be read is listed, and stops nothing else."""
    try:
        yield
    except UserError as error:
        problems.append(Problem(path, DAMAGED, str(error)))
    except OSError as error:
        if path.exists():  # otherwise a training has just replaced it
            problems.append(Problem(path, DAMAGED, f"{Path(error.filename or path).name}: {error.strerror or error}."))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problems.append(Problem(path, DAMAGED, f"A field is missing or wrong ({type(error).__name__}: {error})."))


def holder_of(folder: Path) -> Path:
    """An adaptation keeps its model's plain answers in source/, and an ensemble those of its members in members/."""
    if folder.name == "source" and (folder.parent / EVALUATIONS).is_dir():
        return folder.parent
    return folder.parent.parent if folder.parent.name == "members" and not (folder / MANIFEST).exists() else folder


def entries_in(folder: Path, results: Sequence[Result]) -> list[Entry]:
    """The folder's model with the results of its own weights, and then each other system that answered there."""
    model, systems = _model_in(folder), defaultdict(list)
    for result in results:
        if model and result.header.is_of(folder):
            model.results.append(result)
        else:  # a system is the same in any precision
            systems[replace(result.system, settings=result.system.settings | {"precision": None}).digest].append(result)
    found = [model] if model else []
    for theirs in systems.values():
        first, system = theirs[0], theirs[-1].system
        kind = _SYSTEMS.get(system.kind, system.kind)
        found.append(
            Entry(first.folder, folder, kind, first.header.created, first.header.command, system.sources, theirs)
        )
    return found


def _model_in(folder: Path) -> Entry | None:
    if (folder / MANIFEST).exists():
        damage: list[Problem] = []
        entry = Entry(folder, folder, "run", is_model=True, state=DAMAGED)
        with noting_damage(folder / MANIFEST, damage):
            entry = _run(folder)
        entry.detail = damage[0].detail if damage else entry.detail
    elif (folder / CHECKPOINT).is_dir() or (folder / "config.json").exists():  # by the course's code, or a user's
        entry = Entry(folder, folder, "model", is_model=True)
    else:
        return None
    # A run whose whole checkpoint is gone has been freed on purpose, and is only out of date.
    model = folder / CHECKPOINT if (folder / CHECKPOINT).is_dir() or entry.run else folder
    if entry.state == FINISHED and model.is_dir() and (missing := missing_file(model)):
        entry.state, entry.detail = DAMAGED, f"{missing.relative_to(folder).as_posix()} is missing."
    return entry


def _run(folder: Path) -> Entry:
    run, state = read_training(folder), FINISHED
    if run.status != "finished":
        is_running = _is_training(folder)
        run = read_training(folder)  # it may have finished and let go of its lock in between
        state = FINISHED if run.status == "finished" else RUNNING if is_running else INTERRUPTED
    entry = Entry(folder, folder, _STAGES.get(run.stage, run.stage), run.created, run.commands[-1], run.sources)
    entry.run, entry.is_model, entry.state = run, True, state
    entry.progress = read_progress(folder) if state != FINISHED else None
    entry.detail = "its training has ended" if run.status == "trained" else ""
    return entry


def work_in(folder: Path, problems: list[Problem]) -> Iterator[Entry]:
    """The predictions and adaptations that are running there, or were interrupted."""
    for scratch in (folder / EVALUATIONS).glob(".progress-*/"):
        with noting_damage(scratch, problems):
            command, state = read_command(scratch), RUNNING if is_at_work(scratch / ".lock") else INTERRUPTED
            adapts = command[:1] == ["adapt.py"] or (scratch / "state.safetensors").exists()
            changed = datetime.fromtimestamp(scratch.stat().st_mtime, UTC).isoformat(timespec="microseconds")
            entry = Entry(scratch, holder_of(folder), "adaptation" if adapts else "prediction", changed, command)
            entry.is_work, entry.state, entry.progress = True, state, read_progress(scratch)
            yield entry


def is_held(lock: Path) -> bool:
    """To ask is to take the lock for a moment. So the caller must know that this cannot turn its owner away."""
    if not lock.exists():
        return False
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def is_at_work(lock: Path) -> bool:
    """For a lock whose owner waits for it."""
    try:
        return is_held(lock)
    except OSError:
        return _has_just_changed(lock.parent)


def _is_training(run: Path) -> bool:
    """A command that finds a run's lock taken starts a new run. But it looks only while it holds the save folder's."""
    try:
        with FileLock(run.resolve().parent / ".lock", timeout=10):
            return is_held(run / ".lock")
    except Timeout:
        return True
    except OSError:  # where we may not write, we cannot lock either
        return _has_just_changed(run)


def _has_just_changed(folder: Path) -> bool:
    return time.time() - folder.stat().st_mtime < 60
