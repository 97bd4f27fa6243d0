"""Domain-adversarial training: the encoder learns to answer, and to hide which dataset a window comes from.

--loss examples/adversarial.py:DomainAdversarial --learner examples/adversarial.py:QuickDiscriminator
"""

import math
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

import robustqa as rq


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by -strength on its way back."""
    return features.detach() - strength * (features - features.detach())


class DomainAdversarial(nn.Module):
    def __init__(self, model: PreTrainedModel, strength: float = 0.1, most_datasets: int = 8) -> None:
        super().__init__()
        self.strength = strength  # of the encoder's push against the discriminator
        width = model.config.hidden_size
        self.discriminator = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, most_datasets))

    def forward(self, model: PreTrainedModel, batch: rq.Batch) -> dict[str, Tensor]:
        states = rq.encode(model, batch)  # one pass serves both terms
        span = rq.span_cross_entropy(rq.span_head(model, states, batch), batch)
        return {"span": span, "domain": self.domain_loss(states, batch)}

    def domain_loss(self, states: Tensor, batch: rq.Batch) -> Tensor:
        real = batch.mask[..., None]
        mean = states.masked_fill(~real, 0).sum(dim=1) / real.sum(dim=1)
        # The push rises from almost nothing, because an untrained discriminator has nothing to teach.
        ramp = math.tanh(5 * (batch.step + 1) / batch.total_steps)
        guesses = self.discriminator(reverse_gradient(mean, self.strength * ramp))
        return cross_entropy(guesses.float(), batch.targets["dataset"])


@dataclass
class QuickDiscriminator(rq.Learner):
    """The discriminator starts from nothing, so it needs a higher rate than the encoder."""

    lr: float = 1e-3

    def rates(self) -> dict[nn.Module, float]:
        assert isinstance(self.task.loss, nn.Module), "QuickDiscriminator needs --loss DomainAdversarial"
        return {self.task.loss: self.lr}
