"""What an evaluation's JSON files hold, and their readers. It needs no numpy, so that submit.py starts at once."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.results.metrics import Scores
from robustqa.results.old_commands import parts_of
from robustqa.storage import digest, read_versioned

EVALUATION_VERSION = 1
EVALUATIONS = "evaluations"
HEADER, QUESTIONS, ARRAYS = "evaluation.json", "questions.json", "arrays.safetensors"

Key = tuple[str, str]  # a question's dataset and id
T = TypeVar("T")


def read_typed(path: Path, version: int, kind: type[T]) -> T:
    """A stored file as a dataclass, so that a damaged field fails now and not where it is used."""
    try:
        return msgspec.convert(read_versioned(path, version), kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it or move it away.") from None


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
    def tokenizer(self) -> str | None:
        """A hub model's digest leaves out its tokenizer, which is recorded beside it."""
        return self.sources[0].get("tokenizer")

    def stands_for(self, other: "System") -> bool:
        """The same but for the precision, so that logits from a GPU serve on a laptop too."""
        first, second = (replace(system, settings=system.settings | {"precision": None}) for system in (self, other))
        return first.digest == second.digest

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
    decoding: Decoding
    created: str
    command: tuple[str, ...]
    notes: dict[str, Any]
    scores: Scores | None  # on all the questions that have a label
    trained_on: int = 0  # how many of those the system or its ancestors have trained on, unless they are very few
    held_out: Scores | None = None  # on the others, if there are both kinds
    own: bool | None = None  # whether the run that holds it has the weights that made it; older files do not say
    edits: dict[str, str] = field(default_factory=dict)  # of the code that has predicted, decoded and scored it

    @property
    def shown(self) -> Scores | None:
        """The scores to show and to rank by."""
        return self.held_out or self.scores

    @property
    def caveat(self) -> str:
        """What a table should say beside those scores, if anything."""
        if self.held_out and self.scores:
            return f"without {self.trained_on:,} trained-on questions (F1 {self.scores.overall.f1:.2f} with them)"
        return "trained on all of these questions" if self.trained_on else ""

    def is_of(self, run: Path) -> bool:
        """Whether the weights of the `run` that holds this evaluation have made it, and not another system."""
        if self.own is not None:
            return self.own
        made_by = self.system.sources[0].get("run") if self.system.sources else None
        if not made_by or self.system.kind not in ("model", "cross-validation"):
            return False
        # The folder may have been renamed since. Only --model can have named another model than the run's.
        names_another = any(word.startswith("--model") for word in self.command) and "--do-train" not in self.command
        return parts_of(made_by)[-1] == run.resolve().name or not names_another


def parse_header(folder: Path) -> Header:
    header = read_typed(folder / HEADER, EVALUATION_VERSION, Header)
    if not all(isinstance(source.get("name"), str) and "digest" in source for source in header.system.sources):
        raise UserError(f"{folder / HEADER} is damaged: it does not name its models. Restore it or move it away.")
    return header if header.task == "qa" else replace(header, decoding=Decoding())  # a tagger decodes no spans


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


def read_trained_on(folder: Path) -> set[Key]:
    """The questions that the shown score leaves out, or all of them if the system has trained on all."""
    rows = (
        read_versioned(folder / QUESTIONS, EVALUATION_VERSION)["questions"] if parse_header(folder).trained_on else []
    )
    return {(row["dataset"], row["id"]) for row in rows if row.get("trained_on")}
