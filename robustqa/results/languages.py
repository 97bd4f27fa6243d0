"""How an answer is cut into the words that are compared: by SQuAD's rules, or by MLQA's for a given language."""

import re
import string
import unicodedata

# ASCII only, as in the leaderboard's scorer: a curly quote stays part of its word.
_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = {
    "en": re.compile(r"\b(a|an|the)\b"),
    "es": re.compile(r"\b(un|una|unos|unas|el|la|los|las)\b"),
    "de": re.compile(r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b"),
    "vi": re.compile(r"\b(của|là|cái|chiếc|những)\b"),
    "ar": re.compile("\u0627\u0644"),  # wherever it stands in a word, as in MLQA's scorer
}
# Each of these characters is a word. MLQA has no Thai, which gets the rule of Chinese since it has no spaces either.
_UNSPACED = {"zh": re.compile("([\u4e00-\u9fa5])"), "th": re.compile("([\u0e00-\u0e7f])")}


def words(text: str, language: str | None = None) -> list[str]:
    text = text.lower().translate(_ASCII_PUNCTUATION)
    if language:
        text = "".join(character for character in text if not unicodedata.category(character).startswith("P"))
    if articles := _ARTICLES.get(language or "en"):
        text = articles.sub(" ", text)
    if unspaced := _UNSPACED.get(language or "en"):
        text = unspaced.sub(r" \1 ", text)
    return text.split()
