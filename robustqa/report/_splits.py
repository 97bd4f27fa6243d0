"""Which split a set of questions is. Labels alone cannot tell, because a user's own test set may have them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from robustqa.data import _layout
from robustqa.report._flags import has_flag, value_of
from robustqa.report.folders import Questions, Result, last_part

DEV, IN_DOMAIN_DEV, TEST, TRAINING = "dev", "in-domain dev", "test", "training data"
_TELLING_WORDS = {TEST: "test", TRAINING: "train|training", IN_DOMAIN_DEV: "indomain", DEV: "dev|val|valid|validation"}


@dataclass(frozen=True)
class Split:
    name: str = DEV
    folder: str = ""  # the one that the questions were read from, if a command names it

    def __str__(self) -> str:
        return f"{self.name} ({self.folder})" if self.folder else self.name


def split_of(questions: Questions, results: Iterable[Result]) -> Split:
    """By the name of their folder, or else those of their files. Labelled questions are dev unless these say more."""
    folders = (_folder_of(result) for result in results if result.questions is questions and not result.borrowed)
    folder = next(filter(None, folders), "")
    if not questions.labelled:
        return Split(TEST, folder)
    for names in ([folder], questions.datasets):
        for split, words in _TELLING_WORDS.items():
            if all(re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()) for name in names):
                return Split(split, folder)
    return Split(DEV, folder)


def _folder_of(result: Result) -> str:
    command = result.command
    if result.system.kind == "cross-validation":
        return last_part(value_of(command, "--train-dir", _layout.INDOMAIN_TRAIN))
    if has_flag(command, "--do-train") and (result.in_training or not has_flag(command, "--do-eval")):
        return last_part(value_of(command, "--val-dir", _layout.INDOMAIN_VAL))
    return last_part(value_of(command, "--eval-dir"))
