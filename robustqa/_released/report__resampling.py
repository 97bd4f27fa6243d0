from collections.abc import Mapping, Sequence

import numpy as np

from robustqa.data.records import Example
from robustqa.results.intervals import RESAMPLES, Estimates, Interval, _bootstrap, _Ratios


def estimates(values: np.ndarray, examples: Sequence[Example], weights: Mapping[str, float] | None) -> list[Estimates]:
    shares = {example.dataset: weights[example.dataset] for example in examples} if weights else None
    places = [(example.dataset, example.context) for example in examples]
    return _bootstrap([_Ratios.mean_of(row) for row in values], places, shares, withhold=False)


def intervals(means: np.ndarray) -> list[Interval]:
    return [Interval(float(row[0]), *np.percentile(row[1:], [2.5, 97.5]).tolist()) for row in means]
