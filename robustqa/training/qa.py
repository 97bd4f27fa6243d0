"""Extractive question answering as a recipe: what a row is, and what it is taught."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from robustqa.data.batches import Batch, window_batch
from robustqa.data.crops import crop_sizes, crop_windows, position_gaps
from robustqa.data.readability import check_readable
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import (
    Windows,
    answer_tokens,
    gold_places,
    label_windows,
    make_windows,
    window_targets,
    with_whole_answers,
)
from robustqa.errors import UserError
from robustqa.inference.evaluate import Evaluator
from robustqa.models.loading import Loaded
from robustqa.models.packing import first_position, has_position_table
from robustqa.models.sources import ModelSource
from robustqa.settings import CropSettings, TrainSettings, XTuneSettings
from robustqa.training.learner import Loss, Task, Validation, from_train_script
from robustqa.training.recipe import Recipe, data_digest
from robustqa.training.sampling import Sampler, Transform, by_domain, every_example, one_variant_each, reading_masks
from robustqa.training.teacher import Lessons, soft_targets
from robustqa.training.validation import validator
from robustqa.training.xtune import XTuneLoss, load_teacher, split_rewordings, with_xtune, xtune_identity

log = logging.getLogger(__name__)

# All the windows of one softmax must be in memory together, so it takes no more than these.
MOST_WINDOWS, MOST_TOKENS = 6, 2048


def qa_recipe(
    parent: ModelSource,
    loaded: Loaded,
    evaluator: Evaluator,
    examples: Sequence[Example],
    dev: Sequence[Example],
    *,
    one_variant: bool = False,
    domain_rates: Mapping[str, float] | None = None,
    transform: Transform | None = None,
    crops: CropSettings | None = None,
    loss: Loss | None = None,
    answers: str | None = None,
    normalise: str | None = None,
    passage_only: bool = False,
    xtune: XTuneSettings | None = None,
    lessons: Lessons | None = None,
    watched: Sequence[Example] = (),
    num_visuals: int = 0,
    seed: int = TrainSettings.seed,
) -> Recipe:
    """Learn to answer the `examples`, and pick the checkpoint on `dev`. The options mean what train.py's flags do.

    The `lessons` that `ask_teacher` has made of the examples take their place. Without a `loss`, train.py's is used.
    """
    if lessons:
        examples, normalise = lessons.examples, "question"
    if crops and ((xtune and xtune.xtune != "noise") or normalise == "question"):
        raise UserError("--teacher, --normalise question and any --xtune but noise need whole windows, and not --crop.")
    check_readable(loaded.tokenizer, examples)
    check_readable(loaded.tokenizer, dev)
    data, limits = {"train": examples, "val": dev}, evaluator.window_settings(parent, loaded)
    decoding = {**evaluator.decoding.record(), **evaluator.decoding_changes}
    choices: dict[str, Any] = {"windows": limits, "decoding": decoding}

    # These are the examples of each epoch. For xTune, a reworded question is a view of its original, and not a row.
    examples, variants = split_rewordings(examples) if xtune and xtune.xtune == "paraphrase" else (examples, [])
    usual = one_variant_each(examples, seed) if one_variant else every_example(examples)
    usual = by_domain(usual, examples, domain_rates, seed) if domain_rates else usual
    added, changed, warnings = transform.apply(examples, usual, seed) if transform else ([], {}, [])
    if added and lessons:
        raise UserError(f"{transform} makes new examples, which the teacher has not answered. Leave out --teacher.")
    if changed:
        check_readable(loaded.tokenizer, added)
        choices["transformed"] = data_digest([data_digest(added), *((at, changed[at].tolist()) for at in changed)])
    examples, tokenizer = [*examples, *added], reading_masks(loaded.tokenizer, added)

    def sampler(epoch: int) -> np.ndarray:
        return changed[epoch] if epoch in changed else usual(epoch)

    # These are their rows, and what those are taught.
    trained = [*data["train"], *added]
    validate = validator(parent, loaded.tokenizer, evaluator, limits, trained, dev, watched, num_visuals)
    windows = make_windows(examples, PairTokenizer(tokenizer), limits, recompute=evaluator.recompute)
    gold = answer_tokens(windows, examples)
    windows = with_whole_answers(windows, gold)
    if len(lost := np.setdiff1d(np.flatnonzero(gold[:, 0] >= 0), windows.example)):
        which = f"{len(lost):,} question(s), such as {examples[lost[0]].id!r},"
        log.warning(f"{which} are left out, as no window can hold their answer (--max-length).")
    if crops:
        windows, epochs = draw_crops(gold, windows, sampler, crops)
    task = qa_task(examples, windows, sampler, validate, loss, passage_only, gold)
    if crops:
        task = with_crop_order(task, windows, epochs, crops, loaded.model, limits.max_length)
        choices["crops"] = {"sizes": list(crops.crop), "position_gap": crops.position_gap}
    if answers or normalise:
        taught = soft_targets(windows, lessons.answers) if lessons else None
        task = with_more_spans(task, examples, windows, answers or "labelled", normalise == "question", taught)
    if xtune:
        own_loss = XTuneLoss(xtune, load_teacher(xtune, loaded, evaluator.hardware, passage_only))
        task = with_xtune(task, examples, variants, windows, tokenizer, limits, own_loss)
        choices["xtune"] = xtune_identity(xtune)

    named = {"answers": answers, "normalise": normalise, "xtune": xtune and xtune.xtune}
    method = [f"{name} {value}" for name, value in named.items() if value]
    if passage_only:
        choices["passage_only"] = True
    if lessons:
        choices["teacher"] = lessons.digest
        method.append("teacher")
    teachers = lessons.models if lessons else ()
    recipe = Recipe("qa", parent, loaded, task, evaluator.hardware, data, choices, warnings, teachers, method)
    return (
        recipe.using("transform", transform.function) if transform and isinstance(transform.function, str) else recipe
    )


def qa_task(
    examples: Sequence[Example],
    windows: Windows,
    sampler: Sampler,
    validate: Callable[[PreTrainedModel], Validation],
    loss: Loss | None = None,
    passage_only: bool = False,
    gold: np.ndarray | None = None,
) -> Task:
    """A row is a window. Its targets are `span`, the answer's first and last position, and `dataset`, a number."""
    if not len(windows):
        raise UserError("No training passage has any text, or an answer that fits in a window.")
    spans = label_windows(windows, examples, gold)
    dataset = np.array(dataset_numbers(examples))[windows.example]
    answered = (spans[:, 0] != windows.null).sum()
    questions = {example.key for example in examples}  # what a transform has rewritten is still one question
    log.info(f"{len(questions):,} questions give {len(windows):,} windows, {answered:,} with the answer.")

    def collate(rows: np.ndarray, step: int) -> Batch:
        more = {"passage_start": windows.lead[rows]} if passage_only else {}
        return window_batch(windows, rows, span=spans[rows], dataset=dataset[rows], **more)

    loss = loss or from_train_script("loss")
    return Task(lambda epoch: windows.of(sampler(epoch)), windows.lengths, collate, loss, validate, dataset=dataset)


