"""Run a token classifier over sentences."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator, find_saved, timing, window_settings
from robustqa.inference.predict import Outputs, fill_outputs
from robustqa.models.forward import tag_logits
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, check_length, load_model
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence, kinds
from robustqa.ner.tagging import Tagging, read_tagging, save_tagging
from robustqa.ner.words import WordRows, make_rows

log = logging.getLogger(__name__)

REMEDY = "Rename the tags, or train a model on them."


def labels_of(model: PreTrainedModel) -> list[str]:
    names = model.config.id2label or {}
    return [str(name) for _, name in sorted(names.items())]


def check_tags(labels: Sequence[str], sentences: Sequence[Sentence], model: str, remedy: str) -> None:
    known, wanted = kinds(labels), kinds(tag for sentence in sentences for tag in sentence.tags or ())
    if foreign := [kind for kind in wanted if kind not in known]:
        raise UserError(
            f"The tag sets differ: the data has {', '.join(foreign)}, but {model} tags "
            f"{', '.join(known) or ', '.join(labels)}. {remedy}"
        )
    if wanted and (unused := [kind for kind in known if kind not in wanted]):
        log.warning(f"{model} also tags {', '.join(unused)}, which the data lacks. Any that it finds count as errors.")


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


def tag(model: PreTrainedModel, rows: WordRows, hardware: Hardware, shards: Path | None = None) -> np.ndarray:
    """Each word's logits."""
    return fill_outputs(model, word_outputs(model, rows), hardware, shards)


@dataclass(frozen=True)
class Tagger:
    """`Evaluator`'s work, for sentences."""

    evaluator: Evaluator

    def load(self, source: ModelSource, sentences: Sequence[Sentence]) -> tuple[Loaded, WordRows]:
        loaded = load_tagger(source, sentences)
        self.evaluator.hardware.prepare(loaded.model)
        return loaded, self.rows(source, loaded, sentences)

    def rows(self, source: ModelSource, loaded: Loaded, sentences: Sequence[Sentence]) -> WordRows:
        length = window_settings(source, self.evaluator.window_changes).max_length
        check_length(loaded, length)
        return make_rows(sentences, loaded.tokenizer, length)

    def evaluate(self, source: ModelSource, sentences: Sequence[Sentence], save_dir: Path) -> Tagging:
        evaluator, hardware, examples = self.evaluator, self.evaluator.hardware, [item.example for item in sentences]
        system, places = evaluator.system(source), [save_dir, *([source.run] if source.run else [])]
        found = None
        if hardware.is_main and not evaluator.recompute:
            found = find_saved(places, examples, lambda saved: saved.digest == system.digest, read_tagging)
        found = hardware.share(found)
        if found and [item.words for item in found.sentences] == [item.words for item in sentences]:
            check_tags(found.labels, sentences, source.name, REMEDY)
            return replace(found, system=system, sentences=sentences)

        loaded, rows = self.load(source, sentences)
        shards = evaluator.scratch(system, examples, save_dir)
        resumed, start = shards.exists(), time.perf_counter()
        logits = tag(loaded.model, rows, hardware, shards)
        notes = {} if resumed else timing(start, len(rows.ids), hardware)
        return self.keep(Tagging(system, sentences, labels_of(loaded.model), logits, notes), save_dir)

    def keep(self, tagging: Tagging, save_dir: Path) -> Tagging:
        if self.evaluator.hardware.is_main:
            save_tagging(tagging, save_dir)
            self.evaluator.drop_scratch(tagging.system, [item.example for item in tagging.sentences], save_dir)
        return tagging
