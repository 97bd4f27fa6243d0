"""The plan: it turns the tables of a grid or of a profile into jobs, and checks them before anything runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from robustqa.augment.methods import AugmentSettings
from robustqa.data.layout import COURSE_INDOMAIN, DEV, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.readers import find_dataset, inspect_file, visible_files
from robustqa.files.text import files_in
from robustqa.jobs import ledger
from robustqa.jobs.commands import content_of
from robustqa.jobs.flags import Parse, checked, script_defaults
from robustqa.jobs.grid import Entry, suggestion
from robustqa.jobs.job import (
    ANSWERING,
    AUGMENTING,
    RETIRED,
    SCORING,
    TRAINING,
    Cell,
    Job,
    augmentation,
    data_files,
    flat,
    is_own,
    makes_model,
    reading_of,
)
from robustqa.jobs.own_code import as_written, find_code, is_code, readable
from robustqa.jobs.settings import Settings, completed, hardware_flags, under
from robustqa.models.sources import answering_of, find_model
from robustqa.plugins import load_plugin, plugin_digest
from robustqa.results.evaluations import System, saved_evaluations
from robustqa.storage import digest, file_digest

# The flags that can name another entry as @NAME, and the scripts whose result each can take.
_TAKES = {
    "model": (*TRAINING, "evaluate", "soup"),
    "xtune-teacher": ("train",),
    "teacher": ("train", "evaluate", "ensemble", "ensemble_weighted", "soup"),
    "train-dir": ("aug",),
    "corpus": ("aug_context",),
    "runs": (*ANSWERING, "tapt", "soup"),
}
_FOLDERS = {"train": TRAIN, "val": DEV, "eval": DEV}
_MODELS = ("model", "runs", "mlm-head-from", "xtune-teacher", "teacher")
_SYSTEMS = ("runs", "teacher")  # a folder of answers may stand in the place of a model
_READS = {"aug": ["train"], "aug_context": ["train"], "tapt": [], "train": ["train", "val"]}  # the rest read "eval"
# A training cell is two jobs, so that other questions to answer never cost a second training.
_EVALUATION_ONLY = ("eval-dir", "eval-datasets", "sub-file", "threshold-dir")
_ALSO_FOR_EVALUATION = (
    *("task", "language", "decoder", "max-answer-length", "abstain", "no-abstain", "null-threshold"),
    *("fields", "documents", "empty-is-unanswerable", "squad-rules", "device", "precision", "piece-tokens"),
)


@dataclass
class Plan:
    data_dir: Path
    save_dir: Path
    parse: Parse
    entries: dict[str, Entry] = field(default_factory=dict)
    in_pipeline: bool = False  # there the folders have plain names, and an ensemble runs its members itself
    needs_data: bool = True
    loads_code: bool = True  # to check methods and the user's own code, which takes the seconds that torch needs
    as_released: bool = False  # its jobs get the keys that they had before a table had one rule for answering

    def __post_init__(self) -> None:
        self.job, self.cell, self._seeds = cache(self._job_of), cache(self._cell_of), cache(self._seeds_of)
        self._defaults = cache(lambda script: {} if is_own(script) else script_defaults(script, self.parse))
        self._flags, self._content_of = cache(self._flags_of), cache(content_of)

    def all_cells(self) -> list[Cell]:
        """Every cell at every seed. Parents that no cell uses are checked too."""
        self.check(*self.entries)
        cells = [label for label, entry in self.entries.items() if entry.is_cell]
        return [self.cell(label, seed) for label in cells for seed in self._seeds(label)]

    def check(self, *labels: str) -> None:
        for label in labels:
            self._flags(label)
        try:
            TopologicalSorter({label: [*self._parents(self.entries[label])] for label in labels}).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            raise UserError(
                f"{self.entries[circle[0]].place}: these wait for each other: {' -> '.join(circle)}."
            ) from None
        for label in labels:
            self._seeds(label)

    def _flags_of(self, label: str) -> dict[str, Any]:
        """The entry's flags as its script reads them, with what the settings add."""
        entry, settings = self.entries[label], self.entries[label].settings
        flags = completed(entry.script, entry.flags, settings)
        retired = {RETIRED: flags.pop(RETIRED)} if RETIRED in flags else {}
        try:
            for seed in self._own_seeds(entry):
                checked(entry.script, flags | {"seed": seed}, self.parse)
            unparsed, flags = flags, checked(entry.script, flags, self.parse)
            if entry.script in TRAINING and settings.max_steps is not None:
                cap = checked(entry.script, unparsed | {"max-steps": settings.max_steps}, self.parse)["max-steps"]
                flags["max-steps"] = min(cap, flags.get("max-steps", cap))
            flags |= {flag: find_code(value, entry.folder) for flag, value in flags.items() if is_code(value)}
            if self.loads_code and not is_own(entry.script):
                _check_method(entry.script, flags)
        except UserError as error:
            raise UserError(f"{entry.place}: {error}") from None
        return flags | retired

    def _seeds_of(self, label: str) -> Sequence[int | None]:
        """Its own seeds, or else those of the entries that it builds on. Each seed builds on the same seed."""
        entry = self.entries[label]
        inherited = {parent: self._seeds(parent) for parent in self._parents(entry)}
        seeded = {parent: seeds for parent, seeds in inherited.items() if seeds != [None]}
        choices: list[Sequence[int | None]] = [self._own_seeds(entry), *seeded.values(), [None]]
        seeds = list(dict.fromkeys(next(choice for choice in choices if choice)))
        for parent, theirs in seeded.items():
            if missing := [seed for seed in seeds if seed not in theirs]:
                raise UserError(f"{entry.place}: `{parent}` has no seed {missing[0]}. Give both the same `seeds`.")
        return seeds

    def _own_seeds(self, entry: Entry) -> Sequence[int]:
        repeats = entry.is_cell and entry.script in ("train", "adapt")
        return entry.seeds or (entry.settings.seeds if repeats else ())

    def _parents(self, entry: Entry) -> Iterator[str]:
        for flag, value in entry.flags.items():
            for label in (label for label in map(_named, flat([value])) if label is not None):
                if label not in self.entries:
                    hint = suggestion(label, self.entries)
                    raise UserError(f"{entry.place}: there is no parent or cell `{label}`.{hint}")
                script = self.entries[label].script
                kind = "train" if is_own(script) else "soup" if self.entries[label].flags.get("soup") else script
                if not is_own(entry.script) and kind not in _TAKES.get(flag, ()):
                    raise UserError(f"{entry.place}: `{flag}` cannot take `{label}`, which {script} makes.")
                yield label

    def _job_of(self, label: str, seed: int | None) -> Job:
        """The entry's job, with jobs for its @names and paths for its files."""
        entry = self.entries[label]

        def resolve(flag: str, value: Any) -> Any:
            if isinstance(value, list):
                return [resolve(flag, item) for item in value]
            if parent := _named(value):
                theirs = seed if self._seeds(parent) != [None] else None
                if flag == "runs" and self.in_pipeline:
                    return self.cell(parent, theirs).job
                job = self.job(parent, theirs)
                return job.flags["model"] if job.script == "evaluate" and flag != "runs" else job
            if isinstance(value, Path):
                return self.data_dir / value
            if isinstance(value, str) and (path := Path(value).expanduser()).exists():
                is_input = flag in (*_MODELS, "vectors") or (is_own(entry.script) and path.is_file())
                return path if is_input else value
            return value

        takes_seed = is_own(entry.script) or "seed" in self._defaults(entry.script)
        seeded = {"seed": seed} if seed is not None and takes_seed else {}
        flags = {flag: resolve(flag, value) for flag, value in self._flags(label).items()}
        job = self._make(entry, entry.script, seeded | flags)
        if makes_model(job) and any(parent.script in SCORING for parent in job.parents) and not self.as_released:
            # Its teacher is an ensemble, which a new rule makes answer again. That must not repeat the training.
            stored = replace(self, as_released=True, loads_code=False).job(label, seed)
            if stored != job and ledger.has_finished(stored, self.save_dir):
                return replace(job, key=stored.key, is_kept=True)
        return job

    def _cell_of(self, label: str, seed: int | None) -> Cell:
        entry, job = self.entries[label], self.job(label, seed)
        if entry.script in ("train", "adapt"):
            seed = job.flags.get("seed", self._defaults(entry.script)["seed"])
        if makes_model(job):
            given = self._flags(label) if entry.script == "train" else {}
            flags = {flag: given[flag] for flag in (*_EVALUATION_ONLY, *_ALSO_FOR_EVALUATION) if flag in given}
            flags["eval-dir"] = self.data_dir / flags.get("eval-dir", DEV)
            flags |= {"documents": job.flags["documents"]} if "documents" in flags else {}
            # A run is scored with the windows that it was trained with, even if its table has its own.
            shared = {flag: given.get(flag, value) for flag, value in entry.settings.answering.items()}
            shared |= entry.settings.language | entry.settings.reading
            job = self._make(entry, "evaluate", under(shared, flags) | {"model": job}, job)
        test = None
        if entry.answer_test:
            test = self._answering(entry, job, self.data_dir / TEST, job.flags["eval-datasets"])
        return Cell(label, entry.axes, seed, job, test)

    def on_test(self, label: str) -> Job:
        """The job in which an entry's system answers the test set."""
        job = self.cell(label, None).job
        return self._answering(self.entries[label], job, self.data_dir / TEST, job.flags["eval-datasets"])

    def _answering(self, entry: Entry, job: Job, folder: Path, datasets: list[str]) -> Job:
        """The job in which the same system answers these questions, into the same folder."""
        changes: dict[str, Any] = {"eval-dir": folder, "eval-datasets": datasets}
        if folder == self.data_dir / TEST:
            # A test set with labels counts as a validation split, so its CSV needs a name apart from dev's.
            clashes = self.in_pipeline and has_labels(job.flags | changes)
            changes["sub-file"] = "held_out.csv" if clashes else "answers.csv"
        if makes_model(job):
            return self._make(entry, "evaluate", changes | {"model": job}, job)
        if job.flags | changes == job.flags:
            return job
        if folder != self.data_dir / TEST:  # other dev questions fit other thresholds
            changes["threshold-dir"] = False
        if job.script == "ensemble_weighted":  # its weights stay those of dev, even if the test set has labels
            for what in ("dir", "datasets"):
                changes[f"val-{what}"] = job.flags.get(f"val-{what}", job.flags[f"eval-{what}"])
        if self.in_pipeline and "runs" in job.flags:  # an ensemble can run a model, but no other kind of member
            changes["runs"] = [
                self._answering(entry, member, folder, datasets) if _is_system(member) else member
                for member in job.flags["runs"]
            ]
        return self._make(entry, job.script, job.flags | changes, job.home or job)

    def _make(self, entry: Entry, script: str, flags: Mapping[str, Any], home: Job | None = None) -> Job:
        """The job of these flags, or the stored one that an earlier release knew by other flags."""
        if is_own(script):
            return self._keyed(entry, script, flags, home)
        if flags.get("max-answer-length") == 30:  # this was once the default, and so no part of a key
            earlier = self._keyed(entry, script, {**flags, "max-answer-length": False}, home)
            if ledger.is_from_fixed_limit(earlier.key, self.save_dir):
                return earlier
        if script in ("train", "ensemble_weighted"):
            for value in (flags.get(RETIRED, False), False, "new-wordings"):
                if ledger.has_begun(job := self._keyed(entry, script, {**flags, RETIRED: value}, home), self.save_dir):
                    return job
            if RETIRED in entry.flags:
                raise UserError(f"{entry.place}: `{RETIRED}` is gone. Remove it: no finished job then runs again.")
        return self._keyed(entry, script, {**flags, RETIRED: False}, home)

    def _keyed(self, entry: Entry, script: str, flags: Mapping[str, Any], home: Job | None) -> Job:
        settings, defaults, answers = entry.settings, self._defaults(script), script in SCORING
        hardware = ["--visualize-predictions"] if script == "train" and self.in_pipeline else []
        hardware += hardware_flags(script, flags, settings)
        rule = settings.rule if answers and flags.get("task") != "ner" and not self.as_released else {}
        if answers:
            flags = under({"precision": settings.precision, **rule}, flags)
        flags = {
            flag: value
            for flag, value in flags.items()
            if value is not False
            and (flag == "model" or flag.endswith(("-dir", "-datasets")) or value != defaults.get(flag))
            and not (script == "train" and flag in _EVALUATION_ONLY)
        }
        try:
            inputs = [*self._add_data(script, flags, settings), *_other_inputs(flags)]
            fits_thresholds = rule and flags.get("abstain") and "null-threshold" not in flags
            if answers and (fits_thresholds or "threshold-dir" in flags):
                inputs += self._add_threshold_data(flags)
            if script == "ensemble" and not self.as_released:
                inputs += _own_windows(flags)
        except UserError as error:
            raise UserError(f"{entry.place}: {error}") from None
        if "runs" in flags and answers and not self.in_pipeline:
            # Members answer in jobs of their own, so that two ensembles never run one member at the same time.
            questions = flags["eval-dir"], flags["eval-datasets"]
            flags["runs"] = [
                self._answering(entry, member, *questions) if isinstance(member, Job) else member
                for member in flags["runs"]
            ]
        flags = dict(sorted(flags.items()))
        # An average of weights is never overwritten, so one of other members needs another folder.
        name = entry.label if self.in_pipeline and not home and "soup" not in flags else ""
        # Paths count by what they hold, so that a save folder can move to another machine.
        recipe = {flag: [_stand_in(item) for item in flat([value])] for flag, value in flags.items()}
        place = home.key if home else name if name and answers else None  # so `final` is never the folder of `vote`
        key = digest("own" if is_own(script) else script, recipe, [*map(self._content_of, inputs)], place)[:8]
        seed = f", seed {flags['seed']}" if "seed" in flags else ""
        label = readable(entry.label, entry.axes.values()) + seed
        label = f"{home.label} on {flags['eval-dir'].name}" if home else label
        is_final = entry.is_final and answers and bool(name)
        return Job(key, label, script, flags, inputs, home, hardware, name, is_final)

    def _add_data(self, script: str, flags: dict[str, Any], settings: Settings) -> Iterator[Path]:
        """Name the folders and the datasets that the entry leaves open, and give their files."""
        if is_own(script):
            yield Path(script)
            for flag, folder in flags.items():
                if flag.endswith("-dir") and isinstance(folder, Path) and folder.is_dir():
                    yield from visible_files(folder)
            return
        for role in _READS.get(script, ["eval"]):
            folder = flags.setdefault(f"{role}-dir", self.data_dir / _FOLDERS[role])
            names = flags.setdefault(f"{role}-datasets", datasets_in(folder, settings))
            files = data_files(flags, role)
            if isinstance(folder, Path):
                yield from [find_dataset(folder, name) for name in names] if self.needs_data else files
        if script == "ensemble_weighted" and "val-dir" in flags:
            yield from data_files({"val-datasets": flags["eval-datasets"]} | flags, "val")

    def _add_threshold_data(self, flags: dict[str, Any]) -> list[Path]:
        """Let the job fit its models' thresholds on dev, or only the fine-tunes would have the gain of such a fit."""
        dev = self.data_dir / DEV if flags["eval-dir"] == self.data_dir / TEST else flags["eval-dir"]
        if not flags.get("threshold-dir", dev).is_dir():
            return []
        return [find_dataset(flags.setdefault("threshold-dir", dev), name) for name in flags["eval-datasets"]]


