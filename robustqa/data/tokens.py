"""Texts as flat arrays of token ids and character offsets, cached by content."""

import hashlib
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import tokenizers

from robustqa import edits
from robustqa.data.records import without_surrogates
from robustqa.errors import UserError
from robustqa.storage import cache_dir, digest, read_arrays, write_arrays

log = logging.getLogger(__name__)

CACHE_VERSION = 1
CHUNK_CHARS = 500_000  # the tokenizer's own objects are large, so only this much text is in them at a time


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Every `arange(start, start + size)`, end to end."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


@dataclass(frozen=True)
class Tokens:
    """Many texts end to end: text i has the tokens from `bounds[i]` to `bounds[i + 1]`."""

    ids: np.ndarray
    chars: np.ndarray  # [tokens, 2], each token's half-open place in its text; empty for white space
    bounds: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.bounds)


@dataclass(frozen=True)
class Template:
    """The special tokens around a pair of texts."""

    before: list[int]
    between: list[int]
    after: list[int]
    second_type: int | None  # the second text's token type, or None if the model takes no types
    pad: int
    null_type: int | None = None  # the token type of [CLS], where it has one of its own, as in XLNet and Funnel

    @property
    def null_is_last(self) -> bool:
        """Whether [CLS], which stands for "no answer here", ends a row as in XLNet, and does not begin it."""
        return not self.before and bool(self.after)

    @property
    def size(self) -> int:
        return len(self.before) + len(self.between) + len(self.after)


