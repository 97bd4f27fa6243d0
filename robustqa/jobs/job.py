"""A job is one command. Equal ones are one job, in whichever profile or grid they stand.

A table of a profile or a grid becomes its command in three moves:

    Settings.completed    adds the flags that hold for the whole pipeline or sweep
    Plan.add_job          checks them with the script's own parser, and turns each "@NAME" into that job
    Job.command           spells them out, with the paths that the ledger knows
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustqa import edits
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings, settings_in
from robustqa.files.readers import find_dataset
from robustqa.models.sources import find_model
from robustqa.plugins import is_plugin, parse_reference
from robustqa.results.runs import CHECKPOINT
from robustqa.storage import cache_dir, digest, file_digest, read_versioned, write_versioned

if TYPE_CHECKING:
    from robustqa.jobs.settings import Settings

TRAINING, AUGMENTING = ("train", "tapt"), ("aug", "aug_context")
SCORING = ("evaluate", "adapt", "ensemble", "ensemble_weighted")  # each leaves an evaluation
ANSWERING = ("train", *SCORING)  # those that can be a grid's cell
SCRIPTS = (*AUGMENTING, "tapt", *ANSWERING)
SPACED = ("runs", "weights", "translation-models")  # every other list is joined by commas
MODES = {"train": ["--do-train"], "evaluate": ["--do-eval"]}
# A command starts with these flags, for its reader's sake.
_FIRST = ("method", "model", "runs", "corpus", "train-dir", "train-datasets", "val-dir", "val-datasets", "eval-dir")
CACHE_VERSION = 1
_CACHED_CODE = ("robustqa/files/", "robustqa/results/comparisons", "robustqa/jobs/settings")  # what `cached` runs
Table = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    script: str  # one of SCRIPTS, or the file of a user's own
    table: Table  # the flags that are written down for it
    settings: Settings
    place: str  # where it is written down, for messages
    source: Path  # the folder of that file
    axes: Table = field(default_factory=dict)
    seed: int | None = None
    folder: str = ""  # the name of its folder, if that is not to be made from its label and its key
    is_final: bool = False  # its folder holds the files to hand in, and changes as a whole

    # The plan fills in the rest. A Job among the values stands for what that job makes.
    flags: Table = field(default_factory=dict)  # those of its command
    known_by: Table = field(default_factory=dict)  # the flags that decide its result
    inputs: Sequence[Path | str] = ()  # those that no job makes
    home: Job | None = None  # the job whose folder it writes in, if it has none of its own
    outlasts_parents: bool = False  # it has finished, and stays so though a parent runs again
    released_code: Table = field(default_factory=dict)  # taken as the record of an attempt that a release has stored

    @cached_property
    def key(self) -> str:
        """Files count by what they hold, so that a save folder can move. Code is no part of it: see ledger.py."""

        def stand_in(item: Any) -> Any:
            return f"@{item.key}" if isinstance(item, Job) else None if isinstance(item, Path) else item

        recipe = {flag: [*map(stand_in, flat([value]))] for flag, value in self.known_by.items()}
        folder = self.folder if self.folder and self.script in SCORING else None  # `final` is never `vote`
        script, contents = "own" if self.is_own else self.script, [*map(content_of, self.inputs)]
        return digest(script, recipe, contents, self.home.key if self.home else folder)[:8]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.key == other.key

    def __repr__(self) -> str:
        return f"@{self.name}"

    @property
    def label(self) -> str:
        if self.home:
            return f"{self.home.label} on {self.flags['eval-dir'].name}"
        return readable(self.name, self.axes) + (f", seed {self.flags['seed']}" if "seed" in self.flags else "")

    @property
    def is_own(self) -> bool:
        return self.script.endswith(".py")

    @property
    def makes_model(self) -> bool:
        return self.script in TRAINING or self.is_own

    @property
    def program(self) -> str | Path:
        """One of our scripts by its file's name, or the user's by its absolute path."""
        if self.is_own:
            return Path(find_file(self.script, self.source)).resolve()
        return "train.py" if self.script == "evaluate" else f"{self.script}.py"

    @property
    def plugin_files(self) -> list[Path]:
        return [parse_reference(value).file for value in self.flags.values() if is_code(value)]

    @cached_property
    def parents(self) -> list[Job]:
        return list(dict.fromkeys(item for item in flat([*self.flags.values(), self.home]) if isinstance(item, Job)))

    @property
    def origin(self) -> Path | str | None:
        """The given model that its own model, or else its first member, descends from."""
        model = self.flags.get("model") or next(flat([self.flags.get("runs")]), None)
        return model.origin if isinstance(model, Job) else model

    def command(self, path_of: Callable[[str, Job], Path], where: Table, for_key: bool = False) -> list[object]:
        """`path_of` locates what a flag's job has made, and `where` has the flags that say where this one writes."""

        def located(flag: str, value: Any) -> Any:
            if isinstance(value, list):
                return [located(flag, item) for item in value]
            return path_of(flag, value) if isinstance(value, Job) else value

        flags = {flag: self.flags[flag] for flag in _FIRST if flag in self.flags} | self.flags
        flags = {
            flag: located(flag, value) for flag, value in (sorted(self.known_by.items()) if for_key else flags.items())
        }
        return [self.program, *MODES.get(self.script, []), *words(flags), *words(where)]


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


def flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]


def names_in(table: Table) -> list[str]:
    """The names of the jobs that a table builds on."""
    return [item[1:] for item in flat(table.values()) if isinstance(item, str) and item.startswith("@")]


def data_files(flags: Mapping[str, Any], role: str) -> list[Path]:
    """The files that are read to train, val or eval. For augmented data, those that it is made from."""
    folder = flags[f"{role}-dir"]
    if isinstance(folder, Job):
        folder = data_files(folder.flags, "train")[0].parent
    return [find_dataset(folder, name) if folder.is_dir() else folder / name for name in flags[f"{role}-datasets"]]


def reading_of(flags: Mapping[str, Any]) -> ReadSettings:
    """How a job with these flags reads its files."""
    return settings_in({flag.replace("-", "_"): value for flag, value in flags.items()})


def augmentation(flags: Mapping[str, Any]) -> str:
    return flags.get("method", flags.get("question-method", "eda"))


def is_code(value: Any) -> bool:
    return isinstance(value, str) and is_plugin(value) and not value.startswith("@")


def find_file(file: str, folder: Path) -> str:
    """From the working directory, or else from the `folder` of the grid or the profile."""
    return file if Path(file).is_file() or not (folder / file).is_file() else os.path.normpath(folder / file)


def readable(name: str, axes: Table) -> str:
    """The name, with `Mine weight=0.3` where it has an axis's value such as ideas/mine.py:Mine(weight=0.3)."""
    for text in sorted(filter(is_code, axes.values()), key=len, reverse=True):
        reference = parse_reference(text)
        options = (f"{option}={value}" for option, value in reference.options.items())
        name = name.replace(text, " ".join([reference.name, *options]))
    return name


def content_of(item: Path | str) -> str:
    """A hash of a file or a model folder. Any other value stands for itself."""
    if isinstance(item, str):
        return item
    if item.is_file():
        return _hash_of(*_state_of(item))
    files = [path for path in [*item.glob("*"), *item.glob(f"{CHECKPOINT}/*")] if path.is_file()]
    try:
        return cached("hashes", [*map(_state_of, sorted(files))], lambda: {"model": find_model(item).digest})["model"]
    except UserError:
        return "missing"


def cached(kind: str, key: object, find: Callable[[], Table]) -> Table:
    """What `find` gives, which the cache has if it was found before for this key. So a finished step starts at once."""
    code = edits.running()
    file = cache_dir(kind) / f"{digest(key, code.edits(code.under(_CACHED_CODE)))}.json"
    with suppress(UserError, OSError):
        return read_versioned(file, CACHE_VERSION)
    found = find()
    with suppress(OSError):
        write_versioned(file, CACHE_VERSION, found)
    return found


def _state_of(file: Path) -> tuple[Path, int, int, int]:
    """It changes whenever the file is written."""
    stat = file.stat()
    return file.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@cache
def _hash_of(file: Path, *state: int) -> str:
    return file_digest(file)
