"""From logits to each question's best spans. A span scores start logit + end logit, compared raw across windows.

Abstaining follows SQuAD 2.0: the answer is empty if the null score, less the best span's, exceeds a threshold.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robustqa.results._evaluation_files import Decoding, Prediction
from robustqa.results.logits import Logits

N_BEST = 20
CHUNK = 128  # windows decoded at a time, so that the arrays stay in the processor's cache


@dataclass(frozen=True)
class Spans:
    """Each question's best distinct spans, best first. Where there are too few, the rest score minus infinity."""

    chars: np.ndarray  # [questions, n, 2]
    scores: np.ndarray  # [questions, n]
    null: np.ndarray | None = None  # [questions], the empty answer's score less the threshold, if the system abstains

    @property
    def null_scores(self) -> np.ndarray:
        return np.full(len(self.scores), -np.inf, np.float32) if self.null is None else self.null

    @cached_property
    def _softmax(self) -> np.ndarray:
        """[questions, 1 + n]. The first column is the empty answer's."""
        scores = np.column_stack([self.null_scores, self.scores])
        weights = np.exp(scores - np.nan_to_num(scores[:, :2].max(axis=1, keepdims=True), neginf=0.0))
        return weights / np.maximum(weights[:, :1] + weights[:, 1 : 1 + N_BEST].sum(axis=1, keepdims=True), 1.0)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self._softmax[:, 1:]

    @property
    def best_probabilities(self) -> np.ndarray:
        """Of each question's answer, be that a span or empty."""
        return self._softmax[:, :2].max(axis=1)

    def select(self, questions: np.ndarray) -> "Spans":
        return Spans(self.chars[questions], self.scores[questions], None if self.null is None else self.null[questions])

    def best(self, index: int, context: str, count: int = 1) -> list[Prediction]:
        """Up to `count` answers to question `index`. The empty one takes its place among them by its score."""
        found = min(count, int(np.isfinite(self.scores[index]).sum()))
        spans = zip(self.chars[index, :found].tolist(), self.probabilities[index, :found].tolist(), strict=True)
        predictions = [Prediction(context[start:end], start, end, chance) for (start, end), chance in spans]
        empty = Prediction("", 0, 0, float(self._softmax[index, 0]))
        if self.null is not None and np.isfinite(self.null[index]):
            predictions.insert(int((self.scores[index] >= self.null[index]).sum()), empty)
        return predictions[:count] or [empty]

    def answers(self, contexts: Iterable[str]) -> list[Prediction]:
        """Every question's best answer."""
        chars = np.where((self.null_scores > self.scores[:, 0])[:, None], 0, self.chars[:, 0])
        spans = zip(contexts, *chars.T.tolist(), self.best_probabilities.tolist(), strict=True)
        return [Prediction(context[start:end], start, end, chance) for context, start, end, chance in spans]


def decode(logits: Logits, questions: int, decoding: Decoding, n_best: int = N_BEST) -> Spans:
    windows = len(logits.example)
    chars, scores = np.zeros((windows, n_best, 2), np.int32), np.full((windows, n_best), -np.inf, np.float32)
    order = np.argsort(logits.lengths, kind="stable")
    for low in range(0, windows, CHUNK):
        rows = order[low : low + CHUNK]
        found_chars, found_scores = _best_in_windows(logits, rows, decoding, n_best)
        chars[rows, : found_scores.shape[1]], scores[rows, : found_scores.shape[1]] = found_chars, found_scores

    spans = Spans(np.zeros((questions, n_best, 2), np.int32), np.full((questions, n_best), -np.inf, np.float32))
    counts = np.bincount(logits.example, minlength=questions)
    firsts = np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 0]):  # questions with equally many windows make one array
        chosen = np.flatnonzero(counts == count)
        rows = firsts[chosen, None] + np.arange(count)
        merged = _best_distinct(chars[rows].reshape(len(chosen), -1, 2), scores[rows].reshape(len(chosen), -1), n_best)
        spans.chars[chosen], spans.scores[chosen] = merged
    if decoding.null_threshold is None:
        return spans
    return replace(spans, null=logits.null_scores(questions) - decoding.null_threshold)


