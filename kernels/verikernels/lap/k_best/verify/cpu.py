"""Checks on the CPU that a list is priced and ordered rightly, and that no cheaper assignment is missing.

This file reads the entries and the duals, and missing.py looks for what is left out. Under duals with no
negative slack, an assignment's total is a constant plus the sum of its slacks, which is called its excess.

Integers are exact in float64 and get no allowance. For floats, the gap adds up the negative slacks and the
tolls of missing.py. A toll covers the rounding of a slack, and the most by which entries are out of order.
"""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import jit
from verikernels._runtime.simd import clear
from verikernels._runtime.threads import spread
from verikernels.lap.k_best.limits import (
    CLAIM_ROUNDING,
    DUAL_ROUNDING,
    EXCESS_ROUNDING,
    LARGEST_EXACT,
    SUM_ROUNDING,
)
from verikernels.lap.k_best.records import Lists, Padded, Rules
from verikernels.lap.k_best.verify.missing import Case, Workspace, hot, is_complete, workspace
from verikernels.lap.problem.limits import TOLERANCE
from verikernels.verdicts import Status, Verdict

_OK, _ERROR = int(Status.OK), int(Status.ERROR)
_PROVED, _, _CHECKED, _UNCHECKED, _FAILED = map(int, Verdict)

Price = tuple[float, float, float, float]
"""The sum of an entry's matched costs and of their sizes, and then the same for its unmatched costs."""


def certify(padded: Padded, is_legal: Array, lists: Lists, rules: Rules) -> tuple[Array, Array]:
    """Return each list's verdict and gap. An empty list fails here."""
    count = len(is_legal)
    verdict, gap = np.empty(count, np.int8), np.empty(count)
    work_s = 2e-9 * padded.costs.size + 2e-8 * lists.assignment.size
    spread(_in_workspace, count, padded, is_legal, lists, rules, verdict, gap, work_s=work_s)
    return verdict, gap


def _in_workspace(low: int, high: int, padded: Padded, is_legal: Array, lists: Lists, *rest: object) -> None:
    w = workspace(lists.objective.shape[1], *padded.costs.shape[1:])
    _judge_each(low, high, padded, is_legal, lists, w, *rest)


@hot
def _add(sums: tuple[float, float, float], term: float) -> tuple[float, float, float]:
    """Add to a sum, to what its rounding has lost (Neumaier), and to the size of its terms."""
    total, lost, size = sums
    larger, smaller = (total, term) if abs(total) >= abs(term) else (term, total)
    return total + term, lost + (larger - (total + term) + smaller), size + abs(term)


@hot
def _read(case: Case, entry: int, w: Workspace) -> Price:
    """Price an entry, and note its excess, which is infinite if it is no matching that is allowed."""
    pairs = misses = (0.0, 0.0, 0.0)
    excess = 0.0
    clear(w.is_used)
    for i in range(case.rows):
        j = case.assignment[entry, i]
        if j == -1:
            misses, excess = _add(misses, case.row_miss[i]), excess + max(case.row_miss[i] - case.u[i], 0.0)
        elif 0 <= j < case.cols and not w.is_used[j]:
            cost, w.is_used[j] = case.costs[i, j], True
            pairs, excess = _add(pairs, cost), excess + max(cost - case.u[i] - case.v[j], 0.0)
        else:
            excess = np.inf
    for j in range(case.cols):
        if not w.is_used[j]:
            misses, excess = _add(misses, case.col_miss[j]), excess + max(case.col_miss[j] - case.v[j], 0.0)
    w.excess[entry] = excess
    return pairs[0] + pairs[1], pairs[2], misses[0] + misses[1], misses[2]


@hot
def _is_cheaper(a: Price, b: Price, rounding: float) -> bool:
    """Unmatched costs that both entries pay do not widen the allowance."""
    size = a[1] + b[1] + (a[3] + b[3] if a[2] != b[2] else 0.0)
    return (b[0] - a[0]) + (b[2] - a[2]) > rounding * size


