"""The verifier's own construction of the problem in problem/continuous.py, for one (age, z).

A curve is a table with a column for each node. The first knot takes the column of the node at or below it.
"""

import math

import numpy as np

from verikernels._runtime.arithmetic import square
from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels._runtime.simd import clear
from verikernels.lifecycle.problem.continuous import (
    LEAST_MARGIN,
    LEAST_OFFSET,
    MOST_SCALING,
    NEAR_LOG,
    NEARLY_FLAT,
    NO_RETURN,
    ROUNDED_RISE,
    SMALL_RISE,
)

# Beyond these, a power has lost digits or is about to overflow.
SMALLEST, LARGEST = 1e-290, 1e290
# The rows of a curve: a', C, u(C), W and W' at each knot; and before a floor, the propensity to consume.
A, C, U, W, SLOPE, MPC = range(6)
N_ROWS = 6

Problem = tuple[float, Array, int, float]
"""sigma, the curve, the column of its first knot, and the lowest choice."""


@jit(**INLINED, _nrt=False)
def marginal_utility(c: float, sigma: float) -> float:
    return 1 / (c * c) if sigma == 2 else c**-sigma


@jit(**INLINED, _nrt=False)
def utility(c: float, marginal: float, sigma: float) -> float:
    return math.log(c) if sigma == 1 else c * marginal / (1 - sigma)


@jit(**INLINED, _nrt=False)
def is_feasible(cash: float, lowest: float) -> bool:
    return cash - lowest > LEAST_MARGIN * abs(lowest)


@jit(**INLINED, _nrt=False)
def _is_flat(curve: Array, j: int, sigma: float) -> bool:
    left, right = curve[C, j], curve[C, j + 1]
    return max(left, right) >= NO_RETURN or (1 + sigma) * abs(right - left) < NEARLY_FLAT * left


@jit(**LINKED, _nrt=False)
def choice_bounds(
    household: Array, now: Array, grid: Array, chances: Array, incomes: Array, next_lowest: Array
) -> tuple[float, float]:
    """Return the lowest choice and the first knot. Both are infinite if there is no choice."""
    natural = -household.bequest_shift if now.bequest_weight != 0 else -np.inf
    for k, chance in enumerate(chances):
        if now.survival != 0 and chance != 0 and not is_feasible(household.cash_floor, next_lowest[k]):
            natural = max(natural, (next_lowest[k] - incomes[k]) / household.gross_return)
    if household.beta == 0:
        natural = -np.inf
    if not (natural < grid[-1] and now.limit <= grid[-1]):
        return np.inf, np.inf
    reach = max(natural - household.a_min, 0) + LEAST_OFFSET * household.a_span
    start = natural + min(reach / (2 * len(grid)), (grid[-1] - natural) / 2)
    return max(natural, now.limit), max(start, now.limit)


@jit(**INLINED, _nrt=False)
def _integral(curve: Array, j: int, sigma: float) -> float:
    """Integrate W' = u'(C) over the cell above knot j."""
    width = curve[A, j + 1] - curve[A, j]
    if _is_flat(curve, j, sigma):
        return width * (curve[SLOPE, j] + curve[SLOPE, j + 1]) / 2
    rise = curve[U, j + 1] - curve[U, j]
    if 0 < abs(1 - sigma) < NEAR_LOG:
        rise = curve[U, j] * math.expm1((1 - sigma) * math.log(curve[C, j + 1] / curve[C, j]))
    return width * (rise / (curve[C, j + 1] - curve[C, j]))


@jit(**INLINED, _nrt=False)
def _set_slope(curve: Array, j: int, slope: float, sigma: float) -> None:
    c = min(slope ** (-1 / sigma), NO_RETURN)
    curve[SLOPE, j], curve[C, j], curve[U, j] = slope, c, utility(c, slope, sigma)


@jit(**LINKED, _nrt=False)
def _scale_slopes(curve: Array, first: int, strength: float, sigma: float) -> None:
    """Make W' at the inner knots agree with the rise of W around them."""
    below = 0.0
    for j in range(first, curve.shape[1] - 1):
        above = _integral(curve, j, sigma)
        if j > first and below + above > 0:
            least = SMALL_RISE * curve[C, j] * curve[SLOPE, j] + ROUNDED_RISE * abs(curve[W, j])
            ratio = (curve[W, j + 1] - curve[W, j - 1]) / (below + above)
            change = min(
                max((ratio - 1) / (1 + square(least / (below + above))), -MOST_SCALING), MOST_SCALING
            )
            _set_slope(curve, j, curve[SLOPE, j] * (1 + strength * change), sigma)
        below = above


