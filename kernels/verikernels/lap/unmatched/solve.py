"""Solves with a cost a for each unmatched row and b for each unmatched column, on either back end.

A pair gains a + b - c, so the plain solver is given the losses min(c - a - b, 0), and the pairs that gain
nothing are dropped. Adding a and b to its duals gives those of the caller's problem: u + v <= c, u <= a and
v <= b. That settles most problems.

The subtraction rounds floats by the size of a and b. So far or infinite ones are brought nearer, which keeps
the optimum. Where they still dwarf what the answer pays, they are capped and the problem is solved again. If
no capped row or column is then left unmatched, the new duals hold for the caller's costs too.
"""

from collections.abc import Callable

import numpy as np

from verikernels._runtime.backends import Array, back_end, namespace, to_backend, to_host
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.far_costs import nearer
from verikernels.lap.problem.unmatched import UnmatchedCosts, must_match
from verikernels.lap.records import Answers, Certificate
from verikernels.verdicts import Status

Solver = Callable[[Problems, Answers | None], tuple[Answers, Certificate, None]]
_MOST_CAPS = 4


def solve(problems: Problems, warm: Answers | None, solver: Solver) -> tuple[Answers, Certificate, Array]:
    """Return the answers, an unchecked certificate, and each problem's sum of unmatched costs."""
    assert problems.unmatched is not None
    near = problems.unmatched
    found, advice = _attempt(problems, near, near, warm, solver)
    if not np.count_nonzero(advice):
        return found
    if advice[:, 0].any() and (near := nearer(problems)) is not problems.unmatched:
        found, advice = _attempt(problems, near, near, warm, solver)

    caps, is_open = np.full(len(advice), np.inf), advice[:, 1] > 0
    for _ in range(_MOST_CAPS):
        if not is_open.any():
            break
        # A problem whose cap stays as it is gets the same answer again.
        tried = np.where(is_open, advice[:, 1], caps)
        found, advice = _attempt(problems, near, _capped(problems, near, tried), warm, solver)
        fails, is_open = advice[:, 1] < 0, is_open & (advice[:, 1] > 0)
        caps = np.where(fails, caps, tried)
        if fails.any():
            found = _attempt(problems, near, _capped(problems, near, caps), warm, solver)[0]
    for at in np.flatnonzero(to_host(found[0].status) == Status.INFEASIBLE).tolist():
        _mark_cause(problems, found[0], at)
    return found


def _capped(problems: Problems, near: UnmatchedCosts, caps: Array) -> UnmatchedCosts:
    xp = namespace(problems.backend)
    return UnmatchedCosts(*(xp.minimum(side, xp.asarray(caps[:, None])) for side in near))


def _attempt(
    problems: Problems, near: UnmatchedCosts, used: UnmatchedCosts, warm: Answers | None, solver: Solver
) -> tuple[tuple[Answers, Certificate, Array], Array]:
    """Solve under the `used` costs, which are the `near` ones or lower.

    Also returns advice on the host, (problem, 2). Its first column says that the caller's unmatched costs may
    be far. Its second is a cap that would round less, or 0 if none is needed, or -1 if a capped row or column
    was left unmatched.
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
