"""Which words of a text may be replaced, and what a replacement must look like to fit."""

import re
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile

import lemminflect

from robustqa.augment import wordlists
from robustqa.augment.tagging import NOTHING, UNSURE, Token, lemmas, tag
from robustqa.augment.wordnet import load_wordnet

_POS = {"NN": "n", "VB": "v", "JJ": "a", "RB": "r"}
KINDS = {"n": "NOUN", "v": "VERB", "a": "ADJ", "r": "ADV"}
_QUOTED = re.compile(r""""[^"]*"|“[^”]*”|(?<!\w)['‘][^'’]+['’](?!\w)""")
_YEAR = re.compile(r"[12]\d{3}")
_LONGEST_QUOTED_TERM = 6  # words; anything longer is speech, not a title or a term being asked about
_KEPT = wordlists.FUNCTION_WORDS | wordlists.EXACT_WORDS
# Prepositions that any word can take, as opposed to those that a word selects: "depend on", "afraid of".
_FREE_PREPOSITIONS = {"after", "before", "during", "until", "since", "near", "by", "than", "within", "among"}
_LOOSE_PHRASES = {"kind_of", "sort_of", "to_the_letter"}  # WordNet's adverbs, but far more often plain nouns


@dataclass(frozen=True, slots=True)
class Use:
    """A word as a sentence uses it, which is all that a source of replacements needs to know."""

    lemma: str
    pos: str  # WordNet's n, v, a or r
    frame: str = ""  # what follows a verb; "bare" or "compound" for a noun with no article, or after another


@dataclass(frozen=True, slots=True)
class Slot:
    start: int
    end: int
    use: Use
    tags: tuple[str, ...]  # several if the form is ambiguous: "killed" is a past tense or a participle


def find_slots(text: str) -> list[Slot]:
    """Everything but function words, names, numbers, quoted terms and the parts of set phrases."""
    tokens = tag(text)
    quoted = [m.span() for m in _QUOTED.finditer(text) if len(m[0].split()) <= _LONGEST_QUOTED_TERM]
    in_phrase = _set_phrases(tokens)
    slots = []
    for index, token in enumerate(tokens):
        plain = token.text.isascii() and token.text.isalpha() and token.text.islower() and len(token.text) > 2
        if not plain or index in in_phrase or any(start <= token.start < end for start, end in quoted):
            continue
        pos = _POS.get(token.tag[:2])
        if pos is None or token.tag.startswith("NNP") or token.word in _KEPT:
            continue
        lemma = _lemma(token, pos)
        if lemma is None or lemma in _KEPT or (lemma in wordlists.LIGHT_WORDS and pos == "v"):
            continue
        before, after = [NOTHING, *tokens[:index]], [*tokens[index + 1 :], NOTHING, NOTHING]
        if not _is_bound(token, pos, before, after):
            use = Use(lemma, pos, _frame(token, before, after))
            slots.append(Slot(token.start, token.end, use, _tags(token, lemma, before)))
    return slots


def inflect(lemma: str, slot: Slot) -> str | None:
    """The form of `lemma` that fits the slot however its word is read, if there is one."""
    forms = {_form(lemma, tag) for tag in slot.tags}
    return forms.pop() if len(forms) == 1 else None


@cache
def _form(lemma: str, tag: str) -> str | None:
    if tag in ("NN", "VB", "VBP", "JJ", "RB"):
        return lemma
    words = lemma.split()
    head = 0 if tag.startswith("VB") else -1  # "picks out", "motion pictures"
    forms = lemminflect.getAllInflections(words[head], KINDS[_POS[tag[:2]]])
    found = forms.get(tag) or (forms.get("VBD") if tag == "VBN" else None)
    if not found or (tag == "NNS" and found[0] == words[head]):
        return None
    words[head] = found[0]
    return " ".join(words)


def _lemma(token: Token, pos: str) -> str | None:
    if token.word == "people":
        return "person"
    found = lemmas(token.word).get(KINDS[pos], ())
    if token.tag in ("NN", "VB", "VBP", "JJ", "RB"):
        return token.word if token.word in found or not lemmas(token.word) else None
    return found[0] if found else None


