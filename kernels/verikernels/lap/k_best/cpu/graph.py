"""The graph of small slacks, which holds every assignment that is near the best one.

A pair's slack is c - u - v under the best assignment's duals. It is never negative, and an assignment costs
more than the best by the sum of its slacks. So those within a `reach` of the best use no larger slack
(Motro and Ghosh, 2019).

Row i has a private column, cols + i, which it takes to stay unmatched. One more node, the hub, owns all the
columns that no row has. An edge lets a row or the hub take a column.
"""

import math
from typing import NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.simd import WIDTH, bits, clear, load, splat, trailing_zeros
from verikernels._runtime.word_intrinsics import as_word
from verikernels.lap.k_best.limits import NOISE

N_OCTAVES = 2048
hot = jit(**LINKED, _nrt=False)


class Problem(NamedTuple):
    """One problem of a `Padded` batch, with its best assignment. The arrays may be longer than it needs."""

    rows: int
    cols: int
    costs: Array
    row_miss: Array
    col_miss: Array
    best: Array
    u: Array
    v: Array


class Graph(NamedTuple):
    """The edges of node x are first[x] up to last[x]. The hub is the node after the last row."""

    first: Array
    last: Array
    column: Array
    slack: Array
    hub_slack: Array
    """By column: what the hub pays for it."""


@hot
def _count(octaves: Array, slack: float, duals: float) -> None:
    if NOISE * duals < slack < np.inf:
        octaves[np.uint64(as_word(slack) >> 52)] += 1


@hot
def count_octaves(p: Problem, octaves: Array) -> None:
    """Count the positive slacks by their binary exponent."""
    clear(octaves)
    for i in range(p.rows):
        row, u = p.costs[i], p.u[i]
        for j in range(p.cols):
            _count(octaves, row[j] - u - p.v[j], abs(u) + abs(p.v[j]))
        _count(octaves, p.row_miss[i] - u, abs(u))
    for j in range(p.cols):
        _count(octaves, p.col_miss[j] - p.v[j], abs(p.v[j]))


@hot
def next_reach(octaves: Array, wanted: int) -> tuple[float, int]:
    """Return the least power of two with `wanted` positive slacks below it, or inf, and their number."""
    below = 0
    for exponent in range(N_OCTAVES):
        below += octaves[exponent]
        if below >= wanted:
            return math.ldexp(1.0, exponent - 1022), below
    return np.inf, below


@hot
def _add(g: Graph, edge: int, column: int, slack: float) -> int:
    g.column[np.uint64(edge)], g.slack[np.uint64(edge)] = column, max(slack, 0.0)
    return edge + 1


@hot
def build(p: Problem, g: Graph, reach: float) -> None:
    """List the edges with a slack under `reach`. A row's first edge is that of the best assignment."""
    edge, in_vectors = np.int64(0), p.cols - p.cols % WIDTH
    for j in range(p.cols):
        g.hub_slack[j] = max(p.col_miss[j] - p.v[j], 0.0)
    for i in range(p.rows):
        row, u, own = p.costs[i], p.u[i], p.best[i]
        g.first[i] = edge
        edge = _add(g, edge, own if own >= 0 else p.cols + i, 0.0)
        for start in range(0, in_vectors, WIDTH):
            hits = bits(load(row, start) - splat(u) - load(p.v, start) < splat(reach))
            while hits:
                j, hits = start + trailing_zeros(hits), hits & (hits - 1)
                if j != own:
                    edge = _add(g, edge, j, row[j] - u - p.v[j])
        for j in range(in_vectors, p.cols):
            if row[j] - u - p.v[j] < reach and j != own:
                edge = _add(g, edge, j, row[j] - u - p.v[j])
        may_miss = p.row_miss[i] - u < reach
        if may_miss and own >= 0:
            edge = _add(g, edge, p.cols + i, p.row_miss[i] - u)
        # A row with no other edge never gives up its private column.
        may_change = may_miss and edge > g.first[i] + 1
        g.last[i], g.hub_slack[p.cols + i] = edge, 0.0 if may_change else np.inf
    g.first[p.rows] = edge
    for j in range(p.cols + p.rows):
        if g.hub_slack[j] < reach:
            edge = _add(g, edge, j, g.hub_slack[j])
    g.last[p.rows] = edge
