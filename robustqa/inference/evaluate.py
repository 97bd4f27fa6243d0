"""Evaluate a model on some questions, without running it if its logits for them are already saved."""

import logging
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, make_windows
from robustqa.errors import UserError
from robustqa.inference.predict import predict
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded, check_length, load_trained
from robustqa.models.sources import ModelSource
from robustqa.results import evaluations
from robustqa.results.decode import Decoding
from robustqa.results.evaluations import Evaluation, System
from robustqa.storage import digest

log = logging.getLogger(__name__)
T = TypeVar("T")


def window_settings(source: ModelSource, changes: Mapping[str, int]) -> WindowSettings:
    """The windows that the model was trained with, except where the user says otherwise."""
    return WindowSettings(**{**source.manifest.get("windows", {}), **changes})


def model_system(source: ModelSource, windows: WindowSettings, precision: str) -> System:
    settings = {"windows": asdict(windows), "precision": precision}
    return System("model", settings, [source.describe()], source.public_checkpoint)


@dataclass(frozen=True)
class Evaluator:
    hardware: Hardware
    decoding: Decoding = field(default_factory=Decoding)
    window_changes: Mapping[str, int] = field(default_factory=dict)
    recompute: bool = False

    def system(self, source: ModelSource) -> System:
        return model_system(source, window_settings(source, self.window_changes), self.hardware.precision)

    def load(self, source: ModelSource, examples: Sequence[Example]) -> tuple[Loaded, Windows]:
        loaded = load_trained(source)
        self.hardware.prepare(loaded.model)
        return loaded, self.windows(source, loaded, examples)

    def windows(self, source: ModelSource, loaded: Loaded, examples: Sequence[Example]) -> Windows:
        settings = window_settings(source, self.window_changes)
        check_length(loaded, settings.max_length)
        return make_windows(examples, PairTokenizer(loaded.tokenizer), settings, recompute=self.recompute)

    def evaluate(self, source: ModelSource, examples: Sequence[Example], save_dir: Path) -> Evaluation:
        """The model's evaluation: one saved earlier, or else a new one, which is saved in `save_dir`."""
        system = self.system(source)
        places = [save_dir, *([source.run] if source.run else [])]
        if found := self.find(places, examples, lambda saved: saved.digest == system.digest):
            return replace(found, system=system)

        loaded, windows = self.load(source, examples)
        shards = self.scratch(system, examples, save_dir)
        resumed, start = shards.exists(), time.perf_counter()
        logits = predict(loaded.model, windows, self.hardware, shards)
        notes = {} if resumed else timing(start, len(windows), self.hardware)
        return self.keep(evaluations.from_logits(system, examples, self.decoding, logits, notes), save_dir)

    def find(
        self, places: Iterable[Path], examples: Sequence[Example], accept: Callable[[System], bool]
    ) -> Evaluation | None:
        """The newest saved evaluation of these questions by a system that `accept`s."""
        if self.recompute:
            return None
        found = find_saved(places, examples, accept, evaluations.read_evaluation) if self.hardware.is_main else None
        found = self.hardware.share(found)
        return found and found.applied_to(examples, self.decoding)

    def scratch(self, system: System, examples: Sequence[Example], save_dir: Path) -> Path:
        """Where this work keeps its progress until `keep`."""
        key = digest(system.digest, evaluations.questions_digest(examples), [example.key for example in examples])
        return save_dir / evaluations.EVALUATIONS / f".progress-{key}"

    def keep(self, evaluation: Evaluation, save_dir: Path) -> Evaluation:
        if self.hardware.is_main:
            evaluation = replace(evaluation, folder=evaluations.save_evaluation(evaluation, save_dir))
            self.drop_scratch(evaluation.system, evaluation.examples, save_dir)
        return evaluation

    def drop_scratch(self, system: System, examples: Sequence[Example], save_dir: Path) -> None:
        shutil.rmtree(self.scratch(system, examples, save_dir), ignore_errors=True)


def timing(start: float, samples: int, hardware: Hardware) -> dict[str, Any]:
    return {"seconds": round(time.perf_counter() - start, 3), "samples": samples, "hardware": str(hardware)}


def find_saved(
    places: Iterable[Path], examples: Sequence[Example], accept: Callable[[System], bool], read: Callable[[Path], T]
) -> T | None:
    questions = evaluations.questions_digest(examples)
    for place in dict.fromkeys(places):
        for folder, header in evaluations.saved_evaluations(place).items():
            if header["questions"] == questions and accept(System(**header["system"])):
                try:
                    found = read(folder)
                except (UserError, OSError) as error:
                    log.warning(f"Ignored: {error}")
                else:
                    log.info(f"Reusing {folder}")
                    return found
    return None
