"""Whether a table's first row and first column are labels or costs.

Words are labels. Numbers are labels beside a blank corner, and the rest are costs; but where numbers look
like labels, the file is refused. An edge is the first row or the first column, with the corner.
"""

import re
from itertools import pairwise

from verikernels.errors import InputError, shown
from verikernels.lap.formats.cost_parsing import is_word, number

SETTLE = "set format to csv_plain (no labels), csv_header, csv_index (row labels) or csv_header_index"
_KEY = re.compile(r"(?i:(?<![a-z])(id|no|nr|number|index|unnamed)(?![a-z]))|I[Dd]$|[/\\#]")
_TOTAL = re.compile(r"(grand |row |column )?(totals?|sum):?", re.I)
_AMOUNT = re.compile(r"cost|weight|value|distance|score", re.I)


def find_labels(top: list[str], side: list[str]) -> tuple[bool, bool]:
    """Whether the first row, and whether the first column, holds labels."""
    corner = top[0]
    if number(corner) is not None:
        _refuse("row", top, _looks_numbered(top, side))
        _refuse("column", side, _looks_numbered(side, top))
        return False, False

    has_header, has_index = are_names(top[1:]), are_names(side[1:])
    if is_word(corner) and 1 in (len(top), len(side)):
        return has_header or len(top) == 1, has_index or len(side) == 1
    if not (has_header or has_index):
        if (is_word(corner) or not corner) and counts_up(top[1:]) and counts_up(side[1:]):
            return True, True
        raise InputError(
            f"the first cell, {shown(corner)}, is not a cost; write a number or inf there, "
            "or if the first row and column are labels, set format to csv_header_index"
        )
    if not corner or (has_header and has_index):
        has_header = has_index = True
    _refuse("row", top, not has_header and _could_be_keys(top[1:], side))
    _refuse("column", side, not has_index and _could_be_keys(side[1:], top))
    for labelled, edge, what in ((has_header, top, "column"), (has_index, side, "row")):
        if labelled and _TOTAL.fullmatch(edge[-1]):
            remedy = f"remove it. If it does hold costs, {SETTLE}"
            raise InputError(f"the last {what}, {shown(edge[-1])}, looks like sums; {remedy}")
    if len(top) == 3 and not has_index and _AMOUNT.fullmatch(top[2]):
        raise InputError(
            f"the header ({', '.join(top)}) looks like a list of pairs; write a matrix or "
            "OR-Library's sparse form, or set format to csv_header"
        )
    return has_header, has_index


def are_names(cells: list[str]) -> bool:
    """Among words, some labels may well be numbers or look like a missing value."""
    return len(set(filter(is_word, cells))) > sum(number(cell) is not None for cell in cells)


def counts_up(cells: list[str]) -> bool:
    """In steps of one. Two numbers often do so by chance, so they must start from 0 or 1."""
    keys = _keys(cells)
    return bool(keys) and keys == [*range(keys[0], keys[0] + len(keys))] and (len(keys) > 2 or keys[0] < 2)


def _refuse(what: str, edge: list[str], doubtful: bool) -> None:
    if doubtful:
        start = ", ".join(edge[:4]) + ", ..." * (len(edge) > 4)
        raise InputError(f"the first {what} ({start}) is ambiguous: it could be labels or costs; {SETTLE}")


def _keys(cells: list[str]) -> list[int]:
    """The cells' values if they are distinct whole numbers, none negative; otherwise nothing."""
    keys = {int(v): None for v in map(number, cells) if v is not None and v >= 0 and v % 1 == 0}
    return [*keys] if len(keys) == len(cells) else []


def _rises(keys: list[int]) -> bool:
    return len(keys) > 2 and all(a < b for a, b in pairwise(keys))


def _is_series(names: list[str]) -> bool:
    """Such as V1, V2, V3 or crew A, crew B."""
    stems = {re.sub(r"\d+|(?<![^\W_])[A-Za-z]$", "#", name) for name in names}
    return len(names) > 1 and len(stems) == 1 and names[0] < names[1]


def _could_be_keys(cells: list[str], names: list[str]) -> bool:
    """For the numbers beyond a corner that is one of `names`: it may name them, or be a label as they are."""
    if not cells or _is_series(names):
        return False
    if _KEY.search(names[0]) or _is_series(names[1:]):
        return len(set(cells)) == len(cells)
    keys = _keys(cells)
    return bool(keys) and (len(keys) != len(names) or _rises(keys) or counts_up(cells))


def _looks_numbered(edge: list[str], other: list[str]) -> bool:
    """For an edge of a table that has nothing but numbers."""
    corner, square = number(edge[0]), len(edge) == len(other)
    # A multiplication table, or a symmetric 2 x 2.
    if len(other) == 1 or (edge == other and (corner == 1 or len(edge) == 2)):
        return False
    if counts_up(edge) and (corner == 0 or (len(edge) > 1 and not square)):
        return True
    if counts_up(edge[1:]) and len(edge) > (2 if corner == 0 else 3):
        return True
    keys = _keys(edge)
    beside_fractions = all((number(cell) or 0) % 1 > 0 for cell in other[1:])
    above_the_costs = len(keys) > 3 and all((number(cell) or 0) < keys[0] for cell in other[1:])
    sorted_ids = _rises(keys) and (above_the_costs or len(other) == len(edge) + 1)
    return (len(keys) > 2 and beside_fractions) or sorted_ids
