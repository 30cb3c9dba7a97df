"""Carries the distribution of households, or a panel of them, from one age to the next.

A household that lands between two points of a grid is split between them, which keeps its mean. Masses are
integers, so their sums do not depend on the order.
"""

import math
from typing import Any

from verikernels.lifecycle.own_model.stages.future import moves_of
from verikernels.lifecycle.own_model.translation.plan import SUMMED_TOGETHER

COHORT = 2.0**60
"""The mass of all newborns."""
BELOW, AT_TOP, AT_BRINK = range(3)
"""The ways in which a grid, and not the model, can decide where households are."""
_EDGE = 1e-9


def be_born(m: Any, at: int) -> None:
    m.states.set(at)
    share = 1.0
    for axis in m.states.axes:
        share *= axis.births[axis.index()]
    m.mass[0, at] = round(share * COHORT)


def _set_policy(m: Any, option: int, state: int) -> None:
    m.options.set(option)
    for axis in m.others.axes:
        axis.put(m.chosen[axis.position, option, state])


def live(m: Any, at: int) -> None:
    """Observe the households that take one option in one state, and send the survivors on."""
    option, state = at // m.states.size, at % m.states.size
    mass, n_observed = m.mass[m.age & 1, state], len(m.observations)
    weight = mass * m.chances[option, state]
    m.states.set(state)
    m.require(mass == 0 or m.value[state] > -math.inf, "households reach a state without a feasible choice")
    m.weights[at] = weight / COHORT
    for row in range(n_observed + 1):
        m.observed[row, at] = 0.0
    if weight > 0:
        _set_policy(m, option, state)
        m.observed[n_observed, at], row = m.value[state], 0
        for observe in m.observations:
            m.observed[row, at], row = observe(), row + 1
        _count_held(m, state, round(weight))
        _over_shocks(m, m.shocks.axes, weight)


def _count_held(m: Any, state: int, weight: int) -> None:
    """A choice's grid that ends at 1 is taken to be one of shares, whose top is a real limit."""
    for axis in m.states.axes:
        if axis.is_on_grid and m.age > 0:
            below = state - axis.stride * (axis.index() > 0)
            above = state + axis.stride * (axis.index() < axis.size - 1)
            if min(m.value[below], m.value[above]) == -math.inf:
                m.add(m.outside, (m.age, axis.position, AT_BRINK), weight)
    for axis in m.others.axes:
        if axis.is_on_grid and not axis.is_capped:
            top = axis.nodes[axis.size - 1]
            if axis.value() >= top - 1e-4 * (top - axis.nodes[axis.size - 2]) and top != 1:
                m.add(m.outside, (m.age, len(m.states.axes) + axis.position, AT_TOP), weight)


def _over_shocks(m: Any, axes: Any, weight: float) -> None:
    if axes:
        for k in range(axes[0].size):
            if axes[0].chances[k] > 0:
                axes[0].set(k)
                _over_shocks(m, axes[1:], weight * axes[0].chances[k])
    else:
        survivors = weight * m.survival()
        if survivors > 0:
            moves = moves_of(m.states.axes)
            _count_leavers(m, m.states.axes, moves, survivors)
            _spread(m, m.states.axes, moves, 0, survivors)


def _count_leavers(m: Any, axes: Any, moves: Any, weight: float) -> None:
    """Those at the very top count too, since only the grid's end holds them there."""
    if axes:
        if axes[0].is_on_grid:
            cell, share = moves[0]
            if share < -_EDGE:
                m.add(m.outside, (m.age, axes[0].position, BELOW), round(weight))
            elif cell == axes[0].size - 2 and share > (1 + _EDGE if axes[0].is_capped else 1 - _EDGE):
                m.add(m.outside, (m.age, axes[0].position, AT_TOP), round(weight))
        _count_leavers(m, axes[1:], moves[1], weight)


def _spread(m: Any, axes: Any, moves: Any, start: int, weight: float) -> None:
    if not axes:
        m.add(m.mass, (1 - (m.age & 1), start), round(weight))
    elif axes[0].is_chain:
        for k in range(axes[0].size):
            if moves[0][k] > 0:
                _spread(m, axes[1:], moves[1], start + k * axes[0].stride, weight * moves[0][k])
    elif axes[0].is_on_grid:
        cell, share = moves[0][0], _inside(moves[0][1])
        for side in range(2):
            part = share if side else 1 - share
            if part > 0:
                _spread(m, axes[1:], moves[1], start + (cell + side) * axes[0].stride, weight * part)
    else:
        _spread(m, axes[1:], moves[1], start + moves[0] * axes[0].stride, weight)


def _inside(share: float) -> float:
    """Those who leave a grid are put at its end."""
    return 1.0 if share > 1 - 1e-15 else max(share, 0.0)


def add_up(m: Any, at: int) -> None:
    """Sum a stretch of one row of `observed` with its weights. One more row sums the weights alone."""
    row, stretch, total = at // m.n_stretches, at % m.n_stretches, 0.0
    for k in range(stretch * SUMMED_TOGETHER, min((stretch + 1) * SUMMED_TOGETHER, len(m.weights))):
        total += m.weights[k] * m.observed[row, k] if row < len(m.observed) else m.weights[k]
    m.sums[m.age, row, stretch] = total


def clear_mass(m: Any, at: int) -> None:
    m.mass[1 - (m.age & 1), at] = 0


def follow(m: Any, at: int) -> None:
    """One age of one of the panel's `count` households. The spare arrays have its state and outputs.

    A dead household has the state -1.
    """
    m.start_stream(m.seed, at, m.age)
    state = m.spare_ints[at]
    if m.age == 0:
        state = 0
        for axis in m.states.axes:
            state += _drawn(m, axis.births) * axis.stride
    for row in range(len(m.observations)):
        m.spare_floats[(row + 1) * m.count + at] = math.nan
    if state >= 0 and m.value[state] > -math.inf:
        m.states.set(state)
        _set_policy(m, _drawn(m, m.chances[:, state]), state)
        row = 1
        for observe in m.observations:
            m.spare_floats[row * m.count + at], row = observe(), row + 1
        for axis in m.shocks.axes:
            axis.set(_drawn(m, axis.chances))
        state = _landing(m, m.states.axes, moves_of(m.states.axes)) if m.rng.random() < m.survival() else -1
    m.spare_ints[at] = state


def _drawn(m: Any, chances: Any) -> int:
    """If rounding leaves the total below the draw, the last index that is possible is taken."""
    left, chosen = m.rng.random(), 0
    for k in range(len(chances)):
        if left > 0 and chances[k] > 0:
            left, chosen = left - chances[k], k
    return chosen


def _landing(m: Any, axes: Any, moves: Any) -> int:
    state = 0
    if axes:
        if axes[0].is_chain:
            state = _drawn(m, moves[0])
        elif axes[0].is_on_grid:
            state = moves[0][0] + (m.rng.random() < _inside(moves[0][1]))
        else:
            state = moves[0]
        state = state * axes[0].stride + _landing(m, axes[1:], moves[1])
    return state
