"""Stages that check the answer to a user's model. They share its methods with the solver, and nothing else.

They are written in the compiler's subset, as own_model/stages are. Cells are found by plain bisection, each
corner of each draw has its whole weight, and no choice is maximised out or left out.
"""

import math
from typing import Any

TOLERANCE = 1e-11
"""Of the sum of the sizes of a value's terms."""
FLOW_TOLERANCE = 1e-9
UNIT = 2.0**60
"""The mass of a cohort."""
SPOT_CHECKS = 61
"""With a monotone search, all choices are tried in one state of this many."""


def expected(m: Any, of_marks: bool) -> tuple[float, float]:
    """The discounted future, and the sum of its terms' sizes. With `of_marks`, the mean mark of survivors."""
    return _draws(m, m.shocks.axes, 1.0, of_marks)


def _draws(m: Any, axes: Any, chance: float, of_marks: bool) -> tuple[float, float]:
    total, size = 0.0, 0.0
    if axes:
        for node in range(axes[0].size):
            axes[0].set(node)
            part, part_size = _draws(m, axes[1:], chance * axes[0].chances[node], of_marks)
            total, size = total + part, size + part_size
    elif chance > 0:
        weight, alive = chance if of_marks else chance * m.beta(), m.survival()
        if weight > 0 and alive > 0:
            both = weight * alive, weight * alive
            total, size = _corners(m, m.states.axes, _goals(m.states.axes), 0, both, of_marks)
        if m.has_bequest and not of_marks and weight > 0 and alive < 1:
            part = weight * (1 - alive) * m.bequest()
            total, size = total + part, size + abs(part)
    return total, size


def _goals(axes: Any) -> Any:
    return (axes[0].next(), _goals(axes[1:])) if axes else ()


def _corners(m: Any, axes: Any, goals: Any, state: int, weights: Any, of_marks: bool) -> tuple[float, float]:
    """`weights` has that of the value and that of its size."""
    total, size = 0.0, 0.0
    if axes:
        first, last, upper = _reach(axes[0], goals[0], of_marks)
        for node in range(first, last + 1):
            share = goals[0][node] if axes[0].is_chain else upper if node == last else 1 - upper
            if share != 0:
                # A tiny share is rounded as much as a large one.
                own = weights[0] * share, weights[1] * (abs(share) + 1e-4 * axes[0].is_on_grid)
                part, part_size = _corners(m, axes[1:], goals[1], state * axes[0].size + node, own, of_marks)
                total, size = total + part, size + part_size
    else:
        value = _mark(m, state) if of_marks else m.next_value[state]
        total, size = weights[0] * value if value > -math.inf else value, weights[1] * abs(value)
    return total, size


def _reach(axis: Any, goal: Any, stays_inside: bool) -> tuple[int, int, float]:
    """The first and the last node that a state can move to, and on a grid the share of the last."""
    first, last, upper = 0, axis.size - 1, 1.0
    if axis.is_on_grid:
        n_cells = axis.size - 1
        while n_cells > 1:
            half = n_cells >> 1
            first, n_cells = first + half * (axis.nodes[first + half] <= goal), n_cells - half
        last = first + 1
        upper = (goal - axis.nodes[first]) / (axis.nodes[last] - axis.nodes[first])
        upper = 1.0 if abs(upper - 1) < 1e-15 else min(max(upper, 0.0), 1.0) if stays_inside else upper
    elif not axis.is_chain:
        first = last = _place_of(axis, goal)
        if first < 0:
            axis.refuse_next()
    return first, last, upper


def _place_of(axis: Any, value: float) -> int:
    found = -1
    for k in range(axis.size):
        if axis.nodes[k] == value:
            found = k
    return found


def tabulate_again(m: Any, at: int) -> None:
    m.defer_faults(m.table, at)
    m.key.set(at)
    m.table[at] = expected(m, False)[0]


