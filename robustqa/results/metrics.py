"""SQuAD's exact match and F1, as the course's scorer computes them."""

import logging
import re
import string
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from robustqa.data.records import Example

log = logging.getLogger(__name__)

# ASCII only, as in the leaderboard's scorer: a curly quote stays part of its word.
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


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


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _overlap(predicted: list[str], gold: list[str]) -> float:
    if not predicted or not gold:
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))


def f1(prediction: str, golds: Sequence[str]) -> float:
    """Word overlap with the closest gold answer, from 0 to 1. With no golds, only an empty answer is right."""
    if not golds:
        return float(prediction == "")
    predicted = _words(prediction)
    return max(_overlap(predicted, _words(gold)) for gold in golds)


def exact_match(prediction: str, golds: Sequence[str]) -> float:
    """1 if a gold answer has the same words, apart from case, punctuation and articles; otherwise 0."""
    if not golds:
        return float(prediction == "")
    return float(_words(prediction) in map(_words, golds))


def score(examples: Sequence[Example], answers: Mapping[tuple[str, str], str]) -> Scores | None:
    """Score `answers`, keyed by `Example.key`. A missing answer scores 0. None if no question is labelled."""
    datasets: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for example in examples:
        if example.answers is None:
            continue
        answer, golds = answers.get(example.key), [gold.text for gold in example.answers]
        marks = (0.0, 0.0) if answer is None else (f1(answer, golds), exact_match(answer, golds))
        datasets[example.dataset].append(marks)
    if not datasets:
        return None
    overall = _mean([marks for dataset in datasets.values() for marks in dataset])
    return Scores(overall, {name: _mean(dataset) for name, dataset in datasets.items()})


def _mean(marks: Sequence[tuple[float, float]]) -> Score:
    f1s, ems = zip(*marks, strict=True)
    return Score(100 * fmean(f1s), 100 * fmean(ems), len(marks))


def log_scores(scores: Scores) -> None:
    """Log a line for each dataset, then the course's one `Eval` line, which students' own scripts search for."""
    width = max(map(len, scores.datasets), default=0)
    for name, result in scores.datasets.items():
        questions = f"{result.count:,} question{'' if result.count == 1 else 's'}"
        log.info("  %-*s  F1 %6.2f  EM %6.2f  (%s)", width, name, result.f1, result.em, questions)
    log.info("Eval %s", scores.overall)
