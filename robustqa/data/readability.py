"""Refuse text that a model's vocabulary cannot read. The model would see only [UNK], and still give answers."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from robustqa.data.records import Example
from robustqa.data.tokens import PairTokenizer
from robustqa.errors import UserError

log = logging.getLogger(__name__)

MULTILINGUAL = "FacebookAI/xlm-roberta-base"
# With more of its letters unknown, a text counts as unreadable. In a question, one foreign name can be many of them.
MOST_IN_PASSAGE, MOST_IN_QUESTION = 0.2, 0.5
STRAYS = 0.05  # a dataset from the web has a few foreign pages, which are no reason to refuse all the others


def check_readable(tokenizer: Any, examples: Sequence[Example]) -> None:
    """Each dataset is judged by itself, so that a small one does not hide beside a large one."""
    texts = (text for example in examples for text in (example.question, example.context))
    unknown = _unknown_shares(tokenizer, [text for text in dict.fromkeys(texts) if _is_foreign(text)])
    if not unknown:
        return
    datasets = defaultdict(list)
    for example in examples:
        datasets[example.dataset].append((unknown.get(example.context, 0), unknown.get(example.question, 0)))
    for name, shares in datasets.items():
        lost = [max(pair) for pair in shares if pair[0] > MOST_IN_PASSAGE or pair[1] > MOST_IN_QUESTION]
        if not lost:
            continue
        fault = (
            f"The model's vocabulary cannot read {len(lost):,} of the {len(shares):,} texts{name and f' of {name}'}: "
            f"{np.mean(lost):.0%} of their letters are unknown to it."
        )
        if len(lost) > STRAYS * len(shares):
            raise UserError(f"{fault} Use a multilingual model, such as one trained from {MULTILINGUAL}.")
        log.warning(fault)


def check_corpus(tokenizer: Any, lines: Sequence[str]) -> None:
    check_readable(tokenizer, [Example("", "", line, dataset="the corpus") for line in lines])


def _is_foreign(text: str) -> bool:
    """Every vocabulary reads ASCII, so most texts need not be tokenised for this check."""
    return not text.isascii() and len(text.encode("ascii", "ignore")) < 0.95 * len(text)


def _unknown_shares(tokenizer: Any, texts: Sequence[str]) -> dict[str, float]:
    """The share of the letters that become [UNK], for each text with that token. One token can hide a whole line."""
    if not texts:
        return {}
    tokens, shares = PairTokenizer(tokenizer).tokenize(texts), {}
    for text, low, high in zip(texts, tokens.bounds, tokens.bounds[1:], strict=False):
        if spans := tokens.chars[low:high][tokens.ids[low:high] == tokenizer.unk_token_id].tolist():
            # An unknown symbol takes its whole word along, but that does not make the word's script foreign.
            lost = [letter for start, end in spans for letter in text[start:end] if not letter.isascii()]
            shares[text] = _letters(lost) / max(_letters(text), 1)
    return shares


def _letters(text: Iterable[str]) -> int:
    return sum(map(str.isalpha, text))
