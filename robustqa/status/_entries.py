"""Find a save folder's runs, systems and work in progress. Only manifests and headers are read, never weights."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustqa.errors import UserError
from robustqa.results._evaluation_files import EVALUATIONS, HEADER, System, read_header
from robustqa.results._recorded import flag_of, parts_of
from robustqa.results._work import read_command
from robustqa.results.metrics import Score
from robustqa.results.runs import CHECKPOINT, MANIFEST, read_manifest, read_progress

log = logging.getLogger(__name__)

FINISHED, RUNNING, INTERRUPTED, OUT_OF_DATE, DAMAGED = "finished", "running", "interrupted", "out of date", "damaged"
_STAGES = {"qa": "training", "tapt": "TAPT", "ner": "tagger"}
_SYSTEMS = {"model": "evaluation", "adapted": "adaptation"}
_DAMAGE = (UserError, OSError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Questions:
    """Scores can be compared only if all of this is the same."""

    digest: str
    datasets: tuple[str, ...] = field(compare=False)
    count: int
    task: str
    decoder: str


@dataclass(frozen=True)
class Answered:
    """An evaluation, as its header tells it."""

    folder: Path
    system: System
    questions: Questions
    score: Score | None
    created: str
    command: list[str]
    in_training: bool


@dataclass(eq=False)
class Entry:
    """A row of the table: a run, a system that has answered questions, or a prediction or adaptation in progress."""

    folder: Path  # where its files are
    holder: Path  # the run or --save-dir around them, which may hold other entries too
    kind: str
    created: str = ""
    command: list[str] = field(default_factory=list)
    sources: list[dict[str, Any]] = field(default_factory=list)  # the models or members that it builds on
    answered: list[Answered] = field(default_factory=list)  # oldest first
    manifest: dict[str, Any] = field(default_factory=dict)
    state: str = FINISHED
    detail: str = ""
    progress: dict[str, Any] | None = None
    size: int = 0
    replaced: bool = False

    @property
    def is_work(self) -> bool:
        return self.folder.name.startswith(".progress-")

    @property
    def save_dir(self) -> Path:
        """Where the --save-dir of its command is today."""
        return self.holder.parent if self.manifest and self.kind != "soup" else self.holder

    def place_of(self, typed: str) -> Path:
        """Where a path in its command is today, if the two have moved together."""
        save_dir = flag_of(self.command, "--save-dir") or "save"
        if Path(typed).is_absolute() != Path(save_dir).is_absolute():
            return absolute(typed)
        return absolute(self.save_dir / os.path.relpath(Path(*parts_of(typed)), Path(*parts_of(save_dir))))


def absolute(path: str | Path) -> Path:
    """Without following links, so that `save/..` is the project even if `save` links to another disk."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def walk(root: Path) -> dict[Path, int]:
    """Every folder, once, with the bytes of the files directly in it. Files may vanish meanwhile."""
    sizes, seen, waiting = {}, set(), [root]
    while waiting:
        folder = waiting.pop()
        with suppress(OSError):
            if (real := folder.resolve()) in seen:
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


def read_entries(root: Path, sizes: dict[Path, int]) -> list[Entry]:
    """By folder, and in each the oldest first."""
    entries: list[Entry] = []
    for folder in sizes:
        inside = {CHECKPOINT, EVALUATIONS} & set(folder.relative_to(root).parts)
        if not inside and not folder.name.startswith("."):
            entries += _entries_in(folder) if _holder_of(folder) == folder else []
            entries += _work_in(folder)
    # What a run's own command does after the training is part of that run.
    busy = {entry.holder for entry in entries if entry.manifest and entry.state != FINISHED}
    entries = [e for e in entries if not (e.is_work and e.holder in busy and "--do-train" in e.command)]

    owners = {entry.folder: entry for entry in entries}
    owners |= {answered.folder: entry for entry in entries for answered in entry.answered}
    for folder, size in sizes.items():
        if owner := next((owners[place] for place in (folder, *folder.parents) if place in owners), None):
            owner.size += size
    return sorted(entries, key=lambda entry: (entry.holder.parent, entry.created))


def is_held(lock: Path) -> bool:
    """To ask is to take the lock for a moment. So the caller must know that this cannot turn its owner away."""
    if not lock.exists():
        return False
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def _holder_of(folder: Path) -> Path:
    """An adaptation keeps its model's plain answers in source/, and an ensemble those of its members in members/."""
    if folder.name == "source" and (folder.parent / EVALUATIONS).is_dir():
        return folder.parent
    return folder.parent.parent if folder.parent.name == "members" and not (folder / MANIFEST).exists() else folder


