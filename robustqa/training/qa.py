"""Extractive question answering as a task for the loop."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, window_batch
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, label_windows, make_windows
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator, model_system
from robustqa.inference.predict import predict
from robustqa.models.forward import span_logits
from robustqa.models.loading import Tokenizer, save_model
from robustqa.models.sources import ModelSource
from robustqa.results import evaluations, metrics
from robustqa.results.evaluations import System
from robustqa.results.runs import CHECKPOINT
from robustqa.training._answering import AnswerFitter
from robustqa.training._comparison import samples
from robustqa.training._teacher import Lessons, with_teacher
from robustqa.training.occurrences import Objective, with_objective
from robustqa.training.sampling import Sampler
from robustqa.training.task import Loss, Task, Validation

log = logging.getLogger(__name__)


def span_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """The mean of the start's and the end's cross-entropy, for logits shaped [rows, 2, width].

    Under --answers or --normalise, it is the loss that those flags ask for.
    """
    if batch.criterion:
        return batch.criterion(logits, batch)
    return cross_entropy(logits.flatten(0, 1), batch.targets["span"].flatten())


def span_loss(model: PreTrainedModel, batch: Batch) -> Tensor:
    return span_cross_entropy(span_logits(model, batch), batch)


def trainable(examples: Sequence[Example], folder: Path, has_teacher: bool = False) -> list[Example]:
    kept = [
        example
        for example in examples
        if (example.trainable or (has_teacher and example.answers is None)) and example.context.strip()
    ]
    if not kept:
        raise UserError(f"No question in {folder} has an answer in its passage, so there is nothing to train on.")
    if len(kept) < len(examples):
        log.warning(
            f"{len(examples) - len(kept):,} question(s) have no answer in their passage and are not trained on."
        )
    return kept


def check_labelled(dev: Sequence[Example], folder: Path) -> None:
    if evaluations.split_of(dev) == "test":
        raise UserError(f"The questions in {folder} have no labels, so they cannot rank models. Set --val-dir.")


@dataclass(frozen=True)
class Validator:
    """Scores a model in training, and keeps the best one with its logits, so that no later step has to repeat them."""

    examples: Sequence[Example]
    windows: Windows
    settings: WindowSettings
    tokenizer: Tokenizer
    evaluator: Evaluator
    samples: int = 0
    fitter: AnswerFitter | None = None  # without one, the evaluator's decoding holds, and the run remembers none
    choose_on: str | None = None

    def __call__(self, model: PreTrainedModel) -> Validation:
        logits = predict(model, self.windows, self.evaluator.hardware)
        decoding = (self.fitter or self.evaluator).decoding
        evaluation = evaluations.from_logits(System("model", {}, []), self.examples, decoding, logits)
        evaluation, fit = self.fitter.with_threshold(evaluation) if self.fitter else (evaluation, None)
        assert evaluation.scores is not None
        metrics.log_scores(evaluation.scores)

        def keep(run: Path) -> None:
            save_model(model, self.tokenizer, run / CHECKPOINT)
            if self.fitter:
                self.fitter.keep(evaluation, fit, run)
            system = model_system(
                ModelSource(str(run), run / CHECKPOINT, run), self.settings, self.evaluator.hardware.precision
            )
            newest = evaluations.save_evaluation(replace(evaluation, system=system, notes={"in_training": True}), run)
            for folder, header in evaluations.saved_evaluations(run).items():
                if folder != newest and header["notes"].get("in_training"):
                    shutil.rmtree(folder)

        shown = samples(evaluation, self.samples)
        texts = {f"val/{number}_of_{len(shown)}": text for number, text in enumerate(shown, 1)}
        f1 = evaluation.scores.to_choose_by(self.choose_on).f1
        return Validation(f1, score_tags(evaluation.scores), keep, texts, evaluation.scores)


def score_tags(scores: metrics.Scores) -> dict[str, float]:
    named = {"val": scores.overall} | {f"val_{name}": score for name, score in scores.datasets.items()}
    return {
        f"{name}/{tag}": value for name, score in named.items() for tag, value in (("F1", score.f1), ("EM", score.em))
    }


def qa_task(
    examples: Sequence[Example],
    dev: Sequence[Example],
    tokenizer: Tokenizer,
    settings: WindowSettings,
    evaluator: Evaluator,
    sampler: Sampler,
    loss: Loss = span_loss,
    samples: int = 0,
    objective: Objective | None = None,
    fitter: AnswerFitter | None = None,
    choose_on: str | None = None,
    lessons: Lessons | None = None,
) -> Task:
    """A row is a window. Its targets are `span`, the answer's first and last position, and `dataset`, a number.

    An `objective` brings its own rows, targets and loss. `lessons` need one that normalises by question.
    """
    encoder = PairTokenizer(tokenizer)
    windows, dev_windows = (
        make_windows(part, encoder, settings, recompute=evaluator.recompute) for part in (examples, dev)
    )
    spans = label_windows(windows, examples)
    dataset = np.array(dataset_numbers(examples))[windows.example]
    answered = (spans[:, 0] != windows.null).sum()
    log.info(f"{len(examples):,} questions give {len(windows):,} windows, {answered:,} with the answer.")
    if not len(windows):
        raise UserError("No training passage has any text.")

    def collate(rows: np.ndarray, step: int) -> Batch:
        return window_batch(windows, rows, span=spans[rows], dataset=dataset[rows])

    validator = Validator(dev, dev_windows, settings, tokenizer, evaluator, samples, fitter, choose_on)
    task = Task(lambda epoch: windows.of(sampler(epoch)), windows.lengths, collate, loss, validator, "val/F1")
    task = replace(task, dataset=dataset)
    task = with_objective(task, objective, examples, windows, sampler) if objective else task
    return with_teacher(task, lessons, windows) if lessons else task
