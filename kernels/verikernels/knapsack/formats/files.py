"""Finding the form of a file of items, and reading it."""

import os
from pathlib import Path
from typing import Any, Literal, get_args

from verikernels._parameters.file_or_family import require_format
from verikernels._tables import layout
from verikernels._tables.numbers import is_number
from verikernels._tables.reader import read_content, read_table
from verikernels._tables.rows import numbered_lines
from verikernels._tables.source import Source
from verikernels._tables.text import as_path, naming
from verikernels.errors import InputError
from verikernels.knapsack.formats.item_tables import NAME_THEM, NO_HEADER, read_items, role
from verikernels.knapsack.formats.published import has_blocks, read_published
from verikernels.knapsack.problem.limits import MOST_ITEMS
from verikernels.knapsack.records import Instance

Format = Literal["csv", "pisinger_plain", "pisinger_csv", "kplib", "jooken"]
_ORDERS = ({"profit": 1, "weight": 2}, {"weight": 1, "profit": 2})


def read_instances(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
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
        csv, pisinger_plain, pisinger_csv, kplib or jooken, where the content leaves that open.
    sheet, rows, columns, decimal
        Which part of a table to read, as in ``columns={"profit": "NPV", "weight": "Cost"}``. For a
        published layout with the weights first, give ``columns={"weight": 1, "profit": 2}``.
        See docs/files.md.

    Returns
    -------
    list of Instance
        Only Pisinger's .csv layout can hold more than one.
    """
    source = Source.of(as_path(path), sheet=sheet, rows=rows, columns=columns, decimal=decimal)
    return read_source(source, format)[0]


def read_source(source: Source, format: str | None) -> tuple[list[Instance], str]:
    """Return a file's instances, and a line that says how it was read."""
    require_format(format, get_args(Format))
    with naming(source.path):
        content = read_content(Path(source.path))
        if not content.strip():
            raise InputError("the file is empty; give it the header profit,weight and a row for each item")
        if format is None and isinstance(content, str) and has_blocks(content):
            format = "pisinger_csv"
        if format == "csv" or (format is None and (isinstance(content, bytes) or _is_table(content, source))):
            table = read_table(source, role, content=content)
            if format and not table.header and not source.get("columns"):
                raise InputError(f"format = 'csv', but {NO_HEADER}; add one, or {NAME_THEM}")
            instance, line = read_items(table, MOST_ITEMS)
            return [instance], line
        if isinstance(content, bytes):
            raise InputError(f"format = '{format}', but the file is not text; remove format")
        source.refuse_settings("a published layout", allowed=("columns", "decimal"))
        if source.get("columns") not in (None, *_ORDERS):
            raise InputError(
                "in a published layout, columns can only be {weight: 1, profit: 2} or the reverse"
            )
        return read_published(content, format, MOST_ITEMS, source)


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
