"""Costs as text files spell them."""

import math
import re
import sys
from collections.abc import Callable

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._tables.text import parse_number
from verikernels.errors import InputError, shown

_ENDLESS = re.compile(r"([+\u2212-]?)(?:inf|infinity|∞)", re.I)
_MISSING = re.compile(r"[?.\u2013\u2014-]*|[+-]?nan|n/?a|null|none|#[A-Z/0]{3,}[!?]?", re.I)
_EXACT = 2**53


def number(cell: str, marks: str = ".,") -> int | float | None:
    """The cell's value under the first decimal mark that gives it one."""
    if endless := _ENDLESS.fullmatch(cell):
        return math.inf if endless[1] in "+" else -math.inf
    return next((value for mark in marks if (value := parse_number(cell, mark)) is not None), None)


def is_word(cell: str) -> bool:
    """Neither a number nor a sign that one is missing."""
    return number(cell) is None and not _MISSING.fullmatch(cell)


def parse_costs(cells: list[str], mark: str, place: Callable[[int], str]) -> Array:
    """int64 if all are written as integers, and float64 otherwise. `place` says where a cell stands."""
    joined = "".join(cells)
    whole = not re.search(r"[^0-9+-]", joined)
    try:
        if whole:
            return np.array(list(map(int, cells)), np.int64)
        if not re.search(rf"[^0-9{mark}eE+\-infINF]", joined):
            pointed = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
            costs = np.array(list(map(float, pointed)))
            if np.count_nonzero(abs(costs) >= _EXACT) == joined.lower().count("inf"):
                return costs
    except (ValueError, OverflowError):
        pass
    values = [_cost(cell, mark, at, place) for at, cell in enumerate(cells)]
    if all(isinstance(value, int) and abs(value) < 2**63 for value in values):
        return np.array(values, np.int64)
    for at, value in enumerate(values):
        if float(value) != value:
            raise _rounded(place(at), value)
    return np.array(values, np.float64)


def as_floats(costs: Array, place: Callable[[int], str]) -> Array:
    """A row of costs in float64, unless that would change one."""
    if costs.dtype.kind == "i":
        for at in np.flatnonzero((costs > _EXACT) | (costs < -_EXACT)).tolist():
            if float(value := int(costs[at])) != value:
                raise _rounded(place(at), value)
    return costs.astype(np.float64, copy=False)


def _cost(cell: str, mark: str, at: int, place: Callable[[int], str]) -> int | float:
    value = number(cell, mark)
    if value is None:
        fault = f"{shown(cell)} is not a cost" if cell else "the cost is missing"
        raise InputError(f"{place(at)}: {fault}; write a number, or inf for a forbidden pair")
    if abs(value) > sys.float_info.max and not _ENDLESS.fullmatch(cell):
        raise InputError(f"{place(at)}: {shown(cell)} is too large; write inf for a forbidden pair")
    return value


def _rounded(place: str, value: float) -> InputError:
    return InputError(
        f"{place}: {value} would be rounded, since these costs need float64; "
        "keep integers within 2^53, or add .0 to accept the rounding"
    )
