"""Numbers, dates and times in a workbook, written as their cells show them."""

import datetime
import re
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

# The parts of a format such as `"$"#,##0.00` or `d mmmm yyyy`: literal text, digits, and the parts of a date.
_PART = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|AM/PM|General|[#0?][#0?,.]*|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_NUMBER = re.compile(r"(?P<currency>[$£€¥]?)(?P<digits>\d+([.,\u00a0\u202f]\d+)*)(?P<percent>\s?(%|per ?cent))?")
_DATE_CODES = {"yyyy": "Y", "yy": "y", "mmmm": "B", "mmm": "b", "mm": "m", "dddd": "A", "ddd": "a", "dd": "d"}
_DATE_CODES |= {"ss": "S", "am/pm": "p"}  # a format's codes, with strftime's letters for them
_DAYS = (
    *("d mmmm yyyy", "mmmm d, yyyy", "mmmm d yyyy", "d mmm yyyy", "mmm d, yyyy", "yyyy-mm-dd", "yyyy/mm/dd"),
    *("dd/mm/yyyy", "d/m/yyyy", "mm/dd/yyyy", "m/d/yyyy", "dd.mm.yyyy", "d.m.yyyy", "dd/mm/yy", "m/d/yy"),
)
_TIMES = ("h:mm:ss", "hh:mm:ss", "h:mm AM/PM", "h:mmAM/PM", "h:mm", "hh:mm", "h AM/PM", "hAM/PM")


class Formatted(str):
    """A cell's text as the spreadsheet shows it, which remembers the value behind it."""

    value: Any
    number_format: str

    def spellings(self, passage: str) -> Iterator[str]:
        """The text, and then other ways to write its value: a spreadsheet shows a typed `1 March 2024` as 1-Mar-24."""
        yield str(self)
        if isinstance(self.value, int | float):
            for match in _NUMBER.finditer(passage):
                if _means(match["digits"], self.value * (100 if match["percent"] else 1)):
                    yield match[0] if match["currency"] in self else match[0][1:]
        elif isinstance(self.value, datetime.time):
            exact = _TIMES[:2] if self.value.second else _TIMES[:6] if self.value.minute else _TIMES
            yield from (_date_text(self.value, form) for form in exact)
        elif isinstance(self.value, datetime.datetime):
            yield from (_date_text(self.value, form) for form in _DAYS)
            if "d" not in self.number_format.lower():
                yield from (_date_text(self.value, form) for form in ("mmmm yyyy", "mmm yyyy"))
            if "y" not in self.number_format.lower():
                yield from (_date_text(self.value, form) for form in ("d mmmm", "mmmm d", "d mmm", "mmm d"))


def formatted(value: Any, number_format: str) -> Formatted:
    # `mm-dd-yy` is openpyxl's name for the short date, which each computer shows in its own way.
    if isinstance(value, datetime.date) and number_format in ("mm-dd-yy", "General"):
        number_format = "yyyy-mm-dd"
    cell = Formatted((_number_text if isinstance(value, int | float) else _date_text)(value, number_format).strip())
    cell.value, cell.number_format = value, number_format
    return cell


def _means(digits: str, value: float) -> bool:
    """Whether the digits have this value, with either a point or a comma before the decimals."""
    for point, groups in ((".", ","), (",", ".")):
        whole, _, decimals = digits.partition(point)
        whole = re.sub(rf"[{groups}\s](?=\d{{3}}(?!\d))", "", whole)
        if (whole + decimals).isdecimal() and f"{float(f'{whole}.{decimals}'):.15g}" == f"{value:.15g}":
            return True
    return False


def _number_text(value: float, number_format: str) -> str:
    sections = number_format.split(";")  # for positive numbers, and perhaps for negative ones
    sign = "-" if value < 0 and len(sections) == 1 else ""
    parts = _PART.findall(sections[1] if value < 0 and len(sections) > 1 else sections[0])
    places = [at for at, part in enumerate(parts) if part[0] in "#0?" or part.lower() == "general"]
    number = Decimal(str(value) if isinstance(value, int) else f"{value:.15g}")
    if not places or {"E", "e", "/"} & set(parts):
        return f"{number:f}"  # a scientific number or a fraction is written out
    number = abs(number) * (100 if "%" in parts else 1)
    texts = [_literal(part) for part in parts]
    if len(places) == 1:
        texts[places[0]] = _digits(number, parts[places[0]])
    else:  # as in the telephone number 000-0000, which is filled from the right
        digits = f"{number:.0f}".zfill(sum(parts[at].count("0") for at in places))
        for at in reversed(places[1:]):
            digits, texts[at] = digits[: -len(parts[at])], digits[-len(parts[at]) :]
        texts[places[0]] = digits
    return sign + "".join(texts)


def _digits(number: Decimal, pattern: str) -> str:
    if pattern.lower() == "general":
        return f"{number:f}"
    before, _, after = pattern.rstrip(",").partition(".")
    number /= 1000 ** (len(pattern) - len(pattern.rstrip(",")))  # each closing comma hides three digits
    with localcontext(rounding=ROUND_HALF_UP):
        whole, _, decimals = f"{number:{',' if ',' in before else ''}.{len(after)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(after.count("0"), "0")
    return whole.zfill(before.count("0")) + (f".{decimals}" if decimals else "")


def _date_text(value: Any, number_format: str) -> str:
    midnight = datetime.datetime(1900, 1, 1)
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(midnight, value)
    elif isinstance(value, datetime.timedelta):
        value = midnight + value
    parts = _PART.findall(number_format.split(";")[0])
    codes = [part.lower() for part in parts]
    hour = int(f"{value:%I}" if "am/pm" in codes else f"{value:%H}")
    texts = {code: f"{value:%{letter}}" for code, letter in _DATE_CODES.items()}
    texts |= {code: str(int(texts[code * 2])) for code in "mds"} | {"h": str(hour), "hh": f"{hour:02}"}
    if "[h]" in codes or "[hh]" in codes:  # a duration, whose hours go past 24
        texts["[h]"] = texts["[hh]"] = str((value - midnight) // datetime.timedelta(hours=1))
    shown = []
    for at, (part, code) in enumerate(zip(parts, codes, strict=True)):
        # `m` is the minute beside hours or seconds, and the month elsewhere.
        if code in ("m", "mm") and ("h" in "".join(codes[max(at - 2, 0) : at]) or "ss" in codes[at : at + 3]):
            shown.append(str(value.minute).zfill(len(code)))
        else:
            shown.append(texts.get(code) or _literal(part))
    return "".join(shown)


def _literal(part: str) -> str:
    """What a part shows that holds no value. `_` and `*` only pad, and brackets hold a colour or a currency."""
    if part[0] == "[":
        return part[2:-1].partition("-")[0] if part.startswith("[$") else ""
    return "" if part[0] in "_*" else part.removeprefix("\\").strip('"')
