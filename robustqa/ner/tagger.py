"""Run a token classifier over sentences, as rows in which each word is known by its first token."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pad
from robustqa.data.readability import check_readable
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import ranges
from robustqa.errors import UserError
from robustqa.inference.predict import Outputs, fill_outputs
from robustqa.models.forward import apply_head, encode
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_model
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence
from robustqa.ner.tagging import REMEDY, check_tags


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
