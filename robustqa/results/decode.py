"""From logits to each question's best spans. A span scores start logit + end logit, compared raw across windows.

Abstaining follows SQuAD 2.0: the answer is empty if the null score, less the best span's, exceeds a threshold.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robustqa.results.evaluation_files import Decoding, Prediction
from robustqa.results.logits import Logits

N_BEST = 20
CHUNK = 256  # windows decoded at a time, so that the arrays stay in the processor's cache


def length_penalty(tokens: np.ndarray) -> np.ndarray:
    """What is taken off the score of an answer of so many tokens. Try `0.1 * tokens` for shorter answers."""
    return np.zeros(len(tokens))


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
    """Find the best spans of each window, and then the best of those for each question."""
    in_windows = _no_spans(len(logits.example), n_best)
    by_length = np.argsort(logits.lengths, kind="stable")  # so that a chunk needs little padding
    for low in range(0, len(by_length), CHUNK):
        windows = by_length[low : low + CHUNK]
        chars, scores = _best_in_windows(logits, windows, decoding, n_best)
        found = scores.shape[1]
        in_windows.chars[windows, :found], in_windows.scores[windows, :found] = chars, scores

    spans = _no_spans(questions, n_best)
    counts = np.bincount(logits.example, minlength=questions)
    first_window = np.cumsum(counts) - counts
    for count in np.unique(counts[counts > 0]):  # questions with equally many windows make one array
        group = np.flatnonzero(counts == count)
        windows = first_window[group, None] + np.arange(count)
        chars = in_windows.chars[windows].reshape(len(group), -1, 2)
        scores = in_windows.scores[windows].reshape(len(group), -1)
        spans.chars[group], spans.scores[group] = _best_distinct(chars, scores, n_best)
    if decoding.null_threshold is None:
        return spans
    return replace(spans, null=logits.null_scores(questions) - decoding.null_threshold)


def _no_spans(rows: int, n_best: int) -> Spans:
    return Spans(np.zeros((rows, n_best, 2), np.int32), np.full((rows, n_best), -np.inf, np.float32))


def _best_in_windows(
    logits: Logits, windows: np.ndarray, decoding: Decoding, n_best: int
) -> tuple[np.ndarray, np.ndarray]:
    """The characters and scores of each window's best spans. A span that breaks a rule scores minus infinity."""
    # Lay the windows out as rows of equal width.
    first_token = logits.bounds[windows, None]
    lengths = logits.bounds[windows + 1, None] - first_token
    width = int(lengths.max())
    tokens = first_token + np.arange(width)
    scores, chars = logits.scores.take(tokens, axis=0, mode="clip"), logits.chars.take(tokens, axis=0, mode="clip")
    is_token = np.arange(width) < lengths

    # The rules. An answer starts and ends on a token of the passage that is not white space.
    may_start = may_end = is_token & (chars[..., 0] < chars[..., 1])
    nearest = 0  # an answer ends at least this many tokens after its start
    if decoding.decoder == "starter":
        in_passage = is_token & (chars[..., 0] >= 0)
        may_start = may_start & _starter_candidates(scores[..., 0], in_passage)
        may_end = may_end & _starter_candidates(scores[..., 1], in_passage)
        nearest = 1  # the course's code cannot give an answer of one token
    choices = min(decoding.max_answer_length, width) - nearest  # how many ends each start has
    if choices < 1:
        return chars[:, :0], scores[:, :0, 0]
    start_scores = np.where(may_start, scores[..., 0], -np.inf)
    # These are shifted and padded, so that the ends for a start at token i are the columns from i to i + choices - 1.
    end_scores = np.full((len(windows), width + choices - 1), -np.inf, np.float32)
    np.copyto(end_scores[:, : width - nearest], scores[:, nearest:, 1], where=may_end[:, nearest:])

    ends = sliding_window_view(end_scores, choices, axis=1)  # [windows, starts, ends]
    if np.any(penalty := length_penalty(1 + nearest + np.arange(choices))):
        ends = ends - np.asarray(penalty, np.float32)
        best_ends = ends.max(axis=2)
    else:
        best_ends = _sliding_max(end_scores, choices)  # the same, but quicker

    # The n best spans can only begin at the n starts whose own best spans are best, so only those are tried.
    # A change to a span's score therefore belongs above this line. Below, it would miss the other starts.
    starts = _top(start_scores + best_ends, n_best)
    totals = ends[np.arange(len(windows))[:, None], starts]
    totals += _pick(start_scores, starts)[..., None]  # [windows, starts, ends]
    totals = totals.reshape(len(windows), -1)
    best = _top(totals, n_best)
    start = _pick(starts, best // choices)
    end = np.minimum(start + nearest + best % choices, width - 1)
    return np.stack([_pick(chars, start)[..., 0], _pick(chars, end)[..., 1]], axis=-1), _pick(totals, best)


def _best_distinct(chars: np.ndarray, scores: np.ndarray, n_best: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best spans, in order. Overlapping windows find the same span, and its best score stands for it."""
    by_score = np.argsort(-scores, axis=1, kind="stable")
    chars, scores = _pick(chars, by_score), _pick(scores, by_score)
    # In this order, the copies of a span stand side by side, with the best one first.
    by_place = np.lexsort((chars[..., 1], chars[..., 0]), axis=1)
    steps = np.diff(_pick(chars, by_place), axis=1)
    row, place = np.nonzero((steps[..., 0] == 0) & (steps[..., 1] == 0))
    scores[row, by_place[row, place + 1]] = -np.inf

    chars[np.isinf(scores)] = 0
    kept = np.argsort(np.isinf(scores), axis=1, kind="stable")[:, :n_best]
    return _pick(chars, kept), _pick(scores, kept)


def _pick(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """These columns of each row. `values[rows, columns]` gives the same, but takes several times as long."""
    rows, width, *rest = values.shape
    return values.reshape(-1, *rest).take(columns + width * np.arange(rows)[:, None], axis=0)


def _starter_candidates(scores: np.ndarray, in_passage: np.ndarray) -> np.ndarray:
    """The course's 20 best positions: question tokens use up places, and the passage's last token is never seen."""
    columns = np.arange(scores.shape[1])
    seen = columns < np.where(in_passage, columns, 0).max(axis=1, keepdims=True)
    chosen = np.zeros_like(seen)
    np.put_along_axis(chosen, _top(np.where(seen, scores, -np.inf), N_BEST), True, axis=1)
    return chosen & seen


def _top(values: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` highest values, from left to right.

    `np.argpartition` alone gives the same, but takes four times as long as `np.partition`. So it serves only the rows
    in which several values tie for the last place.
    """
    rows, width = values.shape
    cut = max(width - count, 0)
    parted = np.partition(values, cut, axis=1)
    chosen = values >= parted[:, cut, None]
    tied = np.flatnonzero(parted[:, :cut].max(axis=1, initial=-np.inf) == parted[:, cut])
    chosen[tied] = False
    chosen[tied[:, None], np.argpartition(values[tied], cut, axis=1)[:, cut:]] = True
    return np.flatnonzero(chosen).reshape(rows, -1) - width * np.arange(rows)[:, None]


def _sliding_max(values: np.ndarray, size: int) -> np.ndarray:
    """The maximum of every `size` adjacent columns. Each pass doubles the number of columns that a value covers."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        values = np.maximum(values[:, :-shift], values[:, shift:])
        covered += shift
    return values
