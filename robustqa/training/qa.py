"""Extractive question answering as a task for the loop: what a row is, and what it is taught."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, window_batch
from robustqa.data.crops import crop_sizes, crop_windows, position_gaps
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows, answer_tokens, label_windows
from robustqa.errors import UserError
from robustqa.models.packing import first_position, has_position_table
from robustqa.settings import CropSettings
from robustqa.training.losses import span_loss
from robustqa.training.sampling import Sampler
from robustqa.training.task import Task, Validate

log = logging.getLogger(__name__)


def qa_task(
    examples: Sequence[Example], windows: Windows, sampler: Sampler, validate: Validate, passage_only: bool = False
) -> Task:
    """A row is a window. Its targets are `span`, the answer's first and last position, and `dataset`, a number."""
    if not len(windows):
        raise UserError("No training passage has any text, or an answer that fits in a window.")
    spans = label_windows(windows, examples)
    dataset = np.array(dataset_numbers(examples))[windows.example]
    answered = (spans[:, 0] != windows.null).sum()
    log.info(f"{len(examples):,} questions give {len(windows):,} windows, {answered:,} with the answer.")

    def collate(rows: np.ndarray, step: int) -> Batch:
        more = {"passage_start": windows.lead[rows]} if passage_only else {}
        return window_batch(windows, rows, span=spans[rows], dataset=dataset[rows], **more)

    return Task(
        lambda epoch: windows.of(sampler(epoch)), windows.lengths, collate, span_loss, validate, dataset=dataset
    )


def draw_crops(
    examples: Sequence[Example], windows: Windows, sampler: Sampler, settings: CropSettings
) -> tuple[Windows, list[np.ndarray]]:
    """A crop for each question of each epoch, in the order of training, and the numbers of each epoch's crops."""
    rng = np.random.default_rng(settings.seed)
    epochs = [rng.permutation(sampler(epoch)) for epoch in range(settings.num_epochs)]
    epochs = [chosen[np.isin(chosen, windows.example)] for chosen in epochs]
    order = np.concatenate(epochs)
    crops = crop_windows(windows, answer_tokens(windows, examples), order, crop_sizes(settings.crop, len(order)), rng)
    return crops, np.split(np.arange(len(order)), np.cumsum([len(chosen) for chosen in epochs])[:-1])


def with_crop_order(
    task: Task, crops: Windows, epochs: list[np.ndarray], settings: CropSettings, model: PreTrainedModel, most: int
) -> Task:
    """The task on these crops, in their order, and with gaps in their positions, up to the position `most`."""
    task = replace(task, rows=lambda epoch: epochs[epoch % len(epochs)], in_order=True)
    if not settings.position_gap or not has_position_table(model):
        return task
    gaps = position_gaps(crops, settings.position_gap, most, np.random.default_rng([settings.seed, 1]))

    def collate(rows: np.ndarray, step: int) -> Batch:
        return task.collate(rows, step).with_gaps(crops.lead[rows], gaps[rows], first_position(model))

    return replace(task, collate=collate)
