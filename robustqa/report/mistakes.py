"""Single answers: a sample of errors, what changed between two systems, and the data of the page's own table."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from robustqa.data.records import Example
from robustqa.report.analysis import Analysis
from robustqa.report.grading import RIGHT, Grade
from robustqa.report.tables import Excerpt, Piece, Table, Value
from robustqa.results.decode import Prediction
from robustqa.storage import digest

MARGIN = 90  # characters of the passage to keep on each side of an answer


@dataclass(frozen=True)
class Mistake:
    example: Example
    prediction: Prediction
    grade: Grade

    @property
    def key(self) -> str:
        """The same whichever system gave this answer. It starts with a word, so no spreadsheet reads it as a number."""
        return "error-" + digest(self.example.key, self.example.question, self.prediction.text)[:8]

    @property
    def gold(self) -> str:
        return gold_text(self.grade)


def gold_text(grade: Grade) -> str:
    return grade.gold.text if grade.gold else "(unanswerable)"


def _said(prediction: Prediction) -> str:
    return prediction.text or "(no answer)"


def sample(analysis: Analysis, count: int, seed: int) -> list[Mistake]:
    """The subject's errors, from its first seed. The order is drawn over all questions, so a larger count adds rows."""
    subject = analysis.subject
    answers = zip(
        analysis.comparison.questions.examples, subject.row.trials[0].result.predictions, subject.grades[0], strict=True
    )
    found = sorted((Mistake(*answer) for answer in answers), key=lambda mistake: mistake.example.key)
    random.Random(seed).shuffle(found)
    return [mistake for mistake in found if mistake.grade.kind != RIGHT][:count]


def excerpt(mistake: Mistake) -> Excerpt:
    """The passage around the gold answer and the prediction, with both marked."""
    context, answer = mistake.example.context, mistake.grade.gold
    gold = range(answer.start, answer.start + len(answer.text)) if answer and answer.start is not None else range(0)
    predicted = range(mistake.prediction.start, mistake.prediction.end)
    pieces, shown = [], 0
    for low, high in _surroundings(context, [span for span in (gold, predicted) if span] or [range(0)]):
        if low > shown:
            pieces.append(Piece(" … " if shown else "… "))
        ends = (gold.start, gold.stop, predicted.start, predicted.stop)
        cuts = sorted({low, high, *(cut for cut in ends if low < cut < high)})
        pieces += [Piece(context[start:end], start in gold, start in predicted) for start, end in pairwise(cuts)]
        shown = high
    return (*pieces, Piece(" …")) if shown < len(context) else tuple(pieces)


def _surroundings(context: str, spans: Iterable[range]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for span in sorted(spans, key=lambda span: span.start):
        low, high = max(0, span.start - MARGIN), min(len(context), span.stop + MARGIN)
        if low and (space := context.find(" ", low, span.start)) >= 0:
            low = space + 1
        if high < len(context) and (space := context.rfind(" ", span.stop, high)) >= 0:
            high = space
        if found and low <= found[-1][1] + 1:
            earlier = found.pop()
            low, high = min(low, earlier[0]), max(high, earlier[1])
        found.append((low, high))
    return found


def sample_table(analysis: Analysis, drawn: Iterable[Mistake], diagnoses: Mapping[str, str]) -> Table:
    subject, comparison = analysis.subject, analysis.comparison
    rows: list[list[Value]] = [
        [excerpt(m), m.example.question, m.gold, _said(m.prediction), m.grade.kind, diagnoses.get(m.key, "")]
        for m in drawn
    ]
    return Table(
        f"{comparison.slug}-sample",
        f"A random sample of the errors of {subject.name_of(subject.row.trials[0])}",
        ["Shortened passage", "Question", "Answer", "Prediction", "Kind", "Diagnosis"],
        rows,
        f"{comparison.title}. The gold answer is bold, and the prediction is underlined.",
        (9, 4, 3.3, 3.3, 3.2, 3.3),
    )


def change_table(analysis: Analysis) -> Table:
    """The questions that exactly one of the baseline and the subject got right, each from its first seed."""
    before, after = analysis.baseline, analysis.subject
    old, new = before.row.trials[0], after.row.trials[0]
    rows: list[list[Value]] = []
    counts = []
    for change, changed in (
        ("right to wrong", before.right[0] & ~after.right[0]),
        ("wrong to right", ~before.right[0] & after.right[0]),
    ):
        counts.append(f"{changed.sum():,} went from {change}")
        for at in changed.nonzero()[0]:
            example, answers = analysis.comparison.questions.examples[at], (old.result, new.result)
            gold = gold_text((before if before.right[0, at] else after).grades[0][at])
            rows.append([change, example.dataset, example.question, gold, *(_said(a.predictions[at]) for a in answers)])
    return Table(
        f"{analysis.comparison.slug}-changes",
        f"From {before.name_of(old)} to {after.name_of(new)}: {' and '.join(counts)}",
        ["Change", "Dataset", "Question", "Answer", "Before", "After"],
        rows,
        f"{analysis.comparison.title}. Before is {before.name_of(old)}, and After is {after.name_of(new)}. "
        "Right means an exact match.",
        (2.2, 3.6, 5, 3, 3, 3),
    )


def browser_data(analysis: Analysis) -> dict[str, Any]:
    """Every answer, with each passage and each distinct answer to a question stored once."""
    examples = analysis.comparison.questions.examples
    passages = {context: at for at, context in enumerate(dict.fromkeys(example.context for example in examples))}
    distinct: list[dict[tuple[Any, ...], int]] = [{} for _ in examples]
    runs: list[dict[str, Any]] = []
    first = {}
    for system in analysis.systems:
        first[system] = len(runs)
        for trial, grades in zip(system.row.trials, system.grades, strict=True):
            picks = []
            for known, answer, grade in zip(distinct, trial.result.predictions, grades, strict=True):
                gold = (grade.gold.start, grade.gold.end) if grade.gold and grade.gold.start is not None else (0, 0)
                entry = (answer.start, answer.end, round(grade.f1), analysis.kinds.index(grade.kind), *gold)
                picks.append(known.setdefault(entry, len(known)))
            confidence = [round(100 * answer.probability) for answer in trial.result.predictions]
            runs.append({"name": system.name_of(trial), "picks": picks, "confidence": confidence})
    questions = [
        {
            "dataset": example.dataset,
            "id": example.id,
            "text": example.question,
            "passage": passages[example.context],
            "golds": list(dict.fromkeys(gold.text for gold in example.answers or ())),
            "answers": list(known),
        }
        for example, known in zip(examples, distinct, strict=True)
    ]
    chosen = {"subject": first[analysis.subject], "baseline": first[analysis.baseline]}
    data = {"passages": list(passages), "questions": questions, "runs": runs}
    return {"kinds": analysis.kinds, "margin": MARGIN, **data, **chosen}
