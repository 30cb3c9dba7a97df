"""What a cell holds: a number however it is spelt, a sign that one is missing, or a word."""

import io
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels.errors import InputError

_SIGNS = "$¢£¥฿\u20a0-\u20c0"
_CURRENCY = (
    rf"(?:us|au|ca|hk|mx|nt|nz|[acrs])?\$|[{_SIGNS}]"
    r"|usd|eur|gbp|chf|jpy|cad|aud|nzd|cny|inr|brl|mxn|zar|sek|nok|dkk|pln|czk|huf|kr|zł|kč|rs\.?(?= )"
)
UNIT = rf"(?i:{_CURRENCY}|kg|g|lbs?|oz|t)"
_SAME_UNITS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "lbs": "lb"}
# Only a currency may come first, since t1 and g2 are labels.
_WITH_UNIT = re.compile(rf"([-+]?)((?i:{_CURRENCY})|)\s*([-+]?[\d.,].*?)\s*({UNIT}|)")
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\u2019\u00a0\u202f]\d{{3}})+"
_NUMBER = {
    mark: re.compile(
        rf"([+-]?)(?=[{mark}]?\d)({_GROUPED.format(other)}|\d*)([{mark}]\d*)?"
        r"([eE][+-]?\d+)?[ \xa0\u202f]?(%?)",
        re.A,
    )
    for mark, other in (".,", ",.")
}
_ENDLESS = re.compile(r"([+\u2212-]?)(?:inf|infinity|∞)", re.I)
_MISSING = re.compile(r"[?.\u2013\u2014-]*|[+-]?nan|<?n/?a>?|null|none|#[A-Z/0]{3,}[!?]?", re.I)
_DECORATED = re.compile(
    r"(?!#|\d+ ?(st|nd|rd|th|am|pm)\b)([^\w\s]{0,2}|(about|approx|ca)\.?) ?\d[\d.,]* ?(\D{0,8}|[cdk]?m[23])",
    re.I,
)
# Dollars and pounds are not written with three decimals after a comma.
_DOLLARS = re.compile(r"-?[$£] ?-?[1-9]\d{0,2},\d{3}")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# A spreadsheet saves an integer of 12 digits or more as it shows it: 1.23457E+18.
SHORTENED = re.compile(r"[-+]?\d[.,]\d{3,}[eE]\+?0*(1[1-9]|[2-9]\d)")
# The 3% of "at 3%" and the 10% of "top 10%" are no units.
SCALE = re.compile(
    r"\b(?:per|pro|je|pour|por)[ _](1[0, .]*00)\b"
    r"|(?<!\d)(?<!\d )(?:(%|\bper ?cent(?:age)?\b|\bpct\b)|(‰|\bper mille))",
    re.I,
)
MONEY = re.compile(rf"(?<![a-z])(?:{_CURRENCY})(?![a-z])", re.I)
UNSAVED = "#FORMULA"
"""Stands for a workbook's formula that has no saved value."""
_SPAN = re.compile(r"(?!\d{4}[-/]|\d+[-/]\d+[-/]\d)\W{0,2}\d[\d.,]* ?([:/\u2013-]|[a-z]{1,5}) ?\d")
_YEARS = r"(?: ?(?:years?|yrs?|jahre?|ans?|años?|anos?|ann[io]|jaar|år))?"
_POSITION = re.compile(rf"(?:Y(?:_GE)?)?(\d+){_YEARS} ?(\+|(and|or|und|et|y|e|en|og|och) \D+)?", re.I)
_ONE_YEAR = re.compile(rf"(\d+) ?(?:[\u2013-]|to) ?(\d+){_YEARS}", re.I)
_INFANTS = re.compile(rf"(<|less than|under|unter|Y_LT) ?(1|one){_YEARS}", re.I)
_FEWEST_FOR_PANDAS, _MOST_COMPARED_ROWS = 2000, 200


def parse_number(cell: str, marks: str = ".,") -> int | float | None:
    """Parse a cell with the first of the decimal `marks` that fits. None means that it is no number."""
    for mark in marks:
        if (number := _respell(cell, mark)) is not None:
            return float(number) if isinstance(number, str) else number
    if endless := _ENDLESS.fullmatch(cell):
        return math.inf if endless[1] in "+" else -math.inf
    return None


def parse_exact(cell: str, mark: str) -> int | Decimal | None:
    """Parse a finite number without rounding. An exponent of five digits would take too long to use."""
    number = _respell(cell, mark)
    if not isinstance(number, str):
        return number
    return Decimal(number) if abs(int(number.partition("e")[2])) < 10**4 else None


def _respell(cell: str, mark: str) -> int | str | None:
    """Return an integer, or any other number as Python writes it."""
    if len(cell) > 400:
        return None
    cell = cell.replace("\u2212", "-")
    found = _NUMBER[mark].fullmatch(cell)
    if not found and (parts := _WITH_UNIT.fullmatch(cell)) and not (parts[2] and parts[4]):
        found = _NUMBER[mark].fullmatch(parts[1] + parts[3])
    if not found:
        return None
    sign, whole, fraction, exponent, percent = found.groups("")
    whole = whole if whole.isdigit() else re.sub(r"\D", "", whole)
    if not (fraction or exponent or percent):
        return int(sign + whole)
    return f"{sign}{whole}.{fraction[1:]}e{int(exponent[1:] or 0) - 2 * len(percent)}"


