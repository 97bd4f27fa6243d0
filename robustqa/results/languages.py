"""How an answer is cut into the units that are compared: by SQuAD's rules, or by those of a language's own dataset."""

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
# Each of these characters is a word. MLQA has only Chinese; the others get its rule since they have no spaces either.
_UNSPACED = {
    "zh": re.compile("([\u4e00-\u9fa5])"),
    "th": re.compile("([\u0e00-\u0e7f])"),
    "lo": re.compile("([\u0e80-\u0eff])"),
    "my": re.compile("([\u1000-\u109f])"),
    "km": re.compile("([\u1780-\u17ff])"),
}
_KOREAN_BRACKETS = re.compile("['\"《》<>〈〉()‘’]")
_DATASETS = {None: "SQuAD", "ja": "JSQuAD", "ko": "KorQuAD"}


def rules_name(language: str | None) -> str:
    return f"{_DATASETS[language]}'s rules" if language in _DATASETS else f"MLQA's rules for {language}"


def normalised(text: str, language: str | None = None) -> str:
    """What two answers must share to match exactly."""
    text = text.lower()
    if language == "ja":  # JSQuAD drops only a closing full stop
        return " ".join(text.rstrip("。").split())
    if language == "ko":  # KorQuAD takes quotes and brackets for spaces
        return " ".join(_KOREAN_BRACKETS.sub(" ", text).translate(_ASCII_PUNCTUATION).split())
    text = text.translate(_ASCII_PUNCTUATION)
    if language:
        text = "".join(character for character in text if not unicodedata.category(character).startswith("P"))
    if articles := _ARTICLES.get(language or "en"):
        text = articles.sub(" ", text)
    if unspaced := _UNSPACED.get(language or "en"):
        text = unspaced.sub(r" \1 ", text)
    return " ".join(text.split())


def words(text: str, language: str | None = None) -> list[str]:
    """What F1 counts. For JSQuAD that is characters, and for KorQuAD characters other than spaces."""
    text = normalised(text, language)
    if language == "ja":
        return list(text)
    return list(text.replace(" ", "")) if language == "ko" else text.split()
