"""The distribution under continuous choices, with a thread for each model. lottery.cu has the same steps.

Households that save between two nodes are split between them so that their mean is kept (Young, 2010).
Newborns choose at `initial_assets` itself, since a jump in the policy may lie between its two nodes.
"""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, ROLLED, jit
from verikernels._runtime.simd import clear
from verikernels._runtime.threads import spread
from verikernels.lifecycle.cpu.powers import raise_to
from verikernels.lifecycle.problem.continuous import AT_LIMIT, GROUP, ON_NODE, Choices
from verikernels.lifecycle.problem.discretise import Tables
from verikernels.lifecycle.problem.moments import RARE, quantiles_of


def carry(
    tables: Tables,
    choices: Choices,
    first_savings: Array,
    mass: Array,
    pooled: Array,
    tallies: Array,
    quantiles: Array,
) -> None:
    """Fill `mass`, shaped as the choices; `pooled`, (model, asset); and two arrays (model, age, column).

    `first_savings`, (model, income), is what newborns save.
    """
    households, ages, _, levels, transition, stationary = tables
    grids, by_age = tables.asset_grids(), np.zeros((*mass.shape[:2], mass.shape[3]))
    arrays = (households, ages, grids, levels, transition, stationary, *choices[1:], first_savings)
    mass[:, 0], pooled[:], tallies[:] = 0, 0, 0
    spread(_carry_stretch, len(mass), mass, *arrays, by_age, pooled, tallies, work_s=1e-8 * mass.size)
    quantiles[:] = quantiles_of(grids[:, None], by_age, smooth=True)


def _carry_stretch(low: int, high: int, mass: Array, *arrays: Array) -> None:
    """Carry these models with scratch arrays of their own."""
    _, _, n_income, n_assets = mass.shape
    moved, incomes, scratch = np.empty(n_assets), np.empty(n_income), np.empty((3, n_income + 1))
    newborns = np.empty((n_income, 1), np.int32), np.empty((n_income, 1)), np.empty((n_income, 1))
    _carry(low, high, mass, *arrays, moved, incomes, scratch, newborns)


@jit(**LINKED, _nrt=False)
def _step(
    grid: Array, chances: Array, policy: Array, savings: Array, mass: Array, moved: Array, next_mass: Array
) -> None:
    """Move `mass`, which like `policy` and `savings` has a row of states for each income, to the next age."""
    n_persistent, n_income = chances.shape
    n_shocks, last = n_income // n_persistent, len(grid) - 1
    clear(next_mass)
    for z in range(n_persistent):
        clear(moved)
        for k in range(z * n_shocks, (z + 1) * n_shocks):
            for i in range(mass.shape[1]):
                if mass[k, i] == 0 or policy[k, i] < 0:
                    continue
                j, above = np.uint64(policy[k, i]), np.uint64(min(policy[k, i] + 1, last))
                share = (savings[k, i] - grid[j]) / (grid[above] - grid[j]) if above > j else 0.0
                moved[j] += (1 - share) * mass[k, i]
                moved[above] += share * mass[k, i]
        for k in range(n_income):
            chance, row = chances[z, k], next_mass[k]
            if chance != 0:
                for node in range(last + 1):
                    row[node] += chance * moved[node]


@jit(**LINKED, _nrt=False)
def _lift(grid: Array, policy: Array, mass: Array) -> float:
    """Move those whom the split left on an infeasible node to the first feasible one. Return the cost."""
    cost = 0.0
    for k in range(len(mass)):
        first = 0
        while first < len(grid) and policy[k, first] < 0:
            first += 1
        if first == len(grid):
            continue
        for i in range(first):
            cost += mass[k, i] * (grid[first] - grid[i])
            mass[k, first] += mass[k, i]
            mass[k, i] = 0
    return cost


@jit(**LINKED, _nrt=False)
def _node_below(grid: Array, assets: float) -> int:
    """Return the last node at or below `assets`, or -1 if there is none or they are NaN."""
    low, high = -1, len(grid)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if grid[middle] <= assets else (low, middle)
    return low


@jit(**INLINED, _nrt=False)
def _between(values: Array, i: int, share: float) -> float:
    return values[i] if share == 0 else values[i] + share * (values[i + 1] - values[i])


@jit(**LINKED, _nrt=False)
def _euler_error(
    household: Array,
    now: Array,
    grid: Array,
    row: tuple[Array, ...],
    i: int,
    share: float,
    ahead: tuple[Array, ...],
    scratch: Array,
) -> float:
    """Return the Euler error at this share of the way from node i to the next, or NaN if it has none."""
    (policy, savings, consumption), (chances, incomes, next_consumption) = row, ahead
    saved, c = _between(savings, i, share), _between(consumption, i, share)
    # Where consumption falls, the two nodes are on different branches, and nobody chooses what lies between.
    is_jump = share != 0 and consumption[i + 1] < consumption[i] * (1 - AT_LIMIT)
    if is_jump or not (saved - now.limit > AT_LIMIT * c and saved < grid[-1]):
        return np.nan
    j = max(policy[i], 0)
    while grid[j + 1] <= saved:
        j += 1
    while j > 0 and grid[j] > saved:
        j -= 1
    onward, weights, ratios, n = (saved - grid[j]) / (grid[j + 1] - grid[j]), scratch[0], scratch[1], 0
    for k in range(len(chances)):
        is_off_floor = household.gross_return * saved + incomes[k] >= household.cash_floor
        if now.survival != 0 and chances[k] != 0 and is_off_floor:
            weights[n] = now.survival * household.gross_return * chances[k]
            ratios[n] = _between(next_consumption[k], j, onward) / c
            n += 1
    if now.bequest_weight != 0:
        weights[n], ratios[n] = now.bequest_weight, (saved + household.bequest_shift) / c
        n += 1
    raise_to(ratios[:n], -household.sigma, scratch[2])
    worth = 0.0
    for k in range(n):
        worth += weights[k] * scratch[2, k] if ratios[k] > 0 else np.nan
    worth *= household.beta
    error = abs(1 - worth ** (-1 / household.sigma)) if worth > 0 else np.nan
    # Near a natural limit c* is very steep in savings, but the right savings still lie in the same cell.
    return min(error, (grid[j + 1] - grid[j]) / c) if error < np.inf else np.nan


