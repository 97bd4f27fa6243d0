"""A model's two halves, encoder and head, as functions that losses and adaptation methods can call apart.

The families that pack their rows are known. Any other is tried on a made-up row, so no list of them is kept.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pad, pair_batch
from robustqa.data.tokens import PairTokenizer
from robustqa.errors import UserError
from robustqa.models.architecture import changes_of, plain_class
from robustqa.models.packing import encode_packed, packs

MASKED = -1e4  # a logit that softmax turns into 0; finite, so that 0 * log 0 is 0


@dataclass(frozen=True)
class Needs:
    """What an encoder cannot bear."""

    no_padding: bool = False  # it sees past its mask, so only rows of one length may run together
    shortest: int = 1  # of the rows that it can run without padding
    fp32: bool = False  # it fails in half precision


def needs_of(model: PreTrainedModel) -> Needs:
    return getattr(model.base_model, "robustqa_needs", Needs())


def add_needs(model: PreTrainedModel, **needs: Any) -> None:
    model.base_model.__dict__["robustqa_needs"] = replace(needs_of(model), **needs)


def span_logits(model: PreTrainedModel, batch: Batch) -> Tensor:
    """Start and end logits: [rows, 2, width] in fp32, with padding masked."""
    if packs(model) or needs_of(model) != Needs():
        return span_head(model, encode(model, batch), batch)
    return _stacked(model(**batch.inputs), batch)


def span_head(model: PreTrainedModel, states: Tensor, batch: Batch) -> Tensor:
    """`span_logits`, from the encoder's states."""
    return _stacked(apply_head(model, states, batch), batch)


def without_question(logits: Tensor, batch: Batch) -> Tensor:
    """Under --passage-only, no softmax sees what stands before the passage, except [CLS]."""
    if "passage_start" not in batch.targets:
        return logits
    start, null = batch.targets["passage_start"][: len(logits), None], batch.null[: len(logits), None]
    positions = torch.arange(logits.shape[-1], device=logits.device)
    return logits.masked_fill(((positions < start) & (positions != null))[:, None], MASKED)


def _stacked(output: Any, batch: Batch) -> Tensor:
    logits = torch.stack([output.start_logits, output.end_logits], dim=1).float()
    return logits.masked_fill(~batch.mask[:, None], MASKED)


def encode(model: PreTrainedModel, batch: Batch) -> Tensor:
    """The encoder's last states, [rows, width, hidden]. Those at padding mean nothing."""
    if packs(model):
        return encode_packed(model, batch)
    needs = needs_of(model)

    def of_one_length(rows: np.ndarray) -> Tensor:
        length = int(batch.lengths[rows[0]])
        states = _encode_padded(model, batch.select(rows).resized(length).resized(max(length, needs.shortest)))
        return nn.functional.pad(states[:, :length], (0, 0, 0, batch.mask.shape[1] - length))

    with torch.autocast(batch.mask.device.type, enabled=False) if needs.fp32 else nullcontext():
        return in_groups(batch.lengths, of_one_length) if needs.no_padding else _encode_padded(model, batch)


def in_groups(keys: np.ndarray, run: Callable[[np.ndarray], Tensor]) -> Tensor:
    """Call `run` with the numbers of the rows that share a key, and put its results back in the rows' order."""
    groups = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    return torch.cat([run(rows) for rows in groups])[np.argsort(np.concatenate(groups))]


def _encode_padded(model: PreTrainedModel, batch: Batch) -> Tensor:
    """A QA model may prepare its encoder's inputs, such as Longformer's global mask. Its head is small, so all runs."""
    if "QuestionAnswering" not in plain_class(model).__name__:
        return model.base_model(**batch.inputs)[0]
    noted = []

    def encode_and_note(*positional: Any, **named: Any) -> Any:
        output = model.base_model(*positional, **named)
        noted.append((output[0], torch.get_rng_state()))
        return output

    _with_encoder(model, encode_and_note)(**batch.inputs)
    if not noted:
        raise UserError(f"The forward of {type(model).__name__} never calls its encoder, {model.base_model_prefix}.")
    states, generator = noted[0]
    torch.set_rng_state(generator)  # the head's output is not used, so its dropout must not use up random numbers
    return states