def draw_crops(
    gold: np.ndarray, windows: Windows, sampler: Sampler, settings: CropSettings
) -> tuple[Windows, list[np.ndarray]]:
    """A crop for each question of each epoch, in the order of training, and the numbers of each epoch's crops."""
    rng = np.random.default_rng(settings.seed)
    epochs = [rng.permutation(sampler(epoch)) for epoch in range(settings.num_epochs)]
    epochs = [chosen[np.isin(chosen, windows.example)] for chosen in epochs]
    order = np.concatenate(epochs)
    crops = crop_windows(windows, gold, order, crop_sizes(settings.crop, len(order)), rng)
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


def with_more_spans(
    task: Task,
    examples: Sequence[Example],
    windows: Windows,
    answers: str,
    by_question: bool,
    taught: Sequence[np.ndarray] | None = None,
) -> Task:
    """The task under --answers and --normalise. `by_question`, a row is a question, with one softmax over its windows.

    DuoRC's offsets were found by searching for the answer's text, so the labelled place often says nothing about the
    question. Training on it alone teaches the model to avoid the place that does.

    `taught` has a teacher's probabilities for each window, shaped [2, length].
    """
    places = [gold_places(example) if answers == "labelled" else example.occurrences for example in examples]
    targets = window_targets(windows, places)
    unanswerable = np.array([example.answers == () for example in examples])
    most = int(np.clip(MOST_TOKENS // windows.lengths.max(), 2, MOST_WINDOWS))

    def collate(rows: np.ndarray, step: int) -> Batch:
        parts = [
            some_windows(windows.of(row), targets, most, np.random.default_rng([step, *row])) if by_question else row
            for row in rows[:, None]
        ]
        chosen, group = np.concatenate(parts), np.repeat(np.arange(len(rows)), list(map(len, parts)))
        batch = task.collate(chosen, step)  # its usual targets stay, for a user's own loss
        more = {
            "spans": padded_targets([targets[window] for window in chosen], group, windows.null[chosen]),
            "member": group == np.arange(len(rows))[:, None],
            "unanswerable": unanswerable[rows if by_question else windows.example[rows]],
        }
        if taught is not None:
            more["taught"] = np.zeros((len(chosen), 2, batch.mask.shape[1]), np.float32)
            for row, window in enumerate(chosen):
                more["taught"][row, :, : windows.lengths[window]] = taught[window]
        tensors = {name: torch.from_numpy(values) for name, values in more.items()}
        return replace(batch, targets=batch.targets | tensors, likeliest_span=answers == "best")

    if not by_question:
        return replace(task, collate=collate)

    def questions(epoch: int) -> np.ndarray:
        """Each question of the epoch stands where its first window did."""
        rows = task.rows(epoch)
        return windows.example[rows[rows == np.searchsorted(windows.example, windows.example[rows])]]

    lengths = np.bincount(windows.example, windows.lengths, len(examples)).astype(np.int64)
    lengths = np.minimum(lengths, most * windows.lengths.max())
    return replace(task, rows=questions, lengths=lengths, collate=collate, dataset=np.array(dataset_numbers(examples)))


def padded_targets(targets: Sequence[np.ndarray], group: np.ndarray, null: np.ndarray | int = 0) -> np.ndarray:
    """[windows, n, 2], padded with -1. In a group of windows that has no target at all, each one's is its `null`."""
    counts = np.array([len(found) for found in targets])
    padded = np.full((len(targets), max(counts.max(), 1), 2), -1)
    for row, found in enumerate(targets):
        padded[row, : len(found)] = found
    group_has_none = np.bincount(group, counts)[group] == 0
    padded[group_has_none, 0] = np.broadcast_to(null, len(targets))[group_has_none, None]
    return padded


def some_windows(rows: np.ndarray, targets: Sequence[np.ndarray], most: int, rng: np.random.Generator) -> np.ndarray:
    """A question's windows, or a sample of them if its passage is long. Up to half of a sample hold the answer."""
    if len(rows) <= most:
        return rows
    shuffled = rng.permutation(rows).tolist()
    with_answer = [row for row in shuffled if len(targets[row])][: most // 2]
    others = [row for row in shuffled if row not in with_answer]
    return np.sort([*with_answer, *others][:most])
