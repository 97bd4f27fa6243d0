"""What sweep.py works with: a grid's cells, the state of their jobs, and the places where those can run."""

import logging
from argparse import Namespace
from collections import Counter
from dataclasses import fields, replace
from typing import Any

from robustqa.errors import UserError
from robustqa.jobs import ledger, summary
from robustqa.jobs._code import readable
from robustqa.jobs._commands import spell
from robustqa.jobs._plan import Plan
from robustqa.jobs.estimate import disk_bytes, estimate, gigabytes, model_bytes
from robustqa.jobs.flags import Parse, script_defaults
from robustqa.jobs.grid import Entry, Grid, Settings, find_grid, read_grid
from robustqa.jobs.job import AUGMENTING, _augmentation, in_order
from robustqa.jobs.runner import Progress, run_jobs, warn_of_edits
from robustqa.jobs.workers import Worker, local_workers, visible_gpus

log = logging.getLogger(__name__)


class Sweep:
    """Whatever is wrong with the grid or its data is raised as this is made, before anything runs."""

    def __init__(self, flags: Namespace, parse: Parse) -> None:
        self.flags, self.parse = flags, parse
        grid = read_grid(find_grid(flags.grid))
        given = {field.name: getattr(flags, field.name) for field in fields(Settings)}
        settings = replace(grid.settings, **{name: value for name, value in given.items() if value is not None})
        self.model = settings.model
        self.grid = _with_wordnet(grid) if flags.no_backtranslation else grid
        self.cells = Plan(settings, flags.data_dir, parse, self.grid.entries, save_dir=flags.save_dir).all_cells()
        self._shorten_names()
        if flags.no_backtranslation:
            self.cells = [
                replace(cell, label=_renamed(cell.label), axes={axis: _renamed(at) for axis, at in cell.axes.items()})
                for cell in self.cells
            ]
        self.progress = Progress(ledger.survey(in_order(self.cells), flags.save_dir))
        jobs, due = len(self.progress.products), len(self.progress.due)
        log.info(f"{grid.name}: {len(self.cells)} cell(s) in {jobs} job(s), of which {jobs - due} are done.")
        warn_of_edits(self.progress.products)

    def log_plan(self) -> None:
        """The commands that are due, and an estimate of their time and disk."""
        for job, product in self.progress.products.items():
            log.info(f"# {job.label}" + (f"\n{spell(product.due)}" if product.due else f": done, {product.path}"))
        if due := self.progress.due:
            log.info(estimate(due, lambda script: script_defaults(script, self.parse), self.flags.save_dir))
            log.info(f"Disk: up to {gigabytes(disk_bytes(due, model_bytes(self.model)))}.")

    def run(self) -> None:
        """Run the jobs that are due. A failure stops only what depends on it, and `check` raises it afterwards."""

        def record() -> None:
            summary.write_sweep(self.grid, self.cells, self.progress, self.flags.save_dir)

        workers = self._workers()
        record()
        run_jobs(self.progress, self.flags.save_dir, workers, record)

    def log_results(self) -> None:
        log.info(f"\n{summary.score_table(self.grid, self.cells, self.progress)}\n")
        for cell in self.cells:
            if cell.test and not self.progress.products[cell.test].due:
                log.info(f"Leaderboard file of {cell.label}: {self.progress.products[cell.test].outputs[-1]}")
        log.info(f"Tables and figures: {spell(['report.py', '--save-dir', self.flags.save_dir])}")

    def check(self) -> None:
        if failures := self.progress.failures:
            failed, waiting = ", ".join(f"`{job.label}`" for job in failures), len(self.progress.due) - len(failures)
            raise UserError(
                f"{failed} failed, which held up {waiting} other job(s). The same command tries only those."
            )

    def _shorten_names(self) -> None:
        """A row does not show the file of a user's code, unless only that tells it from another row."""
        names = {cell.label: readable(cell.label, cell.axes.values()) for cell in self.cells}
        times = Counter(names.values())
        names = {label: name if times[name] == 1 else label for label, name in names.items()}
        self.cells = [replace(cell, label=names[cell.label]) for cell in self.cells]
        self.grid = replace(self.grid, baseline=names.get(self.grid.baseline or "", self.grid.baseline))

    def _workers(self) -> list[Worker]:
        flags = self.flags
        if not flags.cluster:
            return local_workers(flags.gpus or visible_gpus())
        from robustqa.jobs.cluster import cluster_workers  # here, as nothing else needs submitit

        folder = flags.save_dir / "logs" / "submitit"
        return cluster_workers(flags.cluster, flags.cluster_options, flags.cluster_jobs, folder)


def _with_wordnet(grid: Grid) -> Grid:
    """With WordNet in the place of back translation, and a title that says so."""

    def changed(entry: Entry) -> Entry:
        if entry.script not in AUGMENTING or _augmentation(entry.flags) != "backtranslation":
            return entry
        kept = {flag: value for flag, value in entry.flags.items() if flag not in ("languages", "translation-models")}
        return replace(entry, flags=kept | {"method" if entry.script == "aug" else "question-method": "wordnet"})

    entries = {label: changed(entry) for label, entry in grid.entries.items()}
    note = " (with WordNet in the place of back translation)" if entries != grid.entries else ""
    return replace(grid, title=grid.title + note, baseline=_renamed(grid.baseline), entries=entries)


def _renamed(value: Any) -> Any:
    return value.replace("backtranslation", "wordnet for backtranslation") if isinstance(value, str) else value
