"""The report's engine: textaugment's own code, faults included, made repeatable and freed of its downloads.

The library reaches for nltk's data and the global generators by module-level names. For the length of a call, those
names point at our WordNet, textblob's tagger and the caller's generator.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from random import Random
from types import ModuleType, SimpleNamespace

import gensim
import googletrans
import numpy as np
import textaugment
from textblob.en import parser

from robustqa.augment.translators import Leg, Route, pivots, with_retries
from robustqa.augment.wordlists import FUNCTION_WORDS
from robustqa.augment.wordnet import load_wordnet
from robustqa.errors import UserError

_NLTK = SimpleNamespace(download=lambda name: True, pos_tag=parser.find_tags)


@contextmanager
def _with_names(module: ModuleType, **names: object) -> Iterator[None]:
    """Give some of a module's global names other values until the block ends."""
    before = dict(vars(module))
    vars(module).update(names)
    try:
        yield
    finally:
        for name in names:
            delattr(module, name)
        vars(module).update(before)


def eda(text: str, rng: Random) -> str:
    if not text.strip():
        return text
    words = rng.randint(1, max(1, round(0.3 * len(text.split()))))
    with _with_names(textaugment.eda, nltk=_NLTK, wordnet=load_wordnet(), random=Random()):
        augmenter = textaugment.EDA(stop_words=FUNCTION_WORDS, random_state=rng.getrandbits(32))
        return augmenter.synonym_replacement(text, n=words)


def wordnet(text: str, rng: Random) -> str:
    # It picks synonyms by their order in a set, which changes with PYTHONHASHSEED. A dict keeps WordNet's order.
    with _with_names(textaugment.wordnet, nltk=_NLTK, wordnet=load_wordnet(), np=_numpy(rng), set=dict.fromkeys):
        return textaugment.Wordnet(v=True, n=True, p=_rate(rng)).augment(text)


def word2vec(vectors: gensim.models.KeyedVectors) -> Callable[[str, Random], str]:
    model = gensim.models.Word2Vec()  # the library takes only a whole model, though it reads only the vectors
    model.wv = vectors

    def augment(text: str, rng: Random) -> str:
        with _with_names(textaugment.word2vec, np=_numpy(rng), random=rng):
            try:
                return textaugment.Word2vec(model=model, p=_rate(rng)).augment(text)
            except (ValueError, IndexError):  # it weights neighbours by similarity, and a word may have none above 0
                return text

    return augment


def translation_routes(languages: Sequence[str] | None, attempts: int) -> list[Route]:
    """The library goes out and back in one call, so each route has one leg."""
    codes = pivots(languages)
    if unknown := [code for code in codes if code not in textaugment.LANGUAGES]:
        raise UserError(f"textaugment does not know the language {unknown[0]!r}. Choose other --languages.")
    legs = ((code, partial(with_retries, partial(_translate, code), attempts)) for code in codes)
    return [[Leg(f"textaugment through {code}", ("textaugment", code), translate)] for code, translate in legs]


def _translate(pivot: str, texts: list[str]) -> list[str | BaseException]:
    results: list[str | BaseException] = []
    # Left as it is, a throttled second half would give the foreign text as the English one.
    with _with_names(textaugment.translate, Translator=partial(googletrans.Translator, raise_exception=True)):
        for text in texts:
            try:
                results.append(textaugment.Translate(src="en", to=pivot).augment(text))
            except Exception as error:  # googletrans raises a bare Exception
                results.append(error)
    return results


def _rate(rng: Random) -> float:
    return rng.uniform(0.1, 0.9)


def _numpy(rng: Random) -> SimpleNamespace:
    return SimpleNamespace(array=np.array, random=np.random.RandomState(rng.getrandbits(32)))
