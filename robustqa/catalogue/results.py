"""An evaluation as the catalogue holds it: its header at once, and its answers when somebody asks for them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from robustqa.data import layout
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.ner.tagging import Tags, read_tags, tally
from robustqa.results import metrics, uploads
from robustqa.results.evaluation_files import Decoding, Header, Prediction, System, read_answers, read_trained_on
from robustqa.results.metrics import rules_name
from robustqa.results.old_commands import flags_of, last_part, value_of
from robustqa.results.runs import Training
from robustqa.storage import digest, file_digest

DEV, IN_DOMAIN_DEV, TEST, TRAINING = "dev", "in-domain dev", "test", "training data"
_TELLING_WORDS = {TEST: "test", TRAINING: "train|training", IN_DOMAIN_DEV: "indomain", DEV: "dev|val|valid|validation"}


@dataclass(frozen=True)
class Split:
    name: str = DEV
    folder: str = ""  # the one that the questions were read from, if a command names it

    def __str__(self) -> str:
        return f"{self.name} ({self.folder})" if self.folder else self.name


@dataclass(frozen=True, eq=False)
class Questions:
    """One set of questions with one set of labels. The evaluations of such a set share this object."""

    examples: list[Example]  # the labelled ones, if any is
    tagged: bool  # whether they are sentences for a tagger
    known_marks: dict[tuple[int, str], tuple[float, float]] = field(default_factory=dict, repr=False)

    def marks(self, at: int, answer: str) -> tuple[float, float]:
        """An answer's F1 and exact match, from 0 to 1. Systems mostly agree, so each answer is marked once."""
        if (at, answer) not in self.known_marks:
            self.known_marks[at, answer] = metrics.marks(self.examples[at], answer)
        return self.known_marks[at, answer]

    @property
    def passage(self) -> str:
        """What the bootstrap resamples."""
        return "sentence" if self.tagged else "passage"

    @property
    def places(self) -> list[tuple[str, str]]:
        """Each one's dataset and passage, by which the bootstrap groups them."""
        return [(example.dataset, example.id if self.tagged else example.context) for example in self.examples]

    @property
    def labelled(self) -> bool:
        return self.examples[0].answers is not None

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(example.dataset for example in self.examples))


@dataclass(frozen=True)
class Answers:
    """What an evaluation's questions.json holds. The lists are in the order of `questions`."""

    questions: Questions
    predictions: list[Prediction]
    tags: list[tuple[Tags, Tags]]  # for a tagger, in place of predictions: each sentence's gold tags and its own
    trained_on: set[tuple[str, str]]  # the keys of the questions that its shown score leaves out

    @cached_property
    def points(self) -> np.ndarray:
        """Three rows, with a column for each question: F1 earned in percent, F1 to earn, and whether it is right."""
        if self.tags:
            hits, total = np.array([tally(*pair) for pair in self.tags]).T
            return np.array([100 * hits, total, hits == total], float)
        f1, right = np.array([self.questions.marks(at, answer.text) for at, answer in enumerate(self.predictions)]).T
        return np.array([100 * f1, np.ones_like(f1), right])


