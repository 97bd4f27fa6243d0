"""Run the jobs that are due, each when its parents are done and a worker is free."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event

from filelock import Timeout

from robustqa.errors import UserError
from robustqa.jobs import estimate, ledger, staging
from robustqa.jobs.commands import Command, spell
from robustqa.jobs.job import TRAINING, Cell, Job
from robustqa.jobs.ledger import Product
from robustqa.jobs.workers import Worker

log = logging.getLogger(__name__)

_INTERRUPTED = 130
Made = dict[Job, Product]


@dataclass
class Progress:
    products: dict[Job, Product]  # of every job, parents first
    failures: dict[Job, str] = field(default_factory=dict)

    @property
    def due(self) -> list[Job]:
        return [job for job, product in self.products.items() if product.due]

    def ready(self) -> Iterator[Job]:
        """A failed job stays due, so nothing that depends on it ever becomes ready."""
        for job in self.due:
            group = self.together(job)
            needed = {parent for member in group for parent in member.parents}.difference(group)
            if job not in self.failures and not any(self.products[parent].due for parent in needed):
                yield job

    def together(self, job: Job) -> list[Job]:
        """The job alone, or all that write the final system's folder, if it is one of them."""
        owner = job.home or job
        return [owner, *(other for other in self.products if other.home == owner)] if owner.is_final else [job]

    def status_of(self, cell: Cell) -> str:
        """A cell whose parent failed has not been tried, so it is still pending."""
        if cell.job in self.failures or cell.job.home in self.failures:
            return "failed"
        return "pending" if self.products[cell.job].due else "finished"

    def evaluation_of(self, cell: Cell) -> Path | None:
        """The folder of its dev evaluation, once that is finished."""
        return None if self.products[cell.job].due else self.products[cell.job].outputs[0].parent


def run_jobs(
    progress: Progress,
    save_dir: Path,
    workers: Sequence[Worker],
    on_change: Callable[[], None],
    go_on: bool = True,
    remark: Callable[[], str] = str,  # for the line that announces a job
) -> None:
    """With `go_on`, a failure stops only the jobs that depend on it. Without, it ends this process too."""
    stop, numbers = Event(), count(1)
    total = len({member for job in progress.due for member in progress.together(job)})

    def launch(worker: Worker, job: Job, shown: Command, command: Command | None = None) -> None:
        log.info(f"[{next(numbers)}/{total}] {job.label}{remark()}\n$ {spell(shown)}")
        resumes, start = job.script in TRAINING and progress.products[job].path.exists(), time.monotonic()
        worker(command or shown, save_dir / "logs" / f"{ledger.name_of(job, save_dir)}.txt", stop)
        if not resumes:
            estimate.note_seconds(job, time.monotonic() - start)

    def make(job: Job, worker: Worker) -> Made:
        if (group := progress.together(job))[0].is_final:
            return staging.make_together(group, progress.products, save_dir, partial(launch, worker))
        return {job: ledger.make(job, progress.products, save_dir, partial(launch, worker, job))}

    def attempt(job: Job, worker: Worker) -> Made | str:
        try:
            return _when_free(job, partial(make, job, worker), stop)
        except UserError as error:
            if not go_on:
                raise
            return str(error)
        except SystemExit as end:
            if end.code == _INTERRUPTED or not go_on:
                raise
            return f"it ended with code {end.code}, and says why above."

    def settle(job: Job, outcome: Made | str) -> None:
        if isinstance(outcome, str):
            progress.failures[job] = outcome
            log.warning(f"`{job.label}` failed: {outcome}")
        else:
            progress.products.update(outcome)
        on_change()

    if len(workers) == 1:  # in this thread, where Ctrl-C arrives
        while job := next(progress.ready(), None):
            settle(job, attempt(job, workers[0]))
        return
    free, running = list(workers), dict[Future[Made | str], tuple[Job, Worker]]()
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            while True:
                started = {job for job, _ in running.values()}
                for job in [job for job in progress.ready() if job not in started][: len(free)]:
                    worker = free.pop(0)
                    running[threads.submit(attempt, job, worker)] = job, worker
                if not running:
                    return
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:  # Windows defers Ctrl-C
                    job, worker = running.pop(future)
                    free.append(worker)
                    settle(job, future.result())
        finally:
            stop.set()


def warn_of_edits(products: Mapping[Job, Product]) -> None:
    """An edit may be a comment or an upgrade, which must not cost a training. So the user decides what runs again."""
    edited: dict[object, list[str]] = defaultdict(list)
    for product in products.values():
        if product.edited:
            edited[product.command[0]].append(str(product.path))
    for script, paths in edited.items():
        made = ", ".join(dict.fromkeys(paths))
        log.warning(
            f"{script} has changed since it made {made}, which may be out of date. Delete what is to run again."
        )


def _when_free(job: Job, make: Callable[[], Made], stop: Event) -> Made:
    told = False
    while True:
        try:
            return make()
        except Timeout:
            if not told:
                log.info(f"Waiting for another sweep, which is at work on `{job.label}`.")
            told = True
            if stop.wait(1):
                raise KeyboardInterrupt from None
