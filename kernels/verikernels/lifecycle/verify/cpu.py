"""The certificate, on the CPU. It takes nothing from the solver but its answer.

Let f(i, j) = u(c) + W(j) be the value of choosing j in state i, with W recomputed from the next age.
The checks are that the policy g never falls, that V(i) = f(i, g(i)), and that no j from g(i - 1) to
g(i + 1) is better. Since u is concave, f has increasing differences, so what a choice further away
could gain is at most the sum of the gains found at the states in between. That sum, with the largest
error in V, is the bound. A state marked infeasible must have no choice with c > 0 and a finite W.

None of that shows anything where f is so large that rounding hides its differences. A model with such a
state is out of float64's range, like one whose values overflow.
"""

import math

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.simd import clear
from verikernels._runtime.threads import spread
from verikernels.lifecycle.problem.discretise import Tables
from verikernels.lifecycle.verify.tolerances import RESOLUTION, ROUNDING, SMALLEST, TOLERANCE
from verikernels.verdicts import Verdict


def certify(tables: Tables, value: Array, policy: Array, welfare: Array) -> tuple[Array, Array]:
    """Each model's verdict and error bound. `value` and `policy` are (model, age, income, asset)."""
    gaps, scales = np.empty((2, *value.shape[:2], tables.transition.shape[1]))
    spread(_check_rows, gaps.size, *tables[:5], value, policy, gaps, scales, work_s=1e-8 * value.size)
    by_age = _relative(gaps.max(axis=2), scales.max(axis=2))
    bound = np.maximum(by_age.max(axis=1), _birth_gap(tables, value[:, 0], welfare))
    # A fault spoils all earlier ages, so the latest one says whether range or the answer is to blame.
    latest = value.shape[1] - 1 - (by_age[:, ::-1] >= TOLERANCE).argmax(axis=1)
    out_of_range = np.isnan(gaps[np.arange(len(gaps)), latest]).any(axis=1)
    verdict = np.select(
        [out_of_range, bound < TOLERANCE], [Verdict.UNCHECKED, Verdict.PROVED], Verdict.FAILED
    )
    return verdict.astype(np.int8), np.where(out_of_range, np.nan, bound)


def _birth_gap(tables: Tables, first_age: Array, welfare: Array) -> Array:
    """How far welfare is from the mean value at birth, and the chances from summing to 1."""
    households = tables.households
    share = households["birth_share"][:, None]
    weights = tables.stationary[households["chain"], :, None] * np.stack([1 - share, share], axis=2)
    nodes = np.minimum(households["birth_asset"][:, None, None] + [0, 1], first_age.shape[2] - 1)
    with np.errstate(all="ignore"):
        terms = np.where(weights != 0, weights * np.take_along_axis(first_age, nodes, axis=2), 0)
        mean = terms.sum(axis=2).sum(axis=1)
        miss = _relative(
            np.where(mean == welfare, 0, abs(mean - welfare)), abs(terms).sum(axis=2).sum(axis=1)
        )
    leak = abs(tables.transition.sum(axis=2) - 1).max(axis=1)[households["chain"]]
    return np.maximum(miss, _relative(np.maximum(leak, abs(weights.sum(axis=2).sum(axis=1) - 1)), 1.0))


def _relative(gap: Array, scale: Array) -> Array:
    with np.errstate(all="ignore"):
        ratio = np.where(gap == 0, 0, gap / scale)
    return np.where(np.isnan(ratio), np.inf, ratio)


@jit(**INLINED, _nrt=False)
def _utility(c: float, sigma: float) -> float:
    if sigma == 2:
        return -1 / c
    return math.log(c) if sigma == 1 else c ** (1 - sigma) / (1 - sigma)


@jit(**INLINED, _nrt=False)
def _is_flat(sigma: float, c: float, u: float, distance: float, noise: float) -> bool:
    """Whether the curvature of u, over this distance from c, is within the noise. Linear u has true ties."""
    relative_curvature = 1.0 if sigma == 1 else sigma * abs((1 - sigma) * u)
    return sigma != 0 and relative_curvature * distance * distance <= noise * c * c


@jit(**LINKED, _nrt=False)
def _ties_far_away(
    household: Array, grid: Array, future: Array, first: int, cash: float, chosen: int, noise: float
) -> bool:
    """Whether a choice at least two nodes and `RESOLUTION` away is as good, to within the noise."""
    own = _utility(cash - grid[chosen], household.sigma) + future[chosen]
    for side in (-2, 2):
        j = chosen + side
        while first <= j < len(grid) and abs(grid[j] - grid[chosen]) < RESOLUTION * household.a_span:
            j += j - chosen
        is_feasible = first <= j < len(grid) and cash > grid[j]
        if is_feasible and abs(_utility(cash - grid[j], household.sigma) + future[j] - own) <= noise:
            return True
    return False


