"""Variants of a labelled passage, in which the answer still stands at its offset."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from random import Random

import sentencex

from robustqa.augment import wordlists
from robustqa.augment.edits import Edit, apply_edits, moved
from robustqa.data.records import Answer, Example

Editor = Callable[[Example, Random], list[Edit]]

_NEAREST = 8  # a distractor or a new answer is drawn from so many that suit the question best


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
    from robustqa.augment.substitution import Choice, draw_edits, find_choices, pick_by_length
    from robustqa.augment.synonyms import synonyms

    @cache
    def choices_in(sentence: str) -> list[Choice]:
        return find_choices(sentence, synonyms)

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


def distractors(examples: Sequence[Example]) -> Editor:
    """Put in a sentence from another passage that shares words with the question, and does not hold its answer."""
    passages = dict.fromkeys(example.context for example in examples if not example.variant_of)
    pool = {passage[start:end].strip(): None for passage in passages for start, end in sentence_places(passage)}
    content = {sentence: _content(sentence) for sentence in pool}

    @cache
    def nearest(example: Example) -> list[str]:
        golds = [answer.text.casefold() for answer in example.answers or ()]
        foreign = [text for text in pool if text not in example.context]
        harmless = [text for text in foreign if not any(gold in text.casefold() for gold in golds)]
        return _most_alike(_content(example.question), {text: content[text] for text in harmless})

    def edit(example: Example, rng: Random) -> list[Edit]:
        if not nearest(example):
            return []
        end, sentence = len(example.context), rng.choice(nearest(example))
        place = rng.choice([*(start for start, _ in sentence_places(example.context)), end])
        return [Edit(place, place, f" {sentence}" if place == end else f"{sentence} ")]

    return edit


def answer_swap(examples: Sequence[Example]) -> Editor:
    """Wherever the answer stands, put that of a like question instead: a year for a year, a name for a name."""
    pools: dict[tuple[str, str], dict[str, set[str]]] = {}
    for example in examples:
        answer = example.training_answer
        if answer and not example.variant_of and (kind := _kind(example.question, answer.text)):
            pools.setdefault(kind, {})[answer.text] = _content(example.question)

    @cache
    def nearest(example: Example) -> list[str]:
        answer, asked = example.training_answer, _content(example.question)
        kind, passage = answer and _kind(example.question, answer.text), example.context.casefold()
        if not (answer and kind) or asked & _content(answer.text):  # the question would still speak of the old answer
            return []
        fresh = {text: words for text, words in pools.get(kind, {}).items() if text.casefold() not in passage}
        # A phrase can be anything, so only its question can show that two are of a kind.
        return _most_alike(
            asked, {text: words for text, words in fresh.items() if kind[1] != "phrase" or words & asked}
        )

    def edit(example: Example, rng: Random) -> list[Edit]:
        if not nearest(example):
            return []
        ((start, end),), new = example.training_place, rng.choice(nearest(example))
        edits = [Edit(start, end, new)]
        for low, high in replace(example, answers=(Answer(example.context[start:end], start),)).occurrences:
            if all(high <= other.start or other.end <= low for other in edits):
                edits.append(Edit(low, high, new))
        return edits

    return edit


EDITORS = {"passage-synonyms": synonyms_outside, "distractors": distractors, "answer-swap": answer_swap}


def passage_variants(examples: Sequence[Example], method: str, most: int, seed: int) -> dict[Example, list[Example]]:
    """Up to `most` distinct variants of each example. New sentences and answers come from the other `examples`."""
    editor = EDITORS[method](examples)
    variants = {}
    for example in examples:
        rng = Random(f"{seed} {example.id!a}")
        found: dict[str, Example] = {}
        for _ in range(4 * most if example.training_answer else 0):
            edits = editor(example, rng)
            if not moved(*example.training_place[0], edits):  # such as by a new sentence inside it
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


def _most_alike(asked: set[str], candidates: dict[str, set[str]]) -> list[str]:
    return sorted(candidates, key=lambda text: -len(candidates[text] & asked))[:_NEAREST]


def _kind(question: str, answer: str) -> tuple[str, str] | None:
    """The question word and the answer's shape. A longer phrase fits only its own sentence, and has no kind."""
    asks = next((word for word in _words(question) if word in wordlists.QUESTION_WORDS), "")
    if re.fullmatch(r"[12]\d{3}", answer):
        return "", "year"
    if re.fullmatch(r"[\d.,]+", answer):
        return "", "number"
    if _is_name(answer.split()):
        return asks, "name"
    return (asks, "phrase") if len(answer.split()) <= 2 else None


def _is_name(words: Iterable[str]) -> bool:
    return all(word[0].isupper() or word in ("of", "the", "and", "&") for word in words)
