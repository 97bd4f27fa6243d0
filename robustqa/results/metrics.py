"""SQuAD's exact match and F1, as the course's scorer computes them, or MLQA's where a language is given."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from robustqa.data.records import Example
from robustqa.results.languages import words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Score:
    """Mean F1 and exact match, in percent, over `count` labelled questions."""

    f1: float
    em: float
    count: int

    def __str__(self) -> str:
        return f"F1: {self.f1:05.2f}, EM: {self.em:05.2f}"


@dataclass(frozen=True)
class Scores:
    """`overall` is the mean over questions, so a larger dataset weighs more."""

    overall: Score
    datasets: dict[str, Score]


def _overlap(predicted: list[str], gold: list[str]) -> float:
    if not predicted or not gold:
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))


def f1(prediction: str, golds: Sequence[str], language: str | None = None) -> float:
    """Word overlap with the closest gold answer, from 0 to 1. With no golds, only an empty answer is right."""
    if not golds:
        return float(prediction == "")
    predicted = words(prediction, language)
    return max(_overlap(predicted, words(gold, language)) for gold in golds)


def exact_match(prediction: str, golds: Sequence[str], language: str | None = None) -> float:
    """1 if a gold answer has the same words, apart from case, punctuation and articles; otherwise 0."""
    if not golds:
        return float(prediction == "")
    return float(words(prediction, language) in (words(gold, language) for gold in golds))


def marks(example: Example, answer: str) -> tuple[float, float]:
    """F1 and exact match, from 0 to 1."""
    golds = [gold.text for gold in example.answers or ()]
    return f1(answer, golds, example.language), exact_match(answer, golds, example.language)


def score(examples: Sequence[Example], answers: Mapping[tuple[str, str], str]) -> Scores | None:
    """Score `answers`, keyed by `Example.key`. A missing answer scores 0. None if no question is labelled."""
    datasets: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for example in examples:
        if example.answers is None:
            continue
        answer = answers.get(example.key)
        datasets[example.dataset].append((0.0, 0.0) if answer is None else marks(example, answer))
    if not datasets:
        return None
    overall = _mean([pair for dataset in datasets.values() for pair in dataset])
    return Scores(overall, {name: _mean(dataset) for name, dataset in datasets.items()})


def _mean(pairs: Sequence[tuple[float, float]]) -> Score:
    f1s, ems = zip(*pairs, strict=True)
    return Score(100 * fmean(f1s), 100 * fmean(ems), len(pairs))


def log_scores(scores: Scores, unit: str = "question") -> None:
    """Log a line for each dataset, then the course's one `Eval` line, which students' own scripts search for."""
    width = max(map(len, scores.datasets), default=0)
    for name, result in scores.datasets.items():
        questions = f"{result.count:,} {unit}{'' if result.count == 1 else 's'}"
        log.info("  %-*s  F1 %6.2f  EM %6.2f  (%s)", width, name, result.f1, result.em, questions)
    log.info("Eval %s", scores.overall)
