"""The steps of forward.cu, with a thread for each model. Mass is added in the same order as there."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.threads import spread
from verikernels.lifecycle.problem.discretise import Tables
from verikernels.lifecycle.problem.moments import RARE


def carry(tables: Tables, policy: Array, mass: Array, pooled: Array, tallies: Array) -> None:
    """Fill `mass`, shaped as `policy`; `pooled`, (model, asset); and `tallies`, (model, age, column)."""
    mass[:], pooled[:], tallies[:] = 0, 0, 0
    households, ages, _, levels, transition, stationary = tables
    arrays = (households, ages, tables.asset_grids(), levels, transition, stationary)
    spread(_carry, len(policy), *arrays, policy, mass, pooled, tallies, RARE, work_s=1e-8 * policy.size)


@jit(**LINKED)
def _step(chances: Array, policy: Array, mass: Array, next_mass: Array) -> None:
    n_persistent, n_income = chances.shape
    n_shocks, n_assets = n_income // n_persistent, mass.shape[1]
    for z in range(n_persistent):
        moved = np.zeros(n_assets)
        for k in range(z * n_shocks, (z + 1) * n_shocks):
            for i in range(n_assets):
                if policy[k, i] >= 0:
                    moved[policy[k, i]] += mass[k, i]
        for k in range(n_income):
            chance, row = chances[z, k], next_mass[k]
            if chance != 0:
                for j in range(n_assets):
                    row[j] += chance * moved[j]


@jit(**LINKED)
def _marginal_utility(
    household: Array, now: Array, grid: Array, levels: Array, policy: Array, mass: Array, marginal: Array
) -> None:
    """Fill `marginal` with the marginal utility of cash, in the states that are reached."""
    for k in range(len(levels)):
        for i, a in enumerate(grid):
            own = household.gross_return * a + (now.pension + now.wage * levels[k])
            # On the floor, a further unit only displaces a transfer.
            counts = mass[k, i] != 0 and own >= household.cash_floor and policy[k, i] >= 0
            marginal[k, i] = (own - grid[policy[k, i]]) ** -household.sigma if counts else 0


@jit(**LINKED)
def _euler_consumption(household: Array, now: Array, a: float, chances: Array, marginal: Array) -> float:
    """Return the consumption that meets the Euler equation at next assets `a`, or inf if there is none."""
    expected = 0.0
    if now.survival != 0:
        for k in range(len(chances)):
            expected += chances[k] * marginal[k]
    left = now.bequest_weight * (a + household.bequest_shift) ** -household.sigma if now.bequest_weight else 0
    worth = household.beta * (now.survival * household.gross_return * expected + left)
    return worth ** (-1 / household.sigma) if 0 < worth < np.inf and household.sigma > 0 else np.inf


@jit(**LINKED)
def _tally(
    household: Array,
    now: Array,
    grid: Array,
    levels: Array,
    chances: Array,
    marginal: Array,
    policy: Array,
    mass: Array,
    rare: float,
) -> tuple[float, ...]:
    """Return one age's sums, in the order of `TALLIES` in moments.py."""
    held = consumed = earned = received = stranded = constrained = interior = error_sum = error_max = 0.0
    n_shocks = len(levels) // len(chances)
    for z in range(len(chances)):
        wanted = np.full(len(grid), np.nan)
        for k in range(z * n_shocks, (z + 1) * n_shocks):
            income = now.pension + now.wage * levels[k]
            for i, a in enumerate(grid):
                share, j = mass[k, i], policy[k, i]
                if share == 0 or j < 0:
                    stranded += share
                    continue
                own = household.gross_return * a + income
                cash = max(own, household.cash_floor)
                held += share * a
                consumed += share * (cash - grid[j])
                earned += share * income
                received += share * (cash - own)
                constrained += share * (j == now.first_choice)
                if j == now.first_choice or j == len(grid) - 1 or share < rare:
                    continue
                if np.isnan(wanted[j]):
                    wanted[j] = _euler_consumption(household, now, grid[j], chances[z], marginal[:, j])
                if wanted[j] < np.inf:
                    error = abs(1 - wanted[j] / (cash - grid[j]))
                    interior += share
                    error_sum += share * error
                    error_max = max(error_max, error)
    return held, consumed, earned, received, stranded, constrained, interior, error_sum, error_max


@jit(nogil=True)
def _carry(
    low: int,
    high: int,
    households: Array,
    ages: Array,
    grids: Array,
    levels: Array,
    transition: Array,
    stationary: Array,
    policy: Array,
    mass: Array,
    pooled: Array,
    tallies: Array,
    rare: float,
) -> None:
    _, n_ages, n_income, n_assets = mass.shape
    marginal = np.zeros((n_income, n_assets))
    for m in range(low, high):
        household, grid = households[m], grids[m]
        for k, chance in enumerate(stationary[household.chain]):
            mass[m, 0, k, household.birth_asset] = (1 - household.birth_share) * chance
            if household.birth_share != 0:
                mass[m, 0, k, household.birth_asset + 1] = household.birth_share * chance
        for age in range(n_ages):
            now, living, choices = ages[m, age], mass[m, age], policy[m, age]
            chances = transition[now.transition]
            if age + 1 < n_ages:
                later, older = ages[m, age + 1], mass[m, age + 1]
                _step(chances, choices, living, older)
                _marginal_utility(
                    household, later, grid, levels[later.levels], policy[m, age + 1], older, marginal
                )
            sums = _tally(household, now, grid, levels[now.levels], chances, marginal, choices, living, rare)
            for column, total in enumerate(sums):
                tallies[m, age, column] = total
            for i in range(n_assets):
                of_age = 0.0
                for k in range(n_income):
                    of_age += living[k, i]
                pooled[m, i] += now.alive * of_age