def datasets_in(folder: Path | Job, settings: Settings) -> list[str]:
    """The files that a table reads in this folder, unless it names its own."""
    if isinstance(folder, Job):
        return list(folder.flags["train-datasets"])
    if not folder.name.startswith("indomain"):
        return list(settings.datasets)
    present = [name for name in COURSE_INDOMAIN if any(folder.glob(f"{name}*"))]  # NewsQA is not always to be had
    return list(settings.indomain_datasets or present or COURSE_INDOMAIN)


def _named(value: Any) -> str | None:
    return str(value)[1:] if str(value).startswith("@") else None


def _is_system(member: Any) -> bool:
    return isinstance(member, Job) and member.script in ("adapt", "ensemble", "ensemble_weighted")


def has_labels(flags: Mapping[str, Any]) -> bool:
    """Whether any of the questions that these flags ask to answer has a label."""
    files, reading = [path for path in data_files(flags, "eval") if path.exists()], reading_of(flags)
    return any(item.answers is not None for path in files for item in inspect_file(path, reading).examples)


def _stand_in(value: Any) -> Any:
    return f"@{value.key}" if isinstance(value, Job) else None if isinstance(value, Path) else as_written(value)


def _other_inputs(flags: Mapping[str, Any]) -> Iterator[Path | str]:
    """The models, the files and the user's own code that the flags name."""
    for flag, value in sorted(flags.items()):
        for item in flat([value]):
            if flag in _MODELS and isinstance(item, str if flag in _SYSTEMS else str | Path):
                find_model(item)
            if isinstance(item, Path) and not flag.endswith("-dir"):
                if not item.exists():
                    raise UserError(f"{item} does not exist. Paths of data start from --data-dir.")
                if flag in ("documents", "corpus") and item.is_dir():
                    yield digest({name: file_digest(file) for name, file in files_in(item).items()})
                    continue
                yield item
                if flag in _SYSTEMS and content_of(item) == "missing":  # it holds answers, and no model
                    yield _latest_system(item)
            elif is_code(item):
                yield plugin_digest(item)


