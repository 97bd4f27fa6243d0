"""TAPT's corpus: an item a line, each original directly followed by its variants."""

from collections.abc import Iterable, Mapping, Sequence

import sentencex

from robustqa.data.records import Example


def one_line(text: str) -> str:
    return " ".join(text.split())


def split_sentences(passage: str) -> list[str]:
    found = (one_line(sentence) for sentence in sentencex.segment("en", passage))
    return [sentence for sentence in found if _has_words(sentence)]


def by_passage(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.context, []).append(example)
    return groups


def corpus_lines(originals: Iterable[tuple[str, Mapping[str, Sequence[str]]]]) -> list[str]:
    """Each text with the variants that its mapping has for it, without blank or repeated lines.

    TAPT holds out contiguous blocks. Keeping a family together keeps near copies of held-out text out of training.
    """
    families = [(one_line(text), variants.get(text, ())) for text, variants in originals]
    reserved = {line for line, _ in families}
    lines: dict[str, None] = {}
    for line, variants in families:
        if _has_words(line) and line not in lines:
            lines[line] = None
            lines.update({new: None for new in map(one_line, variants) if new not in reserved})
    return list(lines)


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text)
