"""A table's columns of quantities, of groups, and of items that must be in or out."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from verikernels._tables.numbers import is_missing, may_have_thousands, parse_exact
from verikernels._tables.rows import Row
from verikernels._tables.table import Column, Table, plain
from verikernels.errors import InputError, shown
from verikernels.knapsack.formats.files import RULES

_HEADINGS = {
    "quantity": r"(max(imum)?\.?_?)?(quantity|quantities|qty\.?|counts?|copies)(_(available|max))?",
    "at_most_one": r"at_most_one(_of)?|mutually_exclusive|exclusive_group",
    "exactly_one": r"exactly_one(_of)?",
    "required": r"(is_)?(required?|mandatory|compulsory|must(_(have|do|include|fund|be_in))?|forced?(_in)?)",
    "excluded": r"(is_)?(excluded?|forbidden|must_not|must_be_out|forced?_out)",
}
_GROUP = re.compile(r"(.*_)?(groups?|alternatives?|one_of)(_(id|name|no\.?))?\??")
_LINKS = re.compile(
    r"(^|_)(requires|depend(s|ency|encies|ent)|prerequisites?|conflicts?|excludes|exclusive|incompatible)(_|$)"
)
_DEMAND = re.compile(r"required|mandatory|compulsory|must([ -](have|do))?|excluded|forbidden", re.I)
_ENDLESS = re.compile(r"\+?(\.?inf(inity|inite)?|∞|unlimited|unbounded|no limit)", re.I)
_YES = re.compile(r"y(es)?|true|x|1([.,]0+)?|✓|✔|ja|wahr|oui|vrai", re.I)
_NO = re.compile(r"no?|false|0([.,]0+)?|optional|free|nein|falsch|non|faux", re.I)
_OUT = re.compile(r"out|excluded?|forbidden", re.I)


def rule_columns(table: Table, ignored: set[str]) -> dict[str, Column]:
    """Find the columns that hold rules. One that could be a rule, and would not be used, is refused."""
    set_names = {column.name for column in table.columns if column.is_set}
    for column in table.columns + table.left_out:
        heading = re.sub(r"_?[(\[].*[)\]]$|[:?]$", "", plain(column.heading))
        if column.name or {plain(column.heading), str(column.at + 1)} & ignored:
            continue
        name = next((name for name, pattern in _HEADINGS.items() if re.fullmatch(pattern, heading)), "")
        if name and column in table.left_out:
            raise InputError(
                f"{column} would be read as {name}, and columns leaves it out; "
                f"list it too, or set columns: {{ignore: {column.heading}}}"
            )
        if name not in set_names:
            column.name = name
        is_unread = column in table.columns and not set_names & {"at_most_one", "exactly_one"}
        if not name and is_unread and _GROUP.fullmatch(heading):
            _refuse_groups(table, column)
        elif not name and column in table.columns and not column.is_notes:
            _refuse_other_rules(table, column, heading)
    return {name: found for name in RULES if (found := table.named(name))}


def _refuse_groups(table: Table, column: Column) -> None:
    """A group may be a set of alternatives, or only a department."""
    cells = table.cells(column)
    if len({*map(plain, cells)}) < len(cells) and any(cells):
        raise InputError(
            f"{column} could hold alternatives, or only sort the items; set columns to "
            f"{{at_most_one: {column.heading}}}, {{exactly_one: {column.heading}}} "
            f"or {{ignore: {column.heading}}}"
        )


def _refuse_other_rules(table: Table, column: Column, heading: str) -> None:
    cells, remedy = table.cells(column), f"{{ignore: {column.heading or column.at + 1}}}"
    if _LINKS.search(heading) and not all(map(is_missing, cells)):
        raise InputError(
            f"{column} could tie items to each other, which would not be kept; give alternatives one name "
            f"under at_most_one, and merge an item with those that it needs, or set columns: {remedy}"
        )
    if cell := next(filter(_DEMAND.fullmatch, dict.fromkeys(cells)), None):
        raise InputError(
            f"{column} has {shown(cell)}, so it could say which items must be in or out; "
            f"set columns to {{required: {column.heading or column.at + 1}}} or {remedy}"
        )


def read_rules(
    columns: dict[str, Column], rows: Sequence[Row], labels: Sequence[str], mark: str
) -> dict[str, Any]:
    """Return the fields of `Instance` that these columns give. A column without an effect gives none."""
    found: dict[str, Any] = {}
    if column := columns.get("quantity"):
        counts = [_count(row, column, mark) for row in rows]
        if any(count != 1 for count in counts):
            found["counts"] = np.array(counts, object if math.inf in counts else np.int64)
    marks = [
        [_mark(row, columns[name], name) for row in rows]
        for name in ("required", "excluded")
        if name in columns
    ]
    for name in ("required", "excluded"):
        if (flags := (np.array(marks, object) == name).any(axis=0)).any():
            found[name] = flags
    if "required" in found and "excluded" in found and (both := found["required"] & found["excluded"]).any():
        raise InputError(
            f"line {rows[both.argmax()].line}: the item is both required and excluded; choose one"
        )
    return found | _groups(columns, rows, labels)


def _count(row: Row, column: Column, mark: str) -> int | float:
    if _ENDLESS.fullmatch(cell := row.cell(column.at)):
        return math.inf
    if mark == "." and may_have_thousands(cell):
        raise InputError(
            f"line {row.line}: {shown(cell)} under {column} could have thousands; write plain digits"
        )
    count = parse_exact(cell, mark)
    if count is None or "%" in cell or not 0 <= count < 2**62 or count != int(count):
        fault = f"{shown(cell)} under {column} is no count" if cell else f"the cell under {column} is empty"
        raise InputError(f"line {row.line}: {fault}; write a whole number from 0, or unlimited")
    return int(count)


def _mark(row: Row, column: Column, name: str) -> str:
    """Return required, excluded or nothing."""
    cell = row.cell(column.at)
    if _YES.fullmatch(cell):
        return name
    if _OUT.fullmatch(cell):
        return "excluded"
    if (cell.lower() == "in" or _DEMAND.fullmatch(cell)) and name == "required":
        return name
    if _NO.fullmatch(cell) or (is_missing(cell) and not cell.startswith(("#", "?"))):
        return ""
    raise InputError(
        f"line {row.line}: {shown(cell)} under {column} does not say whether the item is {name}; "
        f"write yes or no, or set columns: {{ignore: {column.heading or column.at + 1}}}"
    )


def _name(cell: str) -> str:
    """Return a group's name without differences of letter case, spacing, a last full stop or Unicode form."""
    return plain(unicodedata.normalize("NFKC", cell).rstrip("."))


