"""What only all of a file's answers together can tell: that they are ranges, a marker or none, and their language."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from robustqa.data.records import Answer, Example
from robustqa.errors import UserError
from robustqa.files.answers import counted_span, cuts_word
from robustqa.files.fields import Columns, Malformed, ReadSettings, Record, as_list, listed, shown, spelling

_RANGE = re.compile(r"(\d{1,7}) ?[:–-] ?(\d{1,7})|\((\d{1,7}), ?(\d{1,7})\)")
_MARKER = re.compile(r"\W*(no|cannot|not|un)\W?_?answer(able)?\W*|answer.?not.?found|#?n/a", re.IGNORECASE)
_MOST_TRIALS = 20
_LANGUAGE_IN_NAME = re.compile(r"^xquad\.([a-z]{2})$|-context-([a-z]{2})-question-[a-z]{2}$")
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
_RARE = 1 / 20  # any English dataset has a few foreign names among its answers, and they do not change its rules


@dataclass
class Reading:
    """A file's questions, and what was noticed on the way."""

    examples: list[Example] = field(default_factory=list)
    columns: list[Record] = field(default_factory=list)  # of each question's row, if they were asked for
    counts: Counter[str] = field(default_factory=Counter)  # of repaired and dropped answers, blank texts and so on
    empty: dict[int, str] = field(default_factory=dict)  # the place of each question whose answer is there, but empty
    absent: list[str] = field(default_factory=list)  # and of each that has no key for one
    notes: list[str] = field(default_factory=list)  # warnings for the user
    unfit: str | None = None  # why its labels can be neither trained on nor scored

    @property
    def answers(self) -> list[Answer]:
        return [answer for example in self.examples for answer in example.answers or ()]

    @property
    def is_labelled(self) -> bool:
        return len(self.empty) + len(self.absent) < len(self.examples)


def settle(reading: Reading, settings: ReadSettings) -> None:
    """Give the labels their meaning, now that all of them are known, and count the faults."""
    _read_ranges(reading)
    examples = reading.examples
    if reading.is_labelled and settings.empty_is_unanswerable:
        for index in reading.empty:
            examples[index] = replace(examples[index], answers=())
    dropped = sum(answer.start is None for answer in reading.answers)
    blank_questions = sum(not example.question or example.question.isspace() for example in examples)
    blank_passages = sum(not example.context or example.context.isspace() for example in examples)
    reading.counts += Counter(dropped=dropped, blank_questions=blank_questions, blank_passages=blank_passages)


def _read_ranges(reading: Reading) -> None:
    """If every answer is written as `29:42`, and most are no text of their passage, they are its offsets."""
    answers = reading.answers
    are_ranges = all(_RANGE.search(answer.text) and not _RANGE.sub("", answer.text).strip(" ,;|") for answer in answers)
    if not are_ranges or 2 * sum(answer.start is None for answer in answers) <= len(answers):
        return
    for index, example in enumerate(reading.examples):
        found: list[Answer] = []
        for answer in example.answers or ():
            ranges = (map(int, filter(None, groups)) for groups in _RANGE.findall(answer.text))
            spans = [(start, end) for start, end in ranges if start < end <= len(example.context)]
            found += [counted_span(example.context, *span, reading.counts) for span in spans] or [answer]
        reading.examples[index] = replace(example, answers=example.answers and tuple(found))


def judge(reading: Reading, columns: Columns, read_with: Callable[[Record], Reading]) -> Iterator[str]:
    """Give notes on the labels, and mark the reading if they are unfit. `read_with` tries more --fields on the file."""
    dropped, answers, hint = reading.counts["dropped"], reading.answers, ""
    # A column of verdicts such as `accept` has few different texts, of which a passage has one now and then.
    are_verdicts = dropped > max(10, len(answers) / 2) and len({answer.text.lower() for answer in answers}) <= 4
    are_no_answers = are_verdicts or 0 < dropped == len(answers)
    if (are_no_answers or not reading.is_labelled) and (fields := _working_fields(columns, read_with)):
        hint = f" With {_flag(columns, fields)} the answers are found in their passages."

    cut, whole = reading.counts["cut_spans"], reading.counts["whole_spans"]
    about_cuts = (
        f"its offsets: {cut:,} of {cut + whole:,} answers start or end inside a word. "
        "Count characters from 0, not words, and end one past the answer's last character."
    )
    if marker := _undeclared_marker(reading):
        flag = _flag(columns, {"no_answer": " ".join(marker.split())[:100]})
        reading.unfit = f'its answers: {shown(marker)} is a marker for "no answer". Add {flag} to declare it.'
    elif are_no_answers:
        reading.unfit = _about_dropped(reading, "it cannot be trained on or scored") + hint
    elif cut > whole:
        reading.unfit = about_cuts
    elif cut:
        yield about_cuts
    if dropped and not reading.unfit:
        yield _about_dropped(reading, "they are scored but not trained on")

    spare = ("start_position", "end_position") if reading.is_labelled else ()  # beside answers that were read
    if unused := [key for key in columns.unused if spelling(key) not in spare]:
        place, which = columns.unused[unused[0]][0], f"the column{'s' if len(unused) > 1 else ''} {listed(unused)}"
        if reading.is_labelled:
            yield f"{place}: nothing is read from {which}. If one holds the ids or answers, name it with --fields."
        else:
            yield f"{place}: no question has an answer, and nothing is read from {which}.{hint}"
    yield from _about_blanks(reading, columns.settings)


def _about_dropped(reading: Reading, outcome: str) -> str:
    lost = [(gold.text, item.id) for item in reading.examples for gold in item.answers or () if gold.start is None]
    return (
        f"its answers: {len(lost):,} of {len(reading.answers):,} are not in their passage, so {outcome}. "
        f"The first is {shown(lost[0][0])}, of the id {lost[0][1][:100]!r}. Copy each answer from its passage."
    )


