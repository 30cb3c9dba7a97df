"""Delimited text as spreadsheets save it: cells, and the numbers in them."""

import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from verikernels._runtime.backends import require_memory
from verikernels.errors import InputError, ParameterError

SEPARATORS = ("\t", ";", ",", "|")
# No text has this character, so as a separator it leaves each line whole.
WHOLE_LINES = "\x1f"
_END = "\uffff"

_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\u2019\u00a0\u202f]\d{{3}})+"
_NUMBER = {
    mark: re.compile(
        rf"([+-]?)(?=[{mark}]?\d)({_GROUPED.format(other)}|\d*)([{mark}]\d*)?([eE][+-]?\d+)?\s?(%?)", re.A
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]


def open_bytes(path: Path) -> io.BufferedIOBase:
    """The file's content, gzipped or not."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def as_path(given: object) -> Path:
    """The argument `path` of a public function."""
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(name, str) or not name or "\0" in name:
        raise ParameterError("path", given, "give the name of a file, as a str or a Path")
    if "\n" in name and not os.path.exists(name):  # noqa: PTH110 (Path raises for a long name)
        raise ParameterError("path", given, "give the name of a file, and not its content")
    return Path(name)


def read_bytes(path: Path) -> bytes:
    """All of `open_bytes`, if it fits in memory with its text."""
    try:
        with open_bytes(path) as file:
            size = file.seek(0, io.SEEK_END)
            require_memory(3.0 * size, "cpu", f"reading {path}", "split it, or use a machine with more")
            file.seek(0)
            return file.read()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    """The text of a UTF-8 file."""
    with suppress(UnicodeDecodeError):
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
        if "\0" not in text:
            return text
    raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')")


def first_lines(text: str, most: int) -> list[re.Match[str]]:
    """Those that show a file's form: up to `most` that have a letter or digit, and are no comments."""
    return [*islice(re.finditer(r"(?m)^(?!# ).*\w.*", text), most)]


def split_rows(text: str, separator: str, *, uncomment: bool = False) -> Iterator[Row]:
    """The rows that are not empty or a `sep=` hint, with their cells stripped.

    A comment starts with # and a space, so #1, #N/A and a # that heads a column are cells. With
    `uncomment` it is read as a row.
    """
    lines = (found[0] for found in re.finditer(r".*\n|.+", text))
    reader = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = 0
    try:
        for raw in reader:
            cells, line = [*map(str.strip, raw)], line + 1
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("the row never ends")
            comment = re.match(r"#+\s+|#$", cells[0]) if cells and "#" in cells[0] else None
            if comment and (uncomment or cells[0] != "#" or not any(cells[1:])):
                cells = [cells[0][comment.end() :], *cells[1:]] if uncomment else []
            if any(cells) and not ("=" in cells[0] and re.match(r"sep=.?$", cells[0])):
                yield Row(line, cells)
            line = reader.line_num
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; look there for a quote that is not closed") from None


def parse_number(cell: str, mark: str) -> int | float | None:
    """The number in a cell, given the decimal mark. It may have thousands separators or a percent sign."""
    number = _respell(cell, mark)
    return float(number) if isinstance(number, str) else number


def parse_exact(cell: str, mark: str) -> int | Decimal | None:
    """As `parse_number`, without rounding. An exponent of five digits would take too long to compute with."""
    number = _respell(cell, mark)
    if not isinstance(number, str):
        return number
    return Decimal(number) if abs(int(number.partition("e")[2])) < 10**4 else None


def _respell(cell: str, mark: str) -> int | str | None:
    """An integer, or any other number as Python writes it."""
    found = _NUMBER[mark].fullmatch(cell.replace("\u2212", "-"))
    if not found or len(cell) > 400:
        return None
    sign, whole, fraction, exponent, percent = found.groups("")
    whole = whole if whole.isdigit() else re.sub(r"\D", "", whole)
    if not (fraction or exponent or percent):
        return int(sign + whole)
    return f"{sign}{whole}.{fraction[1:]}e{int(exponent[1:] or 0) - 2 * len(percent)}"


def decimal_mark(rows: Iterable[Row], separator: str) -> str:
    """The point or the comma, as the numbers show. A file that leaves a value in doubt is refused."""
    evidence: dict[str, str] = {}
    doubtful = ""
    for line, cells in rows:
        joined = "".join(cells)
        if ("." in evidence or "." not in joined) and ("," in evidence or "," not in joined):
            continue
        for cell in cells:
            if "," not in cell and ("." not in cell or "." in evidence):
                continue
            marks = [mark for mark in _NUMBER if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                evidence.setdefault(marks[0], f"'{cell}' on line {line}")
            elif marks and not doubtful and ("," in cell or separator == ";"):
                doubtful = f"line {line}: '{cell}'"
    if len(evidence) == 2:
        raise InputError(f"decimal marks are mixed: {evidence['.']} and {evidence[',']}; use one of them")
    if doubtful and not evidence:
        raise InputError(
            f"{doubtful} could be a decimal or a number with thousands; "
            "drop the thousands separator, or write another count of decimals"
        )
    return next(iter(evidence), ".")
