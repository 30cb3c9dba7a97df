"""Instance files: which form one has. The forms have modules of their own."""

import os
from typing import Literal, get_args

from verikernels._parameters.file_or_family import require_format
from verikernels._tables.text import as_path, read_text
from verikernels.errors import InputError, within
from verikernels.knapsack.formats.delimited import find_header, read_delimited
from verikernels.knapsack.formats.published import NO_HEADER, has_blocks, read_published
from verikernels.knapsack.problem.limits import MOST_ITEMS
from verikernels.knapsack.records import Instance

Format = Literal["csv", "pisinger_plain", "pisinger_csv", "kplib", "jooken"]


def read_instances(path: str | os.PathLike[str], *, format: str | None = None) -> list[Instance]:
    """A file's instances, with their numbers exact. Only Pisinger's .csv form can hold more than one.

    The forms are a CSV file with the columns `profit` (or `value`), `weight` and perhaps `capacity`,
    Pisinger's two, kplib's and Jooken's, gzipped or not. `format` settles a file that its content leaves
    ambiguous: csv, pisinger_plain, pisinger_csv, kplib or jooken. See docs/knapsack.md.
    """
    path = as_path(path)
    require_format(format, get_args(Format))
    text = read_text(path)
    with within(path):
        return _read(text, format)


def _read(text: str, format: str | None) -> list[Instance]:
    if not text or text.isspace():
        raise InputError("the file is empty; give it the header profit,weight and a row for each item")
    if format is None and has_blocks(text):
        format = "pisinger_csv"
    header = find_header(text) if format in (None, "csv") else None
    if not header:
        if format == "csv":
            raise InputError(f"format = 'csv', but {NO_HEADER}; add one, or remove format")
        return read_published(text, format, MOST_ITEMS)
    if format is None and header.in_doubt:
        raise InputError(
            f"line {header.line} could be a table's header, or a note in a file that starts with n; "
            "set format to csv, or else to pisinger_plain, kplib or jooken with '# ' before the note"
        )
    return [read_delimited(text, header, MOST_ITEMS)]
