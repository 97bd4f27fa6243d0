"""The settings of windows, training and adaptation, with their defaults.

args.py takes its defaults from here. So this file imports no large library, which would slow every --help.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

SAVE_SECONDS = 300.0
MASK_RATE = 0.15  # the share of the tokens that masked language modelling predicts
# Importing torch and transformers makes a million objects that live to the end, and Python would search them for
# garbage again and again. So a script collects only after this many new objects, until `choose_hardware` is called.
GC_THRESHOLD_AT_START = 1_000_000
USUAL_ANSWER = 30  # the course's longest answer, in tokens


@dataclass(frozen=True)
class WindowSettings:
    max_length: int = 384
    overlap: int = 128
    max_question_length: int = 64

    def holding(self, answer_length: int) -> "WindowSettings":
        """With so much overlap that a longer answer than usual is whole in some window, if it fills 80% at most."""
        if answer_length <= USUAL_ANSWER:
            return self
        least_room = self.max_length - self.max_question_length - 4  # a pair of texts has up to four special tokens
        needed = min(answer_length, int(0.8 * self.max_length), least_room) - 1
        return replace(self, overlap=max(self.overlap, needed))


@dataclass(frozen=True)
class TrainSettings:
    batch_size: int = 16
    accumulation: int = 1
    num_epochs: int = 3
    max_steps: int | None = None
    lr: float = 3e-5
    warmup: float = 0.0  # the share of the steps
    decay: str = "constant"
    weight_decay: float = 0.0
    max_grad_norm: float | None = None
    eval_every: int = 5000
    epoch_eval: bool = True
    patience: int | None = None
    seed: int = 42
    hold: float = 0.0  # the share of the steps between the warm-up and the decay
    head_lr: float | None = None
    beta2: float = 0.999

    def rate(self, step: int, total: int) -> float:
        """The learning rate of a step, counted from 0. It rises, holds, and then decays to 0."""
        rising = round(self.warmup * total)
        falling_from = rising + round(self.hold * total)
        if step < rising:
            return self.lr * ((step + 1) / rising)
        if step < falling_from or self.decay == "constant":
            return self.lr
        if self.decay == "linear":
            return self.lr * ((total - step) / (total - falling_from))
        return self.lr * (0.5 * (1 + math.cos(math.pi * ((step - falling_from) / (total - falling_from)))))

    def record(self) -> dict[str, Any]:
        """The settings as a run stores them. Those that stored runs lack are left out while they have their default."""
        unused = [name for name in ("hold", "head_lr", "beta2") if getattr(self, name) == getattr(TrainSettings, name)]
        return {name: value for name, value in asdict(self).items() if name not in unused}


@dataclass(frozen=True)
class CropSettings:
    crop: Sequence[int]  # sizes in passage tokens, each for an equal part of the training
    position_gap: float = 0.5  # the share of the crops that are moved to later positions
    num_epochs: int = TrainSettings.num_epochs
    seed: int = TrainSettings.seed


@dataclass(frozen=True)
class XTuneSettings:
    xtune: str  # the view: noise, paraphrase or codeswitch
    xtune_teacher: str | None = None  # the run of stage 1, which makes this stage 2
    word_list: str | Path | None = None
    r1: float = 5.0
    r2: float = 5.0
    embedding_noise: float = 0.01  # the standard deviation
    seed: int = TrainSettings.seed


@dataclass(frozen=True)
class StreamSettings:
    method: str = "pcl"
    options: dict[str, Any] = field(default_factory=dict)
    lr: float = 2e-4
    batch_size: int = 8
    parameters: str = "layernorm"
    steps: int = 1
    predict_after: bool = False
    online: bool = False
    guard: bool = True
    fisher_batches: int = 8
    seed: int = 42
