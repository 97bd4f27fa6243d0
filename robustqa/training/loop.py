"""The one training loop. Starting afresh is resuming from step 0."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from robustqa.errors import UserError
from robustqa.models.hardware import Hardware
from robustqa.models.loading import load_error
from robustqa.progress import progress_bar
from robustqa.results.metrics import Scores
from robustqa.results.runs import Run, read_manifest
from robustqa.settings import SAVE_SECONDS, TrainSettings
from robustqa.storage import disk_usage
from robustqa.training import state
from robustqa.training.board import Board
from robustqa.training.dashboard import final_tags, row_of_run, section_tags, write_row
from robustqa.training.learner import Learner
from robustqa.training.saveable import check_saveable, padding_counts
from robustqa.training.task import Task
from robustqa.training.validation import score_tags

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


@dataclass(frozen=True)
class Labels:
    """What TensorBoard says of a training. None of it changes the weights."""

    data: str = ""
    method: Sequence[str] = ()
    section: str | None = None  # names the validation's questions, in the tags that all systems share
    parent_scores: Callable[[], Scores | None] | None = None  # on those questions


def train(
    model: PreTrainedModel,
    task: Task,
    settings: TrainSettings,
    run: Run,
    hardware: Hardware,
    save_seconds: float = SAVE_SECONDS,
    results: Mapping[str, Any] | None = None,
    make_learner: Callable[..., Learner] = Learner,
    labels: Labels | None = None,
) -> Progress:
    """Train to the end, keep the best checkpoint in `run`, and record the progress and `results` in its manifest."""
    if run.results:
        if not (lost := _checkpoint_error(run, hardware)):
            log.info("Its training has ended already.")
            return Progress(**{name: run.results[name] for name in vars(Progress())})
        log.warning(f"Its training had ended, but is done again because the checkpoint is lost. {lost}")
        if hardware.is_main:
            run._update("unfinished", results={})
    learner, labels = make_learner(model, task, settings, hardware), labels or Labels()
    total = len(learner.steps)
    journal = Journal(learner, run, labels)
    progress = journal.progress
    resuming = f", resuming after step {progress.step:,}" if journal.resumed else ""
    log.info(f"Training for {total:,} steps on {hardware}{resuming}")
    if progress.best_step and (lost := _checkpoint_error(run, hardware)):
        log.warning(f"The checkpoint of step {progress.best_step:,} is lost, so the best from here on is kept. {lost}")
        journal.forget_best()

    def evaluate_if_due() -> None:
        step = progress.step
        if step % settings.eval_every == 0 or step == total or (settings.epoch_eval and learner.steps[step - 1][1]):
            journal.save()
            with learner.scoring():
                journal.evaluate()

    try:
        if journal.resumed:  # a state is always saved before its step's evaluation
            evaluate_if_due()
        with progress_bar("Training", total, "step", progress.step) as bar:
            for rows, _ in learner.steps[progress.step :]:
                if settings.patience and progress.stale >= settings.patience:
                    log.info(f"Stopping early: {progress.stale} evaluation(s) in a row brought no gain.")
                    break
                _take_step(learner, journal, rows, settings.rate(progress.step, total))
                if progress.step in EARLY_CHECKS:
                    journal.check_model()
                if progress.step == 1 and task.has_own_loss:
                    journal.flush()
                    log.info(f"The first step's loss is {progress.losses[0]:.3f}.")
                if progress.losses:
                    bar.set_postfix(NLL=f"{progress.losses[-1]:.3f}", refresh=False)
                bar.update()
                if time.monotonic() - journal.saved_at > save_seconds:
                    journal.save()
                evaluate_if_due()
    except KeyboardInterrupt:
        journal.save()
        raise

    if lost := _checkpoint_error(run, hardware):  # the state is deleted next, and only it can mend the checkpoint
        raise UserError(f"The checkpoint was lost in training. Repeat the command, which saves the last step. {lost}")
    if hardware.is_main:
        run.record_training(
            asdict(progress) | {"hardware": str(hardware), "section": labels.section, **(results or {})}
        )
        size = disk_usage(run.folder) / 1e6
        log.info(f"Kept the checkpoint of step {progress.best_step:,}. {run.folder} uses {size:,.0f} MB.")
    hardware.share(None)  # nobody goes on to read the run before it is written
    return progress


def _take_step(learner: Learner, journal: "Journal", rows: np.ndarray, lr: float) -> None:
    """An interruption waits for the step's end, since a step may change the weights at any time."""
    number, tokens = journal.progress.step, int(learner.task.lengths[rows].sum())
    with state.uninterrupted():
        loss = learner.step(rows, number, lr)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise UserError(f"{type(learner).__name__}.step must return the loss, as compute_gradients gives it.")
        journal.record(loss.detach(), lr, tokens)


def _checkpoint_error(run: Run, hardware: Hardware) -> str | None:
    return hardware.share(load_error(run.folder) if hardware.is_main else None)


