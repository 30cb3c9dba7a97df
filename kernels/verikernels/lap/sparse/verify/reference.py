"""The reference for sparse problems: Kuhn's primal-dual method, made of SciPy's graph routines.

SciPy's own sparse solver takes minutes for 200,000 rows. Here each step finds the distances from all
unmatched nodes of one side, moves the duals by them, and matches as many of the tight pairs as it can.

A problem in which nodes may stay unmatched is joined to its mirror image. A node that is left out is then
matched to its own image, at twice the cost, and the optimum holds the problem's optimum twice.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_bipartite_matching

from verikernels._runtime.backends import Array
from verikernels.lap.sparse.problem import Problem

_PART_ROWS = 4000


class Lookup:
    """A problem's costs, with their given sign, for indexing by rows and columns. Others are infinite."""

    def __init__(self, problem: Problem) -> None:
        self.shape, self.costs = problem.shape, np.append(problem.sign * problem.costs, 0)
        self.keys = np.append(problem.rows.astype(np.int64) * self.shape[1] + problem.cols, 2**62)

    def __getitem__(self, places: tuple[Array, Array]) -> Array:
        keys = places[0] * self.shape[1] + places[1]
        at = np.searchsorted(self.keys, keys)
        return self.costs[at] if (self.keys[at] == keys).all() else np.full(len(keys), np.inf)


def is_infeasible(problem: Problem) -> bool:
    graph = csr_array((np.ones(len(problem.rows), bool), (problem.rows, problem.cols)), shape=problem.shape)
    return problem.limit is None and (maximum_bipartite_matching(graph) >= 0).sum() < min(problem.shape)


def part_of(problem: Problem, assignment: Array) -> tuple[Problem, Array]:
    """Return a part of the problem, and of a valid matching. If that matching is optimal, so is its part.

    The part has rows that compete for columns, their own columns, and the free ones that they may take.
    """
    (n, m), matched = problem.shape, np.flatnonzero(assignment >= 0)
    holder = np.full(m, -1)
    holder[assignment[matched]] = matched
    rivals = np.where(holder[problem.cols] < 0, problem.rows, holder[problem.cols])
    graph = csr_array((np.ones(len(rivals), bool), (problem.rows, rivals)), shape=(n, n))
    seeds = np.append(np.flatnonzero(assignment < 0)[:1], np.arange(0, n, max(n // 4, 1)))
    steps = dijkstra(graph, indices=seeds, unweighted=True, min_only=True)
    rows = np.sort(np.argsort(steps, kind="stable")[:_PART_ROWS])
    kept = np.isin(problem.rows, rows) & np.isin(rivals, rows)
    cols = np.unique(problem.cols[kept])
    ends = (np.searchsorted(own, side[kept]) for own, side in ((rows, problem.rows), (cols, problem.cols)))
    part = replace(
        problem, rows=next(ends), cols=next(ends), costs=problem.costs[kept], shape=(len(rows), len(cols))
    )
    return part, np.where(assignment[rows] < 0, -1, np.searchsorted(cols, assignment[rows]))


def reference_assignment(problem: Problem) -> Array | None:
    """Solve in float64. Returns each row's column or -1, or None if the problem is infeasible."""
    (n, m), limit = problem.shape, problem.limit
    helps = problem.costs < (math.inf if limit is None else limit)
    rows, cols, costs = problem.rows[helps], problem.cols[helps], problem.costs[helps]
    if not len(costs):
        return None if limit is None and min(n, m) else np.full(n, -1)
    # Without a common offset, large integers that lie close together stay exact.
    low = costs.min().item()
    costs = (costs - low).astype(float)
    if limit is None and n == m:
        return _perfect_matching(rows, cols, costs, n)
    if limit is None:
        leave = np.concatenate([np.full(n, 0 if n > m else math.inf), np.full(m, 0 if m > n else math.inf)])
    else:
        # No augmenting path costs more than this bound, so it stands for any higher limit.
        leave = np.full(n + m, min(limit - low, (costs.max() or 1) * (min(n, m) + 1)))
    nodes = np.flatnonzero(leave < math.inf)
    images = np.where(nodes < n, m + nodes, nodes - n)
    ends = np.concatenate([rows, n + cols, nodes]), np.concatenate([cols, m + rows, images])
    found = _perfect_matching(*ends, np.concatenate([costs, costs, leave[nodes]]), n + m)
    return None if found is None else np.where(found[:n] < m, found[:n], -1)


def _perfect_matching(rows: Array, cols: Array, costs: Array, n: int) -> Array | None:
    graph = csr_array((costs, (rows, cols)), shape=(n, n))
    if not np.diff(graph.indptr).all():
        return None
    sides = [(side, np.repeat(np.arange(n), np.diff(side.indptr))) for side in (graph, graph.T.tocsr())]
    duals, mates = np.zeros((2, n)), np.full((2, n), -1)
    duals[0], own = np.minimum.reduceat(graph.data, graph.indptr[:-1]), 0
    while len(free := np.flatnonzero(mates[own] < 0)):
        (side, tails), other = sides[own], 1 - own
        reduced = np.maximum(side.data - duals[own][tails] - duals[other][side.indices], 0)
        # A node of the other side stands for its mate. The unmatched ones come after the own side.
        heads = np.where(mates[other] < 0, n + np.arange(n), mates[other]).astype(np.int32)
        start = np.pad(side.indptr, (0, n), "edge")
        distance = dijkstra(
            csr_array((reduced, heads[side.indices], start), shape=(2 * n, 2 * n)),
            indices=free,
            min_only=True,
        )
        if np.isinf(distance[n:]).all():
            return None
        farthest = distance[n:][distance[n:] < math.inf].max()
        arrival = distance[heads]
        reach = distance[tails] + reduced
        is_tight = (reach <= arrival[side.indices]) & (reach <= farthest) | (
            mates[own][tails] == side.indices
        )
        duals[own] += farthest - np.minimum(distance[:n], farthest)
        duals[other] -= farthest - np.minimum(arrival, farthest)
        tight = csr_array((np.ones(is_tight.sum()), (tails[is_tight], side.indices[is_tight])), shape=(n, n))
        mates[own], mates[other] = maximum_bipartite_matching(tight, perm_type="column"), -1
        matched = np.flatnonzero(mates[own] >= 0)
        mates[other][mates[own][matched]], own = matched, other
    return mates[0]
