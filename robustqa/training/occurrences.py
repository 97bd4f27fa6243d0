"""Every place where a question's answer stands, and a loss that accepts any of them.

DuoRC's offsets were found by searching for the answer's text, so the labelled place often says nothing about the
question. Training on it alone teaches the model to avoid the place that does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robustqa.data.batches import Batch
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows
from robustqa.models.forward import MASKED
from robustqa.training.sampling import Sampler
from robustqa.training.task import Task


@dataclass(frozen=True)
class Objective:
    answers: str = "labelled"  # or "all" of its occurrences together, or the "best" one in the model's eyes
    normalise: str = "window"  # or "question": one softmax over all of a question's windows


def window_targets(windows: Windows, places: Sequence[Sequence[tuple[int, int]]]) -> list[np.ndarray]:
    """For each window, [n, 2]: the first and last position of those of its example's `places` that it holds whole."""
    spans = [windows.token_spans(index, found) for index, found in enumerate(places)]
    targets = []
    for example, first, size, lead in zip(windows.example, windows.first, windows.size, windows.lead, strict=True):
        relative = spans[example] - first
        targets.append(relative[(relative[:, 0] >= 0) & (relative[:, 1] < size)] + lead)
    return targets


def padded_targets(targets: Sequence[np.ndarray], group: np.ndarray, null: np.ndarray | int = 0) -> np.ndarray:
    """[windows, n, 2], padded with -1. In a group of windows that has no target at all, each one's is its `null`."""
    counts = np.array([len(found) for found in targets])
    padded = np.full((len(targets), max(counts.max(), 1), 2), -1)
    for row, found in enumerate(targets):
        padded[row, : len(found)] = found
    padded[:, 0] = np.where(np.bincount(group, counts)[group] == 0, null, padded[:, 0].T).T
    return padded


def any_span_loss(
    logits: Tensor, spans: Tensor, member: Tensor, best: bool = False, unanswerable: Tensor | None = None
) -> Tensor:
    """Minus half the log of the probability of all the target spans together, or of the likeliest alone.

    `member` is [groups, windows], and the softmax runs over all positions of a group's windows. With one target and
    one window to a group, this is the usual cross-entropy.

    A group that is `unanswerable` wants each of its windows' [CLS] to be likely, and not just one of them, because
    the decoder abstains by the lowest.
    """
    scores = logits.gather(-1, spans.clamp(min=0).mT).sum(dim=1).masked_fill(spans[..., 0] < 0, MASKED)
    outside = ~member.bool()[..., None]
    in_groups = torch.where(outside, MASKED, scores).flatten(1)
    wanted = in_groups.amax(-1) if best else in_groups.logsumexp(-1)
    if unanswerable is not None:
        every_null = (member * scores[:, 0]).sum(-1) / member.sum(-1)
        wanted = torch.where(unanswerable.bool(), every_null, wanted)
    return (log_normaliser(logits, member) - wanted).mean() / 2


def log_normaliser(logits: Tensor, member: Tensor) -> Tensor:
    """For each group, what a start logit plus an end logit exceeds the log of that span's probability by."""
    return torch.where(~member.bool()[..., None], MASKED, logits.logsumexp(-1)).logsumexp(dim=1).sum(-1)


def with_objective(
    task: Task, objective: Objective, examples: Sequence[Example], windows: Windows, sampler: Sampler
) -> Task:
    """The QA task with this objective. Where that normalises by question, a row is a question with all its windows."""
    places = [
        example.training_place if objective.answers == "labelled" else example.occurrences for example in examples
    ]
    targets, by_question = window_targets(windows, places), objective.normalise == "question"
    unanswerable = np.array([example.answers == () for example in examples])

    def collate(rows: np.ndarray, step: int) -> Batch:
        parts = [windows.of(row) if by_question else row for row in rows[:, None]]
        chosen, group = np.concatenate(parts), np.repeat(np.arange(len(rows)), list(map(len, parts)))
        spans = padded_targets([targets[window] for window in chosen], group, windows.null[chosen])
        batch = task.collate(chosen, step)  # its usual targets stay, for a user's own loss
        member, asked = group == np.arange(len(rows))[:, None], rows if by_question else windows.example[rows]
        more = {"spans": spans, "member": member, "unanswerable": unanswerable[asked]}
        tensors = {name: torch.from_numpy(values) for name, values in more.items()}
        return replace(batch, targets=batch.targets | tensors, criterion=criterion)

    def criterion(logits: Tensor, batch: Batch) -> Tensor:
        spans, member, no_answer = (batch.targets[name] for name in ("spans", "member", "unanswerable"))
        return any_span_loss(logits, spans, member, objective.answers == "best", no_answer)

    if not by_question:
        return replace(task, collate=collate)
    lengths = np.bincount(windows.example, windows.lengths, len(examples)).astype(np.int64)

    def questions(epoch: int) -> np.ndarray:
        chosen = sampler(epoch)
        return chosen[lengths[chosen] > 0]

    return replace(task, rows=questions, lengths=lengths, collate=collate, dataset=np.array(dataset_numbers(examples)))
