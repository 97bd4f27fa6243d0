"""trained.safetensors: a hash of each question that a run has trained on, so that no fit is made on one of them."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.storage import read_arrays, write_arrays

TRAINED, TRAINED_VERSION = "trained.safetensors", 1


def hashes(examples: Iterable[Example]) -> np.ndarray:
    """Of the passage and the question, whatever the file or the id."""
    texts = (f"{item.context}\0{item.question.strip()}".encode("utf-8", "surrogatepass") for item in examples)
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), "<i8")


def read_trained(runs: Iterable[Path | None]) -> np.ndarray:
    """Nothing is known of a model that has no run, or whose run has no such file."""
    files = [run / TRAINED for run in runs if run and (run / TRAINED).exists()]
    return np.concatenate([hashes([]), *(read_arrays(file, TRAINED_VERSION)[0]["hashes"] for file in files)])


def write_trained(run: Path, trained: np.ndarray) -> None:
    if not (run / TRAINED).exists():
        write_arrays(run / TRAINED, TRAINED_VERSION, {"hashes": np.unique(trained)})


def unseen(examples: Sequence[Example], trained: np.ndarray) -> np.ndarray:
    """The numbers of the questions that a fit may use: those with a label that were not trained on."""
    labelled = np.array([example.answers is not None for example in examples], bool)
    return np.flatnonzero(labelled & ~np.isin(hashes(examples), trained))
