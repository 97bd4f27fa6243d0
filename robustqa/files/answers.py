"""One row's gold answers: read from any of the ways in which files write them, and found in the passage."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

from robustqa.data.records import Answer
from robustqa.files.fields import Malformed, Record, as_list, as_text, named, shown
from robustqa.files.workbooks import Formatted

_CANDIDATES = 10_000  # the most occurrences that are tried, which keeps a repetitive passage cheap
_LOOSE_WORDS = 100  # the longest answer that is sought with any spacing, for the same reason
_TYPED_CHARS = 2000  # and the longest that is sought in any case
_STOPS, _QUOTES = " .,;:!?…。", "'‘’ʼ`´\"“”„«»"
_ALIKE = {mark: f"[{marks}]" for marks in (_QUOTES, "-‐‑–—−") for mark in marks} | {"…": r"(?:…|\.\.\.)"}
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words. Korean adds particles.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
_INSIDE_NUMBER = re.compile(r"(?<=\d)[.,:]\d|(?<=\d[.,:])\d")


def gold_answers(fields: Record, context: str, marker: str | None, counts: Counter[str]) -> tuple[Answer, ...] | None:
    """A row's answers, with true offsets. If its only answer is the `marker`, it is unanswerable."""
    if _is_true(fields.get("is_impossible")):
        return ()
    claims = list(_mrqa_claims(fields["detected_answers"], context)) if fields.get("detected_answers") else []
    detected = {text for text, _ in claims}
    for value, start, end in _claims(context, *map(fields.get, ("answers", "answer_start", "answer_end"))):
        if value in (None, "", []):
            claims += [(span.text, span.start) for span in _between(context, start, end, counts)]
        elif (text := _text_of(value, start, end, context)) not in detected:
            claims.append((text, _offset(start)))
    answers = []
    for text, claimed in claims:
        if text.strip():
            answer = _located(context, text, claimed)
            # MRQA's other answers are other wordings, which its scorer takes as they are.
            typed = _as_typed(context, text, claimed or 0) if answer.start is None and not detected else None
            if typed or (claimed is not None and answer.start not in (claimed, None)):
                counts["repaired"] += 1
            answers.append(typed or answer)
    if answers and marker:
        return tuple(answer for answer in answers if answer.text.strip().casefold() != marker.strip().casefold())
    return tuple(answers) or None


def _claims(context: str, value: Any, start: Any, end: Any) -> Iterator[tuple[Any, Any, Any]]:
    """The text, start and end of each answer in a value, which may be one answer, an object or a list."""
    if isinstance(value, dict):
        fields = named(value)
        if value and not ("text" in fields or "answers" in fields or {"answer_start", "answer_end"} <= set(fields)):
            raise Malformed(
                f"an answer has the keys {shown(list(value))}. Give it `text` and `answer_start`, "
                "or name the key of its text with --fields answer=ANSWERS.KEY."
            )
        text = fields.get("text", fields.get("answers"))
        yield from _claims(context, text, fields.get("answer_start", start), fields.get("answer_end", end))
    elif value in (None, "", []):
        yield from zip(repeat(None), as_list(start), _padded(end), strict=False)
    elif not isinstance(value, list):
        yield value, next(_padded(start)), next(_padded(end))
    elif start is None and _has_offsets(value) and _are_no_answers(value, context):
        yield None, value[0], value[1]
    else:
        for item, first, last in zip(value, _padded(start), _padded(end), strict=False):
            if _has_offsets(item):
                yield None, item[0], item[1]
            else:
                yield from _claims(context, item, first, last)


def _padded(offsets: Any) -> Iterator[Any]:
    """An offset for each answer, and blanks once there are no more."""
    return chain(as_list(offsets), repeat(None))


def _has_offsets(value: Any) -> bool:
    """As annotation tools write a span: [29, 42], or with its label, [29, 42, "ANSWER"]."""
    return isinstance(value, list) and [type(item) for item in value] in ([int, int], [int, int, str])


