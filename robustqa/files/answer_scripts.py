"""Which language's rules score a file's answers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from robustqa.data.records import Example
from robustqa.errors import UserError
from robustqa.files.fields import ReadSettings

_IN_NAME = re.compile(r"^xquad\.([a-z]{2})$|-context-([a-z]{2})-question-[a-z]{2}$")
# The scripts in which spaces do not mark the units of an answer. Japanese is first, as it has Chinese characters too.
_SCRIPTS = {
    "ja": re.compile("[\u3041-\u3096\u30a1-\u30fa]"),
    "ko": re.compile("[\uac00-\ud7a3]"),
    "zh": re.compile("[\u4e00-\u9fff]"),
    "th": re.compile("[\u0e00-\u0e7f]"),
    "lo": re.compile("[\u0e80-\u0eff]"),
    "my": re.compile("[\u1000-\u109f]"),
    "km": re.compile("[\u1780-\u17ff]"),
}
# The codes of countries, and other guesses, for the languages that have rules of their own.
_MISTAKEN = {"jp": "ja", "kr": "ko", "cn": "zh", "ch": "zh", "kh": "km", "mm": "my", "vn": "vi", "sp": "es", "ge": "de"}
RARE = 1 / 20  # any English dataset has a few foreign names among its answers, and they do not change its rules


def with_languages(dataset: str, examples: list[Example], settings: ReadSettings) -> list[Example]:
    """Each question with the language whose rules score it. None stands for SQuAD's rules.

    Those rules take an answer with no spaces for one word, and so give a near miss no credit. So the answers' script
    decides, unless the settings do, or the name of one of XQuAD's or MLQA's files.
    """
    if settings.squad_rules:
        return examples
    languages = _by_script(examples)
    if settings.language:
        languages = _as_told(dataset, languages, settings.language)
    elif named := _IN_NAME.search(dataset):
        languages = [named[1] or named[2]] * len(examples)
    pairs = zip(examples, languages, strict=True)
    return [replace(example, language=language) if language else example for example, language in pairs]


def _by_script(examples: Sequence[Example]) -> list[str | None]:
    answers = [example.answers[0].text for example in examples if example.answers]
    if sum(_script(answer) is not None for answer in answers) <= RARE * len(answers):
        return [None] * len(examples)
    # A number, or a name in Chinese characters, does not show the language. The text around it does.
    found = [_script(_text_of(example)) for example in examples]
    counts = Counter(filter(None, found))
    usual = counts.most_common(1)[0][0]
    return [usual if code and counts[code] < 0.1 * counts.total() else code for code in found]


def _as_told(dataset: str, found: list[str | None], told: str) -> list[str | None]:
    """The user's language for the whole file, unless the script that was `found` shows that it is another."""
    usual = Counter(found).most_common(1)[0][0] if found else None
    fits = usual in (None, told) or (usual, told) == ("zh", "ja")  # short Japanese texts can be without kana
    if right := _MISTAKEN.get(told) if fits else usual:
        raise UserError(f"--language {told} does not fit the answers of {dataset}. Write {right}, or leave it out.")
    if told in _SCRIPTS and usual is None:
        return found  # the flag is meant for the command's other files, as when the in-domain ones are in English
    return [told] * len(found)


def _text_of(example: Example) -> str:
    return (example.answers[0].text if example.answers else "") + example.question + example.context[:200]


def _script(text: str) -> str | None:
    return None if text.isascii() else next((code for code, letter in _SCRIPTS.items() if letter.search(text)), None)
