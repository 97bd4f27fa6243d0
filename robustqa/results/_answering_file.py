"""answering.json: how a model answers, beyond its weights. It lies beside them, so that it goes where they go."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.results._evaluation_files import Decoding
from robustqa.results.evaluations import questions_digest
from robustqa.storage import read_versioned, write_versioned

ANSWERING, ANSWERING_VERSION = "answering.json", 1
ACCURACY = 0.8  # a fit counts how many questions can be answered with it


@dataclass(frozen=True)
class ThresholdFit:
    threshold: float
    questions: int
    f1: float  # on the questions that chose it, which is too high
    cross_validated_f1: float
    f1_at_zero: float
    never_answering_f1: float
    digest: str  # of the questions

    def was_on(self, examples: Sequence[Example], decoding: Decoding) -> bool:
        """Whether a score of these questions under this decoding gains from the fit's having seen them."""
        return decoding.null_threshold == self.threshold and questions_digest(examples) == self.digest

    def __str__(self) -> str:
        return (
            f"The threshold for abstaining, {self.threshold:.2f}, was fitted on {self.questions:,} questions, so its "
            f"{self.f1:.2f} F1 on them is optimistic. Cross-validated it scores {self.cross_validated_f1:.2f}, where a "
            f"threshold of 0 scores {self.f1_at_zero:.2f} and never answering {self.never_answering_f1:.2f}."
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


def read_answering(path: Path) -> Answering:
    saved = read_versioned(path, ANSWERING_VERSION)
    try:
        return Answering(
            Decoding.from_record(saved["decoding"]),
            {name: int(value) for name, value in saved["windows"].items()},
            saved["threshold_fit"] and ThresholdFit(**saved["threshold_fit"]),
            saved["confidence"] and ConfidenceFit(**saved["confidence"]),
            saved["system"],
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} is damaged, or was not written by robustqa. Restore it or move it away.") from None