def _refuse_doubtful_groups(column: Column, rows: Sequence[Row], labels: Sequence[str]) -> None:
    names = [_name(row.cell(column.at)) for row in rows]
    of_items = dict(zip(map(_name, labels), names, strict=False))
    # Among codes such as EU and US, NA may be one more.
    are_codes = {len(name) for name in names if name} == {2} and len({*names} - {""}) > 1
    repeats = {name for name in ("0", "no", "false", *["na"] * are_codes) if names.count(name) > 1}
    for row, name in zip(rows, names, strict=True):
        place = f"line {row.line}: {shown(row.cell(column.at))} under {column} could be a group, or"
        if name in repeats:
            raise InputError(
                f"{place} mean none; give each group another name, and leave the other cells empty"
            )
        if name and not name.isdigit() and of_items.get(name, name) != name:
            raise InputError(f"{place} the item that this one excludes; give both the name of one group")


def _groups(columns: dict[str, Column], rows: Sequence[Row], labels: Sequence[str]) -> dict[str, Any]:
    groups: list[str | None] = [None] * len(rows)
    rules: dict[str, str] = {}
    for rule in (name for name in ("at_most_one", "exactly_one") if name in columns):
        _refuse_doubtful_groups(columns[rule], rows, labels)
        for at, row in enumerate(rows):
            if is_missing(cell := row.cell(columns[rule].at)):
                continue
            if groups[at] or rules.setdefault(_name(cell), rule) != rule:
                raise InputError(
                    f"line {row.line}: the item or its group {shown(cell)} is under both "
                    f"{columns['at_most_one']} and {columns['exactly_one']}; keep one"
                )
            groups[at] = _name(cell)
        if rule == "at_most_one" and rules and len(rules) == sum(map(bool, groups)) > 1:
            raise InputError(
                f"no two items share a group under {columns[rule]}; give alternatives the same name there, "
                f"or set columns: {{ignore: {columns[rule].heading}}}"
            )
    exactly_one = tuple(name for name, rule in rules.items() if rule == "exactly_one")
    return {"groups": tuple(groups), "exactly_one": exactly_one} if rules else {}
