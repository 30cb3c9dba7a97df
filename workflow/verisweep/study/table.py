"""The `table` block: a header of parameter names, and then a row a point."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from verikernels.errors import InputError, ParameterError, nearest, shown
from verikernels.parameters import Column, Parameter, Points
from verikernels.tables import SEPARATORS, WHOLE_LINES, Row, decimal_mark, parse_number, read_text, split_rows

_TITLE_ROWS = 20
# A spreadsheet saves an integer of 12 digits or more as it shows it: 1.23457E+18.
_SHORTENED = re.compile(r"[-+]?\d[.,]\d{3,}[eE]\+?0*(1[1-9]|[2-9]\d)")
# Any other column that is no parameter may be a misspelt one, so it is refused.
_NOTES = re.compile(r"(note|remark|comment|label|description|name|source)s?")
# By whether the parameter is whole: a number with a decimal comma or thousands, or with thousands only.
_SPLIT = {False: re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+| ?%)?"), True: re.compile(r"[-+]?\d{1,3},\d{3}")}
_NUMBER_OR_TAIL = re.compile(r"[-+.]*\d[-+\d.eE %]*")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_table(path: Path, parameters: Mapping[str, Parameter]) -> Points:
    text = read_text(path)
    known = {_plain(name): parameter for name, parameter in parameters.items()}
    try:
        separator, header = _find_header(text, known)
        rows = [row for row in split_rows(text, separator) if row.line > header.line]
        rows = [row for row in rows if row.cells != header.cells]
        if not rows:
            raise InputError("there are no rows under the header; add a row for each point")
        named = _named_columns(header, rows, known)
        numeric = [at for at, parameter in named.items() if parameter.kind in ("float", "int", "decimal")]
        if separator == ",":
            _refuse_split_numbers(rows, named, numeric)
        mark = decimal_mark((Row(line, [cells[at] for at in numeric]) for line, cells in rows), separator)
        return {parameter.name: _column(parameter, rows, at, mark) for at, parameter in named.items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.casefold())


def _find_header(text: str, known: Mapping[str, Parameter]) -> tuple[str, Row]:
    """The separator and the early row that name the most parameters. Rows above it are titles."""
    candidates = [
        (separator, row)
        for separator in (WHOLE_LINES, *SEPARATORS)
        for row in islice(split_rows(text, separator, uncomment=True), _TITLE_ROWS)
    ]
    if not candidates:
        raise InputError("the file is empty; give it a header of parameter names, and a row for each point")

    def merit(candidate: tuple[str, Row]) -> tuple[int, int]:
        cells = candidate[1].cells
        words = sum(bool(cell) and parse_number(cell, ".") is None for cell in cells)
        return sum(_plain(cell) in known for cell in cells), words

    return max(candidates, key=merit)


def _named_columns(header: Row, rows: list[Row], known: Mapping[str, Parameter]) -> dict[int, Parameter]:
    named: dict[int, Parameter] = {}
    notes = set()
    for at, cell in enumerate(header.cells):
        place = f"line {header.line}: the column {shown(cell)}"
        if parameter := known.get(_plain(cell)):
            if parameter in named.values():
                raise InputError(f"{place} is there twice; keep one")
            named[at] = parameter
        elif _NOTES.fullmatch(_plain(cell)):
            notes.add(at)
        elif cell:
            remedy = nearest(cell, (parameter.name for parameter in known.values()))
            raise InputError(f"{place} is no parameter; {remedy} (a column called 'notes' is ignored)")
    if not named:
        raise InputError(f"line {header.line}: the header names no parameter; add a column for one")
    # pandas and R put row numbers in a first column that has no name.
    first = [row.cells[0] for row in rows]
    if any(first == [str(start + k) for k in range(len(rows))] for start in (0, 1)):
        notes.add(0)
    for line, cells in rows:
        if len(cells) <= max(named):
            raise InputError(
                f"line {line} ends after {len(cells)} of {max(named) + 1} cells; complete or remove it"
            )
        for at, cell in enumerate(cells):
            if cell and at not in named and at not in notes:
                raise InputError(
                    f"line {line}: {shown(cell)} is in column {at + 1}, which has no name in the header; "
                    "name it or remove it, and put numbers with commas in quotes"
                )
    return named


def _refuse_split_numbers(rows: list[Row], named: Mapping[int, Parameter], numeric: list[int]) -> None:
    """An unquoted 0,95 is two cells, and pushes its row's last value into the notes, where it would be lost.

    One row that has a number for a note, and no such pair of cells, shows that the notes are numbers.
    """

    def split_number(cells: list[str], notes_at: int) -> str | None:
        pairs = ((at, ",".join(cells[at : at + 2])) for at in numeric if at < notes_at)
        return next((pair for at, pair in pairs if _SPLIT[named[at].is_whole].fullmatch(pair)), None)

    for notes_at in (at + 1 for at in numeric if at + 1 not in named):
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


def _column(parameter: Parameter, rows: list[Row], at: int, mark: str) -> Column:
    cells = [row.cells[at] for row in rows]
    try:
        if "" in cells and parameter.default is not None:
            raise ParameterError(
                parameter.name, "", "is empty; write a value, or null for the default", cells.index("")
            )
        for row, cell in enumerate(cells if parameter.is_whole else ()):
            if _SHORTENED.fullmatch(cell):
                remedy = "looks shortened by a spreadsheet; write all its digits, in a cell formatted as text"
                raise ParameterError(parameter.name, cell, remedy, row)
        values = {cell: _value(parameter, cell, mark) for cell in set(cells)}
        return parameter.column(values[cell] for cell in cells)
    except ParameterError as error:
        raise InputError(f"line {rows[error.row].line}: {error}") from None


def _value(parameter: Parameter, cell: str, mark: str) -> object:
    if cell.casefold() in ("", "null"):
        return None
    if parameter.kind == "bool":
        return _FLAGS.get(cell.casefold(), cell)
    if parameter.kind in ("text", "file"):
        return next((choice for choice in parameter.choices if _plain(choice) == _plain(cell)), cell)
    number = parse_number(cell, mark)
    return cell if number is None else number
