"""What the one loop needs to know: a task says what to learn, and the settings how."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.plugins import class_of, load_plugin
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


Validate = Callable[[PreTrainedModel], Validation]


@dataclass(frozen=True)
class Task:
    rows: Callable[[int], np.ndarray]  # the rows that an epoch trains on
    lengths: np.ndarray  # of each row, in tokens
    collate: Callable[[np.ndarray, int], Batch]  # some rows, at a step
    loss: Loss
    validate: Validate
    weights: np.ndarray | None = None  # how many terms each row adds to the loss's mean, if not one
    dataset: np.ndarray | None = None  # the number of each row's dataset, if the task has several
    loss_tag: str = "train/NLL"
    in_order: bool = False  # an epoch's rows come shuffled already, in an order that matters

    def shuffled_rows(self, epoch: int, seed: int) -> np.ndarray:
        """An epoch's rows in the order of training. It depends on the seed alone, never on the hardware."""
        rows = self.rows(epoch)
        return rows if self.in_order else np.random.default_rng([seed, epoch]).permutation(rows)

    @property
    def has_own_loss(self) -> bool:
        return is_plugin(self.loss)


def is_plugin(thing: object) -> bool:
    """Whether this comes from a file of the user's, and not from the package or the script that is running."""
    return getattr(thing, "__module__", "").partition(".")[0] not in ("robustqa", "__main__")


def with_own_loss(task: Task, reference: str, model: PreTrainedModel, seed: int) -> Task:
    """Put a user's `(model, batch) -> scalar` in place of the task's. A class is first called with the model."""
    found = load_plugin(reference)
    torch.manual_seed(seed)
    return replace(task, loss=found(model) if class_of(found) else found)
