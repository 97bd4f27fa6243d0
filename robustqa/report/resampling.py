"""The bootstrap of `results.intervals` for many systems at once: the same draws, made once instead of once a system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robustqa.data.records import Example
from robustqa.report.systems import grouped
from robustqa.results.intervals import Interval

RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Estimates:
    """One system's mean, with its interval, over each part of the questions."""

    overall: Interval
    datasets: dict[str, Interval]
    weighted: Interval | None


def estimates(values: np.ndarray, examples: Sequence[Example], weights: Mapping[str, float] | None) -> list[Estimates]:
    """`values` is shaped (systems, questions)."""
    rng = np.random.default_rng(0)
    strata = dict(sorted(grouped(range(len(examples)), lambda index: examples[index].dataset).items()))
    passages = [list(grouped(part, lambda index: examples[index].context).values()) for part in strata.values()]
    sums, counts = np.stack([_resample(values, groups, rng) for groups in passages], axis=1)

    overall = intervals(sums.sum(axis=0) / counts.sum(axis=0))
    means = sums / counts
    datasets = dict(zip(strata, map(intervals, means), strict=True))
    weighted = intervals(np.average(means, axis=0, weights=[weights[name] for name in strata])) if weights else None
    return [
        Estimates(found, {name: column[at] for name, column in datasets.items()}, weighted[at] if weighted else None)
        for at, found in enumerate(overall)
    ]


def _resample(values: np.ndarray, passages: list[list[int]], rng: np.random.Generator) -> np.ndarray:
    """Sums and counts, shaped (2, systems, 1 + RESAMPLES). Column 0 is the data as observed."""
    size = len(passages)
    rows = [sorted((sum(sorted(row[at] for at in group)), len(group)) for group in passages) for row in values.tolist()]
    totals = np.ascontiguousarray(np.array(rows).transpose(2, 0, 1))
    columns = [totals.sum(axis=2, keepdims=True)]
    step = max(1, _DRAWS_AT_ONCE // size)
    for done in range(0, RESAMPLES, step):
        drawn = rng.integers(size, size=(min(step, RESAMPLES - done), size))
        times = np.bincount((drawn + size * np.arange(len(drawn))[:, None]).ravel(), minlength=drawn.size)
        columns.append(totals @ times.reshape(drawn.shape).T.astype(np.float64))
    return np.concatenate(columns, axis=2)


def intervals(means: np.ndarray) -> list[Interval]:
    lows, highs = np.percentile(means[:, 1:], [2.5, 97.5], axis=1)
    return [Interval(*map(float, numbers)) for numbers in zip(means[:, 0], lows, highs, strict=True)]
