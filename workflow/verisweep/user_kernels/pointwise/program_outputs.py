"""Reading the numbers that a program prints or writes: JSON, lines such as `peak = 12.5`, or a table."""

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from verikernels._tables import numbers
from verikernels._tables.reader import Content, read_table
from verikernels._tables.source import Source
from verikernels._tables.table import Column, Table
from verikernels.errors import InputError, shown

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"
_NAME = r"[^\W\d][^=:,;\t\n]*?"
_ASSIGNMENT = re.compile(rf"(?i)({_NAME}) *[=:]\s*({_NUMBER})(?: +([^\W\d_][\w/^]{{0,9}})| ?(%))?")
_PAIR = re.compile(rf'(?i)"?([^\W\d][\w.()/\[\]-]*)"?(?:\s+|\s*[,;]\s*)({_NUMBER})')
_NEARLY_ASSIGNMENT = re.compile(rf"({_NAME}) *[=:]\s*([-+*\d.\[].*)")
_BETWEEN_ASSIGNMENTS = re.compile(r"(?:[,;]\s*|\s+)(?=[^\W\d]\w* ?[=:])")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]\d)")
# C prints these in lower case, and JSON readers know only NaN and Infinity.
_TEXT_OR_ENDLESS = re.compile(r'"(?:[^"\\]|\\.)*"|(-?)\b(?:(nan)|inf)\b')
_OBJECT_START = re.compile(r'(?m)^[ \t]*(?:\[\s*)?\{\s*"')
_CELLS = re.compile(r"[^\s,;|]+")
_LONGEST_LINE = 500


def read_outputs(content: Content) -> Any:
    """Return a number, an array or a dict of those. A name that comes several times gives an array."""
    if isinstance(content, bytes):
        return _table(content)
    if not content.strip():
        raise InputError("it is empty; print JSON, a table, or lines such as 'peak = 12.5'")
    if _OBJECT_START.search(content) or re.fullmatch(r"(?i)\s*\[[-+\d\s.,e\[\]naift]*\]\s*", content):
        return _json(content)
    found: dict[str, list[Any]] = defaultdict(list)
    lines = _FORTRAN_EXPONENT.sub("e", content).split("\n")
    for at, line in enumerate(lines):
        if len(line) <= _LONGEST_LINE and (assignments := _assignments(line.strip())):
            lines[at] = ""
            for name, value in assignments:
                found[name].append(value)
    named = _single_or_listed(found)
    if named and not any(map(_is_mostly_numbers, lines)):
        return named
    table = _table("\n".join(_with_header_uncommented(lines)))
    if not named:
        return table
    table = table if isinstance(table, dict) else {"value": table}
    if twice := named.keys() & table.keys():
        raise InputError(f"{min(twice)} is both a column and a line of its own; rename one")
    return named | table


def _single_or_listed(found: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _json(text: str) -> Any:
    """Read the JSON values that start a line, and pass over the lines between them."""

    def respelt(found: re.Match[str]) -> str:
        return found[0] if found[0].startswith('"') else "NaN" if found[2] else f"{found[1]}Infinity"

    text, decoder, values, end = _TEXT_OR_ENDLESS.sub(respelt, text), json.JSONDecoder(), [], 0
    starts = [found.start() for found in _OBJECT_START.finditer(text)] or [0]
    for start in starts:
        if start >= end:
            start += len(text[start : start + _LONGEST_LINE]) - len(
                text[start : start + _LONGEST_LINE].lstrip()
            )
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
            values.append(value)
    if len(values) == 1:
        return values[0]
    found = defaultdict(list)
    for value in values:
        if not isinstance(value, dict):
            raise InputError("it has a JSON list beside other JSON; give one object with a name for each")
        for name, entry in value.items():
            found[name].append(entry)
    return _single_or_listed(found)


def _assignments(line: str) -> list[tuple[str, Any]]:
    """A unit becomes part of the name, so that 3 ms and 3 s are never mixed."""
    if pair := _PAIR.fullmatch(line):
        return (
            [] if numbers.is_number(pair[1]) or numbers.is_missing(pair[1]) else [(pair[1], float(pair[2]))]
        )
    found: list[tuple[str, Any]] = []
    for part in [line] if _ASSIGNMENT.fullmatch(line) else _BETWEEN_ASSIGNMENTS.split(line):
        if whole := _ASSIGNMENT.fullmatch(part):
            unit = whole[3] or ("percent" if whole[4] else "")
            found.append((f"{whole[1]} {unit}".strip(), _number(whole[2])))
        elif nearly := _NEARLY_ASSIGNMENT.fullmatch(part):
            # As text it is named in the point's message, and so is not lost unseen.
            found.append((nearly[1], nearly[2]))
    return found


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _is_mostly_numbers(line: str) -> bool:
    cells = _CELLS.findall(line)
    return 2 * sum(map(numbers.is_number, cells)) > len(cells) and not line.lstrip().startswith("#")


def _with_header_uncommented(lines: list[str]) -> list[str]:
    """NumPy and gnuplot write a table's names as a comment, just above its first row."""
    at = next((at for at, line in enumerate(lines) if _is_mostly_numbers(line)), 0)
    if at and lines[at - 1].lstrip().startswith("#"):
        names = _CELLS.findall(header := lines[at - 1].lstrip("# \t"))
        has_other_header = any(line.strip() and not line.lstrip().startswith("#") for line in lines[: at - 1])
        if len(names) == len(_CELLS.findall(lines[at])) and not has_other_header:
            return lines if any(map(numbers.is_number, names)) else [*lines[: at - 1], header, *lines[at:]]
    return lines


def _table(content: Content) -> Any:
    table = read_table(Source(""), lambda heading: None, content=content)
    columns = [column for column in table.columns if _holds_numbers(table, column)]
    if not table.rows or not columns:
        start = f", but starts with {shown(content.strip()[:60])}" if isinstance(content, str) else ""
        raise InputError(f"it has no numbers{start}; print JSON, a table, or lines such as 'peak = 12.5'")
    table.refuse_short_rows()
    table.refuse_long_rows()
    mark = table.decimal_mark(columns)
    values = {column: _values(table, column, mark) for column in columns}
    if not table.header:
        return np.squeeze(np.column_stack([*values.values()]))
    found: dict[str, Any] = {}
    for column in (column for column in table.columns if not table.is_index(column)):
        name = column.heading or f"column {column.at + 1}"
        if name in found:
            raise InputError(f"the column {column} is there twice; rename one")
        cells = values.get(column, table.cells(column))
        found[name] = cells[0] if len(cells) == 1 else cells
    return found


def _holds_numbers(table: Table, column: Column) -> bool:
    cells = table.cells(column)
    return any(map(numbers.is_number, cells)) or all(map(numbers.is_missing, cells))


def _values(table: Table, column: Column, mark: str) -> Any:
    values, cells = table.values(column, mark), table.cells(column)
    for row, value in enumerate(values) if values.dtype == object else ():
        if value is None and not numbers.is_missing(cells[row]):
            raise InputError(f"{table.place(row, column)}: {shown(cells[row])} is no number")
    return values
