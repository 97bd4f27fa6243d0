"""Where each job's work goes in the save folder, and whether it is done.

SAVE_DIR/
    NAME-KEY-01/             a training run
    NAME-KEY/                an evaluation of a given model, an adaptation or an ensemble
    data/NAME-KEY/           augmented data, or a corpus
    .ledger/NAME-KEY.json    a ledger for each job, so that sweeps that share the folder never write the same file
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from robustqa.jobs.flags import program, words
from robustqa.jobs.job import AUGMENTING, TRAINING, Job, data_files
from robustqa.pipeline.ledger import Command, Ledger
from robustqa.results.evaluations import QUESTIONS, saved_evaluations

LEDGERS = ".ledger"
Launcher = Callable[[Command], None]


@dataclass(frozen=True)
class Product:
    """What a job has made, or will make."""

    path: Path  # what its @name stands for
    outputs: list[Path]  # what its children depend on
    due: Command | None = None  # the command that has yet to make it


def name_of(job: Job, save_dir: Path) -> str:
    """The first grid to run a job names it."""
    for earlier in (save_dir / LEDGERS).glob(f"*-{job.key}.json"):
        return earlier.stem
    slug = re.sub(r"[^a-z0-9]+", "-", job.label.lower())[:60].strip("-")
    return f"{slug or job.script}-{job.key}"


def survey(jobs: list[Job], save_dir: Path) -> dict[Job, Product]:
    """Each job's state. It writes nothing."""
    products: dict[Job, Product] = {}
    for job in jobs:
        products[job] = _through_ledger(job, products, save_dir, None)
    return products


def make(job: Job, products: Mapping[Job, Product], save_dir: Path, launcher: Launcher) -> Product:
    """Run the job, unless another sweep has done it meanwhile. Raises Timeout while another sweep is at it."""
    (save_dir / LEDGERS).mkdir(parents=True, exist_ok=True)
    with FileLock(save_dir / LEDGERS / f"{job.key}.lock", blocking=False):
        return _through_ledger(job, products, save_dir, launcher)


def _through_ledger(job: Job, products: Mapping[Job, Product], save_dir: Path, launcher: Launcher | None) -> Product:
    def located(value: Any) -> Any:
        if isinstance(value, list):
            return [located(item) for item in value]
        return products[value].path if isinstance(value, Job) else value

    name = name_of(job, save_dir)
    ledger = Ledger(save_dir, launcher is None, f"{LEDGERS}/{name}.json", launcher, quiet=True)
    mode = {"train": ["--do-train"], "evaluate": ["--do-eval"]}.get(job.script, [])
    command = [f"{program(job.script)}.py", *mode, *words({flag: located(value) for flag, value in job.flags.items()})]
    inputs = [*job.inputs, *(path for parent in job.parents for path in products[parent].outputs)]
    inputs += ["not made yet" for parent in job.parents if products[parent].due]
    if job.script in TRAINING:
        path = ledger.train(name, command, inputs, job.hardware)
        outputs = [path]
    elif job.script in AUGMENTING:
        folder = save_dir / "data" / name
        path, flag = (folder, "--out-dir") if job.script == "aug" else (folder / "corpus.txt", "--out-file")
        outputs = [path / file.name for file in data_files(job.flags, "train")] if path == folder else [path]
        ledger.run(name, [*command, flag, path], inputs, outputs)
    else:
        path = products[job.home].path if job.home else save_dir / name
        command += ["--save-dir", path]
        ledger.run(name, command, inputs, lambda: _written_by(command, path, job.flags.get("sub-file")))
        outputs = [save_dir / output for output in ledger.entries.get(name, {}).get("outputs", ())]
    return Product(path, outputs, ledger.due[0] if ledger.due and ledger.dry_run else None)


def _written_by(command: Command, folder: Path, sub_file: str | None) -> list[Path]:
    """The answers, then any leaderboard file. A run's folder can hold evaluations by other commands too."""
    saved = saved_evaluations(folder)
    ours = max(saved, key=lambda place: saved[place]["command"] == list(map(str, command)))
    return [ours / QUESTIONS, *([folder / f"{saved[ours]['split']}_{sub_file}"] if sub_file else [])]
