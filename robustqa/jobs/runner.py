"""Run the jobs that are due, each when its parents are done and a worker is free, and estimate what that takes."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path
from threading import Event

from filelock import Timeout

from robustqa import edits, errors, outputs
from robustqa.data.layout import TARGET_SPLITS
from robustqa.errors import UserError
from robustqa.jobs.commands import Command, Worker, spell
from robustqa.jobs.job import AUGMENTING, CACHE_VERSION, TRAINING, Job, Table
from robustqa.jobs.ledger import Ledger
from robustqa.results.evaluations import EVALUATION_VERSION, EVALUATIONS, HEADER, saved_evaluations
from robustqa.results.leaderboard import WRITER
from robustqa.results.runs import CHECKPOINT
from robustqa.storage import cache_dir, digest, read_versioned, write_versioned

log = logging.getLogger(__name__)

Ran = tuple[Table, float | None]  # the record of a job's code, and its seconds unless it was resumed
_KIND = (
    "method",
    "engine",
    "one-variant",
    "crop",
    "folds",
    "xtune",
    "max-steps",
    "freeze-layers",
    "precision",
    "device",
)
_USUAL_EPOCHS = 3  # a job's flags leave out what is the script's default
_OUTPUT_PER_BYTE = 25  # bytes of logits, predictions and variants, for each byte of the target domains' files
_WEIGHTS, _DISTILBERT_BYTES = ("model.safetensors", "pytorch_model.bin"), 268_000_000


def run_jobs(
    ledger: Ledger,
    jobs: Sequence[Job],
    workers: Sequence[Worker],
    on_change: Callable[[], None],
    go_on: bool = True,
    remark: Callable[[], str] = str,  # for the line that announces a job
) -> None:
    """With `go_on`, a failure stops only the jobs that depend on it. Without, it ends this process too."""
    stop, numbers = Event(), count(1)

    def together(job: Job) -> list[Job]:
        """The job alone, or all that write the final system's folder, if it is one of them."""
        owner = job.home or job
        return [owner, *(other for other in jobs if other.home == owner)] if owner.is_final else [job]

    def ready() -> Iterator[Job]:
        """A failed job stays due, so nothing that depends on it ever becomes ready."""
        for job in ledger.due(jobs):
            needed = {parent for member in together(job) for parent in member.parents}.difference(together(job))
            if job not in ledger.failures and not ledger.due(needed):
                yield job

    total = len({member for job in ledger.due(jobs) for member in together(job)})

    def make(job: Job, worker: Worker) -> None:
        def launch(job: Job, command: Command) -> Ran:
            log.info(f"[{next(numbers)}/{total}] {job.label}{remark()}\n$ {spell(ledger.command(job))}")
            return _launch(ledger, job, command, worker, stop)

        group = together(job)
        with _when_free(ledger, group[0], stop):
            for member in group:  # its parents may have come out as they were, or another sweep has done it meanwhile
                ledger.look_again(member)
            if job in ledger.due(group) and not group[0].is_final:
                ledger.begin(job)
                ledger.finish(job, *launch(job, ledger.command(job)))
            elif ledger.due(group):
                _make_final(ledger, group, launch)

    def attempt(job: Job, worker: Worker) -> None:
        try:
            make(job, worker)
        except (UserError, SystemExit) as error:
            code = getattr(error, "code", None)
            if code == errors.INTERRUPTED_STATUS or not go_on:
                raise
            ledger.failures[job] = f"it ended with code {code}, and says why above." if code else str(error)
            log.warning(f"`{job.label}` failed: {ledger.failures[job]}")

    on_change()
    if len(workers) == 1:  # in this thread, where Ctrl-C arrives
        while job := next(ready(), None):
            attempt(job, workers[0])
            on_change()
        return
    free, running = list(workers), dict[Future[None], tuple[Job, Worker]]()
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            while True:
                started = {job for job, _ in running.values()}
                for job in [job for job in ready() if job not in started][: len(free)]:
                    worker = free.pop(0)
                    running[threads.submit(attempt, job, worker)] = job, worker
                if not running:
                    return
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:  # Windows defers Ctrl-C
                    free.append(running.pop(future)[1])
                    future.result()
                    on_change()
        finally:
            stop.set()


