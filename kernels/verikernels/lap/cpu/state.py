"""What the CPU solver knows of one problem, and how it reads the costs.

The solver sees n <= m: the shorter side as rows. It applies the sign and the cost limit as it reads, so only
a tall matrix is copied, and of that only the columns that a search needs.
"""

from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.simd import WIDTH, bits, lane, least, signed, span, splat, trailing_zeros, where
from verikernels.lap.problem.limits import LONGEST_SIDE

FREE, SPARE = -1, -2

# Reference counting would cost more than a short row's scan.
HOT = {**LINKED, "_nrt": False}
SHORT = {**INLINED, "_nrt": False}


class State(NamedTuple):
    given: Array
    """The caller's costs, flat: (i, j) is at i * down + j * across."""
    down: int
    across: int
    costs: Array
    """The same, with row i in one piece at i * stride. Where `across` is not 1, `turn` fills it in."""
    stride: int
    is_turned: Array
    """(n,)"""
    u: Array
    """The rows' duals, which are `endless` while they are free."""
    v: Array
    """The columns' duals. WIDTH zeros follow the last."""
    row_of: Array
    distance: Array
    """-endless once a column is scanned, and in the WIDTH entries that follow the last."""
    came_from: Array
    """The column before this one on its path, or -1."""
    reached: Array
    reached_at: Array
    counts: Array
    """The numbers of search steps and of augmenting paths."""
    sign: Any
    endless: Any
    """Infinity, or the largest int64."""
    limit: Any
    """The cost limit at which costs are capped, or `endless` if there is none."""


@jit(**SHORT)
def capped(s: State, cost: Any) -> Any:
    return min(s.sign * cost, s.limit)


@jit(**SHORT)
def cost_at(s: State, i: int, j: int) -> Any:
    return capped(s, s.given[np.uint64(i * s.down + j * s.across)])


@jit(**SHORT)
def capped_lanes(s: State, costs: Any) -> Any:
    lanes, limit = signed(costs, s.sign), splat(s.limit)
    return where(lanes < limit, lanes, limit)


@jit(**SHORT)
def last_vector(length: int) -> int:
    """Return where the last vector starts. The loops before it need no check for the end."""
    return (length - 1) & -WIDTH


@jit(**SHORT)
def first_lowest(lows: Any, places: Any) -> tuple[Any, int, bool]:
    """Return the lowest value, its first place, and whether several lanes tie at it."""
    low = least(lows)
    at_low = bits(lows == splat(low))
    if at_low & (at_low - 1):
        return low, least(where(lows == splat(low), places, splat(LONGEST_SIDE))), True
    return low, lane(places, trailing_zeros(at_low)), False


@jit(**SHORT)
def turn(s: State, i: int) -> None:
    """Make sure that row i is in `costs`."""
    if s.across != 1 and not s.is_turned[np.uint64(i)]:
        s.is_turned[np.uint64(i)], row = True, span(s.costs, i * s.stride, len(s.v))
        for j in range(len(row)):
            row[j] = s.given[np.uint64(i + j * s.across)]


@jit(**HOT)
def turn_all(s: State) -> None:
    """Copy all rows of a tall matrix in tiles, which is quicker than one at a time."""
    n, m = len(s.u), len(s.v)
    if s.across != 1:
        for first in range(0, m, 16):
            for i in range(n):
                s.is_turned[i] = True
                for j in range(first, min(first + 16, m)):
                    s.costs[np.uint64(i * m + j)] = s.given[np.uint64(i + j * s.across)]


@jit(**SHORT)
def unmatch(s: State) -> None:
    for i in range(len(s.u)):
        s.u[i] = s.endless
    for j in range(len(s.v)):
        s.row_of[j] = FREE
