"""Systems that answered the same questions, side by side. Every gain and every interval that is shown is made here."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from statistics import fmean, stdev
from typing import Any, NamedTuple, TypeVar

import numpy as np

from robustqa.catalogue.formats import Number
from robustqa.catalogue.results import Questions, Result
from robustqa.results.comparisons import held_out_from_all
from robustqa.results.intervals import Estimates, Ratios, bootstrap
from robustqa.results.job_records import TableRecord

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

MARKS = {"†": "public checkpoint", "‡": "transductive", "§": "collapsed"}


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True, eq=False)
class Points:
    """How a system did on each question, as the mean of its seeds."""

    f1: Ratios
    em: Ratios
    counted: np.ndarray  # for each question, whether it is held out from the training of every seed

    def __sub__(self, other: "Points") -> "Points":
        """The paired difference, on the questions that neither has trained on."""
        return Points(self.f1 - other.f1, self.em - other.em, self.counted & other.counted)

    def only(self, part: np.ndarray) -> "Points":
        return replace(self, counted=self.counted & part)


class Estimate(NamedTuple):
    f1: Estimates
    em: Estimates


def estimate(questions: Questions, points: Sequence[Points], weights: dict[str, int] | None = None) -> list[Estimate]:
    """The scores or gains with their intervals. Many at once are quicker, because they share the bootstrap's draws."""
    found: dict[Points, Estimate] = {}
    for group in grouped(points, lambda each: each.counted.tobytes()).values():
        counted = group[0].counted if group[0].counted.any() else ~group[0].counted
        places = list(compress(questions.places, counted))
        scores = [Ratios(s.above[:, counted], s.below[:, counted]) for each in group for s in (each.f1, each.em)]
        estimates = bootstrap(scores, places, weights if weights and {*weights} == {*dict(places)} else None)
        found |= dict(zip(group, map(Estimate, estimates[::2], estimates[1::2]), strict=True))
    return [found[each] for each in points]


@dataclass(frozen=True, eq=False)
class Row:
    """A system, with a result for each of its seeds."""

    label: str
    results: list[Result]
    cell: str = ""  # its label in the record of a pipeline or a sweep, which all its versions share
    axes: Mapping[str, Any] = field(default_factory=dict)  # its place in a grid
    remarks: Sequence[str] = ()  # what only its pipeline or sweep knows, such as an edit that it predates
    is_current: bool = False  # whether it is a row of a pipeline or a sweep, and no earlier version of one
    in_domain: "Row | None" = None  # the in-domain training that it is or descends from, if a sweep varies that

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def f1(self) -> float:
        """From the scores that the evaluations printed, and that TensorBoard has."""
        return fmean(result.score.f1 for result in self.results)

    @property
    def em(self) -> float:
        return fmean(result.score.em for result in self.results)

    @property
    def spread(self) -> float | None:
        """The standard deviation of F1 over the seeds."""
        return stdev(result.score.f1 for result in self.results) if len(self.results) > 1 else None

    @property
    def is_fair(self) -> bool:
        """A system that was trained on all of the questions has a score too, but no gain, and it is never the best."""
        return all(result.header.held_out or not result.header.trained_on for result in self.results)

    @property
    def marks(self) -> str:
        collapsed = any(result.header.notes.get("collapses") for result in self.results)
        return "".join(
            compress(MARKS, (self.first.system.public_checkpoint, self.first.system.transductive, collapsed))
        )

    @property
    def title(self) -> str:
        return f"{self.label} {self.marks}".rstrip()

    @cached_property
    def points(self) -> Points:
        earned, possible, right = np.array([result.answers.points for result in self.results]).swapaxes(0, 1)
        # Entity F1 is no mean over sentences, but a ratio of sums for each seed.
        tagged = self.first.questions.tagged
        f1 = Ratios(earned / len(earned), possible) if tagged else Ratios.mean_of(earned.mean(axis=0))
        trained_on = set().union(*(result.answers.trained_on for result in self.results))
        counted = np.array([example.key not in trained_on for example in self.first.questions.examples])
        return Points(f1, Ratios.mean_of(100 * right.mean(axis=0)), counted)

    @cached_property
    def alone(self) -> Number:
        """Its F1 with an interval, outside any comparison."""
        return Number(self.f1, interval=estimate(self.first.questions, [self.points])[0].f1.overall)

    def gain_over(self, other: "Row") -> Number | None:
        if self is other or not (self.is_fair and other.is_fair) or self.first.setting != other.first.setting:
            return None
        gain = estimate(self.first.questions, [self.points - other.points])[0].f1.overall
        return Number(gain.mean, interval=gain, is_gain=True)

    def other_rules(self, other: "Row") -> list[str]:
        """How its way of answering differs from the other's, which alone can make a gain."""
        ours, theirs = self.first.decoding, other.first.decoding
        notes = [] if ours.abstains == theirs.abstains else ["abstains" if ours.abstains else "always answers"]
        return notes + [f"up to {ours.max_answer_length} tokens"] * (ours.max_answer_length != theirs.max_answer_length)


