"""What pipelines and sweeps keep in a save folder. jobs/ writes these files, and the catalogue shows them.

SAVE_DIR/
    .ledger/NAME-KEY.json    a job's attempts. Each job has its own file, so two sweeps never write the same one
    .ledger/defaults/        the scripts' defaults under each version of the code
    .ledger/released/        the user's code that a release's jobs are taken to have run
    sweeps/GRID/sweep.json   the rows of a sweep's table
    steps.json               the ledger of the first release
    pipeline.json
        flags      those that were typed, with their latest values
        choices    those of a single step, such as step 5's epochs, under the name of its section
        steps      for each step that has begun: the flags that it keeps, its jobs' keys and its rows
        places     where each relative path led, as seen from SAVE_DIR, so that it is found from any working directory
        recipe     the `text` of its profile, its name if it is `included` with robustqa, and the text of each such
                   profile that it has `begun`
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from robustqa.errors import UserError
from robustqa.results.evaluation_files import QUESTIONS, read_typed
from robustqa.results.runs import manifest_if_readable, now, numbered_runs
from robustqa.storage import read_versioned, write_versioned

LEDGER, FIRST_LEDGER, PIPELINE, SWEEP, VERSION = ".ledger", "steps.json", "pipeline.json", "sweep.json", 1


@dataclass
class Attempt:
    """A job as it ran on one set of inputs and one version of the code."""

    key: str  # a hash of its command and of what its inputs held
    name: str = ""  # of its run or its folder
    started: str = ""  # only a training that has not been seen to end has this, and its `command`
    command: list[str] = field(default_factory=list)
    outputs: dict[str, str] = field(default_factory=dict)  # each path from the save folder, with a hash of its content
    code: dict[str, Any] = field(default_factory=dict)  # what it loaded, as robustqa/edits.py records that
    edits: dict[str, str] = field(default_factory=dict)  # those that it and the jobs before it ran
    seconds: float | None = None  # unknown if it was resumed


@dataclass
class JobFile:
    commands: dict[str, Attempt]  # the one that was used last comes last
    created: str = ""  # the first release wrote no date


@dataclass(frozen=True)
class RowRecord:
    """A row of a table of scores, at one seed."""

    label: str
    axes: dict[str, Any]
    seed: int | None
    folder: Path | None
    evaluation: Path | None = None  # which of the folder's evaluations it is
    status: str = "finished"  # or pending, or failed
    name: str = ""  # what --members and --rerun call it
    reason: str = ""  # why a step chose this system
    edits: dict[str, str] = field(default_factory=dict)  # those that its jobs ran
    predates: list[str] = field(default_factory=list)  # the files that have changed since
    earlier: bool = False  # whether other code has made the row again, so that this one is only there to compare

    def stored(self, start: Path) -> dict[str, Any]:
        paths = {"folder": self.folder, "evaluation": self.evaluation}
        return vars(self) | {name: path and relative(path, start) for name, path in paths.items()}


@dataclass(frozen=True, eq=False)
class TableRecord:
    folder: Path
    title: str  # empty for a pipeline
    baseline: str | None
    cells: list[RowRecord]


@dataclass(frozen=True)
class PipelineRecord:
    """A folder's ledger of jobs, and the steps that have run there. Results are named by their runs or evaluations."""

    folder: Path
    made: set[Path]  # by any job, a sweep's too
    used: set[Path]  # by the steps when they last ran, and by the earlier rows that their tables show
    table: TableRecord | None
    has_steps: bool  # false if only sweeps have run there
    step: str | None  # the first that is unfinished, or else the last that has begun
    has_stopped: bool
    remembers_flags: bool


def relative(path: str | Path, start: Path) -> str:
    with suppress(ValueError):  # it is on another drive
        return Path(os.path.relpath(path, start)).as_posix()
    return str(Path(path).resolve())


def read_job_file(file: Path) -> JobFile:
    return read_typed(file, VERSION, JobFile) if file.exists() else JobFile({}, now())


def write_job_file(file: Path, content: JobFile) -> None:
    write_versioned(file, VERSION, msgspec.to_builtins(content))


def read_first_ledger(save_dir: Path) -> dict[str, Attempt]:
    return read_job_file(save_dir / FIRST_LEDGER).commands


