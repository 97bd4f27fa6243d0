"""Gold answers: read from any of the ways in which files write them, and checked against the passage."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from robustqa.data.records import Answer
from robustqa.files.cell_formats import Formatted
from robustqa.files.fields import Malformed, as_flag, as_offset, as_text, named, shown

_CANDIDATES = 10_000  # occurrences tried on each side, which keeps a repetitive passage cheap
_LOOSE_WORDS = 100  # the longest answer that is sought with any spacing, for the same reason
_TYPED_CHARS = 2000  # and the longest that is sought in any case
_STOPS, _QUOTES = " .,;:!?…。", "'‘’ʼ`´\"“”„«»"
_ALIKE = {mark: f"[{marks}]" for marks in (_QUOTES, "-‐‑–—−") for mark in marks} | {"…": r"(?:…|\.\.\.)"}
# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words. Korean adds particles.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
_INSIDE_NUMBER = re.compile(r"(?<=\d)[.,:]\d|(?<=\d[.,:])\d")


class _Claim(NamedTuple):
    text: str
    start: int | None  # as the file says
    is_span: bool = False  # the file gave only offsets, and the text is what stands between them


def gold_answers(
    fields: dict[str, Any], context: str, faults: Counter[str], spans: Counter[bool]
) -> tuple[Answer, ...] | None:
    """A row's answers, with true offsets.

    Repairs are counted in `faults`. Answers that had only offsets are counted in `spans`, by whether they cut a word.
    """
    if as_flag(fields.get("is_impossible"), "is_impossible"):
        return ()
    claims = list(_claims(fields.get("answers"), fields.get("answer_start"), fields.get("answer_end"), context))
    if detected := list(_mrqa_claims(fields.get("detected_answers"), context)):
        known = {claim.text for claim in detected}
        claims = detected + [claim for claim in claims if claim.text not in known]
    answers = []
    for text, claimed, is_span in claims:
        if text.strip():
            answer = _locate(context, text, claimed)
            # MRQA's other answers are other wordings, which its scorer takes as they are.
            typed = _as_typed(context, text, claimed or 0) if answer.start is None and not detected else None
            if typed or (claimed is not None and answer.start not in (claimed, None)):
                faults["repaired"] += 1
            if is_span:
                spans[is_inside_word(context, answer)] += 1
            answers.append(typed or answer)
    return tuple(answers) or None


def _claims(value: Any, start: Any, end: Any, context: str) -> Iterator[_Claim]:
    if isinstance(value, dict):
        fields = named(value)
        if value and not ({"text", "answers"} & set(fields) or {"answer_start", "answer_end"} <= set(fields)):
            raise Malformed(
                f"an answer has the keys {shown(list(value))}. Give it `text` and `answer_start`, "
                "or name the key of its text with --fields answer=ANSWERS.KEY."
            )
        text = fields.get("text", fields.get("answers"))
        yield from _claims(text, fields.get("answer_start", start), fields.get("answer_end", end), context)
    elif isinstance(value, list) and start is None and _is_span(value, context):
        yield from _span(value[0], value[1], context)
    elif isinstance(value, list) and value:
        for item, first, last in zip(value, _padded(start), _padded(end), strict=False):
            if isinstance(item, list) and _starts_with_offsets(item):
                yield from _span(item[0], item[1], context)
            else:
                yield from _claims(item, first, last, context)
    elif value in (None, "", []):
        for first, last in zip(start if isinstance(start, list) else [start], _padded(end), strict=False):
            yield from _span(first, last, context)
    elif isinstance(value, Formatted):
        spellings = (text for text in value.spellings(context) if _as_typed(context, text, 0))
        yield _Claim(next(spellings, str(value)), as_offset(next(_padded(start))))
    else:
        text, first, last = as_text(value, "answer"), as_offset(next(_padded(start))), next(_padded(end))
        # Label Studio writes each line break of a marked text as a backslash and an n.
        if type(last) is int and "\\n" in text and re.sub(r"[\r\n]", r"\\n", context[first:last]) == text:
            text = context[first:last]
        yield _Claim(text, first)


def _padded(offsets: Any) -> Iterator[Any]:
    """An offset for each answer, for as long as there are any."""
    return chain(offsets if isinstance(offsets, list) else [offsets], repeat(None))


def _starts_with_offsets(value: list[Any]) -> bool:
    """As annotation tools write a span: [29, 42], or with its label, [29, 42, "ANSWER"]."""
    return [type(item) for item in value] in ([int, int], [int, int, str])


def _is_span(value: list[Any], context: str) -> bool:
    """In a plain list, [3, 7] may also be two answers. It is, if the passage has them or has no such span."""
    if not _starts_with_offsets(value) or not 0 <= value[0] < value[1] <= len(context):
        return False
    return any(_locate(context, str(item), None).start is None for item in value) and not _cuts_word(
        context, *value[:2]
    )


def _span(start: Any, end: Any, context: str) -> Iterator[_Claim]:
    """The text between two offsets, of which the end is exclusive. Blank or equal ones say that there is none."""
    first, last = as_offset(start), as_offset(end, "answer_end")
    if first is None or last is None or first == last:
        return
    meanings = zip(_meanings(context, first), _meanings(context, last), strict=True)
    spans = [(left, right) for left, right in meanings if left < right <= len(context)]
    if not spans:
        raise Malformed(
            f"the answer's offsets {first} and {last} mark no part of a passage of {len(context):,} characters. "
            "Give its first character and the one after its last, counted from 0, or give its text."
        )
    left, right = next((span for span in spans if not _cuts_word(context, *span)), spans[0])
    yield _Claim(context[left:right], left, is_span=True)


def _mrqa_claims(detected: Any, context: str) -> Iterator[_Claim]:
    """MRQA's spans include their end, and may differ from their `text` in case, articles and punctuation."""
    try:
        if isinstance(detected, dict) and detected:  # Hugging Face turns each list of objects into an object of lists
            pairs = zip(detected["text"], detected["char_spans"], strict=True)
            detected = [{"text": text, "char_spans": spans} for text, spans in pairs]
        for answer in detected or ():
            text, spans = as_text(answer.get("text", ""), "answer"), answer["char_spans"]
            for span in zip(spans["start"], spans["end"], strict=True) if isinstance(spans, dict) else spans:
                start, end = map(as_offset, (span["start"], span["end"]) if isinstance(span, dict) else span)
                found = "" if start is None or end is None else context[start : end + 1]
                fits = found == text or not text or (found and _letters(found) == _letters(text))
                yield _Claim(found if fits else text, start)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Malformed("detected_answers is not MRQA's. Give each a `text` and `char_spans`, as pairs.") from None


