"""SQuAD's exact match and F1, as the course's scorer computes them, or a language's own where it is given."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from robustqa.data.records import Example
from robustqa.results.languages import normalised, rules_name, words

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
    # These are there only if some questions have no answer.
    answerable: Score | None = None
    unanswerable: Score | None = None
    never_answering: Score | None = None
    rules: dict[str, str] | None = field(default=None, compare=False)  # whose rules scored each dataset of questions

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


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
    return float(normalised(prediction, language) in (normalised(gold, language) for gold in golds))


def marks(example: Example, answer: str) -> tuple[float, float]:
    """F1 and exact match, from 0 to 1."""
    golds = [gold.text for gold in example.answers or ()]
    return f1(answer, golds, example.language), exact_match(answer, golds, example.language)


def score(examples: Sequence[Example], answers: Mapping[tuple[str, str], str]) -> Scores | None:
    """Score `answers`, keyed by `Example.key`. A missing answer scores 0. None if no question is labelled."""
    labelled = [example for example in examples if example.answers is not None]
    if not labelled:
        return None
    datasets: dict[str, list[tuple[float, float]]] = defaultdict(list)
    answerable: list[tuple[float, float]] = []
    unanswerable: list[tuple[float, float]] = []
    for example in labelled:
        answer = answers.get(example.key)
        pair = (0.0, 0.0) if answer is None else marks(example, answer)
        datasets[example.dataset].append(pair)
        (answerable if example.answers else unanswerable).append(pair)
    overall, by_dataset = _mean(answerable + unanswerable), {name: _mean(pairs) for name, pairs in datasets.items()}
    rules = {example.dataset: rules_name(example.language) for example in labelled}
    if not unanswerable:
        return Scores(overall, by_dataset, rules=rules)
    never = _mean([marks(example, "") for example in labelled])
    return Scores(overall, by_dataset, _mean(answerable) if answerable else None, _mean(unanswerable), never, rules)


def _mean(pairs: Sequence[tuple[float, float]]) -> Score:
    f1s, ems = zip(*pairs, strict=True)
    return Score(100 * fmean(f1s), 100 * fmean(ems), len(pairs))


def log_scores(scores: Scores, unit: str = "question") -> None:
    """Log a line for each dataset, then the course's one `Eval` line, which students' own scripts search for."""
    parts = {
        "with an answer": scores.answerable,
        "with no answer": scores.unanswerable,
        "never answering": scores.never_answering,
    }
    rows = [*scores.datasets.items(), *((name, result) for name, result in parts.items() if result)]
    width = max((len(name) for name, _ in rows), default=0)
    for name, result in rows:
        questions = f"{result.count:,} {unit}{'' if result.count == 1 else 's'}"
        rules = f"  by {scores.rules[name]}" if scores.rules and name in scores.rules else ""
        log.info("  %-*s  F1 %6.2f  EM %6.2f  (%s)%s", width, name, result.f1, result.em, questions, rules)
    log.info("Eval %s", scores.overall)