def _are_no_answers(value: list[Any], context: str) -> bool:
    """In a plain list, [3, 7] may also be two answers. It is, if the passage has them or has no such span."""
    is_span = 0 <= value[0] < value[1] <= len(context) and not cuts_word(context, value[0], value[1])
    return is_span and any(_located(context, str(item), None).start is None for item in value)


def _text_of(value: Any, start: Any, end: Any, context: str) -> str:
    if isinstance(value, Formatted):  # a workbook's number or date, which the passage may write in another way
        return next((text for text in value.spellings(context) if _as_typed(context, text, 0)), str(value))
    text = as_text(value, "answer")
    # Label Studio writes each line break of a marked text as a backslash and an n.
    if (
        type(end) is int
        and "\\n" in text
        and re.sub(r"[\r\n]", r"\\n", marked := context[_offset(start) : end]) == text
    ):
        return marked
    return text


def _between(context: str, start: Any, end: Any, counts: Counter[str]) -> list[Answer]:
    """The text between two offsets, of which the end is exclusive. Blank or equal ones say that there is none."""
    first, last = _offset(start), _offset(end, "answer_end")
    if first is None or last is None or first == last:
        return []
    meanings = zip(_meanings(context, first), _meanings(context, last), strict=True)
    spans = [(left, right) for left, right in meanings if left < right <= len(context)]
    if not spans:
        raise Malformed(
            f"the answer's offsets {first} and {last} mark no part of a passage of {len(context):,} characters. "
            "Give its first character and the one after its last, counted from 0, or give its text."
        )
    return [counted_span(context, *min(spans, key=lambda span: cuts_word(context, *span)), counts)]


def counted_span(context: str, start: int, end: int, counts: Counter[str]) -> Answer:
    """An answer that has only offsets. If many cut a word, they were not counted as we count them."""
    counts["cut_spans" if cuts_word(context, start, end) else "whole_spans"] += 1
    return Answer(context[start:end], start)


def _mrqa_claims(detected: Any, context: str) -> Iterator[tuple[str, int | None]]:
    """MRQA's spans include their end, and may differ from their `text` in case, articles and punctuation."""
    try:
        if isinstance(detected, dict):  # Hugging Face turns each list of objects into an object of lists
            pairs = zip(detected["text"], detected["char_spans"], strict=True)
            detected = [{"text": text, "char_spans": spans} for text, spans in pairs]
        for answer in detected:
            text, spans = as_text(answer.get("text", ""), "answer"), answer["char_spans"]
            for span in zip(spans["start"], spans["end"], strict=True) if isinstance(spans, dict) else spans:
                start, end = map(_offset, (span["start"], span["end"]) if isinstance(span, dict) else span)
                found = "" if start is None or end is None else context[start : end + 1]
                fits = found == text or not text or (found and _letters(found) == _letters(text))
                yield found if fits else text, start
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Malformed("detected_answers is not MRQA's. Give each a `text` and `char_spans`, as pairs.") from None


def _letters(text: str) -> str:
    return re.sub(r"\b(?:a|an|the)\b|[\W_]", "", text.lower())


def _offset(value: object, name: str = "answer_start") -> int | None:
    """Negative and blank offsets are the usual ways to say that there is none."""
    if isinstance(value, Formatted):
        value = value.value
    elif isinstance(value, str):
        if (text := value.strip().lower()) in ("", "-", "na", "n/a", "#n/a", "nan", "none", "null"):
            return None
        if number := re.fullmatch(r"'?([-+]?\d{1,3}(?:[,.'\s]?\d{3}){0,5})(?:[.,]0{1,2})?|\((\d{1,9}), ?\d+\)", text):
            value = int(re.sub(r"[^-\d]", "", number[1] or number[2]))  # as in 1,200.0, or the start of (29, 42)
        elif re.fullmatch(r"\d([.,]\d+)?e\+?\d\d?", text):  # as numpy.savetxt writes every number
            value = float(text.replace(",", "."))
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value) if value >= 0 else None
    if value is not None:
        raise Malformed(f"{name} is {shown(value)}. Give a whole number of characters, or leave it out.")
    return None


