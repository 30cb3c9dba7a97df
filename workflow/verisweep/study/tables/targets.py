"""A table of targets, with a column for each output or a row for each target."""

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from verikernels._tables.numbers import is_missing, is_number
from verikernels._tables.profiles import (
    choose_column,
    known_names,
    read_positions,
    read_series,
    refuse_lookalikes,
    refuse_unnamed_positions,
    repeated_position,
)
from verikernels._tables.reader import read_content
from verikernels._tables.rows import Row, numbered_lines
from verikernels._tables.source import Source
from verikernels._tables.table import Column as TableColumn
from verikernels._tables.table import Table, plain
from verikernels.errors import InputError, nearest, shown
from verikernels.interface import Output
from verikernels.parameters import Column

_KEY = re.compile(r"(moment|output|statistic)s?")
_HEADING = re.compile(r"(name|label|variable|target|value|data)s?")


class TargetTable:
    """In the long form, `key` is the column that names each row's output."""

    def __init__(self, source: Source, outputs: Mapping[str, Output], heading: str = "") -> None:
        self._outputs, self._heading = outputs, heading
        self._dims = [*{dim: None for output in outputs.values() for dim in output.dims}]
        self._spelt = {plain(name): name for name in outputs}
        self._names = [*outputs, *self._dims, "weight"]
        known = known_names([*self._names, heading])

        def name_of(cell: str) -> str | None:
            if name := known(cell):
                return name
            return "output" if _KEY.fullmatch(plain(cell)) else None

        def is_heading(cell: str) -> str | None:
            return name_of(cell) or (plain(cell) if _HEADING.fullmatch(plain(cell)) else None)

        table = read_series(
            source, is_heading, [*self._names, "output", "value"], known, may_repeat_header=True
        )
        for column in table.columns:
            if not column.is_set and column.name and not name_of(column.heading):
                column.name = ""
        self.table, self.key = table, self._find_key(table)
        if self.key:
            self.key.name = "output"
        table.leave_out_notes()

    def _find_key(self, table: Table) -> TableColumn | None:
        """A file is in long form if the outputs are named under its header, and not in it."""
        if {column.name for column in table.columns} & self._outputs.keys() - {"value", "weight"}:
            return None

        def count_named(column: TableColumn) -> int:
            return sum(plain(cell) in self._spelt for cell in table.cells(column))

        best = max(table.columns, key=count_named)
        return table.named("output") or (best if count_named(best) else None)

    def named(self) -> list[str]:
        """List the outputs that have a value. Every row and column must be understood for this."""
        table = self.table
        if not self.key:
            for row in table.titles:
                if "names in the first column" in table.facts and any(map(is_number, row.cells)):
                    raise self._no_output(row, 0)
            for column in table.columns:
                if column.heading and column.name not in self._names:
                    raise InputError(
                        f"the column {column} is no output; {nearest(column.heading, self._names)} "
                        f"(or set columns: {{ignore: {column.heading}}}, and choose its values with rows)"
                    )
            if names := [name for name in self._outputs if table.named(name)]:
                return names
            raise InputError(f"the header names no output; use one of: {', '.join(self._outputs)}")
        values = self._value_column(table, "value")
        for column in table.columns:
            if column not in (self.key, values) and column.name not in (*self._dims, "weight"):
                remedy = nearest(column.heading, [*self._dims, "weight", "notes"])
                raise InputError(f"the column {column} would not be read; {remedy}")
        labels = [plain(cell) for cell in table.cells(self.key)]
        for row, label in zip(table.rows, labels, strict=True):
            if label not in self._spelt:
                raise self._no_output(row, self.key.at)
        is_given = ~np.isnan(table.floats(values, table.decimal_mark([values]), needed=False))
        if not is_given.any():
            raise InputError(f"there is no number under {values.heading}; give one")
        return [*dict.fromkeys(self._spelt[labels[row]] for row in np.flatnonzero(is_given))]

    def _no_output(self, row: Row, at: int) -> InputError:
        if not (name := row.cell(at)):
            return InputError(f"line {row.line}: name the output in each row")
        return InputError(
            f"line {row.line}: {shown(name)} is no output; {nearest(plain(name), self._outputs)}"
        )

    def _value_column(self, table: Table, name: str) -> TableColumn:
        # A column called value holds a target's values, even where an output has that name.
        others = ["output", *self._dims, "weight", *self._outputs.keys() - {"value"}]
        dims = self._outputs[name].dims if name in self._outputs and not self.key else self._dims
        others = others if self.key else [o for o in others if o in dims or o not in self._dims]
        column = choose_column(table, name, self._heading, others)
        refuse_lookalikes(table, [*dims, "weight"], column)
        return column

    def _rows_of(self, name: str, key: TableColumn) -> Table:
        rows = []
        for row in self.table.rows:
            label = plain(row.cell(key.at))
            if label == plain(name):
                rows.append(row)
            elif not label or (
                label not in self._spelt and get_close_matches(label, [plain(name)], cutoff=0.9)
            ):
                raise self._no_output(row, key.at)
        if not rows:
            raise InputError(f"it has no row for {name}; add one, or remove this target")
        for dim in self._dims:
            if dim not in self._outputs[name].dims and (column := self.table.named(dim)):
                lines = [row.line for row in rows if not is_missing(row.cell(column.at))]
                if lines:
                    raise InputError(f"line {lines[0]}: {name} has no {dim}; empty that cell")
        return replace(self.table, rows=rows)

    def read(
        self, name: str, *, is_weighted: bool, may_skip_lines: bool
    ) -> tuple[Column, Column | None, Column, str]:
        """Return an output's values, their places if the table has those, their weights and the reading."""
        table = self._rows_of(name, self.key) if self.key else self.table
        column, dims = self._value_column(table, "value" if self.key else name), self._outputs[name].dims
        weight = table.named("weight") if is_weighted or self.key else None
        places = [found for dim in dims if (found := table.named(dim))]
        used = [column, *places, *filter(None, [weight])]
        mark = self.table.decimal_mark([*{*used}])
        values = table.floats(column, mark, needed=False)
        given = ~np.isnan(values)
        weights = table.floats(weight, mark, needed=given) if weight else np.ones(len(values))
        parts = [f"{given.sum():,} target(s) for {name} from {column}"]
        parts += [f"{other.name} from {other}" for other in used[1:]]
        left_out = [other for other in table.columns if other not in (*used, self.key)]
        line = replace(table, left_out=table.left_out + left_out).describe(", ".join(parts))
        if not dims:
            if given.sum() != 1:
                raise InputError(f"{name} is one number, and the file gives {given.sum()}; choose with rows")
            return values[given][0], None, weights[given][0], line
        if len(places) == len(dims):
            at = np.array([read_positions(table, place, mark, given) for place in places]).T
            own = at[given & (weights > 0), 0]
            distinct, counts = np.unique(own, return_counts=True)
            if len(dims) == 1 and counts.max(initial=1) > 1:
                raise repeated_position(table, dims[0], own, distinct[counts.argmax()], used)
            return values, at, weights, line
        refuse_unnamed_positions(table, dims[0], column)
        if not (may_skip_lines or self.key or table.source.get("rows")):
            _refuse_gaps(table)
        return values, None, weights, line


def _refuse_gaps(table: Table) -> None:
    """Empty rows are skipped, which would move the numbers after them to other places."""
    start = table.header.line if table.header else table.rows[0].line
    skipped = {*range(start + 1, table.rows[-1].line)} - {row.line for row in table.rows}
    if skipped and isinstance(content := read_content(Path(table.source.path)), str):
        skipped -= {number for number, line in numbered_lines(content) if re.search(r"[\w%]", line)}
    if skipped:
        raise InputError(f"line {min(skipped)} is empty; write NA if it stands for a value, or remove it")
