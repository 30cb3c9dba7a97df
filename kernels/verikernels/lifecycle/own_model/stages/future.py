"""The discounted value of the future, at the states and choices that are set.

A function that takes `axes` calls itself for the rest of them, which the compiler writes out as nested loops.
"""

import math
from typing import Any


def future(m: Any) -> float:
    return finite(m, part_of_future(m, 0, 1, False))


def finite(m: Any, value: float) -> float:
    m.require(value < math.inf, "the value overflows; choose units that make utility smaller")
    return value


def part_of_future(m: Any, first: int, step: int, is_hasty: bool) -> float:
    """Its terms at every `step`-th node of the first shock.

    If it `is_hasty`, a mean is first taken without the tests for rare cases, so that a GPU can overlap its
    terms. Any such case leaves it infinite or NaN, and it is then taken again. The result is the same.
    """
    return _over_shocks(m, m.shocks.axes, first, step, is_hasty)


def _over_shocks(m: Any, axes: Any, first: int, step: int, is_hasty: bool) -> float:
    """The shocks that `beta` and `survival` read come first, so that those are computed seldom."""
    total = 0.0
    if len(axes) > len(m.later_shocks.axes):
        for k in range(first, axes[0].size, step):
            if axes[0].chances[k] > 0:
                axes[0].set(k)
                total += axes[0].chances[k] * _over_shocks(m, axes[1:], 0, 1, is_hasty)
    else:
        beta, alive = m.beta(), m.survival()
        if beta > 0 and alive > 0:
            mean = _mean(m, axes, False, is_hasty)
            if is_hasty and not abs(mean) < math.inf:
                mean = _mean(m, axes, False, False)
            total = beta * alive * mean
        if m.has_bequest and beta > 0 and alive < 1:
            total += beta * (1 - alive) * _mean(m, axes, True, False)
    return total


def _mean(m: Any, axes: Any, of_bequest: bool, is_hasty: bool) -> float:
    total = 0.0
    if axes:
        if not axes[1:]:
            m.unroll_if_short(axes[0].size)
        for k in range(axes[0].size):
            if axes[0].is_quadrature or axes[0].chance(k) > 0:
                axes[0].set(k)
                total += axes[0].chance(k) * _mean(m, axes[1:], of_bequest, is_hasty)
    elif of_bequest:
        total = m.bequest()
    else:
        total = _next_value(m, m.states.axes, moves_of(m.states.axes, is_hasty), 0, is_hasty)
    return total


def moves_of(axes: Any, is_hasty: bool = False) -> Any:
    """Where each state goes, as (first, rest): a row of chances, an index, or a cell and a share of it."""
    if axes:
        return _move(axes[0], is_hasty), moves_of(axes[1:], is_hasty)
    return ()


def _move(axis: Any, is_hasty: bool) -> Any:
    if is_hasty and axis.is_on_grid:
        return _hasty_cell(axis, axis.unchecked_next())
    goal = axis.next()
    return goal if axis.is_chain else _cell(axis, goal) if axis.is_on_grid else _place(axis, goal)


def _cell(axis: Any, x: float) -> tuple[int, float]:
    """Outside the grid, the share is below 0 or above 1."""
    cell = 0
    if axis.size > 2:
        cell = axis.cell_of_bucket(x)
        cell = cell + (axis.nodes[cell + 1] <= x) if cell >= 0 else _bisected(axis, x)
    return cell, (x - axis.nodes[cell]) * axis.slopes[cell]


def _hasty_cell(axis: Any, x: float) -> tuple[int, float]:
    """In a bucket with several nodes, the share is NaN."""
    cell, is_found = 0, True
    if axis.size > 2:
        cell = axis.cell_of_bucket(x)
        cell, is_found = max(cell, 0), cell >= 0
        cell += axis.nodes[cell + 1] <= x
    share = (x - axis.nodes[cell]) * axis.slopes[cell]
    return cell, share if is_found else math.nan


def _bisected(axis: Any, x: float) -> int:
    low, high = 0, axis.size - 2
    while low < high:
        middle = (low + high + 1) >> 1
        if axis.nodes[middle] <= x:
            low = middle
        else:
            high = middle - 1
    return low


def _place(axis: Any, value: float) -> int:
    """Most lists count up from their first value, so that is tried first."""
    place = int(min(max(value - axis.nodes[0], 0.0), axis.size - 1))
    if axis.nodes[place] != value:
        place = 0
        while place < axis.size and axis.nodes[place] != value:
            place += 1
        if place == axis.size:
            axis.refuse_next()
    return place


def _next_value(m: Any, axes: Any, moves: Any, start: int, is_hasty: bool) -> float:
    """Interpolate linearly on each grid, and beyond its ends. A cell with an infeasible end is infeasible."""
    total = 0.0
    if not axes:
        total = m.next_value[start]
    elif axes[0].is_chain:
        for k in range(axes[0].size):
            if moves[0][k] > 0:
                total += moves[0][k] * _next_value(
                    m, axes[1:], moves[1], start + k * axes[0].stride, is_hasty
                )
    elif axes[0].is_on_grid:
        cell, share = moves[0]
        low = _next_value(m, axes[1:], moves[1], start + cell * axes[0].stride, is_hasty)
        high = _next_value(m, axes[1:], moves[1], start + (cell + 1) * axes[0].stride, is_hasty)
        total = (1 - share) * low + share * high
        if not is_hasty and not abs(total) < math.inf:
            total = low if share == 0 else high if abs(share - 1) < 1e-15 else -math.inf
    else:
        total = _next_value(m, axes[1:], moves[1], start + moves[0] * axes[0].stride, is_hasty)
    return total
