"""answering.json: how a model answers, beyond its weights. It lies beside them, so that it goes where they go."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from robustqa.data.records import Example
from robustqa.results.evaluation_files import Decoding, Key, read_typed
from robustqa.storage import digest, write_versioned

ANSWERING, ANSWERING_VERSION = "answering.json", 1
ACCURACY = 0.8  # a fit counts how many questions can be answered with it


@dataclass(frozen=True)
class ThresholdFit:
    threshold: float  # the fitted one if it wins cross-validated, and otherwise 0
    questions: int
    f1: float  # of the fitted one on the questions that chose it, which is too high
    cross_validated_f1: float
    f1_at_zero: float
    never_answering_f1: float
    held_out: dict[str, float] = field(default_factory=dict)  # by a passage's digest, the threshold fitted without it

    def shifts(self, examples: Sequence[Example], decoding: Decoding) -> dict[Key, float]:
        """For each question whose passage helped to fit this decoding's threshold: what to add to undo that help."""
        if decoding.null_threshold != self.threshold or not self.held_out:
            return {}
        found = ((example.key, self.held_out.get(digest(example.context))) for example in examples)
        return {key: threshold - self.threshold for key, threshold in found if threshold is not None}

    def __str__(self) -> str:
        return (
            f"The threshold for abstaining is {self.threshold:.2f}. On {self.questions:,} questions, a fitted one "
            f"scores {self.cross_validated_f1:.2f} F1 cross-validated, a threshold of 0 scores {self.f1_at_zero:.2f}, "
            f"and never answering {self.never_answering_f1:.2f}."
        )


@dataclass(frozen=True)
class ConfidenceFit:
    weights: list[float]
    questions: int
    error: float  # the expected calibration error, cross-validated, from 0 to 1
    raw_error: float  # that of the raw probability
    answered: int  # how many of the questions can be answered at ACCURACY, cross-validated
    least: float | None  # the lowest confidence among those

    def __str__(self) -> str:
        cut = "" if self.least is None else f", by keeping those with a confidence of {self.least:.2f} or more"
        return (
            f"The confidence is the chance of an exact match, fitted on {self.questions:,} questions. Cross-validated, "
            f"its calibration error is {self.error:.1%} (the raw probability's is {self.raw_error:.1%}), and "
            f"{self.answered:,} of the questions can be answered at {ACCURACY:.0%} accuracy{cut}."
        )


@dataclass(frozen=True)
class Answering:
    decoding: Decoding = field(default_factory=Decoding)  # the fits hold for this one only
    windows: dict[str, int] = field(default_factory=dict)
    threshold_fit: ThresholdFit | None = None
    confidence: ConfidenceFit | None = None
    system: str | None = None  # in a folder of evaluations, which may come to hold another system: whose it is

    def save(self, folder: Path) -> None:
        write_versioned(folder / ANSWERING, ANSWERING_VERSION, asdict(self))


@dataclass(frozen=True)
class _Stored(Answering):
    decoding: Decoding = field()  # a file without it is damaged


def read_answering(path: Path) -> Answering:
    return Answering(**vars(read_typed(path, ANSWERING_VERSION, _Stored)))
