"""What a script has chosen to train. The same recipe resumes its run, and any other starts a new one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from robustqa.data.readability import check_corpus, check_readable
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import make_windows, with_whole_answers
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.models.architecture import change_model, changes_of
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, check_length, load_trained, save_model
from robustqa.models.sources import ModelSource
from robustqa.models.surgery import copy_encoder, freeze, reinitialise, set_dropout, transformer_blocks
from robustqa.plugins import class_of, load_plugin, parse_reference, plugin_digest
from robustqa.results.runs import CHECKPOINT, Run
from robustqa.settings import MASK_RATE, SAVE_SECONDS, CropSettings, TrainSettings, WindowSettings, XTuneSettings
from robustqa.storage import cache_dir
from robustqa.training import loop
from robustqa.training.dashboard import section_of, shown_scores
from robustqa.training.identity import content_digest, data_digest, open_run
from robustqa.training.learner import Learner
from robustqa.training.mlm import borrow_mlm_head, make_corpus, mlm_task
from robustqa.training.occurrences import Objective, with_objective
from robustqa.training.qa import draw_crops, qa_task, with_crop_order
from robustqa.training.sampling import by_domain, every_example, one_variant_each
from robustqa.training.task import Loss, Task, with_own_loss
from robustqa.training.teacher import Lessons, soft_targets
from robustqa.training.transform import Transform, reading_masks
from robustqa.training.validation import AnswerFitter, Validator, inherit_answering
from robustqa.training.views import split_rewordings
from robustqa.training.xtune import XTuneLoss, load_teacher, with_xtune, xtune_identity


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
    learner: Callable[..., Learner] = Learner
    labels: loop.Labels = field(default_factory=loop.Labels)
    teachers: Sequence[ModelSource] = ()  # the models that answered its questions

    def with_architecture(self, reference: str | None, seed: int) -> "Recipe":
        """With the model changed by the function named as FILE.py:NAME, if there is one."""
        if not reference:
            return self
        loaded = replace(self.loaded, model=change_model(self.loaded.model, reference, seed))
        return replace(self, loaded=loaded, choices={**self.choices, "architecture": plugin_digest(reference)})

    def edit_blocks(
        self, reinitialise_top: int = 0, freeze_bottom: int | None = None, seed: int = 42, dropout: float | None = None
    ) -> None:
        """Draw the model's top blocks afresh, freeze its embeddings and its bottom blocks, and set its dropout."""
        if dropout is not None:
            set_dropout(self.loaded.model, dropout)
        reinitialise(self.loaded.model, reinitialise_top, seed)
        if freeze_bottom is not None:
            freeze(self.loaded.model, freeze_bottom, reinitialise_top)

    def with_loss(self, reference: str | None, seed: int, usual: Loss | None = None) -> "Recipe":
        """With the loss named as FILE.py:NAME, or else with the `usual` one, or else with the task's own."""
        task = replace(self.task, loss=usual or self.task.loss)
        task = with_own_loss(task, reference, self.loaded.model, seed) if reference else task
        return replace(self, task=task)._using("loss", reference)

    def with_learner(
        self, reference: str | None, layer_decay: float | None = None, **methods: Callable[..., Any]
    ) -> "Recipe":
        """With the subclass of `Learner` that is named as FILE.py:NAME, or else with the usual one.

        The functions in `methods` take the place of those of its methods that it does not override itself.
        """
        found = load_plugin(reference) if reference else Learner
        if not issubclass(class_of(found) or object, Learner):
            raise UserError(f"--learner {reference} must name a subclass of robustqa.Learner.")
        if layer_decay:
            transformer_blocks(self.loaded.model)  # refuses a model that has none, before its run is opened

        def learner(*given: Any) -> Learner:
            made = found(*given)
            made.layer_decay = layer_decay or made.layer_decay
            for name, function in methods.items():
                if getattr(type(made), name) is getattr(Learner, name):
                    setattr(made, name, partial(function, made))
            return made

        recipe = replace(self, learner=learner)
        return recipe._using("learner", reference) if reference else recipe

    def _using(self, role: str, reference: str | None) -> "Recipe":
        method = [*self.labels.method, *([parse_reference(reference).call] if reference else [])]
        choices = {**self.choices, role: reference and plugin_digest(reference)}
        return replace(self, choices=choices, labels=replace(self.labels, method=method))

    def for_tensorboard(
        self, evaluator: Evaluator, train_dir: str | Path, val_dir: str | Path, save_dir: str | Path
    ) -> "Recipe":
        """Name the data in TensorBoard, and start a fine-tune's curve from its parent's score."""
        dev, parent = self.data["val"], self.parent
        section = section_of(Path(val_dir), (item.dataset for item in dev), evaluator.decoding.decoder)

        def parent_scores() -> Any:
            places = [place for place in (parent.run, *Path(save_dir).glob("*/")) if place]
            found = evaluator.saved(parent, dev, places)
            if not found and not section.startswith("indomain"):  # those questions are too many to answer for this
                found = evaluator.evaluate(parent, dev, cache_dir("parents"))
            return found and shown_scores(found)

        has_start = self.stage == "qa" and not self.loaded.fresh
        labels = replace(self.labels, data=Path(train_dir).absolute().name, section=section)
        return replace(self, labels=replace(labels, parent_scores=parent_scores if has_start else None))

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
            **{choice: _on_record(value) for choice, value in self.choices.items()},
        }
        details["data_sizes"] = {part: len(items) for part, items in self.data.items()}
        paths = [Path(file) for file in files]
        return open_run(Path(save_dir), name, self.parent, self.hardware, identity, paths, self.teachers, **details)

    @cached_property
    def model(self) -> PreTrainedModel:
        """It goes to its device when it is first needed, which is after any edits."""
        return self.hardware.prepare(self.loaded.model)

    def train(
        self, run: Run, settings: TrainSettings, save_seconds: float = SAVE_SECONDS, **results: Any
    ) -> loop.Progress:
        """Train to the end, and keep the best checkpoint in `run`. The `results` go on record with the training's."""
        method = [*(change.reference.call for change in changes_of(self.model)), *self.labels.method]
        labels = replace(self.labels, method=method)
        return loop.train(
            self.model, self.task, settings, run, self.hardware, save_seconds, results, self.learner, labels
        )


