"""One pass over unlabelled samples, with the weights carried from batch to batch."""

import logging
import time
from collections.abc import Iterator, Sequence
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
from robustqa.progress import progress_bar
from robustqa.results.runs import Run
from robustqa.settings import SAVE_SECONDS, StreamSettings
from robustqa.training import loop, state
from robustqa.training.board import Board
from robustqa.tta import guard
from robustqa.tta.adapted_model import AdaptedModel, entropy
from robustqa.tta.methods import find_method

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Samples:
    """A task's rows, as the stream needs them. Their labels are not here, so no method can see them."""

    dataset: np.ndarray  # each sample's, as a number
    outputs: Outputs


@dataclass
class Position:
    segment: int = 0
    batch: int = 0  # within the segment
    trusted: int = 0  # batches of the segment that the guard has passed
    agreement: tuple[int, int] = (0, 0)  # the evidence since then
    collapses: list[str] = field(default_factory=list)


def segments(dataset: np.ndarray, settings: StreamSettings) -> list[list[np.ndarray]]:
    """The stream's batches, in the stretches between resets. Datasets come in turn, each shuffled by the seed."""
    found = []
    for number in np.unique(dataset):
        rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(dataset == number))
        found.append([rows[low : low + settings.batch_size] for low in range(0, len(rows), settings.batch_size)])
    return [[rows for segment in found for rows in segment]] if settings.online else found


