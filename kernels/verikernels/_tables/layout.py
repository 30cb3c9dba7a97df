"""Finding a table in a file: its separator, its header, and the titles and footers around it."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from verikernels._tables.numbers import SCALE, UNIT, is_number, is_word, parse_number, resembles_number
from verikernels._tables.rows import COMMENT, WHOLE_LINES, WIDE_SPACES, Row, split_rows
from verikernels.errors import InputError, shown

Known = Callable[[str], object]
"""Tells whether a caller has a use for a column with this heading."""

# A comma may be a decimal mark and a space may be part of a label, so they come late.
SEPARATORS = {
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    WIDE_SPACES: "spaces",
    " ": "spaces",
    WHOLE_LINES: "",
}
EARLY_ROWS, _EARLY_CELLS, _EARLY_CHARACTERS = 100, 100, 2000
_UNITS_CELL = re.compile(rf"[(\[]\D*[)\]]|{UNIT}|(?i:units?|years?|hours?|minutes?|min|km|[hms%-])")
_RULE_CELL = re.compile(r":?[-=_]{3,}:?")
_FOOTER = re.compile(r"(sources?|notes?|from|generated|exported|copyright)(:|\s)|[©*]", re.I)


class _Merit(NamedTuple):
    """How well a separator splits a file, with the weightiest sign first."""

    has_header_over_numbers: bool = False
    has_clean_columns: bool = False
    n_known: int = 0
    is_clean: bool = False
    fits_header: bool = False
    is_split: bool = False


def early_rows(lines: Iterable[tuple[int, str]], separator: str) -> tuple[list[Row], list[Row]]:
    """Split the first lines, and return the rows and the comments above them that may be a header."""
    plain, comments = [], []
    for number, line in lines:
        if found := COMMENT.match(line):
            comments.append((number, line[found.end() : _EARLY_CHARACTERS]))
        elif line.strip():
            plain.append((number, line[:_EARLY_CHARACTERS]))
            if len(plain) == EARLY_ROWS:
                break
    rows: list[Row] = []
    commented: list[Row] = []
    # A quote may be left open by the cut, or by the wrong separator.
    with suppress(InputError):
        rows.extend(split_rows(plain, separator))
    first_data = next((row for row in rows if holds_data(row, separator)), rows[0] if rows else None)
    for comment in [one for one in comments if first_data and one[0] < first_data.line][-EARLY_ROWS:]:
        with suppress(InputError):
            split = split_rows([comment], separator)
            commented += [row for row in split if first_data and row.width() == first_data.width()]
    return rows, commented


def find_separator(lines: Sequence[tuple[int, str]], known: Known) -> str:
    """Choose the separator that shows the most known headings, and then the one that leaves clean numbers."""

    def merit(separator: str) -> _Merit:
        rows, commented = early_rows(lines, separator)
        header = known_header(rows, commented, separator, known)
        body = [row for row in rows if not header or row.line > header.line]
        body = [*filter(_has_digit, body)] or body
        body = body[len(body) // 2 :][:20]
        if separator == WIDE_SPACES and not _has_spaced_labels(rows, body):
            return _Merit()

        def mostly(holds: Callable[[Row], bool]) -> bool:
            return 2 * sum(map(holds, body)) > len(body)

        is_split = bool(header) or mostly(lambda row: len(row.cells) > 1)
        fits = bool(header and mostly(lambda row: row.width() == header.width()))
        if not header and body and body[-1].width() > 2:
            words = [row for row in rows if row.line < body[0].line and not _has_digit(row)]
            fits = bool(words) and words[-1].width() == body[-1].width()
        is_clean = is_split and mostly(_is_clean)
        return _Merit(
            bool(header and is_clean),
            fits and is_clean,
            _count_known(header, known),
            is_clean,
            fits,
            is_split,
        )

    candidates = [
        one for one in SEPARATORS if one in (",", WHOLE_LINES) or any(one in text for _, text in lines)
    ]
    merits = {separator: merit(separator) for separator in candidates}
    # Labels and titles have spaces too, and may fit by chance.
    is_marked = any(
        merits[one].is_clean and merits[one].n_known >= merits.get(" ", _Merit()).n_known
        for one in "\t;|"
        if one in merits
    )
    if is_marked:
        merits[" "] = merits[WIDE_SPACES] = _Merit()
    best = max(merits, key=merits.__getitem__)
    return best if any(merits[best]) else ","


def _has_digit(row: Row) -> bool:
    return bool(re.search(r"\d", "".join(row.cells[:9])))


def _is_clean(row: Row) -> bool:
    """Whether a row has a number, and no cell that is several numbers or ends in a separator."""
    cells = row.filled()[:_EARLY_CELLS]
    several = (
        (is_word(cell) and all(map(is_number, cell.split()))) or (cell[-1] in ",;|" and is_number(cell[:-1]))
        for cell in cells[:9]
    )
    return any(map(is_number, cells)) and not any(several)


def _has_spaced_labels(rows: list[Row], body: list[Row]) -> bool:
    """Whether single spaces lie inside labels, and wider gaps between the columns."""
    widths = {len(row.cells) for row in body}
    if len(widths) != 1 or widths == {1}:
        return False
    spaced = [cell for row in rows if len(row.cells) >= min(widths) - 1 for cell in row.cells if " " in cell]
    return bool(spaced) and all(is_word(cell.split()[0]) for cell in spaced)


def _count_known(row: Row | None, known: Known) -> int:
    return sum(bool(cell and known(cell)) for cell in row.cells[:_EARLY_CELLS]) if row else 0


def known_header(rows: list[Row], commented: list[Row], separator: str, known: Known) -> Row | None:
    """Find the early row with the most known headings. A comment must have more than any row."""
    candidates = [row for row in [*rows[:EARLY_ROWS], *commented[::-1]] if _count_known(row, known)]
    width = usual_width(rows) if candidates else 0

    def merit(row: Row) -> tuple[int, ...]:
        # Between spaces, each word of a title is a cell.
        is_sentence = abs(row.width() - width) > 1 if separator == " " else row.width() == 1 < width
        is_words = not any(map(is_number, row.cells[:_EARLY_CELLS]))
        below = rows[bisect(rows, row.line, key=lambda other: other.line) :][:2]
        if separator == " " and len(below) == 2 and not is_subheading(*below):
            is_sentence = is_sentence or not holds_data(below[0], separator)
        return not is_sentence, _count_known(row, known), row not in commented, is_words, row.width() == width

    return max(candidates, key=merit, default=None)


def holds_data(row: Row, separator: str) -> bool:
    """Whether a row has too many numbers to be a title."""
    cells = row.filled()[:_EARLY_CELLS]
    n_numbers = sum(map(resembles_number, cells))
    is_sentence = separator == " " and 2 * n_numbers < len(cells)
    return not any(map(is_word, cells)) or (n_numbers > 1 and not is_sentence)


def usual_width(rows: Sequence[Row]) -> int:
    early = rows[:EARLY_ROWS]
    early = [row for row in early if any(is_number(row.cell(at)) for at in range(9))] or early
    counts = Counter(row.width() for row in early[len(early) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def first_of_table(rows: list[Row], separator: str) -> tuple[Row, bool]:
    """Find a table's first row where no heading is known, and tell whether it is a header of words."""
    width, early = usual_width(rows), rows[:EARLY_ROWS]

    def is_data(row: Row) -> bool:
        return holds_data(row, separator) or (row.width() >= width and any(map(is_number, row.cells)))

    at = next((at for at, row in enumerate(early) if is_data(row)), None)
    if at is None:
        return max(early, key=Row.width), True
    # A first row of data whose numbers are all damaged must not pass for the header.
    for upper in range(at - 2, -1, -1):
        if rows[upper].line + 1 < rows[upper + 1].line or rows[upper + 1].width() < max(width - 1, 2):
            break
        is_full = rows[upper].width() == width and len(rows[upper].filled()) >= max(width - 1, 2)
        if is_full and not any(map(is_number, rows[upper].cells)):
            return rows[upper], True
    if at:
        above, first = rows[at - 1], rows[at]
        margin = next(place for place, cell in enumerate(first.cells) if cell)
        n_words = len(above.filled())
        has_numbers = any(map(is_number, above.cells))
        is_adjacent = above.line + 1 == first.line
        if has_numbers and is_adjacent and separator != " " and is_word(first.cells[margin]):
            return above, False
        is_alone = n_words == 1 and above.width() <= margin + (width - margin > 1)
        is_sentence = separator == " " and any(cell.endswith((",", ":")) for cell in above.cells)
        is_short_and_apart = separator != " " and not is_adjacent and above.width() < first.width()
        is_title = has_numbers or is_alone or is_sentence or is_short_and_apart
        if not is_title and len(first.filled()) - 1 <= n_words:
            return above, separator != " " or n_words <= width
    return rows[at], False


