"""Solves under a cost limit far above the costs, on the CPU. cuda/cost_limit.cu does so on the GPU.

A search that meets a limit L gets duals of L's size, whose rounding can hide the costs. So a problem is first
solved under a working limit of its costs' own size. Then pairs are added one at a time, along the cheapest
augmenting path from any free row, while that path costs less than L. The least cost of k pairs is convex in
k, so this ends at the optimum, and L is only ever compared with. The duals are those of the last limit used.

The matrix is read with its shorter side as rows, and the sign to minimise.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit

_FREE = -1


class Matrix(NamedTuple):
    flat: Array
    n: int
    m: int
    row_stride: int
    col_stride: int
    sign: Any
    limit: Any
    """The caller's limit. A pair that costs this much or more never improves a matching."""
    endless: Any
    """Infinity, or the largest int64."""
    ceiling: Any
    """Longer paths count as this long: infinity, or one more than the largest legal integer."""


class Search(NamedTuple):
    col_of: Array
    row_of: Array
    v: Array
    first_row: Array
    """For each column, its cheapest free row."""
    distance: Array
    via: Array
    """The row before each column on its path."""
    scanned: Array


@jit(**LINKED, _nrt=False)
def _cost(p: Matrix, i: int, j: int) -> Any:
    return p.sign * p.flat[np.uint64(i * p.row_stride + j * p.col_stride)]


@jit(**LINKED, _nrt=False)
def _headroom(n: int) -> float:
    """Return the working limit as a multiple of a typical row's lowest cost. Longer paths are rare."""
    return float(min(max(4 * n, 256), 4096))


@jit(**INLINED, _nrt=False)
def is_near(lowest: Array, limit: Any) -> tuple[bool, float]:
    """Tell from the rows' lowest costs that the limit plainly needs no working limit.

    Also returns the smallest of their absolute values, zeros apart.
    """
    low, smallest, count, large, bound = np.inf, np.inf, 0, 0, limit / (2 * _headroom(len(lowest)))
    for first in lowest:
        helps = first < limit
        low, smallest = min(low, first), min(smallest, abs(first) if helps and first != 0 else np.inf)
        count, large = count + helps, large + (helps & (abs(first) >= bound))
    alike = 0
    for first in lowest:
        alike += first - low < 2.0**-20 * abs(low)
    return not count or (2 * large > count and (alike < 2 or 2 * alike < count)), smallest


@jit(**INLINED, _nrt=False)
def dwarfs(working: Any, terms: Array, count: int, sign: Any, smallest: float) -> bool:
    """Whether the duals under this limit are so large that they round the `count` matched costs away."""
    scale, matched = smallest, 0.0
    for term in terms:
        scale, matched = scale + abs(term), matched + sign * term
    return count * float(working) - matched > 8 * _headroom(len(terms)) * scale


@jit(**LINKED, _nrt=True)
def working_limit(p: Matrix, whole: bool) -> tuple[Any, bool, float]:
    """Choose the limit to solve under.

    Also returns whether the costs share a large offset, and the smallest absolute value of any row's lowest
    cost.
    """
    lowest = np.full((p.n, 2), np.inf)
    for i in range(p.n):
        first = second = np.inf
        for j in range(p.m):
            c = float(_cost(p, i, j))
            if c < second and c < p.limit and c != 0 and c != first:
                first, second = min(first, c), max(first, c)
        lowest[i, 0], lowest[i, 1] = first, second
    low, smallest, count = np.inf, np.inf, 0
    for first in lowest[:, 0]:
        low, smallest, count = min(low, first), min(smallest, abs(first)), count + (first < np.inf)
    top = low
    for c in lowest.ravel():
        top = max(top, c) if c <= low + abs(low) / 2 else top
    offset = not whole and 0 < top - low < 2.0**-20 * abs(low)

    # The power of two just under the median of the rows' lowest costs.
    exponent = -1074 if count else 0
    for step in range(11 if count else -1, -1, -1):
        bound, under = math.ldexp(1.0, exponent + (1 << step)), 0
        for first in lowest[:, 0]:
            under += abs(first) < bound
        exponent += 1 << step if 2 * under < count else 0
    working = low + 2.0**-8 * abs(low) if offset else math.ldexp(_headroom(p.n), exponent)
    if p.limit <= (working if offset else 4 * working) and p.limit < p.ceiling:
        return p.limit, offset, smallest
    typed = np.full(1, p.limit)
    typed[0] = min(working, 1e18 if whole else 1e300)
    return typed[0], offset, smallest


