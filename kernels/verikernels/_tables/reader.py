"""Reading a file as a table, and applying the settings `sheet`, `rows` and `columns`."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from verikernels._runtime.backends import require_memory
from verikernels._tables import layout
from verikernels._tables.numbers import is_number, parse_number
from verikernels._tables.rows import (
    PARQUET,
    WORKBOOKS,
    Row,
    numbered_lines,
    parquet_rows,
    split_rows,
    workbook_rows,
)
from verikernels._tables.source import Source, as_list
from verikernels._tables.table import Column, Table, listed, plain
from verikernels._tables.text import decode, read_bytes
from verikernels.errors import InputError, shown

Content = str | bytes
"""A text file's text, or the bytes of a workbook or a Parquet file."""
NameOf = Callable[[str], str | None]
"""Gives the name by which a caller knows the column with this heading, if it knows one."""

_RANGE = re.compile(r"(-?[\d.]+) *- *(-?[\d.]+)?")
_BYTES_A_LINE = 400.0


def read_content(path: Path) -> Content:
    content = read_bytes(path)
    return content if content.startswith((*WORKBOOKS, PARQUET)) else decode(content)


def read_table(
    source: Source,
    name_of: NameOf,
    *,
    content: Content | None = None,
    across: Callable[[str], object] | None = None,
    may_repeat_header: bool = False,
) -> Table:
    """Read the table in a file, whose `content` the caller may have read already.

    The header is the row with the most headings that `name_of` knows, or else the row of words above the
    numbers. If `across` accepts its first cell and numbers follow, the table is transposed.
    """
    known = _with_set_headings(source, name_of)
    content = read_content(Path(source.path)) if content is None else content
    separator, rows, commented, facts = _read_rows(source, content, known)
    if lines := _line_ranges(source):
        rows = _within_lines(rows, lines, separator)
    if not rows:
        raise InputError("the file is empty; give it a header of names, and rows of values")

    header = layout.known_header(rows, commented, separator, known)
    first, is_header = (header, True) if header else layout.first_of_table(rows, separator)
    header = first if is_header else None
    titles = [row for row in rows if row.line < first.line]
    rows = [row for row in rows if row.line >= first.line + is_header]
    layout.refuse_data_above(titles, first, separator, known)
    if header:
        facts.append(f"header on line {header.line}")
        rows = _without_repeats(rows, header, may_repeat_header)
    skipped = [*titles]
    if header and len(rows) > 1 and layout.is_subheading(rows[0], rows[1]):
        skipped.append(rows.pop(0))
    if rows and (n_footers := layout.count_footers(rows, separator)):
        rows, skipped = rows[:-n_footers], skipped + rows[-n_footers:]
    _refuse_ragged(first, rows)

    groups = layout.groups_above(header, titles[-1]) if header and titles else []
    if groups:
        skipped.remove(titles.pop())
    lacks_corner = False
    if header and across and across(header.cells[0]) and layout.runs_across(header, rows):
        header, *rows = layout.transposed([header, *rows])
        facts.append("names in the first column")
    elif header and separator != "," and layout.lacks_corner(header, rows):
        header, lacks_corner = Row(header.line, ["", *header.cells]), True
    if skipped:
        facts.append(f"skipped the text on line(s) {listed([str(row.line) for row in skipped])}")
    table = Table(source, separator, header, rows, _columns(header, groups, rows, name_of), titles, facts)
    table.lacks_corner = lacks_corner
    if source.settings:
        facts.append(f"as set by {source.settings}")
    return table


def _with_set_headings(source: Source, name_of: NameOf) -> layout.Known:
    """The headings that the settings mention also show which row is the header."""
    columns = source.get("columns") or []
    entries = columns.values() if isinstance(columns, dict) else columns
    mentioned = [*(one for entry in entries for one in as_list(entry)), *(source.get("rows") or {})]
    headings = {plain(heading) for heading in mentioned if not is_number(str(heading))} - {"line"}

    @cache
    def known(cell: str) -> bool:
        return len(cell) < 200 and bool(name_of(cell) or (headings and plain(cell) in headings))

    return known


def _read_rows(
    source: Source, content: Content, known: layout.Known
) -> tuple[str, list[Row], list[Row], list[str]]:
    """Return the separator, the rows, the comments that may be a header, and facts about the file's form."""
    if isinstance(content, bytes) and content.startswith(WORKBOOKS):
        sheet, rows = workbook_rows(content, source.get("sheet"))
        return "", rows, [], [f"sheet {shown(sheet)}"]
    if source.get("sheet") is not None:
        raise InputError("sheet is set, but this is no workbook; remove sheet")
    if isinstance(content, bytes):
        return "", parquet_rows(content), [], ["Parquet"]
    ranges = _line_ranges(source)
    chosen = (line for line in numbered_lines(content) if not ranges or _is_within(line[0], ranges))
    early = layout.first_lines(chosen)
    separator = layout.find_separator(early, known)
    needs = _BYTES_A_LINE * content.count("\n") + 8.0 * len(content)
    require_memory(needs, "cpu", "the table", "use a machine with more")
    rows = [*split_rows(numbered_lines(content), separator)]
    facts = [f"separated by {layout.SEPARATORS[separator]}"] if layout.SEPARATORS[separator] else []
    return separator, rows, layout.early_rows(early, separator)[1], facts


def _line_ranges(source: Source) -> list[tuple[float, float]]:
    parts = (source.get("rows") or {}).get("line", "").split(",")
    return [_range_of(part) or (int(part), int(part)) for part in map(str.strip, parts) if part]


