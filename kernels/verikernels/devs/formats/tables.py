"""Tables into a model, and a trace out of it as a table."""

import hashlib
import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from verikernels._tables.profiles import known_names
from verikernels._tables.reader import read_content, read_table
from verikernels._tables.selection import select
from verikernels._tables.source import Source
from verikernels._tables.table import TOTAL, Table
from verikernels._tables.text import as_path, naming
from verikernels.devs.problem.layout import Kind
from verikernels.devs.problem.wiring import full_name
from verikernels.devs.records import Trace
from verikernels.errors import InputError

if TYPE_CHECKING:
    import pandas

_READ: dict[tuple[bytes, str, tuple[str, ...]], dict[str, NDArray[np.float64]]] = {}
"""The columns that were read recently, by their file's hash, since a sweep reads them for every point."""
_MOST_KEPT = 8


def read_columns(
    path: str | os.PathLike[str], *names: str, **settings: Any
) -> dict[str, NDArray[np.float64]]:
    """Read the columns of numbers that have these headings, from a text file, a workbook or a Parquet file.

    The file is read as a study's own tables are, and takes their settings `sheet`, `rows`, `columns` and
    `decimal`. A missing value is refused.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: name the columns to read, as in read_columns(path, 'time', 'work')")
    content, source = read_content(file := as_path(path)), Source.of(file, **settings)
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content).digest()
    if (key := (digest, source.settings, names)) not in _READ:
        with naming(path):
            found = _columns(select(read_table(source, known_names(names), content=content), names), names)
        if len(_READ) >= _MOST_KEPT:
            _READ.clear()
        _READ[key] = found
    return {name: column.copy() for name, column in _READ[key].items()}


def _columns(table: Table, names: tuple[str, ...]) -> dict[str, NDArray[np.float64]]:
    columns = [table.named(name) or table.column(name) for name in names]
    if not table.rows:
        raise InputError("it has no rows under its header")
    table.refuse_short_rows()
    table.refuse_long_rows()
    for other in (one for one in table.columns + table.left_out if one not in columns):
        cells = table.cells(other)
        totals = {cell for cell in {*cells} if not cell[:1].isdigit() and TOTAL.fullmatch(cell)}
        if totals and not table.source.get("rows"):
            row = table.rows[min(map(cells.index, totals))]
            raise InputError(f"line {row.line} looks like a total; choose the lines to read with rows")
    table.leave_out_notes()
    mark = table.decimal_mark(columns)
    return {name: table.floats(column, mark) for name, column in zip(names, columns, strict=True)}


def trace_table(source: Any, run: int | None = None) -> "pandas.DataFrame":
    """Give a trace one row for each event, with the names of its component, kind, port and fields.

    `source` is a `Trace`, or a study's results as an xarray dataset. `run` picks one run of a batch, or one
    point. A message's fields are the columns `message`, or `message_FIELD`.
    """
    import pandas

    def column(name: str) -> NDArray[Any]:
        if not isinstance(source, Trace) and f"trace_{name}" not in (source if source is not None else ()):
            raise InputError("there is no trace here; give solve trace=True, or a study keep: [trace]")
        held = getattr(source, name) if isinstance(source, Trace) else source[f"trace_{name}"]
        if held.ndim != 1 + (name == "message") + (run is not None):
            raise InputError("give run, the number of one run or point, if there are several, and else not")
        return np.asarray(held if run is None else held[run])

    is_event, text = ~np.isnan(column("time")), column("names")
    parts = json.loads(text[text < 128].astype(np.uint8).tobytes() or "[]")
    step, numbers, kinds = (column(name)[is_event].astype(np.int64) for name in ("step", "component", "kind"))
    table = pandas.DataFrame({"step": step, "time": column("time")[is_event]})
    owners = np.searchsorted([part["first"] for part in parts], numbers, "right") - 1
    table["component"] = pandas.Series(numbers).map(
        {
            number: full_name(parts[owner]["levels"], number - parts[owner]["first"])
            for number, owner in {*zip(numbers.tolist(), owners.tolist(), strict=True)}
        }
    )
    table["kind"], table["port"] = np.array([kind.name.lower() for kind in Kind])[kinds], ""
    ports, messages = column("port")[is_event], column("message")[is_event]
    for owner in np.unique(owners[kinds == Kind.OUTPUT]).tolist():
        for port in parts[owner]["ports"]:
            indices, size = ports - port["first"], port["size"]
            sent = (owners == owner) & (indices >= 0) & (indices < (1 if size is None else size))
            named = [f"{port['name']}[{index:.0f}]" for index in indices[sent]] if size else port["name"]
            for at, field in enumerate(port["fields"] if sent.any() else ()):
                table.loc[sent, "port"] = named
                table.loc[sent, f"message_{field.replace('.', '_')}".rstrip("_")] = messages[sent, at]
    for name in ("n_received", "elapsed", "next_time"):
        table[name] = np.where(kinds == Kind.OUTPUT, np.nan, column(name)[is_event])
    return table
