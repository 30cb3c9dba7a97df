"""The exact steps: repairing duals, and shortest augmenting paths by Dijkstra's method."""

from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, ROLLED, jit
from verikernels._runtime.simd import prefetch
from verikernels.lap.sparse.sides import FREE, Side

UNSEEN, CLOSED = -1, -2
"""States of a column. Any other is its place in the heap."""
OVERFLOW = -1


class Search(NamedTuple):
    """Each array has an entry for each column."""

    distance: Array
    via: Array
    """The row before the column on its path."""
    state: Array
    heap: Array
    closed: Array
    """The columns whose distance is final, in order. Those at the end are still to be scanned."""


@jit(**ROLLED)
def tighten(
    own: Side, other_dual: Array, other_mate: Array, endless: Any, slack: float, releases: bool
) -> None:
    for i in range(len(own.mate)):
        mate, best, matched = own.mate[i], own.leave[i], endless
        for at in range(np.uint64(own.start[i]), np.uint64(own.start[i + 1])):
            value = own.cost[at] - other_dual[np.uint32(own.partner[at])]
            best, matched = min(best, value), value if own.partner[at] == mate else matched
        if mate != FREE and releases and matched > best:
            rounding = 2 * slack * (abs(matched) + abs(other_dual[mate]))
            if matched - best > rounding or matched > own.leave[i]:
                own.mate[i] = other_mate[mate] = FREE
        own.dual[i] = best if own.mate[i] == FREE else matched


@jit(**ROLLED)
def settle(
    rows: Side, v: Array, row_of: Array, slack: float, queue: Array, is_queued: Array, most: int
) -> int:
    """Lower each column's dual that a matched row's violates, and raise its own row's (Bellman and Ford).

    Stops after `most` scans of a row, and returns their number.
    """
    n, head, length, scans = len(rows.mate), 0, 0, 0
    for i in range(n):
        is_queued[i] = rows.mate[i] != FREE
        queue[length], length = i, length + is_queued[i]
    while length and scans < most:
        i = queue[head]
        head, length, scans, is_queued[i] = head + 1 if head + 1 < n else 0, length - 1, scans + 1, False
        u = rows.dual[i]
        for at in range(np.uint64(rows.start[i]), np.uint64(rows.start[i + 1])):
            j = np.uint32(rows.partner[at])
            excess = v[j] - (rows.cost[at] - u)
            if excess > 0 and excess > slack * (abs(u) + abs(v[j])) and row_of[j] != i:
                v[j] -= excess
                holder = row_of[j]
                if holder != FREE:
                    rows.dual[holder] += excess
                    if not is_queued[holder]:
                        queue[(head + length) % n], length, is_queued[holder] = holder, length + 1, True
    return scans


@jit(**INLINED, _nrt=False)
def _sift_up(s: Search, place: int, j: int) -> None:
    while place and s.distance[s.heap[(place - 1) >> 1]] > s.distance[j]:
        parent = s.heap[(place - 1) >> 1]
        s.heap[place], s.state[parent], place = parent, place, (place - 1) >> 1
    s.heap[place], s.state[j] = j, place


@jit(**LINKED, _nrt=False)
def _remove(s: Search, place: int, size: int) -> None:
    """Take an entry out of the heap, which then has `size` entries."""
    if place < size:
        while 2 * place + 1 < size:
            child = 2 * place + 1
            child += child + 1 < size and s.distance[s.heap[child + 1]] < s.distance[s.heap[child]]
            s.heap[place], s.state[s.heap[child]], place = s.heap[child], place, child
        _sift_up(s, place, s.heap[size])


