"""Load any system that keeps its weights, ready to answer: one model, or an ensemble from the folder that it wrote."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from robustqa import edits
from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import WindowSettings, make_windows
from robustqa.errors import UserError
from robustqa.inference.combine import mean_logits, surest
from robustqa.inference.evaluate import predicting_edits, window_settings
from robustqa.inference.members import holds_model, save_dir_of
from robustqa.inference.predict import fill_outputs, window_outputs
from robustqa.models.hardware import Hardware
from robustqa.models.loading import check_length, load_trained
from robustqa.models.soup import on_threshold
from robustqa.models.sources import ModelSource, find_again
from robustqa.results.decode import Decoding, Spans, decode
from robustqa.results.evaluations import System, answering_code, saved_evaluations
from robustqa.results.logits import Logits, blank_logits

log = logging.getLogger(__name__)

FINAL = "final"  # the folder in which a pipeline's last system answers


def named_system(name: str | Path) -> str | Path:
    """A pipeline's folder stands for its final system, and any other name for itself."""
    path = Path(name).expanduser()
    return path / FINAL if (path / FINAL).is_dir() and not holds_model(path) else name


@dataclass(frozen=True)
class Model:
    source: ModelSource
    model: PreTrainedModel
    encoder: PairTokenizer
    windows: WindowSettings
    hardware: Hardware
    decoding: Decoding

    @property
    def models(self) -> list["Model"]:
        return [self]

    def identity(self) -> Any:
        """All that decides its answers, but for rounding."""
        edited = predicting_edits(self.source) | edits.running().edits(answering_code("model"))
        return self.source.digest, vars(self.windows), self.decoding.record() | edits.on_record(edited)

    def logits(self, examples: Sequence[Example], quiet: bool) -> Logits:
        windows = make_windows(examples, self.encoder, self.windows, cache=False)
        logits = blank_logits(windows)
        fill_outputs(self.model, window_outputs(windows, logits), self.hardware, None, quiet)
        return logits

    def spans(self, examples: Sequence[Example], count: int, quiet: bool) -> Spans:
        return decode(self.logits(examples, quiet), len(examples), self.decoding, count)


@dataclass(frozen=True)
class Ensemble:
    members: Sequence["Model | Ensemble"]
    shares: Sequence[float] | None  # a vote has none
    decoding: Decoding
    has_teams: bool = False  # whether other datasets have other members, so that its threshold is not their mean

    @property
    def models(self) -> list[Model]:
        return [model for member in self.members for model in member.models]

    def identity(self) -> Any:
        edited = edits.on_record(edits.running().edits(edits.running().under(("robustqa/inference/combine",))))
        return [member.identity() for member in self.members], self.shares, self.decoding.record() | edited

    def logits(self, examples: Sequence[Example], quiet: bool) -> Logits:
        assert self.shares is not None  # a vote cannot have joined a weighted ensemble
        logits = [member.logits(examples, quiet) for member in self.members]
        if self.has_teams:
            pairs = zip(logits, self.members, strict=True)
            logits = [on_threshold(found, member.decoding, self.decoding) for found, member in pairs]
        return mean_logits(logits, self.shares)

    def spans(self, examples: Sequence[Example], count: int, quiet: bool) -> Spans:
        if self.shares is None:
            return surest([member.spans(examples, count, quiet) for member in self.members])
        return decode(self.logits(examples, quiet), len(examples), self.decoding, count)


@dataclass(frozen=True)
class Loader:
    """The changes are the user's, and hold for every member."""

    hardware: Hardware
    window_changes: Mapping[str, int]
    decoding_changes: Mapping[str, Any]
    dataset: str | None

    def model(self, source: ModelSource, decoding: Decoding, windows: Mapping[str, int]) -> Model:
        loaded = load_trained(source)
        model, decoding = self.hardware.prepare(loaded.model), decoding.changed(**self.decoding_changes)
        settings = window_settings(source, {**windows, **self.window_changes})
        if not windows or "max_answer_length" in self.decoding_changes:  # a saved system has the windows that it needs
            settings = settings.holding(decoding.max_answer_length)
        check_length(loaded, settings.max_length)
        return Model(source, model, PairTokenizer(loaded.tokenizer), settings, self.hardware, decoding)

    def system(self, system: System, decoding: Decoding, folder: Path) -> Model | Ensemble:
        """The system that wrote an evaluation in `folder`, with this decoding."""
        if system.kind == "model":
            source = find_again(system.sources[0], folder, "Put it back, or run the command that wrote that folder.")
            return self.model(source, decoding, system.settings["windows"])
        if system.kind == "adapted":
            raise UserError(
                f"The system in {folder} adapts while it answers, and keeps no weights. Give the questions to "
                f"adapt.py, or name the model that it starts from, {system.sources[0]['name']}."
            )
        shares, members = self._shares(system, folder), []
        own = [Decoding(**saved) for saved in system.settings.get("decodings", ())]
        for number, described in enumerate(system.sources):
            if shares is None or shares[number]:
                member, place = _find_member(described, folder)
                members.append(self.system(member, own[number] if own else decoding, place))
        has_teams = "weights_by_dataset" in system.settings
        shares = shares and [share for share in shares if share]
        return Ensemble(members, shares, decoding.changed(**self.decoding_changes), has_teams)

    def _shares(self, system: System, folder: Path) -> list[float] | None:
        teams = system.settings.get("weights_by_dataset")
        if teams is None:
            return system.settings.get("weights")
        if self.dataset in teams:
            return teams[self.dataset]
        if len(teams) > 1:
            log.warning(
                f"{folder} has other members for each of {', '.join(teams)}, so all of them answer, with their mean "
                "weights. To choose, give one of these names to --dataset."
            )
        return np.mean(list(teams.values()), axis=0).tolist()


def _find_member(source: Mapping[str, Any], folder: Path) -> tuple[System, Path]:
    """A member's own evaluation says what it is. If the project has moved, that may still be beside the ensemble's."""
    home = (save_dir_of(folder) or folder).resolve()
    named = [Path(place).expanduser() for place in (source["run"], source["name"]) if place]
    for place in [*named, *home.glob("members/*"), *sorted(home.parent.glob("*/"))]:
        for header in saved_evaluations(place).values():
            if (system := System(**header["system"])).digest == source["digest"]:
                return system, place
    raise UserError(
        f"The evaluations of {source['name']}, a member of {folder}, have moved or changed. Put them back, or run the "
        "ensemble's command again."
    )
