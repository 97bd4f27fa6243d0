"""Variants by translation into a pivot language and back, and the filter that keeps those with the same meaning."""

import logging
import re
from collections.abc import Sequence

from textblob.en import parser

from robustqa.augment import translators, wordlists
from robustqa.augment.grammar import NOTHING, Token, is_name, lemmas, tokenize
from robustqa.augment.translators import Route, is_cached, round_trip
from robustqa.augment.wordnet import load_wordnet

log = logging.getLogger(__name__)

_DIGITS = re.compile(r"\d+(?:[.,:]\d+)*")
_SPELLED = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_NEGATIONS = wordlists.NEGATIONS | {"n't"}
_CHANGED = 1 / 3  # of either text's content words, the share that may have no synonym in the other


def back_translate(
    texts: Sequence[str], engine: str, languages: Sequence[str] | None, models: Sequence[str] | None
) -> dict[str, list[str]]:
    """Each text's round trips, at most one for each pivot. The report's engine filters none, as the report did not."""
    filtered = engine != "textaugment"
    if filtered:
        load_wordnet()  # the filter needs it, and a lack should show before the slow part
    routes = _routes(engine, languages, models, translators.ATTEMPTS)
    worded = _worded(texts)
    found: dict[str, list[str]] = {text: [] for text in texts}
    for number, route in enumerate(routes, 1):
        returned = round_trip(worded, route)
        changed = {text: variant for text, variant in returned.items() if variant.split() != text.split()}
        kept = {text: variant for text, variant in changed.items() if not filtered or keeps_meaning(text, variant)}
        for text, variant in kept.items():
            found[text].append(variant)
        log.info(
            f"Pivot {number} of {len(routes)}, {route[0].name}: {len(changed):,} of {len(worded):,} texts came back "
            f"changed, and {len(kept):,} of those are kept"
        )
    return found


def try_translator(texts: Sequence[str], engine: str, models: Sequence[str] | None) -> str:
    """Raise now what `back_translate` would raise later, and otherwise say what will translate."""
    routes = _routes(engine, None, models, attempts=1)  # so that a refusal shows in seconds
    if all(is_cached(_worded(texts), route) for route in routes):
        return "every translation is in the cache"
    for leg in [leg for route in routes for leg in route] if models else routes[0][:1]:
        list(leg.translate([translators.PROBE]))
    return " ".join(models or ["Google answers"])


def _worded(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if any(map(str.isalpha, text))]


def _routes(engine: str, languages: Sequence[str] | None, models: Sequence[str] | None, attempts: int) -> list[Route]:
    if engine == "textaugment":
        from robustqa.augment.textaugment_engine import translation_routes  # here, since it takes seconds

        return translation_routes(languages, attempts)
    return translators.local_routes(models, languages) if models else translators.google_routes(languages, attempts)


def keeps_meaning(text: str, variant: str) -> bool:
    """The same question words, names, numbers and negations, in English, and mostly about the same things."""
    old, new = tokenize(text), tokenize(variant)
    old_words, new_words = {token.word for token in old}, {token.word for token in new}
    return (
        _question_words(old) == _question_words(new)
        and _numbers(text) == _numbers(variant)
        and _negations(old) == _negations(new)
        and _names(old) <= new_words
        and _names(new) <= old_words
        and len(old) / 2 <= len(new) <= len(old) * 2
        and all(word in parser.lexicon or lemmas(word) for word in new_words - old_words if word.isalpha())
        and _same_content(old, new)
    )


def _question_words(tokens: list[Token]) -> list[str]:
    """With the word that completes a "how", since "how many" does not ask what "how long" asks."""
    found = []
    for token, after in zip(tokens, [*tokens[1:], NOTHING], strict=False):
        if token.word == "how" and after.word not in wordlists.DO | wordlists.BE | wordlists.HAVE | wordlists.MODALS:
            found.append(f"how {after.word}")
        elif token.word in wordlists.QUESTION_WORDS:
            found.append("who" if token.word == "whom" else token.word)
    return found


def _numbers(text: str) -> list[str]:
    """Translators write "ten" for "10", and "1,000" for "1000"."""
    words = [word for word in re.findall(r"\w+", text.lower()) if word in wordlists.NUMBERS]
    spelled = [str(_SPELLED.index(word)) if word in _SPELLED else word for word in words]
    return sorted(spelled + [number.replace(",", "") for number in _DIGITS.findall(text)])


def _negations(tokens: list[Token]) -> int:
    return sum(token.word in _NEGATIONS for token in tokens)


def _names(tokens: list[Token]) -> set[str]:
    return {token.word for index, token in enumerate(tokens) if is_name(token, index == 0)} - _NEGATIONS


def _same_content(old: list[Token], new: list[Token]) -> bool:
    """A few words may give way to others, but none may simply vanish or appear, or turn into its opposite."""
    names = _names(old) | _names(new)  # checked apart, as they would hide a changed verb in a short question
    before, after = (
        {token.word for token in tokens if token.word.isalpha()} - wordlists.FUNCTION_WORDS - names
        for tokens in (old, new)
    )
    lost, gained = _unmatched(before, after), _unmatched(after, before)
    return (
        bool(lost) == bool(gained)
        and len(lost) <= _CHANGED * len(before)
        and len(gained) <= _CHANGED * len(after)
        and not any(_opposites(word) & _senses(other) for word in lost for other in gained)
    )


def _unmatched(words: set[str], others: set[str]) -> set[str]:
    offered = set().union(*map(_senses, others))
    return {word for word in words if offered.isdisjoint(_senses(word))}


def _opposites(word: str) -> set[str]:
    entries = (entry for sense in load_wordnet().synsets(word) for entry in sense.lemmas())
    return {opposite.synset().name() for entry in entries for opposite in entry.antonyms()}


def _senses(word: str) -> set[str]:
    return {word, *(sense.name() for sense in load_wordnet().synsets(word))}
