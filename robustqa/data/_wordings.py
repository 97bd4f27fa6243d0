"""Which questions repeat the wording of a training question.

Some datasets fill a few templates with names. If dev has the training set's templates and the test set has others, a
model gains on dev by learning those by heart, and that gain is gone on the test set.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from robustqa.data._layout import DEV, TEST, TRAIN
from robustqa.data._settings import USUAL, ReadSettings
from robustqa.data.readers import find_dataset, inspect_file
from robustqa.data.records import Example
from robustqa.errors import UserError

LARGE_GAP = 0.2  # between dev's share of repeated wordings and the test set's
_WORD = re.compile(r"\w+")
_WORD_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,] )\w+")


def wording(example: Example) -> str:
    """The question in lower case, without its punctuation, its numbers and the names that its passage has too."""
    passage, known, names = _words_of(example.context)
    typed = _WORD.findall(example.question)
    words = [word.casefold() for word in typed]
    found = [
        at
        for at, word in enumerate(words)
        if word in names or re.search(r"\d", word) or (at and word in known and typed[at][0].isupper())
    ]
    dropped = set(found)
    for first, last in pairwise(found):  # a name may have small words inside it, as "Port of Tavira" does
        if " ".join(words[first : last + 1]) in passage:
            dropped.update(range(first, last))
    return " ".join(word for at, word in enumerate(words) if at not in dropped)


@lru_cache(maxsize=16)
def _words_of(context: str) -> tuple[str, set[str], set[str]]:
    """A passage's words as one text and as a set, and those that it writes only with a capital."""
    words = _WORD.findall(context)
    capitalised = {word.casefold() for word in _WORD_INSIDE_A_SENTENCE.findall(context) if word[0].isupper()}
    return " ".join(words).casefold(), {word.casefold() for word in words}, capitalised - set(words)


def repeated_share(wordings: Sequence[str], trained: Collection[str]) -> float:
    return sum(found in trained for found in wordings) / len(wordings)


def mark_familiar(examples: Sequence[Example], folder: Path, settings: ReadSettings = USUAL) -> list[Example]:
    """Mark dev's questions that have a training question's wording, in each dataset whose test set has far fewer.

    The training and test files are those beside `folder`. If it is not the dev folder, nothing is marked.
    """
    datasets = defaultdict(list)
    for example in examples if folder.absolute().name == DEV else ():
        datasets[example.dataset].append(example)
    familiar = set()
    for name, dev in datasets.items():
        test = _wordings_in(folder.absolute().parent / TEST, name, settings)
        trained = set(_wordings_in(folder.absolute().parent / TRAIN, name, settings) if test else ())
        ours = [wording(example) for example in dev] if trained else []
        if trained and repeated_share(ours, trained) - repeated_share(test, trained) >= LARGE_GAP:
            familiar |= {example.key for example, found in zip(dev, ours, strict=True) if found in trained}
    return [replace(example, familiar=True) if example.key in familiar else example for example in examples]


def _wordings_in(folder: Path, name: str, settings: ReadSettings) -> list[str]:
    try:
        return [wording(example) for example in inspect_file(find_dataset(folder, name), settings).examples]
    except (UserError, OSError):  # a score does not need this file, and whatever does will say what is wrong
        return []