def _range_of(given: object) -> tuple[float, float] | None:
    found = _RANGE.fullmatch(given) if isinstance(given, str) else None
    if not found or not all(map(is_number, filter(None, found.groups()))):
        return None
    return float(found[1]), float(found[2] or math.inf)


def _is_within(number: float, ranges: Iterable[tuple[float, float]]) -> bool:
    return any(low <= number <= high for low, high in ranges)


def _within_lines(rows: list[Row], ranges: list[tuple[float, float]], separator: str) -> list[Row]:
    """Keep the rows on these lines. If they start with data, keep the header above them too."""
    kept = [row for row in rows if _is_within(row.line, ranges)]
    if not kept:
        raise InputError("rows names no line that has cells; count the file's lines from 1")
    if any(map(is_number, kept[0].cells)):
        for row in reversed([row for row in rows if row.line < kept[0].line]):
            if not any(map(is_number, row.cells)):
                is_header = row.width() == kept[0].width() and not layout.holds_data(row, separator)
                return [row, *kept] if is_header else kept
    return kept


def _without_repeats(rows: list[Row], header: Row, may_repeat: bool) -> list[Row]:
    cells = [*header.cells]
    repeats = {row.line for row in rows if row.cells[0] == cells[0] and [*row.cells] == cells}
    if repeats and not may_repeat:
        last = max((row.line for row in rows if row.line < min(repeats) and len(row.filled()) > 1), default=1)
        raise InputError(
            f"line {min(repeats)} repeats the header, so the file could be one table or several; "
            f"set rows to the lines to read, as in {header.line}-{last} or {min(repeats)}-"
        )
    return [row for row in rows if row.line not in repeats]


def _refuse_ragged(first: Row, rows: list[Row]) -> None:
    """A few very long rows among many short ones would take time out of proportion to the file."""
    widest = max([first, *rows], key=lambda row: len(row.cells))
    if len(widest.cells) * len(rows) > 10 * sum(len(row.cells) for row in rows) + 10**6:
        raise InputError(
            f"line {widest.line} has {len(widest.cells):,} cells, far more than the others; "
            "make them equal, or choose the table's lines with rows"
        )


def _columns(header: Row | None, groups: list[str], rows: list[Row], name_of: NameOf) -> list[Column]:
    """Make a column for each position that has a heading or a cell."""
    columns = []
    for at in range(max(len(row.cells) for row in ([header, *rows] if header else rows))):
        own, group = header.cell(at) if header else "", groups[at] if at < len(groups) else ""
        if own or any(row.cell(at) for row in rows):
            name = name_of(own or group) if own or group else ""
            columns.append(Column(at, f"{group} {own}".strip(), name or ""))
    return columns


def take_header(table: Table) -> None:
    """Make the first row the header, for a caller that knows its numbers to be labels."""
    had_header = bool(table.header)
    if not table.header:
        table.header = table.rows.pop(0)
        table.facts.append(f"header on line {table.header.line}")
    if layout.lacks_corner(table.header, table.rows):
        table.header = Row(table.header.line, ["", *table.header.cells])
        table.lacks_corner = had_header
    table.columns = _columns(table.header, [], table.rows, lambda _: None)


def select(table: Table, names: Iterable[str]) -> Table:
    """Apply `columns` and the values under `rows`. `names` are those that `columns` may give to a column."""
    given, valid = table.source.get("columns"), {plain(name): name for name in names}
    unwanted: list[Column] = []
    if isinstance(given, list):
        kept = [*map(table.column, given)]
        unwanted = [column for column in table.columns if column not in kept]
    elif given:
        unwanted = [*map(table.column, as_list(given.pop("ignore", [])))]
        _rename(table, given, valid)
    for heading, wanted in (table.source.get("rows") or {}).items():
        if heading != "line":
            table.rows = [*_matching_rows(table, heading, as_list(wanted))]
    table.leave_out(unwanted)
    if not table.columns:
        raise InputError("columns leaves no column; ignore fewer")
    return table


def _rename(table: Table, given: dict[str, Any], valid: dict[str, str]) -> None:
    chosen: dict[Column, str] = {}
    for name, heading in given.items():
        if plain(name) not in valid or isinstance(heading, list):
            choices = ", ".join([*valid.values(), "ignore"])
            raise InputError(
                f"columns: {name} = {shown(heading)}: give one heading each to any of: {choices}"
            )
        if (column := table.column(heading)) in chosen:
            raise InputError(f"columns: {chosen[column]} and {name} are both {column}; choose one")
        chosen[column] = valid[plain(name)]
    for column in table.columns:
        if column in chosen:
            column.name, column.is_set = chosen[column], True
        elif column.name in chosen.values():
            column.name = ""


def _matching_rows(table: Table, heading: str, wanted: list[Any]) -> Iterator[Row]:
    column = table.column(heading)
    cells = table.cells(column)
    texts, present = {plain(one) for one in wanted}, {*map(plain, cells)}
    ranges = [span for one in wanted if plain(one) not in present and (span := _range_of(one))]
    ranges += [(one, one) for one in wanted if type(one) in (int, float)]

    @cache
    def matches(cell: str) -> bool:
        number = parse_number(cell.removesuffix("+"), table.source.get("decimal") or ".,")
        return plain(cell) in texts or (number is not None and _is_within(number, ranges))

    if not any(map(matches, cells)):
        raise InputError(
            f"rows: no row has {', '.join(map(str, wanted))} under {column}; "
            f"it has {listed([*dict.fromkeys(cells)])}"
        )
    return (row for row, cell in zip(table.rows, cells, strict=True) if matches(cell))
