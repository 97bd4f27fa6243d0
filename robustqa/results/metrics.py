"""SQuAD's exact match and F1, as its scorer computes them, or by the rules of a language's own dataset."""

import logging
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from robustqa.data.records import Example

log = logging.getLogger(__name__)
# ASCII only, as in the leaderboard's scorer: a curly quote stays part of its word.
_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = {
    "en": re.compile(r"\b(a|an|the)\b"),
    "es": re.compile(r"\b(un|una|unos|unas|el|la|los|las)\b"),
    "de": re.compile(r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b"),
    "vi": re.compile(r"\b(của|là|cái|chiếc|những)\b"),
    "ar": re.compile("\u0627\u0644"),  # wherever it stands in a word, as in MLQA's scorer
}
# Each of these characters is a word. MLQA has only Chinese; the others get its rule since they have no spaces either.
_UNSPACED = {
    "zh": re.compile("([\u4e00-\u9fa5])"),
    "th": re.compile("([\u0e00-\u0e7f])"),
    "lo": re.compile("([\u0e80-\u0eff])"),
    "my": re.compile("([\u1000-\u109f])"),
    "km": re.compile("([\u1780-\u17ff])"),
}
_KOREAN_BRACKETS = re.compile("['\"《》<>〈〉()‘’]")
_DATASETS = {None: "SQuAD", "ja": "JSQuAD", "ko": "KorQuAD"}


@dataclass(frozen=True)
class Score:
    """Mean F1 and exact match, in percent, over `count` labelled questions."""

    f1: float
    em: float
    count: int

    def __str__(self) -> str:
        return f"F1: {self.f1:05.2f}, EM: {self.em:05.2f}"


@dataclass(frozen=True)
class Scores:
    """`overall` is the mean over questions, so a larger dataset weighs more."""

    overall: Score
    datasets: dict[str, Score]
    # These are there only if some questions have no answer.
    answerable: Score | None = None
    unanswerable: Score | None = None
    never_answering: Score | None = None
    rules: dict[str, str] | None = field(default=None, compare=False)  # whose rules scored each dataset of questions

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def _overlap(predicted: list[str], gold: list[str]) -> float:
    if not predicted or not gold:
        return float(predicted == gold)
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold))


def _counted(golds: Sequence[str], language: str | None) -> list[str]:
    """As in SQuAD 2.0's scorer, a gold answer such as "the" does not count, and with none the empty one is right."""
    return [gold for gold in golds if normalised(gold, language)] or [""]


def f1(prediction: str, golds: Sequence[str], language: str | None = None) -> float:
    """Word overlap with the closest gold answer, from 0 to 1."""
    predicted = words(prediction, language)
    return max(_overlap(predicted, words(gold, language)) for gold in _counted(golds, language))


def exact_match(prediction: str, golds: Sequence[str], language: str | None = None) -> float:
    """1 if a gold answer has the same words, apart from case, punctuation and articles; otherwise 0."""
    return float(normalised(prediction, language) in (normalised(gold, language) for gold in _counted(golds, language)))


def marks(example: Example, answer: str) -> tuple[float, float]:
    """F1 and exact match, from 0 to 1."""
    golds = [gold.text for gold in example.answers or ()]
    return f1(answer, golds, example.language), exact_match(answer, golds, example.language)


def score(examples: Sequence[Example], answers: Mapping[tuple[str, str], str]) -> Scores | None:
    """Score `answers`, keyed by `Example.key`. A missing answer scores 0. None if no question is labelled."""
    labelled = [example for example in examples if example.answers is not None]
    if not labelled:
        return None
    found = [(item, marks(item, answers[item.key]) if item.key in answers else (0.0, 0.0)) for item in labelled]

    def mean_where(holds: Callable[[Example], object]) -> Score | None:
        pairs = [pair for example, pair in found if holds(example)]
        return _mean(pairs) if pairs else None

    rules: dict[str, str] = {}
    for dataset, language in dict.fromkeys((example.dataset, example.language) for example in labelled):
        rules[dataset] = f"{rules[dataset]} and {rules_name(language)}" if dataset in rules else rules_name(language)
    scores = Scores(_mean([pair for _, pair in found]), _by_dataset(found), rules=rules)
    if unanswerable := mean_where(lambda example: not example.answers):
        never = _mean([marks(example, "") for example in labelled])
        answerable = mean_where(lambda example: example.answers)
        scores = replace(scores, answerable=answerable, unanswerable=unanswerable, never_answering=never)
    return scores


def _by_dataset(found: Iterable[tuple[Example, tuple[float, float]]]) -> dict[str, Score]:
    datasets = defaultdict(list)
    for example, pair in found:
        datasets[example.dataset].append(pair)
    return {name: _mean(pairs) for name, pairs in datasets.items()}


def _mean(pairs: Sequence[tuple[float, float]]) -> Score:
    f1s, ems = zip(*pairs, strict=True)
    return Score(100 * fmean(f1s), 100 * fmean(ems), len(pairs))


def log_scores(scores: Scores, unit: str = "question", heading: str = "Eval") -> None:
    """Log a line for each dataset, then the course's one `Eval` line, which students' own scripts search for."""
    parts = {
        "with an answer": scores.answerable,
        "with no answer": scores.unanswerable,
        "never answering": scores.never_answering,
    }
    rows = [*scores.datasets.items(), *((name, result) for name, result in parts.items() if result)]
    width = max((len(name) for name, _ in rows), default=0)
    for name, result in rows:
        questions = f"{result.count:,} {unit}{'' if result.count == 1 else 's'}"
        rules = f"  by {scores.rules[name]}" if scores.rules and name in scores.rules else ""
        log.info("  %-*s  F1 %6.2f  EM %6.2f  (%s)%s", width, name, result.f1, result.em, questions, rules)
    log.info("%s %s", heading, scores.overall)


def rules_name(language: str | None) -> str:
    return f"{_DATASETS[language]}'s rules" if language in _DATASETS else f"MLQA's rules for {language}"


def normalised(text: str, language: str | None = None) -> str:
    """What two answers must share to match exactly."""
    text = text.lower()
    if language == "ja":  # JSQuAD drops only a closing full stop
        return " ".join(text.rstrip("。").split())
    if language == "ko":  # KorQuAD takes quotes and brackets for spaces
        return " ".join(_KOREAN_BRACKETS.sub(" ", text).translate(_ASCII_PUNCTUATION).split())
    text = text.translate(_ASCII_PUNCTUATION)
    if language:
        text = "".join(character for character in text if not unicodedata.category(character).startswith("P"))
    if articles := _ARTICLES.get(language or "en"):
        text = articles.sub(" ", text)
    if unspaced := _UNSPACED.get(language or "en"):
        text = unspaced.sub(r" \1 ", text)
    return " ".join(text.split())


def words(text: str, language: str | None = None) -> list[str]:
    """What F1 counts. For JSQuAD that is characters, and for KorQuAD characters other than spaces."""
    text = normalised(text, language)
    if language == "ja":
        return list(text)
    return list(text.replace(" ", "")) if language == "ko" else text.split()
