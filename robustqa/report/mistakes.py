"""Single answers: their kinds of error, a sample of the errors, and what has changed between two systems."""

import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from robustqa.catalogue.formats import Number, Piece, Table, Value
from robustqa.catalogue.results import Result
from robustqa.catalogue.rows import Comparison, Row
from robustqa.catalogue.scores import may_abstain, system_table
from robustqa.data.records import Answer, Example
from robustqa.ner.conll import entities, kinds
from robustqa.ner.tagging import entity_score
from robustqa.results import metrics
from robustqa.results.evaluation_files import Prediction
from robustqa.storage import digest

KINDS = ("right", "too long", "too short", "overlapping", "elsewhere")
ABSTAINING_KINDS = ("wrongly abstained", "should abstain")
MARGIN = 90  # characters of the passage to keep on each side of an answer


@dataclass(frozen=True)
class Grade:
    example: Example
    text: str  # the prediction
    span: range
    f1: float  # in percent
    kind: str
    gold: Answer | None  # the one closest to the prediction; None if the question is unanswerable

    @property
    def key(self) -> str:
        """The same whichever system gave this answer. It starts with a word, so no spreadsheet reads it as a number."""
        return "error-" + digest(self.example.key, self.example.question, self.text)[:8]

    @property
    def said(self) -> str:
        return self.text or "(no answer)"

    @property
    def wanted(self) -> str:
        return self.gold.text if self.gold else "(unanswerable)"


def grade(example: Example, text: str, span: range, abstaining: bool = False) -> Grade:
    """Where `abstaining` is part of the task, an empty answer means "no answer", and has kinds of error of its own."""
    f1, right = metrics.marks(example, text)
    golds = [_nearest_copy(example.context, gold, span) for gold in example.answers or ()]
    gold = max(golds, key=lambda g: (metrics.f1(text, [g.text], example.language), _touches(g, span)), default=None)
    if right or not gold:
        kind = "right" if right else "should abstain"
    elif not text.strip():
        kind = "wrongly abstained" if abstaining else "too short"
    elif not (_touches(gold, span) or f1):  # otherwise "art" would be a short form of "Sparta"
        kind = "elsewhere"
    elif gold.text.strip().casefold() in text.casefold():
        kind = "too long"
    elif text.strip().casefold() in gold.text.casefold():
        kind = "too short"
    else:
        kind = "overlapping" if _touches(gold, span) or gold.start is None else "elsewhere"
    return Grade(example, text, span, 100 * f1, kind, gold)


def _span(gold: Answer | None) -> range:
    return range(gold.start, gold.start + len(gold.text)) if gold and gold.start is not None else range(0)


def _touches(gold: Answer, span: range) -> bool:
    return _span(gold).start < span.stop and span.start < _span(gold).stop


def _nearest_copy(context: str, gold: Answer, span: range) -> Answer:
    """A label marks one place, but the score accepts the same words at any other."""
    places = () if _touches(gold, span) else re.finditer(rf"(?<!\w){re.escape(gold.text)}(?!\w)", context)
    copies = (Answer(gold.text, place.start()) for place in places)
    return next((copy for copy in copies if _touches(copy, span)), gold)


