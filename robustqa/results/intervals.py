"""95% intervals for a mean score, by the percentile bootstrap over passages.

Questions about one passage tend to be right or wrong together, so resampling single questions would give intervals
that are too narrow.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustqa.data.records import Example

_DRAWS_AT_ONCE = 2**20  # bounds the memory, however many passages there are


@dataclass(frozen=True)
class Interval:
    """The observed mean and its 95% interval, in the units of the values."""

    mean: float
    low: float
    high: float


def interval(
    values: ArrayLike,
    passages: Sequence[Hashable],
    strata: Sequence[str] | None = None,
    weights: Mapping[str, float] | None = None,
    *,
    resamples: int = 10_000,
    seed: int = 0,
) -> Interval:
    """The mean of one value per question, with its interval. `passages` holds each question's passage, or a key to it.

    To compare two systems, pass their differences question by question. `strata` names each question's dataset, and
    each is then resampled on its own. The mean is over all questions, unless `weights` gives each stratum's share (on
    any scale): then it is the weighted mean of the strata's means.
    """
    numbers = np.asarray(values, dtype=np.float64)
    if numbers.ndim != 1 or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError("an interval needs one finite value per question, and at least one question")
    if weights is not None and strata is None:
        raise ValueError("weights need strata")
    groups: dict[str, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    names = [""] * numbers.size if strata is None else strata
    for number, passage, name in zip(numbers.tolist(), passages, names, strict=True):
        groups[name][passage].append(number)

    rng = np.random.default_rng(seed)
    order = sorted(groups)
    sums, counts = np.stack([_resample(list(groups[name].values()), resamples, rng) for name in order], axis=1)
    if weights is None:
        means = sums.sum(axis=0) / counts.sum(axis=0)
    else:
        means = np.average(sums / counts, axis=0, weights=_shares(order, weights))
    low, high = np.percentile(means[1:], [2.5, 97.5])
    return Interval(float(means[0]), float(low), float(high))


def paired_gain(after: ArrayLike, before: ArrayLike, examples: Sequence[Example]) -> str:
    """The mean difference between two systems' marks on these questions, with its interval, for a table."""
    passages, datasets = [example.context for example in examples], [example.dataset for example in examples]
    gain = interval(np.asarray(after) - np.asarray(before), passages, datasets)
    return f"{gain.mean:+.2f} ({gain.low:+.1f} to {gain.high:+.1f})"


def _resample(passages: list[list[float]], resamples: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """The sum and the count of the values, shaped (2, 1 + resamples). Column 0 is the data as observed."""
    # Sorted, so that the order of the questions does not change the draws.
    totals = np.array(sorted((sum(sorted(values)), len(values)) for values in passages)).T
    columns = [totals.sum(axis=1, keepdims=True)]
    step = max(1, _DRAWS_AT_ONCE // len(passages))
    for done in range(0, resamples, step):
        drawn = rng.integers(len(passages), size=(min(step, resamples - done), len(passages)))
        columns.append(totals.take(drawn, axis=1).sum(axis=2))
    return np.concatenate(columns, axis=1)


def _shares(strata: Sequence[str], weights: Mapping[str, float]) -> NDArray[np.float64]:
    if set(weights) != set(strata):
        raise ValueError(f"the weights are for {sorted(weights)}, but the strata are {list(strata)}")
    shares = np.array([weights[name] for name in strata], dtype=np.float64)
    if not np.isfinite(shares).all() or shares.min() < 0 or not shares.any():
        raise ValueError("weights must be finite and 0 or more, and one must be above 0")
    return shares
