"""The files that aug.py and aug_context.py read and write, and what the user is told about them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from robustqa import storage
from robustqa.augment.corpus import corpus_lines
from robustqa.augment.methods import Settings, Variants
from robustqa.augment.questions import add_variants, describe, passage_samples, refuse_overwriting, samples
from robustqa.data.readers import find_dataset, read_datasets
from robustqa.data.records import Example
from robustqa.data.writer import write_squad
from robustqa.results.origins import remember_origin

log = logging.getLogger(__name__)
Datasets = dict[Path, list[Example]]


def read_for_variants(folder: Path, names: Sequence[str], out_dir: Path) -> Datasets:
    """Each named file with its questions. A bad `out_dir` is refused now, and not after the work."""
    sources = {find_dataset(folder, name): name for name in names}
    refuse_overwriting(sources, [out_dir / source.name for source in sources], "--out-dir")
    datasets = {source: read_datasets(folder, [name]) for source, name in sources.items()}
    out_dir.mkdir(parents=True, exist_ok=True)
    return datasets


def write_variants(
    out_dir: Path, datasets: Datasets, variants: dict[Example, list[Example]], settings: Settings, num_samples: int
) -> None:
    """Write each file again under its own name, with every question followed by its variants."""
    if settings.varies_passages:
        unit, shown = "passage", passage_samples(variants, num_samples, settings.seed)
    else:
        texts = {example.question: [variant.question for variant in found] for example, found in variants.items()}
        unit, shown = "question", samples(texts, num_samples, settings.seed)
    for sample in shown:
        log.info(sample)
    for source, examples in datasets.items():
        about = {"augmentation": asdict(settings), "source": source.name, "source_digest": storage.file_digest(source)}
        write_squad(out_dir / source.name, add_variants(examples, variants), about)
        remember_origin(out_dir / source.name)
        log.info(describe(source.name, examples, variants, unit))
    if not any(variants.values()):
        log.warning(f"{settings.method} changed no {unit}, so the files hold only the originals.")
    log.info(f"Wrote {out_dir}")


def read_for_corpus(folder: Path, names: Sequence[str], out_file: Path) -> list[Example]:
    """The named files' original questions. A bad `out_file` is refused now, and not after the work."""
    refuse_overwriting([find_dataset(folder, name) for name in names], [out_file], "--out-file")
    examples = read_datasets(folder, names)
    originals = [example for example in examples if example.variant_of is None]
    if len(originals) < len(examples):
        log.warning(f"Left out {len(examples) - len(originals):,} questions that are variants already.")
    out_file.parent.mkdir(parents=True, exist_ok=True)
    return originals


def write_corpus(out_file: Path, items: Iterable[tuple[str, Mapping[str, Sequence[str]]]]) -> None:
    """Write each text on a line, followed by the variants that its mapping has for it."""
    lines = corpus_lines(items)
    storage.write_text(out_file, "".join(f"{line}\n" for line in lines))
    remember_origin(out_file)
    log.info(f"Wrote {len(lines):,} lines to {out_file}")


def log_variants(title: str, unit: str, variants: Variants, num_samples: int, seed: int) -> None:
    for sample in samples(variants, num_samples, seed):
        log.info(sample)
    log.info(describe(title, list(variants), variants, unit))
