"""A mixture of experts: several heads answer, and a small gate that reads the whole window weighs them.

--architecture "examples/experts.py:mixture(experts=3)" --learner examples/experts.py:QuickHead
"""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

import robustqa as rq


class Expert(nn.Module):
    """A copy of the model's own head, on states that a small layer has adjusted."""

    def __init__(self, head: nn.Linear, size: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(head.in_features, size), nn.Linear(size, head.in_features, bias=False)
        nn.init.zeros_(self.up.weight)  # so that training starts from the parent's answers
        self.head = copy.deepcopy(head)

    def forward(self, states: Tensor) -> Tensor:
        return self.head(states + self.up(self.down(states).relu()))


class Mixture(nn.Module):
    def __init__(self, head: nn.Linear, experts: int, size: int) -> None:
        super().__init__()
        self.experts = nn.ModuleList(Expert(head, size) for _ in range(experts))
        self.gate = nn.Linear(head.in_features, experts)

    # Whoever calls it passes only the states. A parameter named `mask` is filled in: [rows, width], true at tokens.
    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        padding = ~mask[..., None]
        mean = states.masked_fill(padding, 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        log_gate = self.gate(mean).log_softmax(-1).T[..., None, None]  # [experts, rows, 1, 1]
        logits = torch.stack([expert(states).masked_fill(padding, -1e4) for expert in self.experts])
        level = logits.logsumexp(dim=2, keepdim=True)
        mixed = (log_gate + logits - level).logsumexp(dim=0)  # the log of: the sum of gate times probability
        # A softmax ignores the level of a window's logits, but the decoder compares windows by it. So it is put back.
        return mixed + (log_gate.exp() * level).sum(dim=0)


def mixture(model: PreTrainedModel, experts: int = 3, size: int = 64) -> PreTrainedModel:
    head = model.qa_outputs
    assert isinstance(head, nn.Linear), "the mixture needs a model with a plain head"
    model.qa_outputs = Mixture(head, experts, size)
    return model


@dataclass
class QuickHead(rq.Learner):
    """The gate and the experts are new, so they need a higher rate than the encoder."""

    lr: float = 1e-3

    def rates(self) -> dict[nn.Module, float]:
        return {self.model.get_submodule("qa_outputs"): self.lr}
