"""What makes the systems of one table comparable: one rule for answering, and questions that none has trained on.

trained.safetensors has a hash of each question that a model or its ancestors have trained on. It lies in a run's
folder, or beside an exported model's weights. No fit and no ranking counts those questions.
"""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from robustqa.data.layout import COURSE_INDOMAIN
from robustqa.data.records import Example
from robustqa.results.course_rules import COURSE_DATASETS
from robustqa.results.evaluation_files import Decoding, Key, parse_header, read_answers, read_trained_on
from robustqa.results.metrics import marks
from robustqa.storage import read_arrays, write_arrays

COVERED = 0.99  # the share of the training answers that the limit leaves room for
# About a token: five English letters, three digits or letters of another alphabet, or any other character.
_PIECE = re.compile(r"[A-Za-z]{1,5}|[0-9\u00c0-\u1fff]{1,3}|\S")
TRAINED, TRAINED_VERSION = "trained.safetensors", 2  # version 1 held `exact_hashes`


def is_course_dataset(name: str) -> bool:
    return name in COURSE_DATASETS or name in COURSE_INDOMAIN


def own_answers(examples: Iterable[Example]) -> list[str]:
    """The training answers that decide the longest answer. The course's datasets keep the course's 30 tokens."""
    answers = (example.training_answer for example in examples if not is_course_dataset(example.dataset))
    return [answer.text.strip() for answer in answers if answer]


def suitable_limit(lengths: np.ndarray) -> int:
    """Room for nearly all the answers, rounded up to a ten, and never less than the usual limit."""
    needed = int(np.quantile(lengths, COVERED, method="higher")) if len(lengths) else 0
    return max(Decoding().max_answer_length, -(-needed // 10) * 10)


def has_unanswerable(examples: Iterable[Example]) -> bool:
    return any(example.answers == () for example in examples)


def shared_rule(
    training: Sequence[Example], scored: Iterable[Example] = (), remembered: Collection[Decoding] = ()
) -> dict[str, Any]:
    """The flags under which all the systems of a pipeline or a sweep answer, as its `training` questions decide.

    A flag is left out where every system would do so anyway, which also depends on the `scored` questions and on what
    the starting models have `remembered`. The systems may differ in their tokenizers, so tokens are estimated.
    """
    flags: dict[str, Any] = {}
    if has_unanswerable(training):
        flags["abstain"] = True
    elif has_unanswerable(scored) or any(decoding.abstains for decoding in remembered):
        flags["no-abstain"] = True
    lengths = np.array([len(_PIECE.findall(text)) for text in own_answers(training)])
    limit = max([suitable_limit(lengths), *(decoding.max_answer_length for decoding in remembered)])
    if limit != Decoding().max_answer_length:
        flags["max-answer-length"] = limit
    return flags


def held_out_from_all(examples: Sequence[Example], trained_on: Iterable[Collection[Key]]) -> np.ndarray:
    """Which questions some systems can be compared on: those with a label that none of them has trained on.

    If that leaves none, it is all with a label. A system that has trained on every question takes none from the others.
    """
    labelled = {example.key for example in examples if example.answers is not None}
    kept = labelled.difference(*(keys for keys in trained_on if not labelled.issubset(keys))) or labelled
    return np.array([example.key in kept for example in examples], bool)


def held_out_f1s(folders: Sequence[Path]) -> tuple[list[Example], np.ndarray]:
    """The questions to compare these evaluations on, and the F1 of each on each, shaped [folders, questions]."""
    f1s = []
    for folder in folders:
        pairs = sorted(zip(*read_answers(folder), strict=True), key=lambda pair: pair[0].key)
        f1s.append([100 * marks(example, answer.text)[0] for example, answer in pairs])
    examples = [example for example, _ in pairs]
    kept = held_out_from_all(examples, map(read_trained_on, folders))
    return list(compress(examples, kept)), np.array(f1s)[:, kept]


def best_first(folders: Sequence[Path]) -> list[Path]:
    """Evaluations of the same questions, by their F1 on those that none has trained on. Equals keep their order.

    Last come those that have trained on every question, and after them any that repeats an earlier one's system.
    """
    headers = {folder: parse_header(folder) for folder in folders}
    f1s = {folder: header.shown.overall.f1 if header.shown else 0.0 for folder, header in headers.items()}
    if any(header.held_out for header in headers.values()) and len({h.questions for h in headers.values()}) == 1:
        f1s = dict(zip(folders, held_out_f1s(folders)[1].mean(axis=1).tolist(), strict=True))
    firsts = {(header.system.digest, header.decoding): folder for folder, header in reversed(headers.items())}

    def place(folder: Path) -> tuple[bool, bool, float]:
        header = headers[folder]
        return folder not in firsts.values(), bool(header.trained_on and not header.held_out), -f1s[folder]

    return sorted(folders, key=place)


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