def refuse_data_above(titles: list[Row], header: Row, separator: str, known: Known) -> None:
    """Refuse to skip rows above the header that may be a table of their own."""
    n_lone_numbers = sum(len(row.filled()) == 1 and is_number(row.filled()[0]) for row in titles)
    is_under_names = False
    for row in titles:
        has_number = any(map(is_number, row.cells[:_EARLY_CELLS]))
        is_a_year_or_count = len(row.filled()) == n_lone_numbers == 1 and header.width() > 1
        if has_number and (is_under_names or (holds_data(row, separator) and not is_a_year_or_count)):
            raise InputError(
                f"line {row.line}: {shown(', '.join(row.filled()[:6]))} could be data, or a title above the "
                f"header on line {header.line}; set rows to the lines of one table, "
                f"as in {header.line}- or 1-{header.line - 1}"
            )
        is_under_names = separator != " " and not has_number and bool(_count_known(row, known))


def is_subheading(row: Row, below: Row) -> bool:
    """Whether the row under a header is a ruled line, or gives only units."""
    cells = row.filled()
    if all(map(_RULE_CELL.fullmatch, cells)):
        return True
    has_units = all(map(_UNITS_CELL.fullmatch, cells)) and any(map(is_word, cells))
    if any(map(SCALE.search, cells[:_EARLY_CELLS])):
        has_units = not any(re.search(r"\d", SCALE.sub("", cell)) for cell in cells)
    return has_units and any(cell and is_number(below.cell(at)) for at, cell in enumerate(row.cells))


