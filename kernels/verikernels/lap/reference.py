"""The independent route: SciPy's solver, with a cost limit as a private column for each row."""

from fractions import Fraction

import numpy as np
from scipy.optimize import linear_sum_assignment

from verikernels.backends import Array


def reference_assignment(
    costs: Array, maximize: bool = False, cost_limit: float | None = None
) -> Array | None:
    """Each row's column or -1; or None if the problem is infeasible. It works in float64."""
    n_rows, n_cols = costs.shape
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