def apply_head(model: PreTrainedModel, states: Tensor, batch: Batch | None = None) -> Any:
    """The model's usual output for these encoder states, whatever its head's layers are called.

    Give a QA head the `batch`: some, such as BigBird's and Splinter's, look in it for the question.
    """
    shell = _with_encoder(model, lambda *positional, **named: _StatesAlone([states]))
    if batch and changes_of(model):
        return shell(**batch.inputs)
    return shell.forward(**batch.inputs) if batch else shell.forward()


class _StatesAlone(tuple[Tensor]):
    """An encoder's output with nothing but its last states. Each family's head passes other parts on."""

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None


@dataclass
class _StandIn:
    encoder: nn.Module
    call: Callable[..., Any]

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self.call(*positional, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.encoder, name)  # DeBERTa's MLM head reads the embeddings


def _with_encoder(model: PreTrainedModel, call: Callable[..., Any]) -> PreTrainedModel:
    """A model with the same layers, which calls this function in its encoder's place."""
    shell = copy.copy(model)
    shell.__dict__[model.base_model_prefix] = _StandIn(model.base_model, call)
    return shell


@torch.no_grad()
def try_family(model: PreTrainedModel, tokenizer: Any, head: str, may_be_decoder: bool) -> str | None:
    """Say why the model cannot do the work of this `head`, or else mark it if its results change with the padding."""
    template, special = PairTokenizer(tokenizer).template, set(tokenizer.all_special_ids)
    ordinary = (token for token in range(len(tokenizer) // 2, len(tokenizer)) if token not in special)
    other, *words = np.resize(list(islice(ordinary, 13)), 13).tolist()
    start = [*template.before, *words[:4], *(template.between if head == "qa" else ())]
    ids, middle = [*start, *words[4:], *template.after], len(start) + 2

    def row(ids: list[int], filler: int = 0, padding: int = 0) -> Batch:
        batch = pair_batch([ids], np.array([len(start)]), template) if head == "qa" else pad([ids], 0)
        batch = batch.resized(len(ids) + padding)
        batch.inputs["input_ids"][~batch.mask] = filler
        return batch

    def same(first: Tensor, second: Tensor, tolerance: float) -> bool:
        return torch.allclose(first, second, tolerance, tolerance, equal_nan=True)

    # Losses and adaptation call the encoder and the head apart, which must give what the whole model gives.
    states, name = encode(model, row(ids))[0], "start_logits" if head == "qa" else "logits"
    halves = apply_head(model, states[None], row(ids) if head == "qa" else None)[name]
    if halves.shape[:2] != (1, len(ids)) or not same(model(**row(ids).inputs)[name], halves, 1e-4):
        return "gives other logits when it is run again, or when its encoder and its head are run apart"

    # In a decoder, another token in the middle changes the states after it, and none before it.
    changed = encode(model, row([*ids[:middle], other, *ids[middle + 1 :]]))[0]
    before, after = (same(changed[part], states[part], 1e-6) for part in (slice(middle), slice(middle + 1, None)))
    if before and not after and not may_be_decoder:
        return "is a decoder, so its tokens do not see the text after them"

    # A convolution or a pooling layer sees past the mask. Two rows of one shape show even the least of that.
    first, second = (encode(model, row(ids, filler, padding=9))[0, : len(ids)] for filler in (template.pad, other))
    if not (same(first, second, 1e-7) and same(first, states, 1e-3)):
        shortest = next((length for length in range(1, len(ids)) if runs(model, length)), len(ids))
        add_needs(model, no_padding=True, shortest=shortest)
    return None


@torch.no_grad()
def runs(model: PreTrainedModel, length: int) -> bool:
    """Whether the encoder takes a row of this length, on its device and in the present precision."""
    try:
        model.base_model(**pad([np.arange(length)], 0).to(model.device).inputs)
    except (RuntimeError, IndexError):
        return False
    return True
