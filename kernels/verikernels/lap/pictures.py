"""The report's picture of a matching."""

from collections.abc import Iterator, Sequence

import numpy as np

from verikernels.pictures import MOST_LISTED, Example, Listing, Matching, Picture, own_length, thinned

_MOST_ROWS = 2000


def pictures(examples: Sequence[Example]) -> Iterator[Picture]:
    for example in examples:
        n_rows, n_cols = (own_length(example.arrays[name]) for name in ("assignment", "col_duals"))
        if not n_rows or not n_cols:
            continue
        part = thinned(n_rows, _MOST_ROWS)
        rows, cols = np.arange(0, n_rows, part.step, dtype=float), example.arrays["assignment"][part]
        pairs, objective = example.scalars["n_matched"], example.scalars["objective"]
        caption = f"For {example.label}. Pairs: {pairs:,.0f}. Objective: {objective:.6g}."
        if part.step > 1:
            caption += f" One row in {part.step:,} is drawn."
        yield Matching("The matching", n_rows, n_cols, rows[cols >= 0], cols[cols >= 0], caption=caption)
        if example.labels:
            yield _pairs(example, n_rows)


def _pairs(example: Example, n_rows: int) -> Listing:
    def name(dim: str, at: int) -> str:
        return example.labels[dim][at] if dim in example.labels else str(at)

    cols = example.arrays["assignment"][: min(n_rows, MOST_LISTED)].astype(int).tolist()
    rows = [(name("row", at), name("col", col) if col >= 0 else "(unmatched)") for at, col in enumerate(cols)]
    caption = f"For {example.label}. Objective: {example.scalars['objective']:.6g}."
    return Listing("Who was matched to what", ("row", "column"), rows, n_rows, caption=caption)
