"""Finding the form of a file of items, and reading it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from verikernels._parameters.file_or_family import require_format
from verikernels._tables import layout
from verikernels._tables.numbers import is_number
from verikernels._tables.reader import read_content, read_table
from verikernels._tables.rows import numbered_lines
from verikernels._tables.source import Source
from verikernels._tables.table import plain
from verikernels._tables.text import as_path, naming
from verikernels.errors import InputError, ParameterError, shown
from verikernels.knapsack.formats.further_sets import FORMATS, marked_format, read_further
from verikernels.knapsack.formats.item_tables import NAME_THEM, NO_HEADER, read_items, role, role_among
from verikernels.knapsack.formats.published import has_blocks, read_published
from verikernels.knapsack.formats.rule_columns import RULES
from verikernels.knapsack.problem.limits import MOST_ITEMS
from verikernels.knapsack.records import Instance

Format = Literal["csv", "pisinger_plain", "pisinger_csv", "kplib", "jooken", "mknap1", "mknap2", "ukp"]
_ORDERS = ({"profit": 1, "weight": 2}, {"weight": 1, "profit": 2})


def read_instances(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    budgets: Sequence[str] | str = (),
    sheet: str | int | None = None,
    rows: Any = None,
    columns: Any = None,
    decimal: str | None = None,
) -> list[Instance]:
    """Read the instances in a file, with their numbers exact.

    Parameters
    ----------
    path
        A table with the columns `profit` (or `value`), `weight` and perhaps `capacity`, as text, a workbook
        or Parquet; or a file in one of the published layouts. It may be gzipped. See docs/knapsack.md.
    format
        csv, pisinger_plain, pisinger_csv, kplib, jooken, mknap1, mknap2 or ukp, if the content is ambiguous.
    budgets
        The columns of a table that each have a limit, in the place of `weight`, as in ``["cost", "staff"]``.
    sheet, rows, columns, decimal
        Which part of a table to read, as in ``columns={"profit": "NPV", "weight": "Cost"}``. For a
        published layout with the weights first, give ``columns={"weight": 1, "profit": 2}``.
        See docs/files.md.

    Returns
    -------
    list of Instance
        Only Pisinger's .csv layout and OR-Library's can hold more than one.
    """
    source = Source.of(as_path(path), sheet=sheet, rows=rows, columns=columns, decimal=decimal)
    return read_source(source, format, checked_budgets(budgets))[0]


def checked_budgets(given: Any) -> tuple[str, ...]:
    """Return the names in a list, or in a text with commas between them."""
    names = [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ParameterError("budgets", given, "must name columns, as in 'cost, staff'")
    taken = {"profit", "capacity", "item", "ignore", "ratio", *RULES}
    for name in names:
        if plain(name) in taken or not name:
            raise ParameterError(
                "budgets", given, f"has {shown(name)} twice, or that name is taken; rename it"
            )
        taken.add(plain(name))
    return tuple(names)


def read_source(
    source: Source, format: str | None, budgets: Sequence[str] = ()
) -> tuple[list[Instance], str]:
    """Return a file's instances, and a line that says how it was read."""
    require_format(format, get_args(Format))
    with naming(source.path):
        content = read_content(Path(source.path))
        if not content.strip():
            raise InputError("the file is empty; give it the header profit,weight and a row for each item")
        if budgets and format not in (None, "csv"):
            raise InputError(f"budgets names the columns of a table, and format is '{format}'; remove one")
        if format is None and isinstance(content, str) and not budgets:
            format = marked_format(content) or ("pisinger_csv" if has_blocks(content) else None)
        is_table = format == "csv" or bool(budgets)
        if is_table or (format is None and (isinstance(content, bytes) or _is_table(content, source))):
            table = read_table(source, role_among(budgets), content=content)
            if format and not table.header and not source.get("columns"):
                raise InputError(f"format = 'csv', but {NO_HEADER}; add one, or {NAME_THEM}")
            instance, line = read_items(table, MOST_ITEMS, budgets)
            return [instance], line
        if isinstance(content, bytes):
            raise InputError(f"format = '{format}', but the file is not text; remove format")
        if format in FORMATS:
            source.refuse_settings(f"the layout {format}")
            return read_further(content, format, MOST_ITEMS)
        source.refuse_settings("a published layout", allowed=("columns", "decimal"))
        if source.get("columns") not in (None, *_ORDERS):
            raise InputError(
                "in a published layout, columns can only be {weight: 1, profit: 2} or the reverse"
            )
        try:
            return read_published(content, format, MOST_ITEMS, source)
        except InputError:
            # This layout starts as Jooken's does, and only the count of its numbers tells it.
            if format is None and not source.settings:
                with suppress(InputError):
                    return read_further(content, "mknap1", MOST_ITEMS)
            raise


def _is_table(text: str, source: Source) -> bool:
    """Whether text has a header that names both columns, or settings that only a table takes."""
    lines = layout.first_lines(numbered_lines(text))
    separator = layout.find_separator(lines, role)
    rows, commented = layout.early_rows(lines, separator)
    header = layout.known_header(rows, commented, separator, role)
    if not header or not {"profit", "weight"} <= {*map(role, header.cells)}:
        if source.get("columns") in _ORDERS and not source.get("rows"):
            return separator not in " \t" and {row.width() for row in rows} != {1} and rows[0].width() > 1
        return bool(source.get("columns") or source.get("rows"))
    above = [
        row for row in rows if row.line < header.line and all(map(is_number, " ".join(row.cells).split()))
    ]
    is_comment = header in commented
    if not source.get("rows") and (above or (is_comment and separator.isspace() and header.width() == 2)):
        raise InputError(
            f"line {header.line} could be a table's header, or a note in a file that starts with n; "
            "set format to csv, or else to pisinger_plain, kplib or jooken with '# ' before the note"
        )
    return True
