"""Adapt a model to the items that it is to answer, of any kind of task, and save what it answered."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from robustqa import edits
from robustqa.data.records import dataset_numbers
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings, settings_in
from robustqa.files.readers import read_file
from robustqa.inference.evaluate import Evaluator
from robustqa.inference.task_kind import QUESTIONS, Items, Result, Rows, Work
from robustqa.models.sources import ModelSource
from robustqa.plugins import digest_in, helper_edits, parse_reference
from robustqa.results.evaluations import System, split_of
from robustqa.settings import SAVE_SECONDS, StreamSettings
from robustqa.storage import file_digest
from robustqa.tta.adapted_model import check_adaptable
from robustqa.tta.methods import METHODS, all_options
from robustqa.tta.stream import Samples, Stream


def stream_settings(evaluator: Evaluator, flags: Mapping[str, Any], options: Mapping[str, Any]) -> StreamSettings:
    """The `flags` that name a setting, and the method's `options`, over the defaults of the evaluator's task."""
    given = {field.name: flags[field.name] for field in fields(StreamSettings) if flags.get(field.name) is not None}
    settings = StreamSettings(**{**evaluator.kind.stream_defaults, **given})
    defaults = evaluator.kind.method_defaults.get(settings.method, {})
    return replace(settings, options=all_options(settings.method, {**defaults, **options}))


class Adaptation:
    """Loads the model and the data at once, so that a mistake is found before anything is written."""

    def __init__(
        self,
        evaluator: Evaluator,
        source: ModelSource,
        items: Items,
        flags: Mapping[str, Any],
        options: Mapping[str, Any],
        fisher_data: str | Path | None = None,
    ) -> None:
        fisher_data = Path(fisher_data) if fisher_data else None
        settings = stream_settings(evaluator, flags, options)
        evaluator = evaluator.for_questions(items).for_model(source)
        if evaluator.hardware.processes > 1:
            raise UserError("Each batch adapts the model for the next, so adaptation runs in one process. Use python.")
        self._evaluator, self._source, self._items, self._settings = evaluator, source, items, settings
        self._loaded, rows = evaluator.load(source, items)
        check_adaptable(self._loaded.model, settings.parameters)
        self._work, self._samples = self._as_stream(items, rows)
        self._calibration = self._samples_in(fisher_data, settings_in(flags)) if fisher_data else None
        self.split = split_of(evaluator.kind.examples(items))
        self._fisher_digest = fisher_data and file_digest(fisher_data)

    def _system(self, save_dir: Path) -> System:
        plain, method = self._evaluator.system(self._source), self._settings.method
        plugins = [] if method in METHODS else [parse_reference(method).file]
        edited = edits.running().edits(edits.running().under(("robustqa/tta/",))) | helper_edits(plugins)
        how = plain.settings | asdict(self._settings) | edits.on_record(plain.settings.get("edits", {}) | edited)
        how |= {"fisher_data": self._fisher_digest, "code": digest_in(save_dir, method) if plugins else None}
        return System("adapted", how, plain.sources, plain.public_checkpoint, method != "none")

    def run(self, save_dir: str | Path, save_seconds: float = SAVE_SECONDS) -> Result:
        """Go on from any progress in `save_dir`, and save the result there."""
        save_dir = Path(save_dir)

        def adapt(scratch: Path) -> dict[str, Any]:
            return Stream(
                self._loaded.model,
                self._samples,
                self._settings,
                self._evaluator.hardware,
                self._calibration,
                state_file=scratch / "state.safetensors",
                board_folder=save_dir / "tensorboard" / f"{self.split}-{scratch.name[-6:]}",
                save_seconds=save_seconds,
            ).run()

        return self._evaluator.complete(self._work, adapt, self._system(save_dir), self._items, save_dir)

    def _as_stream(self, items: Items, rows: Rows) -> tuple[Work, Samples]:
        kind = self._evaluator.kind
        work = kind.work(items, self._loaded, rows, self._evaluator.decoding)
        return work, Samples(np.array(dataset_numbers(kind.examples(items)))[work.item], work.outputs)

    def _samples_in(self, path: Path, reading: ReadSettings) -> Samples:
        kind = self._evaluator.kind
        items = read_file(path, reading) if kind is QUESTIONS else kind.read_file(path)
        return self._as_stream(items, self._evaluator.windows(self._source, self._loaded, items))[1]