class Journal:
    """A run's record of its training: the resumable state, TensorBoard and the best checkpoint."""

    def __init__(self, learner: Learner, run: Run, labels: Labels | None = None) -> None:
        self.learner, self.run, self.writes = learner, run, learner.hardware.is_main
        self.labels, self._warned = labels or Labels(), False
        saved = learner.hardware.share(state.read_state(run.state) if self.writes else None)
        self.resumed = saved is not None
        self.progress, events = Progress(), {}
        if saved:
            arrays, notes = saved
            state.restore_state(arrays, learner.modules, learner.optimizer)
            if notes["scaler"]:
                learner.scaler.load_state_dict(notes["scaler"])
            self.progress, events = Progress(**notes["progress"]), notes["events"]
        self.board = Board(run.folder if self.writes else None, self.progress.step, events)
        self._saved_step, self.saved_at, self._noted_at = self.progress.step, time.monotonic(), -math.inf
        self._unread: list[tuple[Tensor, float, int, dict[str, Tensor]]] = []
        self._clock = time.perf_counter()

    def record(self, loss: Tensor, lr: float, tokens: int) -> None:
        self.progress.step += 1
        self._unread.append((loss, lr, tokens, self.learner.terms))
        if loss.device.type == "cpu" or len(self._unread) == STEPS_PER_FLUSH:
            self.flush()

    def flush(self) -> None:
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
        for loss, lr, named in zip(values.tolist(), rates, terms, strict=True):
            scalars = {
                self.learner.task.loss_tag: loss,
                "train/lr": lr,
                "train/tokens_per_second": sum(tokens) / seconds,
            }
            scalars |= {f"train_terms/{name}": term.item() for name, term in named.items()}
            self.board.scalars(scalars, len(self.progress.losses))
            self.progress.losses.append(round(loss, 5))
        if self.writes and time.monotonic() - self._noted_at > PROGRESS_SECONDS:
            step, total, self._noted_at = self.progress.step, len(self.learner.steps), time.monotonic()
            self.run.note_progress(step, total, self.progress.seconds / step * (total - step))

    def save(self) -> None:
        if self.progress.step == self._saved_step:
            return
        with state.uninterrupted():
            self.flush()
            if not self.learner.is_finite():
                raise self._diverged("weights")
            if self.writes:
                scaler = self.learner.scaler.state_dict()
                notes = {"progress": asdict(self.progress), "events": self.board.sizes(), "scaler": scaler}
                state.save_state(self.run.state, self.learner.modules, self.learner.optimizer, notes)
            self._saved_step, self.saved_at = self.progress.step, time.monotonic()
        self._clock = time.perf_counter()

    def check_model(self) -> None:
        check_saveable(self.learner)
        if not self._warned and padding_counts(self.learner):
            self._warned = True
            log.warning(
                "The architecture's logits change with the padding. A module that looks across tokens must take a "
                "parameter named `mask`, and skip the positions where it is false. For an LSTM, zeros there are not "
                "enough: use pack_padded_sequence, as docs/extending.md shows."
            )

    def forget_best(self) -> None:
        """The state must say so at once, or a later resume would take the next checkpoint for the lost one."""
        self.progress.best_step, self.progress.best_score, self.progress.stale = None, None, 0
        self._saved_step = -1
        self.save()

    def evaluate(self) -> None:
        progress = self.progress
        log.info(f"Evaluating at step {progress.step:,}")
        self.learner.modules.eval()
        self.learner.optimizer.zero_grad()
        self.check_model()
        validation = self.learner.task.validate(self.learner.model)
        if not math.isfinite(validation.score):
            raise self._diverged("validation score")
        section, shared = self.labels.section, {}
        if section and validation.scores:
            # The parent is scored only now, so that a mistake in the training has not had to wait for it.
            if not progress.validations and self.labels.parent_scores and (start := self.labels.parent_scores()):
                self.board.scalars(score_tags(start) | section_tags(section, start), 0)
            shared = section_tags(section, validation.scores)
        if not progress.validations and self.writes:  # only now, so that every row of HParams has a score
            row = row_of_run(read_manifest(self.run.folder), self.labels.data, self.labels.method)
            write_row(self.board, row, final_tags(shared))
        self.board.scalars(validation.scalars | shared, progress.step)
        self.board.texts(validation.texts, progress.step)
        progress.validations.append({"step": progress.step, **validation.scalars})
        progress.stale += 1
        if progress.best_score is None or validation.score > progress.best_score:
            progress.best_step, progress.best_score, progress.stale = progress.step, validation.score, 0
            self.board.scalars(final_tags(shared), progress.step)
            if self.writes:
                validation.keep(self.run.folder)
        self._clock = time.perf_counter()

    def _diverged(self, what: str) -> UserError:
        best = self.progress.best_step
        kept = f"The checkpoint of step {best} is kept" if best else "Nothing is saved"
        return UserError(
            f"The {what} stopped being finite by step {self.progress.step}. {kept}. Lower --lr, or add --warmup 0.1, "
            "--max-grad-norm 1 or --precision fp32: each keeps the effective batch."
        )