class PairTokenizer:
    """A tokenizer that never truncates or pads, and that reads a "[SEP]" in a user's text as text."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        self._probe = self._backend.encode("a", "a")
        # RoBERTa's last stage trims each token's offsets by the spaces in the token, and so cuts off a letter wherever
        # the tokenizer has added that space itself. `_tidy_offsets` trims by the text instead.
        if "trim_offsets" in repr(self._backend.post_processor):
            self._backend.post_processor = None
        self._space = self._backend.token_to_id("Ġ") if "ByteLevel" in repr(self._backend.pre_tokenizer) else None

    @cached_property
    def template(self) -> Template:
        probe = self._probe
        first, second = ([i for i, text in enumerate(probe.sequence_ids) if text == side] for side in (0, 1))
        typed = "token_type_ids" in self.tokenizer.model_input_names
        template = Template(
            before=probe.ids[: first[0]],
            between=probe.ids[first[-1] + 1 : second[0]],
            after=probe.ids[second[-1] + 1 :],
            second_type=probe.type_ids[second[0]] if typed else None,
            pad=self.tokenizer.pad_token_id or 0,
        )
        null_type, usual = (
            (probe.type_ids[-1], template.second_type) if template.null_is_last else (probe.type_ids[0], 0)
        )
        return replace(template, null_type=null_type) if typed and null_type != usual else template

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        chunks = _in_chunks(texts)
        if len(chunks) > 1 and self._words_are_apart:
            return self._word_by_word(chunks)
        return _joined(map(self._tokenize_chunk, chunks))

    @cached_property
    def _words_are_apart(self) -> bool:
        """Whether a word's tokens never depend on what lies beyond the spaces around it, as in BERT's tokenizer."""
        steps = [type(step).__name__ for step in (self._backend.normalizer, self._backend.pre_tokenizer)]
        has_own_tokens = not all(token.special for token in self._backend.get_added_tokens_decoder().values())
        return steps == ["BertNormalizer", "BertPreTokenizer"] and not has_own_tokens

    def _word_by_word(self, chunks: list[Sequence[str]]) -> Tokens:
        """Most of a large text repeats a few words, so each distinct word is tokenised only once."""
        numbers: dict[str, int] = defaultdict(count().__next__)
        numbered = [np.fromiter(map(numbers.__getitem__, " ".join(texts).split(" ")), np.int32) for texts in chunks]
        known, widths = self._tokenize_words(list(numbers)), np.fromiter(map(len, numbers), np.int64) + 1
        counts = known.counts

        def spell_out(texts: Sequence[str], words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            per_text = np.array([text.count(" ") + 1 for text in texts])
            first_word, places = np.cumsum(per_text) - per_text, np.cumsum(widths[words]) - widths[words]
            places -= np.repeat(places[first_word], per_text)  # now each word's place is in its own text
            tokens = ranges(known.bounds[words], counts[words])
            chars = known.chars.take(tokens, axis=0) + np.repeat(places.astype(np.int32), counts[words])[:, None]
            return known.ids[tokens], chars, np.add.reduceat(counts[words], first_word)

        return _joined(map(spell_out, chunks, numbered))

    def _tokenize_words(self, words: list[str]) -> Tokens:
        """Each call of the tokenizer has a cost of its own, so the words go through it in lines."""
        lines = [" ".join(words[low : low + 64]) for low in range(0, len(words), 64)]
        tokens = _joined(map(self._tokenize_chunk, _in_chunks(lines)))
        line_starts, word_starts = (np.cumsum([0, *(len(text) + 1 for text in texts)]) for texts in (lines, words))
        chars = tokens.chars + np.repeat(line_starts[:-1], tokens.counts)[:, None]
        bounds = np.searchsorted(chars[:, 0], word_starts)
        chars -= np.repeat(word_starts[:-1], np.diff(bounds))[:, None]
        return Tokens(tokens.ids, chars.astype(np.int32), bounds)

    def _tokenize_chunk(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        texts = [without_surrogates(text) for text in texts]
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        counts = np.array([len(encoding) for encoding in encodings], np.int64)
        total = int(counts.sum())
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32, total)
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        chars = np.fromiter(chain.from_iterable(pairs), np.int32, 2 * total).reshape(-1, 2)
        chars = _tidy_offsets(chars, texts, counts)
        if self._space is not None:  # an added space that stands alone has the place of the letter after it
            chars[ids == self._space, 1] = chars[ids == self._space, 0]
        return ids, chars, counts

    def cached(self, texts: Sequence[str], recompute: bool = False) -> Tokens:
        content = hashlib.sha256(np.array([len(text) for text in texts], np.int64).tobytes())
        for text in texts:
            content.update(text.encode("utf-8", "surrogatepass"))
        edited = edits.running().edited.get("robustqa/data/tokens.py")
        key = digest(CACHE_VERSION, content.hexdigest(), self._digest, *([edited] if edited else []))
        path = cache_dir("tokens") / f"{key}.safetensors"
        if path.exists() and not recompute:
            try:
                return Tokens(**read_arrays(path, CACHE_VERSION)[0])
            except (UserError, TypeError, OSError):
                log.warning(f"The cache file {path} is damaged, so the features are built again.")
        tokens = self.tokenize(texts)
        try:
            write_arrays(path, CACHE_VERSION, vars(tokens))
        except OSError as error:
            log.warning(f"Features are not cached: {error}. Set ROBUSTQA_CACHE to a folder with room.")
        return tokens

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._backend.to_str().encode()).hexdigest()


def _in_chunks(texts: Sequence[str]) -> list[Sequence[str]]:
    chunk_of = np.cumsum([len(text) + 1 for text in texts]) // CHUNK_CHARS
    return [texts[low:high] for low, high in pairwise([0, *(np.flatnonzero(np.diff(chunk_of)) + 1), len(texts)])]


def _joined(parts: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Tokens:
    ids, chars, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Tokens(ids, chars, np.concatenate([[0], np.cumsum(counts)]))


def _tidy_offsets(chars: np.ndarray, texts: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """Trim white space from each token, and give it back the accents that the tokenizer stripped."""
    points = np.frombuffer("".join(f"{text}\n" for text in texts).encode("utf-32-le"), np.uint32)
    present = np.flatnonzero(np.bincount(points, minlength=1))
    blank, accent = np.zeros((2, present.max(initial=0) + 1), bool)
    blank[present] = [unicodedata.category(chr(point)) in ("Zs", "Zl", "Zp", "Cc", "Cf") for point in present]
    accent[present] = [unicodedata.category(chr(point)).startswith("M") for point in present]

    sizes = np.array([len(text) + 1 for text in texts], np.int64)
    shift = np.repeat(np.cumsum(sizes) - sizes, counts)
    start, end = chars[:, 0] + shift, chars[:, 1] + shift
    for edge, peek, table, move in ((start, 0, blank, 1), (end, -1, blank, -1), (end, 0, accent, 1)):
        moving = np.flatnonzero(table[points[edge + peek]] & (start < end))
        while len(moving):
            edge[moving] += move
            moving = moving[table[points[edge[moving] + peek]] & (start[moving] < end[moving])]
    return np.stack([start - shift, end - shift], axis=1).astype(np.int32)
