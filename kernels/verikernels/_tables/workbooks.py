"""The rows of a workbook's sheet, and what their values do not show: hidden, merged and error cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree

from verikernels._tables.numbers import UNSAVED, is_number
from verikernels._tables.rows import Row, typed_rows
from verikernels.errors import InputError, nearest, shown

_HIDDEN = re.compile(r'<(row|col) ([^>]*\bhidden="(?:1|true)"[^>]*)>')
# A formula whose saved value is empty text has the type str.
_UNSAVED = re.compile(
    r'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_ERROR = re.compile(r'<c r="([A-Z]+)(\d+)"[^>]* t="e"[^>]*>(?:<f[^>]*(?:/>|>[^<]*</f>))?<v>([^<]+)</v>')
_MERGED = re.compile(r'<mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"


class Hidden(NamedTuple):
    lines: frozenset[int] = frozenset()
    columns: frozenset[int] = frozenset()
    """Positions from 0."""
    errors: tuple[tuple[int, int, str], ...] = ()
    """The position, the line and the text of each error cell, which its row has as empty."""
    merged: tuple[tuple[int, int, int], ...] = ()
    """The position, and the first and last line, of each merged cell. Only its first row has its value."""
    is_unknown: bool = False
    """Whether the file is an .xls or .xlsb one, which is read for its values alone."""


def read_sheet(content: bytes, sheet: str | int | None) -> tuple[str, list[Row], Hidden]:
    """Return a sheet's name and rows, and what it hides. python-calamine gives only the cells' values."""
    name, rows = _values(content, sheet)
    xml = _sheet_xml(content, name)
    lines, columns = set[int](), set[int]()
    for tag, text in _HIDDEN.findall(xml):
        given = {key: int(value) for key, value in re.findall(r'(\w+)="(\d{1,7})"', text)}
        if tag == "row":
            lines.add(given.get("r", 0))
        else:
            columns.update(range(given.get("min", 1) - 1, given.get("max", 0)))
    by_line = {row.line: [*row.cells] for row in rows}
    for letters, line in _UNSAVED.findall(xml):
        at, cells = _position(letters), by_line.setdefault(int(line), [])
        cells += [""] * (at + 1 - len(cells))
        cells[at] = UNSAVED
    errors = [(_position(letters), int(line), text) for letters, line, text in _ERROR.findall(xml)]
    merged = [(_position(letters), int(top), int(end)) for letters, top, end in _MERGED.findall(xml)]
    is_unknown = not xml
    for at, line, cell in () if xml else _open_document_cells(content, name):
        is_unknown = False
        if cell.get(f"{_CALC}value-type") == "error":
            errors.append((at, line, "".join(cell.itertext()).strip()))
        if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
            merged.append((at, line, line + span - 1))
    hidden = Hidden(frozenset(lines), frozenset(columns), tuple(errors), tuple(merged), is_unknown)
    return name, [Row(*row) for row in sorted(by_line.items())], hidden


def _position(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - 64, letters[:3], 0) - 1


def _sheet_xml(content: bytes, name: str) -> str:
    """The XML of a sheet of an .xlsx file. It is empty for the other kinds of workbook."""
    with (
        suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError),
        zipfile.ZipFile(io.BytesIO(content)) as book,
    ):
        links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
        files = {link.get("Id"): link.get("Target", "").removeprefix("/xl/") for link in links}
        for sheet in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            for key, link in sheet.items():
                if key.endswith("}id") and sheet.get("name") == name:
                    return book.read(f"xl/{files[link]}").decode(errors="replace")
    return ""


def _open_document_cells(content: bytes, name: str) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """Yield the position, line and element of an .ods sheet's cells, or of the first of equal ones."""
    with (
        suppress(zipfile.BadZipFile, KeyError, ValueError, ElementTree.ParseError),
        zipfile.ZipFile(io.BytesIO(content)) as book,
    ):
        sheets = ElementTree.fromstring(book.read("content.xml")).iter(f"{_TABLE}table")
        line = 1
        for row in {sheet.get(f"{_TABLE}name"): sheet for sheet in sheets}[name].iter(f"{_TABLE}table-row"):
            at = 0
            for cell in row:
                yield at, line, cell
                at += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            line += int(row.get(f"{_TABLE}number-rows-repeated", 1))


def _values(content: bytes, sheet: str | int | None) -> tuple[str, list[Row]]:
    """Return a sheet's name and rows. Without `sheet`, only one sheet may hold rows of numbers."""
    import pandas
    from python_calamine import CalamineError

    def rows_of(name: str) -> list[Row]:
        frame = pandas.read_excel(book, name, header=None, dtype=object, na_filter=False)
        return typed_rows(frame.itertuples(index=False), largest_exact=2**53)

    try:
        with pandas.ExcelFile(io.BytesIO(content), engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            if sheet is not None:
                name = _named_sheet(sheet, names)
                return name, rows_of(name)
            sheets = {name: rows for name in names if (rows := rows_of(name))}
    except InputError:
        raise
    except (CalamineError, ValueError, OSError) as error:
        raise InputError(
            f"it is not a readable workbook ({error}); save it as .xlsx without a password, or as CSV"
        ) from None
    with_numbers = [name for name, rows in sheets.items() if _count_numbers(rows) > 1]
    if len(choices := with_numbers or [*sheets]) > 1:
        raise InputError(f"it has several sheets with data; set sheet to one of: {', '.join(choices)}")
    return (choices[0], sheets[choices[0]]) if choices else ("", [])


def _count_numbers(rows: list[Row]) -> int:
    return sum(is_number(cell) for row in rows[:200] for cell in row.cells[:50])


def _named_sheet(sheet: str | int, names: list[str]) -> str:
    by_name = {name.casefold().strip(): name for name in names}
    if name := by_name.get(str(sheet).casefold().strip()):
        return name
    if isinstance(sheet, int) and 1 <= sheet <= len(names):
        return names[sheet - 1]
    raise InputError(f"it has no sheet {shown(sheet)}; {nearest(sheet, names)}")
