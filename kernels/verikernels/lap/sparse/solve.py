"""Solves one sparse problem, by turning its options into costs of leaving rows and columns unmatched."""

import math
from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array, namespace, to_host
from verikernels.lap.problem.limits import LARGEST_FLOAT, LARGEST_INTEGER
from verikernels.lap.problem.unmatched import must_match
from verikernels.lap.sparse.problem import Answer, Problem, limit_of_unmatched
from verikernels.lap.sparse.search import Graph, InfeasibleError, Search
from verikernels.lap.sparse.sides import FREE, Side, endless
from verikernels.verdicts import Status

_SAMPLED_NODES, _SAMPLED_PAIRS = 256, 32
_HEADROOM, _GROWTH = 4096, 16
"""The first working limit lies so many typical gaps above a typical cost, and each next one so much more."""
_DWARFED = 2.0**16
"""Float duals that are this many times the matched costs round them too much for a proof."""


class Found(NamedTuple):
    """An optimum, with the shorter side first and the sign to minimise."""

    mates: tuple[Array, Array]
    duals: tuple[Array, Array]
    level: Any = None
    """The limit under which it was found."""


class Scale(NamedTuple):
    lowest: float
    """A typical node's lowest cost."""
    gap: float
    """How far its next cost lies above that."""


def solve(problem: Problem, warm: Answer | None = None) -> Answer:
    if problem.fault:
        return _without_matching(problem, Status.ERROR)
    is_tall, graph = problem.shape[0] > problem.shape[1], _graph(problem)
    search = Search(graph)
    start = None if warm is None else _start(problem, graph, warm, is_tall)
    scale = _typical(search.sides[0])
    try:
        found = _optimum(problem, search, scale, start)
        if found and not problem.is_whole and (smaller := _smaller_scale(graph, found, scale, start)):
            found = _optimum(problem, search, smaller, None)
    except InfeasibleError as infeasible:
        return _hall_set(problem, infeasible.own ^ is_tall, infeasible.crowded)
    if found is None:
        return _without_matching(problem, Status.ERROR)
    answer = _answer(problem, graph, found, is_tall)
    return answer._replace(n_steps=search.steps.n_steps, n_paths=search.steps.n_paths)


def _graph(problem: Problem) -> Graph:
    rows, cols, costs, (n_rows, n_cols) = problem.rows, problem.cols, problem.costs, problem.shape
    limit = limit_of_unmatched(problem) if problem.limit is None else problem.limit
    if limit is not None and limit < math.inf and np.count_nonzero(helps := costs < limit) < len(costs):
        rows, cols, costs = rows[helps], cols[helps], costs[helps]
    if n_rows > n_cols:
        return Graph((cols, rows), costs, (n_cols, n_rows), 1, False, problem.backend)
    matches_all = n_rows == n_cols and limit is None and problem.unmatched is None
    return Graph((rows, cols), costs, (n_rows, n_cols), 0, matches_all, problem.backend)


