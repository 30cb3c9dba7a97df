"""Solves with a cost a for each unmatched row and b for each unmatched column, on either back end.

A pair gains a + b - c, so the back end solves min(c - a - b, 0), and the pairs that gain nothing are dropped.
Adding a and b to its duals gives those of the caller's problem: u + v <= c, u <= a and v <= b.

That subtraction rounds floats by the size of a and b. So far ones are first brought nearer, which keeps the
optimum. Where they still dwarf what the answer pays, they are capped and the problem is solved again. If no
capped row or column is then left unmatched, the new duals hold for the caller's costs too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, Backend, namespace, to_host
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.stacks import (
    Pairs,
    Stack,
    absent,
    cut,
    pairs_of,
    stacks,
    sum_each,
    tolerance,
    unmatched_of,
)
from verikernels.lap.problem.unmatched import UnmatchedCosts, must_match, nearer
from verikernels.lap.records import Answers
from verikernels.verdicts import Status

Solver = Callable[[Problems, Answers | None], Answers]
_MOST_REPEATS = 4


def solve(problems: Problems, warm: Answers | None, answers: Answers, solver: Solver) -> Array:
    """Fill in `answers`, with `solver` for plain problems. Returns each problem's sum of unmatched costs."""
    xp, (count, rows, cols), sign = (
        namespace(problems.backend),
        problems.shape,
        -1 if problems.maximize else 1,
    )
    answers.assignment.fill(-1)
    answers.row_duals.fill(0)
    answers.col_duals.fill(0)
    left_out = xp.empty(count, problems.work_dtype)
    for stack in stacks(problems):
        members, (_, height, width) = stack.members, stack.costs.shape
        given = unmatched_of(problems, stack)
        start = None
        if warm is not None:
            u, v = cut(xp, warm.row_duals, members, height), cut(xp, warm.col_duals, members, width)
            start = cut(xp, warm.assignment, members, height, -1), sign * u, sign * v
        with np.errstate(invalid="ignore", over="ignore"):
            found, paid = _solve_stack(stack, given, start, problems.backend, solver)
        answers.assignment[members, :height] = found.assignment[:, :rows]
        answers.row_duals[members, :height] = found.row_duals[:, :rows] * _signs(xp, found, sign)
        answers.col_duals[members, :width] = found.col_duals[:, :cols] * _signs(xp, found, sign)
        answers.objective[members], left_out[members] = sign * found.objective, sign * paid
        answers.counts[members], answers.status[members] = found.counts, found.status
    return left_out


def _signs(xp: Any, found: Answers, sign: int) -> Any:
    """The marks that prove infeasibility keep their sign under `maximize`."""
    return 1 if sign > 0 else xp.where(found.status == int(Status.INFEASIBLE), 1, -1)[:, None]


def _solve_stack(
    stack: Stack, given: UnmatchedCosts, start: tuple[Array, ...] | None, backend: Backend, solver: Solver
) -> tuple[Answers, Array]:
    xp, costs, whole = namespace(backend), stack.costs, stack.costs.dtype.kind == "i"
    near = nearer(costs, stack.sizes, given, backend)
    found = _solve_gains(costs, stack.sizes, near, start, backend, solver)
    pairs = pairs_of(xp, costs, found.assignment)
    capped = near
    for _ in range(0 if whole else _MOST_REPEATS):
        if (capped := _solve_capped(stack, near, capped, found, pairs, backend, solver)) is None:
            break
        pairs = pairs_of(xp, costs, found.assignment)

    found.objective[:] = sum_each(xp, pairs.costs)
    left = xp.concatenate([xp.where(pairs.rows, 0, given.rows), xp.where(pairs.cols, 0, given.cols)], axis=1)
    paid = sum_each(xp, left[:, : costs.shape[1]]) + sum_each(xp, left[:, costs.shape[1] :])
    fails = ~stack.is_legal | (found.status != int(Status.OK))
    if whole:
        fails |= abs(pairs.costs.sum(axis=1, dtype=float)) > 2.0**62
    if near is not given:
        fails |= must_match(near.rows).any(axis=1) | must_match(near.cols).any(axis=1)
    infeasible = must_match(left).any(axis=1) & ~fails
    if (fails | infeasible).any():
        _mark_cause(xp, costs, given, found, pairs, infeasible)
        found.assignment[fails | infeasible], paid[fails | infeasible] = -1, 0
        found.row_duals[fails], found.col_duals[fails], found.status[fails] = 0, 0, int(Status.ERROR)
        found.objective[fails] = 0 if whole else np.nan
    return found, paid


