"""Choose the questions to train on: those that can be, and that are not among those which judge the training."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from robustqa.data.layout import DEV, TEST
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import find_dataset, inspect_file
from robustqa.results.comparisons import is_course_dataset
from robustqa.results.evaluations import NEGLIGIBLE, split_of
from robustqa.results.trained_on import hashes

log = logging.getLogger(__name__)

HELD_OUT = (DEV, TEST)


def screen_questions(
    examples: Sequence[Example],
    train_dir: str | Path,
    dev: Sequence[Example],
    val_dir: str | Path,
    eval_dir: str | Path,
    names: Sequence[str],
    settings: ReadSettings = USUAL,
    has_teacher: bool = False,
) -> tuple[list[Example], list[str]]:
    """Those of the `examples` to train on, and warnings of their overlap with `dev` or the held-out `names`."""
    train_dir, val_dir, eval_dir = Path(train_dir), Path(val_dir), Path(eval_dir)
    if dev and split_of(dev) == "test":  # cross-validation has no dev set
        raise UserError(f"The questions in {val_dir} have no labels, so they cannot rank models. Set --val-dir.")
    usable = trainable(examples, train_dir, has_teacher)
    own_files = {example.dataset for example in usable} if train_dir.resolve() == val_dir.resolve() else set()
    # If nothing would be left, the validation file is a copy of the training file, which the user must have meant.
    kept = without([example for example in dev if example.dataset not in own_files], usable) or usable
    warnings = overlaps(kept, dev, val_dir, eval_dir, names, settings)
    if left_out := len(usable) - len(kept):
        warnings.insert(0, f"{left_out:,} training question(s) are also in {val_dir.name}, and are not trained on.")
    return kept, warnings


def trainable(examples: Sequence[Example], folder: Path, has_teacher: bool = False) -> list[Example]:
    kept = [
        example
        for example in examples
        if (example.trainable or (has_teacher and example.answers is None)) and example.context.strip()
    ]
    if not kept:
        raise UserError(f"No question in {folder} has an answer in its passage, so there is nothing to train on.")
    if len(kept) < len(examples):
        log.warning(
            f"{len(examples) - len(kept):,} question(s) have no answer in their passage and are not trained on."
        )
    return kept


def without(dev: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
    """The `examples` that are neither in `dev` nor augmented from a question that is.

    The course's official splits share a few questions. Those stay, so that its results can be reproduced.
    """
    ours, theirs = hashes(examples), hashes(dev)
    sizes = Counter(example.dataset for example in dev)
    shared = Counter(example.dataset for example in compress(dev, np.isin(theirs, ours)))
    official = {name for name in sizes if is_course_dataset(name) and shared[name] <= NEGLIGIBLE * sizes[name]}
    repeats = np.isin(ours, theirs[np.array([example.dataset not in official for example in dev], bool)])
    originals = {example.key for example in compress(examples, repeats)}
    return [item for item in compress(examples, ~repeats) if (item.dataset, item.variant_of) not in originals]


def overlaps(
    examples: Sequence[Example],
    dev: Sequence[Example],
    val_dir: Path,
    eval_dir: Path,
    names: Sequence[str],
    settings: ReadSettings = USUAL,
) -> list[str]:
    """A sentence for each folder that shares questions with `examples`.

    The folders are `val_dir`, `eval_dir`, and the course's dev and test folders if they lie beside one of them.
    """
    folders = {val_dir.resolve(): list(dev)}
    for folder in [eval_dir, *(beside.parent / name for beside in (val_dir, eval_dir) for name in HELD_OUT)]:
        if folder.resolve() not in folders:
            folders[folder.resolve()] = [
                example for name in set(names) for example in _read_if_there(folder, name, settings)
            ]
    trained = hashes(examples)
    return [
        f"{shared:,} of the {len(held_out):,} questions in {folder.name} are also in the training data."
        for folder, held_out in folders.items()
        if (shared := int(np.isin(hashes(held_out), trained).sum()))
    ]


def _read_if_there(folder: Path, name: str, settings: ReadSettings) -> list[Example]:
    try:
        return inspect_file(find_dataset(folder, name), settings).examples
    except (UserError, OSError):  # training does not need this file, and whatever does will say what is wrong
        return []
