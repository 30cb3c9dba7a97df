"""The discounted value of the future, at the states and choices that are set.

A function that takes `axes` calls itself for the rest of them, which the compiler writes out as nested loops.
"""

import math
from typing import Any


def future(m: Any) -> float:
    found = _over_shocks(m, m.shocks.axes)
    m.require(found < math.inf, "the value overflows; choose units that make utility smaller")
    return found


def _over_shocks(m: Any, axes: Any) -> float:
    total = 0.0
    if axes:
        for k in range(axes[0].size):
            if axes[0].chances[k] > 0:
                axes[0].set(k)
                total += axes[0].chances[k] * _over_shocks(m, axes[1:])
    else:
        beta, alive = m.beta(), m.survival()
        if beta > 0 and alive > 0:
            total = beta * alive * _next_value(m, m.states.axes, moves_of(m.states.axes), 0)
        if m.has_bequest and beta > 0 and alive < 1:
            total += beta * (1 - alive) * m.bequest()
    return total


def moves_of(axes: Any) -> Any:
    """Where each state goes, as (first, rest): a row of chances, an index, or a cell and a share of it."""
    if axes:
        return _move(axes[0]), moves_of(axes[1:])
    return ()


def _move(axis: Any) -> Any:
    goal = axis.next()
    return goal if axis.is_chain else _cell(axis, goal) if axis.is_on_grid else _place(axis, goal)


def _cell(axis: Any, x: float) -> tuple[int, float]:
    """Outside the grid, the share is below 0 or above 1."""
    bucket = int(min(max((x - axis.nodes[0]) * axis.scale, 0.0), len(axis.first_cells) - 2))
    low, high = axis.first_cells[bucket], axis.first_cells[bucket + 1]
    while low < high:
        middle = (low + high + 1) >> 1
        if axis.nodes[middle] <= x:
            low = middle
        else:
            high = middle - 1
    return low, (x - axis.nodes[low]) * axis.slopes[low]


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


def _next_value(m: Any, axes: Any, moves: Any, start: int) -> float:
    """Interpolate linearly on each grid, and beyond its ends. A cell with an infeasible end is infeasible."""
    total = 0.0
    if not axes:
        total = m.next_value[start]
    elif axes[0].is_chain:
        for k in range(axes[0].size):
            if moves[0][k] > 0:
                total += moves[0][k] * _next_value(m, axes[1:], moves[1], start + k * axes[0].stride)
    elif axes[0].is_on_grid:
        cell, share = moves[0]
        low = _next_value(m, axes[1:], moves[1], start + cell * axes[0].stride)
        high = _next_value(m, axes[1:], moves[1], start + (cell + 1) * axes[0].stride)
        total = (1 - share) * low + share * high
        if not abs(total) < math.inf:
            total = low if share == 0 else high if abs(share - 1) < 1e-15 else -math.inf
    else:
        total = _next_value(m, axes[1:], moves[1], start + moves[0] * axes[0].stride)
    return total
