"""Grade every answer of a comparison, and estimate each system's scores and its gain over the baseline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustqa.report.folders import Questions, Result
from robustqa.report.grading import _ABSTAINING_KINDS, KINDS, Grade
from robustqa.report.systems import Comparison, Row, Trial, rows_named, wanted_by_sweep, with_baseline
from robustqa.results.intervals import _FEWEST_IN_ALL, _FEWEST_IN_EACH, Estimates, Interval, _bootstrap, _Ratios

COURSE_TEST_SIZES = {"race": 419, "relation_extraction": 2693, "duorc": 1248}
CONFIDENCE_BINS = 10


@dataclass(frozen=True, eq=False)
class Scored:
    """A row with its scores. The arrays are shaped (seeds, questions), and the estimates are of the seeds' mean."""

    row: Row
    grades: list[list[Grade]]
    f1s: np.ndarray
    right: np.ndarray
    f1: Estimates
    em: Estimates
    f1_gain: Estimates
    em_gain: Estimates

    @property
    def confidence(self) -> np.ndarray:
        return np.array([[answer.probability for answer in trial.result.predictions] for trial in self.row.trials])

    @property
    def spread(self) -> float | None:
        """The standard deviation of F1 over the seeds."""
        return float(self.f1s.mean(axis=1).std(ddof=1)) if len(self.f1s) > 1 else None

    def share(self, kind: str) -> float:
        return 100 * sum(grade.kind == kind for grades in self.grades for grade in grades) / self.f1s.size

    def name_of(self, trial: Trial) -> str:
        return f"{self.row.label}, seed {trial.seed}" if len(self.row.trials) > 1 else self.row.label


@dataclass(frozen=True)
class Analysis:
    comparison: Comparison
    systems: list[Scored]
    baseline: Scored
    subject: Scored  # the one whose errors are studied
    weights: dict[str, int] | None  # each dataset's size in the test set
    remarks: list[str]

    def best(self, most: int) -> list[Scored]:
        """As many systems as a figure can hold, in the table's order: the baseline, the subject and the best."""
        ranked = sorted(self.systems, key=lambda s: (s not in (self.baseline, self.subject), -s.f1.overall.mean))
        return [system for system in self.systems if system in ranked[:most]]

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of answer. Those about "no answer" appear only if some system has one."""
        rare = [kind for kind in _ABSTAINING_KINDS if any(system.share(kind) for system in self.systems)]
        return (*KINDS, *rare)

    @property
    def _highest(self) -> list[Scored]:
        top = max(system.f1.overall.mean for system in self.systems)
        return [system for system in self.systems if round(top - system.f1.overall.mean, 9) == 0]

    @property
    def pair(self) -> list[Scored]:
        return list(dict.fromkeys([self.baseline, self.subject]))


def within_noise(gain: Interval) -> bool:
    return round(gain.low, 9) <= 0 <= round(gain.high, 9)


def _interval_note(analysis: Analysis, shown: Sequence[Interval], explanation: str) -> str:
    """Explain the intervals that a table or a figure has, and say why it lacks the others."""
    sentences = [explanation] if any(each.known for each in shown) else []
    if not all(each.known for each in shown):
        sentences.append(
            f"Where no interval is given, there are too few {analysis.comparison.questions.task.passage}s, and any "
            f"difference may be noise. An interval needs {_FEWEST_IN_ALL}, and {_FEWEST_IN_EACH} in each dataset."
        )
    return " ".join(sentences)


def analyse(comparison: Comparison, found: Sequence[Comparison], baseline: str | None, subject: str | None) -> Analysis:
    comparison, reference = with_baseline(comparison, found, baseline)
    rows, questions = comparison.rows, comparison.questions
    marks = questions.task.mark(questions.examples, [[trial.result for trial in row.trials] for row in rows])
    grades, f1s, right, f1 = zip(*marks, strict=True)
    em = [_Ratios.mean_of(100 * seeds.mean(axis=0)) for seeds in right]
    at, weights = rows.index(reference), _test_sizes(questions, found)
    gains = [[score - scores[at] for score in scores] for scores in (f1, em)]
    columns = [_bootstrap(scores, questions.places, weights) for scores in (f1, em, *gains)]
    systems = [Scored(*parts) for parts in zip(rows, grades, f1s, right, *columns, strict=True)]

    named = rows_named(rows, subject) if subject else []
    candidates = [s for s in systems if s.row in named] or [s for s in systems if s.row is not reference] or systems
    chosen = max(candidates, key=lambda system: system.f1.overall.mean)
    remarks = missing_names(comparison, baseline, reference, (subject, chosen.row))
    return Analysis(comparison, systems, systems[at], chosen, weights, remarks)


def _f1_of(results: list[Result]) -> Interval:
    """The mean F1 of some results on the same questions."""
    questions = results[0].questions
    ((*_, f1),) = questions.task.mark(questions.examples, [results])
    return _bootstrap([f1], questions.places)[0].overall


def _lead_of(results: list[Result], over: list[Result]) -> Interval:
    questions = results[0].questions
    (*_, ours), (*_, theirs) = questions.task.mark(questions.examples, [results, over])
    return _bootstrap([ours - theirs], questions.places)[0].overall


def missing_names(
    comparison: Comparison, baseline: str | None, reference: Row, *more: tuple[str | None, Row]
) -> list[str]:
    """A remark for each name that the user gave, and for which another row had to be taken."""
    return [
        f"{name} has no result on these questions with this decoder, so {row.label} stands in for it."
        for name, row in ((baseline or wanted_by_sweep(comparison), reference), *more)
        if name and not rows_named(comparison.rows, name)
    ]


def _test_sizes(questions: Questions, found: Sequence[Comparison]) -> dict[str, int] | None:
    """The course's sizes for the course's datasets. For others, those of an unlabelled set that was answered."""
    if not questions.task.has_answers:
        return None
    unlabelled = [other.questions.examples for other in found if not other.questions.labelled]
    options = [COURSE_TEST_SIZES, *(Counter(example.dataset for example in examples) for examples in unlabelled)]
    return next((dict(sizes) for sizes in options if len(sizes) > 1 and set(sizes) == set(questions.datasets)), None)


def reliability(system: Scored) -> np.ndarray:
    """For each tenth of the confidence scale that holds answers: their mean confidence, share right, and number."""
    confidence, right = system.confidence.ravel(), system.right.ravel()
    bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    parts = [bins == index for index in np.unique(bins)]
    return np.array([(confidence[part].mean(), right[part].mean(), part.sum()) for part in parts]).T


def calibration_error(system: Scored) -> float:
    confidence, right, counts = reliability(system)
    return 100 * float(np.average(abs(confidence - right), weights=counts))


def auroc(system: Scored) -> float | None:
    """The chance that a right answer is given more confidence than a wrong one."""
    confidence = system.confidence
    right, wrong = confidence[system.right], np.sort(confidence[~system.right])
    if not right.size or not wrong.size:
        return None
    beaten = (np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")) / 2
    return float(beaten.mean() / wrong.size)