def qa_recipe(
    parent: ModelSource,
    loaded: Loaded,
    evaluator: Evaluator,
    examples: Sequence[Example],
    dev: Sequence[Example],
    *,
    one_variant: bool = False,
    domain_rates: Mapping[str, float] | None = None,
    crops: CropSettings | None = None,
    answers: str | None = None,
    normalise: str | None = None,
    xtune: XTuneSettings | None = None,
    num_visuals: int = 0,
    seed: int = 42,
    lessons: Lessons | None = None,
    transform: Transform | None = None,
    passage_only: bool = False,
) -> Recipe:
    """Learn to answer the `examples`, and pick the checkpoint on `dev`. The options mean what train.py's flags do.

    The `lessons` that `ask_teacher` has made of the examples take their place.
    """
    if lessons:
        examples, normalise = lessons.examples, "question"
    if crops and ((xtune and xtune.xtune != "noise") or normalise == "question"):
        raise UserError("--teacher, --normalise question and any --xtune but noise need whole windows, and not --crop.")
    check_readable(loaded.tokenizer, examples)
    check_readable(loaded.tokenizer, dev)
    data, windows = {"train": examples, "val": dev}, evaluator.window_settings(parent, loaded)
    decoding = {**evaluator.decoding.record(), **evaluator.decoding_changes}
    choices: dict[str, Any] = {"windows": windows, "decoding": decoding}
    # For xTune, reworded questions are views of their originals, and not rows of their own.
    examples, variants = split_rewordings(examples) if xtune and xtune.xtune == "paraphrase" else (examples, [])
    sampler = one_variant_each(examples, seed) if one_variant else every_example(examples)
    if domain_rates:
        sampler = by_domain(sampler, examples, domain_rates, seed)
    added, changed, warnings = transform.apply(examples, sampler, seed) if transform else ([], {}, [])
    if transform and changed:
        if added and lessons:
            raise UserError(f"{transform} makes new examples, which the teacher has not answered. Leave out --teacher.")
        check_readable(loaded.tokenizer, added)
        examples, usual = [*examples, *added], sampler
        sampler = lambda epoch: changed[epoch] if epoch in changed else usual(epoch)  # noqa: E731
        choices["transformed"] = content_digest([data_digest(added), *((at, changed[at].tolist()) for at in changed)])
    fitter = AnswerFitter.for_run(parent, loaded.tokenizer, evaluator, windows, [*data["train"], *added], dev)
    tokenizer = reading_masks(loaded.tokenizer, added)
    rows = make_windows(examples, PairTokenizer(tokenizer), windows, recompute=evaluator.recompute)
    rows, encoder = with_whole_answers(rows, examples), PairTokenizer(loaded.tokenizer)
    answering = windows.holding(fitter.decoding.max_answer_length)
    dev_rows = make_windows(dev, encoder, answering, recompute=evaluator.recompute)
    validate = Validator(dev, dev_rows, answering, loaded.tokenizer, evaluator, num_visuals, fitter)

    if crops:
        rows, epochs = draw_crops(examples, rows, sampler, crops)
        task = qa_task(examples, rows, sampler, validate, passage_only)
        task = with_crop_order(task, rows, epochs, crops, loaded.model, windows.max_length)
        choices["crops"] = {"sizes": list(crops.crop), "position_gap": crops.position_gap}
    else:
        task = qa_task(examples, rows, sampler, validate, passage_only)
    if answers or normalise:
        taught = soft_targets(rows, lessons.answers) if lessons else None
        task = with_objective(task, Objective(answers or "labelled", normalise or "window"), examples, rows, taught)
    if xtune:
        loss = XTuneLoss(xtune, load_teacher(xtune, loaded, evaluator.hardware))
        task = with_xtune(task, examples, variants, rows, tokenizer, windows, loss)
        choices["xtune"] = xtune_identity(xtune)
    named = {"answers": answers, "normalise": normalise, "xtune": xtune and xtune.xtune}
    method = [f"{name} {value}" for name, value in named.items() if value]
    if passage_only:
        choices["passage_only"] = True
    if lessons:
        choices["teacher"] = lessons.digest
        method.append("teacher")
    labels, teachers = loop.Labels(method=method), lessons.models if lessons else ()
    recipe = Recipe("qa", parent, loaded, task, evaluator.hardware, data, choices, warnings, Learner, labels, teachers)
    return (
        recipe._using("transform", transform.function) if transform and isinstance(transform.function, str) else recipe
    )


