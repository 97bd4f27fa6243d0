"""What only all of a file's answers together can tell: that they are ranges, a marker, or no answers at all."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from robustqa.data.records import Answer, Example
from robustqa.files.answers import is_inside_word
from robustqa.files.column_names import Columns, Entry
from robustqa.files.fields import Malformed, ReadSettings, shown

_RANGE = re.compile(r"(\d{1,7}) ?[:–-] ?(\d{1,7})|\((\d{1,7}), ?(\d{1,7})\)")
_MARKER = re.compile(r"\W*(no|cannot|not|un)\W?_?answer(able)?\W*|answer.?not.?found|#?n/a", re.IGNORECASE)
_VERDICTS = ("accept", "reject", "ignore")  # Prodigy keeps these under `answer`
_MOST_TRIALS = 20

ReadWith = Callable[[dict[str, str]], list[Example]]  # reads the file's first rows again, with more --fields


@dataclass
class Questions:
    """What one pass over a file's entries finds."""

    examples: list[Example] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    spans: Counter[bool] = field(default_factory=Counter)  # answers that had only offsets, by whether they cut a word
    empty: dict[int, str] = field(default_factory=dict)  # the place of each question whose answer is there, but empty
    absent: list[str] = field(default_factory=list)  # and of each that has no key for one

    @property
    def is_labelled(self) -> bool:
        return len(self.empty) + len(self.absent) < len(self.examples)


def not_rejected(entries: Iterator[Entry], columns: Columns) -> Iterator[Entry]:
    """Once --fields names another column for the answers, `answer` may be the annotator's verdict on the row."""
    may_judge = dict(columns.wanted).get("answers", "answer").lower() != "answer"
    rejected = []
    for entry in entries:
        verdict = entry.columns.get("answer")
        if may_judge and verdict in _VERDICTS:
            columns.unused.pop("answer", None)
            if verdict != "accept":
                rejected.append(entry.place)
                continue
            if entry.fields.get("answers") == verdict:  # nothing was marked, so the row lacks the named column
                entry.fields["answers"] = None
        yield entry
    if rejected:
        columns.notes.append(f"{rejected[0]}: left out, as its annotator did not accept it ({len(rejected):,} in all).")


def from_ranges(examples: list[Example], marker: str | None, spans: Counter[bool]) -> list[Example]:
    """If every answer is written as `29:42`, and most are no text of their passage, they are its offsets."""
    answers = [answer for answer in _answers(examples) if not _is(marker, answer)]
    if 2 * sum(answer.start is None for answer in answers) <= len(answers):
        return examples
    if not all(_RANGE.search(answer.text) and not _RANGE.sub("", answer.text).strip(" ,;|") for answer in answers):
        return examples

    def spanned(context: str, answer: Answer) -> Iterator[Answer]:
        for groups in _RANGE.findall(answer.text):
            start, end = map(int, filter(None, groups))
            if start < end <= len(context):
                spans[is_inside_word(context, found := Answer(context[start:end], start))] += 1
                yield found

    return [
        replace(item, answers=tuple(new for old in item.answers for new in [*spanned(item.context, old)] or [old]))
        if item.answers
        else item
        for item in examples
    ]


def without_marker(example: Example, marker: str) -> Example:
    """A question whose only answer is the marker is unanswerable."""
    answers = example.answers and tuple(answer for answer in example.answers if not _is(marker, answer))
    return replace(example, answers=answers)


def judge(
    found: Questions, columns: Columns, settings: ReadSettings, read_with: ReadWith
) -> tuple[str | None, list[str]]:
    """Why the labels can be neither trained on nor scored, if that is so, and what else the user should know."""
    absent, hint = _about_absent_answers(found.examples), ""
    if (absent or not found.is_labelled) and (fields := _working_fields(columns, read_with)):
        hint = f" With {_flag({**settings.fields, **fields})} the answers are found in their passages."
    notes = [*columns.about_unused(found.is_labelled, hint), *_about_blanks(found, settings)]
    if marker := _undeclared_marker(found.examples):
        flag = _flag({**settings.fields, "no_answer": " ".join(marker.split())[:100]})
        return f'its answers: {shown(marker)} is a marker for "no answer". Add {flag} to declare it.', notes
    if absent:
        return absent + hint, notes
    if cut := found.spans[True]:
        note = (
            f"its offsets: {cut:,} of {found.spans.total():,} answers start or end inside a word. "
            "Count characters from 0, not words, and end one past the answer's last character."
        )
        if cut > found.spans[False]:
            return note, notes
        notes.append(note)
    return None, notes


