"""A rough time and disk space for the jobs that are due. The time is that of similar jobs on this machine."""

import math
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from robustqa.data.layout import TARGET_SPLITS
from robustqa.errors import UserError
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, makes_model
from robustqa.results.runs import CHECKPOINT
from robustqa.storage import cache_dir, digest, read_versioned, write_versioned

_VERSION = 1
_KIND = ("method", "engine", "one-variant", "crop", "folds", "xtune", "max-steps", "freeze-layers", "precision")
_USUAL_EPOCHS = 3  # a job's flags leave out what is the script's default
_OUTPUT_PER_BYTE = 25  # bytes of logits, predictions and variants, for each byte of the target domains' files
_WEIGHTS, _DISTILBERT_BYTES = ("model.safetensors", "pytorch_model.bin"), 268_000_000


def note_seconds(job: Job, seconds: float) -> None:
    with suppress(OSError):  # a cache that cannot be written costs only the estimate
        write_versioned(_file_of(job), _VERSION, {"seconds": seconds, "work": _work(job)})


def seconds_of(job: Job) -> float | None:
    """None if no job like it has run here."""
    try:
        timed = read_versioned(_file_of(job), _VERSION)
    except (UserError, OSError):
        return None
    return timed["seconds"] * _work(job) / timed["work"]


def are_timed(jobs: Collection[Job]) -> bool:
    return all(seconds_of(job) is not None for job in jobs)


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


def needs(jobs: Collection[Job], model: str) -> str:
    """The time and the disk, for a line that starts with "Estimate: "."""
    disk = f"up to {math.ceil(disk_bytes(jobs, _model_bytes(model)) / 1e8) / 10:,.1f} GB of disk"
    return " and ".join(filter(None, [time_of(jobs), disk]))


def basis(jobs: Collection[Job]) -> str:
    if untimed := sum(seconds_of(job) is None for job in jobs):
        return f"Of {len(jobs)} job(s), {untimed} have no time yet, as none like them has run on this machine."
    return "The time is that of similar jobs on this machine, one after the other."


def disk_bytes(jobs: Collection[Job], model_bytes: int) -> int:
    """The most that these jobs add to the save folder, while one of them trains."""
    runs = sum(map(makes_model, jobs))
    files = {path for job in jobs for path in _files(job)}
    text = sum(path.stat().st_size for path in files if path.parent.name in TARGET_SPLITS)
    # A training's state is three times its model, and is there twice during a save.
    return (model_bytes * (runs + 6) if runs else 0) + _OUTPUT_PER_BYTE * text


def _file_of(job: Job) -> Path:
    """Jobs are alike if they run one script in one way, on files of the same sizes and from the same model."""
    data = [job, *(parent for parent in job.parents if parent.script in AUGMENTING)]
    sizes = [path.stat().st_size for source in data for path in _files(source)]
    way = [job.flags.get(flag) for flag in _KIND], "train-questions" in job.flags, job.home and job.home.script
    return cache_dir("seconds") / f"{digest(job.script, way, job.hardware, job.origin, sizes)}.json"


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
