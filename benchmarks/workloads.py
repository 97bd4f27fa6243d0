"""The samples that every contender gets, and the clock that times them."""

import gc
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig
from transformers.trainer_pt_utils import get_length_grouped_indices

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings, make_windows
from robustqa.files.readers import read_datasets
from robustqa.models.kernels import onednn_linear, pack, predicts_with_onednn
from robustqa.models.loading import load_tokenizer
from robustqa.models.sources import find_model

BATCH = 16
WARM_UP = 2  # steps of training; memory still grows in the second, the first to run beside AdamW's state
TARGETS = ["race", "relation_extraction", "duorc"]


@dataclass(frozen=True)
class Workload:
    model: str
    device: str
    batches: int  # to time, after some to warm up
    folder: Path
    datasets: list[str]
    evaluation: Path | None = None  # whose logits to decode
    precision: str = "fp32"  # the course's way has no other

    def examples(self) -> list[Example]:
        return read_datasets(self.folder, self.datasets)

    def windows(self, examples: list[Example]) -> Windows:
        return make_windows(examples, PairTokenizer(load_tokenizer(find_model(self.model))), WindowSettings())

    def lines(self) -> list[str]:
        return (self.folder / self.datasets[0]).read_text(encoding="utf-8").splitlines()

    def grouped(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Batches as the stock Trainer's length grouping forms them over all the data, evenly spread over the lengths.

        Grouping a small sample alone would leave it more padding than it has in a real epoch.
        """
        order = get_length_grouped_indices(lengths.tolist(), BATCH, generator=torch.Generator().manual_seed(0))
        every = np.array(order[: len(order) // BATCH * BATCH]).reshape(-1, BATCH)
        every = every[np.argsort(lengths[every].sum(axis=1), kind="stable")]
        return list(every[((np.arange(self.batches) + 0.5) * len(every) / self.batches).astype(int)])

    def shuffled(self, lengths: np.ndarray) -> list[np.ndarray]:
        """The same rows, in random batches."""
        rows = np.concatenate(self.grouped(lengths))
        return list(np.random.default_rng(0).permutation(rows).reshape(-1, BATCH))


@dataclass
class Result:
    tokens: int = 0  # real ones
    seconds: float = 0.0
    peak_mb: float = 0.0
    answers: list[tuple[int, int]] | None = None  # to check that the contenders agree

    @property
    def speed(self) -> float:
        return self.tokens / self.seconds


def clock() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()


def peak_mb() -> float:
    if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
        return torch.cuda.max_memory_allocated() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


@contextmanager
def timed(tokens: int) -> Iterator[Result]:
    gc.collect()  # or a short measurement may pay for collecting what came before it
    result, start = Result(int(tokens)), clock()
    yield result
    result.seconds, result.peak_mb = clock() - start, peak_mb()


def best_positions(start: np.ndarray, end: np.ndarray) -> tuple[int, int]:
    return int(start.argmax()), int(end.argmax())


def at_matmul_rate(work: Workload) -> Result:
    """A second of training, if it took only the encoder's linear layers, three times, at the best rate there is."""
    config = AutoConfig.from_pretrained(work.model)
    return Result(round(matmul_rate(work) / (3 * 2 * 12 * config.hidden_size**2 * config.num_hidden_layers)), 1.0)


def matmul_rate(work: Workload) -> float:
    """FLOP/s on a feed-forward layer's product, at the best of several sizes, tries and kernels."""
    best, kind = 0.0, {"bf16": torch.bfloat16, "fp16": torch.float16}.get(work.precision, torch.float32)
    for rows in (512, 2048) if work.device == "cpu" else (8192, 65536):
        inputs, weight = (torch.randn(size, 768, device=work.device, dtype=kind) for size in (rows, 3072))
        products = [partial(torch.mm, inputs, weight.T, out=inputs @ weight.T)]
        if work.device == "cpu" and predicts_with_onednn(kind):
            products.append(partial(onednn_linear, inputs, pack(weight), None))
        for product in products * 10:
            start = clock()
            product()
            best = max(best, 2 * rows * 768 * 3072 / (clock() - start))
    return best
