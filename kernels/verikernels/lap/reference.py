"""The independent route: SciPy's solver, with a cost limit as a private column for each row."""

import math
from fractions import Fraction

import numpy as np
from scipy.optimize import linear_sum_assignment

from verikernels.backends import Array


def reference_assignment(
    costs: Array, maximize: bool = False, cost_limit: float | None = None
) -> Array | None:
    """Each row's column or -1; or None if the problem is infeasible. It works in float64."""
    n_rows, n_cols = costs.shape
    if costs.dtype.kind in "iu" and costs.size and cost_limit is None:
        # A constant changes no choice, and without it large integers that lie close together stay exact.
        costs = (costs.astype(np.int64) if costs.itemsize < 8 else costs) - costs.min()
    signed = (-1.0 if maximize else 1.0) * costs.astype(np.float64)
    if cost_limit is not None:
        private = np.full((n_rows, n_rows), np.inf)
        np.fill_diagonal(private, -cost_limit if maximize else cost_limit)
        signed = np.hstack([signed, private])
    try:
        rows, cols = linear_sum_assignment(signed)
    except ValueError as error:
        if "infeasible" in str(error):
            return None
        raise
    assignment = np.full(n_rows, -1)
    assignment[rows] = np.where(cols < n_cols, cols, -1)
    return assignment


def exact_loss(
    costs: Array, assignment: Array, maximize: bool, cost_limit: float | None
) -> tuple[Fraction, Fraction]:
    """What the problem minimises, without rounding; and the size of the terms in it."""
    rows = np.flatnonzero(assignment >= 0)
    matched = [Fraction(cost) for cost in costs[rows, assignment[rows]].tolist()]
    terms = [cost - Fraction(cost_limit or 0) for cost in matched]
    return sum(terms, Fraction()) * (-1 if maximize else 1), sum(map(abs, [*terms, *matched]), Fraction())


def compare(
    costs: Array, assignment: Array, objective: float, maximize: bool, cost_limit: float | None
) -> str:
    """How an answer falls short of SciPy's, or "" if it does not. Sums are taken without rounding."""
    theirs = reference_assignment(costs, maximize, cost_limit)
    if (theirs is None) != math.isinf(objective):
        return "SciPy differs on whether it is feasible"
    if theirs is None:
        return ""
    cols = assignment[assignment != -1]
    complete = cost_limit is not None or len(cols) == min(costs.shape)
    in_range = len(assignment) == len(costs) and ((cols >= 0) & (cols < costs.shape[1])).all()
    if not (in_range and complete and len(set(cols.tolist())) == len(cols)):
        return "the assignment is no matching"
    if not np.isfinite([objective * 1.0, *costs[assignment >= 0, cols]]).all():
        return "the assignment has a forbidden pair, or its objective is no number"

    (ours, scale), (best, _) = (exact_loss(costs, a, maximize, cost_limit) for a in (assignment, theirs))
    tolerance = 0 if isinstance(objective, int) else scale / 10**10
    if abs(exact_loss(costs, assignment, False, None)[0] - Fraction(objective)) > tolerance:
        return "the objective is not the sum of the matched costs"
    # SciPy rounds, so its answer may be the worse one.
    return f"SciPy finds an assignment better by {float(ours - best):.3g}" if ours - best > tolerance else ""
