"""The fastest ways that a CPU has to multiply matrices and to drop activations.

torch has two libraries of matrix products. It gives fp32 to MKL, which is the faster one on a processor with AVX2
alone. oneDNN wins where there is AVX-512, above all with weights that were laid out for it, which it calls packed.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

PROCESSOR: Any = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch cannot tell, and keeps the plain path
TYPICAL_TOKENS = 1024  # oneDNN chooses the packed layout for inputs of about this many rows
LEVELS = 2**16  # dropout draws 16 random bits for each element, so its rate is rounded to a multiple of 1/65536


def has_bf16() -> bool:
    """Whether the processor multiplies in bf16. Others only emulate it, which is slower than fp32."""
    usable = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return usable and any(map(PROCESSOR.get, ("avx512_bf16", "amx_bf16", "bf16")))


@cache
def onednn_works(kind: torch.dtype) -> bool:
    """The operators are private to torch, so try them once before relying on them."""
    states, weight = torch.eye(16, dtype=kind), torch.linspace(-2, 2, 256, dtype=kind).view(16, 16)
    try:
        result = onednn_linear(states, pack(weight), weight[0], gelu=True)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(result, functional.gelu(weight.T + weight[0]), atol=0.05)


def predicts_with_onednn(kind: torch.dtype) -> bool:
    return kind != torch.float16 and bool(PROCESSOR.get("avx512_f")) and onednn_works(kind)


def trains_with_onednn(kind: torch.dtype) -> bool:
    """MKL leaves an AMD processor's AVX-512 unused, but is hard to beat in fp32 on Intel's."""
    return predicts_with_onednn(kind) and (kind == torch.bfloat16 or "AMD" in PROCESSOR.get("cpu_name", ""))


def fuses_attention(kind: torch.dtype) -> bool:
    """In bf16 on AVX-512 without AMX, two plain products take half as long as torch's fused attention."""
    return kind != torch.bfloat16 or PROCESSOR.get("amx_bf16") or not PROCESSOR.get("avx512_bf16")


def project(states: Tensor, layers: Sequence[nn.Linear], gelu: bool = False) -> Sequence[Tensor]:
    """Each layer's output for `states`, [tokens, width], in the precision that autocast asks for."""
    kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    states, sizes = states.to(kind), [layer.out_features for layer in layers]
    trains = torch.is_grad_enabled() and any(part.requires_grad for layer in layers for part in layer.parameters())
    needs_gradient = trains or (torch.is_grad_enabled() and states.requires_grad)
    if not needs_gradient and predicts_with_onednn(kind):
        packed = _packed(layers, kind)
        return onednn_linear(states, packed.weight, packed.bias, gelu).split_with_sizes(sizes, dim=1)
    if trains:
        _PACKED.pop(layers[0], None)  # the weights are about to change
    linear = _TrainedLinear.apply if trains_with_onednn(kind) else functional.linear
    if kind == torch.float32:  # one wide product would be no faster, and would cost a copy of the weights
        outputs: Sequence[Tensor] = [linear(states, layer.weight, layer.bias) for layer in layers]
    else:
        if not trains and trains_with_onednn(kind):
            packed = _packed(layers, kind)
            output = _FrozenLinear.apply(states, packed.weight, packed.transposed, packed.bias)
        else:
            output = linear(states, *_joined(layers, kind))
        outputs = output.split(sizes, dim=1) if len(layers) > 1 else [output]
    if gelu:
        return [functional.gelu(output) if needs_gradient else torch.ops.aten.gelu_(output) for output in outputs]
    return outputs


def onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "gelu" if gelu else "none", [], "none")


def pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), TYPICAL_TOKENS)


def _joined(layers: Sequence[nn.Linear], kind: torch.dtype) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one layer that does the work of all."""
    weights, biases = [layer.weight.to(kind) for layer in layers], [layer.bias.to(kind) for layer in layers]
    return (torch.cat(weights), torch.cat(biases)) if len(layers) > 1 else (weights[0], biases[0])


class _Packed:
    """Joined layers with their weight packed, and what tells whether they have changed since."""

    def __init__(self, weight: Tensor, bias: Tensor, versions: list[int], sample: Tensor) -> None:
        self.weight, self.bias, self.versions, self.sample = pack(weight), bias.detach().clone(), versions, sample

    @cached_property
    def transposed(self) -> Tensor:
        return pack(self.weight.to_dense().T.contiguous())


_PACKED: WeakKeyDictionary[nn.Linear, _Packed] = WeakKeyDictionary()


def _packed(layers: Sequence[nn.Linear], kind: torch.dtype) -> _Packed:
    # torch counts a tensor's changes, but not those made through `.data`. A sample of the values shows these.
    versions = [0 if layer.weight.is_inference() else layer.weight._version for layer in layers]
    sample = torch.cat([part for layer in layers for part in (layer.weight.diagonal(), layer.bias)])
    kept = _PACKED.get(layers[0])
    if not (kept and kept.weight.dtype == kind and kept.versions == versions and torch.equal(kept.sample, sample)):
        kept = _PACKED[layers[0]] = _Packed(*_joined(layers, kind), versions, sample)
    return kept


class _TrainedLinear(torch.autograd.Function):
    """`functional.linear` on oneDNN, whose operator has no gradient of its own."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(states if weight.requires_grad else None, weight)
        weight = pack(weight) if weight.is_contiguous() else weight.detach()
        return onednn_linear(states.detach(), weight, None if bias is None else bias.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (states, weight) = gradients, context.saved_tensors
        for_states, for_weight, for_bias = context.needs_input_grad
        linear = _TrainedLinear.apply if weight.dtype == torch.float32 else functional.linear  # in bf16 that is oneDNN
        return (
            linear(gradient, weight.T, None) if for_states else None,
            linear(gradient.T, states.T, None) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


class _FrozenLinear(torch.autograd.Function):
    """For a layer that only passes the gradient on, as in adaptation. Its weight is packed once for each direction."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, transposed: Tensor, bias: Tensor | None) -> Tensor:
        context.way_back = transposed, weight, None
        return onednn_linear(states.detach(), weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return _FrozenLinear.apply(*gradients, *context.way_back), None, None, None


def dropout(values: Tensor, rate: float) -> Tensor:
    """`functional.dropout`, which on a CPU spends more on drawing its masks than on applying them."""
    if values.device.type != "cpu" or not rate or torch.compiler.is_compiling():
        return functional.dropout(values, rate)
    kept, factor = kept_mask(values, rate)
    return (values * kept).mul_(factor)


def kept_mask(values: Tensor, rate: float) -> tuple[Tensor, float]:
    """A mask of 0 and 1, and the factor that restores the mean, which bf16 would round if it were in the mask."""
    dropped = round(rate * LEVELS)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))  # so it follows `torch.manual_seed`
    bits = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    kept = torch.from_numpy((bits >= dropped).view(np.uint8)).view(values.shape)
    return kept.to(values.dtype), LEVELS / max(1, LEVELS - dropped)


class CheapDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
