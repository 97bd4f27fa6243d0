"""Hide some words of each question, so that the model cannot lean on finding the same words in the passage.

--transform "examples/mask_questions.py:mask_words(rate=0.15)"
"""

import re
from dataclasses import replace
from random import Random

import robustqa as rq

# These say what kind of answer is wanted, or turn the question round.
KEPT = {"what", "when", "where", "which", "who", "whom", "whose", "why", "how", "many", "much", "not", "never"}
WORD = re.compile(r"\w+(?:['’]\w+)*")


def mask_words(examples: list[rq.Example], rng: Random, epoch: int, rate: float = 0.15) -> list[rq.Example]:
    def hidden(word: re.Match[str]) -> str:
        is_kept = word[0].lower() in KEPT or word[0].endswith(("n't", "n’t"))
        return word[0] if is_kept or rng.random() >= rate else "[MASK]"

    return [replace(example, question=WORD.sub(hidden, example.question)) for example in examples]
