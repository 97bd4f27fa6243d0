"""Perturbation consistency learning (Su et al., 2023): a prediction should survive noise on the features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustqa.data.batches import Batch
from robustqa.models.forward import encode
from robustqa.models.kernels import dropout
from robustqa.tta.adapted_model import AdaptedModel, entropy, soft_cross_entropy


def consistency(clean: Tensor, perturbed: Tensor, loss: str = "paper") -> Tensor:
    """The paper's KL(p' || p), or the CE(p, p') that its authors' code minimises. Neither side is detached."""
    if loss == "paper":
        return (soft_cross_entropy(clean, target=perturbed) - entropy(perturbed)).mean()
    return soft_cross_entropy(perturbed, target=clean).mean()


@dataclass
class PCL:
    subject: AdaptedModel
    dropout: float = 0.3
    noise: float = 1.0  # the standard deviation
    loss: str = "paper"

    def __call__(self, batch: Batch) -> Tensor:
        subject = self.subject
        states = encode(subject.model, batch)
        clean, perturbed = subject.head(states, batch), subject.head(self.perturb(states), batch)
        subject.descend(consistency(subject.counted(clean, batch), subject.counted(perturbed, batch), self.loss))
        return clean.detach()

    def perturb(self, states: Tensor) -> Tensor:
        return dropout(states, self.dropout).add(torch.randn_like(states), alpha=self.noise)
