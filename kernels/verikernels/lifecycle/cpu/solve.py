"""The CPU solver: the search of solve.cu, with a thread for each (model, z) of an age.

Utility is the costly part, and it is concave, so its tangent at the best choice so far bounds it from
above. A choice that loses even by that bound is passed over without evaluating it. This assumes nothing
about the continuation value, and every choice in the range is still considered.
"""

import math

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.threads import spread
from verikernels.lifecycle.problem.discretise import Tables
from verikernels.verdicts import Status

_MOST_FACTORS = 16


def solve(tables: Tables, value: Array, policy: Array, welfare: Array, status: Array) -> None:
    """Fill `value` and `policy`, (model, age, income, asset), and `welfare` and `status`, (model,)."""
    n_models, n_ages, n_income, n_assets = value.shape
    bequests = np.empty((n_models if tables.ages["bequest_weight"].any() else 0, n_assets))
    _value_bequests(tables.households, tables.unit_grids, bequests)
    rows, work_s = n_models * tables.transition.shape[1], 2e-8 * n_models * n_income * n_assets
    for age in reversed(range(n_ages)):
        spread(_solve_age, rows, *tables[:5], bequests, age, value, policy, work_s=work_s)
    _welfare(tables.households, tables.stationary, value, welfare)
    status[:] = np.where(welfare == -np.inf, Status.INFEASIBLE, Status.OK)


@jit(**INLINED, _nrt=False)
def _factors(sigma: float) -> int:
    """Return sigma - 1 where that is a small whole number, and otherwise -1."""
    return int(sigma) - 1 if sigma == math.floor(sigma) and sigma <= _MOST_FACTORS + 1 else -1


@jit(**INLINED, _nrt=False)
def _utility(c: float, sigma: float, factors: int) -> tuple[float, float]:
    """u(c) and u'(c), for c > 0."""
    if factors == 0:
        return math.log(c), 1.0 / c
    if factors > 0:
        power = c
        for _ in range(factors - 1):
            power *= c
        u = -1.0 / (factors * power)
        return u, -factors * u / c
    power = c if sigma == 0 else math.exp((1.0 - sigma) * math.log(c))
    return power * (1.0 / (1.0 - sigma)), power * (1.0 / c)


@jit(**INLINED, _nrt=False)
def _best(
    cash: float, low: int, high: int, grid: Array, future: Array, sigma: float, factors: int
) -> tuple[float, int]:
    """The best value among choices low ... high, and the lowest choice that has it."""
    while high >= low and cash <= grid[np.uint64(high)]:
        high -= 1
    if high < low:
        return -np.inf, -1
    if factors == 1:
        # One division is cheaper than the branch that would avoid it.
        top, best = -np.inf, -1
        for j in range(low, high + 1):
            v = future[np.uint64(j)] - 1.0 / (cash - grid[np.uint64(j)])
            best = j if v > top else best
            top = v if v > top else top
        return top, best
    start = best = (low + high) >> 1
    anchor = cash - grid[np.uint64(start)]
    u, slope = _utility(anchor, sigma, factors)
    top = u + future[np.uint64(start)]
    for j in range(low, high + 1):
        # Unsigned indices spare Numba its test for negative ones.
        c, later = cash - grid[np.uint64(j)], future[np.uint64(j)]
        if (j == start) | ((u + slope * (c - anchor)) + later < top):
            continue
        own, own_slope = _utility(c, sigma, factors)
        if own + later > top or (own + later == top and j < best):
            top, best, anchor, u, slope = own + later, j, c, own, own_slope
    return top, best if top > -np.inf else -1


# Without reference counting, which would otherwise take a third of the time.
@jit(**LINKED, _nrt=False)
def _search(
    cash: Array, grid: Array, future: Array, first: int, sigma: float, value: Array, policy: Array
) -> None:
    last, factors = len(grid) - 1, _factors(sigma)
    value[last], policy[last] = _best(cash[last], first, last, grid, future, sigma, factors)
    value[0], policy[0] = _best(cash[0], first, np.int64(policy[last]), grid, future, sigma, factors)
    stride = 1
    while 2 * stride < last:
        stride *= 2
    while stride:
        for i in range(stride, last, 2 * stride):
            low = max(policy[np.uint64(i - stride)], first)
            high = np.int64(policy[np.uint64(min(i + stride, last))])
            at = np.uint64(i)
            value[at], policy[at] = _best(cash[at], low, high, grid, future, sigma, factors)
        stride //= 2


