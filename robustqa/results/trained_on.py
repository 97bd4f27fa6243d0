"""trained.safetensors: a hash of each question that a model or its ancestors have trained on.

It lies in a run's folder, or beside an exported model's weights. No fit and no ranking counts those questions.
"""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.storage import read_arrays, write_arrays

TRAINED, TRAINED_VERSION = "trained.safetensors", 2  # version 1 held `exact_hashes`


def hashes(examples: Iterable[Example]) -> np.ndarray:
    """Of the passage and the question together, whatever their spacing or case, their file or their id."""
    return _hashed(f"{_plain(item.context)}\0{_plain(item.question)}" for item in examples)


def exact_hashes(examples: Iterable[Example]) -> np.ndarray:
    return _hashed(f"{item.context}\0{item.question.strip()}" for item in examples)


@lru_cache(maxsize=16)  # the questions about one passage usually follow each other
def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _hashed(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


def read_trained(folders: Iterable[Path | None]) -> np.ndarray:
    """Nothing is known of a model that has no folder, or whose folder has no such file."""
    files = [folder / TRAINED for folder in folders if folder and (folder / TRAINED).exists()]
    return np.concatenate([hashes([]), *(read_arrays(file, TRAINED_VERSION)[0]["hashes"] for file in files)])


def write_trained(folder: Path, trained: np.ndarray) -> None:
    if len(trained) and not (folder / TRAINED).exists():
        write_arrays(folder / TRAINED, TRAINED_VERSION, {"hashes": np.unique(trained)})


def are_trained_on(examples: Sequence[Example], trained: np.ndarray) -> np.ndarray:
    """A run passes on its ancestors' hashes, so one file may hold both kinds."""
    if not len(trained):
        return np.zeros(len(examples), bool)
    return np.isin(hashes(examples), trained) | np.isin(exact_hashes(examples), trained)


def unseen(examples: Sequence[Example], trained: np.ndarray) -> np.ndarray:
    """The numbers of the questions that a fit may use: those with a label that were not trained on."""
    labelled = np.array([example.answers is not None for example in examples], bool)
    return np.flatnonzero(labelled & ~are_trained_on(examples, trained))
