"""The planner that pipelines and sweeps share: it turns tables into jobs, and checks them before anything runs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustqa.data.layout import DEV, TEST, TRAIN
from robustqa.errors import UserError
from robustqa.files.readers import find_dataset, inspect_file, visible_files
from robustqa.files.text import files_in
from robustqa.jobs import upgrade
from robustqa.jobs.job import (
    ANSWERING,
    MODES,
    SCORING,
    SPACED,
    TRAINING,
    Job,
    Table,
    cached,
    content_of,
    data_files,
    find_file,
    flat,
    is_code,
    reading_of,
    words,
)
from robustqa.jobs.ledger import Ledger
from robustqa.jobs.toml_tables import suggestion
from robustqa.models.sources import answering_of, find_model
from robustqa.plugins import existing_file, parse_reference
from robustqa.results.evaluations import System, saved_evaluations
from robustqa.storage import digest, file_digest

# From a script's name and arguments to its settings, or a UserError. The parsers live outside the package.
Parse = Callable[[str, Sequence[str]], dict[str, Any]]

# The flags that can name another job as @NAME, and the scripts whose result each can take.
_TAKES = {
    "model": (*TRAINING, "evaluate", "soup"),
    "xtune-teacher": ("train",),
    "teacher": ("train", "evaluate", "ensemble", "ensemble_weighted", "soup"),
    "train-dir": ("aug",),
    "corpus": ("aug_context",),
    "runs": (*ANSWERING, "tapt", "soup"),
}
_OURS = ("save-dir", "run-name", "out-dir", "out-file", "do-train", "do-eval")
_REQUIRED = {
    "aug": ["method", "out-dir"],
    "aug_context": ["out-file"],
    "tapt": ["corpus"],
    "adapt": ["model", "save-dir"],
    **{script: ["runs", "save-dir"] for script in ("ensemble", "ensemble_weighted")},
}
_MODELS = ("model", "runs", "mlm-head-from", "xtune-teacher", "teacher")
_SYSTEMS = ("runs", "teacher")  # a folder of answers may stand in the place of a model
_READS = {"aug": ["train"], "aug_context": ["train"], "tapt": [], "train": ["train", "val"]}  # the rest read "eval"
# A table that trains is two jobs, so that other questions to answer never cost a second training.
_EVALUATION_ONLY = ("eval-dir", "eval-datasets", "sub-file", "threshold-dir")
_ALSO_FOR_EVALUATION = (
    *("task", "language", "decoder", "max-answer-length", "abstain", "no-abstain", "null-threshold"),
    *("fields", "documents", "empty-is-unanswerable", "squad-rules", "device", "precision", "piece-tokens"),
)


class Plan:
    def __init__(self, data_dir: Path, save_dir: Path, parse: Parse, rerun: Collection[str]) -> None:
        self.data_dir, self.save_dir, self.parse, self.rerun = data_dir, save_dir, parse, set(rerun)
        self.ledger = Ledger(save_dir)
        self.named: dict[tuple[str, int | None], Job] = {}  # each table's job, by its name and its seed
        self.needs_data = True  # a look ahead may plan for folders that are not there yet

    def keeps(self, job: Job) -> bool:
        """Whether the job stays as it was made after an edit of its code, unless --rerun names it."""
        raise NotImplementedError

    def member(self, job: Job, ensemble: Table) -> Job:
        """What stands for this job among the `runs` of a job with these flags."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        """Those that a table can build on."""
        return [name for name, _ in self.named]

    def add_job(self, job: Job) -> Job:
        """Make a table's job whole. The jobs that it names must have been added before."""
        with naming(job):
            table = {flag: self._meant(job, flag, value) for flag, value in job.table.items()}
            if job.seed is not None and (job.is_own or "seed" in self._defaults(job)):
                table["seed"] = job.seed
            whole = self._whole(replace(job, table=table))
            if job.makes_model and any(parent.script in SCORING for parent in whole.parents):
                whole = upgrade.despite_a_new_rule(whole, self._whole, self.ledger.has_finished)
        if job.script in ("train", "adapt"):
            whole = replace(whole, seed=whole.flags.get("seed", self._defaults(job)["seed"]))
        self.named[job.name, job.seed] = whole
        return self._noted(whole)

    def scoring(self, job: Job) -> Job:
        """The job that scores this one's system on dev."""
        if not job.makes_model:
            return job
        # A run is scored with the windows that it was trained with, even if its table has its own.
        shared = (*_EVALUATION_ONLY, *_ALSO_FOR_EVALUATION, *job.settings.answering) if job.script == "train" else ()
        return self._beside(job, "evaluate", {flag: job.table[flag] for flag in shared if flag in job.table})

    def answering(self, job: Job, folder: str | Path, datasets: list[str]) -> Job:
        """The job in which the same system answers these questions, into the same folder."""
        folder = Path(folder)
        changes: Table = {"eval-dir": folder, "eval-datasets": datasets}
        if folder == self.data_dir / TEST:
            # A test set with labels counts as a validation split, so its CSV needs a name apart from dev's.
            clashes = "sub-file" in job.settings.answering and has_labels(job.flags | changes)
            changes["sub-file"] = "held_out.csv" if clashes else "answers.csv"
        if job.makes_model:
            return self._beside(job, "evaluate", changes)
        if job.flags | changes == job.flags:
            return job
        if folder == self.data_dir / TEST and "threshold-dir" in job.flags:
            changes["threshold-dir"] = job.flags["threshold-dir"]
        if job.script == "ensemble_weighted":  # its weights stay those of dev, even if the test set has labels
            for what in ("dir", "datasets"):
                changes[f"val-{what}"] = job.flags.get(f"val-{what}", job.flags[f"eval-{what}"])
        return self._beside(job, job.script, job.table | changes)

    def on_test(self, job: Job) -> Job:
        return self.answering(job, self.data_dir / TEST, job.flags["eval-datasets"])

    def check_rerun(self, names: Collection[str]) -> None:
        if unknown := sorted(self.rerun.difference(names)):
            raise UserError(f"--rerun: there is no job `{unknown[0]}` here. There are: {', '.join(names)}.")

    def read_flags(self, job: Job) -> Table:
        """The flags of a job's table and of its settings, as its script reads them, and with paths for its files."""
        flags = job.settings.completed(job.script, job.table)
        flags.pop(upgrade.RETIRED, None)
        for flag, value in flags.items():
            if flag in _OURS and (flag == "save-dir" or not job.is_own):
                raise UserError(f"robustqa sets `{flag}` itself. Leave it out.")
            is_nested = any(isinstance(item, dict | list) for item in flat([value]))
            if value in ([], "") or (is_nested and flag in job.table):
                raise UserError(f"`{flag}` needs a value: text, a number, true or a list.")
        if job.is_own:  # only it knows its flags
            parsed = {flag: Path(str(value)) if flag.endswith("-dir") else value for flag, value in flags.items()}
        else:
            self._check_names(job, flags)
            parsed = self._parsed(job, flags)

        def read(flag: str, given: Any, value: Any) -> Any:
            if isinstance(given, bool | Job | Path):
                return given
            if isinstance(value, list):
                pairs = zip(flat([given]) if flag == "runs" or job.is_own else value, value, strict=True)
                return [read(flag, *pair) for pair in pairs]
            if isinstance(value, Path):
                return self.data_dir / value
            if isinstance(value, str) and (path := Path(value).expanduser()).exists():
                return path if flag in (*_MODELS, "vectors") or (job.is_own and path.is_file()) else value
            return _spelt(value, job.source) if is_code(value) else value

        return {flag: read(flag, value, parsed.get(flag)) for flag, value in flags.items() if value is not False}

    def _meant(self, job: Job, flag: str, value: Any) -> Any:
        """A table's value, with a job in the place of each "@NAME"."""
        if isinstance(value, list):
            return [item if isinstance(item, list) else self._meant(job, flag, item) for item in value]
        if not (isinstance(value, str) and value.startswith("@")):
            return value
        name = value[1:]
        if not (parent := self.named.get((name, job.seed)) or self.named.get((name, None))):
            raise UserError(f"there is no parent or cell `{name}`.{suggestion(name, self.names)}")
        kind = "train" if parent.is_own else "soup" if parent.flags.get("soup") else parent.script
        if not job.is_own and kind not in _TAKES.get(flag, ()):
            raise UserError(f"`{flag}` cannot take `{name}`, which {parent.script} makes.")
        return parent.flags["model"] if parent.script == "evaluate" and flag != "runs" else parent

    def _beside(self, job: Job, script: str, table: Table) -> Job:
        """Another job of the same system, which writes into its folder."""
        table = table | {"model": job} if job.makes_model else table
        with naming(job):
            beside = replace(job, script=script, table=table, home=job.home or job, folder="", is_final=False)
            return self._noted(self._whole(replace(beside, outlasts_parents=False)))

    def _noted(self, job: Job) -> Job:
        if self._keeps(job):
            self.ledger.kept.add(job)
        return job

    def _keeps(self, job: Job) -> bool:
        return job.name not in self.rerun and self.keeps(job)

    def _whole(self, job: Job) -> Job:
        """The job with its flags and its inputs, and so with its key."""
        flags = self.read_flags(job)
        if job.script == "train":
            flags = {flag: value for flag, value in flags.items() if flag not in _EVALUATION_ONLY}
        inputs = [*self._add_data(job, flags), *_other_inputs(job, flags), *self._add_threshold_data(job, flags)]
        if job.script == "ensemble" and job.settings.rule is not None:
            inputs += _own_windows(flags)
        if isinstance(runs := flags.get("runs"), list):
            flags["runs"] = [self.member(run, flags) if isinstance(run, Job) else run for run in runs]

        def stated(*defaults: Table) -> Table:
            """A flag that only repeats its default is left out, so that one job is one however it is written."""
            return {
                flag: value
                for flag, value in sorted(flags.items())
                if flag == "model"
                or flag.endswith(("-dir", "-datasets"))
                or any(value != version.get(flag) for version in defaults)
            }

        defaults = self._defaults(job)
        seen = [defaults | earlier for earlier in self.ledger.defaults_seen(job.script, defaults)]
        incidental = job.settings.incidental(job.script, job.table)
        spelt_out = stated(defaults) | {flag: value for flag, value in incidental.items() if flag not in flags}
        forms = []
        for version in [defaults, *seen] if self._keeps(job) else [defaults]:  # a new default must not hide a kept job
            # A value that an edit has made the default stays in the key, or it would be that of the old default's job.
            known_by = stated(version, *seen[:1])
            # A plug-in is known by its path as it is written, which no working directory alters.
            known_by |= {flag: _spelt(job.table[flag]) for flag, value in known_by.items() if is_code(value)}
            forms.append(replace(job, flags=spelt_out, known_by=known_by, inputs=inputs))
        return upgrade.as_stored(forms, self.ledger.files, self.save_dir)

    def _defaults(self, job: Job) -> Table:
        return {} if job.is_own else self._parsed(job, {})

    def _parsed(self, job: Job, flags: Table) -> Table:
        required = dict.fromkeys(_REQUIRED.get(job.script, ()), "?")
        arguments = [*MODES.get(job.script, ()), *map(str, words(required | flags))]
        return {name.replace("_", "-"): value for name, value in self.parse(Path(job.program).stem, arguments).items()}

    def _check_names(self, job: Job, flags: Table) -> None:
        """What a parser would let pass, such as an abbreviation, or would not explain."""
        defaults = self._defaults(job)
        for flag, value in flags.items():
            if flag.removeprefix("no-") not in defaults:
                raise UserError(f"{job.program} has no flag `{flag}`.{suggestion(flag, defaults)}")
            if isinstance(value, list) and not (flag in SPACED or flag.endswith(("datasets", "languages", "crop"))):
                raise UserError(f"`{flag}` takes one value. To try several, write `axes.{flag} = [...]`.")
            is_switch = defaults.get(flag) is False or flag not in defaults
            if is_switch != isinstance(value, bool):
                raise UserError(f"`{flag}` {'must' if is_switch else 'cannot'} be true or false.")
        if missing := [flag for flag in _REQUIRED.get(job.script, ()) if flag not in (*flags, *_OURS)]:
            raise UserError(f"{job.program} needs `{missing[0]}`.")

    def _add_data(self, job: Job, flags: Table) -> Iterator[Path | str]:
        """Name the folders and the datasets that the table leaves open, and give their files."""
        if job.is_own:
            yield job.script
            for flag, folder in flags.items():
                if flag.endswith("-dir") and isinstance(folder, Path) and folder.is_dir():
                    yield from visible_files(folder)
            return
        for role in _READS.get(job.script, ["eval"]):
            folder = flags.setdefault(f"{role}-dir", self.data_dir / (TRAIN if role == "train" else DEV))
            if isinstance(folder, Job):
                flags.setdefault("train-datasets", folder.flags["train-datasets"])
                data_files(flags, role)  # it refuses a dataset that is not there
                continue
            names = flags.setdefault(f"{role}-datasets", job.settings.datasets_in(folder))
            yield from [find_dataset(folder, name) for name in names] if self.needs_data else data_files(flags, role)
        if job.script == "ensemble_weighted" and "val-dir" in flags:
            yield from data_files({"val-datasets": flags["eval-datasets"]} | flags, "val")

    def _add_threshold_data(self, job: Job, flags: Table) -> list[Path]:
        """Let the job fit its models' thresholds on dev, or only the fine-tunes would have the gain of such a fit."""
        fits = job.settings.rule and flags.get("abstain") and "null-threshold" not in flags
        if job.script not in SCORING or not (fits or "threshold-dir" in flags):
            return []
        dev = self.data_dir / DEV if flags["eval-dir"] == self.data_dir / TEST else flags["eval-dir"]
        if not (folder := flags.get("threshold-dir") or dev).is_dir():
            return []
        flags["threshold-dir"] = folder
        return [find_dataset(folder, name) for name in flags["eval-datasets"]]


