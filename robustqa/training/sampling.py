"""Which examples an epoch trains on."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from robustqa.data.records import Example

Sampler = Callable[[int], np.ndarray]  # an epoch's example numbers


def every_example(examples: Sequence[Example]) -> Sampler:
    return lambda epoch: np.arange(len(examples))


def one_variant_each(examples: Sequence[Example], seed: int) -> Sampler:
    """One wording of each question per epoch, the original among them. None returns before all have had a turn."""
    originals = {example.key: example.context for example in reversed(examples) if example.variant_of is None}
    groups: dict[Hashable, list[int]] = {}
    for index, example in enumerate(examples):
        # Other tools mark a paraphrase by reusing its original's id, but unrelated questions can share an id too.
        key = (example.dataset, example.variant_of or example.id)
        groups.setdefault((key, originals.get(key) if example.variant_of else example.context), []).append(index)
    rng = np.random.default_rng(seed)
    turns = [rng.permutation(group).tolist() if len(group) > 1 else group for group in groups.values()]
    return lambda epoch: np.array([group[epoch % len(group)] for group in turns])
