"""A cost matrix as a spreadsheet saves it. The text is split again for each pass, since cells are bulky."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from verikernels._runtime.backends import Array, require_memory
from verikernels._tables.text import Row, decimal_mark, first_lines, split_rows
from verikernels.errors import InputError
from verikernels.lap.formats.cost_parsing import as_floats, is_word, number, parse_costs
from verikernels.lap.formats.labels import SETTLE, are_names, counts_up, find_labels

_LABELS = {
    "csv_plain": (False, False),
    "csv_header": (True, False),
    "csv_index": (False, True),
    "csv_header_index": (True, True),
}
# A comma may be a decimal mark and a space part of a label, so they come last.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 30


@dataclass(frozen=True)
class _Table:
    """The rectangle of cells below any titles, and between any empty columns."""

    text: str
    separator: str
    first: Row
    margin: int

    def rows(self) -> Iterator[Row]:
        yield self.first
        start, stop = self.margin, self.margin + len(self.first.cells)
        for line, cells in split_rows(self.text, self.separator):
            if line <= self.first.line:
                continue
            if len(cells) < stop or any(cells[:start]) or any(cells[stop:]):
                raise _ragged(Row(line, cells), self.first.line, stop)
            yield Row(line, cells[start:stop])


def read_delimited(text: str, format: str | None) -> Array:
    """int64 if every cost is written as an integer, and float64 otherwise."""
    table = _find_table(text, format)
    top, side = table.first.cells, [row.cells[0] for row in table.rows()]
    has_header, has_index = _LABELS.get(format or "") or find_labels(top, side)
    shape = (len(side) - has_header, len(top) - has_index)
    if 0 in shape:
        raise InputError(f"there are labels and no costs; add costs, or {SETTLE}")
    require_memory(16.0 * shape[0] * shape[1], "cpu", "the matrix", "save it as .npy")

    def body() -> Iterator[Row]:
        return (Row(line, cells[has_index:]) for line, cells in islice(table.rows(), has_header, None))

    def place(line: int, at: int) -> str:
        return f"line {line}, column {table.margin + has_index + at + 1}"

    points_only = table.separator != ";" and ('"' if table.separator == "," else ",") not in text
    mark = "." if points_only else decimal_mark(body(), table.separator)
    costs = {line: parse_costs(cells, mark, partial(place, line)) for line, cells in body()}
    if any(row.dtype.kind == "f" for row in costs.values()):
        costs = {line: as_floats(row, partial(place, line)) for line, row in costs.items()}
    return np.stack([*costs.values()])


def _separator(text: str) -> str:
    """The first that leaves numbers after the first cell of most lines."""
    lines = [found[0] for found in first_lines(text, _SAMPLE_ROWS)]
    sample = "\n".join(lines[len(lines) // 2 :])

    def merit(separator: str) -> tuple[bool, bool]:
        try:
            rows = [row.cells for row in split_rows(_spaced(sample, separator), separator)]
        except InputError:
            return False, False
        split = [cells for cells in rows if len(cells) > 1]
        return 2 * sum(map(_is_cleanly_split, split)) > len(rows), bool(split)

    best = max(_SEPARATORS, key=merit)
    return best if any(merit(best)) else ","


def _spaced(text: str, separator: str) -> str:
    return text.replace("\t", " ") if separator == " " else text


def _is_cleanly_split(cells: list[str]) -> bool:
    several_numbers = is_word(cells[0]) and not any(map(is_word, cells[0].split()))
    return not (several_numbers or any(map(is_word, cells[1:9])))


def _find_table(text: str, format: str | None) -> _Table:
    separator = _separator(text)
    text = _spaced(text, separator)
    rows = list(islice(split_rows(text, separator), _SAMPLE_ROWS))
    if not rows:
        raise InputError("the file is empty; give it a row of costs a line")
    while len(rows) > 1 and _is_title(rows[0].cells, [row.cells for row in rows[1:]]):
        del rows[0]
    filled = [_filled(row.cells) for row in rows]
    line, top = rows[0]
    if len(rows) > 1 and _lacks_corner(top, [row.cells for row in rows[1:]], format):
        top, filled = ["", *top], filled[1:]
    margin, stop = min(places[0] for places in filled), max(places[-1] for places in filled) + 1
    return _Table(text, separator, Row(line, top[margin:stop]), margin)


def _filled(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell]


def _is_title(cells: list[str], below: list[list[str]]) -> bool:
    """Words, and too few of them for a header; or fewer than the header that follows."""
    words, width = [cell for cell in cells if cell], max(len(_filled(row)) for row in below)
    if not all(map(is_word, words)):
        return False
    above_header = all(number(cell) is None for cell in below[0])
    alone = len(words) == 1 and _filled(cells)[0] <= _filled(below[-1])[0]
    return len(words) < width - (not (alone or above_header)) or (alone and above_header)


def _lacks_corner(top: list[str], below: list[list[str]], format: str | None) -> bool:
    """R's write.table leaves it out."""
    if len(top) + 1 != len(below[0]) or not below[0][-1]:
        return False
    side = [cells[0] for cells in below]
    worded = all(number(cell) is None for cell in top)
    labelled = (worded or counts_up(top)) and (are_names(side) or counts_up(side))
    return format == "csv_header_index" if format in _LABELS else labelled


def _ragged(row: Row, first_line: int, width: int) -> InputError:
    if len(row.cells) == width:
        return InputError(f"line {row.line} starts left of the rows above; align it with them")
    counts = f"line {row.line} has {len(row.cells)} cell(s), and line {first_line} has {width}"
    if len(row.cells) < width:
        return InputError(f"{counts}; complete or remove it, or see whether the file is cut off")
    return InputError(
        f"{counts}; make them equal, quote cells that hold the separator, and put # before notes"
    )