@contextmanager
def warning_if_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # a training has just replaced it
        pass
    except _DAMAGE as error:
        log.warning(f"Ignored: {_cause(path, error)}")


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{path}: {error.strerror or error}."
    return str(error) if isinstance(error, UserError) else f"{path} has a field that is missing or wrong ({error})."


def _entries_in(folder: Path) -> list[Entry]:
    answered = []
    for path in (folder / EVALUATIONS).glob(f"*/{HEADER}"):
        with warning_if_damaged(path):
            answered.append(_answered(path.parent))
    answered.sort(key=lambda each: each.created)

    found = []
    if (folder / MANIFEST).exists():
        found.append(_run(folder))
    elif (folder / CHECKPOINT).is_dir() or (folder / "config.json").exists():  # by the course's code, or a user's
        found.append(Entry(folder, folder, "model", answered[0].created if answered else ""))
    if found:
        found[0].answered = _own(folder, answered)

    systems: dict[str, list[Answered]] = defaultdict(list)
    for each in reversed(answered):
        if not found or each not in found[0].answered:
            systems[replace(each.system, settings=each.system.settings | {"precision": None}).digest].insert(0, each)
    for theirs in systems.values():  # the folder's name stands for its model, or else for its newest system
        first, system = theirs[0], theirs[-1].system
        kind = _SYSTEMS.get(system.kind, system.kind)
        place = first.folder if found else folder
        found.append(Entry(place, folder, kind, first.created, first.command, system.sources, theirs))
    return found


def _answered(folder: Path) -> Answered:
    header = read_header(folder)
    saved = header["scores"] and header["scores"]["overall"]
    score = Score(float(saved["f1"]), float(saved["em"]), int(saved["count"])) if saved else None
    decoder = header["decoding"]["decoder"] if header["task"] == "qa" else ""
    questions = Questions(
        header["questions"], tuple(header["datasets"]), score.count if score else 0, header["task"], decoder
    )
    system = System(**header["system"])
    system = replace(system, sources=[_source(system.sources[0]), *map(_source, system.sources[1:])])
    in_training = bool(header["notes"].get("in_training"))
    return Answered(folder, system, questions, score, str(header["created"]), list(header["command"]), in_training)


def _source(described: dict[str, Any]) -> dict[str, Any]:
    return {"name": str(described["name"]), "run": described.get("run"), "digest": described["digest"]}


def _own(folder: Path, answered: list[Answered]) -> list[Answered]:
    """The evaluations of the model in this folder, which are known by their weights even if it has been renamed."""
    plain = [(each, each.system.sources[0]) for each in answered if each.system.kind == "model"]
    weights = {
        source["digest"]
        for each, source in plain
        if each.in_training or parts_of(source["run"] or source["name"])[-1:] == (folder.name,)
    }
    return [each for each, source in plain if source["digest"] in weights]


def _run(folder: Path) -> Entry:
    try:
        manifest, state = read_manifest(folder), FINISHED
        if manifest["status"] != "finished":
            is_running = _is_training(folder)
            manifest = read_manifest(folder)  # it may have finished and let go of its lock in between
            state = FINISHED if manifest["status"] == "finished" else RUNNING if is_running else INTERRUPTED
        sources = [*map(_source, manifest.get("sources") or [manifest["parent"]])]
        kind = _STAGES.get(manifest["stage"], str(manifest["stage"]))
        entry = Entry(folder, folder, kind, str(manifest["created"]), list(manifest["command"]), sources, [], manifest)
    except _DAMAGE as error:
        return Entry(folder, folder, "run", state=DAMAGED, detail=_cause(folder / MANIFEST, error))
    entry.state, entry.progress = state, read_progress(folder) if state != FINISHED else None
    entry.detail = "its training has ended" if manifest["status"] == "trained" else ""
    return entry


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


def is_at_work(lock: Path) -> bool:
    """For a lock whose owner waits for it."""
    try:
        return is_held(lock)
    except OSError:
        return _has_just_changed(lock.parent)


def _work_in(folder: Path) -> Iterator[Entry]:
    for scratch in (folder / EVALUATIONS).glob(".progress-*/"):
        with warning_if_damaged(scratch):
            command, state = read_command(scratch), RUNNING if is_at_work(scratch / ".lock") else INTERRUPTED
            adapts = command[:1] == ["adapt.py"] or (scratch / "state.safetensors").exists()
            changed = datetime.fromtimestamp(scratch.stat().st_mtime, UTC).isoformat(timespec="microseconds")
            entry = Entry(scratch, _holder_of(folder), "adaptation" if adapts else "prediction", changed, command)
            entry.state, entry.progress = state, read_progress(scratch)
            yield entry
