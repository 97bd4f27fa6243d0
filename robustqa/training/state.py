"""All that changes while a model learns, in one atomic file. Random generators need no saving: each step seeds them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustqa.storage import previous_version, read_arrays, write_arrays

STATE_VERSION = 1


def seed_step(seed: int, step: int, rank: int = 0) -> None:
    torch.manual_seed(int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0]))


def _changing(module: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module.named_parameters() if value.requires_grad} | dict(
        module.named_buffers()
    )


def save_state(
    path: Path, module: nn.Module, optimizer: torch.optim.Optimizer, notes: Any, **extra: np.ndarray
) -> None:
    tensors = {f"weights/{name}": value for name, value in _changing(module).items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
    write_arrays(path, STATE_VERSION, arrays | extra, notes)


def read_state(path: Path) -> tuple[dict[str, np.ndarray], Any] | None:
    for place in (path, previous_version(path)):
        if place.exists():
            return read_arrays(place, STATE_VERSION)
    return None


@torch.no_grad()
def restore_state(arrays: dict[str, np.ndarray], module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    for name, value in _changing(module).items():
        value.copy_(torch.from_numpy(arrays[f"weights/{name}"]))
    moments: dict[int, dict[str, Tensor]] = {}
    for key, array in arrays.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.from_numpy(array)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends, so that no update is left half made."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda received, _: held.append(received)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
