"""The default engine: replace some words by WordNet's synonyms or by near vectors, and leave all else alone.

A change is a span of the original, so that an answer's offset can be carried through it.
"""

import gzip
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from random import Random
from typing import Any

import lemminflect
from nltk.corpus.reader.wordnet import Synset
from textblob.en import spelling

from robustqa.augment import wordlists
from robustqa.augment.grammar import KINDS, Slot, Use, find_slots, inflect, lemmas, tokenize
from robustqa.augment.wordnet import load_wordnet
from robustqa.errors import UserError, first_line

Source = Callable[[Use], Sequence[str]]
Choice = tuple[Slot, list[str]]
Picker = Callable[[list[Choice], str, Random], list[Choice]]

_MOST_WORDS = 4  # each replacement drifts a little from the meaning
_ARTICLE = re.compile(r"(?<![\w'’-])(an?)\s+$", re.IGNORECASE)
_POSSESSIVE = re.compile(r"['’]s\b|(?<=s)['’](?= \w)")
_VOWEL_SOUND = re.compile(r"hour|honest|hono|heir|(?!eu|ewe|onc?e\b|u[bkrst][aeiou]|uni(?![mn]|de)|unan)[aeiou]")
_NEIGHBOURS = 500  # most are inflections, opposites or merely on the same topic
_VOCABULARY = 200_000  # files list the commonest words first, and the rest would cost gigabytes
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


@dataclass(frozen=True, slots=True, order=True)
class Edit:
    """Put `replacement` in the place of `text[start:end]`."""

    start: int
    end: int
    replacement: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """The edits may come in any order, and must not overlap."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    return text


def moved(start: int, end: int, edits: Iterable[Edit]) -> tuple[int, int] | None:
    """Where [start, end) is after the edits. None if one touches it, other than by replacing exactly that span."""
    shift, size = 0, end - start
    for edit in edits:
        if edit.end <= start:
            shift += len(edit.replacement) - (edit.end - edit.start)
        elif (edit.start, edit.end) == (start, end) and edit.replacement:
            size = len(edit.replacement)
        elif edit.start < end:
            return None
    return start + shift, start + shift + size


def replace_word(text: str, start: int, end: int, word: str, plural: bool = False) -> list[Edit]:
    """The edits that put `word` at [start, end) in the old word's case, with "a", "an" and "'s" made to agree."""
    edits = [Edit(start, end, word[0].upper() + word[1:] if text[start].isupper() else word)]
    if article := _ARTICLE.search(text, 0, start):
        agreeing = article[1][0] + ("n" if _VOWEL_SOUND.match(word) else "")
        if agreeing != article[1]:
            edits.insert(0, Edit(*article.span(1), agreeing))
    if plural and (possessive := _POSSESSIVE.match(text, end)):
        agreeing = possessive[0][0] + ("" if word.endswith("s") else "s")
        if agreeing != possessive[0]:
            edits.append(Edit(*possessive.span(), agreeing))
    return edits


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


@cache
def synonyms(use: Use) -> tuple[str, ...]:
    """Words that WordNet puts in, or close to, the word's everyday sense."""
    if use.lemma in wordlists.USAGE[use.pos]:
        near = _around(_around(_around(load_wordnet().synsets(use.lemma, use.pos))))
        return acceptable(use, _names(near))
    return acceptable(use, _names(_main_sense(use.lemma, use.pos)))


def neighbours(vectors: Any) -> Callable[[Use], tuple[str, ...]]:
    """Nearness alone would turn "large" into "small" and "dog" into "cat", so WordNet has a veto."""

    @cache
    def near(use: Use) -> tuple[str, ...]:
        # Forms lean to different senses: "text" lies near "font", and "texts" near "passages".
        asked = {use.lemma}.union(*lemminflect.getAllInflections(use.lemma, KINDS[use.pos]).values())
        words = {
            word
            for form in asked
            if form in vectors
            for word, _ in vectors.most_similar(form, topn=_NEIGHBOURS, restrict_vocab=_VOCABULARY)
        }
        return acceptable(use, words.union(*(forms for word in words for forms in lemmas(word).values())))

    return near


def acceptable(use: Use, candidates: Iterable[str]) -> tuple[str, ...]:
    """The candidates, sorted, that can stand for the word without a change of meaning or grammar."""
    if use.lemma in wordlists.USAGE[use.pos]:
        fitting = set(wordlists.USAGE[use.pos][use.lemma])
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


def load_vectors(model: str, vectors: str | None) -> Any:
    """A word2vec-format file, one of gensim's downloads, or else the model's input embeddings, as KeyedVectors."""
    from gensim.models import KeyedVectors  # here, since it takes a second to import and only word2vec needs it

    if vectors is None:
        from robustqa.models.loading import input_embeddings

        words, matrix = input_embeddings(model)
        keyed = KeyedVectors(matrix.shape[1])
        keyed.add_vectors(words, matrix)
        return keyed
    path = Path(vectors).expanduser()
    return _read(path) if path.exists() or path.suffix or len(path.parts) > 1 else _download(vectors)


def _read(path: Path) -> Any:
    from gensim.models import KeyedVectors

    if not path.is_file():
        raise UserError(f"{path} is not a file. Give --vectors a word2vec-format file or a gensim name.")
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            header, row = file.readline(100_000).split(), file.readline(100_000).split()
        has_header = len(header) == 2 and all(field.isdigit() for field in header)  # GloVe's files have none
        binary = has_header and not (len(row) == int(header[1]) + 1 and row[-1].isascii())
        keyed = KeyedVectors.load_word2vec_format(
            str(path.resolve()), binary=binary, no_header=not has_header, limit=_VOCABULARY, unicode_errors="replace"
        )
        if not keyed.vectors.size:
            raise ValueError("it holds no vectors")
    except (ValueError, EOFError, TypeError, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is not in word2vec's text or binary format ({first_line(error)}). "
            "Save it with gensim's save_word2vec_format, or leave out --vectors."
        ) from error
    return keyed


def _download(name: str) -> Any:
    from gensim import downloader, models

    try:
        keyed = downloader.load(name)
    except Exception as error:  # gensim raises a bare Exception for a bad checksum
        raise UserError(
            f"{name} is not a file, and gensim could not fetch it ({first_line(error)}). "
            "Check the name and the network, or leave out --vectors to use the model's own embeddings."
        ) from error
    if not isinstance(keyed, models.KeyedVectors):
        raise UserError(f"gensim's {name} is not a set of word vectors. Try glove-wiki-gigaword-100.")
    return keyed
