"""One pass over unlabelled rows, with the weights carried from batch to batch, and a guard against a collapse."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from robustqa.data.batches import Batch
from robustqa.errors import UserError
from robustqa.inference.predict import Outputs
from robustqa.models.hardware import Hardware
from robustqa.results.runs import Run
from robustqa.settings import StreamSettings
from robustqa.terminal import progress_bar
from robustqa.training import loop, state
from robustqa.training.board import Board
from robustqa.tta.adapted_model import AdaptedModel, Method, entropy

log = logging.getLogger(__name__)

PROBE_EVERY = 32  # batches; each probe costs a forward pass of the source model
EVIDENCE = 8  # the fewest compared predictions to judge by
LEAST_AGREEMENT = 0.25  # adaptation that helps changes a small share of the answers, and a collapse nearly all


def segments(dataset: np.ndarray, settings: StreamSettings) -> list[list[np.ndarray]]:
    """The stream's batches, in the stretches between resets. Datasets come in turn, each shuffled by the seed."""
    found = []
    for number in np.unique(dataset):
        rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(dataset == number))
        found.append([rows[low : low + settings.batch_size] for low in range(0, len(rows), settings.batch_size)])
    return [[rows for segment in found for rows in segment]] if settings.online else found


@torch.no_grad()
def drift(adapted: nn.Module, source: nn.Module) -> float:
    """How far the trainable weights have moved, as a share of their length at the start."""
    pairs = [pair for pair in zip(adapted.parameters(), source.parameters(), strict=True) if pair[0].requires_grad]
    moved, length = torch.stack([torch.stack([now.dist(before), before.norm()]) for now, before in pairs]).norm(dim=0)
    return float(moved / length)


def agreement(adapted: Tensor, source: Tensor, null_class: Tensor | int) -> tuple[int, int]:
    """How often the two models predict the same, and out of how many, leaving out where both say "nothing here"."""
    ours, theirs = adapted.argmax(-1), source.argmax(-1)
    said = (ours != null_class) | (theirs != null_class)
    return int((said & (ours == theirs)).sum()), int(said.sum())


@dataclass
class Position:
    segment: int = 0
    batch: int = 0  # within the segment
    trusted: int = 0  # batches of the segment that the guard has passed
    agreement: tuple[int, int] = (0, 0)  # the evidence since then
    collapses: list[str] = field(default_factory=list)