@jit(**LINKED, _nrt=False)
def _check_row(
    household: Array, grid: Array, income: float, future: Array, first: int, value: Array, policy: Array
) -> tuple[float, float]:
    """The row's bound (infinite if it is malformed, NaN if out of range) and its largest finite |V|."""
    last, sigma = len(grid) - 1, household.sigma
    regret = mismatch = scale = 0.0
    for i in range(last + 1):
        chosen = policy[i]
        low = max(policy[i - 1] if i else first, first)
        high = policy[i + 1] if i < last else last
        if chosen > high or high > last or (chosen < low if chosen != -1 else value[i] != -np.inf):
            mismatch = np.inf
            continue
        cash = max(household.gross_return * grid[i] + income, household.cash_floor)
        own, own_u, best, has_choice = -np.inf, -np.inf, -np.inf, False
        for j in range(low, high + 1):
            c, later = cash - grid[np.uint64(j)], future[np.uint64(j)]
            if not c > 0:
                break
            u = _utility(c, sigma)
            f = u + later
            has_choice |= later > -np.inf
            best = f if f > best else best
            own, own_u = (f, u) if j == chosen else (own, own_u)
        if has_choice and (abs(best) == np.inf or (abs(best) < SMALLEST and sigma != 1)):
            return np.nan, 0.0
        if chosen != -1:
            gap = abs(value[i] - own)
            # A power utility has one sign, so nothing cancels, and each state must be right to its own size.
            if not gap < np.inf or (sigma != 1 and max(gap, best - own) > TOLERANCE * abs(best)):
                mismatch = np.inf
                continue
            regret, mismatch, scale = regret + (best - own), max(mismatch, gap), max(scale, abs(value[i]))
            c, noise = cash - grid[np.uint64(chosen)], ROUNDING * (abs(own_u) + abs(own - own_u))
            is_flat = _is_flat(sigma, c, own_u, RESOLUTION * household.a_span, noise)
            if is_flat and _ties_far_away(household, grid, future, first, cash, chosen, noise):
                return np.nan, 0.0
        elif has_choice:
            mismatch = np.inf
    return regret + mismatch, scale


@jit(**LINKED, _nrt=False)
def _continuation(
    household: Array, now: Array, grid: Array, chances: Array, next_value: Array, future: Array
) -> bool:
    """Fill `future` with W. Returns whether it stays in range."""
    clear(future)
    if household.beta == 0:
        return True
    for k in range(len(chances)):
        if now.survival != 0 and chances[k] != 0:
            chance, row = chances[k], next_value[k]
            for j in range(len(grid)):
                future[j] += chance * row[j]
    discount = household.beta * now.survival
    for j in range(len(grid)):
        if abs(future[j]) < np.inf and abs(future[j] * discount) == np.inf:
            return False
        future[j] *= discount
    if now.bequest_weight == 0:
        return True
    for j in range(len(grid)):
        left = grid[j] + household.bequest_shift
        if left > 0:
            worth = household.beta * (now.bequest_weight * _utility(left, household.sigma))
            if abs(worth) == np.inf:
                return False
            future[j] += worth
        elif left < 0 or household.sigma >= 1:
            future[j] = -np.inf
    return True


@jit(nogil=True)
def _check_rows(
    low: int,
    high: int,
    households: Array,
    ages: Array,
    unit_grids: Array,
    levels: Array,
    transition: Array,
    value: Array,
    policy: Array,
    gaps: Array,
    scales: Array,
) -> None:
    _, n_ages, n_income, n_assets = value.shape
    n_persistent = transition.shape[1]
    n_shocks, grid, future = n_income // n_persistent, np.empty(n_assets), np.empty(n_assets)
    for row in range(low, high):
        slab, z = divmod(row, n_persistent)
        m, age = divmod(slab, n_ages)
        household, now = households[m], ages[m, age]
        for j, unit in enumerate(unit_grids[household.grid]):
            grid[j] = household.a_min + household.a_span * unit
        next_value = value[m, min(age + 1, n_ages - 1)]
        in_range = _continuation(household, now, grid, transition[now.transition, z], next_value, future)
        gaps[m, age, z], scales[m, age, z] = 0 if in_range else np.nan, 0
        if not in_range:
            continue
        for k in range(z * n_shocks, (z + 1) * n_shocks):
            income = now.pension + now.wage * levels[now.levels, k]
            gap, scale = _check_row(
                household, grid, income, future, now.first_choice, value[m, age, k], policy[m, age, k]
            )
            gaps[m, age, z] += gap
            scales[m, age, z] = max(scales[m, age, z], scale)
