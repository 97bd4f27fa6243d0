"""Reptile over the domains: take a few ordinary steps on one domain, and keep only a part of the way they went.

--learner "examples/reptile.py:Reptile(inner_steps=3, keep=0.5)"
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import robustqa as rq


@dataclass
class Reptile(rq.Learner):
    inner_steps: int = 3
    keep: float = 0.5  # the paper's epsilon

    def epoch(self, number: int) -> list[np.ndarray]:
        """Each step gets rows of one dataset, enough for its inner steps."""
        rng = np.random.default_rng([self.settings.seed, number])
        rows, size = self.task.rows(number), self.inner_steps * self.settings.batch_size
        rows = rows if self.task.in_order else rng.permutation(rows)
        assert self.task.dataset is not None
        datasets = self.task.dataset[rows]
        domains = [rows[datasets == dataset] for dataset in np.unique(datasets)]
        steps = [domain[low : low + size] for domain in domains for low in range(0, len(domain), size)]
        if self.task.in_order:  # crops come shuffled already, and must go on growing as the training goes on
            return sorted(steps, key=min)
        return [steps[index] for index in rng.permutation(len(steps))]

    def step(self, rows: np.ndarray, number: int, lr: float) -> Tensor:
        start = [parameter.detach().clone() for parameter in self.parameters]
        losses = []
        for low in range(0, len(rows), self.settings.batch_size):
            losses.append(self.compute_gradients(rows[low : low + self.settings.batch_size], number))
            self.update(lr)
        with torch.no_grad():
            for parameter, before in zip(self.parameters, start, strict=True):
                parameter.lerp_(before, 1 - self.keep)
        return torch.stack(losses).mean()
