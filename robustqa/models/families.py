"""Find out, when a model is loaded, whether its family can do the work, and whether its rows may be padded.

The families that pack their rows are known. Any other is tried on a few made-up rows, so no list of them is kept.
"""

import logging
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, pad, pair_batch
from robustqa.data.tokens import PairTokenizer
from robustqa.errors import UserError, first_line
from robustqa.models.forward import add_needs, apply_head, encode
from robustqa.models.packing import PACKABLE
from robustqa.models.sources import ModelSource

log = logging.getLogger(__name__)

REMEDY = "Choose an encoder that docs/methods.md lists, such as DistilBERT or RoBERTa."


def check_vocabulary(source: ModelSource, model: PreTrainedModel, tokenizer: Any, head: str) -> None:
    """Every token that a row can hold needs an embedding. Some published tokenizers have spare special tokens."""
    pair = tokenizer("a", "a")
    used = {*pair["input_ids"], tokenizer.pad_token_id, tokenizer.unk_token_id}
    spare = set(tokenizer.all_special_ids) - used - {tokenizer.mask_token_id if head == "mlm" else None}
    needed = max(set(tokenizer.get_vocab().values()) - spare) + 1
    if needed > (rows := getattr(model.config, "vocab_size", needed)):
        raise UserError(
            f"The tokenizer of {source.name} has {needed:,} tokens, but its model has only {rows:,} embeddings. Save "
            "the model's own tokenizer there, or call resize_token_embeddings(len(tokenizer)) and save the model again."
        )
    if head != "qa":
        return
    types, known = max(pair.get("token_type_ids", [0])) + 1, getattr(model.config, "type_vocab_size", 0)
    if 0 < known < types and model.config.model_type in PACKABLE:  # for the others, trying them shows it
        raise UserError(
            f"The tokenizer of {source.name} gives {types} token types, but its model knows only {known}. Save the "
            "model's own tokenizer there."
        )


def try_family(source: ModelSource, model: PreTrainedModel, tokenizer: Any, head: str) -> None:
    """Refuse a model that cannot do the work of this `head`, and mark one whose results change with the padding."""
    if model.config.model_type in PACKABLE and not getattr(model.config, "is_decoder", False):
        return
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            row = _MadeUpRow(model, tokenizer, head)
            if not row.halves_agree():
                fault = "gives other logits when it is run again, or when its encoder and its head are run apart"
            elif not source.run and row.reads_one_way():  # a decoder that the first release has trained still opens
                fault = "is a decoder, so its tokens do not see the text after them"
            else:
                if row.feels_padding():
                    shortest = next((length for length in range(1, len(row.ids)) if _runs(model, length)), len(row.ids))
                    add_needs(model, no_padding=True, shortest=shortest)
                return
    except Exception as error:  # each family fails in its own way, as when it needs an image or a fixed length
        fault = f"does not run on plain text ({first_line(error)})"
    raise UserError(f"{source.name} is a {model.config.model_type} model, which {fault}. {REMEDY}")


def try_half_precision(model: PreTrainedModel) -> None:
    """Call it under autocast, with the model on its device. The first DeBERTa's mask overflows there, for one."""
    if model.config.model_type not in PACKABLE and not _runs(model, 15):
        log.warning(f"A {model.config.model_type} encoder fails in half precision, so it runs in fp32.")
        add_needs(model, fp32=True)


@torch.no_grad()
def _runs(model: PreTrainedModel, length: int) -> bool:
    try:
        model.base_model(**pad([np.arange(length)], 0).to(model.device).inputs)
    except (RuntimeError, IndexError):
        return False
    return True


class _MadeUpRow:
    """A short row of ordinary tokens, shaped as the head's rows are, and the encoder's states for it."""

    PADDING = 9

    def __init__(self, model: PreTrainedModel, tokenizer: Any, head: str) -> None:
        self.model, self.head, self.template = model, head, PairTokenizer(tokenizer).template
        special = set(tokenizer.all_special_ids)
        ordinary = (token for token in range(len(tokenizer) // 2, len(tokenizer)) if token not in special)
        self.other, *words = np.resize(list(islice(ordinary, 13)), 13).tolist()
        start = [*self.template.before, *words[:4], *(self.template.between if head == "qa" else ())]
        self.ids, self.lead = [*start, *words[4:], *self.template.after], len(start)
        self.states = encode(model, self.batch(self.ids))[0]

    def batch(self, ids: list[int]) -> Batch:
        return pair_batch([ids], np.array([self.lead]), self.template) if self.head == "qa" else pad([ids], 0)

    def halves_agree(self) -> bool:
        """Losses and adaptation call the encoder and the head apart, which must give what the whole model gives."""
        batch = self.batch(self.ids)
        whole = self.model(**batch.inputs)
        halves = apply_head(self.model, self.states[None], batch if self.head == "qa" else None)
        name = "start_logits" if self.head == "qa" else "logits"
        return halves[name].shape[:2] == (1, len(self.ids)) and _same(whole[name], halves[name], 1e-4)

    def feels_padding(self) -> bool:
        """A convolution or a pooling layer sees past the mask. Two rows of one shape show even the least of that."""
        found = []
        for filler in (self.template.pad, self.other):
            padded = self.batch(self.ids).resized(len(self.ids) + self.PADDING)
            padded.inputs["input_ids"][~padded.mask] = filler
            found.append(encode(self.model, padded)[0, : len(self.ids)])
        return not (_same(found[0], found[1], 1e-7) and _same(found[0], self.states, 1e-3))

    def reads_one_way(self) -> bool:
        """Whether another token in the middle changes the states after it, and none before it."""
        at = self.lead + 2
        states = encode(self.model, self.batch([*self.ids[:at], self.other, *self.ids[at + 1 :]]))[0]
        return _same(states[:at], self.states[:at], 1e-6) and not _same(states[at + 1 :], self.states[at + 1 :], 1e-6)


def _same(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return torch.allclose(first, second, tolerance, tolerance, equal_nan=True)
