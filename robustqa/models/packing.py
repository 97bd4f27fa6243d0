"""Run an encoder on a batch's real tokens alone.

The rows are laid end to end, so that the linear layers, which do nearly all the work, never see padding. Only
attention needs to know where each row ends. The results equal those of the padded batch, to within rounding.
"""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from robustqa.data.batches import Batch, transfer
from robustqa.models.architecture import needs_whole_rows
from robustqa.models.blocks import run_blocks, stock_blocks
from robustqa.models.dropout import kept_mask
from robustqa.models.kernels import fuses_attention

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
    real, places = _exact(batch.lengths, width) if device.type == "cpu" else _rounded(batch.lengths, width)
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

    def attend(parts: list[Tensor], scale: float, rate: float) -> Tensor:
        return attend_row_by_row(parts, packing, scale, rate)

    if model.config.model_type == "distilbert":
        inputs.pop("token_type_ids", None)  # some tokenizers give them, but it has no use for them
    states = base.embeddings(**inputs)[0]
    if hasattr(base, "embeddings_project"):  # a small ELECTRA's embeddings are narrower than its blocks
        states = base.embeddings_project(states).float()
    return packing.unpack(run_blocks(blocks, states, model.config.num_attention_heads, attend))


def has_position_table(model: PreTrainedModel) -> bool:
    """Whether the model learns a vector for each position, and lets a batch say which positions it has."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return isinstance(table, nn.Embedding) and "position_ids" in inspect.signature(model.base_model.forward).parameters


def first_position(model: PreTrainedModel) -> int:
    """RoBERTa and its relatives number positions from after their padding index."""
    padding = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


def _exact(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the padded batch has real tokens, and the places in it that the encoder works on."""
    real = np.arange(width) < lengths[:, None]
    return real, np.flatnonzero(real)


def _rounded(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`_exact` for a GPU, which plans anew for each shape and keeps the plan. Some padding rounds every size up."""
    rows = max(4, 2 ** math.ceil(math.log2(len(lengths))))
    real, places = _exact(np.pad(lengths, (0, rows - len(lengths))), 128 * math.ceil(width / 128))
    return real, np.concatenate([places, np.flatnonzero(~real)[: -len(places) % 512]])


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
