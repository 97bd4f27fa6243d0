"""What --task ner chooses: how a token classifier reads sentences, how it is trained, and how it is run."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pad
from robustqa.data.readability import check_readable
from robustqa.data.tokens import PairTokenizer, ranges
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator, TaskKind, Work
from robustqa.inference.predict import Outputs, fill_outputs
from robustqa.models.forward import apply_head, encode
from robustqa.models.loading import Loaded, load_model, save_model
from robustqa.models.sources import ModelSource, find_model
from robustqa.ner.conll import Sentence, bio, entities, kinds, read_conll, read_sentences
from robustqa.ner.tagging import Tagging, check_tags, read_tagging, save_tagging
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


def tag_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The mean over the batch's words."""
    return cross_entropy(tag_logits(model, batch).flatten(0, 1), batch.targets["tags"].flatten())


def labels_of(model: PreTrainedModel) -> list[str]:
    names = model.config.id2label or {}
    return [str(name) for _, name in sorted(names.items())]


def load_tagger(source: ModelSource, sentences: Sequence[Sentence]) -> Loaded:
    if not source.has_tag_head:
        raise UserError(f"{source.name} has no trained tagging head. Train it first: train.py --do-train --task ner")
    loaded = load_model(source, head="ner")
    check_tags(labels_of(loaded.model), sentences, source.name)
    return loaded


def _with_fresh_head(parent: ModelSource, sentences: Sequence[Sentence], seed: int) -> Loaded:
    if not (found := kinds(tag for sentence in sentences for tag in sentence.tags or ())):
        raise UserError("Every tag is O, so there is nothing to learn.")
    loaded = load_model(parent, "ner", seed, ["O", *(f"{prefix}-{kind}" for kind in found for prefix in "BI")])
    return replace(loaded, fresh=loaded.fresh | {"classifier.weight", "classifier.bias"})  # even if the parent had one


def _work(sentences: Sequence[Sentence], loaded: Loaded, rows: WordRows, decoding: object = None) -> Work:
    """The rows, with room for each word's logits. A tagger has no decoder to choose."""
    labels = labels_of(loaded.model)
    scores = np.zeros((len(rows.position), len(labels)), np.float32)

    def store(some: np.ndarray, logits: np.ndarray) -> None:
        words, row = rows.words_of(some)
        scores[words] = logits[row, rows.position[words]]

    outputs = Outputs(rows.lengths, rows.batch, tag_logits, scores, lambda some: rows.words_of(some)[0], store)
    return Work(rows.sentence, outputs, lambda system, notes: Tagging(system, sentences, labels, scores, notes))


def _targets(sentences: Sequence[Sentence], labels: Sequence[str]) -> np.ndarray:
    """The number of each word's tag. Whatever the file's scheme, the model learns BIO."""
    # A model that has no B- tag for a type begins its entities with the I- tag.
    numbers = {f"B{label[1:]}": number for number, label in enumerate(labels) if label.startswith("I-")}
    numbers |= {label: number for number, label in enumerate(labels)}
    gold = [tag for item in sentences for tag in bio(entities(item.tags or ()), len(item.words))]
    if missing := sorted(set(gold) - numbers.keys()):
        raise UserError(f"The model has no tag {missing[0]}. Add --new-head to train one for these tags.")
    return np.array([numbers[name] for name in gold])


def ner_recipe(flags: Namespace, model: str, evaluator: Evaluator) -> Recipe:
    """Train the parent's own tagging head, or else a fresh one for the tags of the data."""
    parent, hardware = find_model(model), evaluator.hardware
    train = read_sentences(flags.train_dir, flags.train_datasets)
    dev = read_sentences(flags.val_dir, flags.val_datasets or flags.train_datasets)
    if unlabelled := next((sentence.dataset for sentence in train + dev if sentence.tags is None), None):
        raise UserError(f"{unlabelled} has no tags, which training and validation need.")
    keeps_head = parent.has_tag_head and not flags.new_head
    loaded = load_tagger(parent, train + dev) if keeps_head else _with_fresh_head(parent, train + dev, flags.seed)
    windows = evaluator.window_settings(parent, loaded)
    rows, dev_rows = (make_rows(part, loaded.tokenizer, windows.max_length) for part in (train, dev))
    targets, every = _targets(train, labels_of(loaded.model)), np.arange(len(rows.ids))

    def validate(trained: PreTrainedModel) -> Validation:
        work = _work(dev, loaded, dev_rows)
        fill_outputs(trained, work.outputs, hardware, None)
        tagging = work.result(System("model", {}, []), {})
        tagging.log_scores()

        def keep(run: Path) -> None:
            save_model(trained, loaded.tokenizer, run / CHECKPOINT)

        return Validation(tagging.scores.overall.f1, score_tags(tagging.scores), keep)

    def collate(some: np.ndarray, step: int) -> Batch:
        return rows.batch(some, targets)

    task = Task(lambda epoch: every, rows.lengths, collate, tag_loss, validate, np.diff(rows.bounds))
    settings = {"windows": windows, "new_head": flags.new_head}
    return Recipe("ner", parent, loaded, task, hardware, {"train": train, "val": dev}, settings)


TAGGING = TaskKind(
    read_file=read_conll,
    examples=lambda sentences: [sentence.example for sentence in sentences],
    load=load_tagger,
    rows=lambda sentences, loaded, windows, recompute: make_rows(sentences, loaded.tokenizer, windows.max_length),
    work=_work,
    read_result=read_tagging,
    save=save_tagging,
    recipe=ner_recipe,
    # These are the PCL paper's settings for NER, where they differ from its settings for questions.
    stream_defaults={"lr": 5e-5, "batch_size": 16},
    method_defaults={"pcl": {"dropout": 0.1}, "oil": {"memory": 16}},
)
