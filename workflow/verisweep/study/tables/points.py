"""The `table` block: a header of parameter names, and then a row for each point."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from verikernels._tables.numbers import SHORTENED
from verikernels._tables.reader import NameOf, read_table
from verikernels._tables.rows import Row
from verikernels._tables.selection import select
from verikernels._tables.source import Source
from verikernels._tables.table import TOTAL, Table, plain
from verikernels._tables.table import Column as TableColumn
from verikernels._tables.text import naming
from verikernels.errors import InputError, ParameterError, nearest, shown
from verikernels.parameters import Parameter, Points

_WORDS = ("text", "file", "bool")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# summary.csv has an apostrophe before text that a spreadsheet would run as a formula.
_GUARD = re.compile(r"^'(?=\s*[=+@-])")


def read_points(source: Source, parameters: Mapping[str, Parameter]) -> tuple[Points, str]:
    """Return a table's points, and a line that says how it was read."""
    with naming(source.path):
        table = select(read_table(source, _name_of(parameters), may_repeat_header=True), parameters)
        if not table.rows:
            raise InputError("there are no rows under the header; add a row for each point")
        columns = _parameter_columns(table, parameters)
        _refuse_total(table)
        mark = table.decimal_mark([c for name, c in columns.items() if parameters[name].kind not in _WORDS])
        try:
            points = {
                n: parameters[n].column(_values(table, c, parameters[n], mark)) for n, c in columns.items()
            }
        except ParameterError as error:
            raise InputError(f"line {table.rows[error.row].line}: {error}") from None
    return points, table.describe(f"{len(table.rows):,} point(s) of {', '.join(points)}")


def frame_points(frame: Any, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Return a DataFrame's values by parameter. Its headings and columns of text are read as a file's are."""
    name_of = _name_of(parameters)
    if levels := [level for level in frame.index.names if name_of(str(level)) and level not in frame]:
        frame = frame.reset_index(levels)
    for level in filter(None, frame.index.names):
        if level not in frame and (close := get_close_matches(plain(str(level)), parameters, n=1)):
            raise InputError(
                f"the index {shown(level)} is no parameter; did you mean {close[0]!r}? "
                "If it only names the rows, drop it with reset_index(drop=True)"
            )
    if frame.empty:
        raise InputError("the DataFrame is empty; give it a row for each point")
    headings = [str(label).strip() or f"Unnamed: {at}" for at, label in enumerate(frame.columns)]
    columns = [TableColumn(at, heading, name_of(heading) or "") for at, heading in enumerate(headings)]
    header_only = Table(Source(""), "", Row(1, headings), [], columns)
    return {
        name: _series_values(frame.iloc[:, column.at], parameters[name])
        for name, column in _parameter_columns(header_only, parameters).items()
    }


def _series_values(series: Any, parameter: Parameter) -> Any:
    is_absent = series.isna()
    if is_absent.any() and (parameter.default is not None or parameter.factory):
        row = shown(series.index[is_absent.argmax()])
        raise InputError(f"{parameter.name} has no value in row {row}; fill it in, or drop the row")
    if series.dtype.kind in "biuf" and not is_absent.any():
        return series.to_numpy()
    values = series.astype(object).where(~is_absent, None).tolist()
    is_free_text = parameter.kind in ("text", "file") and not parameter.choices
    if is_free_text or not all(isinstance(value, str | None) for value in values):
        return values
    rows = [Row(line, [(value or "").strip()]) for line, value in enumerate(values, 1)]
    table = Table(Source(""), "", None, rows, [column := TableColumn(0, parameter.name)])
    try:
        return _values(table, column, parameter, table.decimal_mark([column]))
    except InputError as error:
        fault = str(error).partition(": ")[2].partition("; ")[0] or error
        raise InputError(f"the column {column} holds text, and {fault}; convert it to numbers") from None


def _name_of(parameters: Mapping[str, Parameter]) -> NameOf:
    names = {plain(name): name for name in parameters}
    return lambda heading: heading if heading in parameters else names.get(plain(heading))


def _parameter_columns(table: Table, parameters: Mapping[str, Parameter]) -> dict[str, TableColumn]:
    """An unknown column may be a misspelt parameter, so only the user can say that it is not needed."""
    known = [column.heading for column in table.columns if column.name]
    # A DataFrame has neither lines nor settings.
    line = f"line {(table.header or table.rows[0]).line}: " if table.source.path else ""
    for column in table.columns:
        if column.heading and not (column.name or column.is_notes or table.is_index(column)):
            choice = f"[{', '.join(known)}]" if known else f"{{PARAMETER: {column.heading}}}"
            hint = f" (to say which columns to read, set columns: {choice})" if line else ""
            raise InputError(
                f"{line}the column {column} is no parameter; {nearest(column.heading, parameters)}{hint}"
            )
    if not known:
        hint = ", or set columns: {PARAMETER: 1}" if line else ""
        raise InputError(f"{line}the header names no parameter; add one{hint}")
    if not table.header and (unnamed := [column for column in table.columns if not column.name]):
        raise InputError(f"{unnamed[0]} has no name; give it one under columns, or list it under ignore")
    table.refuse_short_rows()
    table.leave_out_notes([c for c in table.columns if c.name and parameters[c.name].is_whole])
    return {column.name: column for column in table.columns if table.named(column.name)}


def _refuse_total(table: Table) -> None:
    last = table.rows[-1]
    for cell in (last.cell(column.at) for column in table.left_out):
        if TOTAL.fullmatch(cell) and not table.source.get("rows"):
            raise InputError(
                f"line {last.line}: {shown(cell)} could be a point or a row of sums; "
                f"set rows to 1-{last.line} or 1-{last.line - 1}"
            )


def _values(table: Table, column: TableColumn, parameter: Parameter, mark: str) -> Any:
    """Convert a column's cells to an array of numbers, or else to a list of plain values."""
    cells = table.cells(column)
    if "" in cells and (parameter.default is not None or parameter.factory):
        remedy = "is empty; write a value, or null for the default"
        raise ParameterError(parameter.name, "", remedy, cells.index(""))
    if parameter.kind in _WORDS:
        values = {cell: _value(parameter, cell) for cell in set(cells)}
        return [values[cell] for cell in cells]
    if parameter.is_whole and (cell := next(filter(SHORTENED.fullmatch, cells), None)):
        remedy = "looks shortened by a spreadsheet; write all its digits, in a cell formatted as text"
        raise ParameterError(parameter.name, cell, remedy, cells.index(cell))
    numbers = table.values(column, mark, is_count=parameter.is_whole)
    if numbers.dtype != object:
        return numbers
    pairs = zip(cells, numbers.tolist(), strict=True)
    return [_value(parameter, cell) if number is None else number for cell, number in pairs]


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
