"""Refuse, before any job starts, the models that would stop a later one. It reads their settings and no weights."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustqa.errors import UserError
from robustqa.jobs.job import AUGMENTING, Job, flat, is_own, makes_model, with_parents
from robustqa.jobs.ledger import Product
from robustqa.models.sources import ModelSource, find_model
from robustqa.results.evaluations import saved_evaluations

_BLOCKS = ("num_hidden_layers", "n_layers", "n_layer")  # what the families of models call their depth


def check_models(products: Mapping[Job, Product]) -> None:
    due = [job for job, found in products.items() if found.due and not is_own(job.script)]
    names = (name for job in due if job.script not in AUGMENTING for name in _models_of(job, products))
    for source in filter(None, map(_found, dict.fromkeys(names))):
        if source.architecture:
            from robustqa.models.architecture import saved_changes  # here, as it imports torch

            saved_changes(source)  # it refuses code that the user does not trust
    for job in due:
        _check_blocks(job)


def _models_of(job: Job, products: Mapping[Job, Product]) -> Iterator[Path | str]:
    """The models that the job may load, if they exist yet."""
    for item in flat(job.flags.get(flag, []) for flag in ("model", "runs", "teacher", "xtune-teacher")):
        if not isinstance(item, Job):
            yield item
            for header in saved_evaluations(Path(item)).values():  # a folder of answers stands for its model
                sources = header["system"]["sources"] if header["system"]["kind"] == "model" else []
                yield from (source["run"] or source["name"] for source in sources)
        elif not makes_model(item):
            yield from _models_of(item, products)
        elif not products[item].due:
            yield products[item].path


def _check_blocks(job: Job) -> None:
    frozen, fresh = job.flags.get("freeze-layers", 0), job.flags.get("reinit-layers", 0)
    may_be_changed = any("architecture" in other.flags or is_own(other.script) for other in with_parents([job]))
    source = _found(job.origin) if (frozen or fresh) and not may_be_changed else None
    if source and not source.architecture:
        blocks = next((source.config[name] for name in _BLOCKS if name in source.config), None)
        if blocks is not None and frozen + fresh > blocks:
            raise UserError(
                f"`{job.label}` would freeze {frozen} block(s) and re-initialise {fresh}, but {source.name} has only "
                f"{blocks}, and none can be both random and frozen. Lower freeze-layers or reinit-layers."
            )


def _found(name: Any) -> ModelSource | None:
    """None for what is no model, or is not to be had. The job that needs it says why."""
    with suppress(UserError):
        if (source := find_model(name)).config:
            return source
    return None
