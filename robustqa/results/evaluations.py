"""The evaluation folder: what a system answered on some questions. Single, adapted and ensembled systems all write it.

SAVE_DIR/evaluations/SPLIT-KEY/
    arrays.safetensors   the logits and each question's 20 best spans
    questions.json       passages, questions, gold answers and predictions
    code/                the edited and the user's own files that its command ran, if there are any
    evaluation.json      the scores and what made them; written last, so a folder without it does not count
SAVE_DIR/evaluations/.progress-KEY/
    a prediction or an adaptation in progress, with its command, and a lock while it runs
"""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from robustqa import edits
from robustqa.cli import this_command
from robustqa.data.records import Example
from robustqa.errors import LAUNCHER, UserError
from robustqa.results import course_rules, leaderboard, metrics
from robustqa.results.decode import Decoding, Prediction, Spans, decode
from robustqa.results.evaluation_files import (
    ARRAYS,
    EVALUATION_VERSION,
    EVALUATIONS,
    HEADER,
    QUESTIONS,
    Key,
    System,
    parse_header,
    read_answers,
    read_header,
)
from robustqa.results.logits import Logits
from robustqa.results.runs import provenance
from robustqa.storage import digest, read_arrays, read_versioned, write_arrays, write_versioned
from robustqa.terminal import is_first_process

log = logging.getLogger(__name__)

NEGLIGIBLE = 0.02  # public splits share a few questions by chance, and a share up to this one counts as none
COMMAND, COMMAND_VERSION = "command.json", 1


def split_of(examples: Sequence[Example]) -> str:
    """The labels decide, never the folder's name."""
    return "validation" if any(example.answers is not None for example in examples) else "test"


def questions_digest(examples: Sequence[Example]) -> str:
    """The same for the same questions in any order, with or without labels."""
    passages = {context: digest(context) for context in {example.context for example in examples}}
    return digest(sorted((*example.key, example.question, passages[example.context]) for example in examples))


