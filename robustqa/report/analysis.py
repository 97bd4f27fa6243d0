"""Grade every answer of a comparison, and estimate each system's scores and its gain over the baseline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from statistics import stdev

import numpy as np

from robustqa.catalogue.paths import without_folders
from robustqa.catalogue.results import DEV, Questions, Result
from robustqa.ner.tagging import tally
from robustqa.report.grading import ABSTAINING_KINDS, KINDS, RIGHT, Grade, grade
from robustqa.report.systems import Comparison, Row, Trial, grouped, rows_named, with_baseline
from robustqa.results.comparisons import held_out_from_all
from robustqa.results.evaluation_files import Prediction
from robustqa.results.intervals import FEWEST_IN_ALL, FEWEST_IN_EACH, Estimates, Interval, Ratios, bootstrap

COURSE_TEST_SIZES = {"race": 419, "relation_extraction": 2693, "duorc": 1248}
CONFIDENCE_BINS = 10


@dataclass(frozen=True, eq=False)
class Marks:
    """How the seeds of one system did on each question."""

    grades: list[list[Grade]]  # by seed; a tagger has none
    right: np.ndarray  # shaped (seeds, questions)
    f1: Ratios
    em: Ratios
    counted: np.ndarray  # for each question, whether it is held out from the training of every seed

    def __sub__(self, other: "Marks") -> "Marks":
        """The paired difference, on the questions that neither has trained on."""
        return Marks([], self.right, self.f1 - other.f1, self.em - other.em, self.counted & other.counted)

    def only(self, part: np.ndarray) -> "Marks":
        return replace(self, counted=self.counted & part)


def marks_of(rows: Sequence[Sequence[Result]]) -> list[Marks]:
    """For each row of results, which all answer the same questions."""
    questions = rows[0][0].questions
    examples, known = questions.examples, dict[tuple[int, int, int], Grade]()  # systems mostly agree
    has_threshold = any(result.decoding.abstains for results in rows for result in results)
    abstaining = has_threshold or not all(example.answers for example in examples)

    def graded(at: int, answer: Prediction) -> Grade:
        if (key := (at, answer.start, answer.end)) not in known:
            known[key] = grade(examples[at], answer, abstaining)
        return known[key]

    found = []
    for results in rows:
        grades = [[graded(at, answer) for at, answer in enumerate(result.predictions)] for result in results]
        if questions.tagged:  # entity F1 is no mean over sentences, but a ratio of sums for each seed
            hits, total = np.array([[tally(*pair) for pair in result.tags] for result in results]).transpose(2, 0, 1)
            right, f1 = hits == total, Ratios(100 * hits / len(results), total)
        else:
            right = np.array([[each.kind == RIGHT for each in seed] for seed in grades])
            f1 = Ratios.mean_of(np.mean([[each.f1 for each in seed] for seed in grades], axis=0))
        trained_on = set().union(*(result.answers.trained_on for result in results))
        counted = np.array([example.key not in trained_on for example in examples])
        found.append(Marks(grades, right, f1, Ratios.mean_of(100 * right.mean(axis=0)), counted))
    return found


def estimate(
    questions: Questions, marks: Sequence[Marks], weights: dict[str, int] | None = None
) -> list[tuple[Estimates, Estimates]]:
    """The F1 and EM of each, or its gains, with intervals. The page and the model card get all theirs here."""
    found: dict[Marks, tuple[Estimates, Estimates]] = {}
    for group in grouped(marks, lambda each: each.counted.tobytes()).values():  # these can share the bootstrap's draws
        counted = group[0].counted if group[0].counted.any() else ~group[0].counted
        places = list(compress(questions.places, counted))
        scores = [Ratios(s.above[:, counted], s.below[:, counted]) for each in group for s in (each.f1, each.em)]
        estimates = bootstrap(scores, places, weights if weights and {*weights} == {*dict(places)} else None)
        found |= {each: (f1, em) for each, f1, em in zip(group, estimates[::2], estimates[1::2], strict=True)}
    return [found[each] for each in marks]


def f1_of(results: Sequence[Result]) -> Interval:
    """The mean F1 of some results on the same questions."""
    return estimate(results[0].questions, marks_of([results]))[0][0].overall


def lead_of(results: Sequence[Result], over: Sequence[Result]) -> Interval:
    ours, theirs = marks_of([results, over])
    return estimate(results[0].questions, [ours - theirs])[0][0].overall


@dataclass(frozen=True, eq=False)
class Scored:
    """A row with its scores. The arrays are shaped (seeds, questions), and the estimates are of the seeds' mean."""

    row: Row
    marks: Marks
    rank: tuple[bool, float]  # higher is better
    f1: Estimates
    em: Estimates
    f1_gain: Estimates
    em_gain: Estimates

    @property
    def grades(self) -> list[list[Grade]]:
        return self.marks.grades

    @property
    def right(self) -> np.ndarray:
        return self.marks.right

    @cached_property
    def f1s(self) -> np.ndarray:
        return np.array([[each.f1 for each in seed] for seed in self.grades])

    @property
    def confidence(self) -> np.ndarray:
        return np.array([[answer.probability for answer in trial.result.predictions] for trial in self.row.trials])

    @property
    def spread(self) -> float | None:
        """The standard deviation of F1 over the seeds."""
        return stdev(result.score.f1 for result in self.row.results) if len(self.row.trials) > 1 else None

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

    def has_gain(self, system: Scored) -> bool:
        """There is none if either side has trained on all the questions."""
        results = [*system.row.results, *self.baseline.row.results]
        return system is not self.baseline and all(result.is_fair for result in results)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of answer. Those about "no answer" appear only if some system has one."""
        rare = [kind for kind in ABSTAINING_KINDS if any(system.share(kind) for system in self.systems)]
        return (*KINDS, *rare)

    @property
    def highest(self) -> list[Scored]:
        top = max(system.rank for system in self.systems)
        return [system for system in self.systems if system.rank == top]

    @property
    def pair(self) -> list[Scored]:
        return list(dict.fromkeys([self.baseline, self.subject]))


def within_noise(gain: Interval) -> bool:
    return round(gain.low, 9) <= 0 <= round(gain.high, 9)


def interval_note(analysis: Analysis, shown: Sequence[Interval], explanation: str) -> str:
    """Explain the intervals that a table or a figure has, and say why it lacks the others."""
    sentences = [explanation] if any(each.known for each in shown) else []
    if not all(each.known for each in shown):
        sentences.append(
            f"Where no interval is given, there are too few {analysis.comparison.questions.passage}s, and any "
            f"difference may be noise. An interval needs {FEWEST_IN_ALL}, and {FEWEST_IN_EACH} in each dataset."
        )
    return " ".join(sentences)


def analyse(comparison: Comparison, found: Sequence[Comparison], baseline: str | None, subject: str | None) -> Analysis:
    comparison, reference = with_baseline(comparison, found, baseline)
    rows, questions = comparison.rows, comparison.questions
    marks, weights = marks_of([row.results for row in rows]), _test_sizes(questions, found)
    at = rows.index(reference)
    scores = estimate(questions, marks, weights)
    gains = estimate(questions, [each - marks[at] for each in marks], weights)
    ranks = _ranks(rows, marks)
    systems = [Scored(row, marks[n], ranks[n], *scores[n], *gains[n]) for n, row in enumerate(rows)]

    named = rows_named(rows, subject) if subject else []
    candidates = [s for s in systems if s.row in named] or [s for s in systems if s.row is not reference] or systems
    chosen = max(candidates, key=lambda system: system.rank)
    wanted = comparison.baseline if comparison.is_sweep and comparison.split.name == DEV else baseline
    remarks = []
    if wanted and not any(rows_named(rows, str(name)) for name in (wanted, baseline) if name):
        remarks.append(f"{without_folders(str(wanted))} has no result here, so {reference.label} stands in for it.")
    return Analysis(comparison, systems, systems[at], chosen, weights, remarks)


def _ranks(rows: Sequence[Row], marks: Sequence[Marks]) -> list[tuple[bool, float]]:
    """As a pipeline ranks: by F1 on the questions that none has trained on, and last those that trained on all."""
    trained_on = (result.answers.trained_on for row in rows for result in row.results)
    common = held_out_from_all(rows[0].results[0].questions.examples, trained_on)
    sums = [(each.f1.above[:, common].sum(axis=1), each.f1.below[:, common].sum(axis=1)) for each in marks]
    return [
        (all(result.is_fair for result in row.results), round(float((above / np.maximum(below, 1)).sum()), 9))
        for row, (above, below) in zip(rows, sums, strict=True)
    ]


def _test_sizes(questions: Questions, found: Sequence[Comparison]) -> dict[str, int] | None:
    """The course's sizes for the course's datasets. For others, those of an unlabelled set that was answered."""
    if questions.tagged:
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