def _typical(side: Side) -> Scale:
    """Take medians over a sample, so that a few huge costs do not matter."""
    if not len(side.cost):
        return Scale(0.0, 1.0)
    step = max(len(side.mate) // _SAMPLED_NODES, 1) | 1
    begin, end = to_host(side.start[:-1:step])[:, None], to_host(side.start[1::step])[:, None]
    if (begin == end).all():
        begin, end = np.zeros((1, 1), np.int64), np.full((1, 1), len(side.cost))
    places = begin + (end - begin) * np.arange(_SAMPLED_PAIRS) // _SAMPLED_PAIRS
    costs = to_host(side.cost[places[(end > begin)[:, 0]]])
    lowest = costs.min(axis=1)
    above = (costs - lowest[:, None]).astype(float)
    gaps = np.where(above > 0, above, np.inf).min(axis=1)
    if np.isinf(gaps).all():
        gaps = np.append(np.diff(np.unique(lowest)), abs(lowest[0]) or 1)
    return Scale(
        float(np.quantile(lowest, 0.5, method="lower")),
        float(np.quantile(gaps[gaps < np.inf], 0.5, method="lower")),
    )


def _smaller_scale(graph: Graph, found: Found, scale: Scale, start: object) -> Scale | None:
    """Return the scale of the matched costs, if the duals came out so much larger that they round them."""
    matched = abs(graph.costs[found.mates[0][graph.ends[0]] == graph.ends[1]])
    total, duals = float(matched.sum()), sum(float(abs(side).sum()) for side in found.duals)
    if not len(matched) or duals <= _DWARFED * total:
        return None
    if not total and (sizes := abs(graph.costs[graph.costs != 0])).size:
        total = float(sizes.min())
    mean = total / len(matched)
    return Scale(0.0, mean) if 0 < mean < scale.gap / 16 else scale if start else None


def _optimum(problem: Problem, search: Search, scale: Scale, start: Any) -> Found | None:
    limit = limit_of_unmatched(problem) if problem.limit is None else problem.limit
    if limit is not None:
        return _under_limit(search, limit, scale, start)
    never, (n_rows, n_cols) = endless(search.dtype), problem.shape
    leave: Any = (never, never if n_rows == n_cols else 0)
    if problem.unmatched is not None:
        leave = tuple(search.xp.where(must_match(side), never, side) for side in problem.unmatched)
        leave = leave[::-1] if n_rows > n_cols else leave
    return _found(search) if search.run(leave, scale.gap, start) else None


def _under_limit(search: Search, limit: float, scale: Scale, start: Any) -> Found | None:
    """Solve under rising working limits, since duals grow as large as the limit and would round the costs.

    The least cost of k pairs does not depend on the limit. So the first answer with the final number of
    pairs stands, and no further limit is tried once no matching has more.
    """
    whole, room = search.dtype.kind == "i", _HEADROOM * scale.gap
    highest = min(limit, LARGEST_INTEGER if whole else 4 * LARGEST_FLOAT)
    best, count, most = None, -1, None
    while True:
        level: Any = scale.lowest + room
        level = highest if level + 3 * room >= highest else math.ceil(level) if whole else level
        if not search.run((level, 0), scale.gap, start):
            return None
        if (pairs := int(np.count_nonzero(search.sides[0].mate != FREE))) > count:
            best, count = _found(search)._replace(level=level), pairs
        if level == limit or not best or not len(best.mates[0]):
            return best
        if count == len(best.mates[0]):
            # No node has left, so the limit can come down to the highest dual.
            return best._replace(
                level=max(best.duals[0].max().item(), -LARGEST_INTEGER if whole else -math.inf)
            )
        if count == (most := search.most_pairs() if most is None else most):
            return best
        if level == highest and whole:
            return None
        if level == highest:
            highest = limit
        room, start = room * _GROWTH, None


def _found(search: Search) -> Found:
    first, second = search.sides
    return Found((first.mate.copy(), second.mate.copy()), (first.dual.copy(), second.dual.copy()))


def _start(problem: Problem, graph: Graph, warm: Answer, is_tall: bool) -> tuple[Array, Array] | None:
    """Keep an earlier answer's pairs that are still allowed, and its duals of the longer side."""
    xp, duals = namespace(problem.backend), warm.row_duals if is_tall else warm.col_duals
    if warm.status != Status.OK or not xp.isfinite(duals).all():
        return None
    rows, cols = graph.ends[::-1] if is_tall else graph.ends
    kept = xp.flatnonzero(warm.assignment[rows] == cols)
    if len(xp.unique(cols[kept])) < len(kept):
        return None
    mates = xp.full(graph.shape[0], FREE, np.int32)
    mates[graph.ends[0][kept]] = graph.ends[1][kept]
    return mates, problem.sign * duals


def _answer(problem: Problem, graph: Graph, found: Found, is_tall: bool) -> Answer:
    xp, duals, left_out = namespace(problem.backend), found.duals, None
    if found.level is not None:
        duals = (duals[0] - found.level, duals[1])
    mates, (u, v) = (found.mates[::-1], duals[::-1]) if is_tall else (found.mates, duals)
    matched = graph.costs[found.mates[0][graph.ends[0]] == graph.ends[1]]
    objective = matched.sum().item()
    if problem.is_whole and abs(matched.astype(float).sum().item() - objective) > 2.0**62:
        return _without_matching(problem, Status.ERROR)
    if problem.unmatched is not None:
        paid = (side[own == FREE].sum().item() for side, own in zip(problem.unmatched, mates, strict=True))
        left_out = problem.sign * sum(paid)
        if found.level is not None and found.level == limit_of_unmatched(problem):
            u, v = u + problem.unmatched.rows, v + problem.unmatched.cols
    if problem.maximize:
        u, v, objective = 0 - u, 0 - v, 0 - objective
    return Answer(xp.asarray(mates[0]), u, v, objective, Status.OK, left_out)


def _hall_set(problem: Problem, axis: int, crowded: Array) -> Answer:
    answer = _without_matching(problem, Status.INFEASIBLE)
    duals, ends = (answer.row_duals, answer.col_duals), (problem.rows, problem.cols)
    duals[axis][:] = crowded
    duals[1 - axis][ends[1 - axis][crowded[ends[axis]]]] = -1
    return answer


def _without_matching(problem: Problem, status: Status) -> Answer:
    xp, dtype = namespace(problem.backend), problem.costs.dtype
    u, v = (xp.zeros(count, dtype) for count in problem.shape)
    objective = problem.sign * math.inf if status == Status.INFEASIBLE else math.nan
    if problem.is_whole:
        objective = problem.sign * (2**63 - 1) if status == Status.INFEASIBLE else 0
    left_out = None if problem.unmatched is None else 0
    return Answer(xp.full(problem.shape[0], FREE, np.int32), u, v, objective, status, left_out)
