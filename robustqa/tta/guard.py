"""Notice without labels that adaptation has gone wrong: the numbers stop being finite, or the answers drift away."""

from dataclasses import dataclass

import torch
from torch import Tensor

PROBE_EVERY = 16  # batches; each probe costs a forward pass of the source model
EVIDENCE = 8  # the fewest compared predictions to judge by
LEAST_AGREEMENT = 0.25  # adaptation that helps changes a small share of the answers, and a collapse nearly all


def is_probe(position: int, batches: int) -> bool:
    """Early in the stream, now and then, and at its end."""
    return position % PROBE_EVERY == 2 or position == batches - 1


def finite(*values: Tensor) -> bool:
    return bool(torch.stack([value.isfinite().all() for value in values]).all())


@dataclass
class Agreement:
    """How often the adapted model and its source say the same, where either says anything."""

    same: int = 0
    compared: int = 0

    def add(self, adapted: Tensor, source: Tensor, null_class: int) -> None:
        ours, theirs = adapted.argmax(-1), source.argmax(-1)
        said = (ours != null_class) | (theirs != null_class)
        self.same += int((said & (ours == theirs)).sum())
        self.compared += int(said.sum())

    @property
    def share(self) -> float:
        return self.same / self.compared if self.compared else 1.0