@jit(**LINKED, _nrt=False)
def _set_propensities(
    household: Array, now: Array, chances: Array, next_bends: Array, first: int, curve: Array
) -> None:
    """Differentiate the Euler equation at the nodes above the first knot, before W' is scaled."""
    expected = curve[MPC]
    clear(expected)
    for k, chance in enumerate(chances):
        if household.beta != 0 and now.survival != 0 and chance != 0:
            for j in range(len(expected)):
                expected[j] += chance * next_bends[k, j]
    for j in range(first + 1, len(expected)):
        bend, left = (
            now.survival * square(household.gross_return) * expected[j],
            curve[A, j] + household.bequest_shift,
        )
        if household.beta != 0 and now.bequest_weight != 0:
            bend += now.bequest_weight * marginal_utility(left, household.sigma) / left
        steepness = max(curve[C, j] * (household.beta * bend / curve[SLOPE, j]), 0.0)
        curve[MPC, j] = 1 - 1 / (1 + steepness) if curve[SLOPE, j] > 0 else 1.0


@jit(**LINKED, _nrt=False)
def build_curve(
    household: Array,
    now: Array,
    grid: Array,
    ahead: tuple[Array, ...],
    first: int,
    start: float,
    curve: Array,
) -> bool:
    """Fill `curve` from column `first` on. Return whether it stays in range."""
    chances, incomes, next_lowest, next_value, next_consumption, next_marginal, next_bends = ahead
    sigma, gross_return, is_off_node = household.sigma, household.gross_return, start > grid[first]
    worth, slope, at_start = curve[W], curve[SLOPE], 0.0
    clear(worth)
    clear(slope)
    for k, chance in enumerate(chances):
        if household.beta == 0 or now.survival == 0 or chance == 0:
            continue
        for j in range(len(grid)):
            worth[j] += chance * next_value[k, j]
            slope[j] += chance * next_marginal[k, j]
        own = gross_return * start + incomes[k]
        if is_off_node and own >= household.cash_floor:
            low, high = next_consumption[k, first], next_consumption[k, first + 1]
            if low > 0:
                c = low + (high - low) * ((start - grid[first]) / (grid[first + 1] - grid[first]))
            else:
                room = gross_return * grid[first + 1] + incomes[k] - next_lowest[k]
                c = high * ((own - next_lowest[k]) / room)
            at_start += chance * marginal_utility(c, sigma)
    if is_off_node:
        worth[first], slope[first] = 0, at_start
    in_range = True
    for j in range(first, len(grid)):
        curve[A, j] = a = max(grid[j], start)
        worth[j], slope[j] = now.survival * worth[j], now.survival * gross_return * slope[j]
        if household.beta != 0 and now.bequest_weight != 0:
            marginal = marginal_utility(a + household.bequest_shift, sigma)
            worth[j] += now.bequest_weight * utility(a + household.bequest_shift, marginal, sigma)
            slope[j] += now.bequest_weight * marginal
        worth[j] *= household.beta
        _set_slope(curve, j, household.beta * slope[j], sigma)
        in_range &= abs(worth[j]) < LARGEST and slope[j] < LARGEST and curve[C, j] > SMALLEST
    if is_off_node:
        worth[first] = worth[first + 1] - _integral(curve, first, sigma)
    if now.floor_ahead > 0:
        _set_propensities(household, now, chances, next_bends, first, curve)
        _scale_slopes(curve, first, now.floor_ahead, sigma)
    return in_range


@jit(**LINKED, _nrt=False)
def continuation(problem: Problem, j: int, savings: float, u: float) -> float:
    """Return W on the piece above knot j. Below the first knot, j is one less than that knot's column."""
    sigma, curve, first, lowest = problem
    if j < first and curve[A, first] > lowest:
        return curve[W, first] + (u - curve[U, first]) * ((curve[A, first] - lowest) / curve[C, first])
    if j < first or j == curve.shape[1] - 1 or curve[A, j + 1] == curve[A, j]:
        return curve[W, max(j, first)]
    if _is_flat(curve, j, sigma):
        rest = (curve[A, j + 1] - savings) / (curve[A, j + 1] - curve[A, j])
        if max(curve[C, j], curve[C, j + 1]) < NO_RETURN:
            rest *= 1 - (1 - rest) * sigma / 2 * (curve[C, j + 1] / curve[C, j] - 1)
    else:
        rest = (curve[U, j + 1] - u) / (curve[U, j + 1] - curve[U, j])
    return curve[W, j + 1] - rest * (curve[W, j + 1] - curve[W, j])
