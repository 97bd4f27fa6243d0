"""An augmenter that mistypes one word of a question, as a finger that lands one key to the side would."""

import re
from random import Random

ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
NEIGHBOURS = {key: row[max(0, at - 1) : at] + row[at + 1 : at + 2] for row in ROWS for at, key in enumerate(row)}
# A slip in one of these, in a name or in a number could change what is asked, and the answer stays as it is.
KEPT = {"what", "when", "where", "which", "whom", "whose", "never", "none", "cannot"}


def mistype(text: str, rng: Random) -> str:
    words = [word for word in re.finditer(r"\b[a-z]{4,}\b(?!['’]t)", text) if word[0] not in KEPT]
    if not words:
        return text
    word = rng.choice(words)
    at = rng.randrange(word.start() + 1, word.end())  # the first letter keeps the word recognisable
    return text[:at] + rng.choice(NEIGHBOURS[text[at]]) + text[at + 1 :]
