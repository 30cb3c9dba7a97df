"""The certificate for continuous choices, on the CPU. It takes nothing from the solver but its answer.

Age by age from the last, it builds the problem of problem/continuous.py from the answer's next age. In each
state it measures how far the claim is from meeting the budget and the first-order condition, and from having
the propensity and the value that belong to it. Where a' + C(a') never falls, only one choice meets those
conditions. Elsewhere each piece of C is held against all the states for which it offers another candidate.

Each gap is relative to the state's own consumption or value. It is infinite for a malformed answer, and NaN
if float64 lacks the range or the digits for the model.
"""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, ROLLED, jit
from verikernels._runtime.threads import spread
from verikernels.lifecycle.problem.continuous import TIE, Choices
from verikernels.lifecycle.problem.discretise import Tables
from verikernels.lifecycle.verify.curve import (
    LARGEST,
    MPC,
    N_ROWS,
    SMALLEST,
    A,
    C,
    Problem,
    W,
    build_curve,
    choice_bounds,
    continuation,
    is_feasible,
    marginal_utility,
    utility,
)

# The rounding of a sum, as a share of the sizes of its terms.
_ROUNDING = 2.0**-48
# Candidates whose consumption differs by this share must not tie merely because their values are huge.
_RESOLUTION = 1e-3


def measure(tables: Tables, choices: Choices) -> tuple[Array, Array]:
    """Return the largest gap of each (model, age, z), and a newborn's best value, (model, income)."""
    n_models, n_ages, n_income, _ = choices.value.shape
    gaps, at_birth = np.empty((n_models, n_ages, tables.transition.shape[1])), np.empty((n_models, n_income))
    spread(_check_stretch, n_models, tables, choices, gaps, at_birth, work_s=3e-8 * choices.value.size)
    return gaps, at_birth


def _check_stretch(
    low: int, high: int, tables: Tables, choices: Choices, gaps: Array, at_birth: Array
) -> None:
    """Check these models with scratch arrays of their own."""
    _, _, n_income, n_assets = choices.value.shape
    curve, (grid, cash) = np.empty((N_ROWS, n_assets)), np.empty((2, n_assets))
    # In each of these four, index 0 is for even ages, and 1 for odd ones.
    (marginals, bends), (incomes, limits) = np.empty((2, 2, n_income, n_assets)), np.zeros((2, 2, n_income))
    scratch = curve, grid, cash, marginals, bends, incomes, limits
    _check_models(low, high, *tables[:5], *choices, gaps, at_birth, scratch)


@jit(**INLINED, _nrt=False)
def _worse(gap: float, other: float) -> float:
    """The larger of two gaps. A NaN in `other` counts as infinite."""
    return gap if other <= gap else other if other > gap else np.inf


@jit(**INLINED, _nrt=False)
def _size(problem: Problem, j: int, u: float, later: float) -> float:
    """Add the sizes of a value's terms. A logarithm near 0 has the rounding of its argument near 1."""
    sigma, curve, first, _ = problem
    return abs(u) + abs(later) + (abs(curve[W, first]) if j < first else 0.0) + (sigma == 1)


@jit(**LINKED, _nrt=False)
def _misfit(
    problem: Problem, floor_ahead: float, j: int, claim: tuple[float, ...], noise: float, is_on_floor: bool
) -> float:
    """Return how far a claim is from being the candidate on piece j."""
    (_, curve, first, lowest), (value, savings, c, mpc, u) = problem, claim
    if j < first:
        width, rise = curve[A, first] - lowest, curve[C, first]
        miss, size = max(c - rise, abs(savings - lowest - width * (c / rise))), rise + width
    elif j == curve.shape[1] - 1:
        width, rise, miss, size = 0.0, 1.0, curve[C, j] - c, 1.0
    else:
        width, rise = curve[A, j + 1] - curve[A, j], curve[C, j + 1] - curve[C, j]
        slope, size = rise / width if width > 0 else 0.0, max(curve[C, j], curve[C, j + 1])
        miss = abs(curve[C, j] + slope * (savings - curve[A, j]) - c) - noise * max(slope, 0)
    gap = _worse(0.0, (miss - noise) / c)
    if is_on_floor:
        gap = _worse(gap, abs(mpc))
    else:
        consumed = rise
        if floor_ahead > 0 and first <= j < curve.shape[1] - 1:
            mean = (curve[MPC, max(j, first + 1)] + curve[MPC, j + 1]) / 2
            consumed = (1 - floor_ahead) * rise + floor_ahead * mean * (width + rise)
        gap = _worse(gap, abs(mpc * (width + rise) - consumed) / (size * (1 + abs(mpc))))
    later = continuation(problem, j, savings, u)
    return _worse(gap, abs(u + later - value) / _size(problem, j, u, later))


