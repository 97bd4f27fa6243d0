"""Check the questions for a training, and count the dev and test questions among them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from robustqa.data._layout import DEV, TEST
from robustqa.data._settings import USUAL, ReadSettings
from robustqa.data.readers import find_dataset, inspect_file
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.training.qa import check_labelled, trainable

HELD_OUT = (DEV, TEST)


def screen_questions(
    examples: Sequence[Example],
    train_dir: Path,
    dev: Sequence[Example],
    val_dir: Path,
    eval_dir: Path,
    names: Sequence[str],
    settings: ReadSettings = USUAL,
    has_teacher: bool = False,
) -> tuple[list[Example], list[str]]:
    """Those of the `examples` that can be trained on, and warnings of their overlap with `dev` or the `names`."""
    if dev:  # cross-validation has none
        check_labelled(dev, val_dir)
    return trainable(examples, train_dir, has_teacher), overlaps(examples, {val_dir: dev}, eval_dir, names, settings)


def overlaps(
    examples: Sequence[Example],
    known: Mapping[Path, Sequence[Example]],
    eval_dir: Path,
    names: Sequence[str],
    settings: ReadSettings = USUAL,
) -> list[str]:
    """A sentence for each folder that shares questions with `examples`.

    The folders are those of `known`, `eval_dir`, and the course's dev and test folders if they lie beside one of them.
    """
    folders = {folder.resolve(): list(held_out) for folder, held_out in known.items()}
    for folder in [eval_dir, *(beside.parent / name for beside in (*known, eval_dir) for name in HELD_OUT)]:
        if folder.resolve() not in folders:
            folders[folder.resolve()] = [
                example for name in set(names) for example in _read_if_there(folder, name, settings)
            ]
    trained = {(example.context, example.question) for example in examples}
    return [
        f"{shared:,} of the {len(held_out):,} questions in {folder.name} are also in the training data."
        for folder, held_out in folders.items()
        if (shared := sum((example.context, example.question) in trained for example in held_out))
    ]


def _read_if_there(folder: Path, name: str, settings: ReadSettings) -> list[Example]:
    try:
        return inspect_file(find_dataset(folder, name), settings).examples
    except (UserError, OSError):  # training does not need this file, and whatever does will say what is wrong
        return []
