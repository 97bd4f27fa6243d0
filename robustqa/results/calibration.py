"""Fit the threshold for abstaining, and a confidence, on labelled questions. Each fit is cross-validated by passage.

answering.json keeps the fits with the rest of how a model answers. It lies beside the weights, and goes where they go.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.results.decode import Prediction, Spans
from robustqa.results.evaluation_files import Decoding, Key, read_typed
from robustqa.results.metrics import marks
from robustqa.storage import digest, write_versioned

ANSWERING, ANSWERING_VERSION = "answering.json", 1
ACCURACY = 0.8  # a fit counts how many questions can be answered with it
FOLDS = 10
FEWEST_QUESTIONS, FEWEST_PASSAGES = 30, 2  # for any fit
FEWEST_OF_A_KIND = 3  # questions with an answer, and questions with none, for a threshold
BINS = 10  # of equal width, for the calibration error
RAW = np.array([1.0, 0.0, 1.0, 0.0])  # the weights under which the confidence is the raw probability


@dataclass(frozen=True)
class ThresholdFit:
    threshold: float  # the fitted one if it wins cross-validated, and otherwise 0
    questions: int
    f1: float  # of the fitted one on the questions that chose it, which is too high
    cross_validated_f1: float
    f1_at_zero: float
    never_answering_f1: float
    held_out: dict[str, float] = field(default_factory=dict)  # by a passage's digest, the threshold fitted without it

    def shifts(self, examples: Sequence[Example], decoding: Decoding) -> dict[Key, float]:
        """For each question whose passage helped to fit this decoding's threshold: what to add to undo that help."""
        if decoding.null_threshold != self.threshold or not self.held_out:
            return {}
        found = ((example.key, self.held_out.get(digest(example.context))) for example in examples)
        return {key: threshold - self.threshold for key, threshold in found if threshold is not None}

    def __str__(self) -> str:
        return (
            f"The threshold for abstaining is {self.threshold:.2f}. On {self.questions:,} questions, a fitted one "
            f"scores {self.cross_validated_f1:.2f} F1 cross-validated, a threshold of 0 scores {self.f1_at_zero:.2f}, "
            f"and never answering {self.never_answering_f1:.2f}."
        )


@dataclass(frozen=True)
class ConfidenceFit:
    weights: list[float]
    questions: int
    error: float  # the expected calibration error, cross-validated, from 0 to 1
    raw_error: float  # that of the raw probability
    answered: int  # how many of the questions can be answered at ACCURACY, cross-validated
    least: float | None  # the lowest confidence among those

    def __str__(self) -> str:
        cut = "" if self.least is None else f", by keeping those with a confidence of {self.least:.2f} or more"
        return (
            f"The confidence is the chance of an exact match, fitted on {self.questions:,} questions. Cross-validated, "
            f"its calibration error is {self.error:.1%} (the raw probability's is {self.raw_error:.1%}), and "
            f"{self.answered:,} of the questions can be answered at {ACCURACY:.0%} accuracy{cut}."
        )


@dataclass(frozen=True)
class Answering:
    decoding: Decoding = field(default_factory=Decoding)  # the fits hold for this one only
    windows: dict[str, int] = field(default_factory=dict)
    threshold_fit: ThresholdFit | None = None
    confidence: ConfidenceFit | None = None
    system: str | None = None  # in a folder of evaluations, which may come to hold another system: whose it is

    def save(self, folder: Path) -> None:
        write_versioned(folder / ANSWERING, ANSWERING_VERSION, asdict(self))


@dataclass(frozen=True)
class _Stored(Answering):
    decoding: Decoding = field()  # a file without it is damaged


def read_answering(path: Path) -> Answering:
    return Answering(**vars(read_typed(path, ANSWERING_VERSION, _Stored)))


def folds(examples: Sequence[Example]) -> np.ndarray:
    """Each question's fold. A dataset's passages are dealt out in turn, in an order that the file's does not change."""
    passages = sorted({(example.dataset, example.context) for example in examples})
    fold = {passage: number % FOLDS for number, passage in enumerate(passages)}
    return np.array([fold[example.dataset, example.context] for example in examples])


def are_enough(examples: Sequence[Example]) -> bool:
    return len(examples) >= FEWEST_QUESTIONS and len({example.context for example in examples}) >= FEWEST_PASSAGES


def best_threshold(gaps: np.ndarray, gains: np.ndarray) -> float:
    """The threshold with the most gain, and of equals the nearest to 0. A question gains if its gap exceeds it."""
    gaps, gains = gaps[np.isfinite(gaps)], gains[np.isfinite(gaps)]
    if not len(gaps):
        return 0.0
    steps = np.unique(gaps).astype(np.float64)
    candidates = np.concatenate([[0.0, steps[0] - 1, steps[-1] + 1], (steps[:-1] + steps[1:]) / 2])
    order = np.argsort(gaps)
    from_here_on = np.append(np.cumsum(gains[order][::-1])[::-1], 0.0)
    totals = from_here_on[np.searchsorted(gaps[order], candidates, side="right")]
    return float(min(candidates[np.isclose(totals, totals.max(), rtol=0)], key=abs))


