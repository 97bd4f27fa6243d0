"""What an evaluation's JSON files hold, and their readers. It needs no numpy, so that submit.py starts at once."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Prediction:
    """`context[start:end] == text`. The probability is a softmax over the question's 20 best spans."""

    text: str
    start: int
    end: int
    probability: float


@dataclass(frozen=True)
class System:
    """Whatever turns questions into logits or spans."""

    kind: str  # model, adapted, vote or weighted
    settings: dict[str, Any]  # everything that decides its output
    sources: list[dict[str, Any]]  # the model, or the members: name, run and digest of each
    public_checkpoint: str | None = None
    transductive: bool = False  # whether it learnt from the text of the questions that it answers

    @property
    def digest(self) -> str:
        return digest(self.kind, self.settings, [source["digest"] for source in self.sources])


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
        Decoding(str(decoding["decoder"]), int(decoding["max_answer_length"])) if saved["task"] == "qa" else Decoding(),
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
        )
        for row in content["questions"]
    ]
    return examples, [Prediction(**row["prediction"]) for row in content["questions"]]
