"""A kind of task is a record of all that the shared code cannot know about it. The one for questions is here.

Its items are what a model is asked about, such as questions. Its rows are what the model reads, such as windows. Its
result is an `Evaluation`, or a class with the same `system`, `examples`, `scores`, `folder` and `applied_to`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robustqa.data.readability import check_readable
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, make_windows
from robustqa.files.readers import read_file
from robustqa.inference.predict import Outputs, window_outputs
from robustqa.models.loading import Loaded, load_trained
from robustqa.models.sources import ModelSource
from robustqa.results import evaluations
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, System
from robustqa.results.logits import blank_logits

Items = Sequence[Any]
Rows = Any
Result = Any


@dataclass(frozen=True)
class Work:
    """Rows that wait for their logits."""

    item: np.ndarray  # the number of each row's item
    outputs: Outputs
    result: Callable[[System, dict[str, Any]], Result]  # made from the filled outputs, with some notes


@dataclass(frozen=True)
class TaskKind:
    # Its data.
    read_file: Callable[[Path], list[Any]]
    examples: Callable[[Items], Sequence[Example]]  # each item's text, dataset and id
    # Running a model.
    load: Callable[[ModelSource, Items], Loaded]  # refuses a model that is not trained for these items
    rows: Callable[[Items, Loaded, WindowSettings, bool], Rows]  # the last argument says to ignore cached tokens
    work: Callable[[Items, Loaded, Rows, Decoding], Work]
    # Its evaluation folder.
    read_result: Callable[[Path], Result]
    save: Callable[[Result, Path], Path]
    # Where it departs from the way with questions, which stands in train.py and in the defaults of adaptation.
    recipe: Callable[..., Any] | None = None
    stream_defaults: Mapping[str, Any] = field(default_factory=dict)
    method_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _load(source: ModelSource, examples: Sequence[Example]) -> Loaded:
    return load_trained(source)


def _windows(examples: Sequence[Example], loaded: Loaded, settings: WindowSettings, recompute: bool) -> Windows:
    check_readable(loaded.tokenizer, examples)
    return make_windows(examples, PairTokenizer(loaded.tokenizer), settings, recompute=recompute)


def _work(examples: Sequence[Example], loaded: Loaded, windows: Windows, decoding: Decoding) -> Work:
    logits = blank_logits(windows)

    def result(system: System, notes: dict[str, Any]) -> Evaluation:
        return evaluations.from_logits(system, examples, decoding, logits, notes)

    return Work(windows.example, window_outputs(windows, logits), result)


QUESTIONS = TaskKind(
    read_file=read_file,
    examples=list,
    load=_load,
    rows=_windows,
    work=_work,
    read_result=evaluations.read_evaluation,
    save=evaluations.save_evaluation,
)
