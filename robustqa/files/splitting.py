"""Split questions by passage, so that no score rests on a passage that the model was trained on.

Some datasets fill a few templates with names. A model gains on the questions of a template that it was trained on, by
learning it by heart. So the folds of a cross-validation also keep the questions of one wording together.
"""

import logging
import math
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from robustqa import storage
from robustqa.data.layout import TARGET_SPLITS
from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import dataset_name, first_part, one_per_id, read_file
from robustqa.files.writer import staged, write_squad

log = logging.getLogger(__name__)

_FEWEST_QUESTIONS, _FEWEST_PASSAGES = 50, 10  # in a dev set that is to tell two models apart
_WORD = re.compile(r"\w+")
_WORD_INSIDE_A_SENTENCE = re.compile(r"(?<=[\w,] )\w+")


def split_file(
    path: str | Path,
    folder: str | Path,
    name: str | None,
    shares: Sequence[float],
    seed: int,
    settings: ReadSettings = USUAL,
) -> str:
    """Write a user's file as train, dev and test under `folder`, and give the dataset's name."""
    path = first_part(Path(path))
    name = dataset_name(path) if name is None else name
    if not re.fullmatch(r"\w([\w .()-]*[\w)])?", name) or dataset_name(Path(name)) != name:
        raise UserError(f"{name!r} cannot name a dataset. Give a --name of letters, digits, `-` and `_`.")
    if not 0 < sum(shares) < math.inf:
        raise UserError("--shares leaves nothing to write. Give the sizes of train, dev and test, such as 60 20 20.")
    examples = [replace(item, dataset=name) for item in one_per_id(path, read_file(path, settings, alone=True))]

    # A passage without labels can neither teach nor choose a model, but it can still be answered.
    groups = by_passage(examples)
    labelled = [group for group in groups if any(example.answers is not None for example in group)]
    unlabelled = [example for group in groups if all(item.answers is None for item in group) for example in group]
    needed = sum(share > 0 for share in shares)
    if len(labelled) < needed:
        raise UserError(
            f"{path} has labelled questions on {len(labelled)} passage(s), and a split by passage needs {needed}. "
            "Add passages with answers, cut a long one into parts, or use train.py --folds, which needs no dev set."
        )
    parts = deal(labelled, shares, seed)
    parts[-1] += unlabelled
    dev, passages = parts[1], len(by_passage(parts[1]))
    if dev and (len(dev) < _FEWEST_QUESTIONS or passages < _FEWEST_PASSAGES):
        log.info(
            f"Dev has only {len(dev):,} question(s) on {passages:,} passage(s), which is too few to judge a model by. "
            "train.py --do-train --folds 5 cross-validates on the training questions instead, and needs no dev set."
        )

    about = {"split_from": path.name, "source_digest": storage.file_digest(path), "seed": seed, "shares": list(shares)}
    with staged(Path(folder)) as scratch:
        for split, part in zip(TARGET_SPLITS, parts, strict=True):
            if part:
                write_squad(scratch / split / f"{name}.json", part, about)
    return name


def by_passage(examples: Sequence[Example]) -> list[list[Example]]:
    """Passages that differ only in case or spacing count as one, and a paraphrase stays with its original."""
    keys = {context: "".join(context.casefold().split()) for context in {example.context for example in examples}}
    contexts = {example.id: example.context for example in examples}
    groups = defaultdict(list)
    for example in examples:
        groups[keys[contexts.get(example.variant_of or "", example.context)]].append(example)
    return list(groups.values())


def into_folds(examples: Sequence[Example], count: int, seed: int) -> list[list[Example]]:
    """Parts of about equal size, each with its share of every dataset. A passage is never split, nor is a wording."""
    datasets = defaultdict(list)
    for group in by_passage(examples):
        datasets[group[0].dataset].append(group)
    folds: list[list[Example]] = [[] for _ in range(count)]
    for name, passages in datasets.items():
        groups = _joined_by_wording(passages)
        is_lopsided = len(groups) < count or 2 * max(map(len, groups)) > sum(map(len, groups))
        if is_lopsided and len(groups) < len(passages):
            log.info(f"Most passages of {name} share a question's wording, so its folds keep only the passages whole.")
            groups = passages
        parts = sorted(deal(groups, [1] * count, seed), key=len, reverse=True)
        for fold, part in zip(sorted(folds, key=len), parts, strict=True):  # the smallest fold gets the largest part
            fold += part
    return folds


def _joined_by_wording(passages: Sequence[list[Example]]) -> list[list[Example]]:
    from scipy.cluster.hierarchy import DisjointSet  # here, as it is slow to import

    linked, first_with = DisjointSet(range(len(passages))), dict[str, int]()
    for number, group in enumerate(passages):
        for example in (example for example in group if example.variant_of is None):
            linked.merge(number, first_with.setdefault(wording(example), number))
    return [[item for number in sorted(numbers) for item in passages[number]] for numbers in linked.subsets()]


def wording(example: Example) -> str:
    """The question in lower case, without its punctuation, its numbers and the names that its passage has too."""
    passage, known, names = _words_of(example.context)
    typed = _WORD.findall(example.question)
    words = [word.casefold() for word in typed]
    found = [
        at
        for at, word in enumerate(words)
        if word in names or re.search(r"\d", word) or (at and word in known and typed[at][0].isupper())
    ]
    dropped = set(found)
    for first, last in pairwise(found):  # a name may have small words inside it, as "Port of Tavira" does
        if " ".join(words[first : last + 1]) in passage:
            dropped.update(range(first, last))
    return " ".join(word for at, word in enumerate(words) if at not in dropped)


@lru_cache(maxsize=16)
def _words_of(context: str) -> tuple[str, set[str], set[str]]:
    """A passage's words as one text and as a set, and those that it writes only with a capital."""
    words = _WORD.findall(context)
    capitalised = {word.casefold() for word in _WORD_INSIDE_A_SENTENCE.findall(context) if word[0].isupper()}
    return " ".join(words).casefold(), {word.casefold() for word in words}, capitalised - set(words)


def deal(groups: Sequence[list[Example]], shares: Sequence[float], seed: int) -> list[list[Example]]:
    """Hand out whole groups in a seeded order, each to the part that is furthest below its share of the questions."""
    parts: list[list[Example]] = [[] for _ in shares]
    wanted = [index for index, share in enumerate(shares) if share > 0]
    for group in random.Random(seed).sample(groups, len(groups)):
        parts[min(wanted, key=lambda index: len(parts[index]) / shares[index])] += group
    return parts
