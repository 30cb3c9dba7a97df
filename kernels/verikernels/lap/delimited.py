"""A cost matrix as a spreadsheet saves it, with or without labels for its rows and columns."""

import re
from collections import Counter
from itertools import islice

import numpy as np

from verikernels.backends import Array
from verikernels.errors import InputError, shown
from verikernels.tables import SEPARATORS, Row, decimal_mark, parse_number, split_rows

_LABELS = {
    "csv_plain": (False, False),
    "csv_header": (True, False),
    "csv_index": (False, True),
    "csv_header_index": (True, True),
}
_ENDLESS = re.compile(r"([+\u2212-]?)(?:inf|infinity|∞)", re.I)
_MISSING = re.compile(r"|nan|n/?a|null|none|#[A-Z/0]{3,}[!?]?", re.I)
_SETTLE = "set format to csv_plain (no labels), csv_header, csv_index (row labels) or csv_header_index"


def read_delimited(text: str, format: str | None) -> Array:
    """int64 if every cost is written as an integer, and float64 otherwise."""
    separator = _separator(text)
    rows = _body(list(split_rows(text, separator)))
    # R leaves the corner out of a header.
    if len(rows) > 1 and len(rows[0].cells) + 1 == len(rows[1].cells) and _is_word(rows[1].cells[0]):
        rows[0] = Row(rows[0].line, ["", *rows[0].cells])
    for line, cells in rows:
        if len(cells) != len(rows[0].cells):
            counts = f"{len(cells)} cells, and line {rows[0].line} has {len(rows[0].cells)}"
            raise InputError(f"line {line} has {counts}; complete it, or see whether the file is cut off")
    has_header, has_index = _LABELS.get(format or "") or _find_labels(rows)
    rows = [Row(line, cells[has_index:]) for line, cells in rows[has_header:]]
    if not rows or not rows[0].cells:
        raise InputError(f"there are labels and no costs; add costs, or {_SETTLE}")
    mark = decimal_mark(rows, separator)
    return np.stack([_costs(row, mark, has_index) for row in rows])


def _is_word(cell: str) -> bool:
    is_number = any(parse_number(cell, mark) is not None for mark in ".,")
    return not (is_number or _ENDLESS.fullmatch(cell) or _MISSING.fullmatch(cell))


def _separator(text: str) -> str:
    """The one that leaves the fewest cells that are not numbers."""
    sample = "\n".join(islice((found[0] for found in re.finditer(r".*\S.*", text)), 30))

    def merit(separator: str) -> tuple[bool, float]:
        try:
            rows = [[cell for cell in row.cells if cell] for row in split_rows(sample, separator)]
        except InputError:
            return False, -1
        rows = rows[len(rows) // 2 :]
        cells = [cell for row in rows for cell in row[:20]]
        numbers = sum(not _is_word(cell) for cell in cells)
        # A tab or a semicolon throughout is a separator, whereas a comma may be a decimal mark.
        firm = separator not in ", " and bool(numbers) and all(len(row) > 1 for row in rows)
        return firm, numbers

    return max((",", *SEPARATORS, " "), key=merit)


def _body(rows: list[Row]) -> list[Row]:
    """Without title lines, and without columns that are empty throughout at either side."""
    if not rows:
        raise InputError("the file is empty; give it a row of costs a line")
    filled = [sum(map(bool, row.cells)) for row in rows]
    usual = Counter(filled[::-1]).most_common(1)[0][0]
    while (
        len(rows) > 1
        and filled[0] < usual - 1 + (filled[0] == 1 and bool(rows[0].cells[0]))
        and filled[0] <= 2
    ):
        if not _is_word(next(filter(None, rows[0].cells))):
            break
        rows, filled = rows[1:], filled[1:]
    width = max(len(cells) - next(k for k, cell in enumerate(reversed(cells)) if cell) for _, cells in rows)
    margin = min(next(k for k, cell in enumerate(cells) if cell) for _, cells in rows)
    return [Row(line, cells[margin:width]) for line, cells in rows]


def _counts_up(cells: list[str]) -> bool:
    if not cells or not all(re.fullmatch(r"\d{1,18}", cell, re.A) for cell in cells):
        return False
    return [int(cell) for cell in cells] == list(range(int(cells[0]), int(cells[0]) + len(cells)))


def _find_labels(rows: list[Row]) -> tuple[bool, bool]:
    """Words are labels. Numbers are labels beside a blank corner, and in doubt if they count upwards."""
    corner, top, side = rows[0].cells[0], rows[0].cells[1:], [row.cells[0] for row in rows[1:]]
    # Among words, some labels may well be numbers or look like a missing value.
    has_header, has_index = (
        not _is_cost(corner) and 2 * sum(map(_is_word, cells)) > len(cells) for cells in (top, side)
    )
    if has_header and has_index:
        return True, True
    if not _is_cost(corner) and top and side:
        top_labels, side_labels = has_header or _counts_up(top), has_index or _counts_up(side)
        if not corner and (has_header or has_index or (top_labels and side_labels)):
            return True, True
        if top_labels and side_labels and len(top) == len(side) > 1 and _is_word(corner):
            return True, True
    if _is_word(corner) and not (top and side):
        has_header, has_index = has_header or not top, has_index or not side

    line, column = rows[0].cells[has_index:], [row.cells[0] for row in rows[has_header:]]
    if (
        len(line) == len(column)
        and _is_cost(corner)
        and not (_counts_up(line) and _counts_up(column) and len(line) > 2)
    ):
        # A square's first row or column is suspect only if it counts from 0, as pandas' labels do.
        line, column = (cells if corner == "0" and len(cells) > 2 else [] for cells in (line, column))
    for labelled, cells, other, what in (
        (has_header, line, column, "row"),
        (has_index, column, line, "column"),
    ):
        # Words along one edge, with the corner among them, leave a square only if this edge is labels too.
        squares = _is_word(corner) and len(other) == len(cells) + 1 and len(set(cells)) == len(cells) > 1
        numbered = len(cells) > 1 and _counts_up(cells)
        if (
            not labelled
            and (numbered or (squares and all(map(str.isdigit, cells))))
            and len(rows) > 1
            and top
        ):
            raise InputError(
                f"the first {what} ({', '.join(cells[:3])}, ...) could be labels or costs; {_SETTLE}"
            )
    return has_header, has_index


def _is_cost(cell: str) -> bool:
    return not _is_word(cell) and not _MISSING.fullmatch(cell)


def _costs(row: Row, mark: str, skipped: int) -> Array:
    joined = " ".join(row.cells)
    whole = not re.search(r"[^\d +-]", joined)
    if whole or (mark == "." and not re.search(r"[^\d .eE+-]", joined)):
        try:
            return np.array(list(map(int if whole else float, row.cells)), np.int64 if whole else np.float64)
        except (ValueError, OverflowError):
            pass
    values = []
    for at, cell in enumerate(row.cells):
        endless = _ENDLESS.fullmatch(cell)
        value = (np.inf if endless[1] in "+" else -np.inf) if endless else parse_number(cell, mark)
        if value is None or 1e308 < abs(value) != np.inf:
            place = f"line {row.line}, column {at + 1 + skipped}"
            raise InputError(
                f"{place}: {shown(cell)} is not a cost; write a number, or inf for a forbidden pair"
            )
        values.append(value)
    whole = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return np.array(values, np.int64 if whole else np.float64)