def sample(examples: Sequence[Example]) -> str:
    golds = ((item.question, gold.text) for item in examples for gold in item.answers or () if gold.start is not None)
    return next((f"Check one: {question[:100]!r} has the answer {text[:300]!r}." for question, text in golds), "")


def _about_blanks(found: Questions, settings: ReadSettings) -> Iterator[str]:
    empty, absent, count = list(found.empty.values()), found.absent, len(found.examples)
    if not found.is_labelled:
        # SQuAD's layout writes an unlabelled set with empty lists, so only in other files are they a surprise.
        if empty and (settings.empty_is_unanswerable or "qas[" not in empty[0]):
            yield (
                f"{empty[0]}: all {len(empty):,} answer(s) are empty, so the file is unlabelled, even with "
                "--empty-is-unanswerable. If the answers are in another column, name it with --fields answer=COLUMN."
            )
        return
    if empty and not settings.empty_is_unanswerable:
        yield (
            f"{empty[0]}: {len(empty):,} of {count:,} questions have an empty answer, so they count as unlabelled: "
            "they are not scored, and only --teacher trains on them. "
            "If their passages do not answer them, add --empty-is-unanswerable."
        )
    if absent:
        yield (
            f"{absent[0]}: {len(absent):,} of {count:,} questions have no key for an answer, unlike the others, so "
            "they count as unlabelled and are not scored. Add their answers, or `is_impossible`."
        )


def _undeclared_marker(examples: Sequence[Example]) -> str | None:
    """An answer that stands for "no answer": it says so, or it was added to every passage."""
    passages = {example.context for example in examples}
    for text, is_absent in dict.fromkeys((item.text.strip(), item.start is None) for item in _answers(examples)):
        if _MARKER.fullmatch(text) and (is_absent or all(text in passage for passage in passages)):
            return text
        if len(passages) > 1 and len(text.split()) < 4 and all(item.rstrip().endswith(text) for item in passages):
            # A real answer is part of a sentence, and a marker follows the last one.
            after_stop = sum(item.rstrip().removesuffix(text).rstrip().endswith((".", "!", "?")) for item in passages)
            if 2 * after_stop > len(passages) and not text.endswith("."):
                return text
    return None


def _about_absent_answers(examples: Sequence[Example]) -> str | None:
    """Why the column that was read holds no answers. A verdict such as `accept` is in a passage now and then."""
    answers = _answers(examples)
    absent = [answer for answer in answers if answer.start is None]
    are_verdicts = len(absent) > max(10, len(answers) / 2) and len({answer.text.lower() for answer in answers}) <= 4
    if not absent or (len(absent) < len(answers) and not are_verdicts):
        return None
    return (
        f"its answers: {len(absent):,} of {len(answers):,} are not in their passage, such as {shown(absent[0].text)}, "
        "so it cannot be trained on or scored. An answer must be copied from its passage."
    )


def _working_fields(columns: Columns, read_with: ReadWith) -> dict[str, str]:
    """The --fields under which the most different answers stand in their passages. It is empty if none works."""
    best, most = {}, 0
    for fields in islice(_candidates(columns), _MOST_TRIALS):
        with suppress(Malformed):
            examples = read_with(fields)
            found = [
                answer.text
                for example in examples
                for answer in example.answers or ()
                if answer.start is not None and not is_inside_word(example.context, answer)
            ]
            if 2 * len(found) > len(_answers(examples)) and len(set(found)) > most:
                best, most = fields, len(set(found))
    return best


def _flag(fields: Mapping[str, str]) -> str:
    return "--fields " + shlex.quote(",".join(f"{name}={column}" for name, column in fields.items()))


def _candidates(columns: Columns) -> Iterator[dict[str, str]]:
    """Each column and each key inside it as the answer, and each two whole numbers side by side as its offsets."""
    values = {}
    for key, (_, value) in columns.unused.items():
        values[key] = value
        if isinstance(inner := value[0] if isinstance(value, list) else value, dict):
            values |= {f"{key}.{part}": item for part, item in inner.items()}
    values = {key: value for key, value in values.items() if len(key) <= 60 and key.isprintable()}
    numbers = [key for key, value in values.items() if isinstance(value, int | str) and str(value).isdecimal()]
    yield from ({"answer": key} for key in values if key not in numbers)
    yield from ({"answer_start": start, "answer_end": end} for start, end in pairwise(numbers))
    yield from ({"answer": key} for key in numbers)


def _answers(examples: Sequence[Example]) -> list[Answer]:
    return [answer for example in examples for answer in example.answers or ()]


def _is(marker: str | None, answer: Answer) -> bool:
    return marker is not None and answer.text.strip().casefold() == marker.strip().casefold()
