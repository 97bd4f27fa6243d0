"""Hide some words of each question, so that the model cannot lean on finding the same words in the passage.

--transform "examples/mask_questions.py:mask_words(rate=0.15)"
"""

import re
from dataclasses import replace
from random import Random

import robustqa as rq

# These say what kind of answer is wanted, or turn the question round.
KEPT = {"what", "when", "where", "which", "who", "whom", "whose", "why", "how", "many", "much", "not", "never"}


def mask_words(examples: list[rq.Example], rng: Random, epoch: int, rate: float = 0.15) -> list[rq.Example]:
    def hidden(word: re.Match[str]) -> str:
        return "[MASK]" if word[0].lower() not in KEPT and rng.random() < rate else word[0]

    return [replace(example, question=re.sub(r"\w+", hidden, example.question)) for example in examples]
