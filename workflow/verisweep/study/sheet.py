"""CSV files of named columns, as spreadsheets save them: the header, and columns of numbers."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from verikernels._tables.text import (
    SEPARATORS,
    WHOLE_LINES,
    Row,
    decimal_mark,
    parse_number,
    read_text,
    split_rows,
)
from verikernels.errors import InputError, nearest, shown, within

NOTES = re.compile(r"(note|remark|comment|label|description|name|source)s?")
"""Columns that are ignored. Any other unknown name may be a misspelt one."""

_TITLE_ROWS = 20
# By whether the column is whole: a number with a decimal comma or thousands, or with thousands only.
_SPLIT = {False: re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+| ?%)?"), True: re.compile(r"[-+]?\d{1,3},\d{3}")}
_NUMBER_OR_TAIL = re.compile(r"[-+.]*\d[-+\d.eE %]*")
_MISSING = ("", "null", "na", "n/a", "#n/a", "nan")


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.casefold())


def find_header(text: str, known: Collection[str]) -> tuple[str, Row]:
    """The separator and the early row that have the most `known` plain names. Rows above it are titles."""
    candidates = [
        (separator, row)
        for separator in (WHOLE_LINES, *SEPARATORS)
        for row in islice(split_rows(text, separator, uncomment=True), _TITLE_ROWS)
    ]
    if not candidates:
        raise InputError("the file is empty; give it a header of names, and rows of values")

    def merit(candidate: tuple[str, Row]) -> tuple[int, int]:
        cells = candidate[1].cells
        words = sum(bool(cell) and parse_number(cell, ".") is None for cell in cells)
        return sum(plain(cell) in known for cell in cells), words

    return max(candidates, key=merit)


def rows_under(header: Row, text: str, separator: str) -> list[Row]:
    return [
        row for row in split_rows(text, separator) if row.line > header.line and row.cells != header.cells
    ]


def refuse_unnamed_cells(rows: list[Row], named: Collection[int]) -> None:
    # pandas and R put row numbers in a first column that has no name.
    first = [row.cells[0] for row in rows]
    numbered = any(first == [str(start + k) for k in range(len(rows))] for start in (0, 1))
    for line, cells in rows:
        for at, cell in enumerate(cells):
            if cell and at not in named and (at or not numbered):
                raise InputError(
                    f"line {line}: {shown(cell)} is in column {at + 1}, which has no name in the header; "
                    "name it or remove it, and put numbers with commas in quotes"
                )


def refuse_split_numbers(rows: list[Row], named: Collection[int], is_whole: Mapping[int, bool]) -> None:
    """An unquoted 0,95 is two cells, and pushes its row's last value into the notes, where it would be lost.

    One row that has a number for a note, and no such pair of cells, shows that the notes are numbers.
    `is_whole` has the columns of numbers, and `named` all that are not notes.
    """

    def split_number(cells: list[str], notes_at: int) -> str | None:
        pairs = ((at, ",".join(cells[at : at + 2])) for at in is_whole if at < notes_at)
        return next((pair for at, pair in pairs if _SPLIT[is_whole[at]].fullmatch(pair)), None)

    for notes_at in (at + 1 for at in is_whole if at + 1 not in named):
        pairs = {
            line: split_number(cells, notes_at)
            for line, cells in rows
            if notes_at < len(cells) and _NUMBER_OR_TAIL.fullmatch(cells[notes_at])
        }
        if pairs and all(pairs.values()):
            line, pair = next(iter(pairs.items()))
            raise InputError(
                f"line {line}: '{pair}' could be one number or two cells; "
                f"put it in quotes if it is one, or else add a word to the note in column {notes_at + 1}"
            )


def split_reference(reference: str, folder: Path) -> tuple[str, str]:
    """FILE:COLUMN in its two parts. The column may be left out."""
    file, colon, column = reference.rpartition(":")
    return (file, column.strip()) if colon and not (folder / reference).exists() else (reference, "")


class Sheet:
    """Columns of numbers, under a header that has one of the `known` names, or rows of them beside one.

    A file with no such header must be a bare column or row of numbers, whose name is "".
    """

    def __init__(self, path: Path, known: Collection[str]) -> None:
        self.path, self._text, self._known = path, read_text(path), {*map(plain, known)}
        with within(path):
            self._parse(self._text, self._known)

    def _parse(self, text: str, known: set[str]) -> None:
        separator, header = find_header(text, known)
        self.names: dict[str, str] = {"": ""}
        """As the file spells them, by their plain forms, and without notes."""
        self._places, self._header_line = {"": 0}, 0
        if not known & {*map(plain, header.cells)}:
            separator, self.rows = _bare_numbers(text)
        else:
            self.rows = _without_footer(rows_under(header, text, separator))
            if plain(header.cells[0]) in known and _runs_across(header, self.rows):
                header, *self.rows = _transposed([header, *self.rows])
            self._read_header(header, separator)
        if not self.rows:
            raise InputError("there are no numbers in it")
        places = self._places.values()
        self._mark = decimal_mark(
            (Row(line, [cells[at] for at in places]) for line, cells in self.rows), separator
        )

    def _read_header(self, header: Row, separator: str) -> None:
        named = [at for at, cell in enumerate(header.cells) if cell]
        self._places, self.names, self._header_line = {}, {}, header.line
        for at in named:
            if not NOTES.fullmatch(name := plain(header.cells[at])):
                if name in self._places:
                    raise InputError(f"line {header.line}: the column '{name}' is there twice; keep one")
                self._places[name], self.names[name] = at, header.cells[at]
        refuse_unnamed_cells(self.rows, named)
        if separator == ",":
            refuse_split_numbers(
                self.rows, self._places.values(), dict.fromkeys(self._places.values(), False)
            )
        self.rows = [Row(line, cells + [""] * (len(header.cells) - len(cells))) for line, cells in self.rows]

    def __contains__(self, name: str) -> bool:
        return plain(name) in self._places

    def choose(self, name: str, column: str, others: Collection[str]) -> str:
        """The `column` asked for; or else that called `name`, or the only one not among `others`."""
        if column and column not in self:
            remedy = "give it a header" if "" in self else nearest(column, self.names.values())
            raise InputError(f"{self.path} has no column '{column}'; {remedy}")
        if column or name in self:
            return column or name
        free = self.names.keys() - {*map(plain, others)}
        if len(free) != 1:
            raise InputError(
                f"{self.path} has no column '{name}' among {', '.join(self.names.values())}; "
                f"rename one, or choose one as in {self.path.name}:COLUMN"
            )
        return free.pop()

    def refuse_lookalikes(self, optional: Collection[str]) -> None:
        """A column such as 'Age (years)' or 'weights' would be passed over, and the numbers misread."""
        for wanted in (name for name in optional if name not in self):
            for name, spelt in self.names.items():
                if name not in self._known and re.match(rf"{re.escape(plain(wanted))}s?(\b|_)", name):
                    raise InputError(
                        f"{self.path}: the column '{spelt}' would not be read; "
                        f"call it '{wanted}' if it is that, or else 'notes'"
                    )

    def refuse_gaps(self) -> None:
        """Empty rows are skipped, which would move the numbers after them to other places."""
        lines = self._text.split("\n")
        for at in range(self._header_line or self.rows[0].line, self.rows[-1].line):
            if not lines[at].strip(' "' + "".join(SEPARATORS)):
                raise InputError(
                    f"{self.path}: line {at + 1} is empty; write NA if it stands for a value, or remove it"
                )

    def numbers(self, name: str, *, needed: bool | Sequence[bool] = False) -> list[float | None]:
        """None stands for an empty cell, which is refused in the rows that are `needed`, or in all."""
        found, at = [], self._places[plain(name)]
        for row, (line, cells) in enumerate(self.rows):
            number = parse_number(cells[at], self._mark)
            is_needed = needed if isinstance(needed, bool) else needed[row]
            is_missing = cells[at].casefold() in _MISSING and not is_needed
            if not is_missing and (number is None or not math.isfinite(float(str(number)))):
                what = f"{shown(cells[at])} is not a finite number" if cells[at] else "the cell is empty"
                under = f" under {self.names[plain(name)]}" if name else ""
                raise InputError(f"{self.path}: line {line}: {what}{under}; write one, or remove the row")
            found.append(None if number is None else float(number))
        return found


def _is_value(cell: str) -> bool:
    return cell.casefold() in _MISSING or any(parse_number(cell, mark) is not None for mark in ".,")


def _runs_across(header: Row, rows: list[Row]) -> bool:
    """Whether the names are down the first column. Numbers alone do not show it: years can head columns."""
    others = [cell for cell in header.cells[1:] if cell]
    is_named = not any(row.cells[0] and _is_value(row.cells[0]) for row in rows)
    return bool(others) and all(map(_is_value, others)) and is_named


def _without_footer(rows: list[Row]) -> list[Row]:
    """Less any last lines of prose, such as a source."""
    while (
        rows
        and re.match(r"[^\W\d]\S* ", rows[-1].cells[0])
        and not any(cell and _is_value(cell) for cell in rows[-1].cells[1:])
    ):
        rows = rows[:-1]
    return rows


def _transposed(rows: list[Row]) -> list[Row]:
    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    return [Row(rows[0].line, [*cells]) for cells in columns if any(cells)]


def _bare_numbers(text: str) -> tuple[str, list[Row]]:
    """The separator, and a row for each number."""
    for separator in (WHOLE_LINES, *SEPARATORS):
        whole = _without_footer([*split_rows(text, separator)])
        rows = [Row(line, [cell for cell in cells if cell]) for line, cells in whole]
        start = next((k for k, row in enumerate(rows) if all(map(_is_value, row.cells))), len(rows))
        titles, rows = rows[:start], rows[start:]
        if len(rows) == 1 and len(rows[0].cells) > 1:
            # An empty cell keeps the place of the numbers after it.
            line, cells = whole[-1]
            end = max(at for at, cell in enumerate(cells) if cell) + 1
            return separator, [Row(line, [cell]) for cell in cells[:end]]
        if rows and all(len(row.cells) == 1 for row in rows) and not _are_pairs(titles, rows):
            return separator, rows
    raise InputError("it is not one column of numbers, and no header names the one to use; write FILE:COLUMN")


def _are_pairs(titles: list[Row], rows: list[Row]) -> bool:
    """Whether lines such as 3,95 may be two cells: under two names, or with the first counting up."""
    if not all(re.fullmatch(r"\d+,\d+", row.cells[0]) for row in rows):
        return False
    firsts = [int(row.cells[0].partition(",")[0]) for row in rows]
    counts_up = len(rows) > 1 and firsts == [*range(firsts[0], firsts[0] + len(rows))]
    return counts_up or any(re.search(r",\S", title.cells[0]) for title in titles[-1:])
