"""Lists whose commas may be decimal or thousands marks, as in [0,95, 0,97] and [1,000, 2,500].

Only a comma with a digit directly on both sides is in doubt, so a space after each comma always settles it.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from verikernels._parameters.values import COMMA_REMEDY

_DECIMAL = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+| ?%)?")
_THOUSANDS = re.compile(r"[-+]?([1-9]\d{0,2},\d{3}|[1-9]\d?(,\d{3})+)(\.\d+)?")
# Nobody writes the 000 of 1,000 or the 05 of 0,05 as an entry, unless the entries before it are padded too.
_LEADING_ZERO = re.compile(r"(?![-+]?0\d)[-+]?\d[\d.,]*?,0\d+")
_OTHER_SEPARATOR = re.compile(r"[-+]?[\d.]+,\d+(?=[; ]+[-+]?\d)|[-+]?[\d.]+; *[-+]?[\d.]+,\d+")
# The forms that decimal and thousands marks most often take: within a list, and as the whole of one.
_COMMON = re.compile(r"[-+]?(0,.*|\d+,(5|25|75)|\d{1,2},\d{3}.*|.*\..*)")
_COMMON_ALONE = re.compile(r"[-+]?(0,(?!1$)\d*[1-9]([eE].*)?|[1-9],(?!100$)\d{3}(\.\d+)?|\d+\.\d{3},5)")


def split_number(runs: Sequence[str], *, is_whole: bool, is_pair: bool = False) -> str:
    """The first text in a list that may be one number, or "" if the commas can only separate entries.

    `runs` is the list's text, cut at each comma that has a space or a line break beside it. `is_whole` rules
    out decimals. `is_pair` says that the list must have two entries.
    """
    joined = [run for run in runs if "," in run]
    for run in joined:
        if found := _LEADING_ZERO.match(run) or _OTHER_SEPARATOR.match(run):
            return found[0]
    if len(runs) == 1 and not is_whole and _is_fractions_in_a_row(runs[0].split(",")):
        return ",".join(runs[0].split(",")[:2])
    numbers = [
        run for run in joined if _THOUSANDS.fullmatch(run) or (not is_whole and _DECIMAL.fullmatch(run))
    ]
    if not numbers or any(run.count(",") > 1 and not _THOUSANDS.fullmatch(run) for run in joined):
        return ""
    if len(runs) == 1:
        return runs[0] if not is_pair and _COMMON_ALONE.fullmatch(runs[0]) else ""
    return "" if len(numbers) < len(runs) and _lacks_only_a_space(runs, numbers) else numbers[0]


def comma_remedy(number: str) -> str:
    return (
        f"'{number}' could be one number or several; {COMMA_REMEDY}, "
        "and put a space after each comma between entries"
    )


def _is_fractions_in_a_row(entries: list[str]) -> bool:
    """As in 0,9,0,95. Zeros and ones alone are flags."""
    wholes, decimals = entries[::2], entries[1::2]
    return (
        len(wholes) == len(decimals) > 1
        and {*wholes} <= {"0", "-0"}
        and all(re.fullmatch(r"[1-9]\d*", digits) for digits in decimals)
        and len({*decimals}) > 1
    )


def _lacks_only_a_space(runs: Sequence[str], numbers: list[str]) -> bool:
    """Whether the entries, read apart, rise or fall steadily, as in [1, 2,3]."""
    try:
        values = [float(entry) for run in runs for entry in run.split(",")]
    except ValueError:
        return False
    steps = {after - before for before, after in pairwise(values)}
    if not (min(steps) > 0 or max(steps) < 0):
        return False
    return len(steps) == 1 or not any(_COMMON.fullmatch(number) for number in numbers)
