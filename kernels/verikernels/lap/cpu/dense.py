"""Matching on the full matrix, on the CPU. dense.cu and search.cuh do the same on the GPU.

Each free row is matched along a shortest augmenting path (Jonker and Volgenant, 1987). When paths grow so
long that scaling would pay, every column that a search reaches is made epsilon dearer than it need be,
which keeps later searches short (after Guthe and Thuerck, 2021). Epsilon starts from the paths' own
lengths and doubles until they are short, so a few huge costs cannot inflate it. Each phase then rematches
all rows with a quarter of it, until few rows move, and a last phase at zero is exact whatever came before.
Where optima tie and only rounding tells them apart, no phase is quick at zero. The last then has an epsilon
of the size of that rounding.
"""

import math
from typing import Any

import numpy as np
from numba import int64

from verikernels._runtime.arithmetic import gcd
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.simd import (
    WIDTH,
    bits,
    lane_numbers,
    load,
    load_within,
    span,
    splat,
    store,
    trailing_zeros,
    where,
)
from verikernels.lap.cpu.state import (
    FREE,
    HOT,
    SHORT,
    SPARE,
    State,
    capped_lanes,
    cost_at,
    first_lowest,
    last_vector,
    turn,
    unmatch,
)
from verikernels.lap.problem.limits import LONG_PATH, MOST_DOUBLINGS, MOST_PHASES, ROUNDING_BITS

TOO_LONG = -2
_hot = jit(**HOT)


@jit(**SHORT)
def _relax(s: State, j: int, costs: Any, base: Any, previous: int) -> Any:
    """Offer these costs to a vector of columns. Returns their distances, or `endless` for scanned ones."""
    offers, known = costs - load(s.v, j) + splat(base), load(s.distance, j)
    store(s.came_from, j, where(offers < known, splat(previous), load(s.came_from, j)))
    known = where(offers < known, offers, known)
    store(s.distance, j, known)
    return where(known == splat(-s.endless), splat(s.endless), known)


@jit(**SHORT)
def _scan(s: State, i: int, base: Any, previous: int) -> tuple[Any, int]:
    """Relax every open column through row i, and return the nearest one, preferring a free column.

    Row -1 costs nothing anywhere, and has a base of 0.
    """
    turn(s, max(i, 0))
    row, edge = span(s.costs, max(i, 0) * s.stride, len(s.v)), last_vector(len(s.v))
    lows, places, here = splat(s.endless), lane_numbers(), lane_numbers()
    for j in range(0, edge, WIDTH):
        known = _relax(s, j, capped_lanes(s, load(row, j)) if i >= 0 else splat(base), base, previous)
        places, lows = where(known < lows, here, places), where(known < lows, known, lows)
        here = here + splat(WIDTH)
    known = _relax(
        s, edge, capped_lanes(s, load_within(row, edge)) if i >= 0 else splat(base), base, previous
    )
    low, near, is_tied = first_lowest(where(known < lows, known, lows), where(known < lows, here, places))
    if is_tied and s.row_of[np.uint64(near)] >= 0:
        for j in range(near & -WIDTH, len(row), WIDTH):
            # The distances past the end equal no other.
            hits = bits((load(s.distance, j) == splat(low)) & (load(s.row_of, j) < splat(0)))
            if hits:
                return low, j + trailing_zeros(hits)
    return low, near


@jit(**SHORT)
def flip_path(s: State, root: int, sink: int, count: int, length: Any, epsilon: Any) -> None:
    """Update the duals of the `count` columns reached, and shift the rows along the path to `sink`."""
    for k in range(count):
        j, rise = s.reached[k], length - s.reached_at[k] + epsilon
        s.v[j] -= rise
        if s.row_of[j] >= 0:
            s.u[s.row_of[j]] += rise
    while s.came_from[sink] >= 0:
        s.row_of[sink] = s.row_of[s.came_from[sink]]
        sink = s.came_from[sink]
    s.row_of[sink] = root if root >= 0 else SPARE
    if root >= 0:
        s.u[root] = length + epsilon


@_hot
def _augment(s: State, root: int, epsilon: Any) -> tuple[Any, int]:
    """Match `root`, or with root -1 give up one more column as spare. Returns the path's length and steps."""
    for j in range(len(s.v)):
        s.distance[j] = -s.endless if s.row_of[j] == SPARE else s.endless
    i, j, base, steps = root, int64(-1), epsilon - epsilon, int64(0)
    while True:
        length, j = _scan(s, i, base, j)
        if length == s.endless:
            return length, steps
        s.reached[steps], s.reached_at[steps], s.distance[j] = j, length, -s.endless
        steps += 1
        i = s.row_of[j]
        if i < 0:
            break
        base = length - s.u[i]
    flip_path(s, root, j, steps, length, epsilon)
    s.counts[0] += steps
    s.counts[1] += 1
    return length, steps


@_hot
def _settle_spares(s: State, epsilon: Any) -> Any:
    """Give all unmatched columns the highest dual, as optimality requires.

    A column without it is exchanged, as if a row of zero costs had to take it. Returns how far the duals were
    then shifted.
    """
    level, owing = epsilon - epsilon, 0
    for j in range(len(s.v)):
        if s.row_of[j] == FREE and s.v[j] == 0:
            s.row_of[j] = SPARE
        owing += s.row_of[j] == FREE
    for _ in range(owing):
        level = _augment(s, int64(-1), epsilon)[0]
    for j in range(len(s.v)):
        s.v[j] = 0 if s.row_of[j] < 0 else min(s.v[j] + level, 0)
    return level