@dataclass
class Stream:
    """Adapts copies of `source`, which itself never changes, and fills `samples.outputs`."""

    source: PreTrainedModel
    samples: Samples
    settings: StreamSettings
    hardware: Hardware
    calibration: Samples | None = None  # source-domain text for EATA; without it, the stream's first batches serve
    state_file: Path | None = None
    board_folder: Path | None = None
    save_seconds: float = SAVE_SECONDS

    def run(self) -> dict[str, Any]:
        """Go on from the saved state, if there is one. Returns notes for the record."""
        plan = segments(self.samples.dataset, self.settings)
        saved = state.read_state(self.state_file) if self.state_file else None
        self._at = at = Position(**saved[1]["position"]) if saved else Position()
        self._step = sum(map(len, plan[: at.segment])) + at.batch
        if saved:
            self.samples.outputs.scores[:] = saved[0]["outputs"]
            log.info(f"Resuming after batch {self._step:,}.")
        self._board = Board(self.board_folder, self._step, saved and saved[1]["events"])
        self._began_at = self._saved_at = self._noted_at = time.monotonic()
        self._first_step, self._total = self._step, sum(map(len, plan))
        with progress_bar("Adapting", self._total, "batch", self._step) as self._bar:
            for batches in plan[at.segment :]:
                self._run_segment(batches, saved[0] if saved else None)
                at.segment, at.batch, at.trusted, at.agreement, saved = at.segment + 1, 0, 0, (0, 0), None
        order = " ".join(str(row) for batches in plan for rows in batches for row in rows)
        return {"collapses": at.collapses, "order": order}

    def _run_segment(self, batches: list[np.ndarray], saved: dict[str, np.ndarray] | None) -> None:
        at, settings = self._at, self.settings
        subject = AdaptedModel(
            self.hardware.copy(self.source), settings.lr, settings.parameters, self.hardware.scaler()
        )
        subject.calibration = lambda: self._calibration_batches(batches)
        with self.hardware.autocast():
            method = find_method(settings.method)(subject, **settings.options)
        modules = nn.ModuleList([subject, method] if isinstance(method, nn.Module) else [subject])
        if saved:
            state.restore_state(saved, modules, subject.optimizer)
            if (memory := getattr(method, "memory", None)) is not None:  # a method's replayed batches
                memory.extend(map(self._batch, batches[: at.batch][-memory.maxlen :]))

        fault = None
        try:
            while at.batch < len(batches) and not fault:
                with state.uninterrupted(), self.hardware.autocast():
                    state.seed_step(settings.seed, at.batch)
                    batch = self._batch(batches[at.batch])
                    subject.measures.clear()
                    logits = [method(batch) for _ in range(settings.steps)][-1]
                    if settings.predict_after:
                        logits = torch.no_grad()(subject.logits)(batch)
                    self.samples.outputs.store(batches[at.batch], logits.detach().cpu().numpy())
                    fault = self._inspect(subject, batch, logits.detach(), len(batches))
                    at.batch, self._step = at.batch + 1, self._step + 1
                self._bar.update()
                self.note_progress()
                if not fault and time.monotonic() - self._saved_at > self.save_seconds:
                    self._save(modules, subject)
        except KeyboardInterrupt:
            if not fault:
                self._save(modules, subject)
            raise
        if fault:
            self._fall_back(subject, batches, fault)

    def _inspect(self, subject: AdaptedModel, batch: Batch, logits: Tensor, batches: int) -> str | None:
        """Log the batch's measures, and say what is wrong if the guard finds a fault."""
        at, counted = self._at, subject.counted(logits, batch)
        measures = {name: float(value) for name, value in subject.measures.items()}
        measures = {"kept": 1.0, "entropy": float(entropy(counted).mean()), **measures}
        fault = None
        if not guard.finite(logits, *subject.measures.values()):
            if not self.settings.guard:
                raise UserError("Adaptation made the model's numbers infinite. Lower --lr, or leave the guard on.")
            fault = "the numbers stopped being finite"
        elif self.settings.guard and not guard.drift(subject.model, self.source) < guard.MOST_DRIFT:
            fault = "the weights moved further than their own length"
        elif self.settings.method != "none" and guard.is_probe(at.batch, batches):
            agreement = guard.Agreement(*at.agreement)
            with torch.no_grad():
                unadapted = subject.counted(subject.logits(batch, self.source), batch)
            agreement.add(counted, unadapted, subject.null_classes(batch))
            measures["agreement"], at.agreement = agreement.share, (agreement.same, agreement.compared)
            if agreement.compared >= guard.EVIDENCE:
                if self.settings.guard and agreement.share < guard.LEAST_AGREEMENT:
                    fault = f"only {agreement.share:.0%} of its predictions agreed with the source model's"
                else:
                    at.trusted, at.agreement = at.batch + 1, (0, 0)
        self._board.scalars({f"adapt/{name}": value for name, value in measures.items()}, self._step)
        return fault

    @torch.no_grad()
    def _fall_back(self, subject: AdaptedModel, batches: list[np.ndarray], fault: str) -> None:
        at = self._at
        message = (
            f"Adaptation collapsed by batch {at.batch} of {len(batches)}: {fault}. "
            f"The source weights answer from batch {at.trusted + 1} on. Lower --lr."
        )
        log.warning(message)
        for rows in batches[at.trusted :]:
            with self.hardware.autocast():
                self.samples.outputs.store(rows, subject.logits(self._batch(rows), self.source).cpu().numpy())
        at.collapses.append(message)
        self._step += len(batches) - at.batch
        self._bar.update(len(batches) - at.batch)

    def _batch(self, rows: np.ndarray) -> Batch:
        return self.samples.outputs.collate(rows).to(self.hardware.device)

    def _calibration_batches(self, batches: Sequence[np.ndarray]) -> Iterator[Batch]:
        samples = self.calibration or self.samples
        if self.calibration:
            batches = segments(np.zeros_like(samples.dataset), self.settings)[0]
        return (
            samples.outputs.collate(rows).to(self.hardware.device) for rows in batches[: self.settings.fisher_batches]
        )

    def note_progress(self) -> None:
        """For `robustqa status`."""
        if self.state_file and (now := time.monotonic()) - self._noted_at > loop.PROGRESS_SECONDS:
            pace, self._noted_at = (now - self._began_at) / (self._step - self._first_step), now
            Run(self.state_file.parent).note_progress(self._step, self._total, pace * (self._total - self._step))

    def _save(self, modules: nn.Module, subject: AdaptedModel) -> None:
        if self.state_file:
            with state.uninterrupted():
                notes = {"position": asdict(self._at), "events": self._board.sizes()}
                state.save_state(
                    self.state_file, modules, subject.optimizer, notes, outputs=self.samples.outputs.scores
                )
        self._saved_at = time.monotonic()
