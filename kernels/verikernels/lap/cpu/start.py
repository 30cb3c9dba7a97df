"""The CPU solver's first reading of the costs. It checks them, and makes the pairs that need no search.

From a cold start each row takes its cheapest column, if that is still free. Where that often fails in a
square problem without a limit, each column takes its cheapest row instead, at that cost as its dual. If
that is worse than under random costs, as where rows have offsets, the rows get a second try.
"""

from typing import Any

import numpy as np
from numba import int64

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import jit
from verikernels._runtime.simd import (
    ALL_LANES,
    WIDTH,
    bits,
    clear,
    is_narrow,
    lane_numbers,
    load,
    load_within,
    prefetch,
    signed,
    span,
    splat,
    store,
    trailing_zeros,
    where,
)
from verikernels.lap.cpu.state import FREE, HOT, SHORT, State, cost_at, first_lowest, last_vector, unmatch
from verikernels.lap.problem.limits import LARGEST_INTEGER_START, ROOMY_FLOAT

_FEWEST_TO_TRY = 16
"""A smaller square problem starts from its columns at once."""
_AHEAD = 2048
"""The entries by which memory is fetched before it is read."""


@jit(**SHORT)
def _is_modest(s: State, costs: Any, roomy: Any, whole: bool) -> Any:
    if is_narrow(s.given):
        return splat(-roomy) <= costs
    forbidden = splat(roomy if whole else s.endless)
    return (splat(-roomy) <= costs) & ((costs <= splat(roomy)) | (costs == forbidden))


@jit(**SHORT)
def _read_along(s: State, roomy: Any, whole: bool, pairs: bool, patience: float) -> tuple[bool, bool]:
    """Put each row's lowest cost in `distance`, and with `pairs` give it the first free column at that cost.

    Returns whether all costs are modest, and whether it read them all. It gives up once rows find
    their columns taken `patience` times as often as they would under random costs.
    """
    m, edge, taken, modest = len(s.v), last_vector(len(s.v)), 0, splat(roomy) == splat(roomy)
    for i in range(len(s.u)):
        row, lows = span(s.given, i * s.down, m), splat(s.endless)
        places = here = lane_numbers()
        for j in range(0, edge, WIDTH):
            prefetch(row, j + _AHEAD)
            costs = signed(load(row, j), s.sign)
            places, lows = where(costs < lows, here, places), where(costs < lows, costs, lows)
            modest, here = modest & _is_modest(s, costs, roomy, whole), here + splat(WIDTH)
        prefetch(row, edge + _AHEAD)
        costs = signed(load_within(row, edge), s.sign)
        low, best, is_tied = first_lowest(where(costs < lows, costs, lows), where(costs < lows, here, places))
        s.distance[i], modest = low, modest & _is_modest(s, costs, roomy, whole)
        if not pairs:
            continue
        if low >= s.limit:
            # No pair helps this row, so it is left out. Without a limit it stays free.
            s.u[i] = s.limit
            continue
        if is_tied and s.row_of[np.uint64(best)] >= 0:
            best = _first_free(s, row, s.sign * low, best)
        if s.row_of[np.uint64(best)] < 0:
            s.row_of[np.uint64(best)], s.u[i] = i, low
        else:
            taken += 1
            if 2 * m * (taken - 4) > patience * i * i:
                return False, False
    return bits(modest) == ALL_LANES, True


@jit(**SHORT)
def _first_free(s: State, row: Array, cost: Any, first: int) -> int:
    """Return the first free column at this cost, or else `first`, which is the first of any kind."""
    for j in range(first & -WIDTH, len(row), WIDTH):
        hits = bits((load_within(row, j) == splat(cost)) & (load_within(s.row_of, j) < splat(0)))
        if hits:
            return j + trailing_zeros(hits)
    return first


@jit(**SHORT)
def _read_down(s: State, roomy: Any, whole: bool) -> bool:
    """Put the lowest cost of each of the caller's columns in `distance`, and its row in `came_from`.

    Ties go to the diagonal, or else to the first row. Returns whether all costs are modest.
    """
    cols, stride, modest = len(s.u), max(s.down, s.across), splat(roomy) == splat(roomy)
    for j in range(0, cols, WIDTH):
        store(s.distance, j, splat(s.endless))
        store(s.came_from, j, splat(0))
    for i in range(len(s.v) if cols else 0):
        row, edge = span(s.given, i * stride, cols), last_vector(cols)
        for j in range(0, edge, WIDTH):
            prefetch(row, j + _AHEAD)
            modest = modest & _is_modest(s, _keep_lowest(s, i, j, load(row, j)), roomy, whole)
        prefetch(row, edge + _AHEAD)
        modest = modest & _is_modest(s, _keep_lowest(s, i, edge, load_within(row, edge)), roomy, whole)
    for j in range(cols):
        s.came_from[j] = j if s.sign * s.given[np.uint64(j * stride + j)] == s.distance[j] else s.came_from[j]
    return bits(modest) == ALL_LANES


