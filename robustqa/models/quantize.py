"""The encoder's linear layers in 8-bit integers, for prediction on a CPU with instructions for them."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.models.surgery import transformer_blocks

ZERO = 128  # activations are unsigned, with zero in the middle
CHUNK = 2**18  # numbers quantised at a time, so that they stay in the processor's cache


def quantize_rows(values: Tensor, shrink: Tensor) -> tuple[Tensor, Tensor]:
    """`values * shrink` as integers, and each row's scale. A scale per token keeps an answer apart from its batch."""
    integers, scales = torch.empty_like(values, dtype=torch.uint8), []
    rows = max(1, CHUNK // values.shape[1])
    for part, target in zip(values.split(rows), integers.split(rows), strict=True):
        part = part * shrink
        scales.append(_row_scales(part))
        target.copy_(part.mul_(scales[-1].reciprocal()).add_(ZERO + 0.5))  # the cast rounds down
    return integers, torch.cat(scales)


def _row_scales(values: Tensor) -> Tensor:
    return torch.maximum(values.amax(1, keepdim=True), -values.amin(1, keepdim=True)).clamp_(min=1e-12) / 127


class Int8Linear(nn.Module):
    """A few inputs are always many times larger than the rest, and would use up the 8 bits. As in SmoothQuant, part of
    each input's typical `size` is moved into the weights.
    """

    def __init__(self, linear: nn.Linear, size: Tensor) -> None:
        super().__init__()
        self.shrink = (size / size.median().clamp(min=1e-12)).clamp(min=1).rsqrt()
        weight = linear.weight.detach() / self.shrink
        scales = _row_scales(weight)
        packed = torch.ops.onednn.qlinear_prepack((weight / scales).round().to(torch.int8), None)
        self.packed = packed, scales[:, 0].contiguous(), torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(()) if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        integers, scales = quantize_rows(inputs.detach().reshape(-1, inputs.shape[-1]), self.shrink)
        plain = None, 1.0, 0, torch.float32, "none", [], ""  # no bias, and floats out with nothing done to them
        outputs = torch.ops.onednn.qlinear_pointwise(integers, 1.0, ZERO, *self.packed, *plain)
        return torch.addcmul(self.bias, outputs, scales, out=outputs).view(*inputs.shape[:-1], -1)


@torch.no_grad()
def quantize(model: PreTrainedModel) -> None:
    """Which inputs are large is a trait of the model and hardly of the text, so random tokens show it."""
    blocks, sizes = transformer_blocks(model), {}

    def measure(linear: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sizes[linear] = inputs[0].flatten(0, -2).abs().amax(0)

    hooks = [layer.register_forward_pre_hook(measure) for layer in blocks.modules() if isinstance(layer, nn.Linear)]
    model.base_model(torch.randint(model.config.vocab_size, (8, 64), generator=torch.Generator().manual_seed(0)))
    for hook in hooks:
        hook.remove()
    for parent in list(blocks.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and child in sizes:
                setattr(parent, name, Int8Linear(child, sizes[child]))


@torch.no_grad()
def int8_works() -> bool:
    """Without VNNI the sums of products saturate, and some builds of torch lack the operators altogether."""
    linear = nn.utils.skip_init(nn.Linear, 256, 64, bias=False)
    linear.weight.fill_(1.0)
    try:
        return torch.allclose(Int8Linear(linear, torch.ones(256))(torch.ones(64, 256)), torch.tensor(256.0))
    except (RuntimeError, AttributeError):
        return False