@jit(**LINKED, _nrt=False)
def _nearest_exit(
    rows: Side, v: Array, row_of: Array, s: Search, i: int, endless: Any, beyond: Any
) -> tuple[Any, int, int, int]:
    """Search from row i for a free column, or a row that may stay unmatched, nearer than `beyond`.

    Returns the distance, the last row or FREE for none, its new column or FREE, and how many were closed.
    """
    reach, bound, last_row, last_col = beyond - beyond, beyond, FREE, FREE
    size = n_closed = n_scanned = 0
    while True:
        u = rows.dual[i]
        if rows.leave[i] != endless and reach + max(rows.leave[i] - u, 0) < bound:
            bound, last_row, last_col = reach + max(rows.leave[i] - u, 0), i, FREE
        for at in range(np.uint64(rows.start[i]), np.uint64(rows.start[i + 1])):
            j = int(np.int64(np.uint32(rows.partner[at])))
            offer = reach + max(rows.cost[at] - u - v[j], 0)
            if offer >= bound:
                continue
            state = s.state[j]
            if state == CLOSED or (state >= 0 and offer >= s.distance[j]):
                continue
            if row_of[j] == FREE:
                bound, last_row, last_col = offer, i, j
                continue
            s.distance[j], s.via[j] = offer, i
            if offer > reach:
                _sift_up(s, size if state == UNSEEN else state, j)
                size += state == UNSEEN
                continue
            # Ties are taken breadth first, without the heap.
            if state >= 0:
                size -= 1
                _remove(s, state, size)
            s.state[j], s.closed[n_closed], n_closed = CLOSED, j, n_closed + 1
            prefetch(rows.start, row_of[j])
        if n_scanned == n_closed and size and s.distance[s.heap[0]] < bound:
            j, size = s.heap[0], size - 1
            _remove(s, 0, size)
            s.state[j], s.closed[n_closed], n_closed, reach = CLOSED, j, n_closed + 1, s.distance[j]
        if n_scanned == n_closed or reach >= bound:
            break
        i, n_scanned = row_of[s.closed[n_scanned]], n_scanned + 1
        if n_scanned + 2 < n_closed:
            soon = rows.start[row_of[s.closed[n_scanned + 2]]]
            prefetch(rows.partner, soon)
            prefetch(rows.partner, soon + 16)
            for line in range(3):
                prefetch(rows.cost, soon + 8 * line)
    for place in range(size):
        s.state[s.heap[place]] = UNSEEN
    return bound, last_row, last_col, n_closed


@jit(**ROLLED)
def augment(
    rows: Side,
    v: Array,
    row_of: Array,
    s: Search,
    first: int,
    endless: Any,
    largest: Any,
    most: int,
    stops_at_failure: bool,
) -> tuple[int, int, int]:
    """Give each waiting row from `first` on its shortest path, until `most` rows have been scanned.

    A row without one goes on waiting, and the columns that it reached stay closed. With `stops_at_failure`,
    no further row is then tried. Returns the next row or `OVERFLOW`, and the numbers of scans and of paths.
    """
    scans = paths = 0
    for root in range(first, len(rows.mate)):
        if scans >= most:
            return root, scans, paths
        if rows.mate[root] != FREE or rows.dual[root] >= rows.leave[root]:
            continue
        length, i, j, n_closed = _nearest_exit(rows, v, row_of, s, root, endless, largest)
        scans += n_closed + 1
        if i == FREE and stops_at_failure:
            break
        if i == FREE:
            continue
        rows.dual[root] += length
        peak = rows.dual[root]
        for place in range(n_closed):
            col = s.closed[place]
            s.state[col], rise = UNSEEN, length - s.distance[col]
            rows.dual[row_of[col]] += rise
            v[col] -= rise
            peak = max(peak, rows.dual[row_of[col]], -v[col])
        if peak > largest:
            return OVERFLOW, scans, paths
        if j == FREE:
            rows.dual[i] = rows.leave[i]
        while True:
            if j != FREE:
                row_of[j] = i
            rows.mate[i], j = j, rows.mate[i]
            if j == FREE:
                break
            i = s.via[j]
        paths += 1
    return len(rows.mate), scans, paths


@jit(**ROLLED)
def regroup(nodes: Array, partners: Array, costs: Array, start: Array, partner: Array, cost: Array) -> None:
    """Sort by counting. `start` comes as zeros, with two more entries than there are nodes."""
    for node in nodes:
        start[np.uint32(node + 2)] += 1
    for node in range(2, len(start)):
        start[node] += start[node - 1]
    for at in range(len(nodes)):
        place = np.uint64(start[np.uint32(nodes[at] + 1)])
        partner[place], cost[place] = partners[at], costs[at]
        start[np.uint32(nodes[at] + 1)] += 1
