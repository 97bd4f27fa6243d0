"""What sweep.py works with: a grid's cells, the state of their jobs, and the places where those can run."""

import logging
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from typing import Any

from robustqa.errors import UserError
from robustqa.jobs import estimate, ledger, summary
from robustqa.jobs.commands import spell
from robustqa.jobs.flags import Parse
from robustqa.jobs.grid import SETTINGS, Entry, Grid, find_grid, read_grid
from robustqa.jobs.job import AUGMENTING, TRAINING, Cell, augmentation, is_own, jobs_of
from robustqa.jobs.model_checks import check_models
from robustqa.jobs.own_code import readable
from robustqa.jobs.plan import Plan
from robustqa.jobs.rule import rule_for
from robustqa.jobs.runner import Progress, run_jobs, warn_of_edits
from robustqa.jobs.settings import Settings, flags_among, without_translation
from robustqa.jobs.workers import Worker, local_workers, visible_gpus
from robustqa.results.sweeps import write_sweep_file

log = logging.getLogger(__name__)


class Sweep:
    """Whatever is wrong with the grid or its data is raised as this is made, before anything runs."""

    def __init__(self, flags: Namespace, parse: Parse, grid: Grid | None = None) -> None:
        self.flags, self.parse = flags, parse
        path = find_grid(flags.grid)
        is_file, grid = not grid, grid or read_grid(path)
        given = {name.replace("-", "_"): value for name, value in flags_among(flags, *SETTINGS, "precision").items()}
        settings = replace(grid.settings, **given, language=flags_among(flags, "language", "squad-rules"))
        self.model = settings.model
        self.grid, self.cells = self._planned(grid, settings)
        if is_file and (earlier := read_grid(path, as_released=True)) != grid and self._has_begun(earlier, settings):
            log.info(f"{flags.save_dir} keeps the parents that it began with. For today's, choose another --save-dir.")
            self.grid, self.cells = self._planned(grid := earlier, settings)
        # The jobs show which files the grid trains on. If those call for a rule, it is planned again under that.
        jobs = [job for job in jobs_of(self.cells) if not is_own(job.script) and job.script != "aug_context"]
        models = [job.origin for job in jobs if job.origin and job.script not in AUGMENTING]
        if rule := rule_for([job.flags for job in jobs], models):
            self.grid, self.cells = self._planned(grid, replace(settings, rule=rule))
        self._shorten_names()
        if flags.no_backtranslation:
            self.cells = [
                replace(cell, label=_renamed(cell.label), axes={axis: _renamed(at) for axis, at in cell.axes.items()})
                for cell in self.cells
            ]
        self.progress = Progress(ledger.survey(jobs_of(self.cells), flags.save_dir))
        check_models(self.progress.products)
        total, due = len(self.progress.products), len(self.progress.due)
        log.info(f"{grid.name}: {len(self.cells)} cell(s) in {total} job(s), of which {total - due} are done.")
        warn_of_edits(self.progress.products)

    def log_plan(self) -> None:
        """The commands that are due, and an estimate of their time and disk."""
        for job, product in self.progress.products.items():
            log.info(f"# {job.label}" + (f"\n{spell(product.due)}" if product.due else f": done, {product.path}"))
        if due := self.progress.due:
            log.info(f"Estimate: {estimate.needs(due, self.model)}.\n{estimate.basis(due)}")

    def run(self) -> None:
        """Run the jobs that are due. A failure stops only what depends on it, and `check` raises it afterwards."""

        def record() -> None:
            grid, folder = self.grid, self.flags.save_dir / "sweeps" / self.grid.name
            cells = [summary.record_of(cell, self.progress, folder) for cell in self.cells]
            write_sweep_file(
                folder, {"name": grid.name, "title": grid.title, "baseline": grid.baseline, "cells": cells}
            )

        workers = self._workers()
        record()
        run_jobs(self.progress, self.flags.save_dir, workers, record)

    def log_results(self) -> None:
        log.info(f"\n{summary.score_table(self.grid.title, self.grid.baseline, self.cells, self.progress)}\n")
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

    def _planned(self, grid: Grid, settings: Settings) -> tuple[Grid, list[Cell]]:
        grid = _with_wordnet(grid) if self.flags.no_backtranslation else grid
        entries = {label: replace(entry, settings=settings) for label, entry in grid.entries.items()}
        return grid, Plan(self.flags.data_dir, self.flags.save_dir, self.parse, entries).all_cells()

    def _has_begun(self, earlier: Grid, settings: Settings) -> bool:
        """Whether the folder has trainings of a grid from before an upgrade, which today's would repeat."""
        jobs = set(jobs_of(self._planned(earlier, settings)[1])).difference(jobs_of(self.cells))
        return any(job.script in TRAINING and ledger.has_begun(job, self.flags.save_dir) for job in jobs)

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
        if entry.script not in AUGMENTING or augmentation(entry.flags) != "backtranslation":
            return entry
        return replace(entry, flags=without_translation(entry.flags))

    entries = {label: changed(entry) for label, entry in grid.entries.items()}
    note = " (with WordNet in the place of back translation)" if entries != grid.entries else ""
    return replace(grid, title=grid.title + note, baseline=_renamed(grid.baseline), entries=entries)


def _renamed(value: Any) -> Any:
    return value.replace("backtranslation", "wordnet for backtranslation") if isinstance(value, str) else value
