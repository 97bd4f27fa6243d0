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
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa.cli import headline, steps
from robustqa.errors import UserError
from robustqa.jobs._commands import spell
from robustqa.jobs._outlook import Outlook
from robustqa.jobs._pipeline import Pipeline
from robustqa.jobs._profile import section_of
from robustqa.jobs.flags import Parse
from robustqa.jobs.job import Job
from robustqa.jobs.runner import Progress, run_jobs, warn_of_edits
from robustqa.jobs.workers import calm_worker, local_workers
from robustqa.storage import file_digest

log = logging.getLogger(__name__)

Part = Callable[[Pipeline], None]


def run_step(file: Path, flags: Namespace, parse: Parse, jobs: Part | None = None, then: Part | None = None) -> None:
    """Run the jobs that `jobs` adds and that are due, and `then` whatever else the step does."""
    step, names = _Step(file, flags, parse, jobs), sorted({file.stem, *(step.stem for step in steps())})
    log.info(f"\n== {file.stem} (step {names.index(file.stem) + 1} of {len(names)}): {headline(file)}")
    with nullcontext() if flags.dry_run else _alone_in(step.begin().save_dir):
        pipeline = step.plan()
        # robustqa run says these things once, and not in every step.
        if file.stem == names[0] or not flags.all_steps:
            step.log_flags(pipeline)
        pipeline = step.run(pipeline)
        if then:
            then(pipeline)
        if not flags.dry_run:
            pipeline.memory.save()
        if (file.stem == names[-1] or not flags.all_steps) if flags.dry_run else file.stem == names[0]:
            step.outlook().log_estimate()


def plan_steps(pipeline: Pipeline, before: str | None = None, strict: bool = True) -> None:
    """Add the jobs of all steps, or with `before` of the steps before that one. Each has the flags that it had."""
    pipeline.plan.loads_code = not before  # step 1 checks all code, and torch would stay in a later step's memory
    for step, added in _plan(pipeline, before, strict):
        earlier = pipeline.memory.history["steps"].get(step.stem)
        is_done = not any(pipeline.progress.products[job].due for job in added)
        if before and earlier and is_done and earlier["jobs"] != [job.key for job in added]:
            log.warning(f"{step.stem} last ran with other flags or data. Its results for the present ones are used.")


def _plan(pipeline: Pipeline, before: str | None, strict: bool) -> Iterator[tuple[Path, list[Job]]]:
    for step in (step for step in steps() if step.stem not in pipeline.steps.values()):
        if before and step.stem >= before:
            break
        defined = {node.name for node in ast.parse(step.read_bytes()).body if isinstance(node, ast.FunctionDef)}
        if "jobs" in defined:
            yield step, _add(pipeline, step, runpy.run_path(str(step))["jobs"])
        elif strict and section_of(step) in pipeline.profile.sections:
            raise UserError(f"{step} has no function `jobs`, so nothing reads the profile's [{section_of(step)}].")


def _add(pipeline: Pipeline, step: Path, jobs: Part) -> list[Job]:
    known, rows, flags = len(pipeline.jobs), len(pipeline.cells), pipeline.flags
    pipeline.flags, pipeline.settled = pipeline.memory.flags_of(step.stem), None
    try:
        jobs(pipeline)
    finally:
        pipeline.flags = flags
        pipeline.steps |= dict.fromkeys(pipeline.jobs[known:], step.stem)
    pipeline.rows[section_of(step)] = [*pipeline.cells][rows:]
    return pipeline.jobs[known:]


@contextmanager
def _alone_in(save_dir: Path) -> Iterator[None]:
    save_dir.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(save_dir / ".pipeline.lock", timeout=2):  # status.py takes it for a moment
            yield
    except Timeout:
        raise UserError(f"Another pipeline is at work in {save_dir}. Wait, or change --save-dir.") from None


class _Step:
    def __init__(self, file: Path, flags: Namespace, parse: Parse, jobs: Part | None) -> None:
        self.file, self.flags, self.parse, self.jobs = file, flags, parse, jobs
        self.outlook = cache(self._outlook)

    def begin(self) -> Pipeline:
        return Pipeline(self.flags, self.parse, self.file.stem)

    def plan(self) -> Pipeline:
        """The pipeline with the jobs of the steps up to this one."""
        pipeline = self.begin()
        plan_steps(pipeline, before=self.file.stem)
        if self.jobs:
            _add(pipeline, self.file, self.jobs)
        return pipeline

    def log_flags(self, pipeline: Pipeline) -> None:
        if recalled := pipeline.memory.recalled():
            log.info(f"{pipeline.save_dir} remembers: {recalled}")
        if pipeline.memory.differences and pipeline.memory.history["steps"]:
            self.outlook().log_differences()

    def run(self, pipeline: Pipeline) -> Pipeline:
        """Run the step's own jobs, and give the pipeline as it is afterwards."""
        if not (own := self._own(pipeline)):
            if self.jobs and not pipeline.rows[section_of(self.file)]:
                log.info("This profile leaves the step out.")
            return pipeline
        products = pipeline.progress.products
        if not self.flags.dry_run:
            pipeline.check_up_to_date([job for job in _with_parents(own, pipeline) if job not in own])
        if done := [job.label for job in own if not products[job].due and job.home not in own]:
            log.info(f"Done already: {'; '.join(done)}")
        warn_of_edits({job: products[job] for job in own})
        if self.flags.dry_run:
            for job in (job for job in own if products[job].due):
                log.info(f"$ {spell(products[job].command)}")
            return pipeline

        last = pipeline.memory.history["steps"].get(self.file.stem, {})
        if last.get("jobs") == [job.key for job in own] and last["file"] != file_digest(self.file):
            log.info(f"{self.file.name} has changed since it last ran, but it asks for the same commands.")
        # A choice between models that this very step scores is made anew once they have their scores.
        while pipeline.settled is not None and self._launch(pipeline, pipeline.jobs[: pipeline.settled]):
            pipeline = self.plan()
        self._launch(pipeline, pipeline.jobs)
        pipeline.log_scores(pipeline.rows[section_of(self.file)])
        return pipeline

    def _own(self, pipeline: Pipeline) -> list[Job]:
        return [job for job in pipeline.jobs if pipeline.steps[job] == self.file.stem]

    def _launch(self, pipeline: Pipeline, jobs: list[Job]) -> bool:
        """Run those of these jobs that are the step's own and due, and say whether there were any."""
        own, products = self._own(pipeline), pipeline.progress.products
        pipeline.memory.note_step([job.key for job in own], file_digest(self.file))
        pipeline.memory.save()
        progress = Progress({job: products[job] for job in _with_parents([*{*jobs} & {*own}], pipeline)})
        had_work = bool(progress.due)

        def time_left() -> str:
            return self.outlook().time_left([job for job in own if (products | progress.products)[job].due])

        workers = local_workers([]) if pipeline.flags.verbose else [calm_worker]
        run_jobs(progress, pipeline.save_dir, workers, lambda: None, go_on=False, remark=time_left)
        products.update(progress.products)
        return had_work

    def _outlook(self) -> Outlook:
        whole = self.begin()
        whole.plan.loads_code = whole.plan.needs_data = False
        with suppress(UserError):  # a later step says for itself what it lacks
            list(_plan(whole, None, strict=False))
        return Outlook(whole)


def _with_parents(jobs: list[Job], pipeline: Pipeline) -> list[Job]:
    needed = set(jobs)
    for job in reversed(pipeline.jobs):
        needed.update(job.parents if job in needed else ())
    return [job for job in pipeline.jobs if job in needed]
