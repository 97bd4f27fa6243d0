"""What a script has chosen to train. The same recipe resumes its run, and any other starts a new one."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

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
from robustqa.outputs import origins
from robustqa.plugins import Reference, class_of, digest_in, load_plugin, parse_reference
from robustqa.results import course_rules
from robustqa.results.runs import Run, claim_run, manifest_if_readable
from robustqa.settings import SAVE_SECONDS, TrainSettings
from robustqa.storage import cache_dir, file_digest
from robustqa.training.board import score_tags, section_of, section_tags, shown_scores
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
    choices: Mapping[str, Any]  # whatever else decides the weights: plain values, settings, models or plug-ins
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

    @contextmanager
    def open_run(
        self,
        save_dir: str | Path,
        name: str,
        settings: TrainSettings,
        method: Mapping[str, Any],
        files: Iterable[str | Path],
        **details: Any,
    ) -> Iterator[Run]:
        """Hold the unfinished run of this recipe, these `settings` and these flags of its `method`, or else a new one.

        The training `files` and the `details` go on record, but do not tell one run from another.
        """
        save_dir, paths, parent, is_main = Path(save_dir), list(map(Path, files)), self.parent, self.hardware.is_main
        identity = {
            "parent_digest": parent.digest,
            "stage": self.stage,
            "settings": {**settings.record(), **method},
            "data": {part: data_digest(items) for part, items in self.data.items()},
            **{choice: _on_record(value, save_dir, is_main) for choice, value in self.choices.items()},
        }
        makers, taught_by = origins(paths), [teacher.describe() for teacher in self.teachers]
        public = (source.public_checkpoint for source in (parent, *self.teachers))
        details |= {
            "data_sizes": {part: len(items) for part, items in self.data.items()},
            **({"teachers": taught_by} if taught_by else {}),
            "parent": parent.describe(),
            "data_files": {str(path): file_digest(path) for path in paths},
            "data_commands": [*map(list, makers)],
            "data_rules": course_rules.of_data([], paths) | course_rules.of_sources(taught_by),
            "public_checkpoint": next(filter(None, public), None),
            "base_model": parent.manifest.get("base_model") or (None if parent.has_qa_head else parent.absolute_name),
        }
        plugins = [value.file for value in self.choices.values() if isinstance(value, Reference)]
        with claim_run(save_dir, name, identity, details, plugins) if is_main else nullcontext() as run:
            for number, code in enumerate(makers.values()):
                if run and code.is_dir():
                    shutil.copytree(code, run.folder / "data_code" / str(number), dirs_exist_ok=True)
            yield cast(Run, self.hardware.share(run))  # the first process holds the run for all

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


def data_digest(items: Sequence[Any]) -> str:
    """Of some examples, or of any other items that have an exact `repr`."""
    rows: Iterable[Any] = items
    if items and isinstance(items[0], Example):
        passages = {context: data_digest([context]) for context in {item.context for item in items}}
        golds = (item.answers and [(answer.text, answer.start) for answer in item.answers] for item in items)
        rows = (
            (*item.key, item.question, passages[item.context], item.variant_of, gold)
            for item, gold in zip(items, golds, strict=True)
        )
    content = hashlib.sha256()
    for row in rows:
        content.update(ascii(row).encode() + b"\n")
    return content.hexdigest()[:16]


def _on_record(choice: Any, save_dir: Path, may_write: bool) -> Any:
    if isinstance(choice, Reference):
        return digest_in(save_dir, str(choice), may_write)
    if isinstance(choice, ModelSource):
        return choice.digest
    return asdict(choice) if is_dataclass(choice) and not isinstance(choice, type) else choice
