"""A user's table: a header that names the profit and the weight, and then a row an item."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from verikernels._runtime.backends import require_memory
from verikernels._tables.text import SEPARATORS, Row, decimal_mark, parse_exact, split_rows
from verikernels.errors import InputError, shown
from verikernels.knapsack.formats.items import BYTES_AN_ITEM, is_number, make_instance, opening
from verikernels.knapsack.records import Instance

_UNIT = r"[$€£¥₹]|usd|eur|gbp|chf|kg|g|lbs?|oz|t"
_SIGNS = {"usd": "$", "eur": "€", "gbp": "£"}
_HEADING = re.compile(
    r"(?:item[\s_]?)?(?:(?P<profit>profits?|values?)|(?P<weight>weights?)|(?P<capacity>capacity|capacities))"
    rf"[\s_]*(?:[(\[].*[)\]]|(?:in[\s_])?(?:{_UNIT}))?:?"
)
_WITH_UNIT = re.compile(rf"([-+\u2212]?)({_UNIT}|)\s*([-+\u2212]?[\d.,].*?)\s*({_UNIT}|)", re.I)
_NOTES = re.compile(r"(note|remark|comment|description)s?", re.I)
_TOTAL = re.compile(r"\b(sub)?(totals?|sum|average|mean)\b", re.I)


class Header(NamedTuple):
    line: int
    cells: list[str]
    separator: str
    in_doubt: bool
    """Whether it could be a note in one of the published layouts."""


def role(heading: str) -> str | None:
    """profit, weight or capacity, if the heading names one."""
    found = _HEADING.fullmatch(heading.casefold())
    return found.lastgroup if found else None


def find_header(text: str) -> Header | None:
    """The first row to name both columns. A comment or a sentence must be as wide as the row under it."""
    start = opening(text)
    for separator in (*SEPARATORS, " "):
        stated: dict[int, list[str]] = {}
        with suppress(InputError):
            stated.update(_rows(start, separator))
        numeric = [at for at, cells in stated.items() if all(map(is_number, " ".join(cells).split()))]
        with suppress(InputError):
            for line, cells in split_rows(start, separator, uncomment=True):
                is_comment, under_numbers = line not in stated, bool(numeric) and numeric[0] < line
                if not {"profit", "weight"} <= set(map(role, cells)) or (is_comment and under_numbers):
                    continue
                width = _width(next((stated[at] for at in stated if at > line), cells))
                if separator == " " and not cells[0] and _width(cells) > width:
                    del cells[0]
                if _width(cells) == width or not (is_comment or separator == " "):
                    in_doubt = under_numbers or (is_comment and separator.isspace() and width == 2)
                    return Header(line, cells[: _width(cells)], separator, in_doubt)
    return None


def read_delimited(text: str, header: Header, most_items: int) -> Instance:
    if (n_lines := text.count("\n")) > most_items + header.line - 1:
        filled = re.finditer(r"(?m)^(?!# )[^\d\n]*+\d", text.split("\n", header.line)[-1])
        if next(islice(filled, most_items, None), None):
            fault = f"the table has more than {most_items:,} rows, which is the limit"
            raise InputError(f"{fault}; use fewer items")
    require_memory(BYTES_AN_ITEM * min(n_lines, most_items), "cpu", "the table", "use a machine with more")
    rows = [row for row in _rows(text, header.separator) if row.line > header.line]
    _check_rows(rows, header)
    (profits,) = _columns(rows, header, "profit")
    weights, capacities = _columns(rows, header, "weight", "capacity")
    items = [Row(row.line, [p, w]) for row, p, w in zip(rows, profits, weights, strict=True)]
    others = [at for at, heading in enumerate(header.cells) if not role(heading)]
    labels = [" ".join([cells[at] for at in others]).strip() for _, cells in rows]
    for item, label, capacity in zip(items, labels, capacities, strict=True):
        if label and not capacity and role(label) == "capacity":
            raise InputError(f"line {item.line}: {shown(label)} is no item; give the capacity a column")
    if _ends_with_total(items, labels, header.separator):
        del items[-1], capacities[-1]
    first_lines = {cell: item.line for item, cell in zip(items[::-1], capacities[::-1], strict=True) if cell}
    given = sorted(Row(line, [cell]) for cell, line in first_lines.items())
    # The capacity may have a row to itself.
    items = [item for item, cell in zip(items, capacities, strict=True) if any(item.cells) or not cell]
    if not items:
        raise InputError(f"line {header.line}: there are no items under the header; add a row for each")
    return make_instance(items, given, header.separator)


def _rows(text: str, separator: str) -> Iterator[Row]:
    return (row for row in split_rows(text, separator) if separator != " " or row.cells[0] != "#")


def _width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _check_rows(rows: list[Row], header: Header) -> None:
    """A cell too many or too few would shift the others. Only a last column of notes may be left out."""
    width, has_notes = len(header.cells), bool(_NOTES.fullmatch(header.cells[-1]))
    for line, cells in rows:
        if len(cells) < width - has_notes or any(cells[width:]):
            remedy = (
                "quote cells that hold the separator" if cells[width:] else "see whether the file is cut off"
            )
            raise InputError(
                f"line {line} has {len(cells)} cell(s), and the header on line {header.line} has {width}; "
                f"make them equal, put '# ' before a note, and {remedy}"
            )
        cells += [""] * (width - len(cells))
        if cells[:width] == header.cells:
            raise InputError(f"line {line} repeats the header; remove it, or give each instance a file")
        may_be_split = has_notes and header.separator == ","
        if may_be_split and cells[width - 1].isdigit() and is_number(cells[width - 2]):
            raise InputError(
                f"line {line}: the note {cells[width - 1]} could be left over from a number with a comma; "
                "put such a number in quotes, or else add a word to the note"
            )


def _columns(rows: list[Row], header: Header, *roles: str) -> Iterator[list[str]]:
    """Each role's cells, without the unit that they all share. They are empty if no column has the role."""
    units: dict[str, int] = {}

    def without_unit(cell: str, line: int) -> str:
        if not (found := _WITH_UNIT.fullmatch(cell)):
            return cell
        units.setdefault((found[2] + found[4]).casefold().removesuffix("s"), line)
        return found[1] + found[3]

    for what in roles:
        places = [at for at, heading in enumerate(header.cells) if role(heading) == what]
        columns = [[cells[at] for _, cells in rows] for at in places]
        for column in (column for column in columns if re.search(r"[^-\d.,]", "".join(column))):
            column[:] = map(without_unit, column, (row.line for row in rows))
        if any(column != columns[0] for column in columns):
            names = " and ".join(shown(header.cells[at]) for at in places)
            raise InputError(f"line {header.line}: {names} differ, and each could be the {what}; rename one")
        for at in places[:1]:
            if unit := re.search(rf"(?<![a-z])({_UNIT})[)\]]?:?$", header.cells[at].casefold()):
                units.setdefault(unit[1].removesuffix("s"), header.line)
        if len(mixed := {_SIGNS.get(unit, unit): line for unit, line in units.items() if unit}) > 1:
            raise InputError(
                f"line {max(mixed.values())}: the units {' and '.join(mixed)} are mixed; use one"
            )
        yield columns[0] if columns else [""] * len(rows)


def _ends_with_total(items: list[Row], labels: list[str], separator: str) -> bool:
    """Whether the last row is called a total, and is one. A row that is only one of the two is in doubt."""
    called = bool(labels) and bool(_TOTAL.search(labels[-1]))
    unnamed = len(labels) > 2 and not labels[-1] and all(labels[:-1])
    is_total = (called or unnamed) and any(items[-1].cells) and _adds_up(items, separator)
    if is_total and unnamed:
        raise InputError(f"line {items[-1].line} could be an item or the total; remove it, or give it a name")
    for item, label in zip(items, labels[: len(labels) - is_total], strict=False):
        if label and _TOTAL.fullmatch(label.casefold().removeprefix("grand ").rstrip(":")):
            raise InputError(
                f"line {item.line}: {shown(label)} is not a last row that adds up the others; "
                "remove it, or rename it if it is an item"
            )
    return is_total


def _adds_up(items: list[Row], separator: str) -> bool:
    mark = decimal_mark(items, separator)
    columns = ([parse_exact(cells[at], mark) or 0 for _, cells in items] for at in (0, 1))
    pairs = zip(columns, items[-1].cells, strict=True)
    return all(sum(column[:-1]) == column[-1] for column, total in pairs if total)
