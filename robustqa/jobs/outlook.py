"""What lies ahead of a pipeline: the time and the disk that it needs, and what a changed flag makes it repeat."""

import logging
from collections.abc import Collection

from robustqa.jobs import estimate
from robustqa.jobs.job import Job
from robustqa.jobs.memory import FOR_ALL_STEPS, spelt
from robustqa.jobs.pipeline import Pipeline

log = logging.getLogger(__name__)


def log_differences(whole: Pipeline) -> None:
    """Here and below, the pipeline holds the jobs of all steps."""
    memory, again = whole.memory, dict[str, list[str]]()
    first = "" if any(name in FOR_ALL_STEPS for name, _, _ in memory.differences) else memory.step
    for job in whole.progress.due:
        step, begun = whole.steps[job], memory.history["steps"]
        if step >= first and step in begun and job.key not in begun[step]["jobs"]:
            again.setdefault(step, []).append(_owner(job).label)
    changes = [(name, old, new) for name, old, new in memory.differences if old or again]
    for name, old, new in changes:
        now = spelt(name, new) if new else f"no {spelt(name, True)}"
        log.info(f"Changed: {now}, where {memory.save_dir} had {spelt(name, old) if old else 'the default'}.")
    if changes and again:
        steps = "; ".join(f"{step} ({', '.join(dict.fromkeys(names))})" for step, names in again.items())
        log.info(f"So these will run again, and the earlier runs stay: {steps}.")
    elif changes:
        log.info("Nothing that has finished will run again.")


def time_left(whole: Pipeline, own: Collection[Job]) -> str:
    """For the line that announces a job. `own` are those that are still due in its step."""
    later = [job for job in whole.progress.due if whole.steps[job] > whole.memory.step]
    if not estimate.are_timed(own):
        return ""
    in_all = f", {estimate.time_of([*own, *later])} in all" if later and estimate.are_timed(later) else ""
    return f" ({estimate.time_of(own)} left in this step{in_all})"


def log_estimate(whole: Pipeline) -> None:
    due = whole.progress.due
    if not due:
        return log.info("Estimate: nothing is left to run.")
    parts = {"this step": [job for job in due if whole.steps[job] == whole.memory.step], "all steps that are left": due}
    needs = [f"{estimate.needs(jobs, whole.model)} for {what}" for what, jobs in parts.items() if jobs]
    log.info(f"Estimate: {'; '.join(needs)}.\n{estimate.basis(due)}")


def _owner(job: Job) -> Job:
    return _owner(job.home) if job.home else job
