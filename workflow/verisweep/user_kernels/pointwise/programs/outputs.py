"""Reading the numbers that a program prints or writes: JSON, lines such as `peak = 12.5`, and a table.

Text that holds a number and is none of those is given back as text, so that the point's message names it.
"""

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from verikernels._tables import numbers
from verikernels._tables.reader import Content
from verikernels.errors import InputError, shown
from verisweep.user_kernels.pointwise.programs.tables import CELLS, REMEDY, is_mostly_numbers, read_numbers

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"
_NAME = r"[^\W\d][^=:,;\t\n]*?(?<![<>!~])"
_ASSIGNMENT = re.compile(rf"(?i)({_NAME}) *[=:]\s*({_NUMBER})(?: +([^\W\d_][\w/^]{{0,9}})| ?(%))?")
_LIST = re.compile(
    rf"(?is)({_NAME}) *[=:]\s*"
    rf"(?:\[\s*((?:{_NUMBER})(?:(?:, |\s)\s*{_NUMBER})*)\s*\]|({_NUMBER}(?:\s+{_NUMBER})+))"
)
_PAIR = re.compile(rf'(?i)"?([^\W\d][\w.()/\[\]-]*)"?(?:\s+|\s*[,;]\s*)({_NUMBER})')
_NEARLY_ASSIGNMENT = re.compile(rf"({_NAME}) *[=:]\s*([-+*\d.\[(].*)")
_STATUS = re.compile(r"(?i)status *[=:]\s*(\w+)")
_REMARK = re.compile(r"(?i)\W*(warning|error|note)\b\W*[^\W\d]{2}.* ")
_BETWEEN_ASSIGNMENTS = re.compile(r"(?:[,;]\s*|\s+)(?=[^\W\d]\w* ?[=:])")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]\d)")
_COLOUR, _LEADER = re.compile(r"\x1b\[[\d;]*m"), re.compile(r" ?\.{4,}[ :=]+")
_R_START, _R_CONTINUED = re.compile(r"(?m)^ *\[1\] +"), re.compile(r"\n *\[(?!1\])\d+\] +(?=[-\d])")
# C prints these in lower case, and JSON readers know only NaN and Infinity.
_TEXT_OR_ENDLESS = re.compile(r'"(?:[^"\\\n]|\\.)*"|(-?)\b(?:(nan)|inf)\b')
_OBJECT_START = re.compile(r'(?m)^[ \t]*(?:(\w[\w ]{0,40}?) *[=:] *)?(?=(?:\[\s*)?\{\s*")')
_LONGEST_LINE, _MOST_UNREAD = 500, 3

_Found = dict[str, list[Any]]


def read_outputs(content: Content) -> Any:
    """Return a number, an array or a dict of those. A name that comes several times gives an array."""
    if isinstance(content, bytes):
        return read_numbers(content)[0]
    if not (content := _COLOUR.sub("", content)).strip():
        raise InputError(f"it is empty; {REMEDY}")
    if re.fullmatch(r"(?i)\s*\[[-+\d\s.,e\[\]naift]*\]\s*", content):
        return _json_at(_TEXT_OR_ENDLESS.sub(_respelt, content), content.index("["))[0]
    found: _Found = defaultdict(list)
    if _OBJECT_START.search(content):
        content = _take_json(_TEXT_OR_ENDLESS.sub(_respelt, content), found)
    content = _R_START.sub("", _R_CONTINUED.sub(" ", content))
    lines = _FORTRAN_EXPONENT.sub("e", content).split("\n")
    unread = _take_assignments(lines, found)
    named = {name: values[0] if len(values) == 1 else values for name, values in found.items()}
    has_numbers = any(not isinstance(value, str) or name == "status" for name, value in named.items())
    table: Any = {}
    used: set[int] = set()
    if any(map(is_mostly_numbers, lines)) or not named:
        table, used = read_numbers("\n".join(lines))
    elif not has_numbers:
        name, text = next(iter(named.items()))
        raise InputError(
            f"{name} is {shown(text)}, which is no number; write numbers as in 12.5, and {REMEDY}"
        )
    unread += [
        at for at, line in enumerate(lines) if at + 1 not in used and re.match(r"(?!\s*#).*\b\d", line)
    ]
    named |= {f"line {at + 1}": "" for at in sorted(unread)[-_MOST_UNREAD:]}
    if not named:
        return table
    table = table if isinstance(table, dict) else {"value": table}
    if twice := named.keys() & table.keys():
        raise InputError(f"{min(twice)} is both a column and a line of its own; rename one")
    return named | table


