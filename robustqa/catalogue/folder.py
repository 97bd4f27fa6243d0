"""The catalogue itself: all that a save folder holds, what builds on what, and what is out of date."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from robustqa.catalogue.entries import (
    FINISHED,
    INTERRUPTED,
    OUT_OF_DATE,
    RUNNING,
    Entry,
    Problem,
    Source,
    absolute,
    entries_in,
    holder_of,
    is_at_work,
    noting_damage,
    source_name,
    walk,
    work_in,
)
from robustqa.catalogue.results import DEV, TEST, Checked, Questions, Result, split_of
from robustqa.errors import UserError
from robustqa.results import uploads
from robustqa.results.course_rules import COURSE_DATASETS
from robustqa.results.evaluation_files import EVALUATIONS, HEADER, parse_header
from robustqa.results.job_records import SWEEP, PipelineRecord, TableRecord, read_pipeline, read_sweep_file
from robustqa.results.old_commands import parts_of
from robustqa.results.runs import CHECKPOINT, manifest_if_readable
from robustqa.storage import file_digest

JOB_KEY = re.compile(r"-[0-9a-f]{8}$")  # in a sweep, a folder's name ends with its job's key


class Catalogue:
    """What a save folder holds at this moment, down to `depth` folders. It never reads weights.

    What cannot be read becomes one of the `problems`, and stops nothing else.
    """

    def __init__(self, save_dir: str | Path, depth: float = float("inf")) -> None:
        self.save_dir, self.root = Path(save_dir), absolute(save_dir)
        if not self.root.is_dir():
            raise UserError(f"{save_dir} is not a folder. Set --save-dir to the folder that holds your runs.")
        # The catalogue may be of one sweep alone, whose runs lie in the save folder around it.
        self.home = self.root.parents[1] if self.root.parent.name == "sweeps" else self.root
        self.sizes = walk(self.root, depth)
        self.entries: list[Entry] = []
        self.results: list[Result] = []  # those whose scores are final, oldest first
        self.sweeps: list[TableRecord] = []
        self.pipelines: list[PipelineRecord] = []
        self.problems: list[Problem] = []
        self.outside: list[Entry] = []  # the runs in other folders that these descend from
        self._questions: dict[str, Questions] = {}
        self._read: set[Path] = set()
        self._outdated: set[Path] = set()  # the evaluations that a step has made again in another way

        folders = sorted(folder for folder in self.sizes if _may_hold_entries(folder.relative_to(self.root)))
        for folder in folders:
            self._add(folder)
        for folder in folders:
            self._add_launchers(folder)
        self._add_ancestors()
        self.entries.sort(key=lambda entry: (entry.holder.parent, entry.created))
        self.results.sort(key=lambda result: result.header.created)
        self._tell_splits()

        everything = [*self.entries, *self.outside]
        self.owners = {result: entry for entry in everything for result in entry.results}
        self._by_digest: dict[str, list[Entry]] = defaultdict(list)
        for entry in everything:
            for digest in entry.weights | {result.digest for result in entry.results}:
                self._by_digest[digest].append(entry)
        self.parents = {
            entry: [parent for source in entry.sources if (parent := self.find(source, entry))] for entry in everything
        }
        self._mark_out_of_date()
        for result in dict.fromkeys([*self.results, *self.owners]):
            self._settle(result)
        self.checked = self._read_checked(folders)  # oldest first

    # What the catalogue tells.

    def find(self, source: Source, child: Entry | None = None) -> Entry | None:
        """The entry that a record describes. Its weights count before its path, because folders get moved."""
        path = source.get("run") or source.get("name")
        if same := [entry for entry in self._by_digest.get(str(source.get("digest")), ()) if entry is not child]:
            # Two runs can have the same weights, as 3 and 6 epochs do if both keep the second.
            return max(same, key=lambda entry: (_likeness(path, entry.holder), entry.is_model, not entry.replaced))
        # An ensemble may have had to evaluate a member itself, and then that evaluation names the member's weights.
        for result in self.results:
            if result.helper and result.digest == source.get("digest") and result.system.kind == "model":
                return self.find(result.system.sources[0], child)
        # Weights that were never evaluated, such as TAPT's, are known only by name. A younger run has just reused it.
        named = [
            entry
            for entry in (*self.entries, *self.outside)
            if source.get("run") and entry.run and not entry.weights and _likeness(path, entry.folder)
            if entry is not child and (child is None or entry.created <= child.created)
        ]
        return max(named, key=lambda entry: _likeness(path, entry.folder), default=None)

    def ancestors(self, source: Source, child: Entry | None = None) -> tuple[Source, list[Entry]]:
        """The model that this one's lineage starts from, and the runs that lead from that to this one, in order."""
        runs: list[Entry] = []
        while (entry := self.find(source, child)) and entry.run and entry not in runs:
            runs.insert(0, entry)
            source, child = entry.sources[0], entry
        return source, runs

    def place(self, path: Path) -> str:
        """A path as it is shown: from the save folder, or only by its last name if it lies outside."""
        inside = path.is_relative_to(self.root) and path != self.root
        return path.relative_to(self.root).as_posix() if inside else path.name

    def name(self, entry: Entry) -> str:
        """A folder's name stands for one system. Any other that answered there goes by what it is made of."""
        if entry.is_work or self.main_of(entry.holder) is entry:
            return self.place(entry.holder)
        return f"{' + '.join(map(source_name, entry.sources))} in {self.place(entry.holder)}"

    def name_of(self, result: Result) -> str:
        if result.home:
            return self.place(result.home)
        return self.name(self.owners[result]) if result in self.owners else source_name(result.system.sources[0])

    def is_replaced(self, result: Result) -> bool:
        """Its system may be, or only this evaluation of it, as after a change to a step's flags."""
        owner = self.owners.get(result) or self.main_of(holder_of(result.holder))
        return bool(owner and owner.replaced) or (result.folder in self._outdated and result.split.name != TEST)

    def state_of(self, pipeline: PipelineRecord) -> str:
        """It is finished if the steps that it has begun are."""
        is_running = is_at_work(pipeline.folder / ".pipeline.lock")
        return RUNNING if is_running else INTERRUPTED if pipeline.has_stopped else FINISHED

    def main_of(self, holder: Path) -> Entry | None:
        """The folder's model, or else the system that a pipeline uses there, or else the last that answered there."""
        held = [entry for entry in (*self.entries, *self.outside) if entry.holder == holder and not entry.is_work]
        return max(
            held,
            key=lambda entry: (entry.is_model, not entry.replaced, [r.header.created for r in entry.results[-1:]]),
            default=None,
        )

    @property
    def tables(self) -> list[TableRecord]:
        return [*(pipeline.table for pipeline in self.pipelines if pipeline.table), *self.sweeps]

    @property
    def for_course(self) -> bool:
        """Whether any questions are the course's, or those of the built-in sample, which rehearses it."""
        return any(COURSE_DATASETS.intersection(result.header.datasets) for result in self.results)

    @cached_property
    def handed_in(self) -> Checked | None:
        """The last checked file for the test set, and rather one that has not changed since."""
        return max(reversed(self.checked), key=lambda file: (file.is_test, file.intact), default=None)

    def dev_sets(self) -> list[dict[Entry, Result]]:
        """For each set of questions and decoder, its entries' newest results. The first set is the one to choose on.

        That is the dev set that most entries have answered. Test sets are left out, so that they pick nothing.
        """
        sets: dict[Hashable, dict[Entry, Result]] = defaultdict(dict)
        for entry in self.entries:
            for result in self.readable([result for result in entry.results if result.split.name != TEST]):
                sets[result.setting][entry] = result

        def rank(results: dict[Entry, Result]) -> tuple[bool, int, bool]:
            first, current = next(iter(results.values())), sum(not entry.replaced for entry in results)
            return first.split.name != DEV, -current, first.decoding.decoder == "starter"

        return sorted(sets.values(), key=rank)

    def readable(self, results: Iterable[Result]) -> list[Result]:
        """These with their answers loaded. One whose answers cannot be read becomes a problem."""
        found = []
        for result in results:
            if all(problem.path != result.folder for problem in self.problems):
                with noting_damage(result.folder, self.problems):
                    found += [result] if result.answers else []
        return found

    # How it is read.

    def _add(self, folder: Path, is_ancestor: bool = False) -> None:
        if folder.resolve() in self._read:
            return
        self._read.add(folder.resolve())
        results = []
        for path in folder.glob(f"{EVALUATIONS}/[!.]*/"):
            with noting_damage(path, self.problems):
                results += self._result_in(path)
        results.sort(key=lambda result: result.header.created)
        entries = entries_in(folder, results) if holder_of(folder) == folder else []
        if is_ancestor:
            self.outside += entries
            return
        # What a run's own command does after the training is part of that run.
        is_busy = any(entry.run and entry.state != FINISHED for entry in entries)
        work = [each for each in work_in(folder, self.problems) if not (is_busy and "--do-train" in each.command)]
        self.entries += entries + work
        unfinished = {result for entry in entries if not entry.has_final_scores for result in entry.results}
        self.results += [result for result in results if result not in unfinished]

    def _result_in(self, folder: Path) -> list[Result]:
        if not (folder / HEADER).exists():
            self.problems.append(Problem(folder, "unfinished", "This evaluation is still running, or it stopped."))
            return []
        header = parse_header(folder)
        if header.task not in ("qa", "ner"):
            self.problems.append(Problem(folder, "skipped", f"Its task is {header.task!r}, and not 'qa' or 'ner'."))
            return []
        if not header.system.sources:
            raise UserError("It names no model. Evaluate again.")
        return [Result(folder, header, self._questions)]

    def _add_launchers(self, folder: Path) -> None:
        """The pipeline and the sweep whose records lie in this folder."""
        with noting_damage(folder, self.problems):
            self.pipelines += filter(None, [read_pipeline(folder)])
        if (folder / SWEEP).exists():
            with noting_damage(folder / SWEEP, self.problems):
                self.sweeps.append(sweep := read_sweep_file(folder))
                for cell in sweep.cells:
                    if cell.folder and cell.folder.is_dir():  # a sweep's own folder holds none of its runs
                        self._add(cell.folder)

    def _add_ancestors(self) -> None:
        """Follow each run's parents into other folders, also if the whole project has moved."""
        waiting = [entry for entry in self.entries if entry.run]
        known = {entry.created for entry in waiting}  # a copied project still names the runs of its original
        while waiting:
            child = waiting.pop()
            for parts in (parts_of(source["run"]) for source in child.sources if source.get("run")):
                beside = [above.joinpath(*parts[-count:]) for count, above in enumerate(child.folder.parents[:3], 1)]
                for place in (Path(*parts), *beside):
                    if (created := str(manifest_if_readable(place).get("created", ""))) and created <= child.created:
                        if created not in known:
                            known.add(created)
                            self._add(place, is_ancestor=True)
                            waiting += [entry for entry in self.outside if entry.folder == place and entry.run]
                        break

    def _tell_splits(self) -> None:
        sets = defaultdict(list)
        held = (result for entry in (*self.entries, *self.outside) for result in entry.results)
        for result in dict.fromkeys([*self.results, *held]):
            sets[result.header.questions, result.header.split].append(result)
        for results in sets.values():
            split = split_of(results)
            for result in results:
                result.split = split

    def _mark_out_of_date(self) -> None:
        """By what is on record. Planning the jobs again would take too long."""
        content = cache(file_digest)
        reasons = {
            entry: f"{file} has changed since" for entry in self.entries if (file := _changed_data(entry, content))
        }
        made = self._entries_at({path for pipeline in self.pipelines for path in pipeline.made})
        reasons |= self._mark_replaced()
        # What a table keeps from before an edit is a result of its own, but nothing current may build on it.
        cells = [cell for table in self.tables for cell in table.cells]
        earlier = self._entries_at({cell.evaluation for cell in cells if cell.earlier})
        earlier -= self._entries_at({cell.evaluation for cell in cells if not cell.earlier})
        # A run that was made again may have the same weights as before, and then what builds on it still holds.
        alive = {weights for entry in set(self.entries).difference(earlier, reasons) for weights in entry.weights}
        renewed = {entry for entry in self.entries if entry.weights & alive and (entry.replaced or entry in earlier)}
        for entry in sorted(set(self.entries) - earlier, key=lambda entry: entry.created):  # parents come first
            parents = [parent for parent in self.parents[entry] if parent not in renewed]
            if stale := [p for p in parents if p in reasons or (p in earlier and entry in made)]:
                reasons.setdefault(entry, f"it builds on {self.name(stale[0])}, which is out of date")
                entry.replaced |= entry in made and any(parent.replaced or parent in earlier for parent in stale)
        for entry in self.entries:
            if entry.run and entry.state == FINISHED and not (entry.folder / CHECKPOINT).is_dir():
                reasons[entry] = "; ".join(filter(None, [reasons.get(entry), "its weights have been deleted"]))
            if entry in reasons and entry.state in (FINISHED, INTERRUPTED):
                unfinished = "unfinished, and " if entry.state == INTERRUPTED else ""
                entry.state, entry.detail, entry.progress = OUT_OF_DATE, unfinished + reasons[entry], None

    def _mark_replaced(self) -> dict[Entry, str]:
        """Mark what was made by a job that is no longer asked for, and give the reason for each."""
        cells = [cell for sweep in self.sweeps for cell in sweep.cells]
        places = {cell.evaluation or cell.folder for cell in cells}
        in_sweeps = [*self._entries_at(places)]
        for entry in in_sweeps:  # the list grows on the way
            in_sweeps += [parent for parent in self.parents[entry] if parent not in in_sweeps]
        in_steps = self._entries_at({path for pipeline in self.pipelines for path in pipeline.used})
        # An unfinished sweep does not list the parents that it has trained for the cells to come.
        is_settled = all(cell.status == "finished" for cell in cells)
        current = {_job_of(e): e for e in self.entries if e in in_steps or (is_settled and e in in_sweeps)}
        reasons = {}
        for pipeline in self.pipelines:
            self._outdated |= {r.folder for e in in_steps for r in e.results} & pipeline.made - pipeline.used - places
            has_ended = pipeline.has_steps and self.state_of(pipeline) == FINISHED
            for entry in self._entries_at(pipeline.made).difference(in_steps, in_sweeps):
                if successor := current.get(_job_of(entry)):
                    later = "a later result" if successor.holder == entry.holder else self.place(successor.holder)
                    reasons[entry] = f"replaced by {later}"
                # A cell that a sweep has dropped, such as yesterday's idea, is still a result of its own.
                elif has_ended and not JOB_KEY.search(entry.run.name if entry.run else entry.holder.name):
                    reasons[entry] = "its pipeline no longer uses it"
                entry.replaced = entry in reasons
        return reasons

    def _entries_at(self, paths: Collection[Path | None]) -> set[Entry]:
        return {e for e in self.entries if e.folder in paths or any(result.folder in paths for result in e.results)}

    def _settle(self, result: Result) -> None:
        """Find the run whose checkpoint gave this result, and the folder that stands for its system."""
        entry = self.owners.get(result)
        if result.system.kind == "model" and not (entry and entry.is_model):
            found = self.find(result.system.sources[0])
            entry = found if found and found.run else entry
        result.run = entry.run if entry else None
        if entry and (main := self.main_of(entry.holder)):
            # One model that was adapted with several settings or seeds is the folder's system each time.
            is_alike = not main.is_model and [s["digest"] for s in entry.sources] == [s["digest"] for s in main.sources]
            result.home = entry.holder if entry is main or is_alike else None

    def _read_checked(self, folders: Iterable[Path]) -> list[Checked]:
        results, files = {result.folder.resolve(): result for result in self.results}, []
        for folder in folders:
            with noting_damage(folder / uploads.LEDGER, self.problems):
                for upload in uploads.read_ledger(folder):
                    made_in = upload.maker and folder / upload.maker.folder / EVALUATIONS / upload.maker.evaluation
                    files.append(Checked(upload, folder, results.get(made_in.resolve()) if made_in else None))
        return sorted(files, key=lambda file: file.upload.checked)


def _may_hold_entries(relative: Path) -> bool:
    return not any(part in (CHECKPOINT, EVALUATIONS) or part.startswith(".") for part in relative.parts)


def _job_of(entry: Entry) -> tuple[Path, str, bool]:
    return entry.holder.parent, JOB_KEY.sub("", entry.run.name if entry.run else entry.holder.name), bool(entry.run)


def _likeness(path: object, folder: Path) -> int:
    """How many names at the end of a recorded path are the folder's."""
    pairs = zip(reversed(parts_of(path)), reversed(folder.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _changed_data(entry: Entry, content: Callable[[Path], str]) -> str | None:
    """A file that is not found has perhaps only moved, and one that is older than the run need not be read."""
    for typed, digest in entry.run.data_files.items() if entry.run else ():
        with suppress(OSError, ValueError):
            file = entry.find_path(typed)
            if file.stat().st_ctime > datetime.fromisoformat(entry.created).timestamp() and content(file) != digest:
                return "/".join(parts_of(typed)[-2:])
    return None
