"""The encoder's linear layers in 8-bit integers, for prediction on a CPU with instructions for them."""

import timeit

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.models.surgery import transformer_blocks


def quantize_rows(values: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and a scale for each row. A scale per token keeps an answer independent of its batch."""
    largest = torch.maximum(values.amax(1, keepdim=True), -values.amin(1, keepdim=True))
    scale = largest.clamp_(min=1e-12) / 127
    return (values * scale.reciprocal()).round_().to(torch.int8), scale


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        integers, scale = quantize_rows(linear.weight.detach())
        self.integers, self.scale = integers.T, scale.T
        self.bias = torch.zeros(()) if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        integers, scale = quantize_rows(inputs.reshape(-1, inputs.shape[-1]))
        outputs = torch._int_mm(integers, self.integers).float().mul_(scale)
        return torch.addcmul(self.bias, outputs, self.scale, out=outputs).view(*inputs.shape[:-1], -1)


def quantize(model: PreTrainedModel) -> None:
    for parent in list(transformer_blocks(model).modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))


def int8_is_fast() -> bool:
    """Without the instructions, torch falls back to a loop that is many times slower than fp32."""
    floats = torch.ones(512, 512)
    integers = floats.to(torch.int8)
    ours = min(timeit.repeat(lambda: torch._int_mm(integers, integers.T), number=1, repeat=8))
    return ours < 2 * min(timeit.repeat(lambda: floats @ floats.T, number=1, repeat=8))