def _respelt(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith('"') else "NaN" if found[2] else f"{found[1]}Infinity"


def _json_at(text: str, start: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder().raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}") from None


def _take_json(text: str, found: _Found) -> str:
    """Read each JSON value that starts a line or follows a name. Returns the text with those left blank."""
    records, rest, end = [], [], 0
    for start in _OBJECT_START.finditer(text):
        if start.start() >= end:
            rest.append(text[end : start.start()])
            value, end = _json_at(text, start.end())
            rest.append("\n" * text.count("\n", start.start(), end))
            if not isinstance(value, dict) and not all(isinstance(row, dict) for row in value):
                raise InputError(
                    "a JSON list has objects and other entries; give one object with a name for each"
                )
            if isinstance(value, list):
                value = {
                    name: [row.get(name) for row in value]
                    for name in {key: 0 for row in value for key in row}
                }
            records.append({start[1]: value} if start[1] else value)
    for name, value in (entry for record in records for entry in record.items()):
        found[name].append(value)
    # The names that come again and again are columns, and a row that lacks one must not shift it.
    repeated = {name for name, values in found.items() if len(values) > 1}
    rows = [record for record in records if repeated & record.keys()]
    found.update({name: [row.get(name) for row in rows] for name in repeated})
    return "".join([*rest, text[end:]])


def _take_assignments(lines: list[str], found: _Found) -> list[int]:
    """Read the lines that give names their numbers, and blank them. Returns the remarks with numbers."""
    remarks = []
    for at, line in enumerate(map(str.strip, lines)):
        if _REMARK.match(line):
            remarks += [at] if re.search(r"\d", line) else []
            lines[at] = ""
        elif listed := _take_list(lines, at):
            found[listed[0]].append(listed[1])
        elif len(line) <= _LONGEST_LINE and (assignments := _assignments(_LEADER.sub(" = ", line))):
            lines[at] = ""
            for name, value in assignments:
                found[name].append(value)
    return remarks


def _take_list(lines: list[str], at: int) -> tuple[str, Any] | None:
    """A name with several numbers, which NumPy and Fortran continue on the next lines."""
    text, stop = lines[at].strip(), at + 1
    if re.fullmatch(r".*[=:] *\d{1,3}( \d{3})* 0\d\d( \d{3})*", text):
        return None
    is_open = "[" in text and "]" not in text
    if not re.match(r"[^\W\d][^=:]{0,100}[=:]", text) or not _LIST.fullmatch(f"{text}]" if is_open else text):
        return None
    while not lines[stop - 1].rstrip().endswith("]") and stop < len(lines):
        cells = CELLS.findall(lines[stop].replace("]", ""))
        if not cells or not all(re.fullmatch(_NUMBER, cell, re.I) for cell in cells):
            break
        stop += 1
    if not (whole := _LIST.fullmatch(" ".join(lines[at:stop]).strip())):
        raise InputError(
            f"line {at + 1}: its list is cut off, or has entries that are no numbers; print all of it"
        )
    lines[at:stop] = [""] * (stop - at)
    return whole[1], np.array(CELLS.findall(whole[2] or whole[3]), float)


def _assignments(line: str) -> list[tuple[str, Any]]:
    """A unit becomes part of the name, so that 3 ms and 3 s are never mixed."""
    if status := _STATUS.fullmatch(line):
        return [("status", _number(status[1]) if status[1].isdecimal() else status[1])]
    if pair := _PAIR.fullmatch(line):
        return (
            [] if numbers.is_number(pair[1]) or numbers.is_missing(pair[1]) else [(pair[1], _number(pair[2]))]
        )
    found: list[tuple[str, Any]] = []
    for part in [line] if _ASSIGNMENT.fullmatch(line) else _BETWEEN_ASSIGNMENTS.split(line):
        if whole := _ASSIGNMENT.fullmatch(part):
            unit = whole[3] or ("percent" if whole[4] else "")
            found.append((f"{whole[1]} {unit}".strip(), _number(whole[2])))
        elif nearly := _NEARLY_ASSIGNMENT.fullmatch(part):
            found.append((nearly[1], nearly[2]))
    return found


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)
