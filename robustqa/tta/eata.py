"""EATA (Niu et al., 2022): Tent on confident samples alone, held near the weights that matter most."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from robustqa.data.batches import Batch
from robustqa.tta.adapted_model import AdaptedModel, entropy


def weighted_entropy(entropies: Tensor, threshold: float) -> Tensor:
    """The mean of e * exp(threshold - e), with no gradient through the weight."""
    return (entropies * torch.exp(threshold - entropies.detach())).mean()


def fisher_information(subject: AdaptedModel) -> list[Tensor]:
    """Each parameter's mean squared batch gradient, with the model's own answers as labels."""
    totals, batches = [torch.zeros_like(parameter) for parameter in subject.trainable], 0
    for batch in subject.calibration():
        logits = subject.counted(subject.logits(batch), batch)
        loss = cross_entropy(logits, logits.argmax(-1))
        gradients = torch.autograd.grad(loss, subject.trainable, materialize_grads=True)
        totals = [total + gradient**2 for total, gradient in zip(totals, gradients, strict=True)]
        batches += 1
    return [total / max(batches, 1) for total in totals]


@dataclass
class EATA:
    subject: AdaptedModel
    threshold: float = math.log(1000) / 2 - 1
    beta: float = 5e-4
    dropout: float | None = None  # the PCL paper runs EATA with it, as it does Tent

    def __post_init__(self) -> None:
        self.fisher = fisher_information(self.subject)
        self.source = [parameter.detach().clone() for parameter in self.subject.trainable]
        self.subject.use_dropout(self.dropout or 0.0)

    def __call__(self, batch: Batch) -> Tensor:
        logits = self.subject.logits(batch)
        entropies = entropy(self.subject.counted(logits, batch))
        kept = entropies < self.threshold
        self.subject.measures["kept"] = kept.float().mean()
        if kept.any():  # a step on nothing would still move the weights, by Adam's momentum
            self.subject.descend(weighted_entropy(entropies[kept], self.threshold) + self.beta * self.drift())
        return logits.detach()

    def drift(self) -> Tensor:
        terms = zip(self.fisher, self.subject.trainable, self.source, strict=True)
        return torch.stack([(weight * (now - before) ** 2).sum() for weight, now, before in terms]).sum()
