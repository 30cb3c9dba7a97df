"""Murty's partition on the graph of small slacks. cuda/search.cu does the same on the GPU.

The rows that can change at all are put in places, by falling cost of their cheapest change, so that the
likely changes have the fewest rows left to search (after Miller, Stone and Cox, 1997). An entry of the list
has a child for each place from its own on. That child keeps the rows before the place, and gives the row at
the place a column that it has not had under those rows. Its cheapest assignment differs from the entry by
one cycle, which Dijkstra's method finds under the entry's potentials. A search stops once it passes the
k-th cheapest assignment that is known.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from verikernels._runtime.backends import Array
from verikernels.lap.k_best.cpu.graph import Graph, Problem, hot

FIXED = -1
"""The place of a row that no assignment within reach changes. The hub's place is `len(place_of)`."""


class Entries(NamedTuple):
    """The assignments that have been listed, in the order in which they were found."""

    edge: Array
    """(entry, place): the edge that the row has."""
    potential: Array
    """(entry, place). The hub's is always 0."""
    parent: Array
    place: Array
    """The first place at which it differs from its parent."""


class Search(NamedTuple):
    """The places, the entry that is loaded, and what one search needs."""

    row_at: Array
    place_of: Array
    cheapest_change: Array
    """By row."""
    owner: Array
    """By column: a place."""
    price: Array
    """By column: the slack that its owner pays, plus the owner's potential."""
    is_barred: Array
    """By column. It is false between searches."""
    closing: Array
    """By place: the least that the last edge of its child's cycle can cost."""
    distance: Array
    """By place. It is infinite between searches."""
    seen: Array
    """The places that were reached, with the settled ones first."""
    came_by: Array
    came_from: Array


class Candidates(NamedTuple):
    """The k cheapest assignments that are known, each in a slot, with two tournament trees over the slots."""

    parent: Array
    place: Array
    keys: Array
    """(tree, 2k). Node 1 is the root, and slot s is node k + s."""
    winners: Array


CHEAPEST, DEAREST = 0, 1
"""The trees. Both hold only the slots that are not listed yet, and the second has negated keys."""


@hot
def _set_key(c: Candidates, tree: int, slot: int, key: float) -> None:
    node = len(c.parent) + slot
    while True:
        c.keys[tree, node], c.winners[tree, node] = key, slot
        if node == 1:
            return
        if c.keys[tree, node ^ 1] < key:
            key, slot = c.keys[tree, node ^ 1], int64(c.winners[tree, node ^ 1])
        node >>= 1


@hot
def _empty(c: Candidates, reach: float) -> None:
    k = len(c.parent)
    for node in range(2 * k - 1, 0, -1):
        c.keys[CHEAPEST, node], c.keys[DEAREST, node] = np.inf, -reach
        c.winners[CHEAPEST, node] = c.winners[DEAREST, node] = (
            node - k if node >= k else c.winners[DEAREST, 2 * node]
        )


@hot
def _set_bars(g: Graph, s: Search, listed: Entries, entry: int, place: int, value: bool) -> None:
    """Mark the columns that the row at this place has had in ancestors with the same rows before it."""
    while entry > 0 and listed.place[entry] == place:
        entry = int64(listed.parent[entry])
        s.is_barred[g.column[listed.edge[entry, place]]] = value