def mlm_recipe(
    parent: ModelSource,
    loaded: Loaded,
    hardware: Hardware,
    lines: Sequence[str],
    *,
    max_length: int = WindowSettings.max_length,
    mask_rate: float = MASK_RATE,
    mlm_head_from: str | None = None,
    qa_head_from: ModelSource | None = None,
    seed: int = 42,
) -> Recipe:
    """Learn to fill in masked tokens. The checkpoint is the model itself, or its encoder under another's QA head."""
    check_corpus(loaded.tokenizer, lines)
    check_length(loaded, max_length)
    corpus = make_corpus(lines, loaded.tokenizer, max_length, mask_rate, seed)
    donor = borrow_mlm_head(loaded, parent, mlm_head_from) if loaded.fresh else None

    def keep(run: Path) -> None:
        model = loaded.model
        if qa_head_from:
            model = load_trained(qa_head_from).model
            copy_encoder(loaded.model, model)
        save_model(model, loaded.tokenizer, run / CHECKPOINT)
        if qa_head_from:
            inherit_answering(qa_head_from, run)

    task = mlm_task(corpus, hardware, seed, keep)
    return Recipe("tapt", parent, loaded, task, hardware, {"corpus": lines}, {"mlm_head": donor})


def _digest(items: Sequence[Any]) -> str:
    return data_digest(items) if items and isinstance(items[0], Example) else content_digest(items)


def _on_record(value: Any) -> Any:
    if isinstance(value, ModelSource):
        return value.digest
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
