"""Tent (Wang et al., 2021): make predictions more confident."""

from dataclasses import dataclass

from torch import Tensor

from robustqa.data.batches import Batch
from robustqa.tta.adapted_model import AdaptedModel, entropy


@dataclass
class Tent:
    subject: AdaptedModel
    dropout: float = 0.0  # the PCL paper runs Tent at 0.1, for the prediction too

    def __post_init__(self) -> None:
        self.subject.use_dropout(self.dropout)

    def __call__(self, batch: Batch) -> Tensor:
        logits = self.subject.logits(batch)
        self.subject.descend(entropy(self.subject.counted(logits, batch)).mean())
        return logits.detach()
