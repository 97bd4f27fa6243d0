"""The files that aug.py and aug_context.py read and write, and what the user is told about them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path

from robustqa import outputs
from robustqa.augment.corpus import by_passage, corpus_lines
from robustqa.augment.methods import AugmentSettings, Variants
from robustqa.augment.questions import add_variants, describe, passage_samples, samples
from robustqa.data._documents import read_corpus
from robustqa.data._settings import USUAL, ReadSettings
from robustqa.data.readers import dataset_name, find_dataset, read_datasets
from robustqa.data.records import Example
from robustqa.data.writer import write_squad
from robustqa.results.origins import remember_origin
from robustqa.storage import file_digest

log = logging.getLogger(__name__)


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
        outputs.check(self.targets.values(), "aug.py", inputs=list(sources))
        self.datasets = {source: read_datasets(folder, [name], settings=settings) for source, name in sources.items()}
        self.out_dir = out_dir
        out_dir.mkdir(parents=True, exist_ok=True)

    def write(self, variants: dict[Example, list[Example]], settings: AugmentSettings, num_samples: int) -> None:
        """Write each file under its own name, with every question followed by its variants."""
        if settings.varies_passages:
            unit, shown = "passage", passage_samples(variants, num_samples, settings.seed)
        else:
            texts = {example.question: [variant.question for variant in found] for example, found in variants.items()}
            unit, shown = "question", samples(texts, num_samples, settings.seed)
        for sample in shown:
            log.info(sample)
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