def _best_distinct(chars: np.ndarray, scores: np.ndarray, n_best: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best spans, in order. Overlapping windows find the same span, and its best score stands for it."""
    spans = chars.view(np.int64)[..., 0]  # start and end as one number
    order = np.argsort(-scores, axis=1, kind="stable")
    spans, scores = _columns(spans, order), _columns(scores, order)
    order = np.argsort(spans, axis=1, kind="stable")
    alike = _columns(spans, order)
    row, place = np.nonzero(alike[:, 1:] == alike[:, :-1])
    scores[row, order[row, place + 1]] = -np.inf
    order = np.argsort(np.isinf(scores), axis=1, kind="stable")[:, :n_best]
    spans, scores = _columns(spans, order), _columns(scores, order)
    return np.where(np.isinf(scores), 0, spans)[..., None].view(np.int32), scores


def _best_in_windows(
    logits: Logits, rows: np.ndarray, decoding: Decoding, n_best: int
) -> tuple[np.ndarray, np.ndarray]:
    """The characters and scores of each window's best spans, in no order. Those that break a rule score -inf."""
    first = logits.bounds[rows, None]
    lengths = logits.bounds[rows + 1, None] - first
    width = int(lengths.max())
    tokens = first + np.arange(width)
    scores, chars = (values.take(tokens, axis=0, mode="clip") for values in (logits.scores, logits.chars))
    real = np.arange(width) < lengths
    allowed = [real & (chars[..., 0] < chars[..., 1])] * 2  # white space neither starts nor ends an answer
    shortest = 0
    if decoding.decoder == "starter":
        shortest, in_passage = 1, real & (chars[..., 0] >= 0)
        allowed = [allowed[side] & _starter_candidates(scores[..., side], in_passage) for side in (0, 1)]
    reach = min(decoding.max_answer_length, width) - shortest
    if reach < 1:
        return chars[:, :0], scores[:, :0, 0]
    starts = np.where(allowed[0], scores[..., 0], -np.inf)
    ends = np.full((len(rows), width + reach - 1), -np.inf, np.float32)  # column i is token i + shortest
    np.copyto(ends[:, : width - shortest], scores[:, shortest:, 1], where=allowed[1][:, shortest:])

    # The n best spans can only begin at the n starts whose own best spans are best.
    begun = _top(starts + _sliding_max(ends, reach), n_best)
    totals = sliding_window_view(ends, reach, axis=1)[np.arange(len(rows))[:, None], begun]
    totals += _columns(starts, begun)[..., None]
    picked = _top(totals.reshape(len(rows), -1), n_best)
    start = _columns(begun, picked // reach)
    end = np.minimum(start + shortest + picked % reach, width - 1)
    places = np.stack([start * 2, end * 2 + 1], axis=-1).reshape(len(rows), -1)
    found = _columns(chars.reshape(len(rows), -1), places).reshape(len(rows), -1, 2)
    return found, _columns(totals.reshape(len(rows), -1), picked)


def _columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`take_along_axis` for rows, several times faster."""
    return values.take(columns + values.shape[1] * np.arange(len(values))[:, None])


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
    # Finding the threshold and comparing is three times faster than argpartition, which only rows with ties need.
    chosen = values >= np.partition(values, cut, axis=1)[:, cut, None]
    tied = np.flatnonzero(chosen.sum(axis=1, dtype=np.int32) != values.shape[1] - cut)
    chosen[tied] = False
    chosen[tied[:, None], np.argpartition(values[tied], cut, axis=1)[:, cut:]] = True
    return np.flatnonzero(chosen).reshape(len(values), -1) - values.shape[1] * np.arange(len(values))[:, None]


def _sliding_max(values: np.ndarray, size: int) -> np.ndarray:
    """The maximum of every `size` adjacent columns, in log2(size) passes."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        values = np.maximum(values[:, :-shift], values[:, shift:])
        covered += shift
    return values
