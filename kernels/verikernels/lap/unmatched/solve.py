"""Solves with a cost a for each unmatched row and b for each unmatched column, on either back end.

A pair gains a + b - c, so the plain solver is given the losses min(c - a - b, 0), and the pairs that gain
nothing are dropped. Adding a and b to its duals gives those of the caller's problem: u + v <= c, u <= a and
v <= b. That settles most problems.

The subtraction rounds floats by the size of a and b. So far or infinite ones are brought nearer, which keeps
the optimum. Where they still dwarf what the answer pays, they are capped and the problem is solved again. If
no capped row or column is then left unmatched, the new duals hold for the caller's costs too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, back_end, namespace, to_backend, to_host
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.far_costs import nearer
from verikernels.lap.problem.limits import LARGEST_FLOAT, LEAST_CAP
from verikernels.lap.problem.stacks import stacks
from verikernels.lap.problem.unmatched import UnmatchedCosts, must_match
from verikernels.lap.records import Answers, Certificate
from verikernels.verdicts import Status

Solver = Callable[[Problems, Answers | None], tuple[Answers, Certificate, None]]
_MOST_CAPS = 16


def solve(problems: Problems, warm: Answers | None, solver: Solver) -> tuple[Answers, Certificate, Array]:
    """Return the answers, an unchecked certificate, and each problem's sum of unmatched costs."""
    assert problems.unmatched is not None
    near = problems.unmatched
    found, advice = _attempt(problems, near, near, warm, solver)
    if not np.count_nonzero(advice):
        return found
    if advice[:, 0].any() and (near := nearer(problems)) is not problems.unmatched:
        found, advice = _attempt(problems, near, near, warm, solver)

    if (advice[:, 1] > 0).any():
        found = _solve_capped(problems, near, advice[:, 1], warm, solver)
    for at in np.flatnonzero(to_host(found[0].status) == Status.INFEASIBLE).tolist():
        _mark_cause(problems, found[0], at)
    return found


def without_duals(warm: Answers, chosen: Array, xp: Any) -> Answers:
    """Give the chosen problems duals of NaN, which a warm start passes over."""
    u, v = (xp.where(chosen[:, None], np.nan, duals) for duals in warm[1:3])
    return warm._replace(row_duals=u, col_duals=v)


def _solve_capped(
    problems: Problems, near: UnmatchedCosts, wanted: Array, warm: Answers | None, solver: Solver
) -> tuple[Answers, Certificate, Array]:
    """Find caps that are low enough to round little, and high enough to leave nothing capped unmatched.

    `wanted` is the cap that each problem's answer suggests, or 0. Where that proves too low, the search
    halves the orders of magnitude between it and the lowest cap that held. A problem whose cap stays as it
    is gets the same answer again.
    """
    xp = namespace(problems.backend)
    holding = np.concatenate([*map(to_host, near)], axis=1).max(axis=1, initial=0)
    failing, least = np.zeros_like(holding), _least_nonzero(problems, near)
    if warm is not None:
        # Its duals may be as large as the costs that are being capped.
        warm = without_duals(warm, xp.asarray(wanted > 0), xp)
    for attempts_left in range(_MOST_CAPS, -1, -1):
        between = np.sqrt(failing) * np.sqrt(np.minimum(holding, LARGEST_FLOAT))
        lower = np.maximum(np.where(wanted == LEAST_CAP, least, wanted), between)
        is_open = (wanted > 0) & (2 * lower < holding) & (attempts_left > 0)
        caps = np.where(is_open, lower, holding)
        used = UnmatchedCosts(*(xp.minimum(side, xp.asarray(caps[:, None])) for side in near))
        found, advice = _attempt(problems, near, used, warm, solver)
        fails = advice[:, 1] < 0
        failing, holding = np.where(fails, caps, failing), np.where(fails, holding, caps)
        wanted = np.where(fails, wanted, advice[:, 1] * is_open)
        if not wanted.any():
            break
    return found