def _about_blanks(reading: Reading, settings: ReadSettings) -> Iterator[str]:
    empty, absent, count = list(reading.empty.values()), reading.absent, len(reading.examples)
    # SQuAD's layout writes an unlabelled set with empty lists, so only in other files are they a surprise.
    if empty and not reading.is_labelled and (settings.empty_is_unanswerable or "qas[" not in empty[0]):
        yield (
            f"{empty[0]}: all {len(empty):,} answer(s) are empty, so the file is unlabelled, even with "
            "--empty-is-unanswerable. If the answers are in another column, name it with --fields answer=COLUMN."
        )
    if empty and reading.is_labelled and not settings.empty_is_unanswerable:
        yield (
            f"{empty[0]}: {len(empty):,} of {count:,} questions have an empty answer, so they count as unlabelled: "
            "they are not scored, and only --teacher trains on them. "
            "If their passages do not answer them, add --empty-is-unanswerable."
        )
    if absent and reading.is_labelled:
        yield (
            f"{absent[0]}: {len(absent):,} of {count:,} questions have no key for an answer, unlike the others, so "
            "they count as unlabelled and are not scored. Add their answers, or `is_impossible`."
        )


def _undeclared_marker(reading: Reading) -> str | None:
    """An answer that stands for "no answer": it says so, or it was added to every passage."""
    passages = {example.context for example in reading.examples}
    for text, is_absent in dict.fromkeys((item.text.strip(), item.start is None) for item in reading.answers):
        if _MARKER.fullmatch(text) and (is_absent or all(text in passage for passage in passages)):
            return text
        if len(passages) > 1 and len(text.split()) < 4 and all(item.rstrip().endswith(text) for item in passages):
            # A real answer is part of a sentence, and a marker follows the last one.
            after_stop = sum(item.rstrip().removesuffix(text).rstrip().endswith((".", "!", "?")) for item in passages)
            if 2 * after_stop > len(passages) and not text.endswith("."):
                return text
    return None


def _working_fields(columns: Columns, read_with: Callable[[Record], Reading]) -> Record:
    """The --fields under which the most different answers stand in their passages. It is empty if none works."""
    best, most = {}, 0
    for fields in islice(_candidates(columns), _MOST_TRIALS):
        with suppress(Malformed):
            trial = read_with(fields)
            golds = ((item.context, gold) for item in trial.examples for gold in item.answers or ())
            found = [gold.text for text, gold in golds if gold.end and not cuts_word(text, gold.start or 0, gold.end)]
            if 2 * len(found) > len(trial.answers) and len(set(found)) > most:
                best, most = fields, len(set(found))
    return best


def _candidates(columns: Columns) -> Iterator[Record]:
    """Each column and each key inside it as the answer, and each two whole numbers side by side as its offsets."""
    values = {}
    for key, (_, value) in columns.unused.items():
        values[key] = value
        if isinstance(inner := as_list(value)[0], dict):
            values |= {f"{key}.{part}": item for part, item in inner.items()}
    values = {key: value for key, value in values.items() if len(key) <= 60 and key.isprintable()}
    numbers = [key for key, value in values.items() if isinstance(value, int | str) and str(value).isdecimal()]
    yield from ({"answer": key} for key in values if key not in numbers)
    yield from ({"answer_start": start, "answer_end": end} for start, end in pairwise(numbers))
    yield from ({"answer": key} for key in numbers)


def _flag(columns: Columns, more: Record) -> str:
    """The --fields that was given, with some more."""
    pairs = {**columns.settings.fields, **more}.items()
    return "--fields " + shlex.quote(",".join(f"{name}={column}" for name, column in pairs))


def with_languages(dataset: str, examples: list[Example], settings: ReadSettings) -> list[Example]:
    """Each question with the language whose rules score it. None stands for SQuAD's rules.

    Those rules take an answer with no spaces for one word, and so give a near miss no credit. So the answers' script
    decides, unless the settings do, or the name of one of XQuAD's or MLQA's files.
    """
    if settings.squad_rules:
        return examples
    languages = _by_script(examples)
    if told := settings.language:
        usual = Counter(languages).most_common(1)[0][0]
        fits = usual in (None, told) or (usual, told) == ("zh", "ja")  # short Japanese texts can be without kana
        if right := _MISTAKEN.get(told) if fits else usual:
            raise UserError(f"--language {told} does not fit the answers of {dataset}. Write {right}, or leave it out.")
        if usual or told not in _SCRIPTS:  # or else the flag is meant for the command's other files
            languages = [told] * len(examples)
    elif named := _LANGUAGE_IN_NAME.search(dataset):
        languages = [named[1] or named[2]] * len(examples)
    return [replace(item, language=code) if code else item for item, code in zip(examples, languages, strict=True)]


def _by_script(examples: Sequence[Example]) -> list[str | None]:
    answers = [example.answers[0].text if example.answers else "" for example in examples]
    if sum(_script(answer) is not None for answer in answers) <= _RARE * sum(map(bool, answers)):
        return [None] * len(examples)
    # A number, or a name in Chinese characters, does not show the language. The text around it does.
    found = [_script(text + item.question + item.context[:200]) for text, item in zip(answers, examples, strict=True)]
    counts = Counter(filter(None, found))
    usual = counts.most_common(1)[0][0]
    return [usual if code and counts[code] < 0.1 * counts.total() else code for code in found]


def _script(text: str) -> str | None:
    return None if text.isascii() else next((code for code, letter in _SCRIPTS.items() if letter.search(text)), None)
