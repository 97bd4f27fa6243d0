"""What the one loop needs to know: a task says what to learn, and the settings how."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, get_scheduler

from robustqa.data.batches import Batch
from robustqa.plugins import _class_of, load_plugin
from robustqa.results.metrics import Scores

# The mean over a batch's rows, or named terms that add up to it. If it is a torch module, its parameters train too.
Loss = Callable[[PreTrainedModel, Batch], Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class Validation:
    score: float  # the checkpoint with the highest is kept
    scalars: dict[str, float]  # by TensorBoard tag; the first is the headline
    keep: Callable[[Path], None]  # writes the model, as it is now, into this run folder
    texts: dict[str, str] = field(default_factory=dict)
    scores: Scores | None = None  # for the tags that all systems share


@dataclass(frozen=True)
class Task:
    rows: Callable[[int], np.ndarray]  # the rows that an epoch trains on
    lengths: np.ndarray  # of each row, in tokens
    collate: Callable[[np.ndarray, int], Batch]  # some rows, at a step
    loss: Loss
    validate: Callable[[PreTrainedModel], Validation]
    headline: str  # the tag of the validation's first scalar
    weights: np.ndarray | None = None  # how many terms each row adds to the loss's mean, if not one
    dataset: np.ndarray | None = None  # the number of each row's dataset, if the task has several
    loss_tag: str = "train/NLL"

    @property
    def has_own_loss(self) -> bool:
        return not getattr(self.loss, "__module__", "").startswith("robustqa.")


def with_own_loss(task: Task, reference: str, model: PreTrainedModel, seed: int) -> Task:
    """Put a user's `(model, batch) -> scalar` in place of the task's. A class is first called with the model."""
    found = load_plugin(reference)
    torch.manual_seed(seed)
    return replace(task, loss=found(model) if _class_of(found) else found)


@dataclass(frozen=True)
class TrainSettings:
    batch_size: int = 16
    accumulation: int = 1
    num_epochs: int = 3
    max_steps: int | None = None
    lr: float = 3e-5
    warmup: float = 0.0  # the share of the steps
    decay: str = "constant"
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    eval_every: int = 5000
    epoch_eval: bool = True
    patience: int | None = None
    seed: int = 42

    def rate(self, step: int, total: int) -> float:
        """The learning rate of a step, counted from 0."""
        rising = round(self.warmup * total)
        name = "constant_with_warmup" if self.decay == "constant" else self.decay
        # A schedule belongs to an optimiser. With one of its own, it has no state to resume.
        schedule = get_scheduler(name, torch.optim.SGD([torch.zeros(0)]), rising, max(total, rising + 1))
        # The library's warm-up would waste its first step on a rate of 0, so it is read one step ahead.
        return self.lr * schedule.lr_lambdas[0](step + 1 if step < rising else step)

    def batches(self, task: Task) -> Iterator[tuple[np.ndarray, bool]]:
        """Each step's rows, and whether it ends an epoch. They depend on the seed alone, never on the hardware."""
        return islice(self._all_batches(task), self.max_steps)

    def _all_batches(self, task: Task) -> Iterator[tuple[np.ndarray, bool]]:
        for number in range(self.num_epochs):
            epoch = self.epoch(task, number)
            yield from ((rows, at == len(epoch)) for at, rows in enumerate(epoch, 1))

    def epoch(self, task: Task, number: int) -> list[np.ndarray]:
        """The rows of each step in one epoch."""
        size = self.batch_size * self.accumulation
        rows = np.random.default_rng([self.seed, number]).permutation(task.rows(number))
        return [rows[low : low + size] for low in range(0, len(rows), size)]
