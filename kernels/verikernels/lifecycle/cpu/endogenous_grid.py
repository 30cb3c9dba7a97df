"""The CPU solver for continuous choices: endogenous grid points (Carroll, 2006) with an upper envelope.

problem/continuous.py states the problem. A thread owns a model. For each income, the states and each run of
knots over which a' + C rises are both sorted by cash, so one walk through them finds the run's candidates.
Values are compared only in states with several candidates.

A candidate is named by its piece: j for the cell above knot j, first - 1 for savings below the first knot or
at it, and the last node for savings at the top of the grid.
"""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, ROLLED, jit
from verikernels._runtime.simd import copy
from verikernels._runtime.threads import spread
from verikernels.lifecycle.cpu.knots import (
    ASSETS,
    CASH,
    CONSUMED,
    MPC,
    N_ROWS,
    SAVED,
    SPENT,
    UTILITY,
    WORTH,
    affords,
    choice_range,
    describe_cells,
    expect,
    expect_propensities,
    find_bends,
    match_values,
    move_first_knot,
    worth_in_cell,
)
from verikernels.lifecycle.cpu.powers import raise_to, utilities, utility
from verikernels.lifecycle.problem.continuous import Choices
from verikernels.lifecycle.problem.discretise import Tables

_NO_PIECE = -2


def solve(tables: Tables, choices: Choices, at_birth: Array) -> None:
    """Fill `choices`, and `at_birth`, (model, income, 2), with the value and savings at `initial_assets`."""
    work_s = 1e-8 * choices.value.size
    spread(_solve_stretch, len(at_birth), tables, choices, at_birth, work_s=work_s)


def _solve_stretch(low: int, high: int, tables: Tables, choices: Choices, at_birth: Array) -> None:
    """Solve these models with scratch arrays of their own."""
    _, _, n_income, n_assets = choices.value.shape
    knots, bequests = np.empty((N_ROWS, n_assets)), np.empty((2, n_assets))
    grid, cash = np.empty((2, n_assets))
    bends, one, one_policy = np.empty((n_income, n_assets)), np.empty((6, 1)), np.empty(1, np.int32)
    # These hold this age and the next, by the age's parity.
    marginal, (incomes, lowest) = np.empty((2, n_income, n_assets)), np.zeros((2, 2, n_income))
    scratch = knots, bequests, grid, cash, bends, one, one_policy, marginal, incomes, lowest
    _solve_models(low, high, *tables[:5], *choices, at_birth, scratch)


@jit(**INLINED, _nrt=False)
def _split(knots: Array, first: int, lowest: float, piece: int, cash: float) -> tuple[float, float, float]:
    """Return a candidate's savings, consumption and propensity to consume."""
    at = np.uint64(max(piece, first))
    if piece < first:
        gap = knots[ASSETS, at] - lowest
        whole = knots[SPENT, at] + gap
        mpc = knots[SPENT, at] / whole
        return min(lowest + (cash - lowest) * (gap / whole), knots[ASSETS, at]), (cash - lowest) * mpc, mpc
    if piece == knots.shape[1] - 1:
        return knots[ASSETS, at], cash - knots[ASSETS, at], 1.0
    extra = cash - knots[CASH, at]
    savings = min(knots[ASSETS, at] + extra * knots[SAVED, at], knots[ASSETS, np.uint64(piece + 1)])
    return savings, knots[SPENT, at] + extra * knots[CONSUMED, at], knots[MPC, at]


@jit(**INLINED, _nrt=False)
def _worth(
    sigma: float, knots: Array, first: int, lowest: float, piece: int, savings: float, u: float
) -> float:
    """Return W for a candidate whose consumption has the utility `u`."""
    if piece < first:
        gap = knots[ASSETS, first] - lowest
        loss = gap / knots[SPENT, first] * (knots[UTILITY, first] - u) if gap > 0 else 0.0
        return knots[WORTH, first] - loss
    if piece == knots.shape[1] - 1:
        return knots[WORTH, piece]
    return worth_in_cell(sigma, knots, piece, savings, u)


@jit(**LINKED, _nrt=False)
def _value_of(sigma: float, knots: Array, first: int, lowest: float, piece: int, cash: float) -> float:
    savings, c, _ = _split(knots, first, lowest, piece, cash)
    u = utility(c, sigma)
    return u + _worth(sigma, knots, first, lowest, piece, savings, u)


@jit(**LINKED, _nrt=False)
def _find_pieces(sigma: float, knots: Array, first: int, lowest: float, cash: Array, pieces: Array) -> None:
    """Fill `pieces` with each state's best candidate. `cash` is sorted, and all of it exceeds `lowest`."""
    ends, last, n, i = knots[CASH], knots.shape[1] - 1, len(cash), 0
    for state in range(n):
        pieces[state] = first - 1 if cash[state] < ends[first] else _NO_PIECE
    piece = first
    while piece <= last:
        if piece < last and not ends[piece + 1] > ends[piece]:
            piece += 1
            continue
        # A rising run begins here. The piece at the top continues it to infinite cash.
        while i > 0 and cash[i - 1] >= ends[piece]:
            i -= 1
        while i < n and cash[i] < ends[piece]:
            i += 1
        while piece <= last:
            end = ends[np.uint64(piece + 1)] if piece < last else np.inf
            if not end > ends[np.uint64(piece)]:
                break
            while i < n and cash[np.uint64(i)] < end:
                rival, own = np.int64(pieces[np.uint64(i)]), cash[np.uint64(i)]
                if rival == _NO_PIECE or _value_of(sigma, knots, first, lowest, piece, own) > _value_of(
                    sigma, knots, first, lowest, rival, own
                ):
                    pieces[np.uint64(i)] = piece
                i += 1
            piece += 1
        piece += 1


