"""The default engine: replace some words of a text and leave every other character alone."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random

from robustqa.augment.edits import Edit, apply_edits, replace_word
from robustqa.augment.slots import Slot, Use, find_slots, inflect
from robustqa.augment.tagging import lemmas, tokenize

Source = Callable[[Use], Sequence[str]]
Choice = tuple[Slot, list[str]]
Picker = Callable[[list[Choice], str, Random], list[Choice]]

_MOST_WORDS = 4  # each replacement drifts a little from the meaning


def pick_by_length(choices: list[Choice], text: str, rng: Random) -> list[Choice]:
    """EDA's rule: a number of words in proportion to the text's length, at a rate that varies between variants."""
    wanted = 1 + int(rng.uniform(0, 0.3) * len(text.split()) + rng.random() / 2)
    return rng.sample(choices, min(wanted, len(choices), _MOST_WORDS))


def pick_by_chance(choices: list[Choice], text: str, rng: Random) -> list[Choice]:
    """The WordNet and Word2Vec rule: each word by the toss of a coin, whose bias varies between variants."""
    rate = rng.uniform(0.2, 0.8)
    wanted = sum(rng.random() < rate for _ in choices)
    return rng.sample(choices, min(max(wanted, 1), _MOST_WORDS))


def find_choices(text: str, source: Source) -> list[Choice]:
    """Each replaceable word with its replacements, inflected. None repeats a word that the text already has."""
    words = {token.word for token in tokenize(text)}
    present = words.union(*(forms for word in words for forms in lemmas(word).values()))
    choices = []
    for slot in find_slots(text):
        forms = [inflect(lemma, slot) for lemma in source(slot.use) if present.isdisjoint(lemma.split())]
        if fitting := [form for form in forms if form]:
            choices.append((slot, fitting))
    return choices


def draw_edits(text: str, picked: list[Choice], rng: Random) -> list[Edit]:
    edits: list[Edit] = []
    used = set()
    for slot, forms in picked:
        form = rng.choice(forms)
        if form not in used:
            used.add(form)
            edits += replace_word(text, slot.start, slot.end, form, plural=slot.tags == ("NNS",))
    return edits


def substituter(source: Source, pick: Picker) -> Callable[[str, Random], str]:
    @lru_cache(maxsize=1)  # one text is drawn from many times in a row
    def choices_of(text: str) -> list[Choice]:
        return find_choices(text, source)

    def substitute(text: str, rng: Random) -> str:
        choices = choices_of(text)
        return apply_edits(text, draw_edits(text, pick(choices, text, rng), rng)) if choices else text

    return substitute
