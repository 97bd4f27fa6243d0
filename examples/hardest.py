"""Keep only the hardest questions: those that share the fewest words with the text round their answer.

--transform "examples/hardest.py:hardest(share=0.5)"
"""

import math
import re
from random import Random

import robustqa as rq

NEARBY = 100  # characters on each side of the answer


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def overlap(example: rq.Example) -> float:
    """The share of the question's words that stand near its answer, or 0 if it has no answer."""
    asked, nearby = words(example.question), set()
    for start, end in example.training_place:
        nearby = words(example.context[max(0, start - NEARBY) : end + NEARBY])
    return len(asked & nearby) / max(len(asked), 1)


def hardest(examples: list[rq.Example], rng: Random, epoch: int, share: float = 0.5) -> list[rq.Example]:
    shuffled = rng.sample(examples, len(examples))  # so that ties favour no dataset
    return sorted(shuffled, key=overlap)[: math.ceil(share * len(examples))]
