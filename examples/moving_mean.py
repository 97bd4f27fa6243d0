"""Score and save a moving mean of the weights, which smooths out the noise of the last steps.

--learner "examples/moving_mean.py:MovingMean(decay=0.99)"
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import robustqa as rq


@dataclass
class MovingMean(rq.Learner):
    decay: float = 0.99  # the share of itself that the mean keeps at each step

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, weight in enumerate(self.parameters):  # what is in `memory` resumes with the run
            self.memory.register_buffer(f"mean_{number}", weight.detach().clone())

    def step(self, rows: np.ndarray, number: int, lr: float) -> Tensor:
        loss = super().step(rows, number, lr)
        with torch.no_grad():
            for mean, weight in zip(self.memory.buffers(), self.parameters, strict=True):
                mean.lerp_(weight, 1 - self.decay)
        return loss

    def scored_weights(self) -> Iterable[Tensor]:
        return self.memory.buffers()