@jit(**LINKED, _nrt=False)
def _euler_errors(
    household: Array,
    now: Array,
    grid: Array,
    row: tuple[Array, ...],
    mass: Array,
    ahead: tuple[Array, ...],
    scratch: Array,
) -> tuple[float, float, float]:
    """Return the mass of one income's groups that have an Euler error, its weighted sum, and the largest."""
    interior = error_sum = error_max = 0.0
    for low in range(0, len(grid), GROUP):
        high, weight, moment = min(low + GROUP, len(grid)), 0.0, 0.0
        for i in range(np.uint64(low), np.uint64(high)):
            weight += mass[i]
            moment += mass[i] * (grid[i] - grid[low])
        if weight < RARE:
            continue
        centre, node = grid[low] + moment / weight, low
        while node + 1 < high and grid[node + 1] <= centre:
            node += 1
        share = (centre - grid[node]) / (grid[node + 1] - grid[node]) if node + 1 < high else 0.0
        if not abs(share - 0.5) < 0.5 - ON_NODE:
            node, share = node + (share > 0.5), 0.0
        error = _euler_error(household, now, grid, row, node, share, ahead, scratch)
        if error < np.inf:
            interior, error_sum, error_max = (
                interior + weight,
                error_sum + weight * error,
                max(error_max, error),
            )
    return interior, error_sum, error_max


@jit(**LINKED, _nrt=False)
def _tally(
    household: Array,
    now: Array,
    grid: Array,
    income: float,
    row: tuple[Array, ...],
    mpc: Array,
    mass: Array,
    sums: Array,
) -> None:
    """Add one income's states to `sums`, in the columns of `CONTINUOUS_TALLIES` in moments.py."""
    policy, savings, consumption = row
    held = consumed = living = received = stranded = constrained = spent = capped = 0.0
    for i in range(len(grid)):
        share = mass[i]
        if share == 0 or policy[i] < 0:
            stranded += share
            continue
        own = household.gross_return * grid[i] + income
        held += share * grid[i]
        consumed += share * consumption[i]
        living += share
        received += share * (max(own, household.cash_floor) - own)
        constrained += share * (savings[i] - now.limit <= AT_LIMIT * consumption[i])
        spent += share * mpc[i]
        capped += share * (policy[i] == len(grid) - 1)
    for column, total in enumerate((held, consumed, living * income, received, stranded, constrained)):
        sums[column] += total
    sums[9] += spent
    sums[10] += capped


@jit(**ROLLED)
def _carry(
    low: int,
    high: int,
    mass: Array,
    households: Array,
    ages: Array,
    grids: Array,
    levels: Array,
    transition: Array,
    stationary: Array,
    policy: Array,
    savings: Array,
    consumption: Array,
    mpc: Array,
    first_savings: Array,
    by_age: Array,
    pooled: Array,
    tallies: Array,
    moved: Array,
    incomes: Array,
    scratch: Array,
    newborns: tuple[Array, ...],
) -> None:
    _, n_ages, n_income, n_assets = mass.shape
    n_shocks, (nodes, saved, born) = n_income // transition.shape[1], newborns
    for m in range(low, high):
        household, grid = households[m], grids[m]
        for k, chance in enumerate(stationary[household.chain]):
            mass[m, 0, k, household.birth_asset] = (1 - household.birth_share) * chance
            if household.birth_share != 0:
                mass[m, 0, k, household.birth_asset + 1] = household.birth_share * chance
        for age in range(n_ages):
            now, older, sums = ages[m, age], min(age + 1, n_ages - 1), tallies[m, age]
            # Those who did not care about this age may really have no feasible choice in it.
            if age == 0 or (household.beta != 0 and ages[m, age - 1].survival != 0):
                sums[11] = _lift(grid, policy[m, age], mass[m, age])
            later, chances = ages[m, older], transition[now.transition]
            for k in range(n_income):
                incomes[k] = later.pension + later.wage * levels[later.levels, k]
            for k in range(n_income):
                row, living = (policy[m, age, k], savings[m, age, k], consumption[m, age, k]), mass[m, age, k]
                income = now.pension + now.wage * levels[now.levels, k]
                _tally(household, now, grid, income, row, mpc[m, age, k], living, sums)
                ahead = chances[k // n_shocks], incomes, consumption[m, older]
                interior, error_sum, error_max = _euler_errors(
                    household, now, grid, row, living, ahead, scratch
                )
                sums[6], sums[7], sums[8] = sums[6] + interior, sums[7] + error_sum, max(sums[8], error_max)
                for i in range(n_assets):
                    by_age[m, age, i] += living[i]
            for i in range(n_assets):
                pooled[m, i] += now.alive * by_age[m, age, i]
            if older > age == 0:
                for k in range(n_income):
                    saved[k, 0], born[k, 0] = first_savings[m, k], stationary[household.chain, k]
                    nodes[k, 0] = _node_below(grid, saved[k, 0])
                _step(grid, chances, nodes, saved, born, moved, mass[m, older])
            elif older > age:
                _step(grid, chances, policy[m, age], savings[m, age], mass[m, age], moved, mass[m, older])
