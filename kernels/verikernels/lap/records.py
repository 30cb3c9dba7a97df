"""The records that the public functions return. For a batch, each array has a leading `problem` axis."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from verikernels._runtime.backends import Array, Backend


@dataclass(frozen=True)
class Certificate:
    verdict: Array
    """int8: `Verdict.PROVED` or `FAILED`; `UNCHECKED` without an answer; `CHECKED` if the duals are so
    much larger than the matched costs that float64 cannot show more than their consistency."""
    duality_gap: Array
    """float64: the most by which any assignment could be better. Infinite for a malformed answer."""


@dataclass(frozen=True)
class Solution:
    """The objective and duals are float64 for float costs, and int64 for integers.

    Problems of mixed sizes are padded to the largest, with -1 in `assignment` and 0 in the duals.
    """

    assignment: Array
    """int32 (row,): each row's column, or -1."""
    objective: Array
    """The sum of the matched costs; infinite if infeasible."""
    row_duals: Array
    """(row,). If infeasible, the duals mark the cause: 1 on a set of the shorter side (rows, if square),
    and -1 on the too few partners that they are allowed. Under a `cost_limit` L they are those of c - L,
    or, if L dwarfs the costs, of c - K for a nearer K under which the assignment is optimal too."""
    col_duals: Array
    """(col,)"""
    status: Array
    """int8: `Status.OK` or `INFEASIBLE`; `ERROR` for bad costs, under `errors="status"`."""
    _: KW_ONLY
    verdict: Array = None
    """As in `Certificate`. `verify` reads none of the fields from here on."""
    duality_gap: Array = None
    """As in `Certificate`."""
    n_steps: Array = None
    """int64: rows that searches scanned, one after another; a parallel round on the GPU counts once."""
    n_paths: Array = None
    """int64: augmenting paths."""
    backend: Backend = "cpu"
    """Where the arrays are: "cuda" for CuPy arrays, and "cpu" for NumPy's."""


class Matching(NamedTuple):
    """The matched pairs by rising row, as SciPy gives them."""

    row_ind: Array
    col_ind: Array


class Answers(NamedTuple):
    """The arrays that a back end fills in. They always have the `problem` axis."""

    assignment: Array
    row_duals: Array
    col_duals: Array
    objective: Array
    counts: Array
    status: Array
