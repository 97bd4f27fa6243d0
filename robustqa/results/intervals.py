"""95% intervals for scores and gains, by the percentile bootstrap over passages.

Questions about one passage tend to be right or wrong together, so resampling single questions would give intervals
that are too narrow.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 10_000
# Resampling n passages sees only (n - 1) / n of their variance: none of it for one passage, and half for two.
# Datasets are resampled apart, so each needs some passages, however many the others have.
FEWEST_IN_ALL, FEWEST_IN_EACH = 10, 3
_DRAWS_AT_ONCE = 2**20  # bounds the memory, however many passages there are


@dataclass(frozen=True)
class Interval:
    """The observed mean and its 95% interval, in the units of the values."""

    mean: float
    low: float  # NaN, like `high`, where there were too few passages for an interval
    high: float

    @property
    def known(self) -> bool:
        return not math.isnan(self.low)


@dataclass(frozen=True)
class Estimates:
    """One system's mean, with its interval, over each part of the questions."""

    overall: Interval
    datasets: dict[str, Interval]
    weighted: Interval | None


@dataclass(frozen=True)
class Ratios:
    """A score that adds up ratios of sums over the questions. Both arrays are shaped (ratios, questions).

    A mean is one ratio, with ones below. Entity F1 has entities below, so it needs a ratio for each seed.
    """

    above: np.ndarray
    below: np.ndarray

    @classmethod
    def mean_of(cls, values: np.ndarray) -> "Ratios":
        return cls(values[None], np.ones((1, len(values))))

    def __sub__(self, other: "Ratios") -> "Ratios":
        if np.array_equal(self.below, other.below):
            return Ratios(self.above - other.above, self.below)
        return Ratios(np.vstack([self.above, -other.above]), np.vstack([self.below, other.below]))


def interval(values: ArrayLike, passages: Sequence[Hashable]) -> Interval:
    """The mean of one value per question. It gives ends for any number of passages, though they mean little for few."""
    places = [("", passage) for passage in passages]
    return bootstrap([Ratios.mean_of(np.asarray(values, np.float64))], places, withhold=False)[0].overall


def bootstrap(
    scores: Sequence[Ratios],
    places: Sequence[tuple[str, Hashable]],
    weights: Mapping[str, float] | None = None,  # of the strata, on any scale, for a weighted mean of their means
    withhold: bool = True,  # the ends that would come from too few passages
) -> list[Estimates]:
    """Many scores at once, because they can share the draws. `places` holds each question's stratum and passage."""
    strata: dict[str, dict[Hashable, list[int]]] = {name: {} for name in sorted({name for name, _ in places})}
    for number, (name, passage) in zip(range(scores[0].above.shape[1]), places, strict=True):
        strata[name].setdefault(passage, []).append(number)

    def summary(values: np.ndarray, *names: str) -> Interval:
        sizes = [len(strata[name]) for name in names]
        if withhold and (sum(sizes) < FEWEST_IN_ALL or min(sizes) < FEWEST_IN_EACH):
            return Interval(float(values[0]), math.nan, math.nan)
        return Interval(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())

    def value(sums: np.ndarray) -> np.ndarray:
        above, below = np.split(sums, 2)
        return (above / np.maximum(below, 1)).sum(axis=0)  # with no entity to count, F1 is 0

    rng, found = np.random.default_rng(0), []
    shares = None if weights is None else [weights[name] for name in strata]
    for sums in zip(*(_resample(scores, part.values(), rng) for part in strata.values()), strict=True):
        means = [value(stratum) for stratum in sums]
        datasets = {name: summary(mean, name) for name, mean in zip(strata, means, strict=True)}
        weighted = None if shares is None else summary(np.average(means, axis=0, weights=shares), *strata)
        found.append(Estimates(summary(value(np.sum(sums, axis=0)), *strata), datasets, weighted))
    return found


def _resample(scores: Sequence[Ratios], passages: Collection[list[int]], rng: np.random.Generator) -> list[np.ndarray]:
    """Each score's sums, above and then below, shaped (2 * ratios, 1 + RESAMPLES). Column 0 is the data as observed."""
    each = []
    for score in scores:
        rows = [*score.above.tolist(), *score.below.tolist()]
        # Sorted, so that the order of the questions does not change the draws.
        each.append(sorted([sum(sorted(row[at] for at in passage)) for row in rows] for passage in passages))
    totals, size = np.hstack(each).T, len(passages)
    columns = [totals.sum(axis=1, keepdims=True)]
    step = max(1, _DRAWS_AT_ONCE // size)
    for done in range(0, RESAMPLES, step):
        drawn = rng.integers(size, size=(min(step, RESAMPLES - done), size))
        times = np.array([np.bincount(draw, minlength=size) for draw in drawn], np.float64)
        columns.append(totals @ times.T)
    return np.split(np.hstack(columns), np.cumsum([2 * len(score.above) for score in scores[:-1]], dtype=int))
