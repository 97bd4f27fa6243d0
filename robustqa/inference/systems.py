"""Find any system, be it a model, an ensemble's folder or an export, and load it so that it is ready to answer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
from robustqa.inference.evaluate import (
    ENSEMBLE,
    EXPORT_VERSION,
    MEMBERS,
    check_code,
    check_code_of,
    predicting_edits,
    window_settings,
)
from robustqa.inference.members import evaluations_of_system, holds_answers_only, holds_model, save_dir_of
from robustqa.inference.predict import fill_outputs, window_outputs
from robustqa.models.hardware import Hardware
from robustqa.models.loading import check_length, load_trained
from robustqa.models.soup import on_threshold
from robustqa.models.sources import ModelSource, answering_of, find_again, find_model
from robustqa.results.calibration import ANSWERING, Answering, fit_confidence, read_answering
from robustqa.results.comparisons import read_trained, unseen
from robustqa.results.decode import Decoding, Spans, decode
from robustqa.results.evaluation_files import parse_header, read_answers, read_typed
from robustqa.results.evaluations import System, answering_code, saved_evaluations
from robustqa.results.logits import Logits, blank_logits
from robustqa.storage import digest

log = logging.getLogger(__name__)

FINAL = "final"  # the folder in which a pipeline's last system answers


@dataclass(frozen=True)
class _Exported:
    system: System  # whose sources have only a name, which is that of their folder in `members/`
    decoding: Decoding

    def __post_init__(self) -> None:
        settings, members = self.system.settings, [source.get("name") for source in self.system.sources]
        lists = [settings.get(key, members) for key in ("weights", "decodings")]
        if not (members and all(members)) or any(len(values) != len(members) for values in lists):
            raise ValueError("it does not describe each member")


@dataclass(frozen=True)
class Saved:
    """A system as it is on record. No weights are loaded yet."""

    system: System
    decoding: Decoding
    folder: Path  # that holds its evaluations, its export or its run
    found: ModelSource | None = None  # the model, if that was named itself

    @property
    def is_model(self) -> bool:
        return self.system.kind == "model"

    @cached_property
    def source(self) -> ModelSource:
        remedy = "Put it back, or run the command that wrote that folder."
        return self.found or find_again(self.system.sources[0], self.folder, remedy)

    @cached_property
    def members(self) -> dict[int, "Saved"]:
        """By their numbers, without those that have no weight. An adaptation's is the model that it starts from."""
        settings, found = self.system.settings, {}
        teams = settings.get("weights_by_dataset", {"": settings.get("weights")}).values()
        for number, source in enumerate([] if self.is_model else self.system.sources):
            decoding = Decoding(**settings["decodings"][number]) if "decodings" in settings else self.decoding
            if not any(weights is None or weights[number] for weights in teams):
                continue
            if (self.folder / ENSEMBLE).exists():
                found[number] = _exported(self.folder / MEMBERS / Path(source["name"]).name, decoding)
            elif self.system.kind == "adapted":
                found[number] = replace(self, system=replace(self.system, kind="model"))
            else:
                found[number] = _find_member(source, decoding, self.folder)
        return found

    @property
    def sources(self) -> list[ModelSource]:
        """All its models."""
        return [self.source] if self.is_model else [one for member in self.members.values() for one in member.sources]

    def simplified(self) -> "Saved":
        """An ensemble of one is that member."""
        is_one = self.system.kind in ("vote", "weighted") and len(self.members) == 1
        return next(iter(self.members.values())).simplified() if is_one else self

    def gave(self, system: System) -> bool:
        """Whether an evaluation of that `system` is one of this. A model's may have any windows."""
        if self.is_model:
            return system.kind == "model" and system.sources[0]["digest"] == self.source.digest
        return self.system.stands_for(system)

    def trained(self) -> np.ndarray:
        """The hashes of the questions that any of its models has trained on."""
        return read_trained(source.run or source.folder for source in self.sources)

    def windows(self, changes: Mapping[str, int], decoding: Decoding) -> WindowSettings:
        """A system that has answered has the windows that it needs, unless its answers are to be longer now."""
        saved = self.system.settings.get("windows", {})
        settings = window_settings(self.source, {**saved, **changes})
        is_settled = saved and decoding.max_answer_length == self.decoding.max_answer_length
        return settings if is_settled else settings.holding(decoding.max_answer_length)


