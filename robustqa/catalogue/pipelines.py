"""What the pipelines and sweeps of a save folder have made, which of that they still use, and how far they are."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.catalogue.entries import FINISHED, INTERRUPTED, RUNNING, Entry, is_at_work
from robustqa.jobs import ledger, upgrade
from robustqa.jobs.memory import PIPELINE, read_history
from robustqa.results.sweeps import Cell, Sweep

_KEY = re.compile(r"-[0-9a-f]{8}$")  # in a sweep, a folder's name ends with its job's key


@dataclass(frozen=True)
class Pipeline:
    """A folder's ledger of jobs, and the steps that have run there."""

    folder: Path
    state: str | None  # None if only sweeps have run there; finished means that the steps which it has begun are
    step: str | None  # the first that is unfinished, or else the last that it has begun
    remembers_flags: bool
    made: set[Entry]  # by any job, a sweep's too
    used: set[Entry]  # what the steps asked for when they last ran
    table: Sweep | None  # the rows that the steps printed, of which the first is the baseline
    names: dict[Path, str]  # what --members calls each row, by the row's evaluation on dev
    reasons: dict[Path, str]  # why a step chose a system, by the same


def read_pipeline(folder: Path, entries: Sequence[Entry]) -> Pipeline | None:
    if not any((folder / name).exists() for name in (ledger.LEDGERS, PIPELINE, "steps.json")):
        return None
    runs = [entry for entry in entries if entry.run and entry.save_dir == folder]
    owners = {entry.folder: entry for entry in entries if entry.run}
    owners |= {result.folder: entry for entry in entries for result in entry.results}

    def behind(record: Mapping[str, Any]) -> set[Entry]:
        """An output is a run, or a file of an evaluation. An unfinished training has only its command."""
        outputs = [folder / name for name in record.get("outputs", ())]
        finished = {owners[path] for output in outputs for path in (output, output.parent) if path in owners}
        return finished | {run for run in runs if list(run.command) == record.get("command")}

    history = read_history(folder)
    steps = dict(sorted(history["steps"].items()))
    asked = {key for record in steps.values() for key in record["jobs"]}
    made, used, begun, done = set(), set(), set(), set()
    for file in (folder / ledger.LEDGERS).glob("*.json"):
        key = file.stem.rpartition("-")[2]
        for record in ledger.read_entries(file).values():
            theirs = behind(record)
            made |= theirs
            used |= theirs if key in asked else set()
            begun.add(key)
            if "outputs" in record or any(run.state == FINISHED for run in theirs):
                done.add(key)

    # The first release kept its ledger in steps.json. There, a label that ends with its key is an earlier version.
    old, renewed = upgrade.read_old_steps(folder), set(map(_job_name, used))
    for label, record in old.items():
        made |= behind(record)
        if not label.endswith(record["key"]):
            used |= {entry for entry in behind(record) if _job_name(entry) not in renewed}

    lacking = (begun if old else asked) - done  # work that was taken up from steps.json has no file in the ledger
    stopped = [step for step, record in steps.items() if lacking.intersection(record["jobs"])]
    has_stopped = stopped if steps else any("started" in record for record in old.values())
    state = RUNNING if is_at_work(folder / ".pipeline.lock") else INTERRUPTED if has_stopped else FINISHED
    asked_rows = [row for record in steps.values() for row in record.get("rows", ())]
    rows = {folder / row["evaluation"]: row for row in asked_rows if row["evaluation"]}
    cells = [Cell(str(row["label"]), {}, None, place.parents[1], place, "finished") for place, row in rows.items()]
    return Pipeline(
        folder,
        state if history["flags"] or steps or old else None,
        stopped[0] if stopped else max(steps, default=None),
        bool(history["flags"]),
        made,
        used,
        Sweep(folder, "", cells[0].label, cells) if cells else None,
        {place: str(row["name"]) for place, row in rows.items()},
        {place: str(row["reason"]) for place, row in rows.items() if row.get("reason")},
    )


def replacements(
    entries: Sequence[Entry],
    pipelines: Sequence[Pipeline],
    sweeps: Sequence[Sweep],
    parents: Mapping[Entry, Sequence[Entry]],
) -> dict[Entry, Entry | None]:
    """What was made by a job that is no longer asked for, each with whatever now stands under its name."""
    places = {cell.evaluation or cell.folder for sweep in sweeps for cell in sweep.cells}
    cells = [e for e in entries if e.folder in places or places.intersection(result.folder for result in e.results)]
    in_sweeps = _with_ancestors(cells, parents)
    in_steps = {entry for pipeline in pipelines for entry in pipeline.used}
    # An unfinished sweep does not list the parents that it has trained for the cells to come.
    is_settled = all(cell.status == "finished" for sweep in sweeps for cell in sweep.cells)
    current = {_job_name(entry): entry for entry in entries if entry in in_steps or (is_settled and entry in in_sweeps)}
    found = {}
    for pipeline in pipelines:
        for entry in pipeline.made - in_steps - in_sweeps:
            successor = current.get(_job_name(entry))
            # A cell that a sweep has dropped, such as yesterday's idea, is still a result of its own.
            if successor or (pipeline.state == FINISHED and not _KEY.search(_name(entry))):
                found[entry] = successor
    return found


def _with_ancestors(entries: Iterable[Entry], parents: Mapping[Entry, Sequence[Entry]]) -> set[Entry]:
    found, waiting = set(), list(entries)
    while waiting:
        if (entry := waiting.pop()) not in found:
            found.add(entry)
            waiting += parents[entry]
    return found


def _name(entry: Entry) -> str:
    return entry.run.name if entry.run else entry.holder.name


def _job_name(entry: Entry) -> tuple[Path, str, bool]:
    return entry.holder.parent, _KEY.sub("", _name(entry)), bool(entry.run)
