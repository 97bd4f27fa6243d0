"""What an evaluation's JSON files hold, and their readers. It needs no numpy, so that submit.py starts at once."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustqa.data.records import Answer, Example
from robustqa.storage import digest, read_versioned

EVALUATION_VERSION = 1
EVALUATIONS = "evaluations"
HEADER, QUESTIONS, ARRAYS = "evaluation.json", "questions.json", "arrays.safetensors"


@dataclass(frozen=True)
class Decoding:
    decoder: str = "exact"  # or "starter", the course's rules
    max_answer_length: int = 30  # in tokens
    null_threshold: float | None = None  # the answer is empty if [CLS] beats the best span by more; never, if None

    @property
    def abstains(self) -> bool:
        return self.null_threshold is not None

    def changed(self, abstain: bool | None = None, **changes: Any) -> "Decoding":
        """With these fields changed. To `abstain` keeps a threshold that is there, and otherwise sets it to 0."""
        found = replace(self, **changes)
        if abstain is None:
            return found
        return replace(found, null_threshold=(found.null_threshold or 0.0) if abstain else None)

    def record(self) -> dict[str, Any]:
        """As it is stored. Folders are named after this, so a field that is not in use is left out."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_record(cls, saved: dict[str, Any]) -> "Decoding":
        threshold = saved.get("null_threshold")
        return cls(
            str(saved["decoder"]), int(saved["max_answer_length"]), None if threshold is None else float(threshold)
        )


@dataclass(frozen=True)
class Prediction:
    """`context[start:end] == text`, which is empty for "no answer".

    The probability is a softmax over the question's 20 best spans and, if the system abstains, the empty answer.
    """

    text: str
    start: int
    end: int
    probability: float
    confidence: float | None = None  # the fitted chance that it is exactly right; a Reader gives it to its best answer

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class System:
    """Whatever turns questions into logits or spans."""

    kind: str  # model, adapted, vote, weighted or cross-validation
    settings: dict[str, Any]  # everything that decides its output
    sources: list[dict[str, Any]]  # the model, or the members: name, run and digest of each
    public_checkpoint: str | None = None
    transductive: bool = False  # whether it learnt from the text of the questions that it answers

    @property
    def digest(self) -> str:
        return digest(self.kind, self.settings, [source["digest"] for source in self.sources])

    @property
    def max_answer_length(self) -> int:
        """The longest answer that any of its models was trained to give. A source names it only if it is unusual."""
        usual = Decoding().max_answer_length
        return max((source.get("max_answer_length", usual) for source in self.sources), default=usual)


@dataclass(frozen=True)
class Header:
    task: str
    split: str
    datasets: set[str]
    questions: str  # their digest
    system: System
    decoding: Decoding  # the default, if the task decodes no spans
    created: str
    command: tuple[str, ...]
    notes: dict[str, Any]


def parse_header(folder: Path) -> Header:
    """Each field is given its type here, so that a damaged one fails now and not where it is used."""
    saved = read_header(folder)
    system, decoding = System(**saved["system"]), saved["decoding"]
    sources = [{**source, "name": str(source["name"])} for source in system.sources]
    return Header(
        saved["task"],
        saved["split"],
        set(saved["datasets"]),
        saved["questions"],
        System(str(system.kind), dict(system.settings), sources, system.public_checkpoint, system.transductive),
        Decoding.from_record(decoding) if saved["task"] == "qa" else Decoding(),
        str(saved["created"]),
        tuple(map(str, saved["command"])),
        dict(saved["notes"]),
    )


def read_header(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / HEADER, EVALUATION_VERSION)


def read_answers(folder: Path) -> tuple[list[Example], list[Prediction]]:
    """The questions and their predictions, without the cost of the logits."""
    content = read_versioned(folder / QUESTIONS, EVALUATION_VERSION)
    examples = [
        Example(
            row["id"],
            row["question"],
            content["passages"][row["passage"]],
            None if row["gold"] is None else tuple(Answer(*gold) for gold in row["gold"]),
            row["dataset"],
            language=row.get("language"),
            familiar=row.get("familiar", False),
        )
        for row in content["questions"]
    ]
    return examples, [Prediction(**row["prediction"]) for row in content["questions"]]
