"""Run one numbered step.

A step first goes through the `jobs` of the steps before it, each with the flags that it had, without running any. So it
knows what they have made, and whether that is still up to date.
"""

import ast
import logging
import runpy
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa.cli import headline, steps
from robustqa.errors import UserError
from robustqa.jobs import outlook, summary
from robustqa.jobs.commands import spell
from robustqa.jobs.flags import Parse
from robustqa.jobs.job import Job, with_parents
from robustqa.jobs.memory import section_of
from robustqa.jobs.model_checks import check_models
from robustqa.jobs.pipeline import Pipeline
from robustqa.jobs.runner import Progress, run_jobs, warn_of_edits
from robustqa.jobs.workers import calm_worker, local_workers
from robustqa.storage import file_digest

log = logging.getLogger(__name__)

Part = Callable[[Pipeline], None]


def run_step(
    file: str | Path, flags: Namespace, parse: Parse, jobs: Part | None = None, then: Part | None = None
) -> None:
    """Run the jobs that `jobs` adds and that are due, and `then` whatever else the step does."""
    file = Path(file)
    step, names = _Step(file, flags, parse, jobs), sorted({file.stem, *(step.stem for step in steps())})
    log.info(f"\n== {file.stem} (step {names.index(file.stem) + 1} of {len(names)}): {headline(file)}")
    # robustqa run holds the folder for all its steps, and says some things once and not in every step.
    with nullcontext() if flags.all_steps else alone_in(step.begin()):
        pipeline = step.plan()
        if file.stem == names[0] or not flags.all_steps:
            step.log_flags(pipeline)
        pipeline = step.run(pipeline)
        if pipeline.jobs:  # before `then`, which may draw the results page from it
            step.record(pipeline)
        if then:
            then(pipeline)
        if not flags.dry_run:
            pipeline.memory.save()
        if (file.stem == names[-1] or not flags.all_steps) if flags.dry_run else file.stem == names[0]:
            outlook.log_estimate(step.whole)


def plan_steps(pipeline: Pipeline, before: str | None = None) -> None:
    """Add the jobs of all steps, or with `before` of the steps before that one. Each has the flags that it had."""
    pipeline.plan.loads_code = not before  # step 1 checks all code, and torch would stay in a later step's memory
    _plan(pipeline, before)


def _plan(pipeline: Pipeline, before: str | None = None) -> None:
    for step in steps():
        if step.stem in pipeline.rows or (before and step.stem >= before):
            continue
        defined = {node.name for node in ast.parse(step.read_bytes()).body if isinstance(node, ast.FunctionDef)}
        if "jobs" in defined:
            pipeline.plan_step(step.stem, runpy.run_path(str(step))["jobs"])
        elif section_of(step) in pipeline.profile.sections:
            raise UserError(f"{step} has no function `jobs`, so nothing reads the profile's [{section_of(step)}].")


@contextmanager
def alone_in(pipeline: Pipeline) -> Iterator[None]:
    """Hold the pipeline's save folder, so that a second pipeline is refused there. A dry run needs no such thing."""
    if pipeline.flags.dry_run:
        yield
        return
    pipeline.save_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(pipeline.save_dir / ".pipeline.lock").acquire(timeout=2)  # status.py takes it for a moment
    except Timeout:
        raise UserError(f"Another pipeline is at work in {pipeline.save_dir}. Wait, or change --save-dir.") from None
    with lock:
        yield


