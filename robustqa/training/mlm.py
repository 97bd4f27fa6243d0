"""Masked language modelling as a task for the loop."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, cut_into_pieces, pad
from robustqa.data.readability import check_corpus
from robustqa.data.tokens import PairTokenizer, Template, ranges
from robustqa.errors import UserError
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, Tokenizer, check_length, load_model, load_trained, save_model
from robustqa.models.packing import packs
from robustqa.models.sources import ModelSource, find_model, pretrained_ancestor
from robustqa.models.surgery import copy_encoder, copy_weights
from robustqa.results.runs import CHECKPOINT
from robustqa.settings import MASK_RATE, TrainSettings, WindowSettings
from robustqa.training.learner import Loss, Task, Validation
from robustqa.training.losses import mlm_loss
from robustqa.training.recipe import Recipe
from robustqa.training.validation import inherit_answering

log = logging.getLogger(__name__)

# A corpus lists each sentence beside its variants, so single held-out lines would have near copies in training.
# Blocks are held out instead, and the lines around them are left out of both sides.
BLOCK, MARGIN, MOST_BLOCKS, LINES_PER_BLOCK = 40, 10, 20, 1000


@dataclass(frozen=True)
class Corpus:
    """A row is a line, or a part of one that is too long for the model."""

    ids: np.ndarray
    first: np.ndarray
    size: np.ndarray
    masked: np.ndarray  # how many of each row's tokens are predicted: at least one, so the loss is always defined
    template: Template
    mask_id: int
    ordinary_ids: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.size + len(self.template.before) + len(self.template.after)

    def batch(self, rows: np.ndarray, *seed: int) -> Batch:
        """Of the chosen tokens 80% become [MASK], 10% a random token, and 10% stay. Each row draws on its own."""
        sequences, places, labels = [], [], []
        for number, row in enumerate(rows.tolist()):
            rng = np.random.default_rng([*seed, row])
            ids = self.ids[self.first[row] : self.first[row] + self.size[row]].copy()
            chosen = rng.choice(len(ids), self.masked[row], replace=False)
            labels.append(ids[chosen])
            fate = rng.random(len(chosen))
            ids[chosen] = np.select(
                [fate < 0.8, fate < 0.9], [self.mask_id, rng.choice(self.ordinary_ids, len(chosen))], ids[chosen]
            )
            sequences.append([*self.template.before, *ids.tolist(), *self.template.after])
            places.append(np.stack([np.full(len(chosen), number), chosen + len(self.template.before)], axis=1))
        return pad(sequences, self.template.pad, places=np.concatenate(places), labels=np.concatenate(labels))


def make_corpus(lines: Sequence[str], tokenizer: Tokenizer, max_length: int, rate: float, seed: int) -> Corpus:
    if tokenizer.mask_token_id is None:
        raise UserError("This model's tokenizer has no mask token, so it cannot be trained on masked text.")
    encoder = PairTokenizer(tokenizer)
    tokens, template = encoder.cached(lines), encoder.template
    room = max_length - len(template.before) - len(template.after)
    if room < 1:
        raise UserError(f"--max-length {max_length} leaves no room beside the special tokens. Raise it.")
    parts = -(-tokens.counts // room)
    line, skipped = np.repeat(np.arange(len(lines)), parts), ranges(np.zeros_like(parts), parts) * room
    if not len(line):
        raise UserError("The corpus holds no text. Build one with aug_context.py.")
    size = np.minimum(room, tokens.counts[line] - skipped)
    masked = np.maximum(1, (rate * size + np.random.default_rng(seed).random(len(size))).astype(np.int64))
    ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
    return Corpus(tokens.ids, tokens.bounds[line] + skipped, size, masked, template, tokenizer.mask_token_id, ordinary)


def hold_out(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and the rows to measure on."""
    rows = np.arange(count)
    if count < 5 * (BLOCK + 2 * MARGIN):
        if count < 10:
            log.warning("The corpus is too small to hold any of it out, so the loss is measured on the training text.")
            return rows, rows
        return rows[: -(count // 10)], rows[-(count // 10) :]
    blocks = int(np.clip(count // LINES_PER_BLOCK, 1, MOST_BLOCKS))
    starts = ((np.arange(blocks) + 0.5) * count / blocks).astype(np.int64) - BLOCK // 2
    around = ranges(starts - MARGIN, np.full(blocks, BLOCK + 2 * MARGIN))
    return np.setdiff1d(rows, around), ranges(starts, np.full(blocks, BLOCK))


@torch.inference_mode()
def held_out_loss(model: PreTrainedModel, corpus: Corpus, rows: np.ndarray, hardware: Hardware) -> float:
    """In nats per masked token, with the same masks at every call."""
    model.eval()
    total = torch.zeros((), device=hardware.device)
    ours = rows[hardware.rank :: hardware.processes]
    for piece in cut_into_pieces(ours, corpus.lengths, min(hardware.piece_tokens, 4096), packs(model)):
        with hardware.autocast():
            total += mlm_loss(model, corpus.batch(piece).to(hardware.device)) * int(corpus.masked[piece].sum())
    return sum(hardware.gather([total.item()])) / int(corpus.masked[rows].sum())


def borrow_mlm_head(loaded: Loaded, parent: ModelSource, donor: str | None) -> ModelSource | None:
    """Copy in the MLM head of `donor`, or else that of the parent's pretrained ancestor, and say whose it was."""
    name = donor or pretrained_ancestor(parent)
    if not name:
        log.warning(f"{parent.name} has no MLM head, so a random one is used. --mlm-head-from names a better one.")
        return None
    source = find_model(name)
    copy_weights(load_model(source, head="mlm").model, loaded.model, loaded.fresh)
    return source


def mlm_task(
    corpus: Corpus, hardware: Hardware, seed: int, keep: Callable[[Path], None], loss: Loss = mlm_loss
) -> Task:
    training, held_out = hold_out(len(corpus.size))
    log.info(f"{len(training):,} lines to train on, {len(held_out):,} held out.")

    def validate(model: PreTrainedModel) -> Validation:
        nats = held_out_loss(model, corpus, held_out, hardware)
        return Validation(-nats, {"val/MLM_loss": nats}, keep)

    def collate(rows: np.ndarray, step: int) -> Batch:
        return corpus.batch(rows, seed, step)

    return Task(
        lambda epoch: training, corpus.lengths, collate, loss, validate, corpus.masked, loss_tag="train/MLM_loss"
    )


def mlm_recipe(
    parent: ModelSource,
    loaded: Loaded,
    hardware: Hardware,
    lines: Sequence[str],
    *,
    max_length: int = WindowSettings.max_length,
    mask_rate: float = MASK_RATE,
    mlm_head_from: str | None = None,
    qa_head_from: ModelSource | None = None,
    loss: Loss = mlm_loss,
    seed: int = TrainSettings.seed,
) -> Recipe:
    """Learn to fill in masked tokens. The checkpoint is the model itself, or its encoder under another's QA head."""
    check_corpus(loaded.tokenizer, lines)
    check_length(loaded, max_length)
    corpus = make_corpus(lines, loaded.tokenizer, max_length, mask_rate, seed)
    donor = borrow_mlm_head(loaded, parent, mlm_head_from) if loaded.fresh else None

    def keep(run: Path) -> None:
        model = loaded.model
        if qa_head_from:
            model = load_trained(qa_head_from).model
            copy_encoder(loaded.model, model)
        save_model(model, loaded.tokenizer, run / CHECKPOINT)
        if qa_head_from:
            inherit_answering(qa_head_from, run)

    task = mlm_task(corpus, hardware, seed, keep, loss)
    return Recipe("tapt", parent, loaded, task, hardware, {"corpus": lines}, {"mlm_head": donor})
