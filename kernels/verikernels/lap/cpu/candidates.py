"""Matching among each row's cheapest columns, on the CPU, and screening that against the full matrix.

With unstructured costs nearly every optimal pair is among its row's first few, so a search needs only
those. Screening frees any row that a column outside its list now beats, and lists its columns again.
"""

from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.simd import WIDTH, bits, clear, load, prefetch, span, splat, trailing_zeros
from verikernels.lap.cpu.dense import flip_path
from verikernels.lap.cpu.state import FREE, HOT, State, capped, capped_lanes, turn_all

_FEWEST_ROWS = 192
_CANDIDATES = 10
_PASSES = 3
_MOST_DISPERSION = 1.3


class Candidates(NamedTuple):
    cols: Array
    """(row, candidate)"""
    costs: Array
    floor: Array
    """(row,): a lower bound on the reduced cost of the unlisted columns. Those costs only ever rise."""


class Heap(NamedTuple):
    keys: Array
    cols: Array


@jit(**HOT)
def _list_row(s: State, i: int, cols: Array, reduced: Array, ceiling: Any) -> bool:
    """List a row's cheapest columns below `ceiling`, in order. Returns whether they fill the list.

    Ties go to the columns just after the diagonal, so that different rows list different columns.
    """
    m, last = len(s.v), len(cols) - 1
    row, v, worst = span(s.costs, i * s.stride, len(s.v)), s.v, ceiling
    for k in range(last + 1):
        cols[k], reduced[k] = i, worst
    for low, high in ((i, m), (0, i)):
        for start in range(low, high, 32):
            hits, stop = 0, min(start + 32, high)
            if stop - start == 32:
                for j in range(start, start + 32, WIDTH):
                    prefetch(row, j + m)
                    hits |= bits(capped_lanes(s, load(row, j)) - load(v, j) < splat(worst)) << (j - start)
            else:
                hits = (1 << (stop - start)) - 1
            while hits:
                j = start + trailing_zeros(hits)
                hits &= hits - 1
                r, k = capped(s, row[j]) - v[j], last
                if r < worst:
                    while k and reduced[k - 1] > r:
                        cols[k], reduced[k] = cols[k - 1], reduced[k - 1]
                        k -= 1
                    cols[k], reduced[k] = j, r
                    worst = reduced[last]
    return worst < ceiling


@jit(**HOT)
def screen(s: State, lists: Candidates, whole: bool) -> int:
    """Free the rows whose column is not their cheapest. Returns how many rows are free."""
    # Sorting is most of a row's time, so a matched row first tries only the columns within twice the width
    # of the lists before it. That changes no list.
    col_of, n_free, width = s.came_from, 0, 0.0
    for i in range(len(s.u)):
        col_of[i] = -1
    for j in range(len(s.v)):
        if s.row_of[j] >= 0:
            col_of[s.row_of[j]] = j
    for i in range(len(s.u)):
        j, row = col_of[i], span(s.costs, i * s.stride, len(s.v))
        cols, costs = lists.cols[i], lists.costs[i]
        if j >= 0 and s.u[i] <= lists.floor[i]:
            continue
        own = capped(s, row[j]) - s.v[j] if j >= 0 else s.endless
        guessing = width > 0 and own != s.endless
        # The guess is stored in the array to convert it to the work type.
        costs[0] = own + 2 * width + whole if guessing else 0
        if not (guessing and _list_row(s, i, cols, costs, costs[0])):
            _list_row(s, i, cols, costs, s.endless)
        cheapest, lists.floor[i] = costs[0], costs[-1]
        if costs[-1] != s.endless:
            width += (costs[-1] - cheapest - width) / 8
        for k in range(len(cols)):
            costs[k] = capped(s, row[cols[k]])
        if j >= 0:
            s.u[i] = own
            # Rounding in the duals must not free a row.
            slack = 0.0 if whole else 2.0**-49 * (abs(capped(s, row[j])) + abs(s.v[j]))
            if s.u[i] == s.endless or s.u[i] - cheapest > slack:
                s.u[i], s.row_of[j] = s.endless, FREE
        n_free += s.u[i] == s.endless
    return n_free


@jit(**HOT)
def _push(heap: Heap, size: int, key: Any, col: int) -> None:
    at = np.uint64(size + 1)
    while at > 1 and heap.keys[at >> np.uint64(1)] > key:
        parent = at >> np.uint64(1)
        heap.keys[at], heap.cols[at], at = heap.keys[parent], heap.cols[parent], parent
    heap.keys[at], heap.cols[at] = key, col


@jit(**HOT)
def _pop(heap: Heap, size: int) -> None:
    """Remove entry 1 of 1 ... size: the hole sinks to a leaf, and the last entry rises from there."""
    at = 1
    while 2 * at + 1 < size:
        child = 2 * at + (heap.keys[np.uint64(2 * at + 1)] < heap.keys[np.uint64(2 * at)])
        heap.keys[np.uint64(at)], heap.cols[np.uint64(at)] = (
            heap.keys[np.uint64(child)],
            heap.cols[np.uint64(child)],
        )
        at = child
    if 2 * at < size:
        heap.keys[at], heap.cols[at], at = heap.keys[2 * at], heap.cols[2 * at], 2 * at
    _push(heap, at - 1, heap.keys[size], heap.cols[size])