def open_system(name: str | Path) -> tuple[Saved, Answering]:
    """The system behind any name, with its fits. A pipeline's folder stands for its final system."""
    folder = Path(name).expanduser()
    if (folder / FINAL).is_dir() and not holds_model(folder):
        name = folder = folder / FINAL
    check_code(folder)
    if (folder / ENSEMBLE).exists():
        return _exported(folder), read_answering(folder / ANSWERING)
    if not holds_answers_only(folder):
        answering = answering_of(source := find_model(name))
        decoding = replace(answering.decoding, decoder="exact")
        return Saved(System("model", {}, []), decoding, source.run or folder, source), answering

    headers = {place: parse_header(place) for place in evaluations_of_system(folder)}
    newest = next(iter(headers.values()))
    key = digest(newest.system.digest, newest.decoding.record())
    kept = read_answering(folder / ANSWERING) if (folder / ANSWERING).exists() else Answering()
    if kept.system != key:
        kept = Answering(newest.decoding, system=key)
    # Only one model's threshold can have been fitted since. Members keep their own.
    saved = Saved(newest.system, kept.decoding if newest.system.kind == "model" else newest.decoding, folder)
    for place, header in reversed(headers.items()):  # without a kept fit, the first evaluation with labels gives one
        if not kept.confidence and header.split == "validation" and header.decoding == kept.decoding:
            examples, answers = read_answers(place)
            usable = unseen(examples, saved.trained())
            fit = fit_confidence([examples[at] for at in usable], [answers[at] for at in usable])
            kept = replace(kept, confidence=fit)
    return saved, kept


def _exported(folder: Path, decoding: Decoding | None = None) -> Saved:
    if (folder / ENSEMBLE).exists():
        stored = read_typed(folder / ENSEMBLE, EXPORT_VERSION, _Exported)
        return Saved(stored.system, decoding or stored.decoding, folder)
    source, answering = find_model(folder), read_answering(folder / ANSWERING)
    return Saved(System("model", {"windows": answering.windows}, []), decoding or answering.decoding, folder, source)


def _find_member(source: Mapping[str, Any], decoding: Decoding, folder: Path) -> Saved:
    """A member's own evaluation says what it is. If the project has moved, that may still be beside the ensemble's."""
    home = (save_dir_of(folder) or folder).resolve()
    named = [Path(place).expanduser() for place in (source["run"], source["name"]) if place]
    for place in [*named, *home.glob("members/*"), *sorted(home.parent.glob("*/"))]:
        for header in saved_evaluations(place).values():
            if (system := System(**header["system"])).digest == source["digest"]:
                return Saved(system, decoding, place)
    raise UserError(
        f"The evaluations of {source['name']}, a member of {folder}, have moved or changed. Put them back, or run the "
        "ensemble's command again."
    )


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

    def load(self, saved: Saved) -> Model | Ensemble:
        decoding, settings = saved.decoding.changed(**self.decoding_changes), saved.system.settings
        if saved.is_model:
            check_code_of(saved.source)
            loaded, windows = load_trained(saved.source), saved.windows(self.window_changes, decoding)
            check_length(loaded, windows.max_length)
            model = self.hardware.prepare(loaded.model)
            return Model(saved.source, model, PairTokenizer(loaded.tokenizer), windows, self.hardware, decoding)
        if saved.system.kind == "adapted":
            raise UserError(
                f"The system in {saved.folder} adapts while it answers, and keeps no weights. Give the questions to "
                f"adapt.py, or name the model that it starts from, {saved.sources[0].name}."
            )
        shares, teams = settings.get("weights"), settings.get("weights_by_dataset")
        if teams:
            shares = teams.get(self.dataset) or np.mean(list(teams.values()), axis=0).tolist()
        if teams and len(teams) > 1 and self.dataset not in teams:
            log.warning(
                f"{saved.folder} has other members for each of {', '.join(teams)}, so all of them answer, with their "
                "mean weights. To choose, give one of these names to --dataset."
            )
        members = [self.load(member) for number, member in saved.members.items() if not shares or shares[number]]
        return Ensemble(members, shares and [share for share in shares if share], decoding, bool(teams))
