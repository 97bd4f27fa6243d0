"""All that differs between answering questions and tagging sentences, up to their scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.ner.tagging import Tags, ratio, read_tags, tally
from robustqa.report.grading import RIGHT, Grade, grade
from robustqa.results._evaluation_files import Prediction, read_answers
from robustqa.results.intervals import _Ratios

Key = tuple[str, str]
Outputs = tuple[list[Example], dict[Key, Prediction], dict[Key, tuple[Tags, Tags]]]  # with answers, or else with tags
Marks = tuple[list[list[Grade]], np.ndarray, np.ndarray, _Ratios]  # by seed: grades, F1s and exact matches; then F1


@dataclass(frozen=True)
class Task:
    unit: str  # what is scored
    passage: str  # what is resampled
    passage_of: Callable[[Example], str]
    has_answers: bool  # which have a decoder, lengths, confidences and kinds of error
    read: Callable[[Path], Outputs]  # from an evaluation's folder
    mark: Callable[[Sequence[Example], list[list[Any]]], Iterator[Marks]]  # from each row's `Result`s, one a seed


def _read_answers(folder: Path) -> Outputs:
    examples, predictions = read_answers(folder)
    answers = {}
    for example, answer in zip(examples, predictions, strict=True):
        if example.context[answer.start : answer.end] != answer.text or not 0 <= answer.probability <= 1:
            raise UserError(f"The answer to {example.id!r} is not as it was decoded. Evaluate again.")
        answers[example.key] = answer
    return examples, answers, {}


def _mark_answers(examples: Sequence[Example], rows: list[list[Any]]) -> Iterator[Marks]:
    known: dict[tuple[int, int, int], Grade] = {}  # systems mostly agree
    has_threshold = any(result.decoding.abstains for results in rows for result in results)
    abstaining = has_threshold or not all(example.answers for example in examples)

    def graded(at: int, answer: Prediction) -> Grade:
        if (key := (at, answer.start, answer.end)) not in known:
            known[key] = grade(examples[at], answer, abstaining)
        return known[key]

    for results in rows:
        grades = [[graded(at, answer) for at, answer in enumerate(result.predictions)] for result in results]
        f1s = np.array([[each.f1 for each in seed] for seed in grades])
        right = np.array([[each.kind == RIGHT for each in seed] for seed in grades])
        yield grades, f1s, right, _Ratios.mean_of(f1s.mean(axis=0))


def _read_tags(folder: Path) -> Outputs:
    sentences, predictions = read_tags(folder)
    pairs = zip(sentences, predictions, strict=True)
    tags: dict[Key, tuple[Tags, Tags]] = {s.example.key: (s.tags or (), list(map(str, ours))) for s, ours in pairs}
    return [sentence.example for sentence in sentences], {}, tags


def _mark_tags(examples: Sequence[Example], rows: list[list[Any]]) -> Iterator[Marks]:
    """Entity F1 is no mean over sentences, so each seed has a single F1."""
    for results in rows:
        found, total = np.array([[tally(*pair) for pair in result.tags] for result in results]).transpose(2, 0, 1)
        f1s = ratio(found.sum(axis=1, keepdims=True), total.sum(axis=1, keepdims=True))
        yield [], f1s, found == total, _Ratios(100 * found / len(results), total)


TASKS = {
    "qa": Task("question", "passage", lambda example: example.context, True, _read_answers, _mark_answers),
    "ner": Task("sentence", "sentence", lambda example: example.id, False, _read_tags, _mark_tags),
}
