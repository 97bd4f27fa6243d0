"""RockNER's kinds of shift (Lin et al., 2021) for any tagged sentences: other entities, and other words around them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from robustqa import outputs
from robustqa.augment import wordlists
from robustqa.errors import UserError
from robustqa.files.readers import dataset_name
from robustqa.ner.conll import Entity, Sentence, bio, conll_text, entities, read_conll

if TYPE_CHECKING:
    from robustqa.models.hardware import Hardware
    from robustqa.models.loading import Loaded

log = logging.getLogger(__name__)

MOST_WORDS = 3  # replaced in a sentence
CANDIDATES = 50  # the language model's best guesses, from which one is drawn


class ShiftedCopies:
    """A tagged file to make harder copies of. New entities come from the file `pool`, or else from its own."""

    def __init__(self, source: str | Path, pool: str | Path | None = None, seed: int = 42) -> None:
        source, pool = Path(source), Path(pool) if pool else None
        self.name, self.seed, self.original = dataset_name(source), seed, _read_tagged(source)
        self.pool = _read_tagged(pool) if pool else self.original
        self._inputs = [source, pool] if pool else [source]

    def check(self, out_dir: str | Path, shifts: Sequence[str]) -> None:
        """Refuse now, and not after the work, if `write` would find someone's file in its way."""
        outputs.check([self._path(out_dir, shift) for shift in shifts], "shift.py", self._inputs)

    def _path(self, out_dir: str | Path, shift: str) -> Path:
        return Path(out_dir, f"{self.name}-{shift}.txt")

    def other_entities(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        return swap_entities(sentences, self.pool, self.seed)

    def other_context(self, model: str, hardware: "Hardware") -> list[Sentence]:
        from robustqa.models.loading import load_model
        from robustqa.models.sources import find_model

        masked = load_model(find_model(model), head="mlm")
        if masked.fresh:
            raise UserError(f"{model} has no trained MLM head. Name a pretrained encoder in --model.")
        if masked.tokenizer.mask_token_id is None:
            raise UserError(f"The tokenizer of {model} has no mask token. Name a pretrained encoder in --model.")
        return swap_context(self.original, masked, hardware, self.seed)

    def write(self, out_dir: str | Path, shift: str, sentences: Sequence[Sentence]) -> None:
        path, text = self._path(out_dir, shift), conll_text([item.words, item.tags or ()] for item in sentences)
        outputs.write({path: text.encode()}, "shift.py")
        changed = sum(new.words != old.words for new, old in zip(sentences, self.original, strict=True))
        log.info(f"Wrote {path}: {changed:,} of {len(sentences):,} sentences changed.")


def _read_tagged(path: Path) -> list[Sentence]:
    sentences = read_conll(path)
    if sentences[0].tags is None:
        raise UserError(f"{path} has no tags, so its entities are unknown.")
    return sentences


def swap_entities(sentences: Sequence[Sentence], pool: Sequence[Sentence], seed: int) -> list[Sentence]:
    """Replace every entity by another of its type. Each distinct name in `pool` is as likely as any other."""
    names: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for sentence in pool:
        for entity in entities(sentence.tags or ()):
            names[entity.kind].add(sentence.words[entity.start : entity.end])
    options = {kind: sorted(found) for kind, found in names.items()}

    def swap(sentence: Sentence) -> Sentence:
        rng = Random(f"{seed} {sentence.id}")
        words: list[str] = []
        swapped, done = [], 0
        for entity in entities(sentence.tags or ()):
            if entity.kind not in options:
                raise UserError(f"The pool has no entity of the type {entity.kind}, only of {', '.join(options)}.")
            old = sentence.words[entity.start : entity.end]
            drawn = rng.sample(options[entity.kind], min(2, len(options[entity.kind])))
            new = next((name for name in drawn if name != old), old)
            words += sentence.words[done : entity.start]
            swapped.append(Entity(entity.kind, len(words), len(words) + len(new)))
            words += new
            done = entity.end
        words += sentence.words[done:]
        return replace(sentence, words=tuple(words), tags=bio(swapped, len(words)))

    return [swap(sentence) for sentence in sentences]


def _is_content_word(word: str) -> bool:
    return word.isalpha() and word.islower() and len(word) > 2 and word not in wordlists.FUNCTION_WORDS


def swap_context(sentences: Sequence[Sentence], masked: "Loaded", hardware: "Hardware", seed: int) -> list[Sentence]:
    """Mask a few lower-case content words outside the entities, and put in other such words that the model expects."""
    import torch

    from robustqa.data.batches import cut_into_pieces
    from robustqa.models.forward import apply_head, encode
    from robustqa.models.loading import whole_words, within_positions
    from robustqa.ner.tagger import make_rows
    from robustqa.progress import progress_bar

    tokenizer, model = masked.tokenizer, hardware.prepare(masked.model)
    vocabulary = {word: row for word, row in whole_words(tokenizer).items() if _is_content_word(word)}
    if len(vocabulary) < 2:
        raise UserError("The model's vocabulary has no whole lower-case words to put in. Name another --model.")
    spellings, columns = list(vocabulary), torch.tensor(list(vocabulary.values()), device=hardware.device)
    words = [word for sentence in sentences for word in sentence.words]
    chosen, first = np.zeros(len(words), bool), 0
    for sentence in sentences:
        tags = sentence.tags or ()
        free = [at for at, word in enumerate(sentence.words) if tags[at] == "O" and _is_content_word(word)]
        chosen[[first + at for at in Random(f"{seed} {sentence.id}").sample(free, min(MOST_WORDS, len(free)))]] = True
        first += len(sentence.words)

    rows = make_rows(
        _rewritten(sentences, ["a" if hidden else word for word, hidden in zip(words, chosen, strict=True)]),
        tokenizer,
        within_positions(model, 384),
    )
    with progress_bar("Masking", len(rows.ids), "sentence") as bar, torch.inference_mode(), hardware.autocast():
        for piece in cut_into_pieces(np.arange(len(rows.ids)), rows.lengths, hardware.piece_tokens, False):
            batch, (numbers, row) = rows.batch(piece), rows.words_of(piece)
            numbers, row = numbers[chosen[numbers]], row[chosen[numbers]]
            batch.inputs["input_ids"][row, rows.position[numbers]] = tokenizer.mask_token_id  # in place of the "a"
            states = encode(model, batch.to(hardware.device))[row, rows.position[numbers]]
            scores = apply_head(model, states[None]).logits[0][:, columns]
            for number, best in zip(numbers, scores.topk(min(CANDIDATES, len(columns))).indices.tolist(), strict=True):
                others = [spellings[column] for column in best if spellings[column] != words[number]]
                words[number] = Random(f"{seed} word {number}").choice(others)
            bar.update(len(piece))
    return _rewritten(sentences, words)


def _rewritten(sentences: Sequence[Sentence], words: Sequence[str]) -> list[Sentence]:
    remaining = iter(words)
    return [replace(sentence, words=tuple(next(remaining) for _ in sentence.words)) for sentence in sentences]
