"""The CPU solver: the search of solve.cu, with a thread for each (model, income) row of an age.

Utility is the costly part, and it is concave, so its tangent at the best choice so far bounds it from
above. A choice that loses even by that bound is passed over without evaluating it. This assumes nothing
about the continuation value, and every choice in the range is still considered.
"""

import math

import numpy as np

from verikernels.backends import Array
from verikernels.jitting import jit
from verikernels.lifecycle.model import Tables
from verikernels.threads import spread
from verikernels.verdicts import Status

_MOST_FACTORS = 16


def solve(tables: Tables, value: Array, policy: Array, welfare: Array, status: Array) -> None:
    """Fill `value` and `policy`, (model, age, income, asset), and `welfare` and `status`, (model,)."""
    n_models, n_ages, n_income, n_assets = value.shape
    rows = n_models * n_income
    for age in reversed(range(n_ages)):
        spread(_solve_age, rows, *tables[:4], age, value, policy, work_s=2e-8 * rows * n_assets)
    _welfare(tables.households, tables.stationary, value, welfare)
    status[:] = np.where(welfare == -np.inf, Status.INFEASIBLE, Status.OK)


@jit(error_model="numpy", inline="always")
def _utility(c: float, sigma: float, factors: int) -> tuple[float, float]:
    """u(c) and u'(c), for c > 0. `factors` is sigma - 1 where that is a small whole number, else -1."""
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


@jit(error_model="numpy", inline="always")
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
@jit(error_model="numpy", _nrt=False)
def _search(
    cash: Array, grid: Array, future: Array, first: int, sigma: float, value: Array, policy: Array
) -> None:
    last = len(grid) - 1
    factors = int(sigma) - 1 if sigma == math.floor(sigma) and sigma <= _MOST_FACTORS + 1 else -1
    value[last], policy[last] = _best(cash[last], first, last, grid, future, sigma, factors)
    value[0], policy[0] = _best(cash[0], first, policy[last], grid, future, sigma, factors)
    stride = 1
    while 2 * stride < last:
        stride *= 2
    while stride:
        for i in range(stride, last, 2 * stride):
            low = max(policy[np.uint64(i - stride)], first)
            high = policy[np.uint64(min(i + stride, last))]
            at = np.uint64(i)
            value[at], policy[at] = _best(cash[at], low, high, grid, future, sigma, factors)
        stride //= 2


@jit(error_model="numpy")
def _expect(chances: Array, beta: float, next_value: Array, future: Array) -> None:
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
    for j in range(len(future)):
        future[j] *= beta


@jit(error_model="numpy")
def _solve_row(
    household: Array,
    unit_grid: Array,
    level: float,
    chances: Array,
    age: int,
    z: int,
    value: Array,
    policy: Array,
) -> None:
    n_ages, _, n_assets = value.shape
    grid, cash, future = np.empty(n_assets), np.empty(n_assets), np.zeros(n_assets)
    for i in range(n_assets):
        grid[i] = household.a_min + household.a_span * unit_grid[i]
        cash[i] = household.gross_return * grid[i] + household.w * level
    if age + 1 < n_ages and household.beta != 0:
        _expect(chances, household.beta, value[age + 1], future)
    first = household.first_solvent if age + 1 == n_ages else 0
    _search(cash, grid, future, first, household.sigma, value[age, z], policy[age, z])


@jit(nogil=True)
def _solve_age(
    low: int,
    high: int,
    households: Array,
    unit_grid: Array,
    levels: Array,
    transition: Array,
    age: int,
    value: Array,
    policy: Array,
) -> None:
    n_income = value.shape[2]
    for row in range(low, high):
        m, z = divmod(row, n_income)
        chain = households[m].chain
        _solve_row(
            households[m], unit_grid, levels[chain, z], transition[chain, z], age, z, value[m], policy[m]
        )


@jit()
def _welfare(households: Array, stationary: Array, value: Array, welfare: Array) -> None:
    for m, household in enumerate(households):
        total = 0.0
        for z, chance in enumerate(stationary[household.chain]):
            if chance != 0:
                at_birth = (1 - household.birth_share) * value[m, 0, z, household.birth_asset]
                if household.birth_share != 0:
                    at_birth += household.birth_share * value[m, 0, z, household.birth_asset + 1]
                total += chance * at_birth
        welfare[m] = total
