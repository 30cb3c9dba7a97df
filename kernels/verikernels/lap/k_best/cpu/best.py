"""The best assignment and its duals, by shortest paths. cuda/best.cu does the same on the GPU.

The duals keep u + v <= c, u <= row_miss and v <= col_miss. A search from an unmatched row raises the duals of
the rows that it reaches. It ends at a free column, or at a row whose dual has met its cost for staying
unmatched. After the rows, the free columns search in the same way.

The ranking needs duals that are tight under the caller's own unmatched costs, however far those are, and
the solver of single assignments gives those of nearer ones. Here no such cost is subtracted from a pair's.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from verikernels._runtime.backends import Array
from verikernels._runtime.simd import WIDTH, bits, least, load, splat, store, trailing_zeros, where
from verikernels.lap.k_best.cpu.graph import Problem, hot


class Side(NamedTuple):
    """The rows, or the columns."""

    size: int
    dual: Array
    miss: Array
    partner: Array


class Paths(NamedTuple):
    """By index on the other side. Each array has WIDTH spare entries."""

    distance: Array
    """-inf once settled."""
    came_from: Array
    settled: Array
    settled_at: Array
    line: Array
    """A copy of one column's costs."""


@hot
def _scan(line: Array, other: Side, w: Paths, x: int, base: float) -> tuple[float, int]:
    """Relax the other side through x. Returns its nearest open index: of equals, the first free one."""
    in_vectors, far, lows = other.size - other.size % WIDTH, splat(np.inf), splat(np.inf)
    for y in range(0, in_vectors, WIDTH):
        offers, known = load(line, y) - load(other.dual, y) + splat(base), load(w.distance, y)
        store(w.came_from, y, where(offers < known, splat(x), load(w.came_from, y)))
        known = where(offers < known, offers, known)
        store(w.distance, y, known)
        known = where(known == splat(-np.inf), far, known)
        lows = where(known < lows, known, lows)
    low, first = least(lows), -1
    for y in range(in_vectors, other.size):
        if line[y] - other.dual[y] + base < w.distance[y]:
            w.distance[y], w.came_from[y] = line[y] - other.dual[y] + base, x
        low = min(low, np.inf if w.distance[y] == -np.inf else w.distance[y])
    for start in range(0, other.size, WIDTH):
        hits = bits(load(w.distance, start) == splat(low))
        while hits:
            y, hits = start + trailing_zeros(hits), hits & (hits - 1)
            if other.partner[y] < 0:
                return low, y
            first = y if first < 0 else first
    return low, first


@hot
def _search(p: Problem, own: Side, other: Side, is_rows: bool, w: Paths, root: int) -> bool:
    """Match the root, or leave one of its side unmatched. If neither can be done, mark the cause."""
    for y in range(other.size + WIDTH):
        w.distance[y] = np.inf if y < other.size else -np.inf
    x, base, count, dropped, length = root, 0.0, 0, root, own.miss[root]
    while True:
        if not is_rows:
            for y in range(other.size):
                w.line[y] = p.costs[y, x]
        low, y = _scan(p.costs[x] if is_rows else w.line, other, w, x, base)
        if length <= low:
            break
        if other.partner[y] < 0:
            dropped, length = -1, low
            break
        w.settled[count], w.settled_at[count], w.distance[y], count = y, low, -np.inf, count + 1
        x = int64(other.partner[y])
        base = low - own.dual[x]
        if base + own.miss[x] < length:
            dropped, length = x, base + own.miss[x]

    if length == np.inf:
        for x in range(own.size):
            own.dual[x] = x == root
        for y in range(other.size):
            other.dual[y] = 0
        for y in w.settled[:count]:
            other.dual[y], own.dual[other.partner[y]] = -1, 1
        return False
    for at in range(count):
        rise = max(length - w.settled_at[at], 0.0)
        other.dual[w.settled[at]] -= rise
        own.dual[other.partner[w.settled[at]]] += rise
    own.dual[root] = length
    if dropped >= 0:
        y, own.partner[dropped], own.dual[dropped] = int64(own.partner[dropped]), -1, own.miss[dropped]
    while y >= 0:
        x = w.came_from[y]
        other.partner[y], own.partner[x], y = x, y, int64(own.partner[x])
    return True


@hot
def find_best(p: Problem, row_of: Array, w: Paths) -> bool:
    """Fill in the problem's `best`, `u` and `v`. Returns whether there is any assignment."""
    rows, cols = Side(p.rows, p.u, p.row_miss, p.best), Side(p.cols, p.v, p.col_miss, row_of)
    for i in range(p.rows):
        p.best[i] = -1
    for j in range(p.cols):
        row_of[j], p.v[j] = -1, min(p.col_miss[j], 0.0)
    for turn in range(p.rows + p.cols):
        is_rows = turn < p.rows
        own, other, x = (rows, cols, turn) if is_rows else (cols, rows, turn - p.rows)
        is_due = is_rows or (own.partner[x] < 0 and own.dual[x] < own.miss[x])
        if is_due and not _search(p, own, other, is_rows, w, x):
            return False
    for i in range(p.rows):
        if p.best[i] >= 0:
            p.u[i] = p.costs[i, p.best[i]] - p.v[p.best[i]]
    return True
