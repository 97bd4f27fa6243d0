"""The forward pass of a BERT-like encoder on a CPU, written out so that it can choose its kernels.

It reads the model's own weights. If anything in the blocks is not as transformers built it, such as a hook or an
adapter, `stock_blocks` finds none and the model's own code runs instead.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import GELUActivation

from robustqa.errors import UserError
from robustqa.models.kernels import project
from robustqa.models.surgery import transformer_blocks


class Block(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    mix: nn.Linear  # of the heads' outputs
    up: nn.Linear
    down: nn.Linear
    activation: nn.Module
    attention_dropout: nn.Dropout
    first_norm: nn.Module
    second_norm: nn.Module
    down_dropout: nn.Module
    mix_dropout: nn.Module = nn.Identity()  # DistilBERT has none


# Where a block keeps those parts, in that order.
DISTILBERT = """attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2 ffn.activation
    attention.dropout sa_layer_norm output_layer_norm ffn.dropout"""
BERT = """attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense
    output.dense intermediate.intermediate_act_fn attention.self.dropout attention.output.LayerNorm output.LayerNorm
    output.dropout attention.output.dropout"""


def stock_blocks(model: PreTrainedModel) -> list[Block]:
    """The encoder's blocks, or none if `run_blocks` would not do just what they do."""
    base: Any = model.base_model
    called = set(base.embeddings.modules())
    if not all(is_untouched(module) for module in base.modules() if module not in called):
        return []
    if getattr(model.config, "is_decoder", False):
        return []
    parts = attrgetter(*(DISTILBERT if model.config.model_type == "distilbert" else BERT).split())
    try:
        blocks = [Block(*parts(block)) for block in transformer_blocks(model)]
    except (AttributeError, UserError):  # a part was wrapped, or a block added or taken out
        return []
    linear = all(type(layer) is nn.Linear and layer.bias is not None for block in blocks for layer in block[:6])
    usual = all(type(b.activation) is GELUActivation and isinstance(b.attention_dropout, nn.Dropout) for b in blocks)
    return blocks if linear and usual else []


def is_untouched(module: nn.Module) -> bool:
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    library = type(module).forward.__module__.startswith(("torch.nn.", "transformers.", "robustqa.models."))
    checkpointed = any(value is True for name, value in vars(module).items() if name.endswith("_checkpointing"))
    replaced = "forward" in vars(module) or module._compiled_call_impl is not None
    return library and not (any(hooks) or checkpointed or replaced)


def run_blocks(
    blocks: list[Block], states: Tensor, heads: int, attend: Callable[[list[Tensor], float, float], Tensor]
) -> Tensor:
    """From embeddings to last states, both [tokens, width]. They stay in fp32, whatever the products' precision."""
    for block in blocks:
        parts = [part.unflatten(1, (heads, -1)) for part in project(states, [block.query, block.key, block.value])]
        rate = block.attention_dropout.p if block.attention_dropout.training else 0.0
        (mixed,) = project(attend(parts, parts[0].shape[-1] ** -0.5, rate).flatten(1), [block.mix])
        # Adding in place spares a pass over the states.
        states = block.first_norm(block.mix_dropout(mixed).float().add_(states))
        del parts, mixed  # so that the wide layer can use their memory
        (change,) = project(project(states, [block.up], gelu=True)[0], [block.down])
        states = block.second_norm(block.down_dropout(change).float().add_(states))
    return states
