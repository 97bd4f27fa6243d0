"""LoRA: the model's own weights stay as they are, and attention learns a correction of low rank.

--architecture "examples/lora.py:lora(rank=8)" --lr 5e-4
"""

from torch import Tensor, nn
from transformers import PreTrainedModel

QUERIES_AND_VALUES = ("q_lin", "v_lin", "query", "value")  # as DistilBERT and BERT name them


class LowRank(nn.Module):
    def __init__(self, layer: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.layer, self.scale = layer, alpha / rank
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Linear(rank, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)  # so that training starts from the parent's answers

    def forward(self, states: Tensor) -> Tensor:
        return self.layer(states) + self.scale * self.up(self.down(states))


def lora(model: PreTrainedModel, rank: int = 8, alpha: float = 16.0) -> PreTrainedModel:
    model.base_model.requires_grad_(False)  # the head goes on learning
    for parent in list(model.base_model.modules()):
        for name, layer in parent.named_children():
            if name in QUERIES_AND_VALUES and isinstance(layer, nn.Linear):
                setattr(parent, name, LowRank(layer, rank, alpha))
    return model
