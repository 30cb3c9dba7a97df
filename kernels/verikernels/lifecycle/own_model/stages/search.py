"""The search among the choices' grid points. Of equally good choices, the first is taken.

It leaves pairs of a value and an index in the launch's spare arrays. The threads of a team take turns along
the first choice, and `m.offer` keeps the best that any of them has found.
"""

import math
from typing import Any

import numpy as np

from verikernels.lifecycle.own_model.stages.future import future


def search(m: Any, at: int) -> None:
    """`count` teams share the search of one option in the states that go together.

    A fault is left as a NaN in the first of their pairs, with the index of the choice and of the state.
    """
    which, first = at // m.count, 2 * at * m.together.size
    m.apart.set(which % m.apart.size)
    m.options.set(which // m.apart.size)
    values, indices = np.full(m.together.size, -math.inf), np.full(m.together.size, -1)
    m.offer_faults(first, False)
    last = m.searched.axes[0].size - 1 if m.searched.axes else 0
    _try_all(m, at % m.count * m.team + m.lane, last, m.count * m.team, values, indices)
    m.unroll_if_short(m.together.size)
    for k in range(m.together.size):
        m.offer(k, m.spare_floats, m.spare_floats, first + 2 * k, values[k], indices[k])


def search_between(m: Any, at: int) -> None:
    """Solve the states at odd multiples of 2**`step` along the monotone axis, each between the choices of the
    two solved around it. With a `step` of -1, solve the axis's ends.

    `count` teams share those of one line. A team of several threads may have only one state.
    """
    size, choice, line = m.along.size, m.searched.axes[0], at // m.count
    inner, distance = m.searched.size // choice.size, 1 << max(m.step, 0)
    node = (at - line * m.count) * (size - 1) if m.step < 0 else (2 * (at - line * m.count) + 1) * distance
    m.lines.set(line)
    while node < (size if m.step < 0 else size - 1):
        place, first, last = 2 * (line * size + place_in_line(m, node)), 0, choice.size - 1
        if m.step >= 0:
            lower, upper = (
                _choice_at(m, line, node - distance),
                _choice_at(m, line, min(node + distance, size - 1)),
            )
            first, last = lower // inner if lower >= 0 else first, upper // inner if upper >= 0 else last
        m.along.set(node)
        values, indices = np.full(1, -math.inf), np.full(1, -1)
        m.offer_faults(place, True)
        _try_all(m, first + m.lane, last, m.team, values, indices)
        if m.team > 1:
            m.offer(0, m.spare_floats, m.spare_floats, place, values[0], indices[0])
            break
        m.spare_floats[place], m.spare_ints[place + 1] = values[0], indices[0]
        node = node + 2 * m.count * distance if m.step >= 0 else size


def place_in_line(m: Any, node: int) -> int:
    """Between its ends, a line's states lie in the order of solving, so each step writes one stretch."""
    step, inner = m.trailing_zeros(node), m.along.size - 2
    return 1 + (inner >> step >> 1) + (node >> step >> 1) if 0 < node <= inner else node


def _choice_at(m: Any, line: int, node: int) -> int:
    return m.index_in(m.spare_ints[2 * (line * m.along.size + place_in_line(m, node)) + 1])


def _try_all(m: Any, first: int, last: int, step: int, values: Any, indices: Any) -> None:
    """Try every combination of the searched choices. The first of them runs only from `first` to `last`."""
    if m.searched.axes:
        while first <= last:
            m.searched.axes[0].set(first)
            _try_inner(m, m.searched.axes[1:], values, indices)
            first += step
    else:
        _try_inner(m, (), values, indices)


def _try_inner(m: Any, axes: Any, values: Any, indices: Any) -> None:
    """Utility is kept from one of the states that go together to the next, since it does not read them."""
    if axes:
        if m.is_tabulated and not axes[1:]:
            m.unroll_if_short(axes[0].size * m.together.size)
        for k in range(axes[0].size):
            axes[0].set(k)
            _try_inner(m, axes[1:], values, indices)
    elif m.together.axes:
        m.unroll_if_short(m.together.size)
        for k in range(m.together.size):
            m.together.set(k)
            _try(m, k, values, indices)
    else:
        _try(m, 0, values, indices)


def _try(m: Any, k: int, values: Any, indices: Any) -> None:
    """Keep the choices that are set, if they are the best so far."""
    if m.feasible():
        if m.is_tabulated:
            later = m.reduced_table[m.stored.index()] if m.dropped.axes else m.table[m.stored.index()]
        else:
            later = future(m)
        if later > -math.inf:
            value = m.utility() + later
            if value > values[k]:
                values[k], indices[k] = value, m.searched.index()
        else:
            m.raise_deferred(later)
