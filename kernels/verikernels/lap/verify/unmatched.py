"""Checks the certificate of an answer with unmatched costs a and b, on either back end.

The duals must have u + v <= c on every allowed pair, u <= a and v <= b, with equality on the matched pairs
and on the unmatched rows and columns. All of that is checked on the caller's c, and never on c - a - b. The
gap sums the violations, so no matching has a total cost that is lower by more. The tolerance is that of
cpu.py, with the unmatched costs that are paid among the costs that matter. Far unmatched costs count as the
nearer ones that have the same optima.

Infeasibility is shown by duals of 1 on a set of one side that must all be matched, and of -1 on fewer of the
other side, with no allowed pair leading out of them.
"""

from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, Backend, namespace
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.limits import TOLERANCE
from verikernels.lap.problem.stacks import Stack, absent, cut, pairs_of, stacks, tolerance, unmatched_of
from verikernels.lap.problem.unmatched import UnmatchedCosts, must_match, nearer
from verikernels.lap.records import Answers, Certificate
from verikernels.verdicts import Status, Verdict

_OK, _INFEASIBLE, _ERROR = int(Status.OK), int(Status.INFEASIBLE), int(Status.ERROR)
_PROVED, _, _CHECKED, _UNCHECKED, _FAILED = map(int, Verdict)


def certify(problems: Problems, answers: Answers, certificate: Certificate, left_out: Array) -> None:
    """`left_out` is the claimed sum of each problem's unmatched costs, or None."""
    xp, sign = namespace(problems.backend), -1 if problems.maximize else 1
    for stack in stacks(problems):
        members, (_, height, width) = stack.members, stack.costs.shape
        given = unmatched_of(problems, stack)
        u, v = cut(xp, answers.row_duals, members, height), cut(xp, answers.col_duals, members, width)
        assignment, status = cut(xp, answers.assignment, members, height, -1), answers.status[members]
        claims = Answers(assignment, sign * u, sign * v, sign * answers.objective[members], None, status)
        paid = None if left_out is None else sign * left_out[members]
        with np.errstate(invalid="ignore", over="ignore"):
            verdict, gap = _judge(stack, given, claims, paid, problems.backend)
            if (status != _OK).any():
                shown = _shows_infeasible(xp, stack, given, claims._replace(row_duals=u, col_duals=v))
                verdict = xp.where(status == _ERROR, _UNCHECKED, xp.where(shown, _PROVED, verdict))
                gap = xp.where(status == _ERROR, np.nan, xp.where(shown, 0.0, gap))
        certificate.verdict[members], certificate.duality_gap[members] = verdict, gap


def _judge(
    stack: Stack, given: UnmatchedCosts, claims: Answers, paid: Array, backend: Backend
) -> tuple[Array, Array]:
    xp, costs, whole = namespace(backend), stack.costs, stack.costs.dtype.kind == "i"
    u, v, pairs = claims.row_duals, claims.col_duals, pairs_of(xp, costs, claims.assignment)
    duals, matched = xp.concatenate([u, v], axis=1), xp.concatenate([pairs.rows, pairs.cols], axis=1)
    near = xp.concatenate(nearer(costs, stack.sizes, given, backend), axis=1)
    left = xp.where(matched, 0, xp.concatenate(given, axis=1))
    sane = (duals >= -(2**62)) & (duals <= 2**62) if whole else abs(duals) < np.inf
    well_formed = (sane & ~must_match(left) & ~must_match(near)).all(axis=1)
    well_formed &= pairs.is_matching & stack.is_legal & (claims.status == _OK)

    room = costs - v[:, None, :]
    own = room[xp.arange(len(u))[:, None], xp.arange(u.shape[1]), xp.where(pairs.rows, claims.assignment, 0)]
    if whole and stack.sizes is not None:
        room[costs == absent(costs.dtype)] = 2**62
    gap = (_excess(xp, u, room.min(axis=2)) + xp.where(pairs.rows, _excess(xp, own, u), 0)).sum(axis=1)
    gap += (_excess(xp, duals, near) + xp.where(matched, 0, _excess(xp, near, duals))).sum(axis=1)
    gap = xp.where(well_formed, gap, np.inf)

    sums = _sums_to(pairs.costs, claims.objective)
    if paid is not None:
        sums &= _sums_to(left, paid)
    if whole:
        return xp.where(sums & (gap == 0), _PROVED, _FAILED), gap
    size, others = abs(duals).sum(axis=1), xp.where(matched, 0, abs(near)).sum(axis=1)
    allowed, rounding = tolerance(xp, pairs, others), 2.0**-51 * size
    if (gap + rounding > allowed).any():
        # As in cpu.py, the least nonzero cost gives a scale to an answer that costs nothing.
        smallest = xp.minimum(_least_nonzero(xp, costs), _least_nonzero(xp, near))
        allowed += TOLERANCE * xp.where(smallest < np.inf, smallest, 0)
    proved = sums & (gap + rounding <= allowed)
    checked = sums & well_formed & ~proved & (gap <= 2.0**-48 * size)
    verdict = xp.where(proved, _PROVED, xp.where(checked, _CHECKED, _FAILED))
    return verdict, xp.where(checked, gap + rounding, gap)


def _excess(xp: Any, a: Array, b: Array) -> Array:
    """Return how far a exceeds b. Integers are compared before they are rounded."""
    return xp.where(a <= b, 0.0, abs((a - b).astype(float, copy=False)))


def _sums_to(terms: Array, claimed: Array) -> Array:
    if terms.dtype.kind == "i":
        return (terms.sum(axis=1) == claimed) & (abs(terms.sum(axis=1, dtype=float) - claimed) < 2.0**62)
    return abs(terms.sum(axis=1) - claimed) <= TOLERANCE * abs(terms).sum(axis=1)


def _least_nonzero(xp: Any, values: Array) -> Array:
    return xp.where(values == 0, np.inf, abs(values)).reshape(len(values), -1).min(axis=1)


def _shows_infeasible(xp: Any, stack: Stack, given: UnmatchedCosts, claims: Answers) -> Array:
    allowed, u, v = stack.costs != absent(stack.costs.dtype), claims.row_duals, claims.col_duals
    shown = xp.zeros(len(u), bool)
    for own, other, side, edges in ((u, v, given.rows, allowed), (v, u, given.cols, allowed.swapaxes(1, 2))):
        marked = ((own == 0) | ((own == 1) & must_match(side))).all(axis=1)
        marked &= ((other == 0) | (other == -1)).all(axis=1) & (own.sum(axis=1) + other.sum(axis=1) > 0)
        shown |= marked & ~(edges & (own == 1)[:, :, None] & (other == 0)[:, None, :]).any(axis=(1, 2))
    endless = np.inf if u.dtype.kind == "f" else np.iinfo(np.int64).max
    claimed = (claims.status == _INFEASIBLE) & (claims.objective == endless)
    return shown & claimed & stack.is_legal & (claims.assignment == -1).all(axis=1)
