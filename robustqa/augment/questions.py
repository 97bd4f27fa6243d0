"""The files of aug.py, in which each question is followed by its variants, and what to tell the user about them."""

import logging
from collections.abc import Mapping, Sequence, Sized
from dataclasses import asdict, replace
from itertools import count, takewhile
from operator import eq
from pathlib import Path
from random import Random
from typing import TypeVar

from robustqa import outputs
from robustqa.augment.methods import AugmentSettings
from robustqa.data.records import Example
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import dataset_name, find_dataset, read_datasets
from robustqa.files.writer import write_squad
from robustqa.results.origins import remember_origin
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


def passage_samples(variants: Mapping[Example, Sequence[Example]], number: int, seed: int) -> list[str]:
    """Some questions, each above its passage and that of its first variant, from shortly before they part."""
    changed = [(example, found[0]) for example, found in variants.items() if found]
    shown = []
    for old, new in Random(seed).sample(changed, min(number, len(changed))):
        start = max(sum(takewhile(bool, map(eq, old.context, new.context))) - 40, 0)
        before, after = (" ".join(example.context[start : start + 110].split()) for example in (old, new))
        shown.append(f"{old.question}\n     {before}\n  -> {after}")
    return shown


def samples(variants: Mapping[str, Sequence[str]], number: int, seed: int) -> list[str]:
    """Some of the texts that changed, each above its first variants."""
    changed = [text for text, found in variants.items() if found]
    chosen = Random(seed).sample(changed, min(number, len(changed)))
    return ["\n  -> ".join([text, *variants[text][:3]]) for text in chosen]