def ranked(rows: Sequence[Row]) -> list[Row]:
    """Best first, by F1 on the questions that none has trained on, as a pipeline chooses. Equals keep their order."""
    f1s = {row: row.f1 for row in rows}
    if any(result.header.held_out for row in rows for result in row.results):
        trained_on = (result.answers.trained_on for row in rows for result in row.results)
        common = held_out_from_all(rows[0].first.questions.examples, trained_on)
        f1s = {row: row.points.f1.above[:, common].mean() for row in rows}
    return sorted(rows, key=lambda row: (not row.is_fair, -round(f1s[row], 9)))


@dataclass(frozen=True, eq=False)
class Comparison:
    """The rows of one pipeline or sweep, or of none, on one set of questions and with one decoder."""

    rows: list[Row]
    baseline: Row
    record: TableRecord | None = None  # of the sweep, or of the pipeline, which has no title
    heading: str = ""  # the sweep's title, or the place of a pipeline below the save folder
    slug: str = ""  # starts the names of its files
    weights: dict[str, int] | None = None  # each dataset's size in the test set

    @property
    def first(self) -> Result:
        """Its questions, their split and the decoder are those of every row."""
        return self.baseline.first

    @property
    def questions(self) -> Questions:
        return self.first.questions

    @property
    def is_sweep(self) -> bool:
        return bool(self.record and self.record.title)

    @property
    def title(self) -> str:
        split = str(self.first.split)
        start = f"{self.heading}, on {split}" if self.heading else split[0].upper() + split[1:]
        return f"{start}: {self.first.about_questions}"

    @cached_property
    def estimates(self) -> dict[Row, tuple[Estimate, Estimate | None]]:
        """Each row's scores, and its gains if it has any."""
        base = self.baseline
        others = [row for row in self.rows if row is not base and row.is_fair and base.is_fair]
        points = [row.points for row in self.rows] + [row.points - base.points for row in others]
        found = estimate(self.questions, points, self.weights)
        gains = dict(zip(others, found[len(self.rows) :], strict=True))
        return {row: (scores, gains.get(row)) for row, scores in zip(self.rows, found, strict=False)}

    def f1(self, row: Row) -> Number:
        return Number(row.f1, interval=self.estimates[row][0].f1.overall)

    def gain(self, row: Row) -> Number | None:
        gains = self.estimates[row][1]
        return gains and Number(gains.f1.overall.mean, interval=gains.f1.overall, is_gain=True)

    def in_domain_gain(self, row: Row) -> Number | None:
        ours, theirs = row.in_domain, self.baseline.in_domain
        return ours.gain_over(theirs) if ours and theirs and row is not self.baseline else None

    def notes(self, row: Row) -> list[str]:
        """What a row's name and numbers do not say."""
        runs = [result.run for result in row.results if result.run]
        kept = " and ".join(dict.fromkeys(run.kept for run in runs)) if any(run.kept_early for run in runs) else ""
        caveats = dict.fromkeys(result.header.caveat for result in row.results)
        return [*filter(None, [*row.remarks, kept and f"kept {kept}", *row.other_rules(self.baseline), *caveats])]