@contextmanager
def naming(job: Job) -> Iterator[None]:
    """Let a mistake say in which table it stands."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{job.place}: {str(error).removeprefix(f'{job.place}: ')}") from None


def has_labels(flags: Table) -> bool:
    """Whether any of the questions that these flags ask to answer has a label. The cache spares reading them again."""
    files, reading = [path for path in data_files(flags, "eval") if path.exists()], reading_of(flags)

    def look() -> Table:
        return {
            "found": any(item.answers is not None for path in files for item in inspect_file(path, reading).examples)
        }

    return cached("labels", [[*map(content_of, files)], reading], look)["found"]


def _spelt(plugin: str, folder: Path | None = None) -> str:
    """With its options in one order and one spelling. Given the `folder` of its table, with its file found too."""
    file = plugin[: plugin.index(".py:") + len(".py")]
    return f"{find_file(file, folder) if folder else file}:{parse_reference(plugin).call}"


def _other_inputs(job: Job, flags: Table) -> Iterator[Path | str]:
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
                    headers = saved_evaluations(item).values()
                    yield next((System(**header["system"]).digest for header in headers), "none")
            elif is_code(value):
                existing_file(value)
                yield _spelt(job.table[flag])


def _own_windows(flags: Table) -> Iterator[str]:
    """Those that a voter keeps against the job's. Earlier releases did not let it, so their vote is another job."""
    for run in flags["runs"]:
        if isinstance(run, Path) and content_of(run) != "missing":
            own = answering_of(find_model(run)).windows
            if any(flags.get(name.replace("_", "-"), value) != value for name, value in own.items()):
                yield digest(own)