@jit(**SHORT)
def _keep_lowest(s: State, i: int, j: int, given: Any) -> Any:
    """Note where row i is lowest so far, in one vector of columns. Returns its costs with their sign."""
    costs, known = signed(given, s.sign), load(s.distance, j)
    store(s.came_from, j, where(costs < known, splat(i), load(s.came_from, j)))
    store(s.distance, j, where(costs < known, costs, known))
    return costs


@jit(**SHORT)
def _count_rows(s: State) -> int:
    """Count the rows of a square problem that are some column's cheapest."""
    is_cheapest, count = span(s.reached, 0, len(s.u)), 0
    clear(is_cheapest)
    for j in range(len(s.v)):
        i = np.uint64(s.came_from[j])
        count, is_cheapest[i] = count + 1 - is_cheapest[i], 1
    return count


@jit(**HOT)
def _are_legal(s: State, largest: Any, whole: bool) -> bool:
    for i in range(len(s.u)):
        for j in range(len(s.v)):
            c = s.sign * s.given[i * s.down + j * s.across]
            if not (-largest <= c <= largest or (c == s.endless and not whole)):
                return False
    return True


@jit(**SHORT)
def survey(s: State, largest: Any, roomy: Any, whole: bool, pairs: bool) -> tuple[bool, bool]:
    """Return whether every cost is legal, and whether any is so large that it leaves no headroom.

    With `pairs`, make the cold start. Under a limit, `distance` is left with each row's lowest cost.
    """
    n, m = len(s.u), len(s.v)
    for j in range(0, m + WIDTH, WIDTH):
        store(s.v, j, splat(s.sign - s.sign))
    is_tall, is_square = s.across != 1, pairs and n == m and s.limit == s.endless
    modest = by_rows = False
    for patience in (0.5, 1.25):
        if not is_tall and not (is_square and n < _FEWEST_TO_TRY):
            unmatch(s)
            seen_modest, by_rows = _read_along(s, roomy, whole, pairs, patience if is_square else np.inf)
            modest |= seen_modest
        if by_rows or patience > 1:
            break
        modest = _read_down(s, roomy, whole)
        if not is_square or n < _FEWEST_TO_TRY or 2 * _count_rows(s) > n:
            break
    if not by_rows:
        unmatch(s)
    if not modest and not _are_legal(s, largest, whole):
        return False, True
    if pairs and is_tall:
        for i in range(n):
            low, best = s.distance[i], np.uint64(s.came_from[i])
            if low >= s.limit:
                s.u[i] = s.limit
            elif s.row_of[best] < 0:
                s.row_of[best], s.u[i] = i, low
    elif modest and is_square and not by_rows:
        for j in range(m):
            best = np.uint64(s.came_from[j])
            low = cost_at(s, int64(best), j)
            if low < s.endless:
                s.v[j], s.row_of[j], s.u[best] = low, int64(best) if s.u[best] == s.endless else FREE, 0
    return True, not modest or (s.limit != s.endless and abs(s.limit) > roomy)


@jit(**HOT)
def start_warm(s: State, whole: bool, flipped: bool, assignment: Array, duals: Array) -> None:
    """Start from an earlier answer: its longer side's duals, shifted to at most 0, and its valid pairs."""
    n, m, bound = len(s.u), len(s.v), LARGEST_INTEGER_START if whole else ROOMY_FLOAT
    top = -s.endless
    for j in range(m):
        s.v[j] = s.sign * duals[j] if -bound <= duals[j] <= bound else 0
        top = max(top, s.v[j])
    for j in range(m):
        s.v[j] -= top
    for r in range(m if flipped else n):
        i, j = (int64(assignment[r]), r) if flipped else (r, int64(assignment[r]))
        if 0 <= i < n and 0 <= j < m and s.row_of[j] < 0 and s.u[i] == s.endless:
            s.row_of[j], s.u[i] = i, 0
