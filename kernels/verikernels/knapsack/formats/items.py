"""Making an instance from the cells of a table or of a published layout."""

import re
from decimal import Decimal

from verikernels._tables.numbers import is_number, parse_exact, remedy_for
from verikernels._tables.rows import Row
from verikernels._tables.table import mixed_marks
from verikernels.errors import InputError, shown
from verikernels.knapsack.problem.decimals import to_integers
from verikernels.knapsack.records import Instance

# A spreadsheet saves an integer of 12 digits or more as it shows it.
_SHORTENED = re.compile(r"-?\d[.,]\d{4,5}E\+1[1-9]")


def _number(cell: str, mark: str, what: str, line: int) -> int | Decimal:
    value = parse_exact(cell, mark)
    if value is None and is_number(cell) and parse_exact(cell, "," if mark == "." else ".") is not None:
        raise mixed_marks(f"line {line}", cell, mark)
    if value is None:
        fault = f"{shown(cell)} is not a number" if cell else "is missing"
        other = "" if re.search(r"\d", cell) else ", or put '# ' before a note"
        raise InputError(f"line {line}: the {what} {fault}; {remedy_for(cell, f'write a number{other}')}")
    if "E" in cell and _SHORTENED.fullmatch(cell):
        raise InputError(f"line {line}: {shown(cell)} looks shortened by a spreadsheet; write all its digits")
    return value


def _column(items: list[Row], at: int, mark: str, what: str) -> list[int | Decimal]:
    """Plain digits, with or without decimals, need no grammar and are read several times as fast."""
    cells = [item.cells[at] for item in items]
    joined = ";".join([*cells, ""])
    if re.fullmatch(rf"(?:-?[0-9]{{1,40}}(?:[{mark}][0-9]{{1,40}})?;){{{len(cells)}}}+", joined):
        return [Decimal(cell.replace(mark, ".")) if mark in cell else int(cell) for cell in cells]
    return [_number(cell, mark, what, item.line) for cell, item in zip(cells, items, strict=True)]


def make_instance(items: list[Row], capacities: list[Row], mark: str, name: str = "") -> Instance:
    """An item's cells are its profit and its weight. The capacities, if there are any, must agree."""
    capacity = None
    for line, (cell,) in capacities:
        value = Decimal(_number(cell, mark, "capacity", line))
        if value < 0:
            raise InputError(f"line {line}: the capacity {cell} is negative; it must be 0 or more")
        if capacity not in (None, value):
            raise InputError(f"line {line}: the capacity is {cell} here and {capacity} above; give one")
        capacity = value

    def place(at: int) -> str:
        return f"line {items[at].line}"

    (profits, profit_digits), (weights, weight_digits) = (
        to_integers(_column(items, at, mark, what), what, place)
        for at, what in enumerate(("profit", "weight"))
    )
    return Instance(profits, weights, capacity, profit_digits, weight_digits, name)
