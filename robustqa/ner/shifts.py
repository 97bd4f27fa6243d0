"""RockNER's kinds of shift (Lin et al., 2021) for any tagged sentences: other entities, and other words around them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

import numpy as np

from robustqa import outputs
from robustqa.augment import wordlists
from robustqa.errors import UserError
from robustqa.ner.conll import Entity, Sentence, bio, conll_text, entities, read_conll
from robustqa.terminal import progress_bar

if TYPE_CHECKING:
    from robustqa.models.hardware import Hardware

log = logging.getLogger(__name__)

MOST_WORDS = 3  # replaced in a sentence
CANDIDATES = 50  # the language model's best guesses, from which one is drawn


class ShiftedCopies:
    """A tagged file to make harder copies of. New entities come from the file `pool`, or else from its own."""

    def __init__(self, source: str | Path, pool: str | Path | None = None, seed: int = 42) -> None:
        self.inputs, self.seed = [Path(path) for path in (source, pool) if path], seed
        files = [read_conll(path) for path in self.inputs]
        if untagged := [sentences[0].dataset for sentences in files if sentences[0].tags is None]:
            raise UserError(f"{untagged[0]} has no tags, so its entities are unknown.")
        self.original, self.pool = files[0], files[-1]

    def check(self, out_dir: str | Path, shifts: Sequence[str]) -> None:
        """Refuse now, and not after the work, if `write` would find someone's file in its way."""
        outputs.check([self._path(out_dir, shift) for shift in shifts], "shift.py", self.inputs)

    def _path(self, out_dir: str | Path, shift: str) -> Path:
        return Path(out_dir, f"{self.original[0].dataset}-{shift}.txt")

    def write(self, out_dir: str | Path, shift: str, sentences: Sequence[Sentence]) -> None:
        path, text = self._path(out_dir, shift), conll_text([item.words, item.tags or ()] for item in sentences)
        outputs.write({path: text.encode()}, "shift.py")
        changed = sum(new.words != old.words for new, old in zip(sentences, self.original, strict=True))
        log.info(f"Wrote {path}: {changed:,} of {len(sentences):,} sentences changed.")

    def other_entities(self, sentences: Sequence[Sentence]) -> list[Sentence]:
        """Replace every entity by another of its type. Each distinct name in the pool is as likely as any other."""
        names = defaultdict(set)
        for sentence in self.pool:
            for entity in entities(sentence.tags or ()):
                names[entity.kind].add(sentence.words[entity.start : entity.end])
        options = {kind: sorted(found) for kind, found in names.items()}
        return [_swapped(sentence, options, Random(f"{self.seed} {sentence.id}")) for sentence in sentences]

    def other_context(self, model_name: str, hardware: "Hardware") -> list[Sentence]:
        """Mask a few content words outside the entities, and put in other such words that the model expects."""
        import torch  # only this shift needs it, and a mistake in the flags should not wait for it

        from robustqa.data.batches import cut_into_pieces
        from robustqa.models.forward import apply_head, encode
        from robustqa.models.loading import load_model, whole_words, within_positions
        from robustqa.models.sources import find_model
        from robustqa.ner.tagger import make_rows

        masked = load_model(find_model(model_name), head="mlm")
        tokenizer, model = masked.tokenizer, hardware.prepare(masked.model)
        vocabulary = {word: row for word, row in whole_words(tokenizer).items() if _is_content_word(word)}
        if masked.fresh or tokenizer.mask_token_id is None or len(vocabulary) < 2:
            raise UserError(
                f"{model_name} has no trained MLM head, no mask token or no whole lower-case words to put in. "
                "Name a pretrained encoder in --model."
            )
        spellings, columns = list(vocabulary), torch.tensor(list(vocabulary.values()), device=hardware.device)
        words = [word for sentence in self.original for word in sentence.words]
        chosen = np.concatenate([_to_mask(item, Random(f"{self.seed} {item.id}")) for item in self.original])
        hidden = self._rewritten("a" if is_chosen else word for word, is_chosen in zip(words, chosen, strict=True))
        rows = make_rows(hidden, tokenizer, within_positions(model, 384))
        with progress_bar("Masking", len(rows.ids), "sentence") as bar, torch.inference_mode(), hardware.autocast():
            for piece in cut_into_pieces(np.arange(len(rows.ids)), rows.lengths, hardware.piece_tokens, False):
                batch, (numbers, row) = rows.batch(piece), rows.words_of(piece)
                numbers, row = numbers[chosen[numbers]], row[chosen[numbers]]
                batch.inputs["input_ids"][row, rows.position[numbers]] = tokenizer.mask_token_id  # in place of the "a"
                states = encode(model, batch.to(hardware.device))[row, rows.position[numbers]]
                scores = apply_head(model, states[None]).logits[0][:, columns]
                guesses = scores.topk(min(CANDIDATES, len(columns))).indices.tolist()
                for number, best in zip(numbers, guesses, strict=True):
                    others = [spellings[column] for column in best if spellings[column] != words[number]]
                    words[number] = Random(f"{self.seed} word {number}").choice(others)
                bar.update(len(piece))
        return self._rewritten(iter(words))

    def _rewritten(self, words: Iterator[str]) -> list[Sentence]:
        return [replace(sentence, words=tuple(next(words) for _ in sentence.words)) for sentence in self.original]


def _swapped(sentence: Sentence, options: dict[str, list[tuple[str, ...]]], rng: Random) -> Sentence:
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


def _to_mask(sentence: Sentence, rng: Random) -> np.ndarray:
    """For each word, whether it is to be replaced."""
    free = [at for at, tag in enumerate(sentence.tags or ()) if tag == "O" and _is_content_word(sentence.words[at])]
    return np.isin(np.arange(len(sentence.words)), rng.sample(free, min(MOST_WORDS, len(free))))


def _is_content_word(word: str) -> bool:
    return word.isalpha() and word.islower() and len(word) > 2 and word not in wordlists.FUNCTION_WORDS
