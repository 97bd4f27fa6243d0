"""The evaluation folder: what a system answered on some questions. Single, adapted and ensembled systems all write it.

SAVE_DIR/evaluations/SPLIT-KEY/
    arrays.safetensors   the logits and each question's 20 best spans
    questions.json       passages, questions, gold answers and predictions
    evaluation.json      the scores and what made them; written last, so a folder without it does not count
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robustqa._parent import LAUNCHER
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.progress import is_first_process
from robustqa.results import _rules, leaderboard, metrics
from robustqa.results._evaluation_files import (
    ARRAYS,
    EVALUATION_VERSION,
    EVALUATIONS,
    HEADER,
    QUESTIONS,
    System,
    parse_header,
    read_answers,
    read_header,
)
from robustqa.results.decode import Decoding, Prediction, Spans, decode
from robustqa.results.logits import Logits
from robustqa.results.runs import provenance
from robustqa.storage import digest, read_arrays, write_arrays, write_versioned

log = logging.getLogger(__name__)


def split_of(examples: Sequence[Example]) -> str:
    """The labels decide, never the folder's name."""
    return "validation" if any(example.answers is not None for example in examples) else "test"


def questions_digest(examples: Sequence[Example]) -> str:
    """The same for the same questions in any order, with or without labels."""
    passages = {context: digest(context) for context in {example.context for example in examples}}
    return digest(sorted((*example.key, example.question, passages[example.context]) for example in examples))


@dataclass(frozen=True)
class Evaluation:
    system: System
    examples: Sequence[Example]
    decoding: Decoding
    spans: Spans
    logits: Logits | None  # a vote has none
    notes: dict[str, Any] = field(default_factory=dict)  # measurements on the way, such as the seconds taken
    folder: Path | None = None  # if it has just been saved

    @cached_property
    def predictions(self) -> list[Prediction]:
        return self.spans.answers(example.context for example in self.examples)

    @cached_property
    def scores(self) -> metrics.Scores | None:
        answers = zip(self.examples, self.predictions, strict=True)
        return metrics.score(self.examples, {example.key: answer.text for example, answer in answers})

    def applied_to(self, examples: Sequence[Example], decoding: Decoding) -> "Evaluation":
        """The same output for these questions, in their order, with their labels and under this decoder."""
        places = {example.key: index for index, example in enumerate(self.examples)}
        order = np.array([places[example.key] for example in examples], np.int64)
        if self.logits is not None:
            return from_logits(self.system, examples, decoding, self.logits.select(order), self.notes)
        if decoding != self.decoding:
            raise UserError(f"A vote keeps no logits, so it stays as decoded: {self.decoding}. Name its members.")
        return replace(self, examples=examples, spans=self.spans.select(order))


def from_logits(
    system: System, examples: Sequence[Example], decoding: Decoding, logits: Logits, notes: dict[str, Any] | None = None
) -> Evaluation:
    return Evaluation(system, examples, decoding, decode(logits, len(examples), decoding), logits, notes or {})


def folder_for(system: System, examples: Sequence[Example], decoding: Mapping[str, Any], save_dir: Path) -> Path:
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
        | ({"familiar": True} if example.familiar else {})
        for example, prediction in zip(examples, evaluation.predictions, strict=True)
    ]
    write_versioned(folder / QUESTIONS, EVALUATION_VERSION, {"passages": list(passages), "questions": rows}, None)
    details = {"task": "qa", "decoding": decoding, "notes": evaluation.notes}
    write_header(folder, evaluation.system, examples, evaluation.scores, details)
    return folder


def write_header(
    folder: Path, system: System, examples: Sequence[Example], scores: metrics.Scores | None, details: Mapping[str, Any]
) -> None:
    header = {
        "split": split_of(examples),
        "datasets": list(dict.fromkeys(example.dataset for example in examples)),
        "questions": questions_digest(examples),
        "system": asdict(system),
        "scores": scores and scores.record(),
    }
    write_versioned(folder / HEADER, EVALUATION_VERSION, {**details, **header, **provenance()})


def read_evaluation(folder: Path) -> Evaluation:
    header = parse_header(folder)
    arrays, _ = read_arrays(folder / ARRAYS, EVALUATION_VERSION)
    spans = Spans(arrays.pop("span_chars"), arrays.pop("span_scores"), arrays.pop("span_null", None))
    logits = Logits(**arrays) if arrays else None
    return Evaluation(header.system, read_answers(folder)[0], header.decoding, spans, logits, header.notes)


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


def _warn_of_lost_answers(evaluation: Evaluation) -> None:
    """Count the questions that no model could get right under this decoding."""
    if evaluation.scores and (none := evaluation.scores.unanswerable) and not evaluation.decoding.abstains:
        log.warning(f"{none.count:,} question(s) have no answer, but this system always gives one. Add --abstain.")
    if evaluation.logits:
        places = np.array([_shortest_gold(example) for example in evaluation.examples]).reshape(-1, 2)
        _warn_of_long_answers(evaluation.logits.tokens_within(places), evaluation.decoding, "gold")


def _shortest_gold(example: Example) -> tuple[int, int]:
    found = [(gold.start, gold.start + len(gold.text)) for gold in example.answers or () if gold.start is not None]
    return min(found, key=lambda place: place[1] - place[0], default=(0, 0))


def _warn_of_long_answers(lengths: np.ndarray, decoding: Decoding, kind: str) -> None:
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
    if decoding.abstains:
        empty = sum(not answer.text for answer in evaluation.predictions)
        rule = f"a threshold of {decoding.null_threshold:.2f}" if evaluation.logits else "its members' thresholds"
        log.info(f"At {rule}, {empty:,} of the answers are empty.")
    log_caveats(evaluation.system)
    if not LAUNCHER:  # a pipeline says so once, at its end
        _rules.log_notice(asdict(evaluation.system), split_of(evaluation.examples), keys)
    if evaluation.scores:
        _warn_of_lost_answers(evaluation)
        metrics.log_scores(evaluation.scores)
    elif _rules.is_course_data(keys):
        log.info("These questions have no labels, so only the leaderboard can score them.")
    else:
        log.info("These questions have no labels, so they are not scored.")
    if sub_file:
        path = save_dir / f"{split_of(evaluation.examples)}_{sub_file}"
        answers = zip(evaluation.examples, evaluation.predictions, strict=True)
        leaderboard.write_submission(path, {example.id: answer.text for example, answer in answers})
        log.info(f"Wrote {path}")
