"""A window's augmented views for xTune, each with a map from the original's positions to its own."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.data.windows import Windows, WindowSettings
from robustqa.errors import UserError
from robustqa.files.text import read_text

SWITCH_RATE = 0.3  # of the words that the list has
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class View:
    ids: list[int]
    lead: int  # tokens before the passage
    place: np.ndarray  # for each position of the original window, its position here, or -1


Viewer = Callable[[int, np.random.Generator], View]  # from a window's number


def _assemble(
    windows: Windows, row: int, question: Sequence[int], passage: Sequence[tuple[int, int]], limits: WindowSettings
) -> View:
    """`passage` pairs each token with its place in the window's passage, or -1. [CLS] and those tokens are shared."""
    template = windows.template
    start = [*template.before, *question[: limits.max_question_length], *template.between]
    passage = passage[: max(0, limits.max_length - len(start) - len(template.after))]
    ids = [*start, *(token for token, _ in passage), *template.after]
    place = np.full(windows.lengths[row], -1)
    place[windows.null[row]] = len(ids) - 1 if template.null_is_last else 0
    for position, (_, origin) in enumerate(passage, len(start)):
        if origin >= 0:
            place[windows.lead[row] + origin] = position
    return View(ids, len(start), place)


def unchanged(windows: Windows) -> Viewer:
    return lambda row, rng: View(windows.input_ids(row), int(windows.lead[row]), np.arange(windows.lengths[row]))


def split_rewordings(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """The others, and the variants that ask in other words than their original."""
    asked = {example.key: example.question for example in examples if not example.variant_of}
    parts: tuple[list[Example], list[Example]] = [], []
    for item in examples:
        parts[bool(item.variant_of and item.question != asked.get((item.dataset, item.variant_of)))].append(item)
    return parts


def paraphrased(
    windows: Windows,
    examples: Sequence[Example],
    variants: Sequence[Example],
    encoder: PairTokenizer,
    limits: WindowSettings,
) -> Viewer:
    """The same passage tokens under another wording of the question, if it has one."""
    if not variants:
        raise UserError("--xtune paraphrase needs variants of the questions. Train on a folder that aug.py wrote.")
    tokens, wordings = encoder.tokenize([variant.question.strip() for variant in variants]), defaultdict(list)
    for variant, ids in zip(variants, np.split(tokens.ids, tokens.bounds[1:-1]), strict=True):
        wordings[variant.dataset, variant.variant_of].append(ids.tolist())

    def view(row: int, rng: np.random.Generator) -> View:
        if not (options := wordings.get(examples[windows.example[row]].key)):
            return unchanged(windows)(row, rng)
        ids = windows.passages.ids[windows.first[row] :][: windows.size[row]].tolist()
        return _assemble(
            windows, row, options[rng.integers(len(options))], list(zip(ids, range(len(ids)), strict=True)), limits
        )

    return view


def read_word_list(path: Path) -> dict[str, list[str]]:
    """A word and its translation on each line, as in the MUSE dictionaries."""
    found = defaultdict(list)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.startswith("#"):
            continue
        columns = re.split(r"[\t,;]", line) if re.search(r"[\t,;]", line.strip()) else line.split(maxsplit=1)
        pair = [column.strip().strip('"') for column in columns[:2]]
        if len(pair) == 2 and all(pair):
            found[pair[0].lower()].append(pair[1])
        elif any(pair):
            raise UserError(f"{path}, line {number}: {line[:40]!r} is not a word and its translation.")
    if not found:
        raise UserError(f"{path} holds no words. Give each line a word and its translation.")
    return dict(found)


def code_switched(
    windows: Windows,
    examples: Sequence[Example],
    words: Mapping[str, list[str]],
    encoder: PairTokenizer,
    limits: WindowSettings,
) -> Viewer:
    """Some words of the question and of the passage are translated, but never those of the answer."""

    def translate(word: str, rng: np.random.Generator) -> str | None:
        options = words.get(word.lower())
        return options[rng.integers(len(options))] if options and rng.random() < SWITCH_RATE else None

    def view(row: int, rng: np.random.Generator) -> View:
        example, part = (
            examples[windows.example[row]],
            slice(windows.first[row], windows.first[row] + windows.size[row]),
        )
        ids, (starts, ends) = windows.passages.ids[part].tolist(), windows.passages.chars[part].T
        answer = example.training_answer
        low, high = (answer.start or 0, answer.end or 0) if answer else (0, 0)
        switched = [
            (inside[0], inside[-1] + 1, new)
            for word in _WORD.finditer(example.context, starts[0], ends.max())
            if (word.end() <= low or word.start() >= high)
            and (new := translate(word[0], rng))
            and len(inside := np.flatnonzero((starts >= word.start()) & (ends <= word.end()) & (starts < ends)))
        ]
        question = _WORD.sub(lambda word: translate(word[0], rng) or word[0], example.question.strip())
        tokens = encoder.tokenize([question, *(f" {new}" for _, _, new in switched)])
        asked, *replacements = (piece.tolist() for piece in np.split(tokens.ids, tokens.bounds[1:-1]))
        passage = list(zip(ids, range(len(ids)), strict=True))
        for (first, last, _), new_ids in reversed(list(zip(switched, replacements, strict=True))):
            passage[first:last] = [(token, -1) for token in new_ids]
        return _assemble(windows, row, asked, passage, limits)

    return view
