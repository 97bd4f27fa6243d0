"""Where each job's work goes in the save folder, and whether it is done.

SAVE_DIR/
    NAME-01/                 a training run. In a sweep, each NAME here ends with the job's key
    NAME/                    an evaluation of a given model, an adaptation or an ensemble
    data/NAME/               augmented data, or a corpus
    .ledger/NAME-KEY.json    a file for each job, so that sweeps that share the folder never write the same one
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from robustqa.cli import scripts_folder
from robustqa.errors import UserError
from robustqa.jobs import upgrade
from robustqa.jobs.commands import Command, content_of
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, data_files, is_own
from robustqa.jobs.own_code import as_written
from robustqa.results.evaluations import QUESTIONS, System, saved_evaluations
from robustqa.results.runs import MANIFEST, manifest_if_readable, now, numbered_runs
from robustqa.storage import digest, read_versioned, write_versioned

LEDGERS = ".ledger"
_VERSION = 1
Launcher = Callable[[Command], None]


@dataclass(frozen=True)
class Product:
    """What a job has made, or will make."""

    path: Path  # what its @name stands for
    outputs: list[Path]  # what its children depend on
    due: Command | None = None  # the command that has yet to make it
    command: Command = ()
    edited: bool = False  # whether our script has changed since it made this


def name_of(job: Job, save_dir: Path) -> str:
    """The name of its file in the ledger, which the first to run the job gives it."""
    for earlier in (save_dir / LEDGERS).glob(f"*-{job.key}.json"):
        return earlier.stem
    slug = re.sub(r"[^a-z0-9]+", "-", job.label.lower())[:60].strip("-")
    return f"{slug or Path(job.script).stem}-{job.key}"


def read_entries(file: Path) -> dict[str, dict[str, Any]]:
    """What a job's file holds: an entry for each set of inputs that it has run on."""
    return read_versioned(file, _VERSION)["commands"] if file.exists() else {}


def has_begun(job: Job, save_dir: Path) -> bool:
    return any((save_dir / LEDGERS).glob(f"*-{job.key}.json"))


def has_finished(job: Job, save_dir: Path) -> bool:
    entries = read_entries(save_dir / LEDGERS / f"{name_of(job, save_dir)}.json")
    return any("outputs" in entry for entry in entries.values())


def is_from_fixed_limit(key: str, save_dir: Path) -> bool:
    """Whether this job ran when answers had 30 tokens at most unless a flag said otherwise. Such files have no date."""
    return any("created" not in read_versioned(file, _VERSION) for file in (save_dir / LEDGERS).glob(f"*-{key}.json"))


def survey(jobs: list[Job], save_dir: Path, known: Mapping[Job, Product] | None = None) -> dict[Job, Product]:
    """Each job's state, beside those that are `known` already. It writes nothing."""
    products = dict(known or {})
    for job in jobs:
        if job not in products:
            products[job] = _Record(job, products, save_dir).product()
    return products


def command_of(job: Job, products: Mapping[Job, Product], save_dir: Path) -> Command:
    """The job's command, with the paths that its parents have now."""
    return _Record(job, products, save_dir).command


def make(job: Job, products: Mapping[Job, Product], save_dir: Path, launcher: Launcher) -> Product:
    """Run the job, unless another sweep has done it meanwhile. Raises Timeout while another sweep is at it."""
    (save_dir / LEDGERS).mkdir(parents=True, exist_ok=True)
    with FileLock(save_dir / LEDGERS / f"{job.key}.lock", blocking=False):
        record = _Record(job, products, save_dir)
        if record.product().due:
            record.run(launcher)
        return record.product()