@contextmanager
def _when_free(ledger: Ledger, job: Job, stop: Event) -> Iterator[None]:
    with ExitStack() as held:
        for tries in count():
            with suppress(Timeout):
                held.enter_context(ledger.holding(job))
                break
            if not tries:
                log.info(f"Waiting for another sweep, which is at work on `{job.label}`.")
            if stop.wait(1):
                raise KeyboardInterrupt
        yield


def _launch(ledger: Ledger, job: Job, command: Command, worker: Worker, stop: Event) -> Ran:
    output = ledger.save_dir / "logs" / f"{ledger.file_of(job).stem}.txt"
    record = output.with_suffix(".code")
    record.unlink(missing_ok=True)
    likely = edits.likely_record(job.program, job.plugin_files)
    resumes, start = job.script in TRAINING and ledger.path(job).exists(), time.monotonic()
    worker(command, output, stop)
    code, seconds = edits.read_record(record) or likely, time.monotonic() - start
    record.unlink(missing_ok=True)
    if not resumes:
        note_seconds(job, seconds)
    return code, None if resumes else seconds


def _make_final(ledger: Ledger, jobs: list[Job], launch: Callable[[Job, Command], Ran]) -> None:
    """The final system's folder changes as a whole or not at all, so that its two CSVs are always one system's.

    Its jobs, for dev and for the test set, write into a hidden folder beside it. When both have ended, their files move
    in. After a failure the hidden folder stays, and the same jobs go on from what it holds.
    """
    folder, ran = ledger.path(jobs[0]), {}
    draft = folder.with_name(f".next-{folder.name}-{jobs[0].key}")
    csvs = [folder / f"{split}_{job.flags['sub-file']}" for job in jobs for split in ("validation", "test")]
    outputs.check(csvs, WRITER)
    for part in (EVALUATIONS, "members"):  # a script looks here for logits that it has computed before
        if (folder / part).is_dir():
            shutil.copytree(folder / part, draft / part, dirs_exist_ok=True)

    for job in jobs:
        command = ledger.command(job)
        drafting = [draft if flag == "--save-dir" else word for flag, word in pairwise(["", *command])]
        ran[job] = launch(job, drafting)
        # An evaluation records the command that made it, and the ledger finds it by that.
        for evaluation, header in saved_evaluations(draft).items():
            if header["command"] == [*map(str, drafting)]:
                write_versioned(evaluation / HEADER, EVALUATION_VERSION, header | {"command": [*map(str, command)]})
    _move_in(draft, folder)
    for job in jobs:
        ledger.look_again(job)
        ledger.finish(job, *ran[job])


def _move_in(draft: Path, folder: Path) -> None:
    for log in draft.glob("log_*.txt"):
        log.write_bytes(log.read_bytes().replace(draft.name.encode(), folder.name.encode()))
    files = [path for path in draft.rglob("*") if path.is_file() and path.name != outputs.RECORD]
    moves = {folder / path.relative_to(draft): path for path in files}
    outputs.claim({target: path for target, path in moves.items() if path.suffix == ".csv"}, WRITER)
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    # What makes a system the folder's own goes last, in one moment: its evaluations' headers and its CSVs.
    for target in sorted(moves, key=lambda target: (target.suffix == ".csv", target.name == HEADER)):
        target.parent.mkdir(parents=True, exist_ok=True)
        moves[target].replace(target)
    for other in folder.parent.glob(f".next-{folder.name}-????????"):
        shutil.rmtree(other)


