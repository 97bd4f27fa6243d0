"""Get each ensemble member's evaluation: from its folder if it is there, or else by running its model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from robustqa import edits
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import read_datasets
from robustqa.inference.evaluate import Evaluator, find_saved
from robustqa.models.sources import ModelSource, answering_of, find_again, find_model
from robustqa.results import evaluations
from robustqa.results.comparisons import held_out_from_all
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, System, saved_evaluations
from robustqa.results.runs import CHECKPOINT, MANIFEST

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    name: str
    evaluation: Evaluation

    @property
    def f1(self) -> float:
        return self.evaluation.shown.overall.f1 if self.evaluation.shown else 0.0

    def is_like(self, other: "Member") -> bool:
        """Whether both are one system under two names, as two runs are that have kept identical weights."""
        ours, theirs = self.evaluation, other.evaluation
        return ours.system.stands_for(theirs.system) and ours.decoding == theirs.decoding

    def on(self, examples: Sequence[Example]) -> "Member":
        """With some of its questions only."""
        return Member(self.name, self.evaluation.applied_to(examples, self.evaluation.decoding))

    def __str__(self) -> str:
        return f"Member {self.name}" + (f": F1 {self.f1:.2f}" if self.evaluation.scores else "")


def load_members(
    names: Sequence[str],
    examples: Sequence[Example],
    evaluator: Evaluator,
    save_dir: str | Path,
    own_windows: bool = False,
) -> list[Member]:
    """Each name is a run, a model, an evaluation folder, or the --save-dir of any script that wrote one.

    With `own_windows`, the evaluator's windows serve only the models that remember none. Without, all the models get
    the longest answer that any has, since that shapes their windows, and logits are averaged window by window.
    """
    sources = {name: _model_of(name) for name in names}  # a wrong name should fail before any model has run
    evaluator, members = evaluator.for_questions(examples), []
    limits = [answering_of(source).decoding.max_answer_length for source in sources.values() if source]
    if not own_windows and len(set(limits)) > 1:
        evaluator = evaluator.with_limit(max(limits))
    for name in names:
        source, ours = sources[name], evaluator
        if own_windows and source and evaluator.window_changes and _has_other_windows(source, evaluator):
            log.info(f"{name} keeps the windows that it was trained with.")
            ours = replace(evaluator, window_changes={})
        members.append(_load(name, source, examples, examples, ours, Path(save_dir)))
    return members


def distinct(members: Sequence[Member]) -> list[Member]:
    """Each system once, under the first of its names."""
    kept: list[Member] = []
    for member in members:
        if first := next(filter(member.is_like, kept), None):
            log.info(f"{member.name} is the same system as {first.name}, so it counts once.")
        else:
            kept.append(member)
    return kept


def comparable_f1s(members: Sequence[Member]) -> list[float]:
    """Each one's F1 on the questions that none has trained on. One that has trained on all has proved nothing."""
    found = [member.evaluation for member in members]
    examples = found[0].examples
    kept = list(compress(examples, held_out_from_all(examples, [one.trained_on for one in found])))
    scores = [None if one.trained_on and not one.held_out else one.scores_on(kept) for one in found]
    return [score.overall.f1 if score else 0.0 for score in scores]


def load_for(
    name: str, datasets: Sequence[str], examples: Sequence[Example], evaluator: Evaluator, save_dir: Path
) -> Member:
    """A member that is needed for some `datasets` only. Unless it has answered all the `examples`, it reads those."""
    needed = [example for example in examples if example.dataset in datasets]
    return _load(name, _model_of(name), examples, needed, evaluator, save_dir)


def read_dev_questions(
    names: Sequence[str],
    folder: str | Path | None,
    datasets: Sequence[str],
    settings: ReadSettings = USUAL,
) -> list[Example]:
    """The labelled questions to weigh members on: those in `folder`, or without one those that all have answered."""
    if folder:
        dev = read_datasets(Path(folder), datasets, unique_ids=True, settings=settings)
    else:
        dev = questions_all_answered(names)
    if evaluations.split_of(dev) != "validation":
        raise UserError("There is no labelled dev set to rank the members on. Set --val-dir, or give --weights.")
    return dev


