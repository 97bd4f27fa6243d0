"""Words with their offsets and parts of speech."""

import re
from dataclasses import dataclass, replace
from functools import cache

import lemminflect
from textblob.en import parser

from robustqa.augment.wordlists import BE, DETERMINERS, DO, FUNCTION_WORDS, HAVE, MODALS, SUBJECTS

_TOKEN = re.compile(
    r"""\w+(?=n['’]t\b) | n['’]t\b | (?<=\w)['’](?:s|re|ve|ll|d|m)\b
    | \w[\w\u0300-\u036f]*(?:(?:[-./@&]|['’](?!(?:s|re|ve|ll|d|m)\b))\w+)* | \S""",
    re.VERBOSE | re.IGNORECASE,
)
UNSURE = "?"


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