def note_seconds(job: Job, seconds: float) -> None:
    with suppress(OSError):  # a cache that cannot be written costs only the estimate
        write_versioned(_file_of(job), CACHE_VERSION, {"seconds": seconds, "work": _work(job)})


def seconds_of(job: Job) -> float | None:
    """None if no job like it has run here."""
    try:
        timed = read_versioned(_file_of(job), CACHE_VERSION)
    except (UserError, OSError):
        return None
    return timed["seconds"] * _work(job) / timed["work"]


def time_of(jobs: Collection[Job]) -> str:
    """Such as "about 12 minutes", or "at least" that if some have never been timed. It is empty if none has."""
    timed = [seconds for seconds in map(seconds_of, jobs) if seconds is not None]
    if not timed:
        return ""
    total = sum(timed)
    if total > 2 * 3600:
        duration = f"{total / 3600:,.1f} hours"
    else:
        duration = f"{math.ceil(total / 60)} minutes" if total > 60 else "a minute"
    return f"{'about' if len(timed) == len(jobs) else 'at least'} {duration}"


def estimate(parts: dict[str, list[Job]], model: str) -> str:
    """The time and the disk of each list of jobs, followed by its words. The last list has them all."""
    needs = []
    for words, jobs in parts.items():
        disk = f"up to {math.ceil(disk_bytes(jobs, _model_bytes(model)) / 1e8) / 10:,.1f} GB of disk"
        needs += [" and ".join(filter(None, [time_of(jobs), disk])) + words] if jobs else []
    *_, everything = parts.values()
    basis = "The time is that of similar jobs on this machine, one after the other."
    if untimed := sum(seconds_of(job) is None for job in everything):
        basis = f"Of {len(everything)} job(s), {untimed} have no time yet, as none like them has run on this machine."
    return f"Estimate: {'; '.join(needs)}.\n{basis}" if needs else "Estimate: nothing is left to run."


def disk_bytes(jobs: Collection[Job], model_bytes: int) -> int:
    """The most that these jobs add to the save folder, while one of them trains."""
    runs = sum(job.makes_model for job in jobs)
    files = {path for job in jobs for path in _files(job)}
    text = sum(path.stat().st_size for path in files if path.parent.name in TARGET_SPLITS)
    # A training's state is three times its model, and is there twice during a save.
    return (model_bytes * (runs + 6) if runs else 0) + _OUTPUT_PER_BYTE * text


def _file_of(job: Job) -> Path:
    """Jobs are alike if they run one script in one way, on files of the same sizes and from the same model."""
    data = [job, *(parent for parent in job.parents if parent.script in AUGMENTING)]
    sizes = [path.stat().st_size for source in data for path in _files(source)]
    way = [job.flags.get(flag) for flag in _KIND], "train-questions" in job.flags, job.home and job.home.script
    return cache_dir("seconds") / f"{digest(job.script, way, job.origin, sizes)}.json"


def _work(job: Job) -> float:
    """What the time of jobs that are alike grows with."""
    if job.script in TRAINING and "max-steps" not in job.flags:
        return job.flags.get("num-epochs", _USUAL_EPOCHS) * job.flags.get("train-questions", 1)
    return 1


def _files(job: Job) -> list[Path]:
    return [path for path in job.inputs if isinstance(path, Path) and path.is_file()]


def _model_bytes(name: str) -> int:
    """The size of a model's weights if they are on this machine, and else DistilBERT's. It downloads nothing."""
    from huggingface_hub import try_to_load_from_cache  # here, as only an estimate needs it

    folder = Path(name).expanduser()
    files = [place / file for place in (folder / CHECKPOINT, folder) for file in _WEIGHTS]
    with suppress(ValueError):  # no name on the hub
        files += [Path(found) for file in _WEIGHTS if isinstance(found := try_to_load_from_cache(name, file), str)]
    return next((file.stat().st_size for file in files if file.is_file()), _DISTILBERT_BYTES)