def _is_true(flag: object) -> bool:
    word = "" if flag is None else str(flag).strip().lower()
    if word not in ("true", "1", "1.0", "yes", "false", "0", "0.0", "no", ""):
        raise Malformed(f"is_impossible is {shown(flag)}. Write true or false.")
    return word in ("true", "1", "1.0", "yes")


def _located(context: str, text: str, claimed: int | None) -> Answer:
    """The answer where it is claimed to be, or else at the nearest place where it stands as whole words."""
    for start in _meanings(context, claimed):
        if context.startswith(text, start):
            return Answer(text, start)
    near = _past_carriage_returns(context, min(claimed or 0, len(context)))
    for form in _look_alikes(context, text):
        if answer := _nearest(context, _occurrences(context, form), near):
            return answer
    return Answer(text, None)


def _meanings(context: str, offset: int | None) -> Iterator[int]:
    """Where an offset falls if it counts characters, line ends as one, UTF-16 units as browsers do, or bytes."""
    if offset is not None:
        yield offset
        yield _past_carriage_returns(context, offset)
        for encoding, unit in () if context.isascii() else (("utf-16-le", 2), ("utf-8", 1)):
            units = context[:offset].encode(encoding, "replace")
            yield len(units[: unit * offset].decode(encoding, "ignore")) if unit * offset <= len(units) else offset


def _past_carriage_returns(context: str, offset: int) -> int:
    """Where an offset falls that was counted before the passage's line ends became CRLF."""
    counted = 0
    while extra := context.count("\r\n", counted, offset + 1):
        counted, offset = offset, offset + extra
    return offset


def _look_alikes(context: str, text: str) -> Iterator[str]:
    """`text`, then what looks the same on a screen: other line ends or spaces, accents composed or apart."""
    yield text
    unix = text.strip().replace("\r\n", "\n")
    spellings = dict.fromkeys([unix, unicodedata.normalize("NFC", unix), unicodedata.normalize("NFD", unix)])
    yield from (text.strip(), *spellings, unix.replace("\n", "\r\n"))
    for words in map(str.split, spellings):
        if 1 < len(words) <= _LOOSE_WORDS and (match := re.search(r"\s+".join(map(re.escape, words)), context)):
            yield match[0]


def _as_typed(context: str, text: str, near: int) -> Answer | None:
    """The whole words that somebody typed as `text`: in another case, with plainer marks, or with a full stop."""
    text = unicodedata.normalize("NFC", text.strip())
    case = 0 if text.isupper() and len(text) < 5 else re.IGNORECASE  # "US" is not "us"
    for form in dict.fromkeys([text, text.rstrip(_STOPS), text.rstrip(_STOPS + _QUOTES).lstrip(_QUOTES)]):
        if any(map(str.isalnum, form)) and len(form) <= _TYPED_CHARS:
            words = ("".join(_ALIKE.get(mark) or re.escape(mark) for mark in word) for word in form.split())
            matches = islice(re.finditer(r"\s+".join(words), context, case), _CANDIDATES)
            if answer := _nearest(context, map(re.Match.span, matches), near):
                return answer
    return None


def _occurrences(context: str, text: str) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := context.find(text, start + 1)) >= 0:
        yield start, start + len(text)


def _nearest(context: str, spans: Iterable[tuple[int, int]], near: int) -> Answer | None:
    """Of the spans that cut no word, the one that starts nearest to an offset. They come in order, so nearest to 0."""
    ranked = islice(sorted(spans, key=lambda span: abs(span[0] - near)) if near else spans, _CANDIDATES)
    return next(
        (Answer(context[start:end], start) for start, end in ranked if not cuts_word(context, start, end)), None
    )


def cuts_word(context: str, start: int, end: int) -> bool:
    """Whether either edge lies inside a word or a number, as with `art` in `party` or `5` in `2.5`."""
    for edge in (start, end):
        if 0 < edge < len(context):
            pair = context[edge - 1 : edge + 1]
            # The categories are those of letters, numbers and marks. An accent or a vowel sign is a mark.
            is_word = all(unicodedata.category(letter)[0] in "LNM" for letter in pair) and not _UNSPACED.search(pair)
            if is_word or _INSIDE_NUMBER.match(context, edge):
                return True
    return False
