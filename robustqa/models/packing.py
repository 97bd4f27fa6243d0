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
from robustqa.models.dropout import dropout as drop
from robustqa.models.loading import first_position

NAME = "robustqa_packed"
# Types in which attention is the only way between positions, and that are tested so. Others run padded.
PACKABLE = {"bert", "distilbert", "electra", "roberta", "xlm-roberta"}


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
    positions = places % width + first_position(model)
    return packing.unpack(model.base_model(**inputs, position_ids=positions[None], packing=packing)[0][0])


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
        query, key, value = (part.transpose(0, 1) for part in row)
        if rate:  # the CPU's fused attention has no dropout
            output = drop(((query * scale) @ key.mT).softmax(-1), rate) @ value
        else:
            output = scaled_dot_product_attention(query[None], key[None], value[None], scale=scale).squeeze(0)
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs)


def attend_at_once(parts: list[Tensor], packing: Packing, scale: float, rate: float) -> Tensor:
    """For a GPU, where one fused call over padded rows beats many small ones."""
    query, key, value = (packing.unpack(part).transpose(1, 2) for part in parts)
    output = scaled_dot_product_attention(query, key, value, packing.mask[:, None, None], dropout_p=rate, scale=scale)
    return packing.pack(output.transpose(1, 2))