class _Record:
    """What the ledger knows of one job, on the inputs that it has now."""

    def __init__(self, job: Job, products: Mapping[Job, Product], save_dir: Path) -> None:
        self.job, self.products, self.save_dir = job, products, save_dir
        self.stem = name_of(job, save_dir)
        self.file = save_dir / LEDGERS / f"{self.stem}.json"
        self.entries = read_entries(self.file)
        self.waits = any(products[parent].due for parent in job.parents)
        inputs = [*job.inputs, *(path for parent in job.parents for path in products[parent].outputs)]
        recipe = self._command(self.stem, for_key=True)
        without_paths = [str(as_written(word)) for word in recipe if not isinstance(word, Path)]
        self.key = "" if self.waits else digest(without_paths, [*map(content_of, inputs)])
        self.entry: dict[str, Any] = next((item for item in self.entries.values() if item["key"] == self.key), {})
        if job.is_kept and not self.entry:
            self.entry = [item for item in self.entries.values() if "outputs" in item][-1]
        self.name = self.entry.get("name") or job.name or self.stem  # an interrupted run keeps its name
        self.command = [*self._command(self.name), *job.hardware]

    def product(self) -> Product:
        if outputs := self._finished():
            edited = self.entry.get("script", self._script_digest()) != self._script_digest()
            return Product(self._path_of(outputs), outputs, None, self.command, edited)
        return Product(
            self._next_run() if self.job.script in TRAINING else self._place(), [], self.command, self.command
        )

    def run(self, launcher: Launcher) -> None:
        if self.job.script in TRAINING:
            self._write(name=self.name, started=now(), command=[*map(str, self.command)])
        launcher(self.command)
        outputs = self._written()
        if not outputs:
            raise UserError(
                f"{self.command[0]} has ended, but left no result of `{self.job.label}` in {self._place()}."
            )
        contents = {path.relative_to(self.save_dir).as_posix(): content_of(path) for path in outputs}
        self._write(outputs=contents, script=self._script_digest())

    def _write(self, **entry: Any) -> None:
        self.entry = {"key": self.key, **entry}
        others = {name: item for name, item in self.entries.items() if item["key"] != self.key}
        about = read_versioned(self.file, _VERSION) if self.file.exists() else {"created": now()}
        write_versioned(self.file, _VERSION, about | {"commands": others | {f"{self.stem} {self.key}": self.entry}})

    def _command(self, name: str, for_key: bool = False) -> list[object]:
        if self.job.script in TRAINING:
            return self.job.command(self._located, {"run-name": name, "save-dir": self.save_dir}, for_key)
        flag = {"aug": "out-dir", "aug_context": "out-file"}.get(self.job.script, "save-dir")
        return self.job.command(self._located, {flag: self._place()}, for_key)

    def _located(self, flag: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._located(flag, item) for item in value]
        if not isinstance(value, Job):
            return value
        product = self.products[value]
        # A folder of answers stands for the latest system that wrote to it. If it has others, name ours exactly.
        if flag == "runs" and product.outputs and not (product.path / MANIFEST).exists():
            systems = {System(**header["system"]).digest for header in saved_evaluations(product.path).values()}
            return product.outputs[0].parent if len(systems) > 1 else product.path
        return product.path

    def _place(self) -> Path:
        """Where a job writes that makes no numbered run."""
        job, data = self.job, self.save_dir / "data"
        if job.script == "aug":
            return data / (job.name.removesuffix("-data") or self.stem)
        if job.script == "aug_context":
            return data / f"{job.name}.txt" if job.name else data / self.stem / "corpus.txt"
        if job.home:
            return self.products[job.home].path
        return self.save_dir / (job.name if job.name and not is_own(job.script) else self.stem)

    def _path_of(self, outputs: list[Path]) -> Path:
        if self.job.script == "aug":
            return outputs[0].parent
        return outputs[0].parents[2] if outputs[0].name == QUESTIONS else outputs[0]

    def _finished(self) -> list[Path]:
        """The job's outputs, if it has made them and they are as it left them."""
        if self.waits and not self.job.is_kept:
            return []
        if "started" in self.entry:  # an interruption may have come just after its end, or the user has finished it
            return self._written()
        if not self.entry:
            return upgrade.outputs_of(self.job, self.command, self._located, self.save_dir)
        contents = {self.save_dir / name: content for name, content in self.entry["outputs"].items()}
        if any(content_of(path) != content for path, content in contents.items()):
            return []
        if self.job.is_final and not _is_latest(next(iter(contents)).parent):
            return []
        at_home = not self.job.home or self._path_of(list(contents)) == self._place()
        return list(contents) if at_home else []

    def _written(self) -> list[Path]:
        """What this very command wrote. Other commands may have written runs of that name, or into that folder."""
        job, place = self.job, self._place()
        if job.script in TRAINING:
            command = self.entry.get("command") or [*map(str, self._command(self.name, for_key=True))]
            for run, manifest in self._runs().items():
                is_ours = command in (manifest.get("command"), manifest.get("finished_by"))
                if is_ours and manifest.get("finished", "") > self.entry["started"]:
                    return [run] if content_of(run) != "missing" else []
            return []
        if is_own(job.script):  # it leaves a model in its folder, or a run inside it
            models = [place, *sorted((path.parent for path in place.glob(f"*/{MANIFEST}")), reverse=True)]
            return [model for model in models if content_of(model) != "missing"][:1]
        if job.script in AUGMENTING:
            return [place / file.name for file in data_files(job.flags, "train")] if job.script == "aug" else [place]
        for folder, header in saved_evaluations(place).items():
            if header["command"] == [*map(str, self.command)]:
                csv = [place / f"{header['split']}_{job.flags['sub-file']}"] if "sub-file" in job.flags else []
                return [folder / QUESTIONS, *csv]
        return []

    def _runs(self) -> dict[Path, dict[str, Any]]:
        return {run: manifest_if_readable(run) for run in numbered_runs(self.save_dir, self.name).values()}

    def _next_run(self) -> Path:
        """The run that the command will resume, or start."""
        for run, manifest in self._runs().items():
            if self.entry and manifest.get("command") == self.entry.get("command") and "finished" not in manifest:
                return run
        return self.save_dir / f"{self.name}-{max(numbered_runs(self.save_dir, self.name), default=0) + 1:02d}"

    def _script_digest(self) -> str:
        return content_of(scripts_folder() / str(self.command[0]))


def _is_latest(evaluation: Path) -> bool:
    """Whether no other system has answered its questions in that folder since. The latest is the folder's own."""
    headers = saved_evaluations(evaluation.parent.parent)
    if not (ours := headers.get(evaluation)):
        return False
    latest = next(header for header in headers.values() if header["questions"] == ours["questions"])
    return System(**latest["system"]).digest == System(**ours["system"]).digest