@dataclass(eq=False)
class Result:
    """An evaluation, without its logits."""

    folder: Path
    header: Header
    known_questions: dict[str, Questions] = field(repr=False)  # shared by all the results of a catalogue
    split: Split = Split()
    run: Training | None = None  # the one whose checkpoint gave it, unadapted
    home: Path | None = None  # the folder that stands for its system, if any does

    @property
    def system(self) -> System:
        return self.header.system

    @cached_property
    def digest(self) -> str:
        return self.system.digest

    @property
    def decoding(self) -> Decoding:
        return self.header.decoding

    @property
    def holder(self) -> Path:
        """The --save-dir that it was written to."""
        return self.folder.parent.parent

    @property
    def shown(self) -> metrics.Scores:
        """The scores that are shown and ranked, which leave out the questions that the system was trained on."""
        assert self.header.shown, "Only labelled questions have a score."
        return self.header.shown

    @property
    def score(self) -> metrics.Score:
        return self.shown.overall

    @property
    def seed(self) -> int | None:
        return self.system.settings.get("seed", self.run and self.run.seed)

    @property
    def edits(self) -> dict[str, str]:
        """The user's code that trained its run, or that answered."""
        return (self.run.edits if self.run else {}) | self.header.edits

    @property
    def setting(self) -> tuple[Questions, str]:
        """Results can stand in one table only if this is the same."""
        return self.questions, self.decoding.decoder

    @property
    def about_questions(self) -> str:
        questions, unit = self.questions, "sentence" if self.questions.tagged else "question"
        parts = [f"{len(questions.examples):,} {unit}s of {', '.join(questions.datasets)}"]
        parts += [] if questions.tagged else [f"{self.decoding.decoder} decoder"]
        return "; ".join([*parts, f"scored by {self.rules}"] if self.rules else parts)

    @property
    def in_training(self) -> bool:
        """Whether it is the validation that picked the checkpoint."""
        return bool(self.header.notes.get("in_training"))

    @property
    def helper(self) -> bool:
        """Whether an adaptation or an ensemble made it on the way to its own result."""
        return self.holder.name == "source" or self.holder.parent.name == "members"

    @property
    def borrowed(self) -> bool:
        """Whether its command is another system's. An ensemble saves a member's answers in the member's own folder."""
        flags = flags_of(self.header.command)
        return self.helper or ("--runs" in flags and "--soup" not in flags and self.system.kind == "model")

    @property
    def rules(self) -> str:
        """By which the answers are scored. It is empty for SQuAD's, which are the usual ones."""
        names = dict.fromkeys(((self.header.scores and self.header.scores.rules) or {}).values())
        return "" if set(names) <= {rules_name(None)} else ", ".join(names)

    @property
    def questions(self) -> Questions:
        return self.answers.questions

    @property
    def predictions(self) -> list[Prediction]:
        return self.answers.predictions

    @cached_property
    def answers(self) -> Answers:
        said, tags = {}, {}
        if self.header.task == "ner":
            sentences, predicted = read_tags(self.folder)
            examples = [sentence.example for sentence in sentences]
            for sentence, ours in zip(sentences, predicted, strict=True):
                tags[sentence.example.key] = (sentence.tags or (), list(map(str, ours)))
        else:
            examples, predictions = read_answers(self.folder)
            for example, answer in zip(examples, predictions, strict=True):
                if example.context[answer.start : answer.end] != answer.text or not 0 <= answer.probability <= 1:
                    raise UserError(f"The answer to {example.id!r} is not as it was decoded. Evaluate again.")
                said[example.key] = answer
        if not examples:
            raise UserError("It names no questions. Evaluate again.")
        labelled = [example for example in examples if example.answers is not None]
        golds = sorted((*item.key, [gold.text.strip() for gold in item.answers or ()]) for item in labelled)
        key = digest(self.header.questions, golds, self.rules, sorted((key, pair[0]) for key, pair in tags.items()))
        questions = self.known_questions.setdefault(key, Questions(labelled or examples, bool(tags)))
        keys = [example.key for example in questions.examples]
        return Answers(
            questions,
            [said[key] for key in keys] if said else [],
            [tags[key] for key in keys] if tags else [],
            set(read_trained_on(self.folder)) if self.header.held_out else set(),
        )

    def same_system(self, other: "Result") -> bool:
        return (self.digest, self.decoding, self.header.edits) == (other.digest, other.decoding, other.header.edits)


@dataclass(frozen=True)
class Checked:
    """A file that submit.py accepted."""

    upload: uploads.Upload
    ledger: Path  # its folder
    maker: Result | None

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(self.ledger / self.upload.file))

    @cached_property
    def intact(self) -> bool:
        """Whether the file still is what was checked."""
        return self.path.is_file() and file_digest(self.path) == self.upload.digest

    @property
    def is_test(self) -> bool:
        return self.upload.split == "test" or bool(self.maker and self.maker.split.name == TEST)


def split_of(results: Sequence[Result]) -> Split:
    """Which split these results' questions are. Labels alone cannot tell, because a user's test set may have them.

    The name of their folder decides, or else those of their files. Labelled questions are dev unless these say more.
    """
    header = results[0].header
    folder = next(filter(None, (_folder_of(result) for result in results if not result.borrowed)), "")
    if not header.scores:
        return Split(TEST, folder)
    for names in ([folder], header.datasets):
        for split, words in _TELLING_WORDS.items():
            if all(re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()) for name in names):
                return Split(split, folder)
    return Split(DEV, folder)


def _folder_of(result: Result) -> str:
    command = result.header.command
    if result.system.kind == "cross-validation":
        return last_part(value_of(command, "--train-dir") or layout.INDOMAIN_TRAIN)
    if "--do-train" in command and (result.in_training or "--do-eval" not in command):
        return last_part(value_of(command, "--val-dir") or layout.INDOMAIN_VAL)
    return last_part(value_of(command, "--eval-dir"))