@dataclass(frozen=True)
class Seen:
    """What a system has learnt from the very questions that it answers, and so must not be credited with."""

    trained_on: frozenset[Key] = frozenset()
    # A question that helped to fit the threshold is answered at the one fitted without it, which is this much higher.
    threshold_shifts: Mapping[Key, float] = field(default_factory=dict)

    def shifts_of(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([self.threshold_shifts.get(example.key, 0.0) for example in examples], np.float32)


@dataclass(frozen=True)
class Evaluation:
    system: System
    examples: Sequence[Example]
    decoding: Decoding
    spans: Spans
    logits: Logits | None  # a vote has none
    notes: dict[str, Any] = field(default_factory=dict)  # measurements on the way, such as the seconds taken
    folder: Path | None = None  # if it has just been saved
    seen: Seen = field(default_factory=Seen)

    @cached_property
    def predictions(self) -> list[Prediction]:
        return self.spans.answers(example.context for example in self.examples)

    @cached_property
    def scores(self) -> metrics.Scores | None:
        return self.scores_on(self.examples)

    @cached_property
    def trained_on(self) -> frozenset[Key]:
        """The questions with a label that the system has trained on, unless their share is negligible."""
        labelled = {example.key for example in self.examples if example.answers is not None}
        keys = self.seen.trained_on & labelled
        return keys if len(keys) > NEGLIGIBLE * len(labelled) else frozenset()

    @cached_property
    def held_out(self) -> metrics.Scores | None:
        """The scores on the other questions, if there are both kinds."""
        others = [example for example in self.examples if example.key not in self.trained_on]
        return self.scores_on(others) if self.trained_on else None

    @property
    def shown(self) -> metrics.Scores | None:
        """The scores to show and to rank by."""
        return self.held_out or self.scores

    def scores_on(self, examples: Sequence[Example]) -> metrics.Scores | None:
        answers = zip(self.examples, self.predictions, strict=True)
        return metrics.score(examples, {example.key: answer.text for example, answer in answers})

    def having_seen(self, seen: Seen) -> "Evaluation":
        """The same output, without the credit for what was `seen`."""
        spans = self.spans
        if self.logits is not None and self.decoding.null_threshold is not None:
            null = self.logits.null_scores(len(self.examples)) - self.decoding.null_threshold
            spans = replace(spans, null=null - seen.shifts_of(self.examples))
        return replace(self, spans=spans, seen=seen)

    def applied_to(self, examples: Sequence[Example], decoding: Decoding) -> "Evaluation":
        """The same output for these questions, in their order, with their labels and under this decoder."""
        places = {example.key: index for index, example in enumerate(self.examples)}
        order = np.array([places[example.key] for example in examples], np.int64)
        if self.logits is not None:
            seen = self.seen if decoding.null_threshold == self.decoding.null_threshold else Seen(self.seen.trained_on)
            return from_logits(self.system, examples, decoding, self.logits.select(order), self.notes).having_seen(seen)
        if decoding != self.decoding:
            raise UserError(f"A vote keeps no logits, so it stays as decoded: {self.decoding}. Name its members.")
        return replace(self, examples=examples, spans=self.spans.select(order))


def from_logits(
    system: System, examples: Sequence[Example], decoding: Decoding, logits: Logits, notes: dict[str, Any] | None = None
) -> Evaluation:
    return Evaluation(system, examples, decoding, decode(logits, len(examples), decoding), logits, notes or {})


def answering_code(kind: str) -> dict[str, Path]:
    """The edited and the user's own files that decide what a system of this kind answers and scores."""
    if kind in ("model", "cross-validation"):
        return edits.running().under(edits.ANSWERS)
    starts = ("robustqa/tta/",) if kind == "adapted" else ("robustqa/inference/combine", "robustqa/inference/members")
    return edits.running().under((*edits.ANSWERS, *starts), None)


def folder_for(system: System, examples: Sequence[Example], decoding: Mapping[str, Any], save_dir: Path) -> Path:
    """Answers under other code get another folder, so an edit never overwrites a score."""
    decoding = {**decoding, **edits.on_record(edits.running().edits(answering_code(system.kind)))}
    # The order is part of the name, so that an interrupted rewrite cannot pair new arrays with old questions.
    key = digest(system.digest, questions_digest(examples), decoding, [example.key for example in examples])
    return save_dir / EVALUATIONS / f"{split_of(examples)}-{key[:10]}"


def save_evaluation(evaluation: Evaluation, save_dir: Path) -> Path:
    examples, decoding = evaluation.examples, evaluation.decoding.record()
    folder = folder_for(evaluation.system, examples, decoding, save_dir)
    arrays = {"span_chars": evaluation.spans.chars, "span_scores": evaluation.spans.scores}
    if evaluation.spans.null is not None:
        arrays["span_null"] = evaluation.spans.null
    write_arrays(folder / ARRAYS, EVALUATION_VERSION, arrays | (vars(evaluation.logits) if evaluation.logits else {}))

    passages: dict[str, int] = {}
    seen = evaluation.seen
    rows = [
        {
            "dataset": example.dataset,
            "id": example.id,
            "question": example.question,
            "passage": passages.setdefault(example.context, len(passages)),
            "gold": None if example.answers is None else [[gold.text, gold.start] for gold in example.answers],
            "language": example.language,
            "prediction": prediction.record(),
        }
        | ({"trained_on": True} if example.key in seen.trained_on else {})
        | ({"threshold_shift": shift} if (shift := seen.threshold_shifts.get(example.key)) else {})
        for example, prediction in zip(examples, evaluation.predictions, strict=True)
    ]
    write_versioned(folder / QUESTIONS, EVALUATION_VERSION, {"passages": list(passages), "questions": rows}, None)
    details: dict[str, Any] = {"task": "qa", "decoding": decoding, "notes": evaluation.notes}
    if evaluation.trained_on:
        held_out = evaluation.held_out and evaluation.held_out.record()
        details |= {"trained_on": len(evaluation.trained_on), "held_out": held_out}
    write_header(folder, evaluation.system, examples, evaluation.scores, details)
    return folder


def write_header(
    folder: Path, system: System, examples: Sequence[Example], scores: metrics.Scores | None, details: Mapping[str, Any]
) -> None:
    made_by = system.sources[0].get("run") if system.sources and system.kind in ("model", "cross-validation") else None
    header: dict[str, Any] = {
        "own": bool(made_by) and Path(str(made_by)).resolve() == folder.parent.parent.resolve(),
        "split": split_of(examples),
        "datasets": list(dict.fromkeys(example.dataset for example in examples)),
        "questions": questions_digest(examples),
        "system": asdict(system),
        "scores": scores and scores.record(),
    }
    code, files = edits.running(), answering_code(system.kind)
    shutil.rmtree(folder / edits.CODE, ignore_errors=True)  # an earlier command may have left other files there
    code.copy(files | code.in_use(), folder)  # all that its command needs to run again
    header |= edits.on_record(system.settings.get("edits", {}) | code.edits(files))
    write_versioned(folder / HEADER, EVALUATION_VERSION, {**details, **header, **provenance()})


def read_evaluation(folder: Path) -> Evaluation:
    header = parse_header(folder)
    arrays, _ = read_arrays(folder / ARRAYS, EVALUATION_VERSION)
    spans = Spans(arrays.pop("span_chars"), arrays.pop("span_scores"), arrays.pop("span_null", None))
    logits = Logits(**arrays) if arrays else None
    rows = {
        (row["dataset"], row["id"]): row for row in read_versioned(folder / QUESTIONS, EVALUATION_VERSION)["questions"]
    }
    seen = Seen(
        frozenset(key for key, row in rows.items() if row.get("trained_on")),
        {key: row["threshold_shift"] for key, row in rows.items() if "threshold_shift" in row},
    )
    return Evaluation(header.system, read_answers(folder)[0], header.decoding, spans, logits, header.notes, seen=seen)


def retire_evaluations(run: Path, newest: Path) -> None:
    """The run has new weights, which made `newest`. Its earlier validations go, and no other score is its own."""
    for folder, header in saved_evaluations(run).items():
        if folder != newest and header["notes"].get("in_training"):
            shutil.rmtree(folder)
        elif folder != newest:
            write_versioned(folder / HEADER, EVALUATION_VERSION, header | {"own": False})


def saved_evaluations(place: Path) -> dict[Path, dict[str, Any]]:
    """The headers of the evaluations that `place` holds, or of the one that it is, newest first."""
    headers = {}
    for path in [place / HEADER] if (place / HEADER).is_file() else place.glob(f"{EVALUATIONS}/*/{HEADER}"):
        try:
            headers[path.parent] = read_header(path.parent)
        except UserError as error:
            log.warning(f"Ignored: {error}")
    return dict(sorted(headers.items(), key=lambda item: item[1]["created"], reverse=True))


def log_caveats(system: System) -> None:
    if system.transductive:
        log.info("This result is transductive: the system learnt from the unlabelled text that it was scored on.")


def log_scores(evaluation: Evaluation, heading: str = "Eval") -> None:
    """Its scores on all the questions, and then on those that it has not trained on."""
    assert evaluation.scores is not None
    metrics.log_scores(evaluation.scores, heading=heading)
    if evaluation.held_out:
        log.info(
            f"Without the {len(evaluation.trained_on):,} questions that it has trained on: "
            f"{evaluation.held_out.overall}. This is the score to go by."
        )
    elif evaluation.trained_on:
        log.info("It has trained on all of these questions, so this score says nothing about new ones.")


def _shortest_gold(example: Example) -> tuple[int, int]:
    found = [(gold.start, gold.start + len(gold.text)) for gold in example.answers or () if gold.start is not None]
    return min(found, key=lambda place: place[1] - place[0], default=(0, 0))


def warn_of_long_answers(lengths: np.ndarray, decoding: Decoding, kind: str) -> None:
    if count := int((lengths > decoding.max_answer_length).sum()):
        log.warning(
            f"{count:,} of {np.count_nonzero(lengths):,} {kind} answers have more than {decoding.max_answer_length} "
            f"tokens, so they cannot be given whole. --max-answer-length {lengths.max()} would allow the longest."
        )


def publish(evaluation: Evaluation, save_dir: Path, sub_file: str = "") -> None:
    """Save the evaluation, log its scores, and write the leaderboard file if one is named."""
    if not is_first_process():
        return
    folder = evaluation.folder or save_evaluation(evaluation, save_dir)
    decoding, keys = evaluation.decoding, [example.key for example in evaluation.examples]
    log.info(f"Answered {len(keys):,} questions with the {decoding.decoder} decoder: {folder}")
    if edited := answering_code(evaluation.system.kind):
        log.info(f"These answers come from your code in {', '.join(edited)}. Any from other code are kept beside them.")
    if decoding.abstains:
        empty = sum(not answer.text for answer in evaluation.predictions)
        rule = f"a threshold of {decoding.null_threshold:.2f}" if evaluation.logits else "its members' thresholds"
        log.info(f"At {rule}, {empty:,} of the answers are empty.")
    if evaluation.seen.threshold_shifts:
        log.info("The questions that fitted the threshold are answered at one that was fitted without their passage.")
    log_caveats(evaluation.system)
    if not LAUNCHER:  # a pipeline says so once, at its end
        course_rules.log_notice(asdict(evaluation.system), split_of(evaluation.examples), keys)
    if evaluation.scores:
        if evaluation.logits:
            places = np.array([_shortest_gold(example) for example in evaluation.examples]).reshape(-1, 2)
            warn_of_long_answers(evaluation.logits.tokens_within(places), decoding, "gold")
        log_scores(evaluation)
    elif course_rules.is_course_data(keys):
        log.info("These questions have no labels, so only the leaderboard can score them.")
    else:
        log.info("These questions have no labels, so they are not scored.")
    if sub_file:
        path = save_dir / f"{split_of(evaluation.examples)}_{sub_file}"
        leaderboard.write_answers(path, evaluation.examples, [answer.text for answer in evaluation.predictions])
        log.info(f"Wrote {path}")


def has_saved_work(scratch: Path) -> bool:
    return any(scratch.glob("*.safetensors*"))


@contextmanager
def working_in(scratch: Path) -> Iterator[None]:
    """Let status.py see this work. If it ends with nothing saved to resume from, it leaves no folder."""
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(scratch / ".lock"):
            write_versioned(scratch / COMMAND, COMMAND_VERSION, {"command": this_command()})
            yield
    finally:
        if not has_saved_work(scratch):
            shutil.rmtree(scratch, ignore_errors=True)


def read_command(scratch: Path) -> list[str]:
    """Empty for work that the first release began."""
    path = scratch / COMMAND
    return list(map(str, read_versioned(path, COMMAND_VERSION)["command"])) if path.exists() else []