def _least_nonzero(problems: Problems, near: UnmatchedCosts) -> Array:
    """Return each problem's smallest size of any cost but 0, on the host."""
    xp = namespace(problems.backend)
    least = xp.empty(problems.shape[0])
    for stack in stacks(problems):
        least[stack.members] = xp.where(stack.costs == 0, np.inf, abs(stack.costs)).min(axis=(1, 2))
    sizes = abs(np.concatenate([*map(to_host, near)], axis=1))
    return np.minimum(to_host(least), sizes.min(axis=1, where=sizes > 0, initial=np.inf))


def _attempt(
    problems: Problems, near: UnmatchedCosts, used: UnmatchedCosts, warm: Answers | None, solver: Solver
) -> tuple[tuple[Answers, Certificate, Array], Array]:
    """Solve under the `used` costs, which are the `near` ones or lower.

    Also returns advice on the host, (problem, 2). Its first column says that the caller's unmatched costs may
    be far. Its second is a cap that would round less, or 0 if none is needed, or -1 if a capped row or column
    was left unmatched. An answer that costs nothing suggests `LEAST_CAP`.
    """
    xp, steps = namespace(problems.backend), back_end(__package__, problems.backend)
    losses = _alike(problems, np.dtype(problems.work_dtype))
    steps.find_losses(problems, used, losses)
    if warm is not None:
        sign = -1 if problems.maximize else 1
        warm = warm._replace(
            row_duals=sign * warm.row_duals - used.rows, col_duals=sign * warm.col_duals - used.cols
        )
    answers, certificate, _ = solver(losses, warm)
    paid, advice = xp.empty(problems.shape[0], losses.dtype), xp.empty((problems.shape[0], 2))
    steps.restore(problems, near, used, answers, paid, advice)
    return (answers, certificate, paid), to_host(advice)


def _alike(problems: Problems, dtype: np.dtype) -> Problems:
    """Make plain problems of the same sizes, with their costs unset. Those of a list lie end to end."""
    xp = namespace(problems.backend)
    if isinstance(problems.costs, list):
        ends = np.cumsum(problems.sizes.prod(axis=1)).tolist()
        flat = xp.empty(ends[-1] if ends else 0, dtype)
        places = zip([0, *ends], ends, problems.sizes.tolist(), strict=False)
        costs = [flat[start:end].reshape(shape) for start, end, shape in places]
    else:
        costs = xp.empty(problems.shape, dtype)
    return Problems(costs, problems.sizes, problems.shape, dtype, True, False, None, problems.backend)


def _mark_cause(problems: Problems, answers: Answers, at: int) -> None:
    """Mark rows that must be matched with 1 and their too few partners with -1, or else such columns.

    The answer matches as many of them as any does. So the alternating paths from one that is left out meet
    only matched partners, and only others that must be matched.
    """
    assert problems.unmatched is not None
    allowed = np.isfinite(to_host(problems.matrix(at)))
    (rows, cols), (a, b) = allowed.shape, (to_host(side[at]) for side in problems.unmatched)
    col_of, row_of = to_host(answers.assignment[at, :rows]), np.full(cols, -1)
    row_of[col_of[col_of >= 0]] = np.flatnonzero(col_of >= 0)
    needy, mate, duals = must_match(a[:rows]) & (col_of < 0), row_of, answers[1:3]
    if not needy.any():
        needy, mate, duals, allowed = must_match(b[:cols]) & (row_of < 0), col_of, duals[::-1], allowed.T
    own, partners = np.zeros(allowed.shape[0], bool), np.zeros(allowed.shape[1], bool)
    newest = np.flatnonzero(needy)[:1]
    while len(newest):
        own[newest], met = True, allowed[newest].any(axis=0) & ~partners
        newest, partners = mate[met & (mate >= 0)], partners | met
    answers.assignment[at] = -1
    for side, marks in zip(duals, (1 * own, -1 * partners), strict=True):
        side[at, : len(marks)] = to_backend(marks, problems.backend)
