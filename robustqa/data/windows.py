"""Cut each question's passage into overlapping windows that fit the model, and label them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustqa.data.layout import COURSE_INDOMAIN, COURSE_TARGETS
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer, Template, Tokens, ranges
from robustqa.errors import UserError
from robustqa.settings import WindowSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Windows:
    """Window w pairs the question of `example[w]` with the `size[w]` passage tokens from `first[w]` on.

    Each distinct passage is tokenised once, and a window only points into it. An example's windows are adjacent,
    unless they are crops.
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


def gold_places(example: Example) -> list[tuple[int, int]]:
    """The spans of characters to train on. The course trains on the first gold answer alone, so its files do too."""
    if example.dataset in COURSE_INDOMAIN + COURSE_TARGETS:
        return example.training_place
    places = [(gold.start, gold.start + len(gold.text)) for gold in example.answers or () if gold.start is not None]
    return list(dict.fromkeys(places))


def answer_tokens(windows: Windows, examples: Sequence[Example], rank: int = 0) -> np.ndarray:
    """[examples, 2]: the first and last token of each example's gold answer of this rank, or -1 twice."""
    spans = np.full((len(examples), 2), -1)
    for index, example in enumerate(examples):
        for span in windows.token_spans(index, gold_places(example)[rank : rank + 1]):
            spans[index] = span
    return spans


def _holds(windows: Windows, answers: np.ndarray) -> np.ndarray:
    """Whether each window has all of its example's answer."""
    start, end = answers[windows.example].T
    return (start >= windows.first) & (end < windows.first + windows.size)


def label_windows(windows: Windows, examples: Sequence[Example], gold: np.ndarray | None = None) -> np.ndarray:
    """[windows, 2]: where the first gold answer that a window holds whole begins and ends, or else [CLS] twice.

    `gold` is what `answer_tokens` gives, if the caller has that already.
    """
    labels = np.stack([windows.null, windows.null], axis=1)
    for rank in reversed(range(max((len(gold_places(example)) for example in examples), default=0))):
        answers = answer_tokens(windows, examples, rank) if rank or gold is None else gold
        positions = answers[windows.example] + (windows.lead - windows.first)[:, None]
        labels = np.where(_holds(windows, answers)[:, None], positions, labels)
    return labels


def window_targets(windows: Windows, places: Sequence[Sequence[tuple[int, int]]]) -> list[np.ndarray]:
    """For each window, [n, 2]: the first and last position of those of its example's `places` that it holds whole."""
    spans = [windows.token_spans(index, found) for index, found in enumerate(places)]
    targets = []
    for example, first, size, lead in zip(windows.example, windows.first, windows.size, windows.lead, strict=True):
        relative = spans[example] - first
        targets.append(relative[(relative[:, 0] >= 0) & (relative[:, 1] < size)] + lead)
    return targets


def with_whole_answers(windows: Windows, answers: np.ndarray) -> Windows:
    """The windows to train on. An answer that lies across their edges gets one more, with the answer in its middle.

    A question whose answer is too long for any window is left out, because all its windows would say "not here".
    """
    is_held = np.bincount(windows.example, _holds(windows, answers), len(answers)) > 0
    cut = np.flatnonzero((answers[:, 0] >= 0) & ~is_held)
    start, end = answers[cut].T
    size = windows.size[np.searchsorted(windows.example, cut)]  # an example's first window is full
    passage, bounds = windows.passage[cut], windows.passages.bounds
    first = np.clip((start + end + 1 - size) // 2, bounds[passage], bounds[passage + 1] - size)

    too_long = cut[end - start + 1 > size]
    example = np.concatenate([windows.example, cut])
    order = np.argsort(example, kind="stable")
    kept = order[~np.isin(example[order], too_long)]
    first, size = np.concatenate([windows.first, first]), np.concatenate([windows.size, size])
    return replace(windows, example=example[kept], first=first[kept], size=size[kept])