def _tags(token: Token, lemma: str, before: list[Token]) -> tuple[str, ...]:
    if token.word == "people":
        return ("NNS",)
    if token.tag in ("VBD", "VBN") and _form(lemma, "VBD") == _form(lemma, "VBN"):
        previous = before[-1].word
        if previous in wordlists.BE | wordlists.HAVE:
            return ("VBN",)
        return ("VBD",) if previous in wordlists.SUBJECTS - {"it", "you"} and len(before) < 4 else ("VBD", "VBN")
    return (token.tag,)


def _set_phrases(tokens: list[Token]) -> set[int]:
    """The positions within anything that WordNet lists as one entry: "gold medals", "took part", "of course"."""
    found: set[int] = set()
    for size in (2, 3, 4):
        for start in range(len(tokens) - size + 1):
            if _is_entry(tuple(token.word for token in tokens[start : start + size]), tokens[start].tag[:2] == "NN"):
                found.update(range(start, start + size))
    return found


def _is_entry(words: tuple[str, ...], starts_with_noun: bool) -> bool:
    firsts = {words[0], *(() if starts_with_noun else lemmas(words[0]).get("VERB", ()))}
    lasts = {words[-1], *lemmas(words[-1]).get("NOUN", ())}
    kinds = _phrases()
    return any(
        kinds.get("_".join((first, *words[1:-1], last)), set()) - ({"v"} if starts_with_noun else set())
        for first in firsts
        for last in lasts
    )


@cache
def _phrases() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for pos in KINDS:
        for name in load_wordnet().all_lemma_names(pos):
            if "_" in name and not name.startswith("the_") and name not in _LOOSE_PHRASES:
                found.setdefault(name, set()).add(pos)
    return found


def _is_bound(token: Token, pos: str, before: list[Token], after: list[Token]) -> bool:
    """Whether the word goes with a neighbour that its replacement might not take."""
    following = after[0].word
    in_year = following == "in" and _YEAR.fullmatch(after[1].text)
    selected = following in wordlists.PREPOSITIONS - _FREE_PREPOSITIONS and not in_year
    if pos == "v":
        if following in wordlists.PARTICLES or (after[0].tag == "PRP" and after[1].word in wordlists.PARTICLES):
            return True
        if following == "to":
            return after[1].tag != "VB" or token.word == "used"
        if following.endswith(("self", "selves")) or (token.word, following) == ("try", "and"):
            return True
        return selected and not (token.tag == "VBN" and following in ("in", "on", "at"))
    if token.word in ("best", "better") and not after[0].tag.startswith("NN"):
        return True  # as often an adverb: "sells best"
    if pos == "a":
        return selected and following != "for"
    if token.tag != "NN":
        return False
    if after[0].tag in ("NN", "NNS") or (after[0].tag in (UNSURE, "VBG") and before[-1].tag != "DT"):
        return True  # the first noun of a compound: "room number", "role play", "child rearing"
    # With no article, a noun makes an idiom with a preposition or a light verb: "at school", "do battle".
    light = set(lemmas(before[-1].word).get("VERB", ())) & {"do", "take", "make", "give"}
    return bool(light) or (before[-1].tag in ("IN", "TO") and before[-1].word != "of")


def _frame(token: Token, before: list[Token], after: list[Token]) -> str:
    if token.tag.startswith("VB"):
        return _complement(token, after)
    if not token.tag.startswith("NN"):
        return ""
    if before[-1].tag.startswith("NN"):
        return "compound"
    opener = next(other for other in reversed(before) if not other.tag.startswith("JJ"))
    return "bare" if token.tag == "NN" and opener.tag not in ("DT", "PRP$", "POS", "WP", "WDT", "WP$") else ""


def _complement(verb: Token, after: list[Token]) -> str:
    if after[0].word == "to":
        return "object and infinitive" if verb.tag == "VBN" else "infinitive"
    if after[0].tag == "VBG":
        return "gerund"
    if after[0].word in ("that", "i", "he", "she", "we", "they", "if", "whether", *wordlists.QUESTION_WORDS):
        return "clause"
    rest = list(dropwhile(lambda token: token.tag.startswith(("DT", "PRP", "NN", "CD", "JJ", "POS")), after))
    if len(rest) < len(after):
        if rest[0].word == "to" and rest[1].tag == "VB":
            return "object and infinitive"
        return "clause" if rest[0].tag in ("MD", "VBZ", "VBP", "VBD") else "object"
    return "object" if verb.tag == "VBN" else ""
