"""What the pipelines and sweeps of a save folder have made, which of that they still use, and how far they are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robustqa.jobs import _upgrade, ledger
from robustqa.jobs._memory import PIPELINE, read_history
from robustqa.jobs.job import _flat
from robustqa.results._recorded import parts_of
from robustqa.results._sweeps import SWEEP, Sweep, read_sweep_file
from robustqa.status._entries import FINISHED, INTERRUPTED, RUNNING, Entry, is_at_work, warning_if_damaged


@dataclass(frozen=True)
class PipelineState:
    folder: Path
    state: str  # finished means only that the steps which it has begun are
    step: str | None  # the first that is unfinished, or else the last that it has begun
    remembers_flags: bool


@dataclass
class Launchers:
    pipelines: list[PipelineState] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    made: set[Entry] = field(default_factory=set)
    in_pipeline: set[Entry] = field(default_factory=set)  # what the steps asked for when they last ran
    in_old_pipeline: set[Entry] = field(default_factory=set)  # the same, in the first release's steps.json
    in_cells: set[Entry] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # the folders in remembered flags, such as --add-runs
    all_read: bool = True

    @property
    def unfinished_sweeps(self) -> list[Sweep]:
        return [sweep for sweep in self.sweeps if any(cell.status != "finished" for cell in sweep.cells)]


def read_launchers(folders: Iterable[Path], entries: Sequence[Entry]) -> Launchers:
    found = Launchers()
    owners = {entry.folder: entry for entry in entries}
    owners |= {answered.folder: entry for entry in entries for answered in entry.answered}
    for folder in folders:
        was_read = False
        with warning_if_damaged(folder):
            if any((folder / name).exists() for name in (ledger.LEDGERS, PIPELINE, "steps.json")):
                _add_ledger(found, folder, owners)
            if (folder / SWEEP).exists():
                found.sweeps.append(sweep := read_sweep_file(folder))
                places = [place for cell in sweep.cells for place in (cell.evaluation, cell.folder)]
                found.in_cells.update(owners[place] for place in places if place in owners)
            was_read = True
        found.all_read &= was_read
    return found


def _add_ledger(found: Launchers, save_dir: Path, owners: dict[Path, Entry]) -> None:
    def behind(record: dict) -> set[Entry]:
        """An output is a run, or a file of an evaluation. An unfinished training has only its command."""
        outputs = [save_dir / name for name in record.get("outputs", ())]
        made = {owners[path] for output in outputs for path in (output, output.parent) if path in owners}
        made = {entry for entry in made if entry.folder != save_dir}
        if "command" in record:
            made |= {run for run in runs if run.command == record["command"]}
        return made

    runs = {entry for entry in owners.values() if entry.manifest and entry.save_dir == save_dir}
    history = read_history(save_dir)
    for flags in (history["flags"], *history["choices"].values()):
        found.named.update(part for value in _flat(flags.values()) for part in parts_of(value))
    steps = {step: set(record["jobs"]) for step, record in sorted(history["steps"].items())}
    asked, begun, done = set().union(*steps.values()), set(), set()
    for file in (save_dir / ledger.LEDGERS).glob("*.json"):
        key = file.stem.rpartition("-")[2]
        for record in ledger.read_entries(file).values():
            made = behind(record)
            found.made |= made
            found.in_pipeline |= made if key in asked else set()
            begun.add(key)
            if "outputs" in record or any(run.state == FINISHED for run in made):
                done.add(key)

    old = _upgrade._read_steps(save_dir)
    for label, record in old.items():
        found.made |= behind(record)
        if not label.endswith(record["key"]):  # with its key, a label stands for an earlier version of that training
            found.in_old_pipeline |= behind(record)

    if any(history.values()) or old:
        # Work that was taken up from steps.json has no file in the ledger.
        lacking = (begun if old else asked) - done
        stopped = [step for step, keys in steps.items() if keys & lacking]
        has_stopped = stopped if steps else any("started" in record for record in old.values())
        state = RUNNING if is_at_work(save_dir / ".pipeline.lock") else INTERRUPTED if has_stopped else FINISHED
        step = stopped[0] if stopped else max(steps, default=None)
        found.pipelines.append(PipelineState(save_dir, state, step, bool(history["flags"])))