@jit(**LINKED, _nrt=False)
def _check_claims(
    household: Array,
    now: Array,
    grid: Array,
    problem: Problem,
    income: float,
    row: tuple[Array, ...],
    marginal: Array,
    bends: Array,
) -> float:
    """Return the largest gap in one income's states, and fill the last two arrays for the age before.

    They are u'(c) and u'(c) mpc / c, or 0 where a further unit of cash is worth nothing.
    """
    (sigma, curve, first, lowest), (value, policy, savings, consumption, mpc) = problem, row
    last, gap, in_range = len(grid) - 1, 0.0, True
    for i in range(last + 1):
        own = household.gross_return * grid[i] + income
        cash, j, saved, c = max(own, household.cash_floor), policy[i], savings[i], consumption[i]
        marginal[i] = bends[i] = 0
        if not is_feasible(cash, lowest):
            is_blank = np.isnan(saved) and np.isnan(c) and np.isnan(mpc[i])
            gap = gap if is_blank and j == -1 and value[i] == -np.inf else np.inf
            continue
        is_placed = 0 <= j <= last and (grid[j] <= saved < grid[j + 1] if j < last else saved == grid[last])
        if not (is_placed and saved >= lowest and c > 0):
            gap = np.inf
            continue
        noise, slope = _ROUNDING * (abs(cash) + abs(saved)), marginal_utility(c, sigma)
        overspent, u = (abs(saved + c - cash) - noise) / c, utility(c, slope, sigma)
        if overspent < _RESOLUTION and not (SMALLEST < slope < LARGEST and SMALLEST < c * slope < LARGEST):
            in_range = False
        marginal[i] = 0 if own < cash else slope
        bends[i] = marginal[i] * (mpc[i] / c)
        claim, piece = (value[i], saved, c, mpc[i], u), j if saved >= curve[A, first] else first - 1
        misfit = _misfit(problem, now.floor_ahead, piece, claim, noise, own < cash)
        # A choice on a knot may belong to the piece below.
        if piece >= first and saved == curve[A, piece]:
            misfit = min(misfit, _misfit(problem, now.floor_ahead, piece - 1, claim, noise, own < cash))
        gap = _worse(_worse(gap, overspent), misfit)
    return gap if in_range else np.nan


@jit(**INLINED, _nrt=False)
def _cash_range(problem: Problem, j: int) -> tuple[float, float]:
    """Return the cash from which, and below which, piece j has a candidate."""
    _, curve, first, lowest = problem
    low = curve[A, j] + curve[C, j] * (1 - TIE) if j >= first else lowest
    return low, curve[A, j + 1] + curve[C, j + 1] * (1 - TIE) if j + 1 < curve.shape[1] else np.inf


@jit(**LINKED, _nrt=False)
def _candidate(problem: Problem, j: int, cash: float) -> tuple[float, float, float]:
    """Return the consumption, its utility and W of the candidate on piece j."""
    sigma, curve, first, lowest = problem
    if j < first:
        c = (cash - lowest) / (1 + (curve[A, first] - lowest) / curve[C, first])
    elif j == curve.shape[1] - 1:
        c = cash - curve[A, j]
    else:
        low, high = _cash_range(problem, j)
        c = curve[C, j] + (cash - low) / (high - low) * (curve[C, j + 1] - curve[C, j])
    u = utility(c, marginal_utility(c, sigma), sigma)
    return c, u, continuation(problem, j, cash - c, u)


