"""Replacements from the nearest word vectors, through gensim."""

import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path

import lemminflect
from gensim.models import KeyedVectors

from robustqa.augment.slots import KINDS, Use
from robustqa.augment.synonyms import acceptable
from robustqa.augment.tagging import lemmas
from robustqa.errors import UserError, first_line

_NEIGHBOURS = 500  # most are inflections, opposites or merely on the same topic
_VOCABULARY = 200_000  # files list the commonest words first, and the rest would cost gigabytes


def load_vectors(model: str, vectors: str | None) -> KeyedVectors:
    """A word2vec-format file, one of gensim's downloads, or else the model's input embeddings."""
    if vectors is None:
        from robustqa.models.loading import input_embeddings

        words, matrix = input_embeddings(model)
        keyed = KeyedVectors(matrix.shape[1])
        keyed.add_vectors(words, matrix)
        return keyed
    path = Path(vectors).expanduser()
    if path.exists() or path.suffix or len(path.parts) > 1:
        return _read(path)
    return _download(vectors)


def _read(path: Path) -> KeyedVectors:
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


def _download(name: str) -> KeyedVectors:
    import gensim.downloader

    try:
        keyed = gensim.downloader.load(name)
    except Exception as error:  # gensim raises a bare Exception for a bad checksum
        raise UserError(
            f"{name} is not a file, and gensim could not fetch it ({first_line(error)}). "
            "Check the name and the network, or leave out --vectors to use the model's own embeddings."
        ) from error
    if not isinstance(keyed, KeyedVectors):
        raise UserError(f"gensim's {name} is not a set of word vectors. Try glove-wiki-gigaword-100.")
    return keyed


def neighbours(vectors: KeyedVectors) -> Callable[[Use], tuple[str, ...]]:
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
