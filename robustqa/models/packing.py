"""Run an encoder on a batch's real tokens alone.

The rows are laid end to end, so that the linear layers, which do nearly all the work, never see padding. Only
attention needs to know where each row ends. The results equal those of the padded batch, to within rounding.

On a CPU, the blocks' forward pass is written out here, so that it can choose its kernels. If anything in the blocks
is not as transformers built it, such as a hook or an adapter, the model's own code runs instead.
"""

import inspect
import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.activations import GELUActivation
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from robustqa.data.batches import Batch, transfer
from robustqa.errors import UserError
from robustqa.models.architecture import is_untouched, needs_whole_rows
from robustqa.models.kernels import fuses_attention, kept_mask, project
from robustqa.models.surgery import transformer_blocks

NAME = "robustqa_packed"
# Types in which attention is the only way between positions, and that are tested so. Others run padded.
PACKABLE = {"bert", "distilbert", "electra", "roberta", "xlm-roberta"}
_SHORT_ROW = 128  # below so many tokens, building a 16-bit kernel for the row's length costs more than it saves


@dataclass(frozen=True)
class Packing:
    lengths: list[int]
    places: Tensor  # in the flattened padded batch: of each real token, and on a GPU of some padding
    mask: Tensor  # [rows, width], true at real tokens

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)

    def unpack(self, packed: Tensor) -> Tensor:
        padded = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return padded.index_copy(0, self.places, packed).unflatten(0, self.mask.shape)


def enable_packing(model: PreTrainedModel) -> None:
    """Let `encode_packed` run this model, if its type allows. Called in the usual way, it works as before."""
    if model.config.model_type in PACKABLE and not needs_whole_rows(model):
        AttentionInterface.register(NAME, _attention)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)


def packs(model: PreTrainedModel) -> bool:
    return model.config._attn_implementation == NAME


def encode_packed(model: PreTrainedModel, batch: Batch) -> Tensor:
    (rows, width), device = batch.mask.shape, batch.mask.device
    real = np.arange(width) < batch.lengths[:, None]
    places = np.flatnonzero(real)
    if device.type != "cpu":  # a GPU plans anew for each shape and keeps the plan, so padding rounds every size up
        real = np.pad(real, [(0, max(4, 2 ** math.ceil(math.log2(rows))) - rows), (0, -width % 128)])
        places = np.concatenate([np.flatnonzero(real), np.flatnonzero(~real)[: -len(places) % 512]])
    attended = real | (np.arange(real.shape[1]) == 0)  # a spare row too must attend to something
    positions = np.where(real, np.arange(real.shape[1]), 0).ravel()[places] + first_position(model)
    on_device = [transfer(torch.from_numpy(values), device) for values in (places, attended, positions)]
    packing = Packing(batch.lengths.tolist(), *on_device[:2])
    spare = (0, real.shape[1] - width, 0, real.shape[0] - rows)
    inputs = {
        name: packing.pack(pad(values, (0, 0) * (values.ndim - 2) + spare))[None]
        for name, values in batch.inputs.items()
        if name != "attention_mask"
    }
    inputs.setdefault("position_ids", on_device[2][None])  # a batch with gaps in its positions brings its own
    base: Any = model.base_model
    blocks = stock_blocks(model) if device.type == "cpu" else []
    if not blocks:
        return packing.unpack(base(**inputs, packing=packing)[0][0])[:rows, :width].contiguous()
    if model.config.model_type == "distilbert":
        inputs.pop("token_type_ids", None)  # some tokenizers give them, but it has no use for them
    states = base.embeddings(**inputs)[0]
    if hasattr(base, "embeddings_project"):  # a small ELECTRA's embeddings are narrower than its blocks
        states = base.embeddings_project(states).float()
    for block in blocks:
        states = block.run(states, model.config.num_attention_heads, packing)
    return packing.unpack(states)


