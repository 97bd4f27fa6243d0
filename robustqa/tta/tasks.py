"""Questions as a stream of windows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from robustqa.data.batches import window_batch
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows
from robustqa.inference.logits import Logits, blank_logits
from robustqa.tta.stream import Samples


def window_samples(windows: Windows, examples: Sequence[Example]) -> tuple[Samples, Logits]:
    """The samples, and the logits that a stream over them fills."""
    logits = blank_logits(windows)
    dataset = np.array(dataset_numbers(examples), np.int64)[windows.example]
    return Samples(dataset, partial(window_batch, windows), logits.fill, logits.scores), logits
