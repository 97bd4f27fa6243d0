"""Extractive question answering as a task for the loop."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, window_batch
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, label_windows, make_windows
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.models.forward import span_logits
from robustqa.models.loading import Tokenizer
from robustqa.results import evaluations
from robustqa.training._answering import AnswerFitter
from robustqa.training._teacher import Lessons, with_teacher
from robustqa.training.occurrences import Objective, with_objective
from robustqa.training.sampling import Sampler
from robustqa.training.task import Loss, Task
from robustqa.training.validation import Validator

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

    validator = Validator(dev, dev_windows, settings, tokenizer, evaluator, samples, fitter)
    task = Task(lambda epoch: windows.of(sampler(epoch)), windows.lengths, collate, loss, validator, "val/F1")
    task = replace(task, dataset=dataset)
    task = with_objective(task, objective, examples, windows, sampler) if objective else task
    return with_teacher(task, lessons, windows) if lessons else task
