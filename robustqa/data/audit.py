"""What data files hold, what was wrong in them, and what they share."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from robustqa.data.readers import inspect_file
from robustqa.data.records import Example

SPLITS = ("indomain_train", "oodomain_train", "indomain_val", "oodomain_val", "oodomain_test")


@dataclass(frozen=True)
class Audit:
    """One file's figures. Lengths are in words."""

    path: Path
    figures: dict[str, int]
    fingerprints: Counter[int]  # of passage and question, so that only one file's text is in memory at a time


def overlap(first: Sequence[Example], second: Sequence[Example]) -> int:
    """How many of `second` have an identical passage and question in `first`."""
    seen = {(example.context, example.question) for example in first}
    return sum((example.context, example.question) in seen for example in second)


def audit_file(path: Path) -> Audit:
    reading = inspect_file(path)
    examples = reading.examples
    passages = [len(context.split()) for context in {example.context for example in examples}]
    answers = [len(example.answers[0].text.split()) for example in examples if example.answers]
    figures = {
        "questions": len(examples),
        "labelled": sum(example.answers is not None for example in examples),
        "passages": len(passages),
        "passage words": statistics.median_high(passages),
        "longest passage": max(passages),
        "question words": statistics.median_high(len(example.question.split()) for example in examples),
        "answer words": statistics.median_high(answers or [0]),
        "repaired offsets": reading.faults["repaired"],
        "dropped offsets": reading.faults["dropped"],
        "repeated ids": len(examples) - len({example.id for example in examples}),
        "blank texts": reading.faults["blank questions"] + reading.faults["blank passages"],
    }
    return Audit(path, figures, Counter(hash((example.context, example.question)) for example in examples))


def table(audits: Sequence[Audit], root: Path) -> str:
    """A row for each file, under a header of two lines."""
    headings = [("", *name.split())[-2:] for name in audits[0].figures]
    rows = [["", *(upper for upper, _ in headings)], ["file", *(lower for _, lower in headings)]]
    rows += [[_label(audit, root), *(f"{figure:,}" for figure in audit.figures.values())] for audit in audits]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(" ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)


def overlaps(audits: Sequence[Audit], root: Path) -> Iterator[str]:
    """A sentence for each two files in different folders that share questions, the later split first."""

    def stage(audit: Audit) -> int:
        return SPLITS.index(audit.path.parent.name) if audit.path.parent.name in SPLITS else len(SPLITS)

    for earlier, later in combinations(sorted(audits, key=stage), 2):
        if earlier.path.parent != later.path.parent:
            shared = sum(later.fingerprints[key] for key in later.fingerprints.keys() & earlier.fingerprints.keys())
            if shared:
                total = later.figures["questions"]
                yield f"{_label(later, root)}: {shared:,} of {total:,} also in {_label(earlier, root)}"


def _label(audit: Audit, root: Path) -> str:
    return audit.path.relative_to(root).as_posix()
