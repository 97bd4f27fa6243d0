from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from robustqa._released.inference__tagger import Tagger
from robustqa.data._settings import USUAL
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows
from robustqa.inference._task_kind import QUESTIONS, Items
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.predict import window_outputs
from robustqa.models.sources import ModelSource
from robustqa.ner.conll import Sentence
from robustqa.ner.recipe import TAGGING
from robustqa.ner.tagging import Tagging
from robustqa.results.evaluations import Evaluation, System
from robustqa.results.logits import Logits, blank_logits
from robustqa.tta.adaptation import Adaptation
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
    evaluator = replace(evaluator, kind=QUESTIONS)
    return _target(evaluator, evaluator, source, examples)


def sentences(evaluator: Evaluator, source: ModelSource, items: Sequence[Sentence]) -> Target:
    return _target(replace(evaluator, kind=TAGGING), Tagger(evaluator), source, items)


def _target(evaluator: Evaluator, keeper: Evaluator | Tagger, source: ModelSource, items: Items) -> Target:
    adaptation = Adaptation(evaluator, source, items, {}, {})
    return Target(
        adaptation._loaded.model,
        evaluator.kind.examples(items),
        adaptation._samples,
        lambda path: adaptation._samples_in(path, USUAL),
        lambda folder: keeper.evaluate(source, items, folder),
        lambda system, notes, folder: keeper.keep(adaptation._work.result(system, notes), folder),
    )
