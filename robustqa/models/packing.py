"""Run an encoder on a batch's real tokens alone.

The rows are laid end to end, so that the linear layers, which do nearly all the work, never see padding. Only
attention needs to know where each row ends. The results equal those of the padded batch, to within rounding.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from robustqa.data.batches import Batch, transfer
from robustqa.models._blocks import run_blocks, stock_blocks
from robustqa.models._kernels import fuses_attention
from robustqa.models.dropout import _kept
from robustqa.models.loading import first_position

NAME = "robustqa_packed"
# Types in which attention is the only way between positions, and that are tested so. Others run padded.
PACKABLE = {"bert", "distilbert", "electra", "roberta", "xlm-roberta"}
_SHORT_ROW = 128  # below so many tokens, building a 16-bit kernel for the row's length costs more than it saves


@dataclass(frozen=True)
class Packing:
    lengths: list[int]
    places: Tensor  # of each real token in the flattened padded batch
    mask: Tensor  # [rows, width], true at real tokens

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)

    def unpack(self, packed: Tensor) -> Tensor:
        padded = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return padded.index_copy(0, self.places, packed).unflatten(0, self.mask.shape)


def enable_packing(model: PreTrainedModel) -> None:
    """Let `encode_packed` run this model, if its type allows. Called in the usual way, it works as before."""
    if model.config.model_type in PACKABLE:
        AttentionInterface.register(NAME, _attention)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)


def packs(model: PreTrainedModel) -> bool:
    return model.config._attn_implementation == NAME


def encode_packed(model: PreTrainedModel, batch: Batch) -> Tensor:
    mask = batch.mask
    width = mask.shape[1]
    places = transfer(torch.from_numpy(np.flatnonzero(np.arange(width) < batch.lengths[:, None])), mask.device)
    packing = Packing(batch.lengths.tolist(), places, mask)
    inputs = {name: packing.pack(values)[None] for name, values in batch.inputs.items() if name != "attention_mask"}
    inputs["position_ids"] = (places % width + first_position(model))[None]
    base: Any = model.base_model
    blocks = stock_blocks(model) if mask.device.type == "cpu" else []
    if not blocks:
        return packing.unpack(base(**inputs, packing=packing)[0][0])

    def attend(parts: list[Tensor], scale: float, rate: float) -> Tensor:
        return attend_row_by_row(parts, packing, scale, rate)

    if model.config.model_type == "distilbert":
        inputs.pop("token_type_ids", None)  # some tokenizers give them, but it has no use for them
    states = base.embeddings(**inputs)[0]
    if hasattr(base, "embeddings_project"):  # a small ELECTRA's embeddings are narrower than its blocks
        states = base.embeddings_project(states).float()
    return packing.unpack(run_blocks(blocks, states, model.config.num_attention_heads, attend))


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
    weights = ((query * scale) @ key.mT).softmax(-1)
    if not rate:
        return weights @ value
    kept, factor = _kept(weights, rate)
    return ((weights * kept) @ value) * factor  # the output is smaller than the weights


def attend_at_once(parts: list[Tensor], packing: Packing, scale: float, rate: float) -> Tensor:
    """For a GPU, where one fused call over padded rows beats many small ones."""
    query, key, value = (packing.unpack(part).transpose(1, 2) for part in parts)
    output = scaled_dot_product_attention(query, key, value, packing.mask[:, None, None], dropout_p=rate, scale=scale)
    return packing.pack(output.transpose(1, 2))
