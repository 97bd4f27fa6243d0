"""Notice without labels that adaptation has gone wrong: numbers that are not finite, weights or answers far off."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

PROBE_EVERY = 32  # batches; each probe costs a forward pass of the source model
EVIDENCE = 8  # the fewest compared predictions to judge by
MOST_DRIFT = 1.0
LEAST_AGREEMENT = 0.25  # adaptation that helps changes a small share of the answers, and a collapse nearly all


def is_probe(position: int, batches: int) -> bool:
    """Early in the stream, now and then, and at its end."""
    return position % PROBE_EVERY == 1 or position == batches - 1


def finite(*values: Tensor) -> bool:
    return bool(torch.stack([value.isfinite().all() for value in values]).all())


@torch.no_grad()
def drift(adapted: nn.Module, source: nn.Module) -> float:
    """How far the trainable weights have moved, as a share of their length at the start."""
    pairs = [pair for pair in zip(adapted.parameters(), source.parameters(), strict=True) if pair[0].requires_grad]
    squares = torch.stack(
        [torch.stack([(now - before).square().sum(), before.square().sum()]) for now, before in pairs]
    )
    moved, length = squares.sum(0).sqrt().tolist()
    return moved / length


@dataclass
class Agreement:
    """How often the adapted model and its source say the same, where either says anything."""

    same: int = 0
    compared: int = 0

    def add(self, adapted: Tensor, source: Tensor, null_class: Tensor | int) -> None:
        ours, theirs = adapted.argmax(-1), source.argmax(-1)
        said = (ours != null_class) | (theirs != null_class)
        self.same += int((said & (ours == theirs)).sum())
        self.compared += int(said.sum())

    @property
    def share(self) -> float:
        return self.same / self.compared if self.compared else 1.0
