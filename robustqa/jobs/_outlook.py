"""What lies ahead of a pipeline: the time and the disk that it needs, and what a changed flag makes it repeat."""

import logging
from collections.abc import Collection
from functools import cache

from robustqa.errors import UserError
from robustqa.jobs import estimate
from robustqa.jobs._memory import _FOR_ALL_STEPS, spelt
from robustqa.jobs._pipeline import Pipeline
from robustqa.jobs.flags import script_defaults
from robustqa.jobs.job import Job

log = logging.getLogger(__name__)


class Outlook:
    """It looks at a pipeline that holds the jobs of all steps."""

    def __init__(self, whole: Pipeline) -> None:
        self.whole, self.step = whole, whole.memory.step
        self.later = [job for job in whole.progress.due if whole.steps[job] > self.step]
        self._defaults = cache(lambda script: script_defaults(script, whole.plan.parse))

    def log_differences(self) -> None:
        memory, again = self.whole.memory, dict[str, list[str]]()
        first = "" if any(name in _FOR_ALL_STEPS for name, _, _ in memory.differences) else self.step
        for job in self.whole.progress.due:
            step, begun = self.whole.steps[job], memory.history["steps"]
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

    def time_left(self, own: Collection[Job]) -> str:
        """For the line that announces a job. `own` are those that are still due in its step."""
        try:
            here, in_all = self._time(own), self._time([*own, *self.later])
        except (UserError, OSError):  # the job that reads the file will say what is wrong with it
            return ""
        return f" (about {here} left" + (f" in this step, {in_all} in all)" if in_all != here else ")")

    def log_estimate(self) -> None:
        due = self.whole.progress.due
        own = [job for job in due if self.whole.steps[job] == self.step]
        if not due:
            return log.info("Estimate: nothing is left to run.")
        parts = {"this step": own, "all steps that are left": due} if own else {"all steps that are left": due}
        size = estimate.model_bytes(self.whole.plan.settings.model)
        try:
            needs = [
                f"{self._time(jobs)} and up to {estimate.gigabytes(estimate.disk_bytes(jobs, size))} of disk for {what}"
                for what, jobs in parts.items()
            ]
        except (UserError, OSError) as error:
            return log.info(f"There is no estimate of the time, for lack of data: {error}")
        log.info(f"Estimate: about {'; '.join(needs)}.\n{estimate.basis(self.whole.save_dir)}")

    def _time(self, jobs: Collection[Job]) -> str:
        products = self.whole.progress.products
        return estimate.duration(estimate.seconds([*jobs], self._defaults, self.whole.save_dir, products))


def _owner(job: Job) -> Job:
    return _owner(job.home) if job.home else job
