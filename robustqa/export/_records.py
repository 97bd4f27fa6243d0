"""What is on record about a model: the runs that it descends from, and its scores."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.models.sources import ModelSource, _find_again
from robustqa.results._evaluation_files import Decoding, parse_header, read_answers
from robustqa.results.evaluations import saved_evaluations
from robustqa.results.metrics import marks
from robustqa.training.identity import data_digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    """One model's saved answers to one set of labelled questions."""

    examples: list[Example]  # in the order of their keys
    marks: list[tuple[float, float]]  # F1 and exact match, from 0 to 1
    decoding: Decoding
    questions: str  # their digest
    picked_checkpoint: bool
    trained_on: bool


@dataclass(frozen=True)
class Records:
    runs: list[ModelSource]  # the model's own run and its ancestors, oldest first
    origin: Mapping[str, Any]  # the description of the model that the oldest of them started from
    scores: list[Scored]  # oldest first
    parent_scores: list[Scored]

    @property
    def questions(self) -> list[Example]:
        return self.scores[-1].examples if self.scores else []


def read_records(source: ModelSource, named: Path) -> Records:
    """Scores are looked for in the folder that the user has `named`, and in and beside the model's run."""
    places = [named.expanduser()]
    if source.run:
        places += [source.run.resolve().parent, *source.run.resolve().parent.glob("*/")]
    runs, origin = _ancestry(source)
    headers = {folder.resolve(): header for place in places for folder, header in saved_evaluations(place).items()}
    parent = source.manifest.get("parent") or {}
    own = _scores(headers, source.digest, [run.manifest for run in runs])
    return Records(runs, origin, own, _scores(headers, parent.get("digest"), []))


def _ancestry(source: ModelSource) -> tuple[list[ModelSource], Mapping[str, Any]]:
    runs: list[ModelSource] = []
    origin: Mapping[str, Any] = {"name": source.absolute_name}
    while (
        source.run and source.manifest and source.run.resolve() not in [run.run and run.run.resolve() for run in runs]
    ):
        runs.insert(0, source)
        origin = source.manifest["parent"]
        if not origin["run"]:
            break
        try:
            source = _find_again(origin, source.run, "The card's lineage starts after it.")
        except UserError as error:
            log.warning(error)
            break
    return runs, origin


def _scores(
    headers: Mapping[Path, Mapping[str, Any]], weights: str | None, manifests: Sequence[Mapping[str, Any]]
) -> list[Scored]:
    """The evaluations of exactly these weights, unadapted. `manifests` tell which questions shaped them."""
    ours = {
        folder: header
        for folder, header in sorted(headers.items(), key=lambda item: item[1]["created"])
        if header["scores"] and header["system"]["kind"] == "model"
        if header["system"]["sources"][0]["digest"] == weights
    }
    in_training = {header["questions"] for header in ours.values() if header["notes"].get("in_training")}
    validated, trained = ({manifest.get("data", {}).get(part) for manifest in manifests} for part in ("val", "train"))
    found = []
    for folder, header in ours.items():
        examples, answers = read_answers(folder)
        content = data_digest(examples)
        pairs = sorted(zip(examples, answers, strict=True), key=lambda pair: pair[0].key)
        pairs = [(example, answer) for example, answer in pairs if example.answers is not None]
        scored = Scored(
            [example for example, _ in pairs],
            [marks(example, answer.text) for example, answer in pairs],
            parse_header(folder).decoding,
            header["questions"],
            header["questions"] in in_training or content in validated,
            content in trained,
        )
        found.append(scored)
    return found
