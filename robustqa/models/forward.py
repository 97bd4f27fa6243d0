"""A model's two halves, encoder and head, as functions that losses and adaptation methods can call apart."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from robustqa.data.batches import Batch
from robustqa.models._architecture import changes_of
from robustqa.models.packing import encode_packed, packs

MASKED = -1e4  # a logit that softmax turns into 0; finite, so that 0 * log 0 is 0


def encode(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The encoder's last states, [rows, width, hidden]. Those at padding mean nothing."""
    return encode_packed(model, batch) if packs(model) else model.base_model(**batch.inputs)[0]


class _Given(nn.Module):
    """Stands in for an encoder whose states are already known."""

    def __init__(self, states: Any) -> None:
        super().__init__()
        self.output = BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=states)

    def forward(self, *_: Any, **__: Any) -> Any:
        return self.output


def apply_head(model: PreTrainedModel, states: Tensor, batch: Batch | None = None) -> Any:
    """The model's usual output for these encoder states, whatever its head's layers are called."""
    shell = copy.copy(model)
    shell._modules = {**model._modules, model.base_model_prefix: _Given(states)}
    return shell(**batch.inputs) if batch and changes_of(model) else shell.forward()


def span_head(model: PreTrainedModel, states: Tensor, batch: Batch) -> Tensor:
    """Start and end logits from encoder states: [rows, 2, width] in fp32, with padding masked."""
    return _stacked(apply_head(model, states, batch), batch)


def span_logits(model: PreTrainedModel, batch: Batch) -> Tensor:
    """Encoder and head in one."""
    return span_head(model, encode(model, batch), batch) if packs(model) else _stacked(model(**batch.inputs), batch)


def _stacked(output: Any, batch: Batch) -> Tensor:
    logits = torch.stack([output.start_logits, output.end_logits], dim=1).float()
    return logits.masked_fill(~batch.mask[:, None], MASKED)
