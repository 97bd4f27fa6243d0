"""Short pieces of passages to train on. Most of a passage teaches little, but costs as much as the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustqa.data.windows import Windows

MARGIN = 4  # the passage tokens that a crop keeps on each side of the answer, where it has room for them


def crop_sizes(sizes: Sequence[int], count: int) -> np.ndarray:
    """The size of each of `count` crops. The `sizes` follow each other, and each gets an equal share."""
    return np.array(sizes)[np.arange(count) * len(sizes) // count]


def crop_windows(
    windows: Windows, answers: np.ndarray, examples: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> Windows:
    """One window for each of the `examples`, with `sizes` passage tokens, that holds its answer at a random place.

    `answers` has the first and last token of every example's answer, or -1 twice. A question without an answer gets
    a crop from anywhere in its passage. A crop is never longer than the example's usual windows.
    """
    passage = windows.passage[examples]
    low, high = windows.passages.bounds[passage], windows.passages.bounds[passage + 1]
    start, end = answers[examples].T
    answer_size = end - start + 1
    largest = windows.size[np.searchsorted(windows.example, examples)]  # an example's first window is full
    size = np.minimum(np.maximum(sizes, answer_size), largest)

    margin = np.minimum(MARGIN, (size - answer_size) // 2)
    earliest = np.where(start < 0, low, end + 1 + margin - size)
    latest = np.where(start < 0, high - size, start - margin)
    first = np.clip(rng.integers(earliest, latest + 1), low, high - size)
    return replace(windows, example=examples, first=first, size=size)


def position_gaps(windows: Windows, share: float, max_length: int, rng: np.random.Generator) -> np.ndarray:
    """How far each window's passage is moved away from its question, so that short rows train the far positions too."""
    gaps = rng.integers(max_length - windows.lengths + 1)
    return np.where(rng.random(len(windows)) < share, gaps, 0)