@hot
def _shortest_cycle(
    g: Graph, s: Search, listed: Entries, entry: int, start: int, lowest: int, limit: float, closing: float
) -> tuple[float, int]:
    """Find the cheapest change of the row at `start` that moves no place under `lowest`, if under `limit`.

    The entry must be loaded, and the cycle's last edge must cost at least `closing`. Returns the cost, or
    `limit`, and how many places `_forget` has to reset.
    """
    hub, x, base, n_seen, n_settled = len(s.place_of), start, 0.0, int64(0), int64(0)
    _set_bars(g, s, listed, entry, start, True)
    while True:
        # The limit stays as it is for all edges of one node, because the GPU follows them at once.
        offset, closed = base + (listed.potential[entry, x] if x != hub else 0.0), limit
        node = np.uint32(s.row_at[x])
        for edge in range(np.uint32(g.first[node]), np.uint32(g.last[node])):
            j = np.uint32(g.column[edge])
            y, offer = int64(s.owner[j]), max(offset + g.slack[edge] - s.price[j], base)
            if offer >= limit or y < lowest or y == x or offer >= s.distance[y]:
                continue
            if x == start and s.is_barred[j]:
                continue
            s.came_by[y], s.came_from[y] = edge, x
            if y == start:
                closed = offer
                continue
            if offer + closing >= limit:
                continue
            if s.distance[y] == np.inf:
                s.seen[n_seen], n_seen = y, n_seen + 1
            s.distance[y] = offer
        nearest, limit, least = int64(-1), closed, closed - closing
        for at in range(n_settled, n_seen):
            if s.distance[np.uint32(s.seen[at])] < least:
                nearest, least = at, s.distance[np.uint32(s.seen[at])]
                if least == base:
                    break
        if nearest < 0:
            _set_bars(g, s, listed, entry, start, False)
            return limit, n_seen
        x, base = int64(s.seen[nearest]), least
        s.seen[nearest], s.seen[n_settled] = s.seen[n_settled], x
        n_settled += 1


@hot
def _forget(s: Search, n_seen: int) -> None:
    for at in range(n_seen):
        s.distance[np.uint32(s.seen[at])] = np.inf


@hot
def _load(g: Graph, s: Search, listed: Entries, old: int, new: int, n_places: int) -> None:
    """Hand the columns of one entry back to the hub, and give out those of another."""
    for place in range(n_places):
        j = np.uint32(g.column[np.uint32(listed.edge[old, place])])
        s.owner[j], s.price[j] = len(s.place_of), g.hub_slack[j]
    for place in range(n_places):
        edge = np.uint32(listed.edge[new, place])
        j = np.uint32(g.column[edge])
        s.owner[j], s.price[j] = place, g.slack[edge] + listed.potential[new, place]


@hot
def _find_closing(g: Graph, s: Search, listed: Entries, entry: int, n_places: int) -> None:
    """For each child of the loaded entry, find the cheapest edge to its column from a later place."""
    hub, lowest = len(s.place_of), listed.place[entry]
    for place in range(lowest, n_places):
        s.closing[place] = np.inf
    for place in range(lowest + 1, n_places + 1):
        x, potential = (place, listed.potential[entry, place]) if place < n_places else (hub, 0.0)
        node = np.uint32(s.row_at[x])
        for edge in range(np.uint32(g.first[node]), np.uint32(g.last[node])):
            j = np.uint32(g.column[edge])
            if lowest <= s.owner[j] < x:
                y = np.uint32(s.owner[j])
                s.closing[y] = min(s.closing[y], max(potential + g.slack[edge] - s.price[j], 0.0))


@hot
def _choose_places(p: Problem, g: Graph, s: Search, listed: Entries, reach: float) -> int:
    """Put the rows that can change in their places, and load the best assignment. Returns their number."""
    hub, n_places = len(s.place_of), int64(0)
    for j in range(p.cols + p.rows):
        s.owner[j], s.price[j] = hub, g.hub_slack[j]
    for i in range(p.rows):
        s.row_at[i], listed.potential[0, i] = i, 0.0
        s.owner[g.column[g.first[i]]], s.price[g.column[g.first[i]]] = i, 0.0
    s.row_at[hub] = p.rows
    for i in range(p.rows):
        s.cheapest_change[i], n_seen = _shortest_cycle(g, s, listed, int64(0), i, int64(0), reach, 0.0)
        _forget(s, n_seen)
    for i in range(p.rows):
        own, place = s.cheapest_change[i], int64(FIXED)
        if own < reach:
            place = 0
            for other in range(p.rows):
                change = s.cheapest_change[other]
                place += (change < reach) & ((change > own) | ((change == own) & (other < i)))
            s.row_at[place], listed.edge[0, place], n_places = i, g.first[i], n_places + 1
        s.place_of[i] = s.owner[g.column[g.first[i]]] = place
    return n_places


