"""Which questions repeat the wording of a training question.

Some datasets fill a few templates with names. If dev has the training set's templates and the test set has others, a
model gains on dev by learning those by heart, and that gain is gone on the test set.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise

from robustqa.data.records import Example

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
