"""The solver's continuation for one (age, z): the knots that problem/continuous.py defines.

They are a table with a column for each node. The first knot takes the column of the node at or below it.
"""

import math

import numpy as np

from verikernels._runtime.arithmetic import square
from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.simd import clear
from verikernels.lifecycle.cpu.powers import raise_to, utilities, utility
from verikernels.lifecycle.problem.continuous import (
    LEAST_MARGIN,
    LEAST_OFFSET,
    MOST_SCALING,
    NEAR_LOG,
    NEARLY_FLAT,
    NO_RETURN,
    ROUNDED_RISE,
    SMALL_RISE,
    TIE,
)

# The table's rows: a', W, W', C, u(C) and a' + C. The next four describe the cell above the knot: the slopes
# of consumption and savings in cash; dW / du(C), which is NaN where a series takes its place; and the
# propensity to consume. The last is the propensity at the node, which is set only before a floor.
ASSETS, WORTH, MARGINAL, SPENT, UTILITY, CASH, CONSUMED, SAVED, GAIN, MPC, NODE_MPC = range(11)
N_ROWS = 11


@jit(**INLINED, _nrt=False)
def affords(cash: float, lowest: float) -> bool:
    return cash - lowest > LEAST_MARGIN * abs(lowest)


@jit(**LINKED, _nrt=False)
def choice_range(
    household: Array, now: Array, grid: Array, chances: Array, incomes: Array, next_lowest: Array
) -> tuple[float, float]:
    """Return the lowest choice and the first knot, or inf if there is no choice.

    `chances`, `incomes` and `next_lowest` run over the next age's income states.
    """
    natural, top = -np.inf, grid[-1]
    if household.beta != 0 and now.survival != 0:
        for k in range(len(chances)):
            if chances[k] != 0 and not affords(household.cash_floor, next_lowest[k]):
                natural = max(natural, (next_lowest[k] - incomes[k]) / household.gross_return)
    if household.beta != 0 and now.bequest_weight != 0:
        natural = max(natural, -household.bequest_shift)
    if now.limit > top or natural >= top:
        return np.inf, np.inf
    offset = (max(natural - household.a_min, 0) + LEAST_OFFSET * household.a_span) / (2 * len(grid))
    return max(natural, now.limit), max(natural + min(offset, (top - natural) / 2), now.limit)


@jit(**LINKED, _nrt=False)
def _add_scaled(factor: float, terms: Array, sums: Array) -> None:
    for j in range(len(sums)):
        sums[j] += factor * terms[j]


@jit(**LINKED, _nrt=False)
def expect(
    household: Array,
    now: Array,
    grid: Array,
    chances: Array,
    next_value: Array,
    next_marginal: Array,
    bequests: Array,
    knots: Array,
) -> None:
    """Fill in the nodes' a', W, W', C and u(C). `bequests` has the utility of each node, and its slope."""
    worth, marginal, spent = knots[WORTH], knots[MARGINAL], knots[SPENT]
    for j in range(len(grid)):
        knots[ASSETS, j], worth[j], marginal[j] = grid[j], 0, 0
    # A term of zero weight is absent, even where its value is -inf.
    discount = household.beta * now.survival
    for k in range(len(chances)):
        if discount != 0 and chances[k] != 0:
            _add_scaled(discount * chances[k], next_value[k], worth)
            _add_scaled(discount * chances[k] * household.gross_return, next_marginal[k], marginal)
    if household.beta != 0 and now.bequest_weight != 0:
        _add_scaled(household.beta * now.bequest_weight, bequests[0], worth)
        _add_scaled(household.beta * now.bequest_weight, bequests[1], marginal)
    raise_to(marginal, -1 / household.sigma, spent)
    for j in range(len(grid)):
        spent[j] = spent[j] if (marginal[j] > 0) & (spent[j] < NO_RETURN) else NO_RETURN
    utilities(spent, marginal, household.sigma, knots[UTILITY])


@jit(**LINKED, _nrt=False)
def find_bends(marginal: Array, consumption: Array, mpc: Array, bends: Array) -> None:
    """Fill `bends`, (income, asset), with how fast marginal utility falls with cash, over sigma."""
    for k in range(len(bends)):
        for j in range(bends.shape[1]):
            bend = marginal[k, j] * (mpc[k, j] / consumption[k, j])
            bends[k, j] = bend if marginal[k, j] > 0 else 0.0


@jit(**LINKED, _nrt=False)
def expect_propensities(
    household: Array, now: Array, chances: Array, next_bends: Array, bequests: Array, knots: Array
) -> None:
    """Fill in the nodes' propensities. W' and C must still be those of `expect`."""
    bend, discount = knots[NODE_MPC], household.beta * now.survival * square(household.gross_return)
    clear(bend)
    for k in range(len(chances)):
        if discount != 0 and chances[k] != 0:
            _add_scaled(discount * chances[k], next_bends[k], bend)
    if household.beta != 0 and now.bequest_weight != 0:
        for j in range(len(bend)):
            left = knots[ASSETS, j] + household.bequest_shift
            bend[j] += household.beta * now.bequest_weight * (bequests[1, j] / left)
    for j in range(len(bend)):
        slope = max(knots[SPENT, j] * (bend[j] / knots[MARGINAL, j]), 0.0)
        bend[j] = 1 - 1 / (1 + slope) if knots[MARGINAL, j] > 0 else 1.0


@jit(**INLINED, _nrt=False)
def _needs_series(left: float, right: float, sigma: float) -> bool:
    return (max(left, right) >= NO_RETURN) | ((1 + sigma) * abs(right - left) < NEARLY_FLAT * left)