@lru_cache(2**13)
def is_number(cell: str) -> bool:
    return parse_number(cell) is not None


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell))


def resembles_number(cell: str) -> bool:
    """Whether a cell is a number, or one with marks that cannot be read, such as `~90` or `90 min`."""
    return is_number(cell) or bool(_DECORATED.fullmatch(cell))


def is_span(cell: str) -> bool:
    """Whether a cell is a duration, a range or a fraction, such as `1:05` or `10-12`. A date is none."""
    return bool(_SPAN.match(cell))


def position(cell: str) -> str:
    """The start of a class of ages such as 110+, 4-5 or under 1. Any other cell is returned as it is."""
    if (span := _ONE_YEAR.fullmatch(cell)) and int(span[2]) == int(span[1]) + 1:
        return span[1]
    if found := _POSITION.fullmatch(cell):
        return found[1]
    return "0" if _INFANTS.fullmatch(cell) else cell


def remedy_for(cell: str, otherwise: str) -> str:
    """Say how to mend a cell that should be a number."""
    if cell == UNSAVED:
        return "it is a formula with no saved value, so open the workbook in a spreadsheet and save it"
    if is_number(cell.strip("()-").strip()) and cell.endswith((")", "-")):
        return f"if it is negative, write -{cell.strip('()-').strip()}"
    return otherwise


def unit_of(cell: str) -> str:
    """The currency or the unit of mass beside a number, in one spelling."""
    parts = _WITH_UNIT.fullmatch(cell.replace("\u2212", "-")) if len(cell) <= 400 else None
    unit = (parts[2] + parts[4]).casefold() if parts else ""
    return _SAME_UNITS.get(unit, unit)


def decimal_mark(rows: Iterable[tuple[int, str]], is_point_doubtful: bool) -> str:
    """Find the decimal mark from the first number that shows it. Each row is a line and its joined cells.

    Without such a number, `1,500` is refused. So is `1.500` if `is_point_doubtful`, beside a currency,
    or among whole numbers.
    """
    doubtful, early = None, list[str]()
    padded: dict[int, tuple[int, str]] = {}
    for line, text in rows:
        if len(early) < _MOST_COMPARED_ROWS:
            early.append(text)
        for at, cell in enumerate(text.split("\n") if "." in text or "," in text else ()):
            if "." not in cell and "," not in cell:
                continue
            marks = ".," if _THOUSANDS.fullmatch(cell) else [m for m in ".," if _respell(cell, m) is not None]
            if len(marks) == 1 or _DOLLARS.fullmatch(cell):
                return marks[0]
            if marks and ("," in cell or is_point_doubtful or MONEY.search(cell)):
                doubtful = doubtful or (line, cell)
            elif marks and re.search(r"\.\d\d0", cell):
                padded.setdefault(at, (line, cell))
    # No program writes both 1.500 and 200 in one column, unless its point separates thousands.
    for text in early if padded else ():
        wholes = (at for at, cell in enumerate(text.split("\n")) if isinstance(parse_number(cell), int))
        doubtful = doubtful or next((padded[at] for at in wholes if at in padded), None)
    if doubtful:
        raise thousands_error(f"line {doubtful[0]}", doubtful[1])
    return "."


def may_have_thousands(cell: str) -> bool:
    return bool(_THOUSANDS.fullmatch(cell))


def thousands_error(place: str, cell: str) -> InputError:
    low, high = sorted(parse_number(cell, mark) or 0 for mark in ".,")
    return InputError(
        f"{place}: '{cell}' could be a decimal or a number with thousands, {low:g} or {high:g}; "
        "set decimal to '.' or ',', whichever is the file's decimal mark"
    )


def plain_numbers(text: str, count: int, mark: str) -> NDArray[Any] | None:
    """Parse `count` plain numbers, one a line, at pandas' speed: as int64 if all are integers.

    The result is None if there are few, or if any needs `parse_number` to be read exactly.
    """
    if count < _FEWEST_FOR_PANDAS or not text.isascii():
        return None
    content = text.encode()
    letters = content.translate(None, b"0123456789+-eE\n " + mark.encode()).lower()
    if letters.replace(b"inf", b""):
        return None
    import pandas

    # Before 3.1, pandas rounds floats correctly only on request.
    is_older = tuple(map(int, pandas.__version__.split(".")[:2])) < (3, 1)
    options: dict[str, Any] = {"float_precision": "round_trip"} if is_older else {}
    try:
        frame = pandas.read_csv(
            io.BytesIO(content),
            sep=";",
            decimal=mark,
            header=None,
            na_filter=False,
            low_memory=False,
            **options,
        )
    except (ValueError, OverflowError):
        return None
    numbers = frame[0].to_numpy(copy=True)
    if len(numbers) != count or numbers.dtype.kind not in "if":
        return None
    if numbers.dtype.kind == "f" and np.count_nonzero(abs(numbers) >= 2**53) != len(letters) // 3:
        return None
    return numbers