@jit(**LINKED)
def _expect(chances: Array, next_value: Array, future: Array) -> None:
    terms = np.flatnonzero(chances)
    for k in terms[: len(terms) % 3]:
        p, x = chances[k], next_value[k]
        for j in range(len(future)):
            future[j] += p * x[j]
    # Three terms a pass, added in the same order as one by one, save loads and stores.
    for at in range(len(terms) % 3, len(terms), 3):
        p, q, r = chances[terms[at]], chances[terms[at + 1]], chances[terms[at + 2]]
        x, y, z = next_value[terms[at]], next_value[terms[at + 1]], next_value[terms[at + 2]]
        for j in range(len(future)):
            future[j] = future[j] + p * x[j] + q * y[j] + r * z[j]


@jit(error_model="numpy")
def _value_bequests(households: Array, unit_grids: Array, bequests: Array) -> None:
    for m in range(len(bequests)):
        household = households[m]
        for j, unit in enumerate(unit_grids[household.grid]):
            left = household.a_min + household.a_span * unit + household.bequest_shift
            if left > 0:
                bequests[m, j] = _utility(left, household.sigma, _factors(household.sigma))[0]
            else:
                bequests[m, j] = 0 if left == 0 and household.sigma < 1 else -np.inf


@jit(error_model="numpy", nogil=True)
def _solve_age(
    low: int,
    high: int,
    households: Array,
    ages: Array,
    unit_grids: Array,
    levels: Array,
    transition: Array,
    bequests: Array,
    age: int,
    value: Array,
    policy: Array,
) -> None:
    _, n_persistent, n_income = transition.shape
    n_shocks, n_assets = n_income // n_persistent, value.shape[3]
    grid, cash, future = np.empty(n_assets), np.empty(n_assets), np.empty(n_assets)
    for row in range(low, high):
        m, z = divmod(row, n_persistent)
        household, now = households[m], ages[m, age]
        beta, survival, unit_grid = household.beta, now.survival, unit_grids[household.grid]
        a_min, a_span, gross_return = household.a_min, household.a_span, household.gross_return
        for i in range(n_assets):
            grid[i], future[i] = a_min + a_span * unit_grid[i], 0
        # A term of zero weight is absent, even where its value is -inf.
        if beta != 0 and survival != 0:
            _expect(transition[now.transition, z], value[m, age + 1], future)
        if beta != 0 and now.bequest_weight != 0:
            for j in range(n_assets):
                future[j] = beta * (survival * future[j] + now.bequest_weight * bequests[m, j])
        else:
            for j in range(n_assets):
                future[j] = beta * (survival * future[j])
        solved = np.nan
        for k in range(z * n_shocks, (z + 1) * n_shocks):
            income, floor = now.pension + now.wage * levels[now.levels, k], household.cash_floor
            # In retirement the shock changes nothing.
            if income == solved:
                for i in range(n_assets):
                    value[m, age, k, i], policy[m, age, k, i] = (
                        value[m, age, k - 1, i],
                        policy[m, age, k - 1, i],
                    )
                continue
            solved = income
            for i in range(n_assets):
                own = gross_return * grid[i] + income
                cash[i] = floor if own < floor else own
            _search(
                cash,
                grid,
                future,
                np.int64(now.first_choice),
                household.sigma,
                value[m, age, k],
                policy[m, age, k],
            )


@jit()
def _welfare(households: Array, stationary: Array, value: Array, welfare: Array) -> None:
    for m, household in enumerate(households):
        total = 0.0
        for k, chance in enumerate(stationary[household.chain]):
            if chance != 0:
                at_birth = (1 - household.birth_share) * value[m, 0, k, household.birth_asset]
                if household.birth_share != 0:
                    at_birth += household.birth_share * value[m, 0, k, household.birth_asset + 1]
                total += chance * at_birth
        welfare[m] = total