def _own_windows(flags: Mapping[str, Any]) -> Iterator[str]:
    """Those that a voter keeps against the job's. Earlier releases did not let it, so their vote is another job."""
    for run in flags["runs"]:
        if isinstance(run, Path) and content_of(run) != "missing":
            own = answering_of(find_model(run)).windows
            if any(flags.get(name.replace("_", "-"), value) != value for name, value in own.items()):
                yield digest(own)


def _latest_system(folder: Path) -> str:
    return next((System(**header["system"]).digest for header in saved_evaluations(folder).values()), "none")


def _check_method(script: str, flags: Mapping[str, Any]) -> None:
    """A parser takes any method, since it may be the user's own, and the options of all."""
    named = {flag.replace("-", "_"): value for flag, value in flags.items()}
    if script in AUGMENTING:
        options = ("engine", "vectors", "languages", "translation_models")
        AugmentSettings(augmentation(flags), **{name: named[name] for name in options if name in named})
    elif script == "adapt":
        from robustqa.tta.adaptation import METHODS, all_options  # here, as it imports torch

        known = {name for method in METHODS for name in all_options(method, {})}
        all_options(flags.get("method", "pcl"), {name: named[name] for name in known if name in named})
    for flag, value in flags.items():
        if is_code(value) or (script == "train" and flag in ("loss", "architecture", "learner")):
            load_plugin(value)
