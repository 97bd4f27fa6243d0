"""Run one numbered step.

A step first goes through the `jobs` of the steps before it, each with the flags that it had, without running any. So it
knows what they have made, and whether that is still up to date.
"""

import ast
import logging
import runpy
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path

from filelock import FileLock, Timeout

from robustqa.cli import headline, steps
from robustqa.errors import UserError
from robustqa.jobs.checks import check_code, check_models
from robustqa.jobs.commands import quoted, spell, work
from robustqa.jobs.job import Job, with_parents
from robustqa.jobs.memory import FOR_ALL_STEPS, spelt
from robustqa.jobs.pipeline import Pipeline
from robustqa.jobs.plan import Parse
from robustqa.jobs.runner import estimate, run_jobs, seconds_of, time_of
from robustqa.jobs.settings import is_indomain
from robustqa.jobs.toml_tables import section_of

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
        if then:
            then(pipeline)
        if not flags.dry_run:
            pipeline.memory.save()
        if (file.stem == names[-1] or not flags.all_steps) if flags.dry_run else file.stem == names[0]:
            due = step.whole.ledger.due()
            own = [job for job in due if step.whole.steps[job] == file.stem]
            log.info(estimate({" for this step": own, " for all steps that are left": due}, pipeline.model))


def plan_steps(pipeline: Pipeline) -> None:
    """Add the jobs of all steps and check their code. Step 1 does so, as torch would stay in a later step's memory."""
    add_steps(pipeline)
    check_code(pipeline.jobs)


def add_steps(pipeline: Pipeline, before: str | None = None) -> None:
    """Add the jobs of all steps, or with `before` of the steps before that one. Each has the flags that it had."""
    for step in steps():
        if step.stem in pipeline.rows or (before and step.stem >= before):
            continue
        defined = {node.name for node in ast.parse(step.read_bytes()).body if isinstance(node, ast.FunctionDef)}
        if "jobs" in defined:
            if str(step.parent) not in sys.path:  # each step imports the launcher beside it
                sys.path.append(str(step.parent))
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


def _is_asked_for(job: Job, pipeline: Pipeline) -> bool:
    return any(one.name in pipeline.rerun for one in with_parents([job]))