def has_position_table(model: PreTrainedModel) -> bool:
    """Whether the model learns a vector for each position, and lets a batch say which positions it has."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return isinstance(table, nn.Embedding) and "position_ids" in inspect.signature(model.base_model.forward).parameters


def first_position(model: PreTrainedModel) -> int:
    """RoBERTa and its relatives number positions from after their padding index."""
    padding = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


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

    def run(self, states: Tensor, heads: int, packing: Packing) -> Tensor:
        """The states are [tokens, width]. They stay in fp32, whatever the products' precision."""
        parts = [part.unflatten(1, (heads, -1)) for part in project(states, [self.query, self.key, self.value])]
        rate = self.attention_dropout.p if self.attention_dropout.training else 0.0
        (mixed,) = project(attend_row_by_row(parts, packing, parts[0].shape[-1] ** -0.5, rate).flatten(1), [self.mix])
        states = self.first_norm(self.mix_dropout(mixed).float().add_(states))  # adding in place spares a pass
        del parts, mixed  # so that the wide layer can use their memory
        (change,) = project(project(states, [self.up], gelu=True)[0], [self.down])
        return self.second_norm(self.down_dropout(change).float().add_(states))


# Where a block keeps those parts, in that order.
DISTILBERT = """attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2 ffn.activation
    attention.dropout sa_layer_norm output_layer_norm ffn.dropout"""
BERT = """attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense
    output.dense intermediate.intermediate_act_fn attention.self.dropout attention.output.LayerNorm output.LayerNorm
    output.dropout attention.output.dropout"""


def stock_blocks(model: PreTrainedModel) -> list[Block]:
    """The encoder's blocks, or none if `Block.run` would not do just what they do."""
    base: Any = model.base_model
    called = set(base.embeddings.modules())
    if getattr(model.config, "is_decoder", False) or not all(map(is_untouched, set(base.modules()) - called)):
        return []
    parts = attrgetter(*(DISTILBERT if model.config.model_type == "distilbert" else BERT).split())
    try:
        blocks = [Block(*parts(block)) for block in transformer_blocks(model)]
    except (AttributeError, UserError):  # a part was wrapped, or a block added or taken out
        return []
    linear = all(type(layer) is nn.Linear and layer.bias is not None for block in blocks for layer in block[:6])
    usual = all(type(b.activation) is GELUActivation and isinstance(b.attention_dropout, nn.Dropout) for b in blocks)
    return blocks if linear and usual else []


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    packing = options.pop("packing", None)
    if packing is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    attend = attend_row_by_row if query.device.type == "cpu" else attend_at_once
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    by_token = [part.squeeze(0).transpose(0, 1) for part in (query, key, value)]
    return attend(by_token, packing, scale, options.get("dropout", 0.0))[None], None


@torch.compiler.disable
def attend_row_by_row(parts: list[Tensor], packing: Packing, scale: float, rate: float) -> Tensor:
    """For a CPU, where work on padding costs more than extra calls. Each part is [tokens, heads, size]."""
    outputs = []
    for row in zip(*(part.split(packing.lengths) for part in parts), strict=True):
        kind = row[0].dtype if len(row[0]) >= _SHORT_ROW else torch.float32
        query, key, value = (part.transpose(0, 1).to(kind) for part in row)
        with torch.autocast("cpu", enabled=False):
            outputs.append(_attend_to_row(query, key, value, scale, rate).transpose(0, 1).to(row[0].dtype))
    return torch.cat(outputs)


def _attend_to_row(query: Tensor, key: Tensor, value: Tensor, scale: float, rate: float) -> Tensor:
    if not rate and fuses_attention(query.dtype):  # the CPU's fused attention has no dropout
        return scaled_dot_product_attention(query[None], key[None], value[None], scale=scale).squeeze(0)
    query, key, value = (part.contiguous() for part in (query, key, value))  # once, or each product would copy them
    scores = (query * scale) @ key.mT
    weights = scores.softmax(-1) if scores.requires_grad else torch.softmax(scores, -1, out=scores)
    if not rate:
        return weights @ value
    kept, factor = kept_mask(weights, rate)
    return ((weights * kept) @ value) * factor  # the output is smaller than the weights


def attend_at_once(parts: list[Tensor], packing: Packing, scale: float, rate: float) -> Tensor:
    """For a GPU, where one fused call over padded rows beats many small ones."""
    query, key, value = (packing.unpack(part).transpose(1, 2) for part in parts)
    mask = packing.mask[:, None, None]
    if rate and query.device.type != "cuda":  # MPS's fused attention refuses dropout without gradients
        weights = ((query * scale) @ key.mT).masked_fill(~mask, -math.inf).softmax(-1)
        output = nn.functional.dropout(weights, rate) @ value
    else:
        output = scaled_dot_product_attention(query, key, value, mask, dropout_p=rate, scale=scale)
    return packing.pack(output.transpose(1, 2))
