"""The one rule under which the systems of a pipeline or a sweep answer: their longest answer, and whether they abstain.

Left alone, each model would answer as it has learnt to, and a table's gains would partly be those of the rule. Only
the jobs that score get the rule's flags. A training learns from its own files, so no rule makes it run again.
Where they abstain, the plan gives every system the same cross-validated fit of its threshold, on dev.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings
from robustqa.files.readers import inspect_file
from robustqa.jobs.commands import content_of
from robustqa.jobs.job import data_files, reading_of
from robustqa.jobs.settings import Table
from robustqa.models.sources import answering_of, find_model
from robustqa.results.comparisons import shared_rule
from robustqa.results.decode import Decoding
from robustqa.storage import cache_dir, digest, read_versioned, write_versioned

_VERSION = 1
Files = dict[Path, ReadSettings]


def rule_for(jobs: Iterable[Mapping[str, Any]], models: Iterable[Path | str]) -> Table:
    """From the flags that name the jobs' data, and the models that they start from. The cache spares a second read."""
    jobs, models = [flags for flags in jobs if flags.get("task") != "ner"], sorted(set(models), key=str)
    training, scored = _files(jobs, "train"), _files(jobs, "eval")
    data = [[(path.parts[-2:], content_of(path), how) for path, how in files.items()] for files in (training, scored)]
    remembered = [decoding for name in models if (decoding := _remembered_by(name))]
    file = cache_dir("rules") / f"{digest(data, remembered)}.json"
    with suppress(UserError, OSError):
        return read_versioned(file, _VERSION)
    try:
        rule = _decide(training, scored, remembered)
    except UserError:  # the job that reads the file will say what is wrong with it
        return {}
    with suppress(OSError):
        write_versioned(file, _VERSION, rule)
    return rule


def _decide(training: Files, scored: Files, remembered: list[Decoding]) -> Table:
    questions = _questions(scored)
    if not training:  # then the labels decide, as they do for a lone evaluation
        return shared_rule([item for item in questions if item.answers == ()], questions, remembered)
    target = {path: how for path, how in training.items() if not path.parent.name.startswith("indomain")} or training
    # What an in-domain training learns counts as what a starting model remembers.
    for path in training.keys() - target.keys():
        learnt = shared_rule(_questions({path: training[path]}))
        changes = {flag.replace("-", "_"): value for flag, value in learnt.items()}
        remembered = [*remembered, Decoding().changed(**changes)]
    return shared_rule(_questions(target), questions, remembered)


def _files(jobs: list[Mapping[str, Any]], role: str) -> Files:
    found: Files = {}
    for flags in (flags for flags in jobs if isinstance(flags.get(f"{role}-dir"), Path)):
        with suppress(UserError):  # the job that needs a missing file will name it
            found |= {path: reading_of(flags) for path in data_files(flags, role) if path.exists()}
    return found


def _questions(files: Files) -> list[Example]:
    return [example for path, how in files.items() for example in inspect_file(path, how).examples]


def _remembered_by(model: Path | str) -> Decoding | None:
    """A model on the hub is known by its name, so the hub is asked only once."""
    file = cache_dir("rules") / f"model-{digest(model)}.json"
    with suppress(UserError, OSError):  # the job that needs a missing model will name it
        if Path(model).expanduser().exists():
            return answering_of(find_model(model)).decoding
        if not file.exists():
            write_versioned(file, _VERSION, answering_of(find_model(model)).decoding.record())
        return Decoding(**read_versioned(file, _VERSION))
    return None
