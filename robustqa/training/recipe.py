"""What a script has chosen to train. The same recipe resumes its run, and any other starts a new one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.models.architecture import change_model, changes_of
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded
from robustqa.models.sources import ModelSource
from robustqa.models.surgery import freeze, reinitialise, set_dropout, transformer_blocks
from robustqa.plugins import class_of, load_plugin, parse_reference
from robustqa.results.runs import Run, manifest_if_readable
from robustqa.settings import SAVE_SECONDS, TrainSettings
from robustqa.storage import cache_dir
from robustqa.training.board import score_tags, section_of, section_tags, shown_scores
from robustqa.training.identity import content_digest, data_digest, open_run
from robustqa.training.learner import Learner, Task, Validation
from robustqa.training.loop import Loop, Progress


@dataclass(frozen=True)
class Recipe:
    stage: str  # such as qa or tapt
    parent: ModelSource
    loaded: Loaded
    task: Task
    hardware: Hardware
    data: Mapping[str, Sequence[Any]]  # what the task trains and validates on, by any names
    choices: Mapping[str, Any]  # whatever else decides the weights: plain values, settings or models
    warnings: Sequence[str] = ()  # for the run's log
    teachers: Sequence[ModelSource] = ()  # the models that answered its questions
    method: Sequence[str] = ()  # this and the next two are only for TensorBoard
    data_name: str = ""
    first_scores: Callable[[], Mapping[str, float]] = field(default=dict)
    learner: Callable[..., Learner] = Learner

    def with_architecture(self, reference: str | None, seed: int) -> "Recipe":
        """With the model changed by the function named as FILE.py:NAME, if there is one."""
        if not reference:
            return self
        loaded = replace(self.loaded, model=change_model(self.loaded.model, reference, seed))
        return replace(self, loaded=loaded, choices={**self.choices, "architecture": parse_reference(reference)})

    def edit_blocks(
        self, reinitialise_top: int = 0, freeze_bottom: int | None = None, seed: int = 42, dropout: float | None = None
    ) -> None:
        """Draw the model's top blocks afresh, freeze its embeddings and its bottom blocks, and set its dropout."""
        if dropout is not None:
            set_dropout(self.loaded.model, dropout)
        reinitialise(self.loaded.model, reinitialise_top, seed)
        if freeze_bottom is not None:
            freeze(self.loaded.model, freeze_bottom, reinitialise_top)

    def with_loss(self, reference: str | None, seed: int) -> "Recipe":
        """With the loss named as FILE.py:NAME, if there is one. A class is first called with the model."""
        loss = self.task.loss
        if reference:
            found = load_plugin(reference)
            torch.manual_seed(seed)
            loss = found(self.loaded.model) if class_of(found) else found
        return replace(self, task=replace(self.task, loss=loss)).using("loss", reference)

    def with_learner(self, reference: str | None, layer_decay: float | None = None, **functions: Any) -> "Recipe":
        """With the subclass of `Learner` that is named as FILE.py:NAME, or else with the usual one.

        The `functions` are the script's `epoch`, `step` and `scored_weights`. Without them, train.py's are used.
        """
        found = load_plugin(reference) if reference else Learner
        if not issubclass(class_of(found) or object, Learner):
            raise UserError(f"--learner {reference} must name a subclass of robustqa.Learner.")
        if layer_decay:
            transformer_blocks(self.loaded.model)  # refuses a model that has none, before its run is opened

        def learner(*given: Any) -> Learner:
            made = found(*given)
            made.layer_decay, made.functions = layer_decay or made.layer_decay, functions
            return made

        recipe = replace(self, learner=learner)
        return recipe.using("learner", reference) if reference else recipe

    def using(self, role: str, reference: str | None) -> "Recipe":
        """Put on record that FILE.py:NAME takes part."""
        named = parse_reference(reference) if reference else None
        method = [*self.method, named.call] if named else self.method
        return replace(self, choices={**self.choices, role: named}, method=method)

    def for_tensorboard(
        self, evaluator: Evaluator, train_dir: str | Path, val_dir: str | Path, save_dir: str | Path
    ) -> "Recipe":
        """Name the data, give the scores the tags that all systems share, and start from the parent's score."""
        dev, parent = self.data["val"], self.parent
        section = section_of(Path(val_dir), (item.dataset for item in dev), evaluator.decoding.decoder)

        def validate(model: PreTrainedModel) -> Validation:
            found = self.task.validate(model)
            return replace(found, shared=section_tags(section, found.scores) | found.shared) if found.scores else found

        def first_scores() -> dict[str, float]:
            if self.stage != "qa" or self.loaded.fresh:
                return {}
            found = evaluator.saved(parent, dev, [place for place in (parent.run, *Path(save_dir).glob("*/")) if place])
            if not found and not section.startswith("indomain"):  # those questions are too many to answer for this
                found = evaluator.evaluate(parent, dev, cache_dir("parents"))
            return score_tags(shown_scores(found)) | section_tags(section, shown_scores(found)) if found else {}

        task = replace(self.task, validate=validate)
        return replace(self, task=task, data_name=Path(train_dir).absolute().name, first_scores=first_scores)

    def open_run(
        self,
        save_dir: str | Path,
        name: str,
        settings: TrainSettings,
        method: Mapping[str, Any],
        files: Iterable[str | Path],
        **details: Any,
    ) -> AbstractContextManager[Run]:
        """Hold the unfinished run of this recipe, these `settings` and these flags of its `method`, or else a new one.

        The training `files` and the `details` go on record, but do not tell one run from another.
        """
        identity = {
            "stage": self.stage,
            "settings": {**settings.record(), **method},
            "data": {part: _digest(items) for part, items in self.data.items()},
            **self.choices,
        }
        details["data_sizes"] = {part: len(items) for part, items in self.data.items()}
        paths = [Path(file) for file in files]
        return open_run(Path(save_dir), name, self.parent, self.hardware, identity, paths, self.teachers, **details)

    @cached_property
    def model(self) -> PreTrainedModel:
        """It goes to its device when it is first needed, which is after any edits."""
        return self.hardware.prepare(self.loaded.model)

    def train(self, run: Run, settings: TrainSettings, save_seconds: float = SAVE_SECONDS, **results: Any) -> Progress:
        """Train to the end, and keep the best checkpoint in `run`. The `results` go on record with the training's."""
        method = " + ".join([*(change.reference.call for change in changes_of(self.model)), *self.method])
        about = {"parent": Path(self.parent.name).name, "data": self.data_name, "method": method or self.stage}
        about |= manifest_if_readable(run.folder).get("settings", {})
        learner = self.learner(self.model, self.task, settings, self.hardware)
        return Loop(learner, run, save_seconds, about, self.first_scores).train(results)


def _digest(items: Sequence[Any]) -> str:
    return data_digest(items) if items and isinstance(items[0], Example) else content_digest(items)