class _Step:
    def __init__(self, file: Path, flags: Namespace, parse: Parse, jobs: Part | None) -> None:
        self.file, self.name, self.flags, self.parse, self.jobs = file, file.stem, flags, parse, jobs
        self.finished: set[Job] = set()  # when the step plans again, an edit made meanwhile must not repeat these

    def begin(self) -> Pipeline:
        pipeline = Pipeline(self.flags, self.parse, self.name)
        pipeline.ledger.kept |= self.finished
        return pipeline

    def plan(self) -> Pipeline:
        """The pipeline with the jobs of the steps up to this one."""
        pipeline = self.begin()
        add_steps(pipeline, before=self.name)
        if self.jobs:
            pipeline.plan_step(self.name, self.jobs)
        if pipeline.rerun:
            pipeline.check_rerun((self.whole if self.flags.all_steps else pipeline).names)
        return pipeline

    @cached_property
    def whole(self) -> Pipeline:
        """The pipeline with the jobs of all steps, to look ahead."""
        whole = self.begin()
        whole.needs_data = False
        with suppress(UserError):  # a later step says for itself what it lacks
            add_steps(whole)
        return whole

    def own(self, pipeline: Pipeline) -> list[Job]:
        """The step's jobs, and those of earlier steps that --rerun names or that build on one of them."""
        return [job for job, step in pipeline.steps.items() if step == self.name or _is_asked_for(job, pipeline)]

    def log_flags(self, pipeline: Pipeline) -> None:
        if recalled := pipeline.memory.recalled():
            log.info(f"{pipeline.save_dir} remembers: {recalled}")
        if pipeline.profile.remark:
            log.info(pipeline.profile.remark)
        if pipeline.memory.differences and pipeline.memory.history["steps"]:
            self._log_differences(self.whole)

    def run(self, pipeline: Pipeline) -> Pipeline:
        """Run the step's own jobs, and give the pipeline as it is afterwards."""
        own, ledger = self.own(pipeline), pipeline.ledger
        if self.jobs and not pipeline.jobs_of(self.name) and not pipeline.rows[self.name]:
            log.info("This profile leaves the step out.")
        if not own:
            if pipeline.jobs and not self.flags.dry_run:  # the results page shows what is recorded
                self.record(pipeline)
            return pipeline
        if not self.flags.dry_run:
            pipeline.check_up_to_date([job for job in with_parents(own) if job not in own])
        for job in ledger.due(own):
            if job.script == "adapt" and job.home and job.home in ledger.outdated and not ledger.is_due(job.home):
                raise UserError(
                    f"`{job.name}` answered dev before your edit, and would answer the test set as another system. "
                    f"Add --rerun {quoted([job.name])}, or undo the edit."
                )
            is_long = job.makes_model and is_indomain(job.table) and job in ledger.kept and not self.flags.dry_run
            if is_long and ledger.has_only_older_parents(job) and not _is_asked_for(job, pipeline):
                raise UserError(
                    f"What `{job.name}` builds on has changed since that in-domain training finished. "
                    f"To train it again, add --rerun {quoted([job.name])}."
                )
        if done := [job.label for job in pipeline.jobs_of(self.name) if not ledger.is_due(job) and job.home not in own]:
            log.info(f"Done already: {'; '.join(done)}")
        ledger.log_edits(own if self.flags.all_steps else pipeline.jobs)
        check_models(ledger, own)
        if self.flags.dry_run:
            for job in ledger.due(own):
                log.info(f"$ {spell(ledger.command(job))}")
            return pipeline

        # A choice between models that have yet to be scored is made anew once they have their scores.
        while any(self._launch(pipeline, pipeline.jobs[:count]) for count in pipeline.unsettled):
            self.finished |= {job for job in pipeline.jobs if not pipeline.ledger.is_due(job)}
            pipeline = self.plan()
        self._launch(pipeline, pipeline.jobs)
        self.record(pipeline)
        pipeline.log_scores(pipeline.rows.get(self.name, []))
        return pipeline

    def record(self, pipeline: Pipeline) -> None:
        """Save each step's jobs and rows as they are now. An earlier step that is out of date keeps its last ones."""
        memory = pipeline.memory
        if pipeline.jobs_of(self.name):
            memory.note_step()
        for step, entry in memory.history["steps"].items():
            jobs = pipeline.jobs_of(step)
            if step in pipeline.rows and (step == self.name or not pipeline.ledger.due(jobs)):
                entry["jobs"] = [job.key for job in jobs]
                entry["rows"] = [row.stored(pipeline.save_dir) for row in pipeline.records(pipeline.rows[step])]
        pipeline.ledger.note_use()
        memory.save()

    def _launch(self, pipeline: Pipeline, jobs: list[Job]) -> bool:
        """Run those of these jobs that are the step's own and due, and say whether there were any."""
        own, ledger = self.own(pipeline), pipeline.ledger

        def time_left() -> str:
            later = [job for job in self.whole.ledger.due() if self.whole.steps[job] > self.name]
            if None in map(seconds_of, left := ledger.due(own)):
                return ""
            in_all = f", {time_of(left + later)} in all" if later and None not in map(seconds_of, later) else ""
            return f" ({time_of(left)} left in this step{in_all})"

        if had_work := bool(ledger.due(jobs := [job for job in jobs if job in own])):
            worker = partial(work, shown="all" if pipeline.flags.verbose else "warnings")
            run_jobs(ledger, jobs, [worker], partial(self.record, pipeline), go_on=False, remark=time_left)
        return had_work

    def _log_differences(self, whole: Pipeline) -> None:
        """Say which flags have changed, and which jobs of any step will therefore run again."""
        memory, again = whole.memory, dict[str, list[str]]()
        first = "" if any(name in FOR_ALL_STEPS for name, _, _ in memory.differences) else memory.step
        for job in whole.ledger.due():
            step, begun = whole.steps[job], memory.history["steps"]
            if step >= first and step in begun and job.key not in begun[step]["jobs"]:
                again.setdefault(step, []).append(job.name)
        changes = [(name, old, new) for name, old, new in memory.differences if old or again]
        for name, old, new in changes:
            now = spelt(name, new) if new else f"no {spelt(name, True)}"
            log.info(f"Changed: {now}, where {memory.save_dir} had {spelt(name, old) if old else 'the default'}.")
        if changes and again:
            steps = "; ".join(f"{step} ({', '.join(dict.fromkeys(names))})" for step, names in again.items())
            log.info(f"So these will run again, and the earlier runs stay: {steps}.")
        elif changes:
            log.info("Nothing that has finished will run again.")
