"""Whether an idea helps: its gain, with a 95% interval that covers the luck of both the seeds and the passages.

A bootstrap over passages takes the trained models as given, so it finds a gain wherever one side had luckier seeds.
Here the difference on a passage at a seed is the sum of four parts: the idea's gain, a part that belongs to the seed,
one that belongs to the passage, and noise. Their variances are estimated as in a two-way analysis of variance.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from robustqa.results.intervals import FEWEST_IN_ALL, FEWEST_IN_EACH, Interval


def gain_over_seeds(differences: np.ndarray, places: Sequence[tuple[str, Hashable]]) -> Interval:
    """The mean of `differences`, shaped [seeds, questions]. `places` holds each question's dataset and passage.

    One seed says nothing about the others, so its interval covers only the passages.
    """
    from scipy.stats import t  # here, as it takes a second to import

    seeds, mean = len(differences), float(differences.mean())
    datasets = np.array([dataset for dataset, _ in places])
    parts = [_passage_shares(differences, places, datasets == name) for name in np.unique(datasets)]
    sizes = [part.shape[1] for part in parts]
    if sum(sizes) < FEWEST_IN_ALL or min(sizes) < FEWEST_IN_EACH:
        return Interval(mean, math.nan, math.nan)
    shares = np.hstack(parts)

    variance = by_passages = (shares.mean(axis=0) ** 2).sum()
    unsureness = by_passages**2 / (sum(sizes) - len(sizes))  # half the variance of that estimate
    if seeds > 1:
        by_seeds = differences.mean(axis=1).var(ddof=1) / seeds
        noise = shares.var(axis=0, ddof=1).sum() / seeds  # both estimates hold it, and it must count only once
        variance += max(0.0, by_seeds - noise)
        unsureness += by_seeds**2 / (seeds - 1)
    # These are Satterthwaite's degrees of freedom: few where the seeds disagree, and many where the passages decide.
    freedom = max(variance**2 / unsureness, seeds - 1) if unsureness else math.inf
    margin = float(t.ppf(0.975, freedom)) * math.sqrt(variance)
    return Interval(mean, mean - margin, mean + margin)


def _passage_shares(differences: np.ndarray, places: Sequence[Hashable], chosen: np.ndarray) -> np.ndarray:
    """How far each passage of one dataset pulls each seed's overall mean from the dataset's, as [seeds, passages]."""
    numbers: dict[Hashable, int] = {}
    passages = [numbers.setdefault(places[at], len(numbers)) for at in np.flatnonzero(chosen)]
    centred = differences[:, chosen] - differences[:, chosen].mean(axis=1, keepdims=True)
    sums = np.array([np.bincount(passages, row) for row in centred])
    return sums / len(places) * math.sqrt(len(numbers) / max(len(numbers) - 1, 1))  # centring took one passage's worth


def verdict(gain: Interval) -> str:
    if not gain.known:
        return "too few passages to tell"
    if gain.low > 0:
        return "helps"
    if gain.high < 0:
        return "hurts"
    if gain.low == gain.high:
        return "changes no score"
    return f"too small to tell: under {math.ceil(max(gain.high, -gain.low))} F1"
