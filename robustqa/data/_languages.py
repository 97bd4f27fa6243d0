"""Which language's rules score a file's answers."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from robustqa.data._settings import ReadSettings
from robustqa.data.records import Example

log = logging.getLogger(__name__)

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


def language_of(dataset: str, settings: ReadSettings) -> str | None:
    """None stands for SQuAD's rules. The names of XQuAD's and MLQA's files give their language."""
    named = None if settings.squad_rules else _IN_NAME.search(dataset)
    return settings.language or (named[named.lastindex or 0] if named else None)


def warn_if_unspaced(path: Path, examples: Sequence[Example]) -> None:
    """SQuAD's rules take an answer with no spaces for one word, and so give a near miss no credit."""
    labelled = [(example.question, example.answers[0].text) for example in examples if example.answers]
    found = Counter(_script(question + answer) for question, answer in labelled if _script(answer))
    if found.total() > len(labelled) / 5:
        log.warning(
            f"{path}: {found.total():,} of {len(labelled):,} answers are in a script that SQuAD's rules cannot cut "
            f"into words, so F1 will be too low. Add --language {found.most_common(1)[0][0]}, "
            "or --squad-rules to keep those rules."
        )


def _script(text: str) -> str | None:
    return None if text.isascii() else next((code for code, letter in _SCRIPTS.items() if letter.search(text)), None)
