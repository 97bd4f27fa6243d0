"""The one training loop. It adds resuming, evaluations and TensorBoard to a learner's steps."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustqa.errors import UserError
from robustqa.models.loading import load_error
from robustqa.results.runs import Run
from robustqa.storage import disk_usage
from robustqa.terminal import progress_bar
from robustqa.training import state
from robustqa.training.board import Board, final_tags
from robustqa.training.learner import Learner
from robustqa.training.saveable import check_saveable, padding_counts

log = logging.getLogger(__name__)

STEPS_PER_FLUSH = 20  # reading a loss makes the host wait for a GPU, so losses are read in bulk
PROGRESS_SECONDS = 10  # between the notes that `robustqa status` reads
EARLY_CHECKS = (1, 10, 100, 1000)  # more than one, since an adapter starts as the identity and may grow slowly


@dataclass
class Progress:
    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    stale: int = 0  # evaluations since the best one
    tokens: int = 0
    seconds: float = 0.0  # spent on steps
    losses: list[float] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)


@dataclass
class Loop:
    learner: Learner
    run: Run
    save_seconds: float  # between saves of the state to resume from
    about: Mapping[str, Any]  # the settings and words that describe the run in TensorBoard
    first_scores: Callable[[], Mapping[str, float]]  # those of step 0, by tag

    def __post_init__(self) -> None:
        self.hardware, self.progress = self.learner.hardware, Progress()
        self._unread: list[tuple[Tensor, float, int, dict[str, Tensor]]] = []  # each step's loss, rate, tokens, terms
        self._noted_at, self._has_warned = -math.inf, False

    def train(self, results: Mapping[str, Any]) -> Progress:
        """Train to the end, keep the best checkpoint, and record the progress and `results` in the run's manifest."""
        run, hardware, patience = self.run, self.hardware, self.learner.settings.patience
        if run.results:
            if not (lost := self._checkpoint_error()):
                log.info("Its training has ended already.")
                return Progress(**{name: run.results[name] for name in vars(Progress())})
            log.warning(f"Its training had ended, but is done again because the checkpoint is lost. {lost}")
            if hardware.is_main:
                run._update("unfinished", results={})
        steps, progress = self.learner.steps, self._resume()
        try:
            if progress.step:  # a state is always saved before its step's evaluation
                self._evaluate_if_due()
            with progress_bar("Training", len(steps), "step", progress.step) as bar:
                for rows, _ in steps[progress.step :]:
                    if patience and progress.stale >= patience:
                        log.info(f"Stopping early: {progress.stale} evaluation(s) in a row brought no gain.")
                        break
                    self._take_step(rows)
                    if progress.losses:
                        bar.set_postfix(NLL=f"{progress.losses[-1]:.3f}", refresh=False)
                    bar.update()
                    if time.monotonic() - self._saved_at > self.save_seconds:
                        self._save()
                    self._evaluate_if_due()
        except KeyboardInterrupt:
            self._save()
            raise

        if lost := self._checkpoint_error():  # the state is deleted next, and only it can mend the checkpoint
            raise UserError(
                f"The checkpoint was lost in training. Repeat the command, which saves the last step. {lost}"
            )
        if hardware.is_main:
            run.record_training({**asdict(progress), "hardware": str(hardware), **results})
            size = disk_usage(run.folder) / 1e6
            log.info(f"Kept the checkpoint of step {progress.best_step:,}. {run.folder} uses {size:,.0f} MB.")
        hardware.share(None)  # nobody goes on to read the run before it is written
        return progress

    def _resume(self) -> Progress:
        """Take up the saved state. Starting afresh is resuming from step 0."""
        learner, writes, events = self.learner, self.hardware.is_main, {}
        if saved := self.hardware.share(state.read_state(self.run.state) if writes else None):
            arrays, notes = saved
            state.restore_state(arrays, learner.modules, learner.optimizer)
            if notes["scaler"]:
                learner.scaler.load_state_dict(notes["scaler"])
            self.progress, events = Progress(**notes["progress"]), notes["events"]
        progress = self.progress
        self.board = Board(self.run.folder if writes else None, progress.step, events)
        self._saved_step, self._saved_at, self._clock = progress.step, time.monotonic(), time.perf_counter()
        resuming = f", resuming after step {progress.step:,}" if saved else ""
        log.info(f"Training for {len(learner.steps):,} steps on {self.hardware}{resuming}")
        if progress.best_step and (lost := self._checkpoint_error()):
            log.warning(
                f"The checkpoint of step {progress.best_step:,} is lost, so the best from here on is kept. {lost}"
            )
            progress.best_step, progress.best_score, progress.stale, self._saved_step = None, None, 0, -1
            self._save()  # at once, or a later resume would take the next checkpoint for the lost one
        return progress

    def _take_step(self, rows: np.ndarray) -> None:
        learner, progress = self.learner, self.progress
        lr = learner.settings.rate(progress.step, len(learner.steps))
        with state.uninterrupted():  # a step may change the weights at any time
            loss = learner.step(rows, progress.step, lr)
            if not isinstance(loss, Tensor) or loss.ndim:
                raise UserError(f"{type(learner).__name__}.step must return the loss, as compute_gradients gives it.")
            progress.step += 1
            self._unread.append((loss.detach(), lr, int(learner.task.lengths[rows].sum()), learner.terms))
            if loss.device.type == "cpu" or len(self._unread) == STEPS_PER_FLUSH:
                self._flush()
        if progress.step in EARLY_CHECKS:
            self._check_model()
        if progress.step == 1 and learner.task.has_own_loss:
            self._flush()
            log.info(f"The first step's loss is {progress.losses[0]:.3f}.")

    def _evaluate_if_due(self) -> None:
        learner, progress, step = self.learner, self.progress, self.progress.step
        ends_epoch = learner.settings.epoch_eval and learner.steps[step - 1][1]
        if not (ends_epoch or step % learner.settings.eval_every == 0 or step == len(learner.steps)):
            return
        self._save()
        log.info(f"Evaluating at step {step:,}")
        with learner.scoring():
            self._check_model()
            found = learner.task.validate(learner.model)
            if not math.isfinite(found.score):
                raise self._diverged("validation score")
            # The parent is scored only now, so that a mistake in the training has not had to wait for it.
            if not progress.validations:
                self.board.scalars(self.first_scores(), 0)
                self.board.describe(self.about, final_tags(found.shared))
            self.board.scalars(found.scalars | found.shared, step)
            self.board.texts(found.texts, step)
            progress.validations.append({"step": step, **found.scalars, **found.shared})
            progress.stale += 1
            if progress.best_score is None or found.score > progress.best_score:
                progress.best_step, progress.best_score, progress.stale = step, found.score, 0
                self.board.scalars(final_tags(found.shared), step)
                if self.hardware.is_main:
                    found.keep(self.run.folder)
        self._clock = time.perf_counter()

    def _flush(self) -> None:
        if not self._unread:
            return
        losses, rates, tokens, terms = zip(*self._unread, strict=True)
        self._unread = []
        values = torch.stack(losses).cpu()
        seconds, self._clock = time.perf_counter() - self._clock, time.perf_counter()
        if not values.isfinite().all():
            raise self._diverged("loss")
        self.progress.tokens += sum(tokens)
        self.progress.seconds += seconds
        speed = sum(tokens) / seconds
        for loss, lr, named in zip(values.tolist(), rates, terms, strict=True):
            scalars = {self.learner.task.loss_tag: loss, "train/lr": lr, "train/tokens_per_second": speed}
            scalars |= {f"train_terms/{name}": term.item() for name, term in named.items()}
            self.board.scalars(scalars, len(self.progress.losses))
            self.progress.losses.append(round(loss, 5))
        if self.hardware.is_main and time.monotonic() - self._noted_at > PROGRESS_SECONDS:
            step, total, self._noted_at = self.progress.step, len(self.learner.steps), time.monotonic()
            self.run.note_progress(step, total, self.progress.seconds / step * (total - step))

    def _save(self) -> None:
        if self.progress.step == self._saved_step:
            return
        with state.uninterrupted():
            self._flush()
            if not self.learner.is_finite():
                raise self._diverged("weights")
            if self.hardware.is_main:
                scaler = self.learner.scaler.state_dict()
                notes = {"progress": asdict(self.progress), "events": self.board.sizes(), "scaler": scaler}
                state.save_state(self.run.state, self.learner.modules, self.learner.optimizer, notes)
            self._saved_step, self._saved_at = self.progress.step, time.monotonic()
        self._clock = time.perf_counter()

    def _check_model(self) -> None:
        check_saveable(self.learner)
        if not self._has_warned and padding_counts(self.learner):
            self._has_warned = True
            log.warning(
                "The architecture's logits change with the padding. A module that looks across tokens must take a "
                "parameter named `mask`, and skip the positions where it is false. For an LSTM, zeros there are not "
                "enough: use pack_padded_sequence, as docs/extending.md shows."
            )

    def _checkpoint_error(self) -> str | None:
        return self.hardware.share(load_error(self.run.folder) if self.hardware.is_main else None)

    def _diverged(self, what: str) -> UserError:
        best = self.progress.best_step
        kept = f"The checkpoint of step {best} is kept" if best else "Nothing is saved"
        return UserError(
            f"The {what} stopped being finite by step {self.progress.step}. {kept}. Lower --lr, or add --warmup 0.1, "
            "--max-grad-norm 1 or --precision fp32: each keeps the effective batch."
        )
