"""Which examples are trained on: none that judges the training, perhaps only a sample, and which in each epoch."""

import copy
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from math import ceil
from numbers import Integral
from pathlib import Path
from random import Random

import numpy as np
from tokenizers import AddedToken

from robustqa.data.layout import COURSE_INDOMAIN, COURSE_TARGETS, DEV, INDOMAIN_VAL, TEST
from robustqa.data.records import Answer, Example, dataset_numbers
from robustqa.errors import UserError
from robustqa.files.fields import USUAL, ReadSettings
from robustqa.files.readers import find_dataset, inspect_file, read_datasets
from robustqa.models.loading import Tokenizer
from robustqa.plugins import load_plugin
from robustqa.results.comparisons import hashes, is_course_dataset
from robustqa.results.evaluations import NEGLIGIBLE, split_of

log = logging.getLogger(__name__)

Sampler = Callable[[int], np.ndarray]  # an epoch's example numbers


def screen_questions(
    examples: Sequence[Example],
    train_dir: str | Path,
    dev: Sequence[Example],
    val_dir: str | Path,
    eval_dir: str | Path,
    names: Sequence[str],
    settings: ReadSettings = USUAL,
    has_teacher: bool = False,
) -> tuple[list[Example], list[str]]:
    """Those of the `examples` to train on, and warnings of their overlap with `dev` or the held-out `names`."""
    train_dir, val_dir, eval_dir = Path(train_dir), Path(val_dir), Path(eval_dir)
    if dev and split_of(dev) == "test":  # cross-validation has no dev set
        raise UserError(f"The questions in {val_dir} have no labels, so they cannot rank models. Set --val-dir.")
    labelled = (item for item in examples if item.trainable or (has_teacher and item.answers is None))
    if not (usable := [item for item in labelled if item.context.strip()]):
        raise UserError(f"No question in {train_dir} has an answer in its passage, so there is nothing to train on.")
    if lacking := len(examples) - len(usable):
        log.warning(f"{lacking:,} question(s) have no answer in their passage and are not trained on.")

    own_files = {example.dataset for example in usable} if train_dir.resolve() == val_dir.resolve() else set()
    # If nothing would be left, the validation file is a copy of the training file, which the user must have meant.
    kept = without([example for example in dev if example.dataset not in own_files], usable) or usable
    warnings, trained = [], hashes(kept)
    if left_out := len(usable) - len(kept):
        warnings.append(f"{left_out:,} training question(s) are also in {val_dir.name}, and are not trained on.")

    # The course's dev and test folders count too, if they lie beside either of the two that were named.
    beside = [named.parent / split for named in (val_dir, eval_dir) for split in (DEV, TEST)]
    for folder in dict.fromkeys(place.resolve() for place in (val_dir, eval_dir, *beside)):
        held_out = dev if folder == val_dir.resolve() else _read_if_there(folder, names, settings)
        if shared := int(np.isin(hashes(held_out), trained).sum()):
            overlap = f"{shared:,} of the {len(held_out):,} questions in {folder.name} are also in the training data."
            is_few = shared <= NEGLIGIBLE * len(held_out)
            warnings.append(overlap + " So few can be chance: the course's own splits share some too." * is_few)
    return kept, warnings


