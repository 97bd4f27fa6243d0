"""Refuse, before any job starts, the code and the models that would stop a later one. It reads no weights."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustqa.augment.methods import AugmentSettings
from robustqa.errors import UserError
from robustqa.jobs.job import AUGMENTING, Job, augmentation, flat, is_code, with_parents
from robustqa.jobs.ledger import Ledger
from robustqa.jobs.plan import naming
from robustqa.models.sources import ModelSource, find_model
from robustqa.plugins import load_plugin
from robustqa.results.evaluations import saved_evaluations

log = logging.getLogger(__name__)

_BLOCKS = ("num_hidden_layers", "n_layers", "n_layer")  # what the families of models call their depth


def check_code(jobs: Iterable[Job]) -> None:
    """A parser takes any method, since it may be the user's own, and the options of all. This may import torch."""
    for job in (job for job in jobs if not job.is_own):
        named = {flag.replace("-", "_"): value for flag, value in job.flags.items()}
        with naming(job):
            if job.script in AUGMENTING:
                options = ("engine", "vectors", "languages", "translation_models")
                AugmentSettings(augmentation(job.flags), **{name: named[name] for name in options if name in named})
            elif job.script == "adapt":
                from robustqa.tta.adaptation import METHODS, all_options

                known = {name for method in METHODS for name in all_options(method, {})}
                all_options(named.get("method", "pcl"), {name: named[name] for name in known if name in named})
            for flag, value in job.flags.items():
                if is_code(value) or (
                    job.script == "train" and flag in ("loss", "architecture", "learner", "transform")
                ):
                    load_plugin(value)


def check_models(ledger: Ledger, jobs: Iterable[Job]) -> None:
    due = [job for job in ledger.due(jobs) if not job.is_own]
    names = (name for job in due if job.script not in AUGMENTING for name in _models_of(job, ledger))
    for source in filter(None, map(_found, dict.fromkeys(names))):
        if source.architecture:
            from robustqa.models.architecture import saved_changes  # here, as it imports torch

            saved_changes(source)  # it refuses code that the user does not trust
    for job in due:
        _check_blocks(job)


def _models_of(job: Job, ledger: Ledger) -> Iterator[Path | str]:
    """The models that the job may load, if they exist yet."""
    for item in flat(job.flags.get(flag, []) for flag in ("model", "runs", "teacher", "xtune-teacher")):
        if not isinstance(item, Job):
            yield item
            for header in saved_evaluations(Path(item)).values():  # a folder of answers stands for its model
                sources = header["system"]["sources"] if header["system"]["kind"] == "model" else []
                yield from (source["run"] or source["name"] for source in sources)
        elif not item.makes_model:
            yield from _models_of(item, ledger)
        elif not ledger.is_due(item):
            yield ledger.path(item)


def _check_blocks(job: Job) -> None:
    frozen, fresh = job.flags.get("freeze-layers", 0), job.flags.get("reinit-layers", 0)
    may_be_changed = any("architecture" in other.flags or other.is_own for other in with_parents([job]))
    source = _found(job.origin) if (frozen or fresh) and not may_be_changed else None
    if source and not source.architecture:
        blocks = next((source.config[name] for name in _BLOCKS if name in source.config), None)
        if blocks is not None and frozen + fresh > blocks:
            raise UserError(
                f"`{job.label}` would freeze {frozen} block(s) and re-initialise {fresh}, but {source.name} has only "
                f"{blocks}, and none can be both random and frozen. Lower freeze-layers or reinit-layers."
            )
        if frozen == blocks:  # as when a shallow model takes the place of a recipe's own
            log.warning(f"`{job.label}` freezes all {blocks} blocks of {source.name}, so only its head will learn.")


def _found(name: Any) -> ModelSource | None:
    """None for what is no model, or is not to be had. The job that needs it says why."""
    with suppress(UserError):
        if (source := find_model(name)).config:
            return source
    return None
