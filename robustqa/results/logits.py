"""Start and end logits for every token of every window, with enough geometry to decode them without a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustqa.data.tokens import ranges
from robustqa.data.windows import Windows

_LAST_NULL = -2  # in `chars`, marks a [CLS] that ends its window, as XLNet's does


@dataclass(frozen=True)
class Logits:
    """All windows end to end: window w has the tokens from `bounds[w]` to `bounds[w + 1]`."""

    scores: np.ndarray  # [tokens, 2], start and end
    chars: np.ndarray  # [tokens, 2], each token's place in its passage; negative for the question and special tokens
    bounds: np.ndarray
    example: np.ndarray  # of each window, ascending

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def null_tokens(self) -> np.ndarray:
        """Each window's [CLS] token, which stands for "no answer here"."""
        last = self.bounds[1:] - 1
        return np.where(self.chars[last, 0] == _LAST_NULL, last, self.bounds[:-1])

    def null_scores(self, questions: int) -> np.ndarray:
        """For each question, the lowest start + end logit at [CLS] over its windows. With no window, minus infinity."""
        lowest = np.full(questions, np.inf, np.float32)
        np.minimum.at(lowest, self.example, self.scores[self.null_tokens].sum(axis=1))
        return np.where(np.isinf(lowest), -lowest, lowest)

    def with_null_lowered(self, amount: float | np.ndarray) -> "Logits":
        """These abstain as the original logits do at a threshold that is `amount` higher, for all or each question."""
        if not np.any(amount):
            return self
        scores = self.scores.copy()
        scores[self.null_tokens] -= (amount[self.example, None] if isinstance(amount, np.ndarray) else amount) / 2
        return replace(self, scores=scores)

    def tokens_within(self, places: np.ndarray) -> np.ndarray:
        """How many tokens each question's span of characters has, in the window that holds the most of it."""
        counts = np.zeros(len(places), np.int64)
        for window, question in enumerate(self.example.tolist()):
            starts, ends = self.chars[self.bounds[window] : self.bounds[window + 1]].T
            inside = np.count_nonzero((ends > places[question, 0]) & (starts < places[question, 1]))
            counts[question] = max(counts[question], inside)
        return counts

    def tokens_of(self, rows: np.ndarray) -> np.ndarray:
        return ranges(self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows])

    def fill(self, rows: np.ndarray, padded: np.ndarray) -> None:
        """Store a model's output for these windows, shaped [rows, 2, width]."""
        lengths = self.bounds[rows + 1] - self.bounds[rows]
        self.scores[self.tokens_of(rows)] = padded.transpose(0, 2, 1)[np.arange(padded.shape[2]) < lengths[:, None]]

    def select(self, examples: np.ndarray) -> "Logits":
        """The logits of these examples, in this order."""
        first = np.searchsorted(self.example, examples)
        counts = np.searchsorted(self.example, examples, side="right") - first
        rows = ranges(first, counts)
        tokens = self.tokens_of(rows)
        bounds = np.concatenate([[0], np.cumsum(self.lengths[rows])])
        return Logits(self.scores[tokens], self.chars[tokens], bounds, np.repeat(np.arange(len(examples)), counts))

    def aligned_with(self, other: "Logits") -> bool:
        """Whether each position means the same characters of the same window in both."""
        return all(np.array_equal(vars(self)[name], vars(other)[name]) for name in ("bounds", "example", "chars"))


def joined(parts: Sequence[Logits], questions: Sequence[int]) -> Logits:
    """Several sets of questions, of these sizes, as one."""
    lengths, before = np.concatenate([part.lengths for part in parts]), np.cumsum([0, *questions[:-1]])
    return Logits(
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.chars for part in parts]),
        np.concatenate([[0], np.cumsum(lengths)]),
        np.concatenate([part.example + first for part, first in zip(parts, before, strict=True)]),
    )


def blank_logits(windows: Windows) -> Logits:
    bounds = np.concatenate([[0], np.cumsum(windows.lengths)])
    chars = np.full((bounds[-1], 2), -1, np.int32)
    in_windows, in_passages = ranges(bounds[:-1] + windows.lead, windows.size), ranges(windows.first, windows.size)
    chars[in_windows] = windows.passages.chars[in_passages]
    if windows.template.null_is_last:
        chars[bounds[1:] - 1] = _LAST_NULL
    return Logits(np.zeros((bounds[-1], 2), np.float32), chars, bounds, windows.example)
