"""Dropout with cheap masks. On a CPU, torch's own spends more on drawing them than on applying them."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16  # each element gets 16 random bits, so the rate is rounded to a multiple of 1/65536


def dropout(values: Tensor, rate: float) -> Tensor:
    """`functional.dropout` in training mode. It follows `torch.manual_seed`."""
    if values.device.type != "cpu" or not rate or torch.compiler.is_compiling():
        return nn.functional.dropout(values, rate)
    kept, factor = kept_mask(values, rate)
    return (values * kept).mul_(factor)


def kept_mask(values: Tensor, rate: float) -> tuple[Tensor, float]:
    """A mask of 0 and 1, and the factor that restores the mean, which bf16 would round if it were in the mask."""
    dropped = round(rate * LEVELS)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    kept = torch.from_numpy((bits >= dropped).view(np.uint8)).view(values.shape)
    return kept.to(values.dtype), LEVELS / max(1, LEVELS - dropped)


class CheapDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values


def use_cheap_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, CheapDropout(child.p).train(child.training))
