"""The reference: SciPy's solver, with spare columns for the rows that a cost limit leaves unmatched.

A limit near the costs is the cost of a spare column. One far above them would round them away. The number of
pairs is then fixed, and the best number is found by bisection on sums without rounding.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from verikernels._runtime.backends import Array

_BEYOND_ANY_SUM = 2**1100
"""Stands for an infinite limit."""


def reference_assignment(
    costs: Array, maximize: bool = False, cost_limit: float | None = None
) -> Array | None:
    """Solve in float64 with SciPy. Returns each row's column or -1, or None if the problem is infeasible."""
    if cost_limit is not None:
        return _under_limit(costs, maximize, cost_limit)
    if costs.dtype.kind in "iu" and costs.size:
        # A constant changes no choice, and without it large integers that lie close together stay exact.
        costs = (costs.astype(np.int64) if costs.itemsize < 8 else costs) - costs.min()
    return _scipy((-1.0 if maximize else 1.0) * costs.astype(np.float64), costs.shape[1])


def _under_limit(costs: Array, maximize: bool, cost_limit: float) -> Array:
    whole, sign = costs.dtype.kind != "f", -1 if maximize else 1
    signed, limit = sign * costs.astype(np.int64 if whole else np.float64), sign * _exact_limit(cost_limit)
    helps = signed < (min(max(math.ceil(limit), -(2**62)), 2**62) if whole else sign * cost_limit)
    if not helps.any():
        return np.full(len(costs), -1)
    # Without a common offset, and with no cost under 0, spare columns at 0 are always taken.
    low = signed[helps].min()
    excess, room = np.where(helps, signed - low, np.inf), limit - Fraction(low.item())
    if room <= 2**10 * Fraction(excess[helps].max()):
        spares = np.full((len(costs), len(costs)), np.inf)
        np.fill_diagonal(spares, float(room))
        found = _scipy(np.hstack([excess, spares]), costs.shape[1])
        rows = np.flatnonzero(found >= 0)
        if room * len(rows) <= 2**10 * Fraction(excess[rows, found[rows]].sum()):
            return found

    @cache
    def best_of(count: int) -> tuple[Fraction, Array]:
        found = _scipy(np.hstack([excess, np.zeros((len(costs), len(costs) - count))]), costs.shape[1])
        return exact_loss(costs, found, maximize, cost_limit)[0], found

    # The loss is convex in the number of pairs. The most pairs usually win, so they are tried first.
    fewest, most = 1, int((maximum_bipartite_matching(csr_array(helps)) >= 0).sum())
    count = most
    while fewest < most:
        if best_of(count)[0] <= best_of(count - 1)[0]:
            fewest = count
        else:
            most = count - 1
        count = (fewest + most + 1) // 2
    return best_of(most)[1]


def _exact_limit(cost_limit: float | None) -> Fraction:
    if cost_limit is not None and math.isinf(cost_limit):
        return Fraction(_BEYOND_ANY_SUM if cost_limit > 0 else -_BEYOND_ANY_SUM)
    return Fraction(cost_limit or 0)


def _scipy(signed: Array, n_cols: int) -> Array:
    """Return each row's column, with -1 for a spare one from `n_cols` on, or None if there is no matching."""
    try:
        rows, cols = linear_sum_assignment(signed)
    except ValueError as error:
        if "infeasible" in str(error):
            return None
        raise
    assignment = np.full(len(signed), -1)
    assignment[rows] = np.where(cols < n_cols, cols, -1)
    return assignment


def exact_loss(
    costs: Array, assignment: Array, maximize: bool, cost_limit: float | None
) -> tuple[Fraction, Fraction]:
    """Return the exact value that the problem minimises, and the sum of the matched |costs|."""
    rows = np.flatnonzero(assignment >= 0)
    ratios = [cost.as_integer_ratio() for cost in costs[rows, assignment[rows]].tolist()]
    # The denominators are powers of 2. Sums of integers are twenty times as fast as sums of fractions.
    unit = max((denominator for _, denominator in ratios), default=1)
    matched = [numerator * (unit // denominator) for numerator, denominator in ratios]
    loss = Fraction(sum(matched), unit) - len(matched) * _exact_limit(cost_limit)
    return -loss if maximize else loss, Fraction(sum(map(abs, matched)), unit)


def compare(
    costs: Array,
    theirs: Array | None,
    assignment: Array,
    objective: float,
    maximize: bool,
    cost_limit: float | None,
) -> str:
    """Describe how an answer is worse than SciPy's, `theirs`, or return "" if it is not. Sums are exact.

    `costs` needs only a shape, and to be indexed by rows and columns.
    """
    if (theirs is None) != math.isinf(objective):
        return "SciPy differs on whether the problem is feasible"
    if theirs is None:
        return ""
    rows = np.flatnonzero(assignment != -1)
    cols = assignment[rows]
    complete = cost_limit is not None or len(cols) == min(costs.shape)
    in_range = len(assignment) == costs.shape[0] and ((cols >= 0) & (cols < costs.shape[1])).all()
    if not (in_range and complete and len(set(cols.tolist())) == len(cols)):
        return "the assignment is not a valid matching"
    if not np.isfinite([objective * 1.0, *costs[rows, cols]]).all():
        return "the assignment has a forbidden pair, or its objective is not a finite number"

    ours, scale = exact_loss(costs, assignment, maximize, cost_limit)
    best = ours if np.array_equal(assignment, theirs) else exact_loss(costs, theirs, maximize, cost_limit)[0]
    tolerance = 0 if isinstance(objective, int) else scale / 10**10
    total = (-ours if maximize else ours) + len(cols) * _exact_limit(cost_limit)
    if abs(total - Fraction(objective)) > tolerance:
        return "the objective is not the sum of the matched costs"
    matched = costs[rows, cols].astype(float)
    if len(cols) and (spread := Fraction((matched - matched.min()).sum())) < scale / 2**10:
        # Beside a common offset, only the rounding of the costs may hide a difference.
        tolerance = min(tolerance, spread / 10**10 + scale / 2**45)
    # SciPy rounds, so its answer may be the worse one.
    if ours - best > 2**1023:
        return "SciPy finds an assignment with more pairs"
    return f"SciPy finds an assignment better by {float(ours - best):.3g}" if ours - best > tolerance else ""
