"""Turn a grid's entries into jobs. A job is known by what it does, so that equal ones are one job in any grid."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from robustqa.augment.methods import Settings
from robustqa.data.readers import find_dataset
from robustqa.errors import UserError
from robustqa.jobs.flags import Parse, checked, script_defaults
from robustqa.jobs.grid import ANSWERING, Entry, Grid, suggestion
from robustqa.models.sources import find_model
from robustqa.pipeline.ledger import content_of
from robustqa.pipeline.plan import COURSE_INDOMAIN, DEV, TEST, TRAIN
from robustqa.plugins import plugin_digest
from robustqa.storage import digest

TRAINING, AUGMENTING = ("train", "tapt"), ("aug", "aug_context")
# The flags that can name another entry as @NAME, and the scripts whose result each can take.
_TAKES = {
    "model": TRAINING,
    "xtune-teacher": ("train",),
    "train-dir": ("aug",),
    "corpus": ("aug_context",),
    "runs": ANSWERING,
}
_FOLDERS = {"train": TRAIN, "val": DEV, "eval": DEV}
_MODELS = ("model", "runs", "mlm-head-from", "xtune-teacher")
_DATA = ("dir", "datasets")
_READS = {"aug": ["train"], "aug_context": ["train"], "tapt": [], "train": ["train", "val"]}  # the rest read "eval"
# A training cell is two jobs, so that other questions to answer never cost a second training.
_EVALUATION_ONLY = ("eval-dir", "eval-datasets", "sub-file")
_ALSO_FOR_EVALUATION = ("task", "language", "decoder", "max-answer-length", "device", "precision", "piece-tokens")


@dataclass(frozen=True)
class Job:
    key: str
    label: str = field(compare=False)
    script: str = field(compare=False)
    flags: dict[str, Any] = field(compare=False)  # a Job among the values stands for what that job makes
    inputs: Sequence[Path | str] = field(compare=False)  # those that no job makes
    home: "Job | None" = field(compare=False)  # the job whose folder it writes in, if it has none of its own
    hardware: Sequence[str] = field(default=(), compare=False)  # flags that are no reason to repeat a training

    @cached_property
    def parents(self) -> list["Job"]:
        return list(dict.fromkeys(item for item in _flat([*self.flags.values(), self.home]) if isinstance(item, Job)))


@dataclass(frozen=True)
class Cell:
    label: str
    axes: dict[str, Any]
    seed: int | None
    job: Job  # the one that makes its dev evaluation
    test: Job | None


def make_cells(grid: Grid, data_dir: Path, parse: Parse) -> list[Cell]:
    """Every cell at every seed. Whatever is wrong with the grid or its data is raised here, before anything runs."""
    builder = _Builder(grid, data_dir, parse)
    flags = {label: builder.flags(entry) for label, entry in grid.entries.items()}  # unused parents are checked too
    seeds = {label: builder.seeds(entry) for label, entry in grid.entries.items()}
    cells = (entry for entry in grid.entries.values() if entry.is_cell)
    return [builder.cell(entry, flags, seed) for entry in cells for seed in seeds[entry.label]]


def _without_translation(grid: Grid, data_dir: Path, parse: Parse) -> tuple[Grid, list[Cell]]:
    """A grid and its cells with WordNet in the place of back translation, and a title and labels that say so."""

    def with_wordnet(entry: Entry) -> Entry:
        if entry.script not in AUGMENTING or _augmentation(entry.flags) != "backtranslation":
            return entry
        kept = {flag: value for flag, value in entry.flags.items() if flag not in ("languages", "translation-models")}
        return replace(entry, flags=kept | {"method" if entry.script == "aug" else "question-method": "wordnet"})

    def renamed(value: Any) -> Any:
        return value.replace("backtranslation", "wordnet for backtranslation") if isinstance(value, str) else value

    entries = {label: with_wordnet(entry) for label, entry in grid.entries.items()}
    if entries != grid.entries:
        title = f"{grid.title} (with WordNet in the place of back translation)"
        grid = replace(grid, title=title, entries=entries)
    return replace(grid, baseline=renamed(grid.baseline)), [
        replace(cell, label=renamed(cell.label), axes={axis: renamed(value) for axis, value in cell.axes.items()})
        for cell in make_cells(grid, data_dir, parse)
    ]


def in_order(cells: Sequence[Cell]) -> list[Job]:
    """Parents before their children, and data first of all, so that a missing translator shows at once."""
    found: dict[Job, None] = {}

    def add(job: Job) -> None:
        for parent in job.parents:
            add(parent)
        found.setdefault(job)

    for cell in cells:
        for job in filter(None, (cell.job, cell.test)):
            add(job)
    return sorted(found, key=lambda job: job.script not in AUGMENTING)


def data_files(flags: Mapping[str, Any], role: str) -> list[Path]:
    """The files that are read to train, val or eval. For augmented data, those that it is made from."""
    folder = flags[f"{role}-dir"]
    if isinstance(folder, Job):
        folder = data_files(folder.flags, "train")[0].parent
    return [find_dataset(folder, name) for name in flags[f"{role}-datasets"]]


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]


def _named(value: Any) -> str | None:
    return str(value)[1:] if str(value).startswith("@") else None


class _Builder:
    def __init__(self, grid: Grid, data_dir: Path, parse: Parse) -> None:
        self.entries, self.settings, self.data_dir, self.parse = grid.entries, grid.settings, data_dir, parse
        self.defaults = cache(lambda script: script_defaults(script, parse))
        self.content_of = cache(content_of)

    def flags(self, entry: Entry) -> dict[str, Any]:
        """The entry's own flags, with what the grid's settings add."""
        flags, settings = dict(entry.flags), self.settings
        method = _augmentation(flags) if entry.script in AUGMENTING else None
        if entry.script in (*TRAINING, "evaluate", "adapt") or (method == "word2vec" and "vectors" not in flags):
            flags.setdefault("model", settings.model)
        if method == "backtranslation" and settings.translation_models:
            flags["translation-models"] = list(settings.translation_models)
        try:
            for seed in self._own_seeds(entry):
                checked(entry.script, flags | {"seed": seed}, self.parse)
            unparsed, flags = flags, checked(entry.script, flags, self.parse)
            if entry.script in TRAINING and settings.max_steps is not None:
                cap = checked(entry.script, unparsed | {"max-steps": settings.max_steps}, self.parse)["max-steps"]
                flags["max-steps"] = min(cap, flags.get("max-steps", cap))
            _check_method(entry.script, flags)
        except UserError as error:
            raise UserError(f"{entry.place}: {error}") from None
        return flags

    def seeds(self, entry: Entry, path: Sequence[str] = ()) -> Sequence[int | None]:
        """Its own seeds, or else those of the entries that it builds on. Each seed builds on the same seed."""
        if entry.label in path:
            circle = " -> ".join([*path[path.index(entry.label) :], entry.label])
            raise UserError(f"{entry.place}: these wait for each other: {circle}.")
        inherited = {parent.label: self.seeds(parent, [*path, entry.label]) for parent in self._parents(entry)}
        seeded = {label: seeds for label, seeds in inherited.items() if seeds != [None]}
        choices: list[Sequence[int | None]] = [self._own_seeds(entry), *seeded.values(), [None]]
        seeds = list(dict.fromkeys(next(choice for choice in choices if choice)))
        for label, theirs in seeded.items():
            if missing := [seed for seed in seeds if seed not in theirs]:
                raise UserError(f"{entry.place}: `{label}` has no seed {missing[0]}. Give both the same `seeds`.")
        return seeds

    def cell(self, entry: Entry, flags: Mapping[str, dict[str, Any]], seed: int | None) -> Cell:
        own = self._resolved(entry, flags, seed)
        job = first = self._job(entry, entry.script, own)
        shown = own.get("seed", self.defaults(entry.script)["seed"]) if entry.script in ("train", "adapt") else seed
        if entry.script == "train":
            own = {flag: own[flag] for flag in (*_EVALUATION_ONLY, *_ALSO_FOR_EVALUATION) if flag in own}
            job = self._job(entry, "evaluate", own | {"model": first}, first)
        test = (
            self._answering(entry, job, self.data_dir / TEST, job.flags["eval-datasets"]) if entry.answer_test else None
        )
        return Cell(entry.label, entry.axes, shown, job, test)

    def _answering(self, entry: Entry, job: Job, folder: Path, datasets: list[str]) -> Job:
        """The job in which the same system answers these questions, into the same folder."""
        changes: dict[str, Any] = {"eval-dir": folder, "eval-datasets": datasets}
        changes |= {"sub-file": "answers.csv"} if folder == self.data_dir / TEST else {}
        if job.script == "train":
            return self._job(entry, "evaluate", changes | {"model": job}, job)
        if job.flags | changes == job.flags:
            return job
        if job.script == "ensemble_weighted":  # its weights stay those of dev, even if the test set has labels
            changes |= {f"val-{what}": job.flags.get(f"val-{what}", job.flags[f"eval-{what}"]) for what in _DATA}
        return self._job(entry, job.script, job.flags | changes, job.home or job)

    def _own_seeds(self, entry: Entry) -> Sequence[int]:
        repeats = entry.is_cell and entry.script in ("train", "adapt")
        return entry.seeds or (self.settings.seeds if repeats else ())

    def _parents(self, entry: Entry) -> Iterator[Entry]:
        for flag, value in entry.flags.items():
            for label in (label for label in map(_named, _flat([value])) if label is not None):
                if label not in self.entries:
                    hint = suggestion(label, self.entries)
                    raise UserError(f"{entry.place}: there is no parent or cell `{label}`.{hint}")
                if (parent := self.entries[label]).script not in _TAKES.get(flag, ()):
                    raise UserError(f"{entry.place}: `{flag}` cannot take `{label}`, which {parent.script} makes.")
                yield parent

    def _resolved(self, entry: Entry, flags: Mapping[str, dict[str, Any]], seed: int | None) -> dict[str, Any]:
        """The entry's flags, with jobs for its @names and paths for its files."""

        def resolve(flag: str, value: Any) -> Any:
            if isinstance(value, list):
                return [resolve(flag, item) for item in value]
            if label := _named(value):
                parent = self.entries[label]
                theirs = seed if self.seeds(parent) != [None] else None
                return self._job(parent, parent.script, self._resolved(parent, flags, theirs))
            if isinstance(value, Path):
                return self.data_dir / value
            is_local = flag in (*_MODELS, "vectors") and Path(value).expanduser().exists()
            return Path(value).expanduser() if is_local else value

        seeded = {"seed": seed} if seed is not None and "seed" in self.defaults(entry.script) else {}
        return seeded | {flag: resolve(flag, value) for flag, value in flags[entry.label].items()}

    def _job(self, entry: Entry, script: str, flags: Mapping[str, Any], home: Job | None = None) -> Job:
        defaults, precision = self.defaults(script), self.settings.precision
        hardware = ["--precision", precision] if precision != "auto" and "precision" not in flags else []
        if script not in (*TRAINING, *AUGMENTING):
            flags = {"precision": precision, **flags}
        flags = {
            flag: value
            for flag, value in flags.items()
            if value is not False
            and (flag == "model" or flag.endswith(("-dir", "-datasets")) or value != defaults.get(flag))
            and not (script == "train" and flag in _EVALUATION_ONLY)
        }
        try:
            inputs = [*self._add_data(script, flags), *_other_inputs(flags)]
        except UserError as error:
            raise UserError(f"{entry.place}: {error}") from None
        if "runs" in flags:  # in jobs of their own, so that two ensembles never run one member at the same time
            questions = flags["eval-dir"], flags["eval-datasets"]
            flags["runs"] = [
                self._answering(entry, member, *questions) if isinstance(member, Job) else member
                for member in flags["runs"]
            ]
        flags = dict(sorted(flags.items()))
        # As in the ledger, paths count by what they hold, so that a save folder can move to another machine.
        recipe = {flag: [_stand_in(item) for item in _flat([value])] for flag, value in flags.items()}
        key = digest(script, recipe, [*map(self.content_of, inputs)], home and home.key)[:8]
        seed = f", seed {flags['seed']}" if "seed" in flags else ""
        label = f"{home.label} on {flags['eval-dir'].name}" if home else entry.label + seed
        return Job(key, label, script, flags, inputs, home, hardware)

    def _add_data(self, script: str, flags: dict[str, Any]) -> Iterator[Path]:
        """Name the folders and the datasets that the entry leaves open, and give their files."""
        for role in _READS.get(script, ["eval"]):
            folder = flags.setdefault(f"{role}-dir", self.data_dir / _FOLDERS[role])
            flags.setdefault(f"{role}-datasets", self._datasets(folder))
            files = data_files(flags, role)
            yield from () if isinstance(folder, Job) else files
        if script == "ensemble_weighted" and "val-dir" in flags:
            yield from data_files({"val-datasets": flags["eval-datasets"]} | flags, "val")

    def _datasets(self, folder: Path | Job) -> list[str]:
        if isinstance(folder, Job):
            return list(folder.flags["train-datasets"])
        if not folder.name.startswith("indomain"):
            return list(self.settings.datasets)
        present = [name for name in COURSE_INDOMAIN if any(folder.glob(f"{name}*"))]  # NewsQA is not always to be had
        return list(self.settings.indomain_datasets or present or COURSE_INDOMAIN)


