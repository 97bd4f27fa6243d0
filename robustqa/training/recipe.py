"""What a script has chosen to train. The same recipe resumes its run, and any other starts a new one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

from robustqa.data.records import Example
from robustqa.data.windows import WindowSettings
from robustqa.models.hardware import Hardware
from robustqa.models.loading import Loaded
from robustqa.models.sources import ModelSource
from robustqa.plugins import plugin_digest
from robustqa.results.runs import Run
from robustqa.training import xtune
from robustqa.training.identity import content_digest, data_digest, open_run
from robustqa.training.task import Task, TrainSettings, with_own_loss


@dataclass(frozen=True)
class Recipe:
    stage: str  # such as qa or tapt
    parent: ModelSource
    loaded: Loaded
    task: Task
    data: Mapping[str, Sequence[Any]]  # what the task trains and validates on, by any names
    choices: Mapping[str, Any]  # whatever else decides the weights: plain values, settings or models
    warnings: Sequence[str] = ()  # for the run's log

    def with_loss(self, reference: str | None, seed: int) -> "Recipe":
        """With the loss named as FILE.py:NAME, or else with the task's own."""
        task = with_own_loss(self.task, reference, self.loaded.model, seed) if reference else self.task
        return replace(self, task=task, choices={**self.choices, "loss": reference and plugin_digest(reference)})

    def with_xtune(
        self,
        settings: xtune.XTuneSettings,
        examples: Sequence[Example],
        variants: Sequence[Example],
        windows: WindowSettings,
        hardware: Hardware,
    ) -> "Recipe":
        """With xTune's loss, over the `examples` and `windows` that the task was made from."""
        loss = xtune.XTuneLoss(settings, xtune.load_teacher(settings, self.loaded, hardware))
        task = xtune.with_xtune(self.task, examples, variants, self.loaded.tokenizer, windows, loss)
        return replace(self, task=task, choices={**self.choices, "xtune": settings.identity()})

    def open_run(
        self,
        save_dir: Path,
        name: str,
        settings: TrainSettings,
        method: Mapping[str, Any],
        hardware: Hardware,
        files: Iterable[Path],
        **details: Any,
    ) -> AbstractContextManager[Run]:
        """Hold the unfinished run of this recipe, these `settings` and these flags of its `method`, or else a new one.

        The training `files` and the `details` go on record, but do not tell one run from another.
        """
        identity = {
            "stage": self.stage,
            "settings": {**asdict(settings), **method},
            "data": {part: _digest(items) for part, items in self.data.items()},
            **{choice: _on_record(value) for choice, value in self.choices.items()},
        }
        return open_run(save_dir, name, self.parent, hardware, identity, files, **details)


def _digest(items: Sequence[Any]) -> str:
    return data_digest(items) if items and isinstance(items[0], Example) else content_digest(items)


def _on_record(value: Any) -> Any:
    if isinstance(value, ModelSource):
        return value.digest
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