@jit(**HOT)
def _augment(s: State, lists: Candidates, heap: Heap, root: int, seat: int) -> bool:
    """Run Dijkstra's search among the candidates. `distance` is all `endless` before and after.

    Any row may also take `seat` at the limit, unless that is -1. It is a free column of dual 0.
    """
    i, previous, base, size, steps = root, -1, s.v[0] - s.v[0], np.int64(0), np.int64(0)
    best, sink = s.endless, np.int64(-1)
    while True:
        if seat >= 0 and s.limit + base < best:
            best, sink, s.came_from[seat] = s.limit + base, np.int64(seat), previous
        for k in range(lists.cols.shape[1]):
            j = np.uint64(lists.cols[i, k])
            offer = lists.costs[i, k] - s.v[j] + base
            if (offer < best) & (offer < s.distance[j]):
                s.came_from[j] = previous
                if s.row_of[j] < 0:
                    best, sink = offer, np.int64(j)
                else:
                    s.distance[j] = offer
                    _push(heap, size, offer, np.int64(j))
                    size += 1
        while size and s.distance[heap.cols[1]] != heap.keys[1]:
            _pop(heap, size)
            size -= 1
        if not size or heap.keys[1] >= best:
            break
        previous, length = heap.cols[1], heap.keys[1]
        _pop(heap, size)
        s.reached[steps], s.reached_at[steps], s.distance[previous] = previous, length, -s.endless
        size, steps, i = size - 1, steps + 1, s.row_of[previous]
        base = length - s.u[i]
    for k in range(size):
        s.distance[heap.cols[k + 1]] = s.endless
    for k in range(steps):
        s.distance[s.reached[k]] = s.endless
    s.counts[0] += steps + 1
    if sink >= 0:
        flip_path(s, root, sink, steps, best, base - base)
        s.counts[1] += 1
    return bool(sink >= 0)


@jit(**HOT)
def _match(s: State, lists: Candidates, heap: Heap) -> None:
    """Match what the candidates allow, and give up once it is clear that they do not suit the problem."""
    n, failures, steps_before = len(s.u), 0, s.counts[0]
    for j in range(len(s.v)):
        s.distance[j] = s.endless
    seat = len(s.v) - 1 if s.limit != s.endless else -1
    for i in range(n):
        if s.u[i] == s.endless:
            while seat >= 0 and (s.row_of[seat] >= 0 or s.v[seat] != 0):
                seat -= 1
            failures += not _augment(s, lists, heap, i, seat)
            if failures > 8 + n // 64 or s.counts[0] - steps_before > 60 * n:
                return


@jit(**HOT)
def _are_crowded(s: State, lists: Candidates) -> bool:
    """Whether some columns are listed far more often than others. Such costs have their optimum elsewhere.

    Under unstructured costs the counts are Poisson's, whose variance equals their mean.
    """
    counts, listed, squares = span(s.came_from, 0, len(s.v)), 0.0, 0.0
    clear(counts)
    for i in range(len(s.u)):
        for k in range(lists.cols.shape[1]):
            counts[lists.cols[i, k]] += lists.costs[i, k] < s.limit
    for count in counts:
        listed, squares = listed + count, squares + count * count
    return squares - listed * listed / len(counts) > _MOST_DISPERSION * listed


@jit(**LINKED, _nrt=True)
def improve(s: State, whole: bool, warm: bool) -> None:
    """Screen the matching and extend it among the candidates. Undo that if too many rows stay free."""
    n, dtype = len(s.u), s.v.dtype
    turn_all(s)
    shape = (n, _CANDIDATES if n >= _FEWEST_ROWS else 1)
    lists = Candidates(np.empty(shape, np.int32), np.empty(shape, dtype), np.full(n, -s.endless, dtype))
    at_first = n_free = screen(s, lists, whole)
    if n < _FEWEST_ROWS or (not warm and _are_crowded(s, lists)):
        return
    heap = Heap(np.empty(n * _CANDIDATES + 2, dtype), np.empty(n * _CANDIDATES + 2, np.int64))
    u, v, row_of = s.u.copy(), s.v.copy(), s.row_of.copy()
    for _ in range(_PASSES):
        if n_free:
            _match(s, lists, heap)
            n_free = 0
            for i in range(n):
                n_free += s.u[i] == s.endless
            n_free = screen(s, lists, whole) if 4 * n_free <= at_first else n_free
        if 4 * n_free > at_first:
            for j in range(len(v)):
                s.v[j], s.row_of[j] = v[j], row_of[j]
            for i in range(n):
                s.u[i] = u[i]
            return
