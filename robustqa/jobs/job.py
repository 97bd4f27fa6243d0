"""A job is one command, known by what it does. Equal ones are one job, in whichever profile or grid they stand.

A table of a profile or a grid becomes a command in three moves:

    settings.completed    adds the flags that hold for the whole pipeline or sweep
    Plan.job              checks them, turns each "@NAME" into that job, and works out the key
    Job.command           spells them out, with the paths that the ledger knows
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from robustqa.files.fields import ReadSettings, settings_in
from robustqa.files.readers import find_dataset

TRAINING, AUGMENTING = ("train", "tapt"), ("aug", "aug_context")
SCORING = ("evaluate", "adapt", "ensemble", "ensemble_weighted")  # each leaves an evaluation
ANSWERING = ("train", *SCORING)  # those that can be a cell
SCRIPTS = (*AUGMENTING, "tapt", *ANSWERING)
SPACED = ("runs", "weights", "translation-models")  # every other list is joined by commas
RETIRED = "choose-on"  # no script of ours takes this flag any more, but stored jobs have it in their keys
_MODES = {"train": ["--do-train"], "evaluate": ["--do-eval"]}
# A command starts with these flags, for its reader's sake. Its key has them all in alphabetical order.
_FIRST = ("method", "model", "runs", "corpus", "train-dir", "train-datasets", "val-dir", "val-datasets", "eval-dir")
Locate = Callable[[str, Any], Any]  # from a flag and its value to the path that the value stands for


@dataclass(frozen=True)
class Job:
    key: str
    label: str = field(compare=False)
    script: str = field(compare=False)  # one of SCRIPTS, or the file of a user's own
    flags: dict[str, Any] = field(compare=False)  # a Job among the values stands for what that job makes
    inputs: Sequence[Path | str] = field(compare=False)  # those that no job makes
    home: "Job | None" = field(compare=False)  # the job whose folder it writes in, if it has none of its own
    hardware: Sequence[str] = field(default=(), compare=False)  # flags that are no reason to repeat it
    name: str = field(default="", compare=False)  # of its folder, if it is not to be made from the label and the key
    is_final: bool = field(default=False, compare=False)  # its folder holds the files to hand in, and changes whole
    is_kept: bool = field(default=False, compare=False)  # it has finished, and stays so though a parent runs again

    @cached_property
    def parents(self) -> list["Job"]:
        values = flat([*self.flags.values(), self.home])
        return list(dict.fromkeys(item for item in values if isinstance(item, Job)))

    @property
    def origin(self) -> Path | str | None:
        """The given model that its own model, or else its first member, descends from."""
        model = self.flags.get("model") or next(flat([self.flags.get("runs")]), None)
        return model.origin if isinstance(model, Job) else model

    def command(self, locate: Locate, where: Mapping[str, object], for_key: bool = False) -> list[object]:
        """The script with its arguments. `where` has the flags that say where it is to write."""
        if for_key:
            order = [*self.flags]
        else:
            order = [flag for flag in (*_FIRST, *self.flags) if flag in self.flags and flag != RETIRED]
        script = Path(self.script).resolve() if is_own(self.script) else f"{program(self.script)}.py"
        arguments = words({flag: locate(flag, self.flags[flag]) for flag in order})
        return [script, *_MODES.get(self.script, []), *arguments, *words(where)]


@dataclass(frozen=True)
class Cell:
    """A row of the score table, at one seed."""

    label: str
    axes: dict[str, Any]
    seed: int | None
    job: Job  # the one that makes its dev evaluation
    test: Job | None


def with_parents(jobs: Iterable[Job]) -> list[Job]:
    """These jobs, each after all that it builds on. Data comes first, so that a missing translator shows at once."""
    found: dict[Job, None] = {}

    def add(job: Job) -> None:
        if job not in found:
            for parent in job.parents:
                add(parent)
            found[job] = None

    for job in jobs:
        add(job)
    return sorted(found, key=lambda job: job.script not in AUGMENTING)


def jobs_of(cells: Iterable[Cell]) -> list[Job]:
    return with_parents(job for cell in cells for job in (cell.job, cell.test) if job)


def words(flags: Mapping[str, Any]) -> list[object]:
    """The flags as arguments. Paths stay paths, which the ledger knows by their content."""
    found: list[object] = []
    for flag, value in flags.items():
        if isinstance(value, bool):
            found += [f"--{flag}"] if value else []
        elif isinstance(value, list):
            found += [f"--{flag}", *(value if flag in SPACED else [",".join(map(str, value))])]
        elif isinstance(value, dict):
            found += [f"--{flag}", ",".join(f"{name}={rate}" for name, rate in value.items())]
        else:
            found += [f"--{flag}", value]
    return found


def data_files(flags: Mapping[str, Any], role: str) -> list[Path]:
    """The files that are read to train, val or eval. For augmented data, those that it is made from."""
    folder = flags[f"{role}-dir"]
    if isinstance(folder, Job):
        folder = data_files(folder.flags, "train")[0].parent
    names = flags[f"{role}-datasets"]
    return [find_dataset(folder, name) if folder.is_dir() else folder / name for name in names]


def reading_of(flags: Mapping[str, Any]) -> ReadSettings:
    """How a job with these flags reads its files."""
    return settings_in({flag.replace("-", "_"): value for flag, value in flags.items()})


def program(script: str) -> str:
    return "train" if script == "evaluate" else script


def is_own(script: str) -> bool:
    return script.endswith(".py")


def makes_model(job: Job) -> bool:
    return job.script in TRAINING or is_own(job.script)


def augmentation(flags: Mapping[str, Any]) -> str:
    return flags.get("method", flags.get("question-method", "eda"))


def flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]
