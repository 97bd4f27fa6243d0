"""A model's two halves, encoder and head, as functions that losses and adaptation methods can call apart."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.errors import UserError
from robustqa.models.architecture import changes_of
from robustqa.models.packing import encode_packed, packs

MASKED = -1e4  # a logit that softmax turns into 0; finite, so that 0 * log 0 is 0


@dataclass(frozen=True)
class Needs:
    """What an encoder cannot bear. families.py finds that out."""

    no_padding: bool = False  # it sees past its mask, so only rows of one length may run together
    shortest: int = 1  # of the rows that it can run without padding
    fp32: bool = False  # it fails in half precision


def needs_of(model: PreTrainedModel) -> Needs:
    return getattr(model.base_model, "robustqa_needs", Needs())


def add_needs(model: PreTrainedModel, **needs: Any) -> None:
    model.base_model.__dict__["robustqa_needs"] = replace(needs_of(model), **needs)


def encode(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The encoder's last states, [rows, width, hidden]. Those at padding mean nothing."""
    if packs(model):
        return encode_packed(model, batch)
    needs = needs_of(model)

    def of_one_length(rows: np.ndarray) -> Tensor:
        length = int(batch.lengths[rows[0]])
        states = _encode_whole(model, batch.select(rows).resized(length).resized(max(length, needs.shortest)))
        return nn.functional.pad(states[:, :length], (0, 0, 0, batch.mask.shape[1] - length))

    with torch.autocast(batch.mask.device.type, enabled=False) if needs.fp32 else nullcontext():
        return in_groups(batch.lengths, of_one_length) if needs.no_padding else _encode_whole(model, batch)


def in_groups(keys: np.ndarray, run: Callable[[np.ndarray], Tensor]) -> Tensor:
    """Call `run` with the numbers of the rows that share a key, and put its results back in the rows' order."""
    groups = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    return torch.cat([run(rows) for rows in groups])[np.argsort(np.concatenate(groups))]


def _encode_whole(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The whole model starts the pass, as it may prepare the encoder's inputs, such as Longformer's global mask."""
    if model.base_model is model:
        return model(**batch.inputs)[0]
    try:
        _with_encoder(model, None)(**batch.inputs)
    except _Encoded as done:
        return done.args[0]
    raise UserError(f"The forward of {type(model).__name__} never calls its encoder, {model.base_model_prefix}.")


class _Encoded(Exception):
    """Ends a model's forward pass before its head, and carries the encoder's states out of it."""


class _Output(tuple[Tensor]):
    """An encoder's output with nothing but its last states. Each family's head passes other parts on."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None


class _StandIn:
    """Takes the encoder's place. It gives the `states`, or with none it runs the encoder and ends the pass."""

    def __init__(self, encoder: nn.Module, states: Tensor | None) -> None:
        self._encoder, self._states = encoder, states

    def __call__(self, *positional: Any, **named: Any) -> _Output:
        if self._states is None:
            raise _Encoded(self._encoder(*positional, **named)[0])
        return _Output([self._states])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)  # DeBERTa's MLM head reads the embeddings


def _with_encoder(model: PreTrainedModel, states: Tensor | None) -> PreTrainedModel:
    shell = copy.copy(model)
    shell.__dict__[model.base_model_prefix] = _StandIn(model.base_model, states)
    return shell


def apply_head(model: PreTrainedModel, states: Tensor, batch: Batch | None = None) -> Any:
    """The model's usual output for these encoder states, whatever its head's layers are called.

    Give a QA head the `batch`: some, such as BigBird's and Splinter's, look in it for the question.
    """
    shell = _with_encoder(model, states)
    if batch and changes_of(model):
        return shell(**batch.inputs)
    return shell.forward(**batch.inputs) if batch else shell.forward()


def span_head(model: PreTrainedModel, states: Tensor, batch: Batch) -> Tensor:
    """Start and end logits from encoder states: [rows, 2, width] in fp32, with padding masked."""
    return _stacked(apply_head(model, states, batch), batch)


def span_logits(model: PreTrainedModel, batch: Batch) -> Tensor:
    """Encoder and head in one."""
    if packs(model) or needs_of(model) != Needs():
        return span_head(model, encode(model, batch), batch)
    return _stacked(model(**batch.inputs), batch)


def _stacked(output: Any, batch: Batch) -> Tensor:
    logits = torch.stack([output.start_logits, output.end_logits], dim=1).float()
    return logits.masked_fill(~batch.mask[:, None], MASKED)