def _solve_gains(
    costs: Array,
    sizes: Array,
    near: UnmatchedCosts,
    start: tuple[Array, ...] | None,
    backend: Backend,
    solver: Solver,
) -> Answers:
    """Return the assignments and duals that are optimal under these unmatched costs."""
    xp, (a, b), (count, rows, cols) = namespace(backend), near, costs.shape
    losses = costs - a[:, :, None]
    losses -= b[:, None, :]
    xp.minimum(losses, 0, out=losses)
    warm = None if start is None else Answers(start[0].copy(), start[1] - a, start[2] - b, None, None, None)
    found = solver(Problems(losses, sizes, losses.shape, losses.dtype, True, False, None, backend), warm)

    # A square problem's duals are fixed only up to a shift, and those of both sides must be at most 0.
    u, v, each = found.row_duals, found.col_duals, xp.arange(count)[:, None]
    if sizes is None:
        shift = v.max(axis=1)[:, None] if rows == cols else 0
    else:
        square, within = xp.asarray(sizes[:, :1] == sizes[:, 1:]), xp.asarray(np.arange(cols) < sizes[:, 1:])
        shift = xp.where(square, xp.where(within, v, v[:, :1]).max(axis=1)[:, None], 0)
    partner = xp.maximum(found.assignment, 0)
    gains = (found.assignment >= 0) & (losses[each, xp.arange(rows), partner] < 0)
    found.assignment[~gains] = -1
    taken = xp.zeros((count, cols + 1), bool)
    taken[each, xp.where(gains, partner, cols)] = True
    v[:] = xp.where(taken[:, :cols], xp.minimum(v - shift, 0), 0) + b
    u[:] = xp.where(gains, costs[each, xp.arange(rows), partner] - v[each, partner], a)
    return found


def _solve_capped(
    stack: Stack,
    near: UnmatchedCosts,
    used: UnmatchedCosts,
    found: Answers,
    pairs: Pairs,
    backend: Backend,
    solver: Solver,
) -> UnmatchedCosts | None:
    """Improve the answers that the `used` costs rounded too coarsely. Returns None if none could be."""
    xp = namespace(backend)
    sizes, matched = abs(xp.concatenate(used, axis=1)), xp.concatenate([pairs.rows, pairs.cols], axis=1)
    subtracted, paid = xp.where(matched, sizes, 0), xp.where(matched, 0, sizes)
    coarse = 2.0**-48 * subtracted.sum(axis=1) > tolerance(xp, pairs, paid.sum(axis=1))
    if not coarse.any():
        return None
    # A dual need be no larger than a path's cost, and the matched costs' spread stands in for that.
    low = xp.where(pairs.rows, pairs.costs, np.inf).min(axis=1)[:, None]
    spread = xp.where(pairs.rows, pairs.costs - low, 0).sum(axis=1)
    cap = 2 * (abs(pairs.costs).max(axis=1) + paid.max(axis=1) + spread)
    cap = xp.where(cap > 0, cap, abs(xp.where(stack.costs == 0, np.inf, stack.costs)).min(axis=(1, 2)))
    chosen = xp.flatnonzero(coarse & (2 * cap < subtracted.max(axis=1)))
    if not len(chosen):
        return None
    costs, full = stack.costs[chosen], near.of(chosen)
    lower = UnmatchedCosts(*(xp.minimum(side, cap[chosen, None]) for side in full))
    shapes = None if stack.sizes is None else stack.sizes[to_host(chosen)]
    again = _solve_gains(costs, shapes, lower, None, backend, solver)
    new = pairs_of(xp, costs, again.assignment)
    holds = (new.rows | (lower.rows == full.rows)).all(axis=1) & (new.cols | (lower.cols == full.cols)).all(
        axis=1
    )
    found.counts[chosen] += again.counts
    used = UnmatchedCosts(used.rows.copy(), used.cols.copy())
    for target, source in zip((*found[:3], *used), (*again[:3], *lower), strict=True):
        target[chosen[holds]] = source[holds]
    return used if holds.any() else None


def _mark_cause(
    xp: Any, costs: Array, given: UnmatchedCosts, found: Answers, pairs: Pairs, infeasible: Array
) -> None:
    """Mark rows that must be matched with 1 and their too few partners with -1, or else such columns.

    The answer matches as many of them as any does. So the alternating paths from one that is left out meet
    only matched partners, and only others that must be matched.
    """
    for at in to_host(xp.flatnonzero(infeasible)).tolist():
        allowed, col_of = to_host(costs[at] != absent(costs.dtype)), to_host(found.assignment[at])
        row_of = np.full(allowed.shape[1], -1)
        row_of[col_of[col_of >= 0]] = np.flatnonzero(col_of >= 0)
        needy, mate, duals = must_match(given.rows[at]) & ~pairs.rows[at], row_of, found[1:3]
        if not needy.any():
            needy, mate, duals = must_match(given.cols[at]) & ~pairs.cols[at], col_of, duals[::-1]
            allowed = allowed.T
        own, partners = np.zeros(len(allowed), bool), np.zeros(allowed.shape[1], bool)
        newest = np.flatnonzero(to_host(needy))[:1]
        while len(newest):
            own[newest], met = True, allowed[newest].any(axis=0) & ~partners
            newest, partners = mate[met & (mate >= 0)], partners | met
        duals[0][at], duals[1][at] = xp.asarray(1 * own), xp.asarray(-1 * partners)
    found.status[infeasible] = int(Status.INFEASIBLE)
    found.objective[infeasible] = np.inf if costs.dtype.kind == "f" else np.iinfo(np.int64).max
