"""A job is one command, known by what it does. Equal ones are one job, in whichever profile or grid they stand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from robustqa.data._settings import ReadSettings, settings_in
from robustqa.data.readers import find_dataset

TRAINING, AUGMENTING = ("train", "tapt"), ("aug", "aug_context")
RETIRED = "choose-on"  # no script takes this flag any more, but stored jobs have it in their keys


@dataclass(frozen=True)
class Job:
    key: str
    label: str = field(compare=False)
    script: str = field(compare=False)  # one of the grids' SCRIPTS, or the file of a user's own
    flags: dict[str, Any] = field(compare=False)  # a Job among the values stands for what that job makes
    inputs: Sequence[Path | str] = field(compare=False)  # those that no job makes
    home: "Job | None" = field(compare=False)  # the job whose folder it writes in, if it has none of its own
    hardware: Sequence[str] = field(default=(), compare=False)  # flags that are no reason to repeat it
    name: str = field(default="", compare=False)  # of its folder, if it is not to be made from the label and the key

    @cached_property
    def parents(self) -> list["Job"]:
        values = _flat([*self.flags.values(), self.home])
        return list(dict.fromkeys(item for item in values if isinstance(item, Job)))


@dataclass(frozen=True)
class Cell:
    """A row of the score table, at one seed."""

    label: str
    axes: dict[str, Any]
    seed: int | None
    job: Job  # the one that makes its dev evaluation
    test: Job | None


def in_order(cells: Sequence[Cell]) -> list[Job]:
    """Parents before their children, and data first of all, so that a missing translator shows at once."""
    found: dict[Job, None] = {}

    def add(job: Job) -> None:
        if job not in found:
            for parent in job.parents:
                add(parent)
            found[job] = None

    for cell in cells:
        for job in filter(None, (cell.job, cell.test)):
            add(job)
    return sorted(found, key=lambda job: job.script not in AUGMENTING)


def data_files(flags: Mapping[str, Any], role: str) -> list[Path]:
    """The files that are read to train, val or eval. For augmented data, those that it is made from."""
    folder = flags[f"{role}-dir"]
    if isinstance(folder, Job):
        folder = data_files(folder.flags, "train")[0].parent
    names = flags[f"{role}-datasets"]
    return [find_dataset(folder, name) if folder.is_dir() else folder / name for name in names]


def _reading_of(flags: Mapping[str, Any]) -> ReadSettings:
    """How a job with these flags reads its files."""
    return settings_in({flag.replace("-", "_"): value for flag, value in flags.items()})


def _is_own(script: str) -> bool:
    return script.endswith(".py")


def _augmentation(flags: Mapping[str, Any]) -> str:
    return flags.get("method", flags.get("question-method", "eda"))


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]