@jit(**INLINED, _nrt=False)
def _integral(sigma: float, knots: Array, j: int) -> float:
    """Integrate W' over the cell above knot j."""
    left, right, width = knots[SPENT, j], knots[SPENT, j + 1], knots[ASSETS, j + 1] - knots[ASSETS, j]
    if _needs_series(left, right, sigma):
        return (knots[MARGINAL, j] + knots[MARGINAL, j + 1]) / 2 * width
    rise = knots[UTILITY, j + 1] - knots[UTILITY, j]
    if 0 < abs(1 - sigma) < NEAR_LOG:
        rise = knots[UTILITY, j] * math.expm1((1 - sigma) * math.log(right / left))
    return rise / (right - left) * width


@jit(**LINKED, _nrt=False)
def move_first_knot(
    household: Array,
    now: Array,
    chances: Array,
    incomes: Array,
    next_lowest: Array,
    next_consumption: Array,
    knots: Array,
    first: int,
    start: float,
) -> None:
    """Move the knot in column `first` up to `start`, which lies below the next node."""
    sigma, gross_return, above = household.sigma, household.gross_return, knots[ASSETS, first + 1]
    share, marginal = (start - knots[ASSETS, first]) / (above - knots[ASSETS, first]), 0.0
    for k in range(len(chances)):
        own = gross_return * start + incomes[k]
        if household.beta == 0 or now.survival == 0 or chances[k] == 0 or own < household.cash_floor:
            continue
        low, high = next_consumption[k, first], next_consumption[k, first + 1]
        if np.isnan(low):
            c = high * (own - next_lowest[k]) / (gross_return * above + incomes[k] - next_lowest[k])
        else:
            c = low + share * (high - low)
        marginal += household.beta * now.survival * chances[k] * gross_return * c**-sigma
    if household.beta != 0 and now.bequest_weight != 0:
        marginal += household.beta * now.bequest_weight * (start + household.bequest_shift) ** -sigma
    spent = min(marginal ** (-1 / sigma), NO_RETURN)
    knots[ASSETS, first], knots[MARGINAL, first] = start, marginal
    knots[SPENT, first], knots[UTILITY, first] = spent, utility(spent, sigma)
    knots[WORTH, first] = knots[WORTH, first + 1] - _integral(sigma, knots, first)


@jit(**LINKED, _nrt=False)
def match_values(sigma: float, strength: float, knots: Array, first: int) -> None:
    """Scale each inner node's W' so that its integral over the node's two cells is the rise of W."""
    worth, marginal, spent, u = knots[WORTH], knots[MARGINAL], knots[SPENT], knots[UTILITY]
    integral, last = knots[GAIN], len(worth) - 1
    for j in range(first, last):
        integral[j] = _integral(sigma, knots, j)
    for j in range(first + 1, last):
        expected = integral[j - 1] + integral[j]
        doubt = (SMALL_RISE * spent[j] * marginal[j] + ROUNDED_RISE * abs(worth[j])) / expected
        excess = ((worth[j + 1] - worth[j - 1]) / expected - 1) / (1 + doubt * doubt)
        marginal[j] *= 1 + strength * min(max(excess, -MOST_SCALING), MOST_SCALING) if expected > 0 else 1
    inner = slice(first + 1, last)
    raise_to(marginal[inner], -1 / sigma, spent[inner])
    for j in range(first + 1, last):
        spent[j] = spent[j] if (marginal[j] > 0) & (spent[j] < NO_RETURN) else NO_RETURN
    utilities(spent[inner], marginal[inner], sigma, u[inner])


@jit(**LINKED, _nrt=False)
def describe_cells(sigma: float, floor_ahead: float, knots: Array, first: int) -> None:
    """Fill in a' + C, and the four rows that describe the cells."""
    assets, worth, spent, u = knots[ASSETS], knots[WORTH], knots[SPENT], knots[UTILITY]
    cash, consumed, saved, gain, mpc = knots[CASH], knots[CONSUMED], knots[SAVED], knots[GAIN], knots[MPC]
    for j in range(len(assets)):
        cash[j] = assets[j] + spent[j] * (1 - TIE)
    for j in range(len(assets) - 1):
        width, rise = assets[j + 1] - assets[j], spent[j + 1] - spent[j]
        # A fall of C by rounding alone must not make the propensity negative.
        rise = 0.0 if (rise < 0) & (rise > -TIE * spent[j]) else rise
        consumed[j], saved[j] = rise / (width + rise), width / (width + rise)
        mpc[j] = consumed[j]
    if floor_ahead > 0:
        for j in range(first, len(assets) - 1):
            mean = (knots[NODE_MPC, max(j, first + 1)] + knots[NODE_MPC, j + 1]) / 2
            mpc[j] = (1 - floor_ahead) * consumed[j] + floor_ahead * mean
    for j in range(len(assets) - 1):
        slope = (worth[j + 1] - worth[j]) / (u[j + 1] - u[j])
        gain[j] = np.nan if _needs_series(spent[j], spent[j + 1], sigma) else slope


@jit(**INLINED, _nrt=False)
def worth_in_cell(sigma: float, knots: Array, j: int, savings: float, u: float) -> float:
    """Return W at savings in the cell above knot j, where the utility of C is `u`."""
    at, above = np.uint64(j), np.uint64(j + 1)
    if not np.isnan(knots[GAIN, at]):
        return knots[WORTH, above] + knots[GAIN, at] * (u - knots[UTILITY, above])
    left, right, width = knots[SPENT, at], knots[SPENT, above], knots[ASSETS, above] - knots[ASSETS, at]
    share = (savings - knots[ASSETS, at]) / width if width > 0 else 0.0
    bend = 0.0 if max(left, right) >= NO_RETURN else sigma * (right - left) / (2 * left)
    return knots[WORTH, at] + share * (1 + bend * (1 - share)) * (knots[WORTH, above] - knots[WORTH, at])
