"""One age of backward induction: the table before the search, and the policies after it."""

import math
from typing import Any

from verikernels.lifecycle.own_model.stages.future import finite, part_of_future
from verikernels.lifecycle.own_model.stages.refinement import refine
from verikernels.lifecycle.own_model.stages.search import place_in_line


def tabulate(m: Any, at: int) -> None:
    """`count` is 1, or the size of the first shock. Then a thread has one of its nodes; see `add_parts`."""
    row = at // m.dropped.size
    entry = row // m.count
    m.key.set(entry * m.dropped.size + at % m.dropped.size)
    place = _place_in_table(m) if m.count == 1 else m.key.size + at
    m.defer_faults(m.table, place)
    m.table[place] = finite(m, part_of_future(m, row - entry * m.count, m.count, len(m.shocks.axes) > 0))


def _place_in_table(m: Any) -> int:
    return m.key.index() if m.dropped.axes else m.stored.index()


def add_parts(m: Any, at: int) -> None:
    """Add up the parts in the order of a single thread. The first fault among them is passed on."""
    m.key.set(at)
    place, first = (
        _place_in_table(m),
        m.key.size + at + at // m.dropped.size * (m.n_parts - 1) * m.dropped.size,
    )
    m.defer_faults(m.table, place)
    total = fault = 0.0
    m.unroll_if_short(m.n_parts)
    for k in range(m.n_parts):
        part = m.table[first + k * m.dropped.size]
        total, fault = total + part, part if fault == fault else fault
    m.raise_deferred(fault)
    m.table[place] = finite(m, total)


def reduce_table(m: Any, at: int) -> None:
    """Maximise over the choices that only the future reads. The first fault among them is passed on."""
    m.reduced.set(at)
    best, best_at = m.table[at * m.dropped.size + m.lane], m.lane
    k = best_at + m.team
    while k < m.dropped.size:
        found = m.table[at * m.dropped.size + k]
        if best == best and not found <= best:
            best, best_at = found, k
        k += m.team
    m.offer(0, m.reduced_table, m.reduced_at, m.stored.index(), best, best_at)


def finish(m: Any, at: int) -> None:
    """Refine each option's best choices, and choose among the options."""
    m.apart.set(at // m.together.size)
    m.together.set(at % m.together.size)
    at = m.states.index()
    best, best_option = -math.inf, -1
    for option in range(m.options.size):
        value = _finish_option(m, at, option)
        if value > best:
            best, best_option = value, option
    finite(m, best)
    total = 0.0
    for option in range(m.options.size):
        chance = 1.0 if option == best_option else 0.0
        if m.has_taste_shocks and best_option >= 0:
            chance = math.exp((m.option_values[option, at] - best) / m.taste_scale)
        m.chances[option, at], total = chance, total + chance
    if m.has_taste_shocks and best_option >= 0:
        best += m.taste_scale * math.log(total)
        for option in range(m.options.size):
            m.chances[option, at] /= total
    m.value[at] = best


def _best_of_chunks(m: Any, member: int) -> tuple[float, int]:
    """What the search has left for one of the states that go together. A fault comes before any value."""
    first = (m.options.index() * m.apart.size + m.apart.index()) * m.count * m.together.size + member
    if m.is_monotone:
        first = m.lines.index() * m.along.size + place_in_line(m, m.along.index())
    value, value_at = -math.inf, -1
    for chunk in range(m.count):
        found = 2 * (first + chunk * m.together.size)
        own, own_at = m.spare_floats[found], m.index_in(m.spare_ints[found + 1])
        is_lower = own_at < value_at
        if (not own <= value or (own == value and is_lower)) if value == value else own != own and is_lower:
            value, value_at = own, own_at
    return value, value_at


def _finish_option(m: Any, state: int, option: int) -> float:
    m.options.set(option)
    value, value_at = _best_of_chunks(m, 0)
    if value != value:
        if value_at % m.together.size == m.together.index():
            m.raise_deferred(value)
        value = -math.inf
    elif m.together.axes and m.together.index() > 0:
        value, value_at = _best_of_chunks(m, m.together.index())
    if value > -math.inf:
        m.searched.set(value_at)
        if m.dropped.axes:
            m.dropped.set(m.reduced_at[m.stored.index()])
        if m.refined.axes:
            value = refine(m)
    for axis in m.others.axes:
        m.chosen[axis.position, option, state] = axis.value() if value > -math.inf else math.nan
    m.option_values[option, state] = value
    return value
