"""Variants of a labelled passage, in which the answer still stands at its offset."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain, islice
from random import Random

import sentencex
from tqdm import tqdm

from robustqa.augment import wordlists
from robustqa.augment.substitution import Edit, apply_edits, draw_edits, find_choices, moved, pick_by_length, synonyms
from robustqa.data.records import Answer, Example

Editor = Callable[[Example, Random], list[Edit]]

_NEAREST = 8  # a distractor or a new answer is drawn from so many that suit the question best
_LOOKED_AT = 500  # texts for each word, which keeps a large file's time in proportion to its size


def edited(example: Example, edits: Sequence[Edit]) -> Example:
    """An answer moves with its text, and changes with it if one edit replaces all of it.

    Any other answer that an edit touches is dropped, as is one that the passage lacked.
    """
    context, answers = apply_edits(example.context, edits), []
    for answer in example.answers or ():
        if answer.start is not None and (place := moved(answer.start, answer.start + len(answer.text), edits)):
            answers.append(Answer(context[slice(*place)], place[0]))
    return replace(example, context=context, answers=tuple(answers))


def sentence_places(passage: str) -> list[tuple[int, int]]:
    found = sentencex.get_sentence_boundaries("en", passage)
    return [(part["start_index"], part["end_index"]) for part in found if _words(part["text"])]


def synonyms_outside(examples: Sequence[Example]) -> Editor:
    """EDA's synonyms in every sentence, away from the answer's occurrences."""
    choices_in = cache(lambda sentence: find_choices(sentence, synonyms))

    def edit(example: Example, rng: Random) -> list[Edit]:
        edits, kept = [], example.occurrences
        for start, end in sentence_places(example.context):
            sentence = example.context[start:end]
            free = [
                (slot, forms)
                for slot, forms in choices_in(sentence)
                if not any(low <= start + slot.end and start + slot.start <= high for low, high in kept)
            ]
            found = draw_edits(sentence, pick_by_length(free, sentence, rng), rng)
            edits += [Edit(start + change.start, start + change.end, change.replacement) for change in found]
        return edits

    return edit


class Pool:
    """Texts, each known by some words, with an index from those."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._by_word: dict[str, dict[str, None]] = {}

    def add(self, text: str, words: Iterable[str]) -> None:
        self._texts[text] = None
        for word in words:
            self._by_word.setdefault(word, {})[text] = None

    def nearest(self, words: set[str], fits: Callable[[str], bool], related: bool = False) -> list[str]:
        """The fitting texts that share the most `words`. If `related`, none that shares no word."""
        shared = Counter(text for word in sorted(words) for text in islice(self._by_word.get(word, ()), _LOOKED_AT))
        others = () if related else (text for text in islice(self._texts, _LOOKED_AT) if text not in shared)
        return list(islice(filter(fits, chain((text for text, _ in shared.most_common()), others)), _NEAREST))


def distractors(examples: Sequence[Example]) -> Editor:
    """Put in a sentence from another passage that shares words with the question, and does not hold its answer."""
    originals, pool = {example.id: example.context for example in examples if not example.variant_of}, Pool()
    for passage in dict.fromkeys(example.context for example in examples if not example.variant_of):
        for start, end in sentence_places(passage):
            pool.add(passage[start:end].strip(), _content(passage[start:end]))

    @lru_cache(maxsize=1)  # one example is drawn from many times in a row
    def nearest(example: Example) -> list[str]:
        own = example.context + originals.get(example.variant_of or "", "")
        golds = [answer.text.casefold() for answer in example.answers or ()]
        return pool.nearest(
            _content(example.question),
            lambda text: text not in own and not any(gold in text.casefold() for gold in golds),
        )

    def edit(example: Example, rng: Random) -> list[Edit]:
        if not nearest(example):
            return []
        end, sentence = len(example.context), rng.choice(nearest(example))
        place = rng.choice([*(start for start, _ in sentence_places(example.context)), end])
        return [Edit(place, place, f" {sentence}" if place == end else f"{sentence} ")]

    return edit


def answer_swap(examples: Sequence[Example]) -> Editor:
    """Wherever the answer stands, put that of a like question instead: a year for a year, a name for a name."""
    pools: dict[tuple[str, str], Pool] = defaultdict(Pool)
    for example in examples:
        answer = example.training_answer
        if answer and not example.variant_of and (kind := _kind(example.question, answer.text)):
            pools[kind].add(answer.text, _content(example.question))

    @lru_cache(maxsize=1)
    def nearest(example: Example) -> list[str]:
        answer, asked = example.training_answer, _content(example.question)
        kind, passage = answer and _kind(example.question, answer.text), example.context.casefold()
        if not (answer and kind) or asked & _content(answer.text):  # the question would still speak of the old answer
            return []
        if any(gold.text.casefold() != answer.text.casefold() for gold in example.answers or ()):
            return []  # the other wording would still answer it
        # A phrase can be anything, so only its question can show that two are of a kind.
        return pools[kind].nearest(asked, lambda text: text.casefold() not in passage, related=kind[1] == "phrase")

    def edit(example: Example, rng: Random) -> list[Edit]:
        if not nearest(example):
            return []
        new = rng.choice(nearest(example))
        edits: list[Edit] = []
        for start, end in [*example.training_place, *example.occurrences]:
            if all(end <= other.start or other.end <= start for other in edits):
                edits.append(Edit(start, end, new))
        return edits

    return edit


EDITORS = {"passage-synonyms": synonyms_outside, "distractors": distractors, "answer-swap": answer_swap}


def passage_variants(examples: Sequence[Example], method: str, most: int, seed: int) -> dict[Example, list[Example]]:
    """Up to `most` distinct variants of each example. New sentences and answers come from the other `examples`."""
    editor = EDITORS[method](examples)
    variants = {}
    for example in tqdm(examples, desc=method, unit="passage", disable=None, leave=False):
        rng = Random(f"{seed} {example.id!a}")
        found: dict[str, Example] = {}
        for _ in range(4 * most if example.training_answer else 0):
            edits = editor(example, rng)
            start, end = example.training_place[0]
            if not moved(start, end, edits):  # such as by a new sentence inside it
                continue
            variant = edited(example, edits)
            if variant.context != example.context:
                found[variant.context] = variant
            if len(found) == most:
                break
        variants[example] = list(found.values())
    return variants


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _content(text: str) -> set[str]:
    return set(_words(text)) - wordlists.FUNCTION_WORDS - {"s", "name", "passage", "text", "author"}


def _kind(question: str, answer: str) -> tuple[str, str] | None:
    """The question word and the answer's shape. A longer phrase fits only its own sentence, and has no kind."""
    asks = next((word for word in _words(question) if word in wordlists.QUESTION_WORDS), "")
    if re.fullmatch(r"[12]\d{3}", answer):
        return "", "year"
    if re.fullmatch(r"[\d.,]+", answer):
        return "", "number"
    if all(word[0].isupper() or word in ("of", "the", "and", "&") for word in answer.split()):
        return asks, "name"
    return (asks, "phrase") if len(answer.split()) <= 2 else None