def _letters(text: str) -> str:
    return re.sub(r"\b(?:a|an|the)\b|[\W_]", "", text.lower())


def _locate(context: str, text: str, claimed: int | None) -> Answer:
    """The answer where it is claimed to be, or else at the nearest place where it stands as whole words."""
    for start in _meanings(context, claimed):
        if context[start : start + len(text)] == text:
            return Answer(text, start)
    near = _past_carriage_returns(context, min(claimed or 0, len(context)))
    for form in _forms(context, text):
        starts: list[int] = []
        for side in (_before(context, form, near), _after(context, form, near)):
            whole = (at for at in islice(side, _CANDIDATES) if not _cuts_word(context, at, at + len(form)))
            starts += islice(whole, 1)
        if starts:
            return Answer(form, min(starts, key=lambda at: abs(at - near)))
    return Answer(text, None)


def _meanings(context: str, offset: int | None) -> Iterator[int]:
    """Where an offset falls if it counts characters, line ends as one, UTF-16 units as browsers do, or bytes."""
    if offset is not None:
        yield offset
        yield _past_carriage_returns(context, offset)
        for encoding, unit in () if context.isascii() else (("utf-16-le", 2), ("utf-8", 1)):
            units = context[:offset].encode(encoding, "replace")
            yield len(units[: unit * offset].decode(encoding, "ignore")) if unit * offset <= len(units) else offset


def _as_typed(context: str, text: str, near: int) -> Answer | None:
    """The whole words that somebody typed as `text`: in another case, with plainer marks, or with a full stop."""
    text = unicodedata.normalize("NFC", text.strip())
    case = 0 if text.isupper() and len(text) < 5 else re.IGNORECASE  # "US" is not "us"
    for form in dict.fromkeys([text, text.rstrip(_STOPS), text.rstrip(_STOPS + _QUOTES).lstrip(_QUOTES)]):
        if any(map(str.isalnum, form)) and len(form) <= _TYPED_CHARS:
            pattern = r"\s+".join(
                "".join(_ALIKE.get(mark) or re.escape(mark) for mark in word) for word in form.split()
            )
            matches = islice(re.finditer(pattern, context, case), _CANDIDATES)
            found = [Answer(match[0], match.start()) for match in matches]
            if whole := [answer for answer in found if not is_inside_word(context, answer)]:
                return min(whole, key=lambda answer: abs((answer.start or 0) - near))
    return None


def is_inside_word(context: str, answer: Answer) -> bool:
    return answer.start is not None and _cuts_word(context, answer.start, answer.start + len(answer.text))


def _forms(context: str, text: str) -> Iterator[str]:
    """`text`, then what looks the same on a screen: other line ends or spaces, accents composed or apart."""
    yield text
    unix = text.strip().replace("\r\n", "\n")
    spellings = dict.fromkeys([unix, unicodedata.normalize("NFC", unix), unicodedata.normalize("NFD", unix)])
    yield from (text.strip(), *spellings, unix.replace("\n", "\r\n"))
    for words in map(str.split, spellings):
        if 1 < len(words) <= _LOOSE_WORDS and (match := re.search(r"\s+".join(map(re.escape, words)), context)):
            yield match[0]


def _past_carriage_returns(context: str, offset: int) -> int:
    """Where an offset falls that was counted before the passage's line ends became CRLF."""
    counted = 0
    while extra := context.count("\r\n", counted, offset + 1):
        counted, offset = offset, offset + extra
    return offset


def _after(context: str, text: str, start: int) -> Iterator[int]:
    while (start := context.find(text, start)) >= 0:
        yield start
        start += 1


def _before(context: str, text: str, start: int) -> Iterator[int]:
    while start > 0 and (start := context.rfind(text, 0, start + len(text) - 1)) >= 0:
        yield start


def _cuts_word(context: str, start: int, end: int) -> bool:
    """Whether either edge lies inside a word or a number, as with `art` in `party` or `5` in `2.5`."""
    for edge in (start, end):
        if 0 < edge < len(context):
            pair = context[edge - 1 : edge + 1]
            # The categories are those of letters, numbers and marks. An accent or a vowel sign is a mark.
            is_word = all(unicodedata.category(letter)[0] in "LNM" for letter in pair) and not _UNSPACED.search(pair)
            if is_word or _INSIDE_NUMBER.match(context, edge):
                return True
    return False
