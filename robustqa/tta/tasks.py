"""Questions and tagged sentences as streams, and each one's way back from logits to an evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from robustqa.data.readers import read_file
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.predict import window_outputs
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence, read_conll
from robustqa.ner.tagger import Tagger, labels_of, word_outputs
from robustqa.ner.tagging import Tagging
from robustqa.results.evaluations import Evaluation, System, from_logits
from robustqa.results.logits import Logits, blank_logits
from robustqa.tta.stream import Samples


@dataclass(frozen=True)
class Target:
    """A source model, and the data that it is to adapt to."""

    model: PreTrainedModel
    examples: Sequence[Example]
    samples: Samples
    read: Callable[[Path], Samples]  # another file of the same kind
    unadapted: Callable[[Path], Evaluation | Tagging]  # evaluates the source model, into a folder
    keep: Callable[[System, dict[str, Any], Path], Evaluation | Tagging]  # evaluates what the stream has stored


def window_samples(windows: Windows, examples: Sequence[Example]) -> tuple[Samples, Logits]:
    """The samples, and the logits that a stream over them fills."""
    logits = blank_logits(windows)
    return Samples(np.array(dataset_numbers(examples))[windows.example], window_outputs(windows, logits)), logits


def questions(evaluator: Evaluator, source: ModelSource, examples: Sequence[Example]) -> Target:
    loaded, windows = evaluator.load(source, examples)
    samples, logits = window_samples(windows, examples)

    def read(path: Path) -> Samples:
        others = read_file(path)
        return window_samples(evaluator.windows(source, loaded, others), others)[0]

    def keep(system: System, notes: dict[str, Any], folder: Path) -> Evaluation:
        return evaluator.keep(from_logits(system, examples, evaluator.decoding, logits, notes), folder)

    return Target(loaded.model, examples, samples, read, lambda into: evaluator.evaluate(source, examples, into), keep)


def sentences(evaluator: Evaluator, source: ModelSource, items: Sequence[Sentence]) -> Target:
    tagger, examples = Tagger(evaluator), [item.example for item in items]
    loaded, rows = tagger.load(source, items)
    samples = Samples(np.array(dataset_numbers(examples))[rows.sentence], word_outputs(loaded.model, rows))

    def read(path: Path) -> Samples:
        others = tagger.rows(source, loaded, read_conll(path))
        return Samples(np.zeros_like(others.sentence), word_outputs(loaded.model, others))

    def keep(system: System, notes: dict[str, Any], folder: Path) -> Tagging:
        return tagger.keep(Tagging(system, items, labels_of(loaded.model), samples.outputs.scores, notes), folder)

    return Target(loaded.model, examples, samples, read, lambda into: tagger.evaluate(source, items, into), keep)