def read_history(save_dir: Path) -> dict[str, Any]:
    path = save_dir / PIPELINE
    stored = read_versioned(path, VERSION) if path.exists() else {}
    history = {part: stored.get(part, {}) for part in ("flags", "choices", "steps", "places", "recipe")}
    if not all(isinstance(part, dict) for part in history.values()):
        raise UserError(f"{path} is damaged. Delete it, and give the flags again: no finished work is lost.")
    return history


def write_sweep_file(table: TableRecord) -> None:
    about = {"name": table.folder.name, "title": table.title, "baseline": table.baseline}
    write_versioned(table.folder / SWEEP, VERSION, about | {"cells": [row.stored(table.folder) for row in table.cells]})


def read_sweep_file(folder: Path) -> TableRecord:
    saved = read_versioned(folder / SWEEP, VERSION)
    rows = _rows(saved["cells"], folder / SWEEP)
    return TableRecord(folder, str(saved["title"] or saved["name"]), saved["baseline"], rows)


def _rows(stored: list[Any], file: Path) -> list[RowRecord]:
    try:
        return msgspec.convert(
            stored, list[RowRecord], dec_hook=lambda _, path: Path(os.path.normpath(file.parent / path))
        )
    except msgspec.ValidationError as error:
        raise UserError(f"{file} is damaged ({error}). Restore it or move it away.") from None


def runs_of(attempt: Attempt, save_dir: Path) -> dict[Path, dict[str, Any]]:
    """The manifests of the runs that an unfinished attempt's very command has begun or finished."""
    manifests = {run: manifest_if_readable(run) for run in numbered_runs(save_dir, attempt.name).values()}
    if not attempt.command:  # the first release did not record it, but gave a sweep's run a name of its own
        return manifests
    return {
        run: its for run, its in manifests.items() if attempt.command in (its.get("command"), its.get("finished_by"))
    }


def read_pipeline(folder: Path) -> PipelineRecord | None:
    if not any((folder / name).exists() for name in (LEDGER, PIPELINE, FIRST_LEDGER)):
        return None

    def results_of(attempt: Attempt) -> set[Path]:
        outputs = (folder / name for name in list(attempt.outputs)[:1])
        return {path.parent if path.name == QUESTIONS else path for path in outputs} or {*runs_of(attempt, folder)}

    def has_ended(attempt: Attempt) -> bool:
        return bool(attempt.outputs) or any("finished" in its for its in runs_of(attempt, folder).values())

    def job_name(result: Path) -> str:
        return re.sub(r"(-[0-9a-f]{8})?(-\d+)?$", "", relative(result, folder).partition("/")[0])

    history, old = read_history(folder), read_first_ledger(folder)
    steps = dict(sorted(history["steps"].items()))
    rows = _rows([row for step in steps.values() for row in step.get("rows", ())], folder / PIPELINE)
    rows = [row for row in rows if row.evaluation]
    asked = {key for step in steps.values() for key in step["jobs"]}
    jobs = {file.stem[-8:]: [*read_job_file(file).commands.values()] for file in (folder / LEDGER).glob("*.json")}
    made = {path for attempts in (*jobs.values(), old.values()) for one in attempts for path in results_of(one)}
    used = {path for key in asked & jobs.keys() for one in jobs[key][-1:] for path in results_of(one)}
    used |= {path for row in rows for path in (row.folder, row.evaluation) if path}
    # In the first release's ledger, a label that ends with its key is an earlier version of a job.
    renewed, latest = set(map(job_name, used)), [one for label, one in old.items() if not label.endswith(one.key)]
    used |= {path for one in latest for path in results_of(one) if job_name(path) not in renewed}

    # Work that was taken up from that ledger has no file in today's.
    lacking = (jobs.keys() if old else asked) - {key for key in jobs if any(map(has_ended, jobs[key][-1:]))}
    stopped = [name for name, step in steps.items() if lacking.intersection(step["jobs"])]
    return PipelineRecord(
        folder,
        made,
        used,
        TableRecord(folder, "", rows[0].label, [replace(row, seed=None) for row in rows]) if rows else None,
        has_steps=bool(history["flags"] or steps or old),
        step=stopped[0] if stopped else max(steps, default=None),
        has_stopped=bool(stopped) if steps else any(one.started for one in old.values()),
        remembers_flags=bool(history["flags"]),
    )