def questions_all_answered(names: Sequence[str]) -> list[Example]:
    """The latest labelled questions on which every member has a saved evaluation. Empty if there are none."""
    paths = [Path(name).expanduser() for name in names]
    saved = [evaluations_of_system(path) if holds_answers_only(path) else saved_evaluations(path) for path in paths]
    shared = set.intersection(*({header["questions"] for header in headers.values()} for headers in saved))
    common = (folder for folder, header in saved[0].items() if header["questions"] in shared and header["scores"])
    return next((evaluations.read_answers(folder)[0] for folder in common), [])


def _load(
    name: str,
    source: ModelSource | None,
    examples: Sequence[Example],
    needed: Sequence[Example],
    evaluator: Evaluator,
    save_dir: Path,
) -> Member:
    """The member's saved answers to all the `examples`, or else its model's answers to those that are `needed`."""
    if source is None:
        path = Path(name).expanduser()
        saved = evaluations_of_system(path)
        header = next(iter(saved.values()))
        system, home = System(**header["system"]), save_dir_of(path)
        threshold = header["decoding"].get("null_threshold")
        evaluator = evaluator.remembering(Decoding("exact", system.max_answer_length, threshold))
        # Where edits are in play, only the evaluator can tell whether a model's logits are those of this code.
        is_sure = system.kind != "model" or not (system.settings.get("edits") or edits.running().under(edits.LOGITS))
        if found := find_saved(saved, examples, lambda _: is_sure, evaluations.read_evaluation):
            log.info(f"Reusing the answers that {name} has saved.")
            return Member(name, found.applied_to(examples, evaluator.decoding))
        if system.kind != "model":
            raise UserError(
                f"The system in {name} has not answered these {len(examples):,} questions. "
                f"Run {header['command'][0]} on them first, with this ensemble's --eval-dir and --eval-datasets."
            )
        source = find_again(system.sources[0], path, "Put it back, or name it in --runs instead.")
        evaluator = replace(evaluator, window_changes=system.settings["windows"])
    else:
        home = source.run
        for folder, header in saved_evaluations(home).items() if home else ():
            if header["system"]["kind"] == "adapted":
                log.warning(f"{name} joins as it was trained. For its adapted answers, name {folder} instead.")
                break

    spare = save_dir / "members" / source.digest
    found = evaluator.saved(source, examples, [home or spare, spare], any_precision=True)
    if not home or not os.access(home, os.W_OK) or len(needed) < len(examples) or _has_other_windows(source, evaluator):
        home = spare
    return Member(name, found or evaluator.evaluate(source, needed, home))


def _has_other_windows(source: ModelSource, evaluator: Evaluator) -> bool:
    """Answers in other windows than a run remembers are not its own score, and so stay out of its folder."""
    own = replace(evaluator, window_changes={}, decoding_changes={})
    return bool(answering_of(source).windows) and own.system(source).digest != evaluator.system(source).digest


def holds_model(path: Path) -> bool:
    return any((path / part).exists() for part in (CHECKPOINT, MANIFEST, "config.json"))


def holds_answers_only(path: Path) -> bool:
    return not holds_model(path) and bool(saved_evaluations(path))


def _model_of(name: str) -> ModelSource | None:
    return None if holds_answers_only(Path(name).expanduser()) else find_model(name)


def save_dir_of(path: Path) -> Path | None:
    """`path`, or the folder that it was saved in if it is one evaluation. One that was copied out has none."""
    if not (path / evaluations.HEADER).is_file():
        return path
    above = path.resolve().parent
    return above.parent if above.name == evaluations.EVALUATIONS else None


def evaluations_of_system(path: Path) -> dict[Path, dict[str, Any]]:
    """All that one system has saved in or beside `path`, so that dev and test never mix two systems.

    An evaluation folder stands for its own system, and a --save-dir for the last one that the user ran there.
    """
    named = saved_evaluations(path)
    chosen = min(named.values(), key=_was_run_as_member)  # of equals, this is the newest
    if chosen["task"] != "qa":
        raise UserError(f"{path} holds tagged sentences, and the ensembles combine answers to questions.")
    system, around = System(**chosen["system"]), named | saved_evaluations(save_dir_of(path) or path)
    return {folder: header for folder, header in around.items() if system.stands_for(System(**header["system"]))}


def _was_run_as_member(header: dict[str, Any]) -> bool:
    return header["system"]["kind"] == "model" and header["command"][0].startswith("ensemble")
