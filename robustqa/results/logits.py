"""Start and end logits for every token of every window, with enough geometry to decode them without a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustqa.data.windows import Windows, ranges


@dataclass(frozen=True)
class Logits:
    """All windows end to end: window w has the tokens from `bounds[w]` to `bounds[w + 1]`."""

    scores: np.ndarray  # [tokens, 2], start and end
    chars: np.ndarray  # [tokens, 2], each token's place in its passage; -1 for the question and special tokens
    bounds: np.ndarray
    example: np.ndarray  # of each window, ascending

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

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
    return Logits(np.zeros((bounds[-1], 2), np.float32), chars, bounds, windows.example)
