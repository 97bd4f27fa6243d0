"""Cut each question's passage into overlapping windows that fit the model, and label them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer, Template, Tokens
from robustqa.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WindowSettings:
    max_length: int = 384
    overlap: int = 128
    max_question_length: int = 64


@dataclass(frozen=True)
class Windows:
    """Window w pairs the question of `example[w]` with the `size[w]` passage tokens from `first[w]` on.

    Each distinct passage is tokenised once, and a window only points into it. An example's windows are adjacent.
    """

    template: Template
    questions: Tokens
    passages: Tokens
    question_size: np.ndarray  # of each example, after cutting
    passage: np.ndarray  # of each example
    example: np.ndarray
    first: np.ndarray
    size: np.ndarray

    def __len__(self) -> int:
        return len(self.example)

    @cached_property
    def lead(self) -> np.ndarray:
        """How many tokens come before each window's part of the passage."""
        return self.question_size[self.example] + len(self.template.before) + len(self.template.between)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.lead + self.size + len(self.template.after)

    @cached_property
    def null(self) -> np.ndarray:
        """The position of each window's [CLS], which stands for "no answer here"."""
        return self.lengths - 1 if self.template.null_is_last else np.zeros_like(self.lengths)

    def of(self, examples: np.ndarray) -> np.ndarray:
        """These examples' windows, end to end."""
        first = np.searchsorted(self.example, examples)
        return ranges(first, np.searchsorted(self.example, examples, side="right") - first)

    def input_ids(self, window: int) -> list[int]:
        example, first = self.example[window], self.first[window]
        asked = self.questions.bounds[example]
        question = self.questions.ids[asked : asked + self.question_size[example]].tolist()
        passage = self.passages.ids[first : first + self.size[window]].tolist()
        return [*self.template.before, *question, *self.template.between, *passage, *self.template.after]

    def token_spans(self, example: int, places: Iterable[tuple[int, int]]) -> np.ndarray:
        """[n, 2]: the first and last of `passages`' tokens in each span of characters that has any."""
        low, high = self.passages.bounds[self.passage[example] : self.passage[example] + 2]
        starts, ends = self.passages.chars[low:high].T
        inside = (np.flatnonzero((ends > start) & (starts < end) & (starts < ends)) for start, end in places)
        return low + np.array([tokens[[0, -1]] for tokens in inside if len(tokens)], np.int64).reshape(-1, 2)


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Every `arange(start, start + size)`, end to end."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def make_windows(
    examples: Sequence[Example],
    encoder: PairTokenizer,
    settings: WindowSettings,
    cache: bool = True,
    recompute: bool = False,
) -> Windows:
    numbers: dict[str, int] = {}
    passage = np.array([numbers.setdefault(example.context, len(numbers)) for example in examples], np.int64)
    questions, passages = (
        encoder.cached(texts, recompute) if cache else encoder.tokenize(texts)
        for texts in ([example.question.strip() for example in examples], list(numbers))
    )

    question_size = np.minimum(questions.counts, settings.max_question_length)
    if cut := int((question_size < questions.counts).sum()):
        log.warning(f"{cut} question(s) were cut to {settings.max_question_length} tokens (--max-question-length).")
    room = settings.max_length - encoder.template.size - question_size
    if len(examples) and not 0 <= settings.overlap < room.min():
        raise UserError(
            f"--max-length {settings.max_length} leaves {max(room.min(), 0)} tokens for the passage beside the longest "
            f"question, and that must be more than --overlap {settings.overlap}. Raise the one or lower the other."
        )

    tokens = passages.counts[passage]
    stride = room - settings.overlap
    count = 1 + -(-np.maximum(tokens - room, 0) // stride)
    empty = np.flatnonzero(_blank_texts(passages)[passage])
    if len(empty):
        log.warning(f"{len(empty)} question(s) have no text in their passage, such as {examples[empty[0]].id!r}.")
        count[empty] = 0
    example = np.repeat(np.arange(len(examples)), count)
    skipped = ranges(np.zeros_like(count), count) * stride[example]
    first = passages.bounds[passage[example]] + skipped
    size = np.minimum(room[example], tokens[example] - skipped)
    return Windows(encoder.template, questions, passages, question_size, passage, example, first, size)


def _blank_texts(tokens: Tokens) -> np.ndarray:
    blank_tokens = np.flatnonzero(tokens.chars[:, 0] == tokens.chars[:, 1])
    return np.diff(np.searchsorted(blank_tokens, tokens.bounds)) == tokens.counts


def label_windows(windows: Windows, examples: Sequence[Example]) -> np.ndarray:
    """[windows, 2]: the positions of the answer's first and last token, or of [CLS] unless all of it is there."""
    spans = np.full((len(examples), 2), -1)
    for index, example in enumerate(examples):
        for span in windows.token_spans(index, example.training_place):
            spans[index] = span
    relative = spans[windows.example] - windows.first[:, None]
    whole = (relative[:, 0] >= 0) & (relative[:, 1] < windows.size)
    return np.where(whole[:, None], relative + windows.lead[:, None], windows.null[:, None])
