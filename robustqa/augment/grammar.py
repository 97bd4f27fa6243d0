"""The grammar of a text: each word's part of speech, which words may be replaced, and which form fits their place."""

import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile

import lemminflect
from textblob.en import parser

from robustqa.augment import wordlists
from robustqa.augment.wordlists import BE, DETERMINERS, DO, FUNCTION_WORDS, HAVE, MODALS, SUBJECTS
from robustqa.augment.wordnet import load_wordnet

_TOKEN = re.compile(
    r"""\w+(?=n['’]t\b) | n['’]t\b | (?<=\w)['’](?:s|re|ve|ll|d|m)\b
    | \w[\w\u0300-\u036f]*(?:(?:[-./@&]|['’](?!(?:s|re|ve|ll|d|m)\b))\w+)* | \S""",
    re.VERBOSE | re.IGNORECASE,
)
UNSURE = "?"
_POS = {"NN": "n", "VB": "v", "JJ": "a", "RB": "r"}
KINDS = {"n": "NOUN", "v": "VERB", "a": "ADJ", "r": "ADV"}
_QUOTED = re.compile(r""""[^"]*"|“[^”]*”|(?<!\w)['‘][^'’]+['’](?!\w)""")
_YEAR = re.compile(r"[12]\d{3}")
_LONGEST_QUOTED_TERM = 6  # words; anything longer is speech, not a title or a term being asked about
_KEPT = FUNCTION_WORDS | wordlists.EXACT_WORDS
# Prepositions that any word can take, as opposed to those that a word selects: "depend on", "afraid of".
_FREE_PREPOSITIONS = {"after", "before", "during", "until", "since", "near", "by", "than", "within", "among"}
_LOOSE_PHRASES = {"kind_of", "sort_of", "to_the_letter"}  # WordNet's adverbs, but far more often plain nouns


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    start: int
    tag: str = ""  # Penn Treebank's, or UNSURE

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        return self.text.lower().replace("’", "'")


NOTHING = Token("", 0)


def tokenize(text: str) -> list[Token]:
    return [Token(match[0], match.start()) for match in _TOKEN.finditer(text)]


@cache
def lemmas(word: str) -> dict[str, tuple[str, ...]]:
    """The word's dictionary forms, by part of speech: NOUN, VERB, ADJ or ADV."""
    return lemminflect.getAllLemmas(word)


def is_name(token: Token, first: bool) -> bool:
    """A capital marks a name, except on a sentence's first word if that is mostly written without one."""
    if token.text == token.text.lower() or token.text == "I":
        return False
    if not first or not token.text.istitle():
        return True
    return token.word not in FUNCTION_WORDS and (
        token.word not in parser.lexicon or parser.lexicon.get(token.text, "").startswith("NNP")
    )


def tag(text: str) -> list[Token]:
    """textblob gives each word its commonest tag. Context then settles the words that are both noun and verb."""
    tokens = tokenize(text)
    found = parser.find_tags([token.text.replace("’", "'") for token in tokens])
    tokens = [replace(token, tag=tag.split("|")[0]) for token, (_, tag) in zip(tokens, found, strict=True)]
    verb_is_due = False  # "did" or a modal has come, and its verb has not
    for index, token in enumerate(tokens):
        before = [NOTHING, *(other for other in tokens[:index] if other.tag != "RB")][-1]
        after = tokens[index + 1] if index + 1 < len(tokens) else NOTHING
        if token.word not in FUNCTION_WORDS and token.text.islower():
            token = tokens[index] = replace(token, tag=_in_context(before, token, after, verb_is_due))
        if token.word in DO | MODALS:
            verb_is_due = not (verb_is_due and token.word == "do")
        elif token.tag in ("VB", "VBP"):
            verb_is_due = False
    return tokens


def _in_context(before: Token, token: Token, after: Token, verb_is_due: bool) -> str:
    kinds, tag = lemmas(token.word), token.tag
    as_noun = UNSURE if "NOUN" not in kinds else "NN" if token.word in kinds["NOUN"] else "NNS"
    is_base_verb = token.word in kinds.get("VERB", ())
    in_noun_phrase = before.word in DETERMINERS or before.tag.startswith("JJ")
    after_noun = before.tag.startswith("NN")
    if tag in ("VBN", "VBD", "VBG"):
        if is_base_verb and (verb_is_due or before.word == "to"):
            return "VB"
        if in_noun_phrase or (after.tag in ("NN", "NNS") and before.tag in ("IN", "")):
            return UNSURE  # "a running lion", "the intended readers"
        return "VBN" if tag != "VBG" and before.word in BE | HAVE else tag
    if before.word == "'s" and tag == "VB" and verb_is_due:
        return UNSURE
    if in_noun_phrase or (before.word == "'s" and tag in ("VB", "VBP", "VBZ")):
        return as_noun if tag.startswith("VB") else tag
    if is_base_verb and verb_is_due:
        if tag in ("VB", "VBP"):
            return "VB"
        if before.word in SUBJECTS | MODALS or (after_noun and after.tag not in ("VB", "VBP")):
            return "VB" if not after.tag.startswith("NN") or after.tag == "NNP" or not after_noun else UNSURE
    if "VERB" in kinds and tag.startswith(("NN", "JJ")):
        if before.word in SUBJECTS:
            return "VBP" if is_base_verb else "VBZ" if token.word.endswith("s") else UNSURE
        if before.word == "to" and is_base_verb:
            return "VB" if after.tag in ("DT", "PRP", "PRP$") else UNSURE
        after_subject = after_noun or before.tag in ("WP", "WDT") or before.word == "that"
        if tag == "NNS" and after_subject and after.tag not in ("MD", "VBP", "VBD"):
            return "VBZ" if after.tag in ("DT", "PRP", "PRP$", "NNP") else UNSURE
    if tag in ("VB", "VBP", "VBZ") and "NOUN" in kinds:
        if before.tag == "IN":
            return UNSURE if before.word == "that" else as_noun
        if (before.tag, after.tag) in (("NNS", "TO"), ("NN", "NNS")) and (tag == "VBZ") == (before.tag == "NN"):
            return tag  # it agrees with the noun before it: "prices start to", "the inn offers rooms"
        if before.word not in SUBJECTS | {"to"} and before.tag != "NNP" and after.tag not in ("DT", "PRP", "PRP$"):
            return UNSURE
    return tag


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
        if previous in BE | HAVE:
            return ("VBN",)
        return ("VBD",) if previous in SUBJECTS - {"it", "you"} and len(before) < 4 else ("VBD", "VBN")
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