def check_values(m: Any, at: int) -> None:
    """Each option's value is that of its choices, and the state's value and chances follow from those."""
    m.states.set(at)
    best, total = -math.inf, 0.0
    for option in range(m.options.size):
        claimed, size = m.option_values[option, at], 0.0
        if claimed != -math.inf:
            size = _check_policy(m, option, at, claimed)
        m.magnitudes[option, at], best = size, max(best, claimed)
    for option in range(m.options.size):
        chance, claimed = m.chances[option, at], m.option_values[option, at]
        if m.has_taste_shocks and best > -math.inf:
            slack = TOLERANCE * (1 + abs(m.value[at]) / m.taste_scale)
            is_right = abs(chance - math.exp((claimed - m.value[at]) / m.taste_scale)) <= slack
        else:
            is_right = m.value[at] == best and (chance == 0 or (chance == 1 and claimed == best))
        m.require(is_right, "rejected: the value or the chances do not follow from the options' values")
        total += chance
    m.require(
        abs(total - (best > -math.inf)) <= TOLERANCE, "rejected: the options' chances do not add up to 1"
    )


def _check_policy(m: Any, option: int, state: int, claimed: float) -> float:
    m.options.set(option)
    for axis in m.others.axes:
        chosen = m.chosen[axis.position, option, state]
        m.require(_is_allowed(axis, chosen), "rejected: a choice is not among those that the model allows")
        axis.put(chosen)
    m.require(bool(m.feasible()), "rejected: the choice is not feasible")
    later, size = expected(m, False)
    utility = m.utility()
    size += abs(utility)
    is_right = size < math.inf and abs(utility + later - claimed) <= TOLERANCE * size
    m.require(is_right, "rejected: the value is not that of its choice")
    return size


def _is_allowed(axis: Any, value: float) -> bool:
    if axis.is_refined:
        is_allowed = axis.nodes[0] <= value <= axis.nodes[axis.size - 1]
    elif axis.is_on_grid:
        first, last, _ = _reach(axis, value, False)
        is_allowed = value == axis.nodes[first] or value == axis.nodes[last]
    else:
        is_allowed = _place_of(axis, value) >= 0
    return is_allowed


def check_choices(m: Any, at: int) -> None:
    """No combination of grid points beats an option's value. `count` threads share each option."""
    problem, chunk = at % m.step, at // m.step
    if m.is_monotone:
        problem = min(problem * SPOT_CHECKS + (problem + m.age) * 17 % SPOT_CHECKS, len(m.weights) - 1)
    option, state = problem // m.states.size, problem % m.states.size
    m.states.set(state)
    m.options.set(option)
    claimed, size = m.option_values[option, state], m.magnitudes[option, state]
    _try_all(m, m.longest_first.axes, chunk, m.count, claimed, size)


def _try_all(m: Any, axes: Any, first: int, step: int, claimed: float, size: float) -> None:
    if axes:
        for k in range(first, axes[0].size, step):
            axes[0].set(k)
            _try_all(m, axes[1:], 0, 1, claimed, size)
    elif m.feasible():
        later = m.table[m.key.index()] if m.is_tabulated else expected(m, False)[0]
        m.raise_deferred(later)
        if later > -math.inf:
            utility = m.utility()
            slack = TOLERANCE * (size + abs(utility) + abs(later))
            m.require(
                utility == -math.inf or utility + later <= claimed + slack,
                "rejected: another choice is better",
            )


def _mark(m: Any, state: int) -> float:
    m.start_stream(m.age, state)
    return m.rng.random()


def check_flow(m: Any, at: int) -> None:
    """Give each state a random mark. The next age's total must be what this age's survivors expect."""
    balance = 0.0
    if m.mass[1 - (m.age & 1), at] != 0:
        balance = m.mass[1 - (m.age & 1), at] * _mark(m, at)
    if m.mass[m.age & 1, at] != 0:
        m.states.set(at)
        for option in range(m.options.size):
            if m.chances[option, at] > 0:
                balance -= m.mass[m.age & 1, at] * m.chances[option, at] * _mean_mark(m, option, at)
    if balance != 0:
        m.add(m.imbalance, m.age, round(balance))


def _mean_mark(m: Any, option: int, state: int) -> float:
    m.options.set(option)
    for axis in m.others.axes:
        axis.put(m.chosen[axis.position, option, state])
    return expected(m, True)[0]