@dataclass
class Stream:
    """Adapts copies of `source`, which itself never changes, and fills `outputs`. No label is in here."""

    source: PreTrainedModel
    outputs: Outputs
    dataset: np.ndarray  # of each row, as a number
    make_method: Callable[..., Method]
    settings: StreamSettings
    hardware: Hardware
    calibration: Outputs | None = None  # source-domain text for EATA; without it, the stream's first batches serve

    def run(self, scratch: Path, board_folder: Path, save_seconds: float) -> dict[str, Any]:
        """Go on from the state in the folder `scratch`, if there is one. Returns notes for the record."""
        plan, self._state_file = segments(self.dataset, self.settings), scratch / "state.safetensors"
        saved, notes = state.read_state(self._state_file) or ({}, {})
        self._at = at = Position(**notes.get("position", {}))
        done = sum(map(len, plan[: at.segment])) + at.batch
        if saved:
            self.outputs.scores[:] = saved["outputs"]
            log.info(f"Resuming after batch {done:,}.")
        self._board, self._step = Board(board_folder, done, notes.get("events")), done
        began = saved_at = noted_at = time.monotonic()

        with progress_bar("Adapting", total := sum(map(len, plan)), "batch", done) as bar:
            for batches in plan[at.segment :]:
                self._start_segment(batches, saved)
                fault = None
                try:
                    while at.batch < len(batches) and not fault:
                        with state.uninterrupted(), self.hardware.autocast():
                            fault = self._adapt(batches)
                        bar.update()
                        if (now := time.monotonic()) - noted_at > loop.PROGRESS_SECONDS:  # for status.py
                            pace, noted_at = (now - began) / (self._step - done), now
                            Run(scratch).note_progress(self._step, total, pace * (total - self._step))
                        if not fault and now - saved_at > save_seconds:
                            self._save()
                            saved_at = time.monotonic()
                except KeyboardInterrupt:
                    if not fault:
                        self._save()
                    raise
                if fault:
                    self._fall_back(batches, fault)
                    bar.update(len(batches) - at.batch)
                at.segment, at.batch, at.trusted, at.agreement, saved = at.segment + 1, 0, 0, (0, 0), {}
                del self._subject, self._method, self._modules  # so that the next copy can use their memory
        order = " ".join(str(row) for batches in plan for rows in batches for row in rows)
        return {"collapses": at.collapses, "order": order}

    def _start_segment(self, batches: list[np.ndarray], saved: dict[str, np.ndarray]) -> None:
        settings, hardware, text = self.settings, self.hardware, self.calibration or self.outputs
        self._subject = AdaptedModel(hardware.copy(self.source), settings.lr, settings.parameters, hardware.scaler())
        first = segments(np.zeros_like(text.lengths), settings)[0] if self.calibration else batches
        self._subject.calibration = lambda: (self._batch(rows, text) for rows in first[: settings.fisher_batches])
        with hardware.autocast():
            self._method = self.make_method(self._subject, **settings.options)
        self._modules = nn.ModuleList(part for part in (self._subject, self._method) if isinstance(part, nn.Module))
        if saved:
            state.restore_state(saved, self._modules, self._subject.optimizer)
            if (memory := getattr(self._method, "memory", None)) is not None:  # a method's replayed batches
                memory.extend(map(self._batch, batches[: self._at.batch][-memory.maxlen :]))

    def _adapt(self, batches: list[np.ndarray]) -> str | None:
        """Answer the next batch and learn from it. Say what is wrong, if the guard finds a fault."""
        at, subject = self._at, self._subject
        state.seed_step(self.settings.seed, at.batch)
        batch = self._batch(batches[at.batch])
        subject.measures.clear()
        logits = [self._method(batch) for _ in range(self.settings.steps)][-1].detach()
        if self.settings.predict_after:
            logits = torch.no_grad()(subject.logits)(batch)
        self.outputs.store(batches[at.batch], logits.cpu().numpy())

        subject.measures.setdefault("entropy", entropy(subject.counted(logits, batch)).mean())
        fault = self._guard(batch, logits, is_probe=at.batch % PROBE_EVERY == 1 or at.batch == len(batches) - 1)
        measures = {f"adapt/{name}": float(value) for name, value in subject.measures.items()}
        self._board.scalars({"adapt/kept": 1.0} | measures, self._step)
        at.batch, self._step = at.batch + 1, self._step + 1
        return fault

    @torch.no_grad()
    def _guard(self, batch: Batch, logits: Tensor, is_probe: bool) -> str | None:
        """Notice without labels that adaptation has gone wrong. Agreement is measured even with the guard off."""
        at, subject, is_on = self._at, self._subject, self.settings.guard
        if not all(values.isfinite().all() for values in (logits, *subject.measures.values())):
            if not is_on:
                raise UserError("Adaptation made the model's numbers infinite. Lower --lr, or leave the guard on.")
            return "the numbers stopped being finite"
        if is_on and not drift(subject.model, self.source) < 1:
            return "the weights moved further than their own length"
        if is_probe and self.settings.method != "none":
            ours, theirs = (subject.counted(one, batch) for one in (logits, subject.logits(batch, self.source)))
            same, compared = agreement(ours, theirs, subject.null_classes(batch))
            at.agreement = same, compared = at.agreement[0] + same, at.agreement[1] + compared
            subject.measures["agreement"] = torch.tensor(same / compared if compared else 1.0)
            if compared >= EVIDENCE:
                if is_on and same / compared < LEAST_AGREEMENT:
                    return f"only {same / compared:.0%} of its predictions agreed with the source model's"
                at.trusted, at.agreement = at.batch + 1, (0, 0)
        return None

    @torch.no_grad()
    def _fall_back(self, batches: list[np.ndarray], fault: str) -> None:
        at = self._at
        at.collapses.append(
            f"Adaptation collapsed by batch {at.batch} of {len(batches)}: {fault}. "
            f"The source weights answer from batch {at.trusted + 1} on. Lower --lr."
        )
        log.warning(at.collapses[-1])
        for rows in batches[at.trusted :]:
            with self.hardware.autocast():
                self.outputs.store(rows, self._subject.logits(self._batch(rows), self.source).cpu().numpy())
        self._step += len(batches) - at.batch

    def _batch(self, rows: np.ndarray, text: Outputs | None = None) -> Batch:
        return (text or self.outputs).collate(rows).to(self.hardware.device)

    @state.uninterrupted()
    def _save(self) -> None:
        notes = {"position": asdict(self._at), "events": self._board.sizes()}
        state.save_state(self._state_file, self._modules, self._subject.optimizer, notes, outputs=self.outputs.scores)