@jit(**LINKED, _nrt=False)
def _check_rivals(problem: Problem, cash: Array, row: tuple[Array, ...]) -> float:
    """Return the most that another candidate gains in any of one income's states."""
    (sigma, _, first, lowest), (value, policy, _, consumption, _) = problem, row
    gap, i = 0.0, 0
    for j in range(first - 1, len(cash)):
        low, high = _cash_range(problem, j)
        if not low < high:
            continue
        while i > 0 and cash[i - 1] >= low:
            i -= 1
        while i < len(cash) and cash[i] < high:
            if cash[i] >= low and is_feasible(cash[i], lowest) and (policy[i] != j or j <= first):
                c, u, later = _candidate(problem, j, cash[i])
                gain, size = u + later - value[i], _size(problem, j, u, later)
                noise, stake = _ROUNDING * size, 1.0 if sigma == 1 else abs((1 - sigma) * u)
                is_far = abs(c - consumption[i]) > _RESOLUTION * c
                if is_far and abs(gain) <= noise and noise > _RESOLUTION * stake:
                    return np.nan
                gap = _worse(gap, gain / size)
            i += 1
    return gap


@jit(**LINKED, _nrt=False)
def _best_value(problem: Problem, cash: float) -> float:
    _, curve, first, lowest = problem
    best = -np.inf
    if is_feasible(cash, lowest):
        for j in range(first - 1, curve.shape[1]):
            low, high = _cash_range(problem, j)
            if low <= cash < high:
                _, u, later = _candidate(problem, j, cash)
                best = max(best, u + later)
    return best


@jit(**ROLLED)
def _check_models(
    low: int,
    high: int,
    households: Array,
    ages: Array,
    unit_grids: Array,
    levels: Array,
    transition: Array,
    value: Array,
    policy: Array,
    savings: Array,
    consumption: Array,
    mpc: Array,
    gaps: Array,
    at_birth: Array,
    scratch: tuple[Array, ...],
) -> None:
    curve, grid, cash, marginals, bends, incomes, limits = scratch
    _, n_ages, n_income, n_assets = value.shape
    n_shocks = n_income // transition.shape[1]
    for m in range(low, high):
        household = households[m]
        for j, unit in enumerate(unit_grids[household.grid]):
            grid[j] = household.a_min + household.a_span * unit
        for age in range(n_ages - 1, -1, -1):
            now, older, this, other = ages[m, age], (m, min(age + 1, n_ages - 1)), age % 2, (age + 1) % 2
            for z, chances in enumerate(transition[now.transition]):
                lowest, start = choice_bounds(household, now, grid, chances, incomes[other], limits[other])
                first, in_range, folds = np.int64(0), True, False
                if lowest < np.inf:
                    for j in range(n_assets):
                        first = np.int64(j) if grid[j] <= start else first
                    ahead = (
                        chances,
                        incomes[other],
                        limits[other],
                        value[older],
                        consumption[older],
                        marginals[other],
                        bends[other],
                    )
                    in_range = build_curve(household, now, grid, ahead, first, start, curve)
                    for j in range(first, n_assets - 1):
                        folds |= curve[A, j + 1] + curve[C, j + 1] < curve[A, j] + curve[C, j]
                problem, gap = (household.sigma, curve, first, lowest), 0.0 if in_range else np.nan
                for k in range(z * n_shocks, (z + 1) * n_shocks):
                    income = incomes[this, k] = now.pension + now.wage * levels[now.levels, k]
                    limits[this, k], at = lowest, (m, age, k)
                    row = value[at], policy[at], savings[at], consumption[at], mpc[at]
                    passed = marginals[this, k], bends[this, k]
                    gap = np.maximum(gap, _check_claims(household, now, grid, problem, income, row, *passed))
                    if folds:
                        for i, a in enumerate(grid):
                            cash[i] = max(household.gross_return * a + income, household.cash_floor)
                        gap = np.maximum(gap, _check_rivals(problem, cash, row))
                    if age == 0:
                        own = household.gross_return * household.initial_assets + income
                        at_birth[m, k] = _best_value(problem, max(own, household.cash_floor))
                gaps[m, age, z] = gap
