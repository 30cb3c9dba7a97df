"""The `table` block: a header of parameter names, and then a row a point."""

import re
from collections.abc import Mapping
from pathlib import Path

from verikernels._tables.text import Row, decimal_mark, parse_number, read_text
from verikernels.errors import InputError, ParameterError, nearest, shown, within
from verikernels.parameters import Column, Parameter, Points
from verisweep.study.sheet import (
    NOTES,
    find_header,
    plain,
    refuse_split_numbers,
    refuse_unnamed_cells,
    rows_under,
)

# A spreadsheet saves an integer of 12 digits or more as it shows it: 1.23457E+18.
_SHORTENED = re.compile(r"[-+]?\d[.,]\d{3,}[eE]\+?0*(1[1-9]|[2-9]\d)")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_table(path: Path, parameters: Mapping[str, Parameter]) -> Points:
    text = read_text(path)
    known = {plain(name): parameter for name, parameter in parameters.items()}
    with within(path):
        separator, header = find_header(text, known)
        rows = rows_under(header, text, separator)
        if not rows:
            raise InputError("there are no rows under the header; add a row for each point")
        named = _named_columns(header, rows, known)
        numeric = {at: p.is_whole for at, p in named.items() if p.is_whole or p.kind in ("float", "profile")}
        if separator == ",":
            refuse_split_numbers(rows, named, numeric)
        mark = decimal_mark((Row(line, [cells[at] for at in numeric]) for line, cells in rows), separator)
        return {parameter.name: _column(parameter, rows, at, mark) for at, parameter in named.items()}


def _named_columns(header: Row, rows: list[Row], known: Mapping[str, Parameter]) -> dict[int, Parameter]:
    named: dict[int, Parameter] = {}
    notes = set()
    for at, cell in enumerate(header.cells):
        place = f"line {header.line}: the column {shown(cell)}"
        if parameter := known.get(plain(cell)):
            if parameter in named.values():
                raise InputError(f"{place} is there twice; keep one")
            named[at] = parameter
        elif NOTES.fullmatch(plain(cell)):
            notes.add(at)
        elif cell:
            remedy = nearest(cell, (parameter.name for parameter in known.values()))
            raise InputError(f"{place} is no parameter; {remedy} (a column called 'notes' is ignored)")
    if not named:
        raise InputError(f"line {header.line}: the header names no parameter; add a column for one")
    for line, cells in rows:
        if len(cells) <= max(named):
            raise InputError(
                f"line {line} ends after {len(cells)} of {max(named) + 1} cells; complete or remove it"
            )
    refuse_unnamed_cells(rows, {*named, *notes})
    return named


def _column(parameter: Parameter, rows: list[Row], at: int, mark: str) -> Column:
    cells = [row.cells[at] for row in rows]
    try:
        if "" in cells and (parameter.default is not None or parameter.factory):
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
        return next((choice for choice in parameter.choices if plain(choice) == plain(cell)), cell)
    number = parse_number(cell, mark)
    return cell if number is None else number
