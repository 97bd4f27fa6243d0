"""The files of aug.py and aug_context.py, in which each original is followed by its variants."""

import logging
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import asdict, replace
from itertools import chain, count, takewhile
from operator import eq
from pathlib import Path
from random import Random
from typing import TypeVar

import sentencex

from robustqa import outputs
from robustqa.augment.methods import AugmentSettings, Variants
from robustqa.data.records import Example
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import dataset_name, find_dataset, read_datasets
from robustqa.files.text import read_corpus
from robustqa.files.writer import write_squad
from robustqa.outputs import remember_origin
from robustqa.storage import file_digest

log = logging.getLogger(__name__)
T = TypeVar("T")


class VariantFiles:
    """Datasets that are to be written again with variants. A bad `out_dir` is refused now, and not after the work."""

    def __init__(
        self, folder: str | Path, names: Sequence[str], out_dir: str | Path, settings: ReadSettings = USUAL
    ) -> None:
        folder, out_dir = Path(folder), Path(out_dir)
        sources = {find_dataset(folder, name): name for name in names}
        # A dataset that Hugging Face saved is a folder, whose files all have one name.
        self.targets = {
            source: out_dir / (dataset_name(source) if source.suffix == ".arrow" else source.name) for source in sources
        }
        # `race` and `race.json` are one dataset, so writing either would hide the other as surely as replacing it.
        ours = set(map(dataset_name, self.targets.values()))
        namesakes = [path for path in out_dir.glob("[!.]*") if dataset_name(path) in ours]
        outputs.check([*self.targets.values(), *namesakes], "aug.py", inputs=list(sources))
        self.datasets = {source: read_datasets(folder, [name], settings=settings) for source, name in sources.items()}
        self.out_dir = out_dir
        out_dir.mkdir(parents=True, exist_ok=True)

    def write(self, variants: dict[Example, list[Example]], settings: AugmentSettings, num_samples: int) -> None:
        """Write each file under its own name, with every question followed by its variants."""
        unit = "passage" if settings.varies_passages else "question"
        for old in _sample(variants, num_samples, settings.seed):
            if settings.varies_passages:
                log.info(_where_they_part(old, variants[old][0]))
            else:
                log.info("\n  -> ".join(example.question for example in [old, *variants[old][:3]]))
        with outputs.replacing(self.targets.values(), "aug.py") as drafts:
            for source, examples in self.datasets.items():
                about = {"augmentation": asdict(settings), "source": source.name, "source_digest": file_digest(source)}
                write_squad(drafts[self.targets[source]], add_variants(examples, variants), about)
        for source, examples in self.datasets.items():
            remember_origin(self.targets[source])
            log.info(describe(source.name, examples, variants, unit))
        if not any(variants.values()):
            log.warning(f"{settings.method} changed no {unit}, so the files hold only the originals.")
        log.info(f"Wrote {self.out_dir}")


def add_variants(examples: Sequence[Example], variants: Mapping[Example, Sequence[Example]]) -> list[Example]:
    """Every id is unique. In a file that was augmented before, variants join their old family."""
    taken = {example.id for example in examples}

    def fresh(stem: str) -> str:
        name = next(name for number in count(1) if (name := f"{stem}{number}") not in taken)
        taken.add(name)
        return name

    asked = {(example.context, example.question) for example in examples}
    seen: set[str] = set()
    added: set[tuple[str, str, str]] = set()  # two members of a family can lead to the same variant
    augmented = []
    for example in examples:
        original = replace(example, id=fresh(f"{example.id}-dup")) if example.id in seen else example
        seen.add(example.id)
        augmented.append(original)
        family = original.variant_of or original.id
        for variant in variants[example]:
            texts = variant.context, variant.question
            if texts not in asked and (family, *texts) not in added:
                added.add((family, *texts))
                augmented.append(replace(variant, id=fresh(f"{family}-aug"), variant_of=family))
    return augmented


def describe(name: str, texts: Sequence[T], variants: Mapping[T, Sized], unit: str) -> str:
    counts = [len(variants[text]) for text in texts]
    total = max(len(counts), 1)
    return (
        f"{name}: {len(counts):,} {unit}s + {sum(counts):,} variants; "
        f"{sum(counts) / total:.1f} distinct new {unit}s per original; {sum(map(bool, counts)) / total:.0%} changed"
    )


def _sample(variants: Mapping[T, Sized], number: int, seed: int) -> list[T]:
    """Some of the originals that changed."""
    changed = [original for original, found in variants.items() if found]
    return Random(seed).sample(changed, min(number, len(changed)))


def _where_they_part(old: Example, new: Example) -> str:
    """The question above its two passages, from shortly before their first difference."""
    start = max(sum(takewhile(bool, map(eq, old.context, new.context))) - 40, 0)
    before, after = (one_line(example.context[start : start + 110]) for example in (old, new))
    return f"{old.question}\n     {before}\n  -> {after}"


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
        self.by_passage: dict[str, list[Example]] = {}
        for example in self.originals:
            self.by_passage.setdefault(example.context, []).append(example)
        for line in chain.from_iterable(lines.values()):  # each is a passage that nobody has asked about
            self.by_passage.setdefault(line, [])
        self.out_file = out_file
        out_file.parent.mkdir(parents=True, exist_ok=True)

    def log_variants(self, of_sentences: Variants, of_questions: Variants, num_samples: int, seed: int) -> None:
        """Count the variants, and show some: those of sentences, or if there are none, those of questions."""
        shown = of_sentences or of_questions
        for text in _sample(shown, num_samples, seed):
            log.info("\n  -> ".join([text, *shown[text][:3]]))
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
    """Each sentence that has a word, with its white space evened out, so it may differ from the passage's text."""
    found = (one_line(sentence) for sentence in sentencex.segment("en", passage))
    return [sentence for sentence in found if _has_words(sentence)]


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