@hot
def _survey_duals(case: Case) -> tuple[float, float]:
    """Return the most that negative slacks could add up to, and the largest |dual|, or inf for a NaN."""
    violation = largest = 0.0
    for j in range(case.cols):
        violation += max(case.v[j] - case.col_miss[j], 0.0)
        largest = max(largest, abs(case.v[j])) if abs(case.v[j]) < np.inf else np.inf
    for i in range(case.rows):
        row, u = case.costs[i], case.u[i]
        lowest = min(case.row_miss[i] - u, 0.0)
        for j in range(case.cols):
            if row[j] - u - case.v[j] < lowest:
                lowest = row[j] - u - case.v[j]
        violation, largest = violation - lowest, max(largest, abs(u)) if abs(u) < np.inf else np.inf
    return violation, largest


@hot
def _least_nonzero(values: Array, count: int, least: float) -> float:
    for at in range(count):
        least = min(least, abs(values[at])) if values[at] != 0 else least
    return least


@hot
def _judge(case: Case, objectives: Array, missed: Array, rules: Rules, w: Workspace) -> tuple[int, float]:
    violation, largest_dual = _survey_duals(case)
    inexact = 0.0 if rules.is_whole else 1.0
    most_excess = pair_size = miss_size = disorder = 0.0
    before, allowed = (0.0, 0.0, 0.0, 0.0), inexact * CLAIM_ROUNDING
    for entry in range(case.n_found):
        now = objective, own_pair_size, own_missed, own_miss_size = _read(case, entry, w)
        if (
            not w.excess[entry] < np.inf
            or (rules.claims_objective and not abs(objectives[entry] - objective) <= allowed * own_pair_size)
            or (rules.claims_missed and not abs(missed[entry] - own_missed) <= allowed * own_miss_size)
            or (entry > 0 and _is_cheaper(now, before, inexact * SUM_ROUNDING))
        ):
            return _FAILED, np.inf
        most_excess, before = max(most_excess, w.excess[entry]), now
        disorder = max(disorder, most_excess - w.excess[entry])
        pair_size, miss_size = max(pair_size, own_pair_size), max(miss_size, own_miss_size)

    toll = disorder + inexact * (DUAL_ROUNDING * largest_dual + EXCESS_ROUNDING * most_excess)
    all_tolls = min(case.rows, 2 * case.cols) * toll
    # Where the whole list ties to within rounding, this bound leaves nothing to search.
    bound = most_excess - all_tolls if case.n_found == len(objectives) else np.inf
    if not (
        largest_dual + most_excess < (LARGEST_EXACT if rules.is_whole else np.inf)
        and violation <= allowed * largest_dual * (case.rows + case.cols)
        and is_complete(case, w, bound, toll)
    ):
        return _FAILED, np.inf

    # One share is the lower bound, one the tolls themselves, and one the search's own rounding.
    gap = violation + 3 * all_tolls
    scale = pair_size + (0.0 if rules.is_limited else miss_size)
    if gap > TOLERANCE * scale:
        # The least nonzero cost gives a scale to a list that costs nothing.
        least = _least_nonzero(case.row_miss, case.rows, _least_nonzero(case.col_miss, case.cols, np.inf))
        for i in range(case.rows):
            least = _least_nonzero(case.costs[i], case.cols, least)
        scale += least
    return _PROVED if gap <= TOLERANCE * scale else _CHECKED, gap


@jit(nogil=True, _nrt=False, error_model="numpy")
def _judge_each(
    low: int,
    high: int,
    padded: Padded,
    is_legal: Array,
    lists: Lists,
    w: Workspace,
    rules: Rules,
    verdict: Array,
    gap: Array,
) -> None:
    for at in range(low, high):
        if lists.status[at] == _ERROR:
            verdict[at], gap[at] = _UNCHECKED, np.nan
        elif lists.status[at] == _OK and is_legal[at] and 1 <= lists.n_found[at] <= lists.objective.shape[1]:
            costs = padded.costs[at], padded.row_miss[at], padded.col_miss[at]
            claims = lists.n_found[at], lists.assignment[at], lists.u[at], lists.v[at]
            case = Case(padded.sizes[at, 0], padded.sizes[at, 1], *costs, *claims)
            verdict[at], gap[at] = _judge(case, lists.objective[at], lists.missed[at], rules, w)
        else:
            verdict[at], gap[at] = _FAILED, np.inf
