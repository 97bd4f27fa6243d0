"""From a method's name to the variants of many texts."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from tqdm import tqdm

from robustqa.errors import UserError
from robustqa.plugins import load_plugin

Augmenter = Callable[[str, Random], str]
Variants = dict[str, list[str]]

METHODS = ("word2vec", "wordnet", "eda", "backtranslation")
PASSAGE_METHODS = ("passage-synonyms", "distractors", "answer-swap")
_DRAWS_PER_VARIANT = 20  # bounds the search when a text has few variants, or none


@dataclass(frozen=True)
class AugmentSettings:
    method: str
    num_aug: int = 10
    engine: str = "default"
    seed: int = 42
    model: str = "distilbert/distilbert-base-uncased"
    vectors: str | None = None
    languages: Sequence[str] | None = None
    translation_models: Sequence[str] | None = None

    def __post_init__(self) -> None:
        known = (*METHODS, *PASSAGE_METHODS)
        if self.method not in known and ".py:" not in self.method:
            raise UserError(f"{self.method!r} is not a method. Use {', '.join(known)} or FILE.py:NAME.")
        if self.vectors and self.method != "word2vec":
            raise UserError(f"--vectors is for word2vec, not {self.method}. Leave it out.")
        if (self.languages or self.translation_models) and self.method != "backtranslation":
            raise UserError(f"--languages and --translation-models are for backtranslation, not {self.method}.")
        if self.engine == "textaugment" and (self.translation_models or self.method not in METHODS):
            raise UserError(
                "--engine textaugment runs only the report's four methods, without local models. Leave it out."
            )

    @property
    def varies_passages(self) -> bool:
        return self.method in PASSAGE_METHODS


def make_variants(texts: Iterable[str], settings: AugmentSettings) -> Variants:
    """Up to `num_aug` new, distinct variants of each text. They depend on the text and the seed, not on other texts."""
    if settings.varies_passages:
        raise UserError(f"{settings.method} varies labelled passages, not questions. Use {', '.join(METHODS)}.")
    distinct = list(dict.fromkeys(texts))
    if settings.method == "backtranslation":
        from robustqa.augment.backtranslation import back_translate

        found = back_translate(distinct, settings.engine, settings.languages, settings.translation_models)
        return {text: new_variants(text, found[text], settings.num_aug) for text in distinct}
    augment = _augmenter(settings)
    variants = {}
    for text in tqdm(distinct, desc=settings.method, unit="text", disable=None, leave=False):
        rng = Random(f"{settings.seed} {text!a}")
        draws = (augment(text, rng) for _ in range(_DRAWS_PER_VARIANT * settings.num_aug))
        variants[text] = new_variants(text, draws, settings.num_aug)
    return variants


def new_variants(text: str, candidates: Iterable[str], most: int) -> list[str]:
    """Drop blanks, repeats and copies of `text`. A change of case, spacing or punctuation alone is a copy."""
    seen = {"", _wording(text)}

    def is_new(candidate: str) -> bool:
        if not isinstance(candidate, str):
            raise UserError(f"The augmenter returned {type(candidate).__name__} for {text!r}. It must return a string.")
        known = len(seen)
        seen.add(_wording(candidate))
        return len(seen) > known

    return list(islice(filter(is_new, candidates), most))


def _wording(text: str) -> str:
    return re.sub(r"\W+", "", text.casefold())


def _augmenter(settings: AugmentSettings) -> Augmenter:
    if settings.method not in METHODS:
        return load_plugin(settings.method)
    # nltk and gensim take seconds to import, and a pipeline needs only this module's settings to make its plan.
    from robustqa.augment import substitution
    from robustqa.augment.wordnet import load_wordnet

    load_wordnet()  # a lack of it should show before vectors are downloaded
    vectors = substitution.load_vectors(settings.model, settings.vectors) if settings.method == "word2vec" else None
    if settings.engine == "textaugment":
        from robustqa.augment import textaugment_engine as engine

        return {"eda": engine.eda, "wordnet": engine.wordnet}.get(settings.method) or engine.word2vec(vectors)
    source = substitution.synonyms if vectors is None else substitution.neighbours(vectors)
    pick = substitution.pick_by_length if settings.method == "eda" else substitution.pick_by_chance
    return substitution.substituter(source, pick)
