"""Run folders: `NAME-01` with a manifest, a checkpoint, its code and, until it finishes, the state to resume from."""

import logging
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import robustqa
from robustqa import edits
from robustqa.cli import this_command
from robustqa.errors import UserError
from robustqa.storage import delete_file, digest, previous_version, read_versioned, remove_scratch, write_versioned

log = logging.getLogger(__name__)

RUN_VERSION = 1
MANIFEST = "manifest.json"
CHECKPOINT = "checkpoint"
STATE = "state.safetensors"
_PROGRESS, _PROGRESS_VERSION = "progress.json", 1
# Whatever else a manifest holds decides the weights.
_ABOUT_THE_RUN = {"name", "status", "fingerprint", "created", "finished", "versions", "results", "edits"}
_ABOUT_ITS_ORIGIN = {
    "command",
    "finished_by",
    "data_commands",
    "data_files",
    "data_rules",
    "data_sizes",
    "parent",
    "sources",
    "teachers",
    "transformed",  # the digest of what a transform made, which follows from its code and the seed
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def provenance() -> dict[str, Any]:
    """What is running, and with which libraries."""
    versions = {name: metadata.version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    return {
        "command": this_command(),
        "created": now(),
        "versions": {"robustqa": robustqa.__version__, "python": platform.python_version(), **versions},
    }


def read_manifest(run: Path) -> dict[str, Any]:
    return read_versioned(run / MANIFEST, RUN_VERSION)


def read_progress(run: Path) -> dict[str, Any] | None:
    """The `step`, `total` and `seconds_left` that an unfinished training last noted."""
    try:
        return read_versioned(run / _PROGRESS, _PROGRESS_VERSION)
    except (UserError, OSError):
        return None


def training_code(plugins: Sequence[Path]) -> dict[str, Path]:
    """The edited and the user's own files that a training runs. It may load some of the shipped ones only later."""
    code = edits.running()
    script = "tapt.py" if "tapt.py" in code.loaded() else "train.py"  # a script of the user's runs train.py's functions
    return code.in_use() | code.under((*edits.LOGITS, "robustqa/data/", "robustqa/training/", script), plugins)


def start_manifest(
    run: Path, name: str, identity: Mapping[str, Any], details: Mapping[str, Any], files: Mapping[str, Path] = {}
) -> None:
    code = edits.running()
    files = files or code.in_use()
    start = {"name": name, "status": "unfinished", "fingerprint": digest(identity), "edits": code.edits(files)}
    code.copy(files, run)
    write_versioned(run / MANIFEST, RUN_VERSION, {**start, **provenance(), **identity, **details})


@dataclass(frozen=True)
class Run:
    folder: Path
    results: dict[str, Any] | None = None  # of its training, if that had ended when the run was claimed

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT

    @property
    def state(self) -> Path:
        return self.folder / STATE

    def note_progress(self, step: int, total: int, seconds_left: float) -> None:
        progress = {"step": step, "total": total, "seconds_left": round(seconds_left)}
        with suppress(OSError):  # only status.py reads this note, so it is never worth ending a training for
            write_versioned(self.folder / _PROGRESS, _PROGRESS_VERSION, progress)

    def record_training(self, results: Mapping[str, Any]) -> None:
        """Training is over, though its command may still have an evaluation to do."""
        self._update(status="trained", results=results)

    def finish(self) -> None:
        self._update(status="finished", finished=now(), finished_by=this_command())

    def _update(self, status: str, **changes: Any) -> None:
        write_versioned(self.folder / MANIFEST, RUN_VERSION, read_manifest(self.folder) | {"status": status, **changes})
        if status != "unfinished":
            for leftover in (previous_version(self.state), self.state, self.folder / _PROGRESS):
                with suppress(PermissionError):  # the run is whole, and status.py --free lists a state that stays
                    delete_file(leftover)


def numbered_runs(save_dir: Path, name: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(name) + r"-([0-9]{2,})")
    found = (pattern.fullmatch(path.name) for path in (save_dir.iterdir() if save_dir.is_dir() else ()))
    return dict(sorted((int(match[1]), save_dir / match[0]) for match in found if match))


def manifest_if_readable(folder: Path) -> dict[str, Any]:
    try:
        return read_manifest(folder)
    except (UserError, OSError):
        return {}


@contextmanager
def claim_run(
    save_dir: Path, name: str, identity: Mapping[str, Any], details: Mapping[str, Any], plugins: Sequence[Path] = ()
) -> Iterator[Run]:
    """Hold the unfinished run of this name, `identity` and code that nobody else holds, or else the next number.

    `identity` is everything else that decides the weights. It and `details` go into a new run's manifest.
    The run is finished when the block ends without an error.
    """
    if not name or re.search(r"[/\\]", name):
        raise UserError(f"The run name {name!r} cannot name a folder. Put folders in --save-dir.")
    files = training_code(plugins)
    save_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(save_dir / ".lock"):
        taken = numbered_runs(save_dir, name)
        for folder in taken.values():
            manifest = manifest_if_readable(folder)
            changed = _changes(manifest, identity, edits.running().edits(files))
            resumable = manifest.get("status") != "finished" and not changed
            if (resumable or _never_started(folder)) and (lock := _try_lock(folder)):
                break
        else:
            if taken and manifest.get("status") == "unfinished" and changed:
                log.info(f"{folder} is unfinished, but is not resumed, because this command differs in its {changed}.")
            folder = save_dir / f"{name}-{max(taken, default=0) + 1:02d}"
            folder.mkdir()
            lock = FileLock(folder / ".lock")
            lock.acquire()
        for place in (folder, folder / CHECKPOINT, *folder.glob("evaluations/*/")):
            remove_scratch(place)
        if not (folder / MANIFEST).exists():
            start_manifest(folder, name, identity, details, files)
    try:
        run = Run(folder, read_manifest(folder).get("results"))
        yield run
        run.finish()
    finally:
        lock.release()


def _changes(manifest: Mapping[str, Any], identity: Mapping[str, Any], edited: edits.Edits) -> str:
    """What tells this command from the one that began a run, in words."""
    parts = []
    if manifest.get("fingerprint") != digest(identity):
        differing = (part for part in identity if digest(identity[part]) != digest(manifest.get(part)))
        parts = [part.removesuffix("_digest") for part in differing] or ["recipe"]
    # Earlier releases recorded no code. Their runs count as unedited, and as begun with the user's files as they are.
    then = manifest.get("edits", {name: found for name, found in edited.items() if name not in edits.shipped()})
    if files := edits.differences(then, edited):
        parts.append(f"code ({', '.join(files)})")
    return " and ".join(parts)


def _never_started(folder: Path) -> bool:
    """Whether a process was killed between making this folder and writing its manifest."""
    return folder.is_dir() and all(path.name.startswith(".") or path.name == edits.CODE for path in folder.iterdir())


def _try_lock(folder: Path) -> Any:
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


@dataclass(frozen=True, eq=False)
class Training:
    """A run, as its manifest tells it."""

    folder: Path
    manifest: dict[str, Any]
    name: str
    stage: str
    status: str
    created: str
    commands: list[tuple[str, ...]]  # those that made its data, then its own
    recipe: dict[str, Any]  # what decides its weights, apart from the seed
    seed: int | None
    sources: list[dict[str, Any]]  # the models whose weights it starts from: its parent, or a soup's members
    teachers: list[dict[str, Any]]
    data_files: dict[str, str]  # each with the digest that it had
    versions: dict[str, str]
    losses: list[float]
    validations: list[dict[str, float]]
    kept: str  # where in the training its checkpoint is from
    kept_early: bool  # whether that is before the end
    edits: dict[str, str]  # the code that it ran, where that was not the shipped code


def read_training(folder: Path) -> Training:
    """Each field is given its type here, so that a damaged one fails now and not where it is used."""
    manifest = read_manifest(folder)
    settings, results = dict(manifest.get("settings", {})), manifest.get("results") or {}
    seed, edited = settings.pop("seed", None), dict(manifest.get("edits", {}))
    recipe = {key: value for key, value in manifest.items() if key not in _ABOUT_THE_RUN | _ABOUT_ITS_ORIGIN}
    validations = [{tag: float(row[tag]) for tag in ("step", *row)} for row in results.get("validations", ())]
    if "loss_before" in results:
        validations.insert(0, {"step": 0, "val/MLM_loss": float(results["loss_before"])})
    return Training(
        folder,
        manifest,
        str(manifest["name"]),
        str(manifest["stage"]),
        str(manifest["status"]),
        str(manifest["created"]),
        [tuple(map(str, command)) for command in (*manifest.get("data_commands", ()), manifest["command"])],
        recipe | {"settings": settings} | edits.on_record(edited),
        seed,
        [*map(_source, manifest.get("sources") or [manifest["parent"]])],
        [*map(_source, manifest.get("teachers", ()))],
        dict(manifest.get("data_files", {})),
        dict(manifest.get("versions") or {}),
        [float(loss) for loss in results.get("losses", ())],
        validations,
        kept_epoch(manifest),
        results.get("best_step") not in (None, results.get("step")),
        edited,
    )


def kept_epoch(manifest: Mapping[str, Any]) -> str:
    """Such as "epoch 1 of 4". A training that was cut short gives its step, and one that picked nothing gives ""."""
    settings, results = manifest.get("settings", {}), manifest.get("results") or {}
    best, last, epochs = results.get("best_step"), results.get("step"), settings.get("num_epochs")
    if not best:
        return ""
    stopped_early = settings.get("patience") and results["stale"] >= settings["patience"]
    if settings.get("max_steps") or stopped_early or not epochs:
        return f"step {best:,} of {last:,}"
    return f"epoch {round(epochs * best / last, 1):g} of {epochs:g}"


def _source(described: Mapping[str, Any]) -> dict[str, Any]:
    return {**described, "name": str(described["name"])}
