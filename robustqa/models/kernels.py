"""Send a CPU's matrix products to the fastest kernels that it has.

torch has two libraries of them. It gives fp32 to MKL, which is the faster one on a processor with AVX2 alone. oneDNN
wins where there is AVX-512, above all with weights that were laid out for it beforehand, which it calls packed.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

TYPICAL_TOKENS = 1024  # oneDNN chooses the packed layout for inputs of about this many rows


def keep_few_kernels() -> None:
    """oneDNN and torch each keep the kernels for 1,024 shapes, which is 0.8 GB. A piece needs about 60."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # read at the first product
        os.environ.setdefault(name, "64")


def _processor() -> Mapping[str, Any]:
    return getattr(torch.cpu, "get_capabilities", dict)()  # an older torch cannot tell, and keeps the plain path


def _processor_has(*features: str) -> bool:
    return any(_processor().get(feature) for feature in features)


def has_bf16() -> bool:
    """Whether the processor multiplies in bf16. Others only emulate it, which is slower than fp32."""
    usable = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return usable and _processor_has("avx512_bf16", "amx_bf16", "bf16")


@cache
def onednn_works(kind: torch.dtype) -> bool:
    """The operators are private to torch, so try them once before relying on them."""
    states, weight = torch.eye(16, dtype=kind), torch.linspace(-2, 2, 256, dtype=kind).view(16, 16)
    try:
        result = _onednn(states, _pack(weight), weight[0], gelu=True)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(result, functional.gelu(weight.T + weight[0]), atol=0.05)


@cache
def predicts_with_onednn(kind: torch.dtype) -> bool:
    return kind != torch.float16 and _processor_has("avx512_f") and onednn_works(kind)


@cache
def trains_with_onednn(kind: torch.dtype) -> bool:
    """MKL leaves an AMD processor's AVX-512 unused, but is hard to beat in fp32 on Intel's."""
    is_amd = "AMD" in _processor().get("cpu_name", "")
    return predicts_with_onednn(kind) and (kind == torch.bfloat16 or is_amd)


@cache
def fuses_attention(kind: torch.dtype) -> bool:
    """In bf16 on AVX-512 without AMX, two plain products take half as long as torch's fused attention."""
    return kind != torch.bfloat16 or _processor_has("amx_bf16") or not _processor_has("avx512_bf16")


def project(states: Tensor, layers: Sequence[nn.Linear], gelu: bool = False) -> Sequence[Tensor]:
    """Each layer's output for `states`, [tokens, width], in the precision that autocast asks for."""
    kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    states, sizes = states.to(kind), [layer.out_features for layer in layers]
    trains = any(part.requires_grad for layer in layers for part in layer.parameters())
    needs_gradient = torch.is_grad_enabled() and (trains or states.requires_grad)
    if not needs_gradient and predicts_with_onednn(kind):
        return _onednn(states, *_packed(layers, kind), gelu).split(sizes, dim=1)
    if needs_gradient and trains:
        _PACKED.pop(layers[0], None)  # the weights are about to change
    linear = _OneDNNLinear.apply if trains_with_onednn(kind) else functional.linear
    if kind == torch.float32:  # one wide product would be no faster, and would cost a copy of the weights
        outputs: Sequence[Tensor] = [linear(states, layer.weight, layer.bias) for layer in layers]
    else:
        output = linear(states, *_joined(layers, kind))
        outputs = output.split(sizes, dim=1) if len(layers) > 1 else [output]
    if gelu:
        return [functional.gelu(output) if needs_gradient else torch.ops.aten.gelu_(output) for output in outputs]
    return outputs


def _onednn(states: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "gelu" if gelu else "none", [], "none")


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), TYPICAL_TOKENS)


def _joined(layers: Sequence[nn.Linear], kind: torch.dtype) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one layer that does the work of all."""
    weights, biases = [layer.weight.to(kind) for layer in layers], [layer.bias.to(kind) for layer in layers]
    return (torch.cat(weights), torch.cat(biases)) if len(layers) > 1 else (weights[0], biases[0])


@dataclass(frozen=True)
class _Packed:
    weight: Tensor
    versions: list[int]
    sample: Tensor


_PACKED: WeakKeyDictionary[nn.Linear, _Packed] = WeakKeyDictionary()


def _packed(layers: Sequence[nn.Linear], kind: torch.dtype) -> tuple[Tensor, Tensor]:
    """`_joined`, with the weight packed. That is done once, and again whenever the weights have changed."""
    # torch counts a tensor's changes, but not those made through `.data`. A sample of the values shows these.
    versions = [0 if layer.weight.is_inference() else layer.weight._version for layer in layers]
    sample = torch.cat([layer.weight.diagonal() for layer in layers])
    kept = _PACKED.get(layers[0])
    if not (kept and kept.weight.dtype == kind and kept.versions == versions and torch.equal(kept.sample, sample)):
        kept = _PACKED[layers[0]] = _Packed(_pack(_joined(layers, kind)[0]), versions, sample)
    return kept.weight, torch.cat([layer.bias for layer in layers]).to(kind)


class _OneDNNLinear(torch.autograd.Function):
    """`functional.linear` on oneDNN, whose operator has no gradient of its own."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(states if weight.requires_grad else None, weight)
        weight = _pack(weight) if weight.is_contiguous() else weight.detach()
        return _onednn(states.detach(), weight, None if bias is None else bias.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (states, weight) = gradients, context.saved_tensors
        for_states, for_weight, for_bias = context.needs_input_grad
        linear = _OneDNNLinear.apply if weight.dtype == torch.float32 else functional.linear  # in bf16 that is oneDNN
        return (
            linear(gradient, weight.T, None) if for_states else None,
            linear(gradient.T, states.T, None) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )
