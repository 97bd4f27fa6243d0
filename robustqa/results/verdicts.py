"""Whether an idea helps: its gain, with a 95% interval that covers the luck of both the seeds and the passages.

A bootstrap over passages takes the trained models as given, so it finds a gain wherever one side had luckier seeds.
Here the difference on a passage at a seed is the sum of four parts: the idea's gain, a part that belongs to the seed,
one that belongs to the passage, and noise. Their variances are estimated as in a two-way analysis of variance.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.results.evaluation_files import read_answers, read_trained_on
from robustqa.results.intervals import FEWEST_IN_ALL, FEWEST_IN_EACH, Interval
from robustqa.results.metrics import marks

F1s = dict[Example, float]  # by the whole question, because two files may use one id for different ones


def unseen_f1s(evaluations: Iterable[Path]) -> F1s:
    """One system's F1 on each labelled question of these evaluations that it has not trained on."""
    found = {}
    for folder in evaluations:
        seen = read_trained_on(folder)
        for example, answer in zip(*read_answers(folder), strict=True):
            if example.answers is not None and example.key not in seen:
                found[example] = 100 * marks(example, answer.text)[0]
    return found


@dataclass(frozen=True)
class PairedGain:
    questions: int
    f1: float
    gain: Interval

    def __str__(self) -> str:
        ends = f" ({self.gain.low:+.1f} to {self.gain.high:+.1f})" if self.gain.known else ""
        return f"{self.gain.mean:+.1f}{ends}"


def compare(ours: Sequence[F1s], base: Sequence[F1s]) -> PairedGain | None:
    """Each seed against the base's seed in the same place, on the questions that all have. None if there are none."""
    base = [*base] * len(ours) if len(base) == 1 else base  # a system without seeds serves them all
    pairs = list(zip(ours, base, strict=False))
    shared = [item for item in (ours[0] if pairs else ()) if all(item in f1s for pair in pairs for f1s in pair)]
    if not shared:
        return None
    after, before = np.array([[[f1s[item] for item in shared] for f1s in side] for side in zip(*pairs, strict=True)])
    gain = gain_over_seeds(after - before, [(item.dataset, item.context) for item in shared])
    return PairedGain(len(shared), float(after.mean()), gain)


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
        # Two seeds agree by chance too often for their agreement to be believed.
        unsureness += (by_seeds if seeds > 2 else max(by_seeds, noise)) ** 2 / (seeds - 1)
    # These are Satterthwaite's degrees of freedom: few where the seeds disagree, and many where the passages decide.
    freedom = max(variance**2 / unsureness, seeds - 1) if unsureness else math.inf
    margin = float(t.ppf(0.975, freedom)) * math.sqrt(variance)
    return Interval(mean, mean - margin, mean + margin)


def _passage_shares(differences: np.ndarray, places: Sequence[Hashable], chosen: np.ndarray) -> np.ndarray:
    """How far each passage of one dataset pulls each seed's overall mean from the dataset's, as [seeds, passages]."""
    numbers: dict[Hashable, int] = {}
    passages = [numbers.setdefault(place, len(numbers)) for place in compress(places, chosen)]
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