def held_out_thresholds(examples: Sequence[Example], gaps: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For each question, the threshold that is fitted without its passage."""
    fold = folds(examples)
    return np.array([best_threshold(gaps[fold != number], gains[fold != number]) for number in range(FOLDS)])[fold]


def fit_threshold(examples: Sequence[Example], spans: Spans) -> ThresholdFit | None:
    """The threshold with the best F1, from `spans` that were decoded at a threshold of 0. None for too few questions.

    It has to beat 0 on passages that did not help to choose it. Otherwise it has fitted noise, and 0 stays.
    """
    unanswerable = sum(not example.answers for example in examples)
    if not are_enough(examples) or min(unanswerable, len(examples) - unanswerable) < FEWEST_OF_A_KIND:
        return None
    answers = replace(spans, null=None).answers(example.context for example in examples)
    answering = np.array([marks(example, found.text)[0] for example, found in zip(examples, answers, strict=True)])
    abstaining = np.array([marks(example, "")[0] for example in examples])
    gaps, gains = spans.null_scores - np.nan_to_num(spans.scores[:, 0], neginf=0.0), abstaining - answering

    def f1_at(threshold: float | np.ndarray) -> float:
        return 100 * float(np.where(gaps > threshold, abstaining, answering).mean())

    threshold, held_out = best_threshold(gaps, gains), held_out_thresholds(examples, gaps, gains)
    never_answering = 100 * float(abstaining.mean())
    fit = ThresholdFit(0.0, len(examples), f1_at(threshold), f1_at(held_out), f1_at(0.0), never_answering)
    if fit.cross_validated_f1 <= fit.f1_at_zero:
        return fit
    passages = (digest(example.context) for example in examples)
    return replace(fit, threshold=threshold, held_out=dict(zip(passages, held_out.tolist(), strict=True)))


def _features(answers: Sequence[Prediction]) -> np.ndarray:
    """Spans have a slope and an intercept on the log odds of their probability, and empty answers have their own."""
    from scipy.special import logit  # scipy is slow to import, and most scripts fit nothing

    odds = logit(np.clip([answer.probability for answer in answers], 1e-6, 1 - 1e-6))
    empty = np.array([not answer.text for answer in answers], np.float64)
    return np.column_stack([(1 - empty) * odds, 1 - empty, empty * odds, empty])


def _logistic_weights(features: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Platt scaling. A weak pull towards the raw probability decides what the questions leave open."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = features @ weights, weights - RAW
        value = (np.logaddexp(0, odds) - right * odds).sum() + 0.05 * pull @ pull
        return value, features.T @ (expit(odds) - right) + 0.1 * pull

    slopes_not_negative = [(0, None), (None, None)] * 2
    return minimize(loss, RAW, jac=True, bounds=slopes_not_negative).x


def _confidences(features: np.ndarray, weights: np.ndarray | list[float]) -> np.ndarray:
    from scipy.special import expit

    return expit(features @ weights)


def with_confidence(answers: Sequence[Prediction], fit: ConfidenceFit) -> list[Prediction]:
    found = _confidences(_features(answers), fit.weights).tolist()
    return [replace(answer, confidence=chance) for answer, chance in zip(answers, found, strict=True)]


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """How far the mean confidence is from the accuracy in each bin, averaged over the questions."""
    bins = np.minimum(confidences * BINS, BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right))


def answerable_at(accuracy: float, confidences: np.ndarray, right: np.ndarray) -> tuple[int, float | None]:
    """The most answers that a cut in the confidence keeps with this accuracy among them, and that cut."""
    order = np.argsort(-confidences)
    ranked, counts = confidences[order], np.arange(1, len(order) + 1)
    can_cut = np.append(ranked[:-1] > ranked[1:], True)  # no cut parts equal confidences
    enough = counts[can_cut & (np.cumsum(right[order]) >= accuracy * counts - 1e-9)]
    return (int(enough[-1]), float(ranked[enough[-1] - 1])) if len(enough) else (0, None)


def fit_confidence(examples: Sequence[Example], answers: Sequence[Prediction]) -> ConfidenceFit | None:
    """The chance that an answer is an exact match, from its probability. None for too few questions."""
    if not are_enough(examples):
        return None
    right = np.array([marks(example, answer.text)[1] for example, answer in zip(examples, answers, strict=True)])
    features, fold, held_out = _features(answers), folds(examples), np.zeros(len(examples))
    for number in np.unique(fold):
        weights = _logistic_weights(features[fold != number], right[fold != number])
        held_out[fold == number] = _confidences(features[fold == number], weights)
    answered, least = answerable_at(ACCURACY, held_out, right)
    return ConfidenceFit(
        _logistic_weights(features, right).tolist(),
        len(examples),
        error=calibration_error(held_out, right),
        raw_error=calibration_error(np.array([answer.probability for answer in answers]), right),
        answered=answered,
        least=least,
    )
