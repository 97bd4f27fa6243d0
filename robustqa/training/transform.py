"""Let a function of the user's change the training examples in each epoch, and check what it gives."""

import copy
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from random import Random

import numpy as np
from tokenizers import AddedToken

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.models.loading import Tokenizer
from robustqa.plugins import load_plugin
from robustqa.training.sampling import Sampler


@dataclass(frozen=True)
class Transform:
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
        for example in made:
            if id(example) not in untouched and (fault := _fault(example)):
                raise UserError(f"{self} gave {fault}, in epoch {epoch}.")
        return made


def _fault(item: object) -> str | None:
    if not isinstance(item, Example):
        return f"{item!r:.40} in place of a list of robustqa.Example"
    if not all(isinstance(text, str) for text in (item.id, item.dataset, item.question, item.context)):
        return f"{item.id!r} an id, dataset, question or context that is not a string"
    if not isinstance(item.answers, tuple) or not all(isinstance(answer, Answer) for answer in item.answers):
        return f"{item.id!r} answers that are not a tuple of robustqa.Answer"
    for answer in item.answers:
        is_offset = isinstance(answer.start, Integral) and answer.start >= 0 and isinstance(answer.text, str)
        if answer.start is not None and not (is_offset and item.context.startswith(answer.text, answer.start)):
            return f"{item.id!r} the answer {answer.text!r} at {answer.start!r}, where its passage has other text"
    return None if item.trainable else f"{item.id!r} no answer that has an offset"


def reading_masks(tokenizer: Tokenizer, added: Sequence[Example]) -> Tokenizer:
    """In a file, "[MASK]" is text like any other. But a transform that writes it means the model's mask token."""
    mask = tokenizer.mask_token
    if mask and any(mask in item.question or mask in item.context for item in added):
        tokenizer = copy.deepcopy(tokenizer)
        tokenizer.backend_tokenizer.add_tokens([AddedToken(mask, lstrip=True, normalized=False, special=False)])
    return tokenizer
