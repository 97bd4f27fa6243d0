"""A question with its passage, as every reader gives it and every stage takes it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Answer:
    """A gold answer. `context[start:end] == text`, or `start` is None because the passage lacks the text."""

    text: str
    start: int | None

    @property
    def end(self) -> int | None:
        return None if self.start is None else self.start + len(self.text)


@dataclass(frozen=True, slots=True)
class Example:
    """One question. `answers` is None when it is unlabelled, and empty when it is labelled unanswerable."""

    id: str
    question: str
    context: str
    answers: tuple[Answer, ...] | None = None
    dataset: str = ""
    variant_of: str | None = None  # the id of the question that this one paraphrases
    language: str | None = None  # if it is known, MLQA's rules for it score the answer

    @property
    def key(self) -> tuple[str, str]:
        """What identifies the question: ids are unique only within a dataset."""
        return self.dataset, self.id

    @property
    def training_answer(self) -> Answer | None:
        """The first gold answer that stands in the passage."""
        return next((answer for answer in self.answers or () if answer.start is not None), None)

    @property
    def training_place(self) -> list[tuple[int, int]]:
        """That answer's span of characters, or none."""
        answer = self.training_answer
        return [] if answer is None or answer.start is None else [(answer.start, answer.start + len(answer.text))]

    @property
    def occurrences(self) -> list[tuple[int, int]]:
        """The labelled spans of characters, and those where a gold answer stands as whole words or numbers.

        Case does not matter, except for an abbreviation such as "US".
        """
        found = set()
        for answer in self.answers or ():
            if answer.start is not None:
                found.add((answer.start, answer.start + len(answer.text)))
            if text := answer.text.strip():
                whole = rf"(?<!\w)(?!(?<=\d[.,])\d){re.escape(text)}(?!\w|(?<=\d)[.,]\d)"
                matches = re.finditer(whole, self.context, 0 if text.isupper() and len(text) < 5 else re.IGNORECASE)
                found.update(match.span() for match in matches)
        return sorted(found)

    @property
    def trainable(self) -> bool:
        return self.answers == () or self.training_answer is not None


def dataset_numbers(examples: Iterable[Example]) -> list[int]:
    """Each example's dataset, numbered from 0 in the order in which they appear."""
    numbers: dict[str, int] = {}
    return [numbers.setdefault(example.dataset, len(numbers)) for example in examples]


def without_surrogates(text: str) -> str:
    """Half a surrogate pair, which no tokenizer or UTF-8 file takes, becomes U+FFFD. No offset moves."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
