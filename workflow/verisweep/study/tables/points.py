"""The `table` block: a header of parameter names, and then a row for each point."""

import re
from collections.abc import Mapping

from verikernels._tables.numbers import SHORTENED
from verikernels._tables.reader import read_table, select
from verikernels._tables.source import Source
from verikernels._tables.table import TOTAL, Table, plain
from verikernels._tables.table import Column as TableColumn
from verikernels._tables.text import naming
from verikernels.errors import InputError, ParameterError, nearest, shown
from verikernels.parameters import Column, Parameter, Points

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# summary.csv has an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[=+@-])")


def read_points(source: Source, parameters: Mapping[str, Parameter]) -> tuple[Points, str]:
    """Return a table's points, and a line that says how it was read."""
    names = {plain(name): name for name in parameters}

    def name_of(heading: str) -> str | None:
        return heading if heading in parameters else names.get(plain(heading))

    with naming(source.path):
        table = select(read_table(source, name_of, may_repeat_header=True), parameters)
        if not table.rows:
            raise InputError("there are no rows under the header; add a row for each point")
        _refuse_unknown(table, parameters)
        table.refuse_short_rows()
        table.leave_out_notes([c for c in table.columns if c.name and parameters[c.name].is_whole])
        _refuse_total(table)
        columns = {column.name: column for column in table.columns if table.named(column.name)}
        numeric = [c for c in table.columns if parameters[c.name].kind not in ("text", "file", "bool")]
        mark = table.decimal_mark(numeric)
        points = {name: _column(table, column, parameters[name], mark) for name, column in columns.items()}
    return points, table.describe(f"{len(table.rows):,} point(s) of {', '.join(points)}")


def _refuse_unknown(table: Table, parameters: Mapping[str, Parameter]) -> None:
    """An unknown column may be a misspelt parameter, so only the user can say that it is not needed."""
    line, known = (table.header or table.rows[0]).line, [c.heading for c in table.columns if c.name]
    for column in table.columns:
        if column.heading and not (column.name or column.is_notes or table.is_index(column)):
            choice = f"[{', '.join(known)}]" if known else f"{{PARAMETER: {column.heading}}}"
            raise InputError(
                f"line {line}: the column {column} is no parameter; {nearest(column.heading, parameters)} "
                f"(to say which columns to read, set columns: {choice})"
            )
    if not any(column.name for column in table.columns):
        raise InputError(
            f"line {line}: the header names no parameter; add one, or set columns: {{PARAMETER: 1}}"
        )
    for column in table.columns if not table.header else ():
        if not column.name:
            raise InputError(f"{column} has no name; give it one under columns, or list it under ignore")


def _refuse_total(table: Table) -> None:
    last = table.rows[-1]
    for cell in (last.cell(column.at) for column in table.left_out):
        if TOTAL.fullmatch(cell) and not table.source.get("rows"):
            raise InputError(
                f"line {last.line}: {shown(cell)} could be a point or a row of sums; "
                f"set rows to 1-{last.line} or 1-{last.line - 1}"
            )


def _column(table: Table, column: TableColumn, parameter: Parameter, mark: str) -> Column:
    cells = table.cells(column)
    try:
        if "" in cells and (parameter.default is not None or parameter.factory):
            remedy = "is empty; write a value, or null for the default"
            raise ParameterError(parameter.name, "", remedy, cells.index(""))
        if parameter.kind in ("text", "file", "bool"):
            values = {cell: _value(parameter, cell) for cell in set(cells)}
            return parameter.column(values[cell] for cell in cells)
        if parameter.is_whole and (cell := next(filter(SHORTENED.fullmatch, cells), None)):
            remedy = "looks shortened by a spreadsheet; write all its digits, in a cell formatted as text"
            raise ParameterError(parameter.name, cell, remedy, cells.index(cell))
        numbers = table.values(column, mark, is_count=parameter.is_whole)
        if numbers.dtype != object:
            return parameter.column(numbers)
        pairs = zip(cells, numbers.tolist(), strict=True)
        return parameter.column(
            _value(parameter, cell) if number is None else number for cell, number in pairs
        )
    except ParameterError as error:
        raise InputError(f"line {table.rows[error.row].line}: {error}") from None


def _value(parameter: Parameter, cell: str) -> object:
    if cell.casefold() in ("", "null"):
        return None
    if parameter.kind == "bool":
        return _FLAGS.get(cell.casefold(), cell)
    if cell in parameter.choices:
        return cell
    return next(
        (choice for choice in parameter.choices if plain(choice) == plain(cell)), _GUARD.sub("", cell)
    )