class Study:
    """A closer look at the answers of one comparison, and most of all at those of its `subject` and its baseline."""

    def __init__(self, comparison: Comparison, subject: Row) -> None:
        self.comparison, self.subject, self.baseline = comparison, subject, comparison.baseline
        self.pair = list(dict.fromkeys([self.baseline, subject]))
        examples, abstaining = comparison.questions.examples, may_abstain(comparison)
        self.kinds = KINDS + ABSTAINING_KINDS * abstaining

        @cache  # systems mostly agree
        def graded(at: int, text: str, start: int, end: int) -> Grade:
            return grade(examples[at], text, range(start, end), abstaining)

        self.grades: dict[Result, list[Grade]] = {
            result: [graded(at, answer.text, answer.start, answer.end) for at, answer in enumerate(result.predictions)]
            for row in comparison.rows
            for result in row.results
        }

    def grades_of(self, row: Row) -> list[Grade]:
        """Of all its seeds."""
        return [each for result in row.results for each in self.grades[result]]

    def share(self, row: Row, kind: str) -> float:
        return 100 * fmean(each.kind == kind for each in self.grades_of(row))

    def kinds_table(self) -> Table:
        def cells(row: Row) -> dict[str, Value]:
            return {kind.capitalize(): Number(self.share(row, kind), 1) for kind in self.kinds}

        note = (
            "Percent of the answers. Right is an exact match; too long holds the gold answer; too short is part of it."
        )
        return system_table(self.comparison, "kinds", "Kinds of error", note, cells)

    def sample(self, count: int, seed: int) -> list[Grade]:
        """Errors of the subject's first seed. The order is drawn over all questions, so a larger count adds rows."""
        found = sorted(self.grades[self.subject.first], key=lambda each: each.example.key)
        random.Random(seed).shuffle(found)
        return [each for each in found if each.kind != "right"][:count]

    def sample_table(self, drawn: Iterable[Grade], diagnoses: Mapping[str, str]) -> Table:
        rows: list[dict[str, Value]] = [
            {
                "Shortened passage": excerpt(each),
                "Question": each.example.question,
                "Answer": each.wanted,
                "Prediction": each.said,
                "Kind": each.kind,
                "Diagnosis": diagnoses.get(each.key, ""),
            }
            for each in drawn
        ]
        title = f"A random sample of the errors of {_name(self.subject, self.subject.first)}"
        note = f"{self.comparison.title}. The gold answer is bold, and the prediction is underlined."
        return Table(f"{self.comparison.slug}-sample", title, rows, note, (9, 4, 3.3, 3.3, 3.2, 3.3))

    def change_table(self) -> Table:
        """The questions that exactly one of the baseline and the subject got right, each from its first seed."""
        rows: list[dict[str, Value]] = [
            {
                "Change": "right to wrong" if old.kind == "right" else "wrong to right",
                "Dataset": old.example.dataset,
                "Question": old.example.question,
                "Answer": (old if old.kind == "right" else new).wanted,
                "Before": old.said,
                "After": new.said,
            }
            for old, new in zip(self.grades[self.baseline.first], self.grades[self.subject.first], strict=True)
            if (old.kind == "right") != (new.kind == "right")
        ]
        rows.sort(key=lambda row: str(row["Change"]))
        lost = sum(row["Change"] == "right to wrong" for row in rows)
        title = f"From {_name(self.baseline, self.baseline.first)} to {_name(self.subject, self.subject.first)}"
        title += f": {lost:,} went from right to wrong and {len(rows) - lost:,} went from wrong to right"
        note = f"{self.comparison.title}. Right means an exact match."
        return Table(f"{self.comparison.slug}-changes", title, rows, note, (2.2, 3.6, 5, 3, 3, 3))

    def every_answer(self) -> dict[str, Any]:
        """For the page's script. Each passage, and each distinct answer to a question, is stored once."""
        examples = self.comparison.questions.examples
        passages = {context: at for at, context in enumerate(dict.fromkeys(example.context for example in examples))}
        distinct: list[dict[tuple[Any, ...], int]] = [{} for _ in examples]

        def pick(at: int, answer: Prediction, found: Grade) -> tuple[int, int]:
            entry = (
                answer.start,
                answer.end,
                round(found.f1),
                found.kind,
                _span(found.gold).start,
                _span(found.gold).stop,
            )
            return distinct[at].setdefault(entry, len(distinct[at])), round(100 * answer.probability)

        runs = {
            _name(row, result): [*map(pick, range(len(examples)), result.predictions, self.grades[result])]
            for row in self.comparison.rows
            for result in row.results
        }
        questions = [
            (
                item.dataset,
                item.id,
                item.question,
                passages[item.context],
                [g.text for g in item.answers or ()],
                [*known],
            )
            for item, known in zip(examples, distinct, strict=True)
        ]
        before, after = (_name(row, row.first) for row in (self.baseline, self.subject))
        data = {"passages": [*passages], "questions": questions, "runs": runs, "margin": MARGIN}
        return {"data": data, "before": before, "after": after}


def _name(row: Row, result: Result) -> str:
    return f"{row.label}, seed {result.seed}" if len(row.results) > 1 else row.label


def excerpt(found: Grade) -> tuple[Piece, ...]:
    """The passage around the gold answer and the prediction, with both marked."""
    context, gold = found.example.context, _span(found.gold)
    shown = np.zeros(len(context), bool)
    for span in [span for span in (gold, found.span) if span] or [range(0)]:
        low, high = max(0, span.start - MARGIN), span.stop + MARGIN
        # The cuts fall between words, unless the script has no spaces.
        first, last = context.find(" ", low, span.start), context.rfind(" ", span.stop, high)
        shown[first + 1 if low and first >= 0 else low : last if high < len(context) and last >= 0 else high] = True
    ends = {0, len(context), gold.start, gold.stop, found.span.start, found.span.stop}
    cuts = sorted(ends.union((np.flatnonzero(np.diff(shown)) + 1).tolist()))
    return tuple(
        Piece(context[start:end], start in gold, start in found.span) if shown[start] else Piece(" … ")
        for start, end in pairwise(cuts)
    )


def entity_table(comparison: Comparison) -> Table:
    """A tagger's F1 for each type of entity, and the gold entities that it has lost and won against the baseline."""

    def found_by(row: Row) -> set[tuple[int, object]]:
        pairs = enumerate(row.first.answers.tags)
        return {(at, entity) for at, (gold, ours) in pairs for entity in set(entities(gold)) & set(entities(ours))}

    def cells(row: Row) -> dict[str, Value]:
        after = found_by(row)
        f1s = {name: fmean(entity_score(result.answers.tags, name).f1 for result in row.results) for name in names}
        counts = {"Right to wrong": before - after, "Wrong to right": after - before} if row is not base else {}
        return {
            **{f"{name} F1": Number(f1) for name, f1 in f1s.items()},
            **{name: Number(len(changed), 0) for name, changed in counts.items()},
        }

    base = comparison.baseline
    names, before = kinds(tag for gold, _ in base.first.answers.tags for tag in gold), found_by(base)
    note = f"The changes count gold entities, from {base.label} to each row's first seed."
    return system_table(comparison, "entities", "Entities by type, and those lost and won", note, cells)