@jit(**SHORT)
def match_plainly(s: State, most_steps: float) -> int:
    """Match the free rows without scaling, from duals under which no free column is owed anything.

    Returns -1, a row that has no path, or TOO_LONG once it seems that this will take over `most_steps`.
    """
    n_free, recent = 0, 0
    for i in range(len(s.u)):
        n_free += s.u[i] == s.endless
    for i in range(len(s.u) if n_free else 0):
        if s.u[i] == s.endless:
            if s.counts[0] + n_free * max(recent // 8, 2) > most_steps:
                return TOO_LONG
            length, steps = _augment(s, i, s.sign - s.sign)
            if length == s.endless:
                return i
            n_free, recent = n_free - 1, recent + steps - recent // 8
    return -1


@_hot
def _match_rows(
    s: State, epsilon: Any, stride: int, doublings: int, may_scale: bool, whole: bool
) -> tuple[Any, int]:
    """Match the free rows in one scaling phase.

    Returns epsilon and an outcome: -1 if all rows are matched, -2 to start scaling, or a row that has no
    path.
    """
    n, steps_before, recent, n_free = len(s.u), s.counts[0], 0, 0
    for i in range(n):
        n_free += s.u[i] == s.endless
    for k in range(n):
        i = k * stride % n if stride > 1 else k
        if s.u[i] != s.endless:
            continue
        length, steps = _augment(s, i, epsilon)
        if length == s.endless:
            return epsilon, i
        n_free -= 1
        # Eight times a running mean of the paths' steps.
        recent += steps - recent // 8
        ahead = n_free * recent // 8
        if recent <= 8 * LONG_PATH:
            continue
        if epsilon == 0 and may_scale and s.counts[0] - steps_before + 2 * ahead > 48 * n and ahead > n:
            gain = max((length - s.reached_at[0]) / steps, 1.0 if whole else 0.0)
            if gain > 0:
                # A power of two keeps whole-numbered costs exact.
                s.reached_at[0] = math.ldexp(0.5, math.frexp(gain)[1])
                return s.reached_at[0], -2
        elif doublings and ahead > 2 * n and not (whole and epsilon > 2**40):
            epsilon, recent, doublings = 2 * epsilon, recent // 2, doublings - 1
    return epsilon, -1


@jit(**LINKED, _nrt=True)
def match_all(s: State, may_scale: bool, whole: bool) -> tuple[int, Any]:
    """Match every row, with epsilon scaling if paths grow long.

    Returns a row that has no path (or -1), and how far the spare columns' duals were last shifted.
    """
    n, m, zero = len(s.u), len(s.v), 0 * min(s.endless, 1)
    epsilon = level = zero
    stride, doublings, retries, phase, first = int64(1), int64(0), 3 * may_scale, 0, zero
    earlier = s.row_of
    while True:
        epsilon, outcome = _match_rows(s, epsilon, stride, doublings, retries > 0, whole)
        if outcome == -1 and (n < m or s.limit != s.endless):
            level = _settle_spares(s, epsilon)
        if outcome >= 0 or epsilon == 0:
            return outcome, level
        finest = 0.0 if whole else _rounding(s)
        if outcome == -2:
            s.reached_at[0] = max(epsilon, finest)
            first = s.reached_at[0]
            # A scattered order keeps early paths short where costs follow the index.
            stride, doublings, retries, moved = int(0.618 * n), MOST_DOUBLINGS, retries - 1, n
            while gcd(stride, n) > 1:
                stride += 1
            earlier = np.empty(m, np.int32)
            for j in range(m):
                earlier[j] = FREE
        elif epsilon <= finest:
            return outcome, level
        else:
            moved, doublings = 0, 0
            for j in range(m):
                moved += s.row_of[j] >= 0 and s.row_of[j] != earlier[j]
                earlier[j] = s.row_of[j]
            # Few rows move also while doubling has left epsilon above the costs' differences, or under ties.
            goes_on = 3 * moved > n or epsilon > 16 * first or epsilon <= 64 * finest
            s.reached_at[0] = max(epsilon / 4, finest) if goes_on and phase < MOST_PHASES else 0
        epsilon = s.reached_at[0]
        centre(s)
        _level_dropped(s)
        unmatch(s)
        phase += 1


@_hot
def _rounding(s: State) -> float:
    """Estimate the rounding error of a typical matched pair. A few huge costs cannot inflate it."""
    exponents = count = 0
    for j in range(len(s.v)):
        i = s.row_of[j]
        size = abs(float(cost_at(s, i, j))) + abs(s.v[j]) if i >= 0 else 0.0
        if size > 0:
            exponents, count = exponents + math.frexp(size)[1], count + 1
    return math.ldexp(1.0, exponents // count - ROUNDING_BITS) if count else 0.0


@_hot
def _level_dropped(s: State) -> None:
    """Give all the columns that are matched at the limit the same dual, the highest.

    Otherwise the rows that drop out would all rank them alike, and each would search past every one before
    it. This leaves u stale.
    """
    level = s.v[0] - s.v[0]
    for j in range(len(s.v)):
        if s.row_of[j] >= 0 and cost_at(s, s.row_of[j], j) == s.limit:
            level = min(level, s.v[j])
    for j in range(len(s.v)):
        s.v[j] = min(s.v[j] - level, 0)


@_hot
def centre(s: State) -> None:
    """Shift a square problem's duals so that the highest is 0. It leaves u stale."""
    if len(s.u) == len(s.v):
        top = -s.endless
        for j in range(len(s.v)):
            top = max(top, s.v[j])
        for j in range(len(s.v)):
            s.v[j] -= top
