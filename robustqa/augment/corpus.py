"""TAPT's corpus: an item a line, each original directly followed by its variants."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import sentencex

from robustqa import outputs
from robustqa.augment.methods import Variants
from robustqa.augment.questions import describe, samples
from robustqa.data.records import Example
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import find_dataset, read_datasets
from robustqa.files.text import read_corpus
from robustqa.results.origins import remember_origin

log = logging.getLogger(__name__)


class CorpusFile:
    """A corpus that is to be made from datasets and plain `text`. A bad `out_file` is refused before the work."""

    def __init__(
        self,
        folder: str | Path,
        names: Sequence[str],
        out_file: str | Path,
        settings: ReadSettings = USUAL,
        text: str | Path | None = None,
    ) -> None:
        folder, out_file = Path(folder), Path(out_file)
        lines = read_corpus(Path(text)) if text else {}
        outputs.check([out_file], "aug_context.py", inputs=[*lines, *(find_dataset(folder, name) for name in names)])
        examples = read_datasets(folder, names, settings=settings)
        self.originals = [example for example in examples if example.variant_of is None]
        if len(self.originals) < len(examples):
            log.warning(f"Left out {len(examples) - len(self.originals):,} questions that are variants already.")
        self.by_passage, self.out_file = by_passage(self.originals), out_file
        for line in chain.from_iterable(lines.values()):  # each is a passage that nobody has asked about
            self.by_passage.setdefault(line, [])
        out_file.parent.mkdir(parents=True, exist_ok=True)

    def log_variants(self, of_sentences: Variants, of_questions: Variants, num_samples: int, seed: int) -> None:
        """Count the variants, and show some: those of sentences, or if there are none, those of questions."""
        for sample in samples(of_sentences or of_questions, num_samples, seed):
            log.info(sample)
        if of_sentences:
            log.info(describe(f"{len(self.by_passage):,} passages", list(of_sentences), of_sentences, "sentence"))
        if of_questions:
            log.info(describe("Questions", list(of_questions), of_questions, "question"))

    def write(self, items: Iterable[tuple[str, Mapping[str, Sequence[str]]]]) -> None:
        """Write each text on a line, followed by the variants that its mapping has for it."""
        lines = corpus_lines(items)
        outputs.write({self.out_file: "".join(f"{line}\n" for line in lines).encode()}, "aug_context.py")
        remember_origin(self.out_file)
        log.info(f"Wrote {len(lines):,} lines to {self.out_file}")


def one_line(text: str) -> str:
    return " ".join(text.split())


def split_sentences(passage: str) -> list[str]:
    found = (one_line(sentence) for sentence in sentencex.segment("en", passage))
    return [sentence for sentence in found if _has_words(sentence)]


def by_passage(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.context, []).append(example)
    return groups


def corpus_lines(originals: Iterable[tuple[str, Mapping[str, Sequence[str]]]]) -> list[str]:
    """Each text with the variants that its mapping has for it, without blank or repeated lines.

    TAPT holds out contiguous blocks. Keeping a family together keeps near copies of held-out text out of training.
    """
    families = [(one_line(text), variants.get(text, ())) for text, variants in originals]
    reserved = {line for line, _ in families}
    lines: dict[str, None] = {}
    for line, variants in families:
        if _has_words(line) and line not in lines:
            lines[line] = None
            lines.update({new: None for new in map(one_line, variants) if new not in reserved})
    return list(lines)


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)
