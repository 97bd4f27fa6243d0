"""Replacements from WordNet, and the checks that a replacement from any source must pass."""

from collections.abc import Iterable
from functools import cache

from nltk.corpus.reader.wordnet import Synset
from textblob.en import spelling

from robustqa.augment import wordlists
from robustqa.augment.slots import Use
from robustqa.augment.usage import USAGE
from robustqa.augment.wordnet import load_wordnet

_DOMINANT = 0.7  # the share of a word's uses at which its commonest sense is assumed, with no context to go by
_FAMILIAR = 0.4  # the share of a replacement's own uses that must be in that sense
_COMMON = 5  # occurrences in textblob's word counts, which cover a million words
_NEVER = wordlists.UNFIT_WORDS | wordlists.NUMBERS | wordlists.NEGATIONS | wordlists.QUESTION_WORDS
# WordNet's numbers for sentence frames such as 28, "Somebody ----s to INFINITIVE".
_FRAMES = {
    "object": {8, 9, 10, 11},
    "infinitive": {28},
    "object and infinitive": {24},
    "gerund": {33},
    "clause": {26, 29},
}


@cache
def synonyms(use: Use) -> tuple[str, ...]:
    """Words that WordNet puts in, or close to, the word's everyday sense."""
    if use.lemma in USAGE[use.pos]:
        near = _around(_around(_around(load_wordnet().synsets(use.lemma, use.pos))))
        return acceptable(use, _names(near))
    return acceptable(use, _names(_main_sense(use.lemma, use.pos)))


def acceptable(use: Use, candidates: Iterable[str]) -> tuple[str, ...]:
    """The candidates, sorted, that can stand for the word without a change of meaning or grammar."""
    if use.lemma in USAGE[use.pos]:
        fitting = set(USAGE[use.pos][use.lemma])
    elif use.frame in ("bare", "compound") or _usual_pos(use.lemma) != use.pos:
        # WordNet does not say which nouns go without an article or in a compound; and an odd tag is often a wrong one.
        return ()
    else:
        fitting = _familiar_relatives(use.lemma, use.pos)
    return tuple(sorted(word for word in fitting.intersection(candidates) - _NEVER if _takes(word, use)))


def _names(senses: Iterable[Synset]) -> set[str]:
    return {name.replace("_", " ") for sense in senses for name in sense.lemma_names()}


def _around(senses: Iterable[Synset]) -> set[Synset]:
    found = set(senses)
    for sense in list(found):
        found.update(sense.hypernyms(), sense.hyponyms(), sense.similar_tos(), sense.also_sees(), sense.verb_groups())
    return found


@cache
def _shares(word: str, pos: str) -> dict[Synset, float]:
    """How the word's uses divide among its senses. Smoothing keeps a word seen once from looking certain."""
    wordnet = load_wordnet()
    senses = [sense for sense in wordnet.lemmas(word, pos) if sense.name() == word]
    weights = {sense.synset(): wordnet.uses(sense) + 0.5 for sense in senses}
    return {sense: weight / sum(weights.values()) for sense, weight in weights.items()}


def _main_sense(word: str, pos: str) -> list[Synset]:
    return [sense for sense, share in _shares(word, pos).items() if share >= _DOMINANT]


@cache
def _familiar_relatives(word: str, pos: str) -> set[str]:
    """Common words that a reader would take in the word's main sense, or for an adjective in one just like it."""
    wordnet, found = load_wordnet(), set()
    for main in _main_sense(word, pos):
        for sense in [main, *main.similar_tos()]:
            for other in sense.lemmas():
                name = other.name()
                if not (name.isalpha() and name.islower()) or len(name) < 3 or name[:4] == word[:4]:
                    continue
                if name in wordlists.FUNCTION_WORDS | wordlists.LIGHT_WORDS | wordlists.EXACT_WORDS:
                    continue
                if sense.usage_domains() or other.usage_domains() or other.syntactic_marker():
                    continue  # slang, slurs and the like; adjectives that stand only before or after a noun
                common = wordnet.uses(other) >= (1 if spelling.get(name, 0) >= _COMMON else 3)
                if common and _shares(name, pos).get(sense, 0) >= _FAMILIAR and _usual_pos(name) == pos:
                    found.add(name)
    return found


def _usual_pos(word: str) -> str | None:
    wordnet = load_wordnet()
    uses = {pos: sum(wordnet.uses(sense) + 0.1 for sense in wordnet.lemmas(word, pos)) for pos in "nvar"}
    return max(uses, key=uses.__getitem__)


def _takes(word: str, use: Use) -> bool:
    """Whether a verb can be followed by what follows the one that it would replace."""
    if use.frame not in _FRAMES:
        return True
    senses = load_wordnet().lemmas(word.replace(" ", "_"), "v")
    return any(_FRAMES[use.frame].intersection(sense.frame_ids()) for sense in senses)
