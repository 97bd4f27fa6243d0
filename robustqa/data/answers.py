"""Gold answers: read from any of the ways in which files write them, and checked against the passage."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from robustqa.data.fields import Malformed, as_flag, as_offset, as_text, named, shown
from robustqa.data.records import Answer

_Claim = tuple[str, int | None]  # an answer's text, and where the file says that it starts
_CANDIDATES = 50  # occurrences tried on each side, which keeps a repetitive passage cheap
_LOOSE_WORDS = 100  # the longest answer that is sought with any spacing, for the same reason
_TYPED_CHARS = 2000  # and the longest that is sought in any case
_STOPS, _QUOTES = " .,;:!?…。", "'‘’ʼ`´\"“”„«»"
_ALIKE = {mark: f"[{marks}]" for marks in (_QUOTES, "-‐‑–—−") for mark in marks} | {"…": r"(?:…|\.\.\.)"}


def gold_answers(fields: dict[str, Any], context: str, faults: Counter[str]) -> tuple[Answer, ...] | None:
    """A row's answers, with true offsets. Those that had to be repaired or dropped are counted in `faults`."""
    if as_flag(fields.get("is_impossible"), "is_impossible"):
        return ()
    listed = fields.get("answers", fields.get("text") if "answer_start" in fields else None)
    claims = list(_claims(listed, fields.get("answer_start"), context))
    if detected := list(_mrqa_claims(fields.get("detected_answers"), context)):
        known = {text for text, _ in detected}
        claims = detected + [claim for claim in claims if claim[0] not in known]
    answers = []
    for text, claimed in claims:
        if text.strip():
            answer = locate(context, text, claimed)
            # MRQA's other answers are other wordings, which its scorer takes as they are.
            is_doubtful = answer.start is None or (answer.start != claimed and _is_inside_word(context, answer))
            typed = _as_typed(context, text, claimed or 0) if is_doubtful and not detected else None
            answer = typed or answer
            if answer.start is None:
                faults["dropped"] += 1
            elif typed or (claimed is not None and answer.start != claimed):
                faults["repaired"] += 1
            answers.append(answer)
    return tuple(answers) or None


def _claims(value: Any, start: Any, context: str) -> Iterator[_Claim]:
    if isinstance(value, dict):
        fields = named(value)
        text = fields.get("text", fields.get("answers"))
        first, end = fields.get("answer_start", start), fields.get("end", fields.get("answer_end"))
        if text is None and type(first) is type(end) is int:  # a span that was exported without its text
            text = context[first:end]
        elif value and "text" not in fields and "answers" not in fields:
            raise Malformed(
                f"an answer has the keys {shown(list(value))}. Give it `text` and `answer_start`, "
                "or name the key of its text with --fields answer=ANSWERS.KEY."
            )
        yield from _claims(text, first, context)
    elif isinstance(value, list):
        starts = start if isinstance(start, list) else [start]
        for index, item in enumerate(value):
            yield from _claims(item, starts[index] if index < len(starts) else None, context)
    elif value is not None:
        if isinstance(start, list):
            start = start[0] if start else None
        yield as_text(value, "answer"), as_offset(start)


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
                yield found if fits else text, start
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Malformed("detected_answers is not MRQA's. Give each a `text` and `char_spans`, as pairs.") from None


def _letters(text: str) -> str:
    return re.sub(r"\b(?:a|an|the)\b|[\W_]", "", text.lower())


def locate(context: str, text: str, claimed: int | None) -> Answer:
    """The answer where it is claimed to be, or else at the nearest place where it really stands."""
    for start in _meanings(context, claimed):
        if context[start : start + len(text)] == text:
            return Answer(text, start)
    near = _past_carriage_returns(context, min(claimed or 0, len(context)))
    for form in _forms(context, text):
        starts = [*islice(_before(context, form, near), _CANDIDATES), *islice(_after(context, form, near), _CANDIDATES)]
        if starts:
            return Answer(form, min((_cuts_word(context, at, at + len(form)), abs(at - near), at) for at in starts)[2])
    return Answer(text, None)


def _meanings(context: str, offset: int | None) -> Iterator[int]:
    """Where an offset falls if it counts characters, UTF-16 units as browsers do, or the bytes of UTF-8."""
    if offset is not None:
        yield offset
        for encoding, unit in () if context.isascii() else (("utf-16-le", 2), ("utf-8", 1)):
            yield len(context[:offset].encode(encoding, "replace")[: unit * offset].decode(encoding, "ignore"))


def _as_typed(context: str, text: str, near: int) -> Answer | None:
    """The whole words that somebody typed as `text`: in another case, with plainer marks, or with a full stop."""
    text = unicodedata.normalize("NFC", text.strip())
    case = 0 if text.isupper() and len(text) < 5 else re.IGNORECASE  # "US" is not "us"
    for form in dict.fromkeys([text, text.rstrip(_STOPS), text.rstrip(_STOPS + _QUOTES).lstrip(_QUOTES)]):
        if any(map(str.isalnum, form)) and len(form) <= _TYPED_CHARS:
            pattern = r"\s+".join(
                "".join(_ALIKE.get(mark) or re.escape(mark) for mark in word) for word in form.split()
            )
            matches = islice(re.finditer(pattern, context, case), 2 * _CANDIDATES)
            found = [Answer(match[0], match.start()) for match in matches]
            if whole := [answer for answer in found if not _is_inside_word(context, answer)]:
                return min(whole, key=lambda answer: abs((answer.start or 0) - near))
    return None


def _is_inside_word(context: str, answer: Answer) -> bool:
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
    """`art` inside `party` is a last resort. Scripts written without spaces have no such edges."""
    edges = (context[edge - 1 : edge + 1] for edge in (start, end) if 0 < edge < len(context))
    return any(pair.isalnum() and max(pair) < "\u0e00" for pair in edges)
