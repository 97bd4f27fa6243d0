"""Run a model over many rows, on one process or several, keeping finished work in case of an interruption."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, cut_into_pieces, window_batch
from robustqa.data.windows import Windows
from robustqa.errors import UserError
from robustqa.models.forward import span_logits
from robustqa.models.hardware import Hardware
from robustqa.models.packing import packs
from robustqa.results.logits import Logits, blank_logits
from robustqa.storage import digest, read_arrays, write_arrays
from robustqa.terminal import progress_bar

log = logging.getLogger(__name__)

SHARD_VERSION = 1
PIECES_PER_ROUND = 32  # for each process; results are fetched from the device, gathered and saved once a round


@dataclass(frozen=True)
class Outputs:
    """Windows or sentences, with room for their logits. No label is in here."""

    lengths: np.ndarray  # of each row, in tokens
    collate: Callable[[np.ndarray], Batch]
    forward: Callable[[PreTrainedModel, Batch], Tensor]
    scores: np.ndarray
    places: Callable[[np.ndarray], np.ndarray]  # where some rows' logits are in `scores`
    store: Callable[[np.ndarray, np.ndarray], None]  # puts them there, from a model's padded output


def window_outputs(windows: Windows, logits: Logits) -> Outputs:
    collate = partial(window_batch, windows)
    return Outputs(windows.lengths, collate, span_logits, logits.scores, logits.tokens_of, logits.fill)


def predict(model: PreTrainedModel, windows: Windows, hardware: Hardware) -> Logits:
    logits = blank_logits(windows)
    fill_outputs(model, window_outputs(windows, logits), hardware, None)
    return logits


def fill_outputs(
    model: PreTrainedModel, outputs: Outputs, hardware: Hardware, shards: Path | None, quiet: bool = False
) -> np.ndarray:
    """Logits for every row, in every process. Work in progress is kept in the folder `shards`, and found there."""
    lengths, todo = outputs.lengths, np.ones(len(outputs.lengths), bool)
    for rows, scores in hardware.share(_read_shards(shards) if shards and hardware.is_main else []):
        outputs.scores[outputs.places(rows)] = scores
        todo[rows] = False
    if not todo.all():
        log.info(f"Resuming: {(~todo).sum():,} of {len(todo):,} windows are done.")

    pieces = cut_into_pieces(np.flatnonzero(todo), lengths, hardware.share(hardware.piece_tokens), packs(model))
    size = PIECES_PER_ROUND * hardware.processes
    if any(module.training for module in model.modules()):  # asking is quicker than setting
        model.eval()
    total, done = int(lengths.sum()), int(lengths[~todo].sum())
    with tqdm(disable=True) if quiet or len(pieces) < 2 else progress_bar("Predicting", total, "token", done) as bar:
        for low in range(0, len(pieces), size):
            ours = pieces[low : low + size][hardware.rank :: hardware.processes]
            for rows, padded in hardware.gather(_run(model, outputs, ours, hardware, bar.update)):
                outputs.store(rows, padded)
            rows = np.concatenate(pieces[low : low + size])
            finished = {"rows": rows, "scores": outputs.scores[outputs.places(rows)]}
            if not np.isfinite(finished["scores"]).all():
                raise UserError("The model gives logits that are not finite. Try --precision fp32, or another model.")
            if shards and hardware.is_main and low + size < len(pieces):
                write_arrays(shards / f"{digest(rows.tolist())}.safetensors", SHARD_VERSION, finished)
    return outputs.scores


def gives_again(model: PreTrainedModel, outputs: Outputs, saved: Logits | np.ndarray, hardware: Hardware) -> bool:
    """Whether the model gives these saved logits for the first few rows, but for rounding."""
    scores = saved.scores if isinstance(saved, Logits) else saved
    if scores.shape != outputs.scores.shape:
        return False
    first = np.arange(len(outputs.lengths))[:8]
    for rows, padded in _run(model.eval(), outputs, [first], hardware, lambda tokens: None):
        outputs.store(rows, padded)
    now, then = outputs.scores[outputs.places(first)], scores[outputs.places(first)]
    return bool(np.abs(now - then).max() <= 0.25 * now.std())  # 16-bit rounding stays well within that


@torch.inference_mode()
def _run(
    model: PreTrainedModel,
    outputs: Outputs,
    pieces: list[np.ndarray],
    hardware: Hardware,
    advance: Callable[[int], object],
) -> list[tuple[np.ndarray, np.ndarray]]:
    done = []
    while pieces:
        rows, *pieces = pieces
        tokens = int(outputs.lengths[rows].sum())
        if tokens <= hardware.piece_tokens or len(rows) == 1:
            try:
                with hardware.autocast():
                    done.append((rows, outputs.forward(model, outputs.collate(rows).to(hardware.device))))
                advance(tokens * hardware.processes)
                continue
            except (RuntimeError, MemoryError) as error:
                hardware.shrink_pieces(error, len(rows), tokens)
        pieces = cut_into_pieces(rows, outputs.lengths, hardware.piece_tokens, packs(model)) + pieces
    return [(rows, padded.cpu().numpy()) for rows, padded in done]


def _read_shards(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for path in sorted(folder.glob("*.safetensors")):
        try:
            arrays, _ = read_arrays(path, SHARD_VERSION)
            found.append((arrays["rows"], arrays["scores"]))
        except UserError:
            log.warning(f"{path} is damaged, so its windows are predicted again.")
    return found
