"""What --task ner chooses: the recipe that trains a tagger, and the record by which the shared code knows tagging."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.data.records import Example
from robustqa.data.windows import WindowSettings
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.task_kind import TaskKind, Work
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_model, save_model
from robustqa.models.sources import ModelSource, find_model
from robustqa.ner.conll import Sentence, bio, entities, kinds, read_conll, read_sentences
from robustqa.ner.tagger import WordRows, labels_of, load_tagger, make_rows, tag, tag_logits, word_outputs
from robustqa.ner.tagging import Tagging, check_tags, read_tagging, save_tagging
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import System
from robustqa.results.runs import CHECKPOINT
from robustqa.training.recipe import Recipe
from robustqa.training.task import Task, Validation
from robustqa.training.validation import score_tags


def tag_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The mean over the batch's words."""
    return cross_entropy(tag_logits(model, batch).flatten(0, 1), batch.targets["tags"].flatten())


def load_for_tagging(parent: ModelSource, sentences: Sequence[Sentence], new_head: bool, seed: int) -> Loaded:
    """The parent with its own tagging head, or else with a fresh one for these sentences' tags."""
    if unlabelled := next((sentence.dataset for sentence in sentences if sentence.tags is None), None):
        raise UserError(f"{unlabelled} has no tags, which training and validation need.")
    if parent.has_tag_head and not new_head:
        loaded = load_model(parent, head="ner")
        check_tags(labels_of(loaded.model), sentences, parent.name, "Add --new-head to train one for these tags.")
        return loaded
    found = kinds(tag for sentence in sentences for tag in sentence.tags or ())
    if not found:
        raise UserError("Every tag is O, so there is nothing to learn.")
    loaded = load_model(parent, "ner", seed, ["O", *(f"{prefix}-{kind}" for kind in found for prefix in "BI")])
    return replace(loaded, fresh=loaded.fresh | {"classifier.weight", "classifier.bias"})  # even if the parent had one


def ner_task(
    sentences: Sequence[Sentence], dev: Sequence[Sentence], loaded: Loaded, max_length: int, hardware: Hardware
) -> Task:
    """A row is a sentence. Whatever the file's scheme, the model learns BIO."""
    rows, dev_rows = (make_rows(part, loaded.tokenizer, max_length) for part in (sentences, dev))
    labels = labels_of(loaded.model)
    # A model that has no B- tag for a type begins its entities with the I- tag.
    numbers = {f"B{label[1:]}": number for number, label in enumerate(labels) if label.startswith("I-")}
    numbers |= {label: number for number, label in enumerate(labels)}
    gold = [tag for item in sentences for tag in bio(entities(item.tags or ()), len(item.words))]
    if missing := sorted(set(gold) - numbers.keys()):
        raise UserError(f"The model has no tag {missing[0]}. Add --new-head to train one for these tags.")
    targets = np.array([numbers[name] for name in gold])

    def validate(model: PreTrainedModel) -> Validation:
        tagging = Tagging(System("model", {}, []), dev, labels, tag(model, dev_rows, hardware))
        tagging.log_scores()
        assert tagging.scores is not None

        def keep(run: Path) -> None:
            save_model(model, loaded.tokenizer, run / CHECKPOINT)

        return Validation(tagging.scores.overall.f1, score_tags(tagging.scores), keep)

    def collate(some: np.ndarray, step: int) -> Batch:
        return rows.batch(some, targets)

    every = np.arange(len(rows.ids))
    return Task(lambda epoch: every, rows.lengths, collate, tag_loss, validate, np.diff(rows.bounds))


def ner_recipe(flags: Namespace, model: str, evaluator: Evaluator) -> Recipe:
    parent = find_model(model)
    sentences = read_sentences(flags.train_dir, flags.train_datasets)
    dev = read_sentences(flags.val_dir, flags.val_datasets or flags.train_datasets)
    loaded = load_for_tagging(parent, [*sentences, *dev], flags.new_head, flags.seed)
    windows = evaluator.window_settings(parent, loaded)
    task = ner_task(sentences, dev, loaded, windows.max_length, evaluator.hardware)
    data = {"train": sentences, "val": dev}
    return Recipe(
        "ner", parent, loaded, task, evaluator.hardware, data, {"windows": windows, "new_head": flags.new_head}
    )


def _examples(sentences: Sequence[Sentence]) -> list[Example]:
    return [sentence.example for sentence in sentences]


def _rows(sentences: Sequence[Sentence], loaded: Loaded, settings: WindowSettings, recompute: bool) -> WordRows:
    return make_rows(sentences, loaded.tokenizer, settings.max_length)


def _work(sentences: Sequence[Sentence], loaded: Loaded, rows: WordRows, decoding: Decoding) -> Work:
    outputs = word_outputs(loaded.model, rows)

    def result(system: System, notes: dict[str, Any]) -> Tagging:
        return Tagging(system, sentences, labels_of(loaded.model), outputs.scores, notes)

    return Work(rows.sentence, outputs, result)


TAGGING = TaskKind(
    read_file=read_conll,
    examples=_examples,
    load=load_tagger,
    rows=_rows,
    work=_work,
    read_result=read_tagging,
    save=save_tagging,
    recipe=ner_recipe,
    # These are the PCL paper's settings for NER, where they differ from its settings for questions.
    stream_defaults={"lr": 5e-5, "batch_size": 16},
    method_defaults={"pcl": {"dropout": 0.1}, "oil": {"memory": 16}},
)