@hot
def _trim_hub(g: Graph, s: Search, n_places: int, is_wanted: Array) -> None:
    """Keep only the hub's edges to the columns that a row with a place can have."""
    hub = s.row_at[len(s.place_of)]
    for edge in range(g.first[hub], g.last[hub]):
        is_wanted[g.column[edge]] = False
    for place in range(n_places):
        for edge in range(g.first[s.row_at[place]], g.last[s.row_at[place]]):
            is_wanted[g.column[edge]] = True
    kept = g.first[hub]
    for edge in range(g.first[hub], g.last[hub]):
        if is_wanted[g.column[edge]] and s.owner[g.column[edge]] != FIXED:
            g.column[kept], g.slack[kept] = g.column[edge], g.slack[edge]
            kept += 1
    g.last[hub] = kept


@hot
def _offer_children(
    g: Graph, s: Search, listed: Entries, c: Candidates, entry: int, excess: float, n_places: int
) -> None:
    """Solve the loaded entry's children. Each takes the slot of the dearest candidate, if it is cheaper."""
    # The bound stays as it is for all of them, because the GPU searches them at once.
    bound = -c.keys[DEAREST, 1]
    room = bound - excess
    _find_closing(g, s, listed, entry, n_places)
    for place in range(listed.place[entry], n_places):
        if s.cheapest_change[s.row_at[place]] >= bound or s.closing[place] >= room:
            continue
        length, n_seen = _shortest_cycle(g, s, listed, entry, place, place, room, s.closing[place])
        _forget(s, n_seen)
        if length < room and excess + length < -c.keys[DEAREST, 1]:
            slot = int64(c.winners[DEAREST, 1])
            c.parent[slot], c.place[slot] = entry, place
            _set_key(c, int64(CHEAPEST), slot, excess + length)
            _set_key(c, int64(DEAREST), slot, -(excess + length))


@hot
def _list_child(g: Graph, s: Search, listed: Entries, entry: int, n_places: int) -> None:
    """Search again from the entry's parent, which is loaded, to fill in its edges and potentials."""
    hub, parent, start = len(s.place_of), int64(listed.parent[entry]), int64(listed.place[entry])
    length, n_seen = _shortest_cycle(g, s, listed, parent, start, start, np.inf, 0.0)
    level = min(s.distance[hub], length)
    for place in range(n_places):
        rise = 0.0 if place == start else min(s.distance[place], length)
        listed.edge[entry, place] = listed.edge[parent, place]
        listed.potential[entry, place] = listed.potential[parent, place] + (rise - level)
    _forget(s, n_seen)
    place = start
    while True:
        edge, place = s.came_by[place], int64(s.came_from[place])
        if place != hub:
            listed.edge[entry, place] = edge
        if place == start:
            return


@hot
def rank(
    p: Problem, g: Graph, s: Search, listed: Entries, c: Candidates, is_wanted: Array, reach: float
) -> int:
    """List the k cheapest assignments that cost under `reach` more than the best. Returns their number."""
    n_places = _choose_places(p, g, s, listed, reach)
    _trim_hub(g, s, n_places, is_wanted)
    _empty(c, reach)
    _set_key(c, int64(DEAREST), int64(0), np.inf)
    entry, excess = int64(0), 0.0
    listed.place[0] = 0
    while entry + 1 < len(c.parent):
        if excess < -c.keys[DEAREST, 1]:
            _offer_children(g, s, listed, c, entry, excess, n_places)
        excess, slot = c.keys[CHEAPEST, 1], int64(c.winners[CHEAPEST, 1])
        if excess == np.inf:
            break
        _set_key(c, int64(CHEAPEST), slot, np.inf)
        _set_key(c, int64(DEAREST), slot, np.inf)
        parent, entry = int64(c.parent[slot]), entry + 1
        listed.parent[entry], listed.place[entry] = parent, c.place[slot]
        _load(g, s, listed, entry - 1, parent, n_places)
        _list_child(g, s, listed, entry, n_places)
        _load(g, s, listed, parent, entry, n_places)
    return entry + 1
