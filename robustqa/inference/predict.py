"""Run a QA model over windows, on one process or several, keeping finished work in case of an interruption."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from robustqa.data.batches import cut_into_pieces, window_batch
from robustqa.data.windows import Windows
from robustqa.errors import UserError
from robustqa.hardware import Hardware
from robustqa.inference.logits import Logits, blank_logits
from robustqa.models.forward import span_logits
from robustqa.models.packing import packs
from robustqa.progress import progress_bar
from robustqa.storage import digest, read_arrays, write_arrays

log = logging.getLogger(__name__)

SHARD_VERSION = 1
PIECES_PER_ROUND = 32  # for each process; results are fetched from the device, gathered and saved once a round


def predict(model: PreTrainedModel, windows: Windows, hardware: Hardware, shards: Path | None = None) -> Logits:
    """Logits for every window, in every process. Work in progress is kept in the folder `shards`, and found there."""
    logits = blank_logits(windows)
    todo = np.ones(len(windows), bool)
    for rows, scores in hardware.share(_read_shards(shards) if shards and hardware.is_main else []):
        logits.scores[logits.tokens_of(rows)] = scores
        todo[rows] = False
    if not todo.all():
        log.info(f"Resuming: {(~todo).sum():,} of {len(todo):,} windows are done.")

    pieces = cut_into_pieces(np.flatnonzero(todo), windows.lengths, hardware.share(hardware.piece_tokens), packs(model))
    size = PIECES_PER_ROUND * hardware.processes
    model.eval()
    with progress_bar("Predicting", int(windows.lengths.sum()), "token", int(windows.lengths[~todo].sum())) as bar:
        for low in range(0, len(pieces), size):
            ours = pieces[low : low + size][hardware.rank :: hardware.processes]
            for rows, padded in hardware.gather(_run(model, windows, ours, hardware, bar.update)):
                logits.fill(rows, padded)
            if shards and hardware.is_main and low + size < len(pieces):
                rows = np.concatenate(pieces[low : low + size])
                finished = {"rows": rows, "scores": logits.scores[logits.tokens_of(rows)]}
                write_arrays(shards / f"{digest(rows.tolist())}.safetensors", SHARD_VERSION, finished)
    if not np.isfinite(logits.scores).all():
        raise UserError("The model gives logits that are not finite. Try --precision fp32, or another checkpoint.")
    return logits


@torch.inference_mode()
def _run(
    model: PreTrainedModel,
    windows: Windows,
    pieces: list[np.ndarray],
    hardware: Hardware,
    advance: Callable[[int], object],
) -> list[tuple[np.ndarray, np.ndarray]]:
    outputs = []
    while pieces:
        rows, *pieces = pieces
        tokens = int(windows.lengths[rows].sum())
        if tokens <= hardware.piece_tokens or len(rows) == 1:
            try:
                with hardware.autocast():
                    outputs.append((rows, span_logits(model, window_batch(windows, rows).to(hardware.device))))
                advance(tokens * hardware.processes)
                continue
            except (RuntimeError, MemoryError) as error:
                hardware.shrink_pieces(error, len(rows), tokens)
        pieces = cut_into_pieces(rows, windows.lengths, hardware.piece_tokens, packs(model)) + pieces
    return [(rows, output.cpu().numpy()) for rows, output in outputs]


def _read_shards(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for path in sorted(folder.glob("*.safetensors")):
        try:
            arrays, _ = read_arrays(path, SHARD_VERSION)
            found.append((arrays["rows"], arrays["scores"]))
        except UserError:
            log.warning(f"{path} is damaged, so its windows are predicted again.")
    return found
