"""One age of backward induction. Of equally good choices, the first is taken.

The search leaves a value and an index for each chunk, option and state in the launch's spare arrays.
"""

import math
from typing import Any

from verikernels.lifecycle.own_model.stages.future import finite, future, part_of_future
from verikernels.lifecycle.own_model.stages.refinement import refine


def tabulate(m: Any, at: int) -> None:
    """`count` is 1, or the size of the first shock. Then a thread has one of its nodes; see `add_parts`."""
    m.defer_faults(m.table, at)
    m.key.set(at % m.key.size)
    m.table[at] = finite(m, part_of_future(m, at // m.key.size, m.count))


def add_parts(m: Any, at: int) -> None:
    """Add up the parts in the order of a single thread. The first fault among them is passed on."""
    m.defer_faults(m.table, at)
    total = 0.0
    for k in range(m.count):
        part = m.table[k * m.key.size + at]
        m.raise_deferred(part)
        total += part
    m.table[at] = finite(m, total)


def reduce_table(m: Any, at: int) -> None:
    """Maximise over the choices that only the future reads. A fault among them is passed on."""
    best, best_at = m.table[at * m.dropped.size], 0
    for k in range(1, m.dropped.size):
        found = m.table[at * m.dropped.size + k]
        if best == best and not found <= best:
            best, best_at = found, k
    m.reduced_table[at], m.reduced_at[at] = best, best_at


def _worth(m: Any) -> float:
    """The value of the choices that are set."""
    value = -math.inf
    if m.feasible():
        if m.is_tabulated:
            later = m.reduced_table[m.reduced.index()] if m.dropped.axes else m.table[m.reduced.index()]
            m.raise_deferred(later)
        else:
            later = future(m)
        if later > -math.inf:
            value = m.utility() + later
    return value


def _best(m: Any, axes: Any, first: int, last: int, step: int) -> tuple[float, int]:
    """Try every combination of these choices. The first of them runs only from `first` to `last`."""
    best, best_at = -math.inf, -1
    if axes:
        for k in range(first, last + 1, step):
            axes[0].set(k)
            value, value_at = _best(m, axes[1:], 0, axes[1].size - 1 if axes[1:] else 0, 1)
            if value > best:
                best, best_at = value, value_at
    else:
        best, best_at = _worth(m), m.searched.index()
    return best, best_at


def search(m: Any, at: int) -> None:
    """`count` threads share the search of one option in one state."""
    n_problems = m.options.size * m.states.size
    m.states.set(at % m.states.size)
    m.options.set(at % n_problems // m.states.size)
    last = m.searched.axes[0].size - 1 if m.searched.axes else 0
    m.spare_floats[2 * at], m.spare_ints[2 * at + 1] = _best(
        m, m.searched.axes, at // n_problems, last, m.count
    )


def search_between(m: Any, at: int) -> None:
    """Solve the `count` states at odd multiples of 2**`step` along the monotone axis, each between the
    choices of the two solved around it. With a `step` of -1, solve the axis's ends."""
    size, stride, choice = m.along.size, m.along.stride, m.searched.axes[0]
    line = at // stride // m.count
    k = at // stride - line * m.count
    node = k * (size - 1) if m.step < 0 else (2 * k + 1) << m.step
    problem = (line * size + node) * stride + at % stride
    first, last, inner = 0, choice.size - 1, m.searched.size // choice.size
    if m.step >= 0:
        lower = 2 * (problem - (stride << m.step))
        upper = 2 * (problem + min(1 << m.step, size - 1 - node) * stride)
        first = m.spare_ints[lower + 1] // inner if m.spare_floats[lower] > -math.inf else first
        last = m.spare_ints[upper + 1] // inner if m.spare_floats[upper] > -math.inf else last
    m.states.set(problem % m.states.size)
    m.options.set(problem // m.states.size)
    m.spare_floats[2 * problem], m.spare_ints[2 * problem + 1] = _best(m, m.searched.axes, first, last, 1)


def finish(m: Any, at: int) -> None:
    """Refine each option's best choices, and choose among the options."""
    m.states.set(at)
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


def _finish_option(m: Any, state: int, option: int) -> float:
    value, value_at = -math.inf, -1
    for chunk in range(m.count):
        found = 2 * ((chunk * m.options.size + option) * m.states.size + state)
        own, own_at = m.spare_floats[found], m.spare_ints[found + 1]
        if own > value or (own == value and own_at < value_at):
            value, value_at = own, own_at
    if value > -math.inf:
        m.options.set(option)
        m.searched.set(value_at)
        if m.dropped.axes:
            m.dropped.set(m.reduced_at[m.reduced.index()])
        if m.refined.axes:
            value = refine(m)
    for axis in m.others.axes:
        m.chosen[axis.position, option, state] = axis.value() if value > -math.inf else math.nan
    m.option_values[option, state] = value
    return value
