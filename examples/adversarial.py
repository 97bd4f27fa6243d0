"""Domain-adversarial training: the encoder learns to answer, and to hide which dataset a window comes from."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

import robustqa as rq


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by -strength on its way back."""
    return features.detach() - strength * (features - features.detach())


class DomainAdversarial(nn.Module):
    strength = 0.1  # of the encoder's push against the discriminator
    most_datasets = 8

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        width = model.config.hidden_size
        self.discriminator = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, self.most_datasets))

    def forward(self, model: PreTrainedModel, batch: rq.Batch) -> Tensor:
        states = rq.encode(model, batch)  # one pass serves both terms
        return rq.span_cross_entropy(rq.span_head(model, states, batch), batch) + self.domain_loss(states, batch)

    def domain_loss(self, states: Tensor, batch: rq.Batch) -> Tensor:
        real = batch.mask[..., None]
        mean = states.masked_fill(~real, 0).sum(dim=1) / real.sum(dim=1)
        guesses = self.discriminator(reverse_gradient(mean, self.strength))
        return cross_entropy(guesses.float(), batch.targets["dataset"])