@jit(**LINKED, _nrt=False)
def _choose(
    household: Array,
    grid: Array,
    knots: Array,
    first: int,
    lowest: float,
    assets: Array,
    income: float,
    row: tuple[Array, ...],
    marginal: Array,
    cash: Array,
) -> None:
    """Solve the states with these sorted assets. `row` has the arrays of `Choices`, and `cash` is scratch."""
    value, policy, savings, consumption, mpc = row
    sigma, floor, n, last = household.sigma, household.cash_floor, len(assets), len(grid) - 1
    for i in range(n):
        cash[i] = max(household.gross_return * assets[i] + income, floor)
    poor = 0
    while poor < n and not affords(cash[poor], lowest):
        value[poor], policy[poor], marginal[poor] = -np.inf, -1, 0
        savings[poor] = consumption[poor] = mpc[poor] = np.nan
        poor += 1
    if poor == n:
        return
    _find_pieces(sigma, knots, first, lowest, cash[poor:n], policy[poor:])
    for i in range(np.uint64(poor), np.uint64(n)):
        savings[i], consumption[i], mpc[i] = _split(knots, first, lowest, np.int64(policy[i]), cash[i])
    raise_to(consumption[poor:], -sigma, marginal[poor:])
    utilities(consumption[poor:], marginal[poor:], sigma, value[poor:])
    for i in range(np.uint64(poor), np.uint64(n)):
        piece = int(policy[i])
        value[i] += _worth(sigma, knots, first, lowest, piece, savings[i], value[i])
        node = max(piece, first)
        while node < last and grid[np.uint64(node + 1)] <= savings[i]:
            node += 1
        while node > 0 and grid[np.uint64(node)] > savings[i]:
            node -= 1
        policy[i] = node
    # On the floor, a further unit only displaces a transfer.
    while poor < n and household.gross_return * assets[poor] + income < floor:
        marginal[poor] = mpc[poor] = 0
        poor += 1


@jit(**ROLLED)
def _solve_models(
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
    at_birth: Array,
    scratch: tuple[Array, ...],
) -> None:
    knots, bequests, grid, cash, bends, one, one_policy, marginal, incomes, lowest = scratch
    _, n_ages, n_income, n_assets = value.shape
    n_shocks, newborn = n_income // transition.shape[1], (one[0], one_policy, one[1], one[2], one[3])
    for m in range(low, high):
        household = households[m]
        for j in range(n_assets):
            grid[j] = household.a_min + household.a_span * unit_grids[household.grid, j]
            cash[j] = grid[j] + household.bequest_shift
        raise_to(cash, -household.sigma, bequests[1])
        utilities(cash, bequests[1], household.sigma, bequests[0])
        for age in range(n_ages - 1, -1, -1):
            now, older, here, there = ages[m, age], min(age + 1, n_ages - 1), age % 2, 1 - age % 2
            if now.floor_ahead > 0:
                find_bends(marginal[there], consumption[m, older], mpc[m, older], bends)
            for z in range(transition.shape[1]):
                chances, first = transition[now.transition, z], np.int64(0)
                ahead = chances, incomes[there], lowest[there]
                least, start = choice_range(household, now, grid, *ahead)
                if least < np.inf:
                    while first < n_assets - 1 and grid[first + 1] <= start:
                        first += 1
                    expect(household, now, grid, chances, value[m, older], marginal[there], bequests, knots)
                    if start > grid[first]:
                        move_first_knot(household, now, *ahead, consumption[m, older], knots, first, start)
                    if now.floor_ahead > 0:
                        expect_propensities(household, now, chances, bends, bequests, knots)
                        match_values(household.sigma, now.floor_ahead, knots, first)
                    describe_cells(household.sigma, now.floor_ahead, knots, first)
                problem = household, grid, knots, first, least
                for k in range(z * n_shocks, (z + 1) * n_shocks):
                    income = incomes[here, k] = now.pension + now.wage * levels[now.levels, k]
                    lowest[here, k], at = least, (m, age, k)
                    # In retirement the shock changes nothing.
                    if k > z * n_shocks and income == incomes[here, k - 1]:
                        for array in (value, savings, consumption, mpc):
                            copy(array[m, age, k - 1], array[at])
                        copy(policy[m, age, k - 1], policy[at])
                        copy(marginal[here, k - 1], marginal[here, k])
                    else:
                        row = value[at], policy[at], savings[at], consumption[at], mpc[at]
                        _choose(*problem, grid, income, row, marginal[here, k], cash)
                    if age == 0:
                        one[4, 0] = household.initial_assets
                        _choose(*problem, one[4], income, newborn, one[5], cash)
                        at_birth[m, k, 0], at_birth[m, k, 1] = one[0, 0], one[1, 0]
