"""summary.csv: the scalars of results.h5, for a spreadsheet."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from verikernels.parameters import Column, count, distinct
from verisweep.store.files import replacing

_BLOCK_ROWS = 2**16


def write_summary(path: Path, columns: Mapping[str, Column], missing: Mapping[str, Column]) -> None:
    """Write the CSV file. Floats keep every digit. NaN, and the cells marked in `missing`, are empty."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for rows in (slice(start, start + _BLOCK_ROWS) for start in range(0, count(columns), _BLOCK_ROWS)):
            cells = (
                _cells(column[rows], missing[name][rows] if name in missing else False)
                for name, column in columns.items()
            )
            writer.writerows(zip(*cells, strict=True))


def _cells(column: Column, missing: Column | bool) -> list[object]:
    if column.dtype == object:
        texts, codes = distinct(column)
        # A spreadsheet would run such text as a formula; after an apostrophe it stays text.
        guarded = [f"'{text}" if re.match(r"\s*[=+@-]|[\t\r]", text) else text for text in texts]
        # The writer quotes a line feed, but would let a carriage return start a new row.
        guarded = [re.sub(r"\r\n?", "\n", text) for text in guarded]
        return np.array(guarded, object)[codes].tolist()
    cells = (column.astype(str) if column.dtype == np.float32 else column).astype(object)
    cells[missing | (column != column)] = ""
    return cells.tolist()
