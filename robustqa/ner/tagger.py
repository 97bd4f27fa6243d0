"""Run a token classifier over sentences."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.errors import UserError
from robustqa.inference.predict import Outputs, fill_outputs
from robustqa.models.forward import apply_head, encode
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, load_model
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence
from robustqa.ner.tagging import REMEDY, check_tags
from robustqa.ner.words import WordRows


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
