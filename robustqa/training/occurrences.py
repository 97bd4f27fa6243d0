"""Every place where a question's answer stands, as targets for a loss that accepts any of them.

DuoRC's offsets were found by searching for the answer's text, so the labelled place often says nothing about the
question. Training on it alone teaches the model to avoid the place that does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from robustqa.data.batches import Batch
from robustqa.data.records import Example, dataset_numbers
from robustqa.data.windows import Windows, gold_places
from robustqa.training.task import Task

# All the windows of one softmax must be in memory together, so it takes no more than these.
MOST_WINDOWS, MOST_TOKENS = 6, 2048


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


def with_objective(
    task: Task,
    objective: Objective,
    examples: Sequence[Example],
    windows: Windows,
    taught: Sequence[np.ndarray] | None = None,
) -> Task:
    """The QA task with this objective. Where that normalises by question, a row is a question with its windows.

    `taught` has a teacher's probabilities for each window, shaped [2, length].
    """
    places = [gold_places(example) if objective.answers == "labelled" else example.occurrences for example in examples]
    targets, by_question = window_targets(windows, places), objective.normalise == "question"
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
        return replace(batch, targets=batch.targets | tensors, likeliest_span=objective.answers == "best")

    if not by_question:
        return replace(task, collate=collate)

    def questions(epoch: int) -> np.ndarray:
        """Each question of the epoch stands where its first window did."""
        rows = task.rows(epoch)
        return windows.example[rows[rows == np.searchsorted(windows.example, windows.example[rows])]]

    lengths = np.bincount(windows.example, windows.lengths, len(examples)).astype(np.int64)
    lengths = np.minimum(lengths, most * windows.lengths.max())
    return replace(task, rows=questions, lengths=lengths, collate=collate, dataset=np.array(dataset_numbers(examples)))
