"""What --task ner chooses: how a token classifier reads sentences, how it is trained, and how it is run."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pad
from robustqa.data.readability import check_readable
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer, ranges
from robustqa.data.windows import WindowSettings
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.predict import Outputs, fill_outputs
from robustqa.inference.task_kind import TaskKind, Work
from robustqa.models.forward import apply_head, encode
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_model, save_model
from robustqa.models.sources import ModelSource, find_model
from robustqa.ner.conll import Sentence, bio, entities, kinds, read_conll, read_sentences
from robustqa.ner.tagging import REMEDY, Tagging, check_tags, read_tagging, save_tagging
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import System
from robustqa.results.runs import CHECKPOINT
from robustqa.training.board import score_tags
from robustqa.training.learner import Task, Validation
from robustqa.training.recipe import Recipe


@dataclass(frozen=True)
class WordRows:
    """All words are numbered end to end. A row is a sentence, or a part of one that is too long for the model."""

    ids: list[list[int]]
    sentence: np.ndarray  # of each row
    bounds: np.ndarray  # row r has the words from bounds[r] to bounds[r + 1]
    position: np.ndarray  # of each word's first token in its row
    pad_id: int

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(row) for row in self.ids], np.int64)

    def words_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these rows' words, and which of the rows each is in."""
        counts = self.bounds[rows + 1] - self.bounds[rows]
        return ranges(self.bounds[rows], counts), np.repeat(np.arange(len(rows)), counts)

    def batch(self, rows: np.ndarray, labels: np.ndarray | None = None) -> Batch:
        """Its targets are `words`, 1 at each word's first token, and with `labels` also `tags`, -100 elsewhere."""
        batch = pad([self.ids[row] for row in rows], self.pad_id)
        words, row = self.words_of(rows)
        for name, elsewhere, values in (("words", 0, np.ones_like(self.position)), ("tags", -100, labels)):
            if values is not None:
                spread = np.full(batch.mask.shape, elsewhere, np.int64)
                spread[row, self.position[words]] = values[words]
                batch.targets[name] = torch.from_numpy(spread)
        return batch

    def store(self, outputs: np.ndarray, rows: np.ndarray, logits: np.ndarray) -> None:
        """Copy each word's logits from a model's padded output into `outputs`."""
        words, row = self.words_of(rows)
        outputs[words] = logits[row, self.position[words]]


def make_rows(sentences: Sequence[Sentence], tokenizer: Any, max_length: int) -> WordRows:
    check_readable(tokenizer, [sentence.example for sentence in sentences])
    encoder = PairTokenizer(tokenizer)
    template = encoder.template
    room = max_length - len(template.before) - len(template.after)
    if room < 1:
        raise UserError(f"--max-length {max_length} leaves no room beside the special tokens. Raise it.")
    distinct = list(dict.fromkeys(word for sentence in sentences for word in sentence.words))
    tokens = encoder.tokenize([f" {word}" for word in distinct])  # some vocabularies mark a word's start by its space
    unknown = [tokenizer.unk_token_id or 0]  # for a word that the tokenizer erases, which still needs its tag
    parts = np.split(tokens.ids, tokens.bounds[1:-1])
    pieces = {word: ids.tolist()[:room] or unknown for word, ids in zip(distinct, parts, strict=True)}

    rows: list[list[int]] = []
    owners, bounds, position = [], [], list[int]()
    for number, sentence in enumerate(sentences):
        for at, word in enumerate(sentence.words):
            if at == 0 or len(rows[-1]) + len(pieces[word]) > room:
                rows.append([])
                owners.append(number)
                bounds.append(len(position))
            position.append(len(template.before) + len(rows[-1]))
            rows[-1] += pieces[word]
    ids = [[*template.before, *row, *template.after] for row in rows]
    return WordRows(ids, np.array(owners), np.array([*bounds, len(position)]), np.array(position), template.pad)


def tag_logits(model: PreTrainedModel, batch: Batch) -> Tensor:
    """A token classifier's logits: [rows, width, tags] in fp32."""
    return apply_head(model, encode(model, batch)).logits.float()


def labels_of(model: PreTrainedModel) -> list[str]:
    names = model.config.id2label or {}
    return [str(name) for _, name in sorted(names.items())]


def load_tagger(source: ModelSource, sentences: Sequence[Sentence]) -> Loaded:
    if not source.has_tag_head:
        raise UserError(f"{source.name} has no trained tagging head. Train it first: train.py --do-train --task ner")
    loaded = load_model(source, head="ner")
    check_tags(labels_of(loaded.model), sentences, source.name, REMEDY)
    return loaded


def word_outputs(model: PreTrainedModel, rows: WordRows) -> Outputs:
    scores = np.zeros((len(rows.position), len(labels_of(model))), np.float32)
    return Outputs(
        rows.lengths, rows.batch, tag_logits, scores, lambda some: rows.words_of(some)[0], partial(rows.store, scores)
    )


def tag(model: PreTrainedModel, rows: WordRows, hardware: Hardware) -> np.ndarray:
    """Each word's logits."""
    return fill_outputs(model, word_outputs(model, rows), hardware, None)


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
