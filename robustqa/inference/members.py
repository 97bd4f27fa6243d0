"""Get each ensemble member's evaluation: from its folder if it is there, or else by running its model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator, find_saved
from robustqa.models.sources import ModelSource, find_model
from robustqa.results.evaluations import Evaluation, System, read_answers, read_evaluation, saved_evaluations
from robustqa.results.runs import CHECKPOINT, MANIFEST

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    name: str
    evaluation: Evaluation

    @property
    def f1(self) -> float:
        return self.evaluation.scores.overall.f1 if self.evaluation.scores else 0.0

    def on(self, examples: Sequence[Example]) -> "Member":
        """With some of its questions only."""
        return Member(self.name, self.evaluation.applied_to(examples, self.evaluation.decoding))

    def __str__(self) -> str:
        return f"Member {self.name}" + (f": F1 {self.f1:.2f}" if self.evaluation.scores else "")


def load_members(
    names: Sequence[str], examples: Sequence[Example], evaluator: Evaluator, save_dir: Path
) -> list[Member]:
    """Each name is a run, a model, or a folder that an evaluation, an adaptation or another ensemble wrote."""
    sources = [_model_of(name) for name in names]  # a wrong name should fail before any model has run
    return [
        Member(
            name, _of_model(source, examples, evaluator, save_dir) if source else _of_folder(name, examples, evaluator)
        )
        for name, source in zip(names, sources, strict=True)
    ]


def load_for(
    name: str, datasets: Sequence[str], examples: Sequence[Example], evaluator: Evaluator, save_dir: Path
) -> Member:
    """A member that is needed for some `datasets` only. Unless it has answered all the `examples`, it reads those."""
    needed = [example for example in examples if example.dataset in datasets]
    if len(needed) == len(examples):
        return load_members([name], examples, evaluator, save_dir)[0]
    if source := _model_of(name):
        found = _saved(source, examples, evaluator, save_dir)
    elif found := _saved_in_folder(name, examples, evaluator):
        return Member(name, found)
    else:
        source, evaluator = _model_behind(name, examples, evaluator)
    return Member(name, found or evaluator.evaluate(source, needed, save_dir / "members" / source.digest))


def questions_all_answered(names: Sequence[str]) -> list[Example]:
    """The latest labelled questions on which every member has a saved evaluation. Empty if there are none."""
    saved = [saved_evaluations(Path(name).expanduser()) for name in names]
    shared = set.intersection(*({header["questions"] for header in headers.values()} for headers in saved))
    common = (folder for folder, header in saved[0].items() if header["questions"] in shared and header["scores"])
    return next((read_answers(folder)[0] for folder in common), [])


def _model_of(name: str) -> ModelSource | None:
    path = Path(name).expanduser()
    holds_model = any((path / part).exists() for part in (CHECKPOINT, MANIFEST, "config.json"))
    return None if not holds_model and saved_evaluations(path) else find_model(name)


def _stands_for(saved: System, wanted: System) -> bool:
    """The same but for the precision, so that logits from a GPU serve on a laptop too."""
    first, second = (replace(system, settings=system.settings | {"precision": None}) for system in (saved, wanted))
    return first.digest == second.digest


def _home(source: ModelSource, save_dir: Path) -> Path:
    return source.run if source.run and os.access(source.run, os.W_OK) else save_dir / "members" / source.digest


def _saved(source: ModelSource, examples: Sequence[Example], evaluator: Evaluator, save_dir: Path) -> Evaluation | None:
    own, wanted = _home(source, save_dir), evaluator.system(source)
    return evaluator.find([source.run or own, own], examples, lambda saved: _stands_for(saved, wanted))


def _of_model(source: ModelSource, examples: Sequence[Example], evaluator: Evaluator, save_dir: Path) -> Evaluation:
    own = _home(source, save_dir)
    for folder, header in saved_evaluations(source.run or own).items():
        if header["system"]["kind"] == "adapted":
            log.warning(f"{source.name} joins as it was trained. For its adapted answers, name {folder} instead.")
            break
    return _saved(source, examples, evaluator, save_dir) or evaluator.evaluate(source, examples, own)


def _of_folder(name: str, examples: Sequence[Example], evaluator: Evaluator) -> Evaluation:
    if found := _saved_in_folder(name, examples, evaluator):
        return found
    source, evaluator = _model_behind(name, examples, evaluator)
    return evaluator.evaluate(source, examples, Path(name).expanduser())


def _latest(name: str) -> tuple[Path, dict[str, Any]]:
    """A folder that several systems have written to stands for the latest, so that dev and test never mix two."""
    place, header = next(iter(saved_evaluations(Path(name).expanduser()).items()))
    if header["task"] != "qa":
        raise UserError(f"{name} holds tagged sentences, and the ensembles combine answers to questions.")
    return place, header


def _saved_in_folder(name: str, examples: Sequence[Example], evaluator: Evaluator) -> Evaluation | None:
    latest = System(**_latest(name)[1]["system"])
    found = find_saved([Path(name).expanduser()], examples, lambda saved: _stands_for(saved, latest), read_evaluation)
    return found and found.applied_to(examples, evaluator.decoding)


def _model_behind(name: str, examples: Sequence[Example], evaluator: Evaluator) -> tuple[ModelSource, Evaluator]:
    """The model that wrote to a folder, and an evaluator with the windows that it had."""
    place, header = _latest(name)
    latest = System(**header["system"])
    if latest.kind == "model" and place != Path(name).expanduser():
        source = find_model(latest.sources[0]["run"] or latest.sources[0]["name"])
        if source.digest == latest.sources[0]["digest"]:
            return source, replace(evaluator, window_changes=latest.settings["windows"])
    raise UserError(
        f"The latest system in {name} has not answered these {len(examples):,} questions. "
        f"Run {header['command'][0]} on them first, with this ensemble's --eval-dir and --eval-datasets."
    )
