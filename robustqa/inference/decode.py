"""From logits to each question's best spans. A span scores start logit + end logit, compared raw across windows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robustqa.inference.logits import Logits

N_BEST = 20
CHUNK = 128  # windows decoded at a time, so that the arrays stay in the processor's cache


@dataclass(frozen=True)
class Decoding:
    decoder: str = "exact"  # or "starter", the course's rules
    max_answer_length: int = 30  # in tokens


@dataclass(frozen=True)
class Prediction:
    """`context[start:end] == text`. The probability is a softmax over the question's 20 best spans."""

    text: str
    start: int
    end: int
    probability: float


@dataclass(frozen=True)
class Spans:
    """Each question's best distinct spans, best first. Where there are too few, the rest score minus infinity."""

    chars: np.ndarray  # [questions, n, 2]
    scores: np.ndarray  # [questions, n]

    @cached_property
    def probabilities(self) -> np.ndarray:
        weights = np.exp(self.scores - np.nan_to_num(self.scores[:, :1], neginf=0.0))
        return weights / np.maximum(weights[:, :N_BEST].sum(axis=1, keepdims=True), 1.0)

    def best(self, index: int, context: str, count: int = 1) -> list[Prediction]:
        """Up to `count` answers to question `index`. With no span at all, that is one empty answer."""
        found = min(count, int(np.isfinite(self.scores[index]).sum()))
        spans = zip(self.chars[index, :found].tolist(), self.probabilities[index, :found].tolist(), strict=True)
        predictions = [Prediction(context[start:end], start, end, chance) for (start, end), chance in spans]
        return predictions or [Prediction("", 0, 0, 0.0)]


def decode(logits: Logits, questions: int, decoding: Decoding, n_best: int = N_BEST) -> Spans:
    spans = Spans(np.zeros((questions, n_best, 2), np.int32), np.full((questions, n_best), -np.inf, np.float32))
    if not len(logits.example):
        return spans
    order = np.argsort(logits.lengths, kind="stable")
    chunks = (order[low : low + CHUNK] for low in range(0, len(order), CHUNK))
    found = [_best_in_windows(logits, rows, decoding, n_best) for rows in chunks]
    example, start, end, score = (np.concatenate(column) for column in zip(*found, strict=True))

    # Overlapping windows find the same span: its best score stands for it.
    order = np.lexsort((-score, start.astype(np.int64) << 32 | end, example))
    repeated = np.zeros(len(order), bool)
    repeated[1:] = (np.diff(example[order]) == 0) & (np.diff(start[order]) == 0) & (np.diff(end[order]) == 0)
    order = order[~repeated]
    order = order[np.lexsort((-score[order], example[order]))]
    rank = np.arange(len(order)) - np.searchsorted(example[order], np.arange(questions))[example[order]]
    order, rank = order[rank < n_best], rank[rank < n_best]
    spans.chars[example[order], rank] = np.stack([start[order], end[order]], axis=1)
    spans.scores[example[order], rank] = score[order]
    return spans


def _best_in_windows(logits: Logits, rows: np.ndarray, decoding: Decoding, n_best: int) -> tuple[np.ndarray, ...]:
    """The example, first character, last character and score of each window's best spans, as flat arrays."""
    first = logits.bounds[rows, None]
    lengths = logits.bounds[rows + 1, None] - first
    width = int(lengths.max())
    tokens = first + np.minimum(np.arange(width), lengths - 1)
    scores, chars = logits.scores.take(tokens, axis=0), logits.chars.take(tokens, axis=0)
    real = np.arange(width) < lengths
    allowed = [real & (chars[..., 0] < chars[..., 1])] * 2  # white space neither starts nor ends an answer
    shortest = 0
    if decoding.decoder == "starter":
        shortest = 1
        allowed = [
            allowed[side] & _starter_candidates(scores[..., side], real & (chars[..., 0] >= 0)) for side in (0, 1)
        ]
    reach = min(decoding.max_answer_length, width) - shortest
    if reach < 1:
        return logits.example[:0], chars[:0, 0, 0], chars[:0, 0, 0], scores[:0, 0, 0]
    starts = np.where(allowed[0], scores[..., 0], -np.inf)
    ends = np.full((len(rows), width + reach - 1), -np.inf, np.float32)  # column i is token i + shortest
    ends[:, : width - shortest] = np.where(allowed[1], scores[..., 1], -np.inf)[:, shortest:]

    # The n best spans can only begin at the n starts whose own best spans are best.
    row = np.arange(len(rows))[:, None]
    begun = _top(starts + _sliding_max(ends, reach), n_best)
    totals = (starts[row, begun, None] + sliding_window_view(ends, reach, axis=1)[row, begun]).reshape(len(rows), -1)
    picked = _top(totals, n_best)
    score = totals[row, picked]
    start = begun[row, picked // reach]
    end = start + shortest + picked % reach
    kept = np.isfinite(score)
    window = np.nonzero(kept)[0]
    return logits.example[rows[window]], chars[window, start[kept], 0], chars[window, end[kept], 1], score[kept]


def _starter_candidates(scores: np.ndarray, in_passage: np.ndarray) -> np.ndarray:
    """The course's 20 best positions: question tokens use up places, and the passage's last token is never seen."""
    columns = np.arange(scores.shape[1])
    seen = columns < np.where(in_passage, columns, 0).max(axis=1, keepdims=True)
    chosen = np.zeros_like(seen)
    np.put_along_axis(chosen, _top(np.where(seen, scores, -np.inf), N_BEST), True, axis=1)
    return chosen & seen


def _top(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` highest values, in no order."""
    cut = max(values.shape[1] - count, 0)
    return np.argpartition(values, cut, axis=1)[:, cut:]


def _sliding_max(values: np.ndarray, size: int) -> np.ndarray:
    """The maximum of every `size` adjacent columns, in log2(size) passes."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        values = np.maximum(values[:, :-shift], values[:, shift:])
        covered += shift
    return values
