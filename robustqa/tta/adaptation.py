"""The methods by name, and a whole adaptation: from the items to answer, of any kind of task, to the saved result."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustqa import edits
from robustqa.data.batches import window_batch
from robustqa.data.records import dataset_numbers
from robustqa.errors import UserError
from robustqa.files.fields import settings_in
from robustqa.files.readers import read_file
from robustqa.inference.evaluate import QUESTIONS, Evaluator, Items, Result
from robustqa.inference.predict import Outputs
from robustqa.models.sources import ModelSource
from robustqa.plugins import digest_in, helper_edits, load_plugin, parse_reference
from robustqa.results.evaluations import System, split_of
from robustqa.settings import SAVE_SECONDS, StreamSettings
from robustqa.storage import file_digest
from robustqa.tta.adapted_model import Method, check_adaptable
from robustqa.tta.eata import EATA
from robustqa.tta.oil import OIL
from robustqa.tta.pcl import PCL
from robustqa.tta.stream import Stream
from robustqa.tta.tent import Tent

log = logging.getLogger(__name__)

_NAMES_A_LOSS = re.compile(rb"span_cross_entropy|mlm_loss|robustqa\.training")
METHODS: dict[str, Callable[..., Method]] = {"pcl": PCL, "tent": Tent, "eata": EATA, "oil": OIL}
METHODS["none"] = lambda subject: torch.no_grad()(subject.logits)


def all_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """All of a method's options, defaults included, so that a saved result says what made it."""
    method = METHODS.get(name) or load_plugin(name)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    written = method.keywords if isinstance(method, partial) else {}  # as in FILE.py:NAME(option=1)
    defaults = {parameter.name: parameter.default for parameter in named} | written
    if foreign := [option for option in given if option not in defaults]:
        raise UserError(f"--{foreign[0]} is not an option of --method {name}.")
    if twice := [option for option in given if option in written]:
        raise UserError(f"--{twice[0]} is given in --method {name} too. Leave one of the two out.")
    options = defaults | dict(given)
    if missing := [option for option, value in options.items() if value is inspect.Parameter.empty]:
        raise UserError(f"--method {name} needs a value for {missing[0]}. Write it as FILE.py:NAME({missing[0]}=1).")
    # A result is known by these. So one that is not in use is left out, and stored results stay the same system.
    return {option: value for option, value in options.items() if value is not None or name not in METHODS}


def stream_settings(evaluator: Evaluator, flags: Mapping[str, Any], options: Mapping[str, Any]) -> StreamSettings:
    """The `flags` that name a setting, and the method's `options`, over the defaults of the evaluator's task."""
    given = {field.name: flags[field.name] for field in fields(StreamSettings) if flags.get(field.name) is not None}
    settings = StreamSettings(**{**evaluator.kind.stream_defaults, **given})
    defaults = evaluator.kind.method_defaults.get(settings.method, {})
    return replace(settings, options=all_options(settings.method, {**defaults, **options}))


def _as_trained(outputs: Outputs, source: ModelSource, windows: Any) -> Outputs:
    """After --passage-only, the question's logits are untrained, so no softmax of a method may see them."""
    if not source.manifest.get("passage_only"):
        return outputs
    return replace(outputs, collate=lambda rows: window_batch(windows, rows, passage_start=windows.lead[rows]))


def _adapting_edits(plugins: list[Path]) -> edits.Edits:
    """The edits that change an adaptation. One to the built-in losses counts only if the user's method names them."""
    code, starts = edits.running(), ("robustqa/tta/", "robustqa/models/surgery", "robustqa/training/state")
    own = code.files((), [file.resolve() for file in plugins]).values()
    losses = ("robustqa/training/losses",) if any(_NAMES_A_LOSS.search(code.read(file)) for file in own) else ()
    used, script = [name for name in code.edited if name.startswith(starts + losses)], code.entries[:1]
    return code.edits(code.files(used, script)) | helper_edits(plugins)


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
        settings = stream_settings(evaluator, flags, options)
        evaluator, kind = evaluator.for_questions(items).for_model(source), evaluator.kind
        if evaluator.hardware.processes > 1:
            raise UserError("Each batch adapts the model for the next, so adaptation runs in one process. Use python.")
        self._evaluator, self._source, self._items, self._settings = evaluator, source, items, settings
        self.split = split_of(kind.examples(items))
        loaded, rows = evaluator.load(source, items)
        check_adaptable(loaded.model, settings.parameters)
        self._work = kind.work(items, loaded, rows, evaluator.decoding)
        dataset = np.array(dataset_numbers(kind.examples(items)))[self._work.item]
        method = METHODS.get(settings.method) or load_plugin(settings.method)
        outputs = _as_trained(self._work.outputs, source, rows)
        self._stream = Stream(loaded.model, outputs, dataset, method, settings, evaluator.hardware)
        self._fisher_digest = None
        if fisher_data:
            path = Path(fisher_data)
            text = read_file(path, settings_in(flags)) if kind is QUESTIONS else kind.read_file(path)
            rows = evaluator.windows(source, loaded, text)
            self._stream.calibration = _as_trained(
                kind.work(text, loaded, rows, evaluator.decoding).outputs, source, rows
            )
            self._fisher_digest = file_digest(path)

    def _system(self, save_dir: Path) -> System:
        plain, method = self._evaluator.system(self._source), self._settings.method
        plugins = [] if method in METHODS else [parse_reference(method).file]
        edited = _adapting_edits(plugins)
        how = plain.settings | asdict(self._settings) | edits.on_record(plain.settings.get("edits", {}) | edited)
        how |= {"fisher_data": self._fisher_digest, "code": digest_in(save_dir, method) if plugins else None}
        how |= {"passage_only": True} if self._source.manifest.get("passage_only") else {}
        return System("adapted", how, plain.sources, plain.public_checkpoint, method != "none")

    def run(self, save_dir: str | Path, save_seconds: float = SAVE_SECONDS) -> Result:
        """Go on from any progress in `save_dir`, and save the result there. A finished pass is not repeated."""
        evaluator, system = self._evaluator, self._system(Path(save_dir))

        def is_same(saved: System) -> bool:
            return (saved.digest, saved.tokenizer) == (system.digest, system.tokenizer)

        if found := evaluator.find([save_dir], self._items, is_same):
            log.info("Reusing the logits that this adaptation has saved.")
            for collapse in found.notes.get("collapses", ()):
                log.warning(collapse)
            return evaluator.keep(replace(found, system=system), save_dir)

        def adapt(scratch: Path) -> dict[str, Any]:
            board_folder = Path(save_dir, "tensorboard", f"{self.split}-{scratch.name[-6:]}")
            return self._stream.run(scratch, board_folder, save_seconds)

        return evaluator.complete(self._work, adapt, system, self._items, save_dir)