class _Step:
    def __init__(self, file: Path, flags: Namespace, parse: Parse, jobs: Part | None) -> None:
        self.file, self.name, self.flags, self.parse, self.jobs = file, file.stem, flags, parse, jobs

    def begin(self) -> Pipeline:
        return Pipeline(self.flags, self.parse, self.name)

    def plan(self) -> Pipeline:
        """The pipeline with the jobs of the steps up to this one."""
        pipeline = self.begin()
        plan_steps(pipeline, before=self.name)
        if self.jobs:
            pipeline.plan_step(self.name, self.jobs)
        return pipeline

    @cached_property
    def whole(self) -> Pipeline:
        """The pipeline with the jobs of all steps, to look ahead."""
        whole = self.begin()
        whole.plan.loads_code = whole.plan.needs_data = False
        with suppress(UserError):  # a later step says for itself what it lacks
            _plan(whole)
        return whole

    def log_flags(self, pipeline: Pipeline) -> None:
        if recalled := pipeline.memory.recalled():
            log.info(f"{pipeline.save_dir} remembers: {recalled}")
        if pipeline.profile.remark:
            log.info(pipeline.profile.remark)
        if pipeline.memory.differences and pipeline.memory.history["steps"]:
            outlook.log_differences(self.whole)

    def run(self, pipeline: Pipeline) -> Pipeline:
        """Run the step's own jobs, and give the pipeline as it is afterwards."""
        if not (own := pipeline.jobs_of(self.name)):
            if self.jobs and not pipeline.rows[self.name]:
                log.info("This profile leaves the step out.")
            return pipeline
        products = pipeline.progress.products
        if not self.flags.dry_run:
            pipeline.check_up_to_date([job for job in with_parents(own) if job not in own])
        if done := [job.label for job in own if not products[job].due and job.home not in own]:
            log.info(f"Done already: {'; '.join(done)}")
        warn_of_edits({job: products[job] for job in own})
        check_models({job: products[job] for job in with_parents(own)})
        if self.flags.dry_run:
            for job in (job for job in own if products[job].due):
                log.info(f"$ {spell(products[job].command)}")
            return pipeline

        last = pipeline.memory.history["steps"].get(self.name, {})
        if last.get("jobs") == [job.key for job in own] and last["file"] != file_digest(self.file):
            log.info(f"{self.file.name} has changed since it last ran, but it asks for the same commands.")
        # A choice between models that this very step scores is made anew once they have their scores.
        while pipeline.settled is not None and self._launch(pipeline, pipeline.jobs[: pipeline.settled]):
            pipeline = self.plan()
        self._launch(pipeline, pipeline.jobs)
        pipeline.log_scores(pipeline.rows[self.name])
        return pipeline

    def record(self, pipeline: Pipeline) -> None:
        """Save each step's jobs and rows as they are now. An earlier step that is out of date keeps its last ones."""
        if self.flags.dry_run:
            return
        memory, progress = pipeline.memory, pipeline.progress
        if pipeline.jobs_of(self.name):
            memory.note_step(file_digest(self.file))
        for step, entry in memory.history["steps"].items():
            jobs = pipeline.jobs_of(step)
            if step in pipeline.rows and (step == self.name or not any(progress.products[job].due for job in jobs)):
                entry["jobs"] = [job.key for job in jobs]
                entry["rows"] = [
                    summary.record_of(pipeline.cells[name], progress, pipeline.save_dir)
                    | {"name": name, "reason": pipeline.reasons.get(name, "")}
                    for name in pipeline.rows[step]
                ]
        memory.save()

    def _launch(self, pipeline: Pipeline, jobs: list[Job]) -> bool:
        """Run those of these jobs that are the step's own and due, and say whether there were any."""
        own, products = pipeline.jobs_of(self.name), pipeline.progress.products
        needed = with_parents(job for job in own if job in jobs)
        progress = Progress({job: products[job] for job in pipeline.jobs if job in needed})
        had_work = bool(progress.due)

        def on_change() -> None:
            products.update(progress.products)
            self.record(pipeline)

        def time_left() -> str:
            return outlook.time_left(self.whole, [job for job in own if products[job].due])

        on_change()
        workers = local_workers([]) if pipeline.flags.verbose else [calm_worker]
        run_jobs(progress, pipeline.save_dir, workers, on_change, go_on=False, remark=time_left)
        return had_work