def _other_inputs(flags: Mapping[str, Any]) -> Iterator[Path | str]:
    """The models, the files and the user's own code that the flags name."""
    for flag, value in sorted(flags.items()):
        for item in _flat([value]):
            if flag in _MODELS and isinstance(item, str if flag == "runs" else str | Path):  # or a folder of answers
                find_model(item)
            if isinstance(item, Path) and not flag.endswith("-dir"):
                if not item.exists():
                    raise UserError(f"{item} does not exist. Paths of data start from --data-dir.")
                yield item
            elif isinstance(item, str) and re.search(r"\.py:\w+$", item):
                yield plugin_digest(item)


def _stand_in(value: Any) -> Any:
    return f"@{value.key}" if isinstance(value, Job) else None if isinstance(value, Path) else value


def _augmentation(flags: Mapping[str, Any]) -> str:
    return flags.get("method", flags.get("question-method", "eda"))


def _check_method(script: str, flags: Mapping[str, Any]) -> None:
    """A parser takes any method, since it may be the user's own, and the options of all."""
    named = {flag.replace("-", "_"): value for flag, value in flags.items()}
    if script in AUGMENTING:
        options = ("engine", "vectors", "languages", "translation_models")
        Settings(_augmentation(flags), **{name: named[name] for name in options if name in named})
    elif script == "adapt":
        from robustqa.tta.methods import METHODS, method_options  # here, as it imports torch

        known = {name for method in METHODS for name in method_options(method, "qa", {})}
        method_options(flags.get("method", "pcl"), "qa", {name: named[name] for name in known if name in named})