def without(dev: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
    """The `examples` that are neither in `dev` nor augmented from a question that is.

    The course's official splits share a few questions. Those stay, so that its results can be reproduced.
    """
    ours, theirs = hashes(examples), hashes(dev)
    sizes = Counter(example.dataset for example in dev)
    shared = Counter(example.dataset for example in compress(dev, np.isin(theirs, ours)))
    official = {name for name in sizes if is_course_dataset(name) and shared[name] <= NEGLIGIBLE * sizes[name]}
    repeats = np.isin(ours, theirs[np.array([example.dataset not in official for example in dev], bool)])
    originals = {example.key for example in compress(examples, repeats)}
    return [item for item in compress(examples, ~repeats) if (item.dataset, item.variant_of) not in originals]


def _read_if_there(folder: Path, names: Sequence[str], settings: ReadSettings) -> list[Example]:
    found = []
    for name in set(names):
        with suppress(UserError, OSError):  # training does not need this file, and whatever does will say what is wrong
            found += inspect_file(find_dataset(folder, name), settings).examples
    return found


def target_dev(val_dir: str | Path, names: Sequence[str], settings: ReadSettings = USUAL) -> list[Example]:
    """If `val_dir` is the in-domain validation folder, the labelled questions of the target domains beside it."""
    val_dir, found = Path(val_dir).absolute(), []
    if val_dir.name == INDOMAIN_VAL:
        with suppress(UserError, OSError):  # training does not need them
            found = read_datasets(val_dir.with_name(DEV), names, unique_ids=True, settings=settings)
    return [] if split_of(found) == "test" else found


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


@dataclass(frozen=True)
class Transform:
    """A function of the user's that changes the examples of each epoch."""

    function: str | Callable[[list[Example], Random, int], Iterable[Example]]  # or its name, as FILE.py:NAME
    num_epochs: int
    # It keeps those that may be trained on, and warns of held-out ones, as `screen_questions` does.
    screen: Callable[[list[Example]], tuple[list[Example], list[str]]]

    def apply(
        self, examples: Sequence[Example], sampler: Sampler, seed: int
    ) -> tuple[list[Example], dict[int, np.ndarray], list[str]]:
        """The new examples, the example numbers of each epoch that has changed, and any warnings.

        The new examples are numbered on from the others. Each is kept once, however many epochs have it.
        """
        epochs = {}
        for epoch in range(self.num_epochs):
            given = [examples[number] for number in sampler(epoch)]
            if (made := self._call(given, Random(f"transform {seed} {epoch}"), epoch)) != given:
                epochs[epoch] = made
        if not epochs:
            return [], {}, []
        known = set(examples)
        added = list(dict.fromkeys(item for made in epochs.values() for item in made if item not in known))
        kept, warnings = self.screen([*examples, *added]) if added else ([], [])
        added = [item for item in kept if item not in known]
        number = {item: at for at, item in enumerate([*examples, *added])}
        chosen = {epoch: np.array([number[item] for item in made if item in number]) for epoch, made in epochs.items()}
        if empty := [epoch for epoch in chosen if not len(chosen[epoch])]:
            raise UserError(f"{self} leaves no example that can be trained on in epoch {empty[0]}.")
        sizes = ", ".join(f"{len(chosen[epoch]):,} in epoch {epoch}" for epoch in chosen)
        log.info(f"{self} has rewritten or added {len(added):,} example(s), and the training gets {sizes}.")
        if added:
            answer = next((answer for answer in added[0].answers or () if answer.start is not None), Answer("", 0))
            start = answer.start or 0
            near = added[0].context[max(0, start - 150) : start + len(answer.text) + 150]
            log.info(f"The first of those asks {added[0].question!r}. Its answer {answer.text!r} stands in {near!r}.")
        return added, chosen, warnings

    def __str__(self) -> str:
        return f"The transform {getattr(self.function, '__name__', self.function)}"

    def _call(self, examples: list[Example], rng: Random, epoch: int) -> list[Example]:
        function = load_plugin(self.function) if isinstance(self.function, str) else self.function
        try:
            result = function(list(examples), rng, epoch)
            made = list(result) if isinstance(result, Iterable) else [result]
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == frames[0].filename]
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"{self} failed{''.join(lines[-1:])} in epoch {epoch}. {cause}") from None
        untouched = set(map(id, examples))
        for at, item in enumerate(made):
            if isinstance(item, Example) and isinstance(item.answers, list):
                item = made[at] = replace(item, answers=tuple(item.answers))
            if id(item) not in untouched and (fault := _fault(item)):
                raise UserError(f"{self} gave {fault}, in epoch {epoch}.")
        return made


def _fault(item: object) -> str | None:
    if not isinstance(item, Example):
        return f"{item!r:.40} in place of a list of robustqa.Example"
    if not all(isinstance(text, str) for text in (item.id, item.dataset, item.question, item.context)):
        return f"{item.id!r} an id, dataset, question or context that is not a string"
    if not isinstance(item.answers, tuple) or not all(isinstance(answer, Answer) for answer in item.answers):
        return f"{item.id!r} answers that are not a list of robustqa.Answer"
    for answer in item.answers:
        is_span = (
            isinstance(answer.start, Integral) and answer.start >= 0 and isinstance(answer.text, str) and answer.text
        )
        if answer.start is not None and not (is_span and item.context.startswith(answer.text, answer.start)):
            return f"{item.id!r} the answer {answer.text!r} at {answer.start!r}, where its passage has other text"
    return None if item.trainable else f"{item.id!r} no answer that has an offset"


def reading_masks(tokenizer: Tokenizer, added: Sequence[Example]) -> Tokenizer:
    """In a file, "[MASK]" is text like any other. But a transform that writes it means the model's mask token."""
    mask = tokenizer.mask_token
    if mask and any(mask in item.question or mask in item.context for item in added):
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.backend_tokenizer.add_tokens([AddedToken(mask, lstrip=True, normalized=False, special=False)])
    return tokenizer
