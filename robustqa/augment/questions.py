"""A dataset with each question followed by its variants, and what to tell the user about it."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from itertools import count, takewhile
from operator import eq
from random import Random
from typing import TypeVar

from robustqa.data.records import Example

T = TypeVar("T")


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
