"""Which examples an epoch trains on."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import ceil

import numpy as np

from robustqa.data.layout import COURSE_INDOMAIN, COURSE_TARGETS
from robustqa.data.records import Example, dataset_numbers
from robustqa.errors import UserError

Sampler = Callable[[int], np.ndarray]  # an epoch's example numbers


def sample_questions(
    examples: Sequence[Example], size: int | None, seed: int, mix: Mapping[str, float] | None = None
) -> list[Example]:
    """A sample of `size` questions, in their own order. Without a size, it is all of them.

    The datasets take turns until one runs out, so each gives an equal share, or as many shares as `mix` says.
    A larger sample with the same seed holds the smaller one.
    """
    names, mix = list(dict.fromkeys(example.dataset for example in examples)), mix or {}
    _check_names("--mix", mix, names)
    datasets = np.array(dataset_numbers(examples))
    turn = np.zeros(len(examples))
    for number, name in enumerate(names):
        order = np.random.default_rng([seed, number]).permutation(int((datasets == number).sum()))
        turn[datasets == number] = order / mix.get(name, 1.0)
    return [examples[index] for index in np.sort(np.argsort(turn, kind="stable")[:size])]


def _check_names(flag: str, given: Iterable[str], datasets: Sequence[str]) -> None:
    """Refuse a misspelt name. One of the course's may be absent, so that a profile also serves other data."""
    if unknown := [name for name in given if name not in (*datasets, *COURSE_INDOMAIN, *COURSE_TARGETS)]:
        raise UserError(f"{flag} names {unknown[0]}, but the training datasets are {', '.join(datasets)}.")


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


def by_domain(sampler: Sampler, examples: Sequence[Example], rates: Mapping[str, float], seed: int) -> Sampler:
    """An epoch goes through each dataset as many times as its rate says, or once if it has none."""
    names = np.array([example.dataset for example in examples])
    known = list(dict.fromkeys(names.tolist()))
    _check_names("--domain-rates", rates, known)

    def of_dataset(name: str) -> Sampler:
        def whole(turn: int) -> np.ndarray:
            chosen = sampler(turn)
            return chosen[names[chosen] == name]

        return _in_portions(whole, rates.get(name, 1.0) * len(whole(0)), seed)

    parts = [of_dataset(name) for name in known]
    return lambda epoch: np.concatenate([part(epoch) for part in parts])


def _in_portions(whole: Sampler, portion: float, seed: int) -> Sampler:
    """Lay shuffled turns of `whole` end to end, and give each epoch the next `portion`. None returns early."""
    size = len(whole(0))

    def of_epoch(epoch: int) -> np.ndarray:
        low, high = ceil(epoch * portion), ceil((epoch + 1) * portion)
        turns = range(low // size, high // size + 1)
        shuffled = np.concatenate(
            [np.random.default_rng([seed, turn, size]).permutation(whole(turn)) for turn in turns]
        )
        return shuffled[low % size :][: high - low]

    return of_epoch
