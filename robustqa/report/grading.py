"""Judge one answer: its F1, and what kind of error it is."""

import re
from dataclasses import dataclass

from robustqa.data.records import Answer, Example
from robustqa.results import metrics
from robustqa.results.decode import Prediction

KINDS = RIGHT, TOO_LONG, TOO_SHORT, OVERLAPPING, ELSEWHERE = (
    "right",
    "too long",
    "too short",
    "overlapping",
    "elsewhere",
)
ABSTAINING_KINDS = _ABSTAINED, _UNANSWERABLE = "wrongly abstained", "should abstain"


@dataclass(frozen=True, slots=True)
class Grade:
    f1: float  # in percent
    kind: str
    gold: Answer | None  # the one closest to the prediction; None if the question is unanswerable


def grade(example: Example, prediction: Prediction, abstaining: bool = False) -> Grade:
    """Where `abstaining` is part of the task, an empty answer means "no answer", and has kinds of error of its own."""
    f1, right = (100 * mark for mark in metrics.marks(example, prediction.text))
    if not example.answers:
        return Grade(f1, RIGHT if right else _UNANSWERABLE if abstaining else ELSEWHERE, None)
    golds = [_nearest_copy(example.context, gold, prediction) for gold in example.answers]
    gold = max(
        golds, key=lambda gold: (metrics.f1(prediction.text, [gold.text], example.language), _touches(gold, prediction))
    )
    if right:
        return Grade(f1, RIGHT, gold)
    if abstaining and not prediction.text:
        return Grade(f1, _ABSTAINED, gold)

    ours, theirs, touches = prediction.text.strip().casefold(), gold.text.strip().casefold(), _touches(gold, prediction)
    related = touches or f1 > 0  # otherwise "art" would be a short form of "Sparta"
    if related and theirs in ours:
        return Grade(f1, TOO_LONG, gold)
    if not ours or (related and ours in theirs):
        return Grade(f1, TOO_SHORT, gold)
    return Grade(f1, OVERLAPPING if touches or (related and gold.start is None) else ELSEWHERE, gold)


def _touches(gold: Answer, prediction: Prediction) -> bool:
    return gold.start is not None and gold.start < prediction.end and prediction.start < gold.start + len(gold.text)


def _nearest_copy(context: str, gold: Answer, prediction: Prediction) -> Answer:
    """A label marks one place, but the score accepts the same words at any other."""
    if gold.text and not _touches(gold, prediction):
        start = context.find(gold.text, max(0, prediction.start - len(gold.text) + 1))
        copy = Answer(gold.text, start)
        if start >= 0 and _touches(copy, prediction):
            beside = context[max(0, start - 1) : start] + context[start + len(gold.text) :][:1]
            if not re.search(r"\w", beside):
                return copy
    return gold
