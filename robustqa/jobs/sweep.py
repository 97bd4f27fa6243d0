"""What sweep.py works with: a grid's cells, the state of their jobs, and the places where those can run."""

import logging
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from robustqa.catalogue.scores import score_text
from robustqa.errors import UserError
from robustqa.jobs.checks import check_code, check_models
from robustqa.jobs.commands import Worker, cluster_workers, local_workers, quoted, spell, visible_gpus
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, Table, augmentation, is_code, names_in, readable, with_parents
from robustqa.jobs.pipeline import Pipeline
from robustqa.jobs.plan import Parse, Plan, naming
from robustqa.jobs.runner import estimate, run_jobs
from robustqa.jobs.settings import Settings, is_indomain, rule_for, without_translation
from robustqa.jobs.steps import add_steps
from robustqa.jobs.toml_tables import Grid, find_grid, inheriting, read_grid
from robustqa.results.job_records import PIPELINE, TableRecord, write_sweep_file

log = logging.getLogger(__name__)

_NO_FLAGS = ("seeds", "answer-test", "from")
_INPUTS = ("model", "corpus", "train-dir", "train-datasets", "teacher", "xtune-teacher")


class Sweep(Plan):
    """Whatever is wrong with the grid or its data is raised as this is made, before anything runs."""

    keeps_parents = True  # after an edit

    def __init__(self, flags: Namespace, parse: Parse, grid: Grid | None = None) -> None:
        self.flags, self.pipeline = flags, _pipeline_in(flags, parse) if flags.pipeline else None
        super().__init__((self.pipeline or flags).data_dir, flags.save_dir, parse, flags.rerun)
        earlier = grid or read_grid(find_grid(flags.grid), as_released=True)
        grid = grid or read_grid(find_grid(flags.grid))
        base = replace(self.pipeline.settings(), rule=self.pipeline.rule) if self.pipeline else Settings()
        self.settings = replace(base, **grid.settings).with_flags(flags)
        self._plan(grid)
        if [job.table for job in earlier.tables.values()] != [job.table for job in grid.tables.values()]:
            # An upgrade has changed the grid's parents, and must not repeat those that the folder has trained.
            today = set(self.jobs)
            self._plan(earlier)
            if any(job.script in TRAINING and job.key in self.ledger.files for job in {*self.jobs} - today):
                log.info(f"{self.save_dir} keeps the parents that it began with. For today's, change --save-dir.")
                grid = earlier
            self._plan(grid)
        # The jobs show which files the grid trains on. If those call for a rule, it is planned again under that.
        ours = [job for job in self.jobs if not job.is_own and job.script != "aug_context"]
        models = [job.origin for job in ours if job.origin and job.script not in AUGMENTING]
        if not self.pipeline and (rule := rule_for([job.flags for job in ours], models)):
            self.settings = replace(self.settings, rule=rule)
            self._plan(grid)
        self._look_up()

    def keeps(self, job: Job) -> bool:
        return self.flags.keep or (self.keeps_parents and job.name not in self.grid.cells and not job.home)

    def member(self, job: Job, ensemble: Table) -> Job:
        """Members answer in jobs of their own, so that two ensembles never run one member at the same time."""
        if "eval-dir" in ensemble and "eval-datasets" in ensemble:  # a user's script may have neither
            return self.answering(job, ensemble["eval-dir"], ensemble["eval-datasets"])
        return job

    @property
    def names(self) -> list[str]:
        return [*self.grid.tables]

    def log_plan(self) -> None:
        """The commands that are due, and an estimate of their time and disk."""
        ledger = self.ledger
        for job in self.jobs:
            state = f"\n{spell(ledger.command(job))}" if ledger.is_due(job) else f": done, {ledger.path(job)}"
            log.info(f"# {job.label}{state}")
        log.info(estimate({"": ledger.due(self.jobs)}, self.settings.model))

    def run(self) -> None:
        """Run the jobs that are due. A failure stops only what depends on it, and `check` raises it afterwards."""
        workers = self.workers()
        self.ledger.note_use()
        run_jobs(self.ledger, self.jobs, workers, lambda: write_sweep_file(self.table()))

    def workers(self) -> list[Worker]:
        flags, logs = self.flags, self.save_dir / "logs" / "submitit"
        if flags.cluster:
            return cluster_workers(flags.cluster, flags.cluster_options, flags.cluster_jobs, logs)
        return local_workers(flags.gpus or visible_gpus())

    def table(self) -> TableRecord:
        """A row does not show the file of a user's code, unless only that tells it from another row."""
        short = {name: readable(name, self.grid.tables[name].axes) for name in self.grid.cells}
        times = Counter(short.values())
        labels = {name: self._renamed(label if times[label] == 1 else name) for name, label in short.items()}
        rows = [row for job in self.cells for row in self.ledger.rows(job, labels[job.name])]
        rows = [replace(row, axes={axis: self._renamed(at) for axis, at in row.axes.items()}) for row in rows]
        rows.sort(key=lambda row: (self.grid.cells.index(row.name), not row.earlier))
        folder = self.save_dir / "sweeps" / self.grid.name
        return TableRecord(folder, self.grid.title, labels.get(self.grid.baseline or ""), rows)

    def log_results(self) -> None:
        log.info(f"\n{score_text(self.save_dir, self.table())}\n")
        for job in (job for job in self.tests if not self.ledger.is_due(job)):
            log.info(f"Leaderboard file of {self._renamed(job.name)}: {self.ledger.outputs(job)[-1]}")
        log.info(f"Tables and figures: {spell(['report.py', '--save-dir', self.save_dir])}")

    def check(self) -> None:
        if failures := self.ledger.failures:
            failed, waiting = ", ".join(f"`{job.label}`" for job in failures), len(self.ledger.due()) - len(failures)
            raise UserError(
                f"{failed} failed, which held up {waiting} other job(s). The same command tries only those."
            )

    def _plan(self, grid: Grid) -> None:
        """Add each cell at each of its seeds, after the parents that it needs."""
        self.grid = grid = _with_wordnet(grid) if self._replaces_translation else grid
        try:
            TopologicalSorter({name: names_in(job.table) for name, job in grid.tables.items()}).prepare()
        except CycleError as error:
            place, circle = grid.tables[error.args[1][-1]].place, " -> ".join(reversed(error.args[1]))
            raise UserError(f"{place}: these wait for each other: {circle}.") from None
        self.named = {}
        self.borrowed: list[Job] = []  # from the pipeline
        self.cells: list[Job] = []  # the job that scores each cell, at each seed
        self.tests: list[Job] = []
        for name in grid.cells:
            jobs = [self.scoring(self.named[name, seed]) for seed in self._add(name)]
            self.cells += jobs
            self.tests += map(self.on_test, jobs if grid.tables[name].table.get("answer-test") else ())
        self.jobs = with_parents(sorted([*self.cells, *self.tests], key=lambda job: grid.cells.index(job.name)))

    def _add(self, name: str) -> list[int | None]:
        """Add a table at its own seeds, or else at those of what it builds on, and give them."""
        if seeds := [seed for other, seed in self.named if other == name]:
            return seeds
        written = self.grid.tables.get(name)
        if self.pipeline and (source := written.table.get("from") if written else name):
            if not (job := self.pipeline.named.get((source, None))):
                raise UserError(f"The grid builds on `{source}`, but {self.flags.pipeline} has no job of that name.")
            self.named[name, None] = job
            self.borrowed += with_parents([job])
            return [None]
        assert written
        parents = (parent for parent in names_in(written.table) if self.pipeline or parent in self.grid.tables)
        seeded = {parent: theirs for parent in parents if (theirs := self._add(parent)) != [None]}
        repeats = name in self.grid.cells and written.script in ("train", "adapt")
        own = written.table.get("seeds") or (self.settings.seeds if repeats else ())
        seeds = list(dict.fromkeys(own or next(iter(seeded.values()), [None])))
        for parent, theirs in seeded.items():
            if missing := [seed for seed in seeds if seed not in theirs]:
                raise UserError(f"{written.place}: `{parent}` has no seed {missing[0]}. Give both the same `seeds`.")
        for seed in seeds:
            self.add_job(replace(self._with_settings(written), seed=seed))
        return seeds

    def _with_settings(self, job: Job) -> Job:
        """With --from, a training has the settings of the pipeline's first of its kind, unless its table has others."""
        table = {key: value for key, value in job.table.items() if key not in _NO_FLAGS}
        for other in self.pipeline.jobs if self.pipeline and job.script in TRAINING else ():
            if (other.script, is_indomain(other.table)) == (job.script, is_indomain(table)):
                theirs = {flag: other.flags[flag] if is_code(value) else value for flag, value in other.table.items()}
                table = inheriting({flag: value for flag, value in theirs.items() if flag not in _INPUTS}, table)
                break
        return replace(job, table=table, settings=self.settings)

    def _look_up(self) -> None:
        """Check what is planned, find how far it is, and say so."""
        planned, ledger, pipeline = {name for name, _ in self.named}, self.ledger, self.pipeline
        for job in (self._with_settings(job) for name, job in self.grid.tables.items() if name not in planned):
            with naming(job):  # a parent that no cell uses is checked too, though not its files
                check_code([replace(job, flags=self.read_flags(job))])
        check_code(job for job in self.jobs if job not in self.borrowed)
        self.check_rerun(list(dict.fromkeys(job.name for job in (*self.jobs, *self.cells))))
        if pipeline:
            pipeline.check_up_to_date([] if self.rerun else self.borrowed)
            ledger.take_over(pipeline.ledger, self.borrowed)
        ledger.look_up(self.jobs)
        check_models(ledger, self.jobs)
        done = len(self.jobs) - len(ledger.due())
        log.info(f"{self.grid.name}: {len(self.cells)} cell(s) in {len(self.jobs)} job(s), of which {done} are done.")
        ledger.log_edits(self.jobs)
        replaceable = {name for name, job in self.grid.tables.items() if "from" in job.table}
        if not pipeline and (self.save_dir / PIPELINE).exists() and replaceable & {job.name for job in ledger.due()}:
            log.info(f"To build on this folder's in-domain runs instead, add --from {quoted([self.save_dir])}")

    @property
    def _replaces_translation(self) -> bool:
        return self.flags.no_backtranslation or bool(self.pipeline and self.pipeline.flags.no_backtranslation)

    def _renamed(self, value: Any) -> Any:
        is_renamed = self._replaces_translation and isinstance(value, str)
        return value.replace("backtranslation", "wordnet for backtranslation") if is_renamed else value


def _pipeline_in(flags: Namespace, parse: Parse) -> Pipeline:
    """The pipeline of --from, up to its fine-tunes. It keeps all that --rerun does not name."""
    if not (flags.pipeline / PIPELINE).is_file():
        raise UserError(f"--from needs the save folder of a pipeline, and {flags.pipeline} has no {PIPELINE}.")
    given = ["--save-dir", flags.pipeline, "--keep", *(["--data-dir", flags.data_dir] if flags.data_dir else [])]
    theirs = Namespace(**parse("run", [*map(str, given)]) | {"rerun": flags.rerun})
    add_steps(pipeline := Pipeline(theirs, parse, "05_finetune"), before="06")
    return pipeline


def _with_wordnet(grid: Grid) -> Grid:
    """With WordNet in the place of back translation, and a title that says so."""
    changed = {
        name: replace(job, table=without_translation(job.table))
        for name, job in grid.tables.items()
        if job.script in AUGMENTING and augmentation(job.table) == "backtranslation"
    }
    note = " (with WordNet in the place of back translation)" if changed else ""
    return replace(grid, title=grid.title + note, tables=grid.tables | changed)