def count_footers(rows: list[Row], separator: str) -> int:
    """Count the last rows that are prose, such as a source."""
    starts_with_numbers = any(is_number(row.cells[0]) for row in rows[:3])
    width, count = usual_width(rows), 0
    for n_last, (above, row) in enumerate(zip(rows[-2::-1], rows[::-1], strict=False), 1):
        first, text = row.cells[0], " ".join(row.filled()[:_EARLY_CELLS])
        has_numbers = any(map(resembles_number, row.cells[:_EARLY_CELLS]))
        differs = row.width() != width or starts_with_numbers or (first.endswith(":") and not has_numbers)
        is_marked = differs and bool(_FOOTER.match(text))
        if not is_word(first) or holds_data(row, separator) or (has_numbers and not is_marked):
            break
        is_apart = row.line > above.line + 1 and row.width() < width
        if " " in text and (is_marked or is_apart or (starts_with_numbers and first[0].isalpha())):
            count = n_last
    return count


def lacks_corner(header: Row, rows: list[Row]) -> bool:
    """Whether the header has no cell for the row labels, as R's write.table leaves it."""
    if not rows or any(row.width() != len(header.cells) + 1 for row in rows[:EARLY_ROWS]):
        return False
    side = [row.cells[0] for row in rows[:EARLY_ROWS]]
    rises = bool(keys := whole_keys(side)) and all(a < b for a, b in pairwise(keys))
    return rises or any(map(is_word, side))


def whole_keys(cells: Sequence[str]) -> list[int]:
    """The cells' values if they are distinct whole numbers, none negative. Otherwise the list is empty."""
    keys: dict[int, None] = {}
    for value in map(parse_number, cells):
        if value is None or value < 0 or value % 1 != 0 or value in keys:
            return []
        keys[int(value)] = None
    return [*keys]


def counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells rise in steps of one. Two often do so by chance, so they must start from 0 or 1."""
    keys = whole_keys(cells)
    return bool(keys) and keys == [*range(keys[0], keys[0] + len(keys))] and (len(keys) > 2 or keys[0] < 2)


def runs_across(header: Row, rows: list[Row]) -> bool:
    """Whether the names go down the first column. Numbers in the header may also be years over columns."""
    others = [cell for cell in header.cells[1:] if cell]
    is_named = all(not row.cells[0] or is_word(row.cells[0]) for row in rows)
    return bool(others) and not any(map(is_word, others)) and is_named


def transposed(rows: list[Row]) -> list[Row]:
    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    return [Row(rows[0].line, cells) for cells in columns if any(cells)]


def groups_above(header: Row, above: Row) -> list[str]:
    """Find each column's group in a header of two rows, such as Male and Female over qx and lx twice.

    A group's name may stand over any of its columns, so the headings that repeat show where it starts.
    """
    counts, own = Counter(header.filled()), [above.cell(at) for at in range(len(header.cells))]
    blocks: list[dict[str, int]] = []
    for at, cell in enumerate(header.cells):
        if counts[cell] > 1:
            if not blocks or cell in blocks[-1]:
                blocks.append({})
            blocks[-1][cell] = at
    fills_gaps = any(cell and not header.cell(at) for at, cell in enumerate(above.cells))
    if len(above.filled()) < 2 or not (blocks or (fills_gaps and above.line + 1 == header.line)):
        return []
    if not blocks:
        return ["" if cell else group for group, cell in zip(own, header.cells, strict=True)]
    starts = [min(block.values()) for block in blocks]
    names = [[*filter(None, own[start:stop])] for start, stop in pairwise([*starts, len(own)])]
    if all(len(found) == 1 for found in names):
        for block, (name,) in zip(blocks, names, strict=True):
            for at in block.values():
                own[at] = name
    return own


def first_lines(lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
    """Take enough lines to show a file's form, however many comments come first."""
    found, n_plain = [], 0
    for number, line in islice(lines, 100 * EARLY_ROWS):
        found.append((number, line[:_EARLY_CHARACTERS]))
        n_plain += bool(line.strip()) and not COMMENT.match(line)
        if n_plain == EARLY_ROWS:
            break
    return found