@jit(**LINKED, _nrt=False)
def _cheapest_path(p: Matrix, s: Search) -> int:
    """Dijkstra's search from all free rows. Returns the free column that it reaches, or -1."""
    for j in range(p.m):
        if s.first_row[j] == _FREE or s.col_of[s.first_row[j]] != _FREE:
            # Ties go to the rows next after the diagonal, so that few columns share one.
            low, i = p.endless, j % p.n
            for _ in range(p.n):
                if (
                    s.col_of[i] == _FREE
                    and _cost(p, i, j) <= low
                    and (low == p.endless or _cost(p, i, j) < low)
                ):
                    low, s.first_row[j] = _cost(p, i, j), i
                i = i + 1 if i + 1 < p.n else 0
        c = _cost(p, s.first_row[j], j)
        s.distance[j] = min(c - s.v[j], p.ceiling) if c < p.limit else p.endless
        s.via[j], s.scanned[j] = s.first_row[j], False
    while True:
        near, length = -1, p.endless
        for j in range(p.m):
            wins_tie = near >= 0 and s.distance[j] == length and s.row_of[j] == _FREE != s.row_of[near]
            if not s.scanned[j] and (s.distance[j] < length or wins_tie):
                near, length = j, s.distance[j]
        if near < 0 or s.row_of[near] == _FREE:
            return near
        i, s.scanned[near] = s.row_of[near], True
        own = _cost(p, i, near)
        for j in range(p.m):
            c = _cost(p, i, j)
            if c < p.limit and not s.scanned[j]:
                offer = min((c - own) + (s.v[near] - s.v[j]) + length, p.ceiling)
                if offer < s.distance[j]:
                    s.distance[j], s.via[j] = offer, i


@jit(**LINKED, _nrt=True)
def extend(
    p: Matrix,
    flipped: bool,
    working: Any,
    afresh: bool,
    arrays: tuple[Array, Array, Array, Array],
    terms: Array,
) -> bool:
    """Extend an answer from the working limit to the caller's. Each row's matched cost goes into `terms`.

    `arrays` are the assignment, the shorter and the longer side's duals, and the counts. With `afresh` all
    pairs are added here. Returns False if an integer path is too long for int64.
    """
    assignment, short_duals, long_duals, counts = arrays
    col_of, row_of, v = np.full(p.n, _FREE), np.full(p.m, _FREE), np.zeros(p.m, terms.dtype)
    count = 0
    for r in range(0 if afresh else p.m if flipped else p.n):
        if assignment[r] >= 0:
            i, j = (np.int64(assignment[r]), r) if flipped else (r, np.int64(assignment[r]))
            col_of[i], row_of[j], v[j], count = j, i, p.sign * long_duals[j], count + 1

    s = Search(
        col_of, row_of, v, np.full(p.m, _FREE), np.empty_like(v), np.full(p.m, 0), np.zeros(p.m, np.bool_)
    )
    for _ in range(count, p.n):
        j = _cheapest_path(p, s)
        if j >= 0 and s.distance[j] == p.limit == p.ceiling:
            return False
        if j < 0 or s.distance[j] >= p.limit:
            break
        working = s.distance[j]
        for k in range(p.m):
            if s.scanned[k]:
                v[k] -= max(working - s.distance[k], 0)
                counts[0] += 1
        while j != _FREE:
            i = s.via[j]
            row_of[j], col_of[i], j = i, j, col_of[i]
        counts[1] += 1

    assignment.fill(-1)
    for array in (short_duals, long_duals, terms):
        array.fill(0)
    for i, j in enumerate(col_of):
        if j != _FREE:
            assignment[j if flipped else i], terms[i] = i if flipped else j, p.sign * _cost(p, i, j)
            long_duals[j], short_duals[i] = p.sign * v[j], p.sign * min(_cost(p, i, j) - working - v[j], 0)
    return True
