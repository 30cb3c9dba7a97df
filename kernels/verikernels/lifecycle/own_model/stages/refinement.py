"""Moves the continuous choices off their grids, uphill from the best grid point.

Each choice has a line search, and those of the later choices run inside it, so a ridge does not stall them.
"""

import math
from typing import Any

import numpy as np

from verikernels.lifecycle.own_model.stages.future import future

TOLERANCE = 1e-7
"""A choice is found to this share of its size, plus the width of its cell."""
_GOLDEN, _MOST_STEPS = 0.3819660112501051, 200
_BEST, _FUTURE, _IS_FRESH, _CHOICES = range(4)


def refine(m: Any) -> float:
    """Returns the best value, and leaves its choices set."""
    kept = np.zeros(_CHOICES + len(m.others.axes))
    kept[_BEST] = -math.inf
    for axis in m.refined.axes:
        kept[_CHOICES + axis.position] = axis.value()
    _maximum(m, m.refined.axes, kept)
    for axis in m.refined.axes:
        axis.put(kept[_CHOICES + axis.position])
    return kept[_BEST]


def _evaluate(m: Any, kept: Any) -> float:
    value = -math.inf
    if m.feasible():
        if not kept[_IS_FRESH]:
            kept[_FUTURE], kept[_IS_FRESH] = future(m), 1.0
        if kept[_FUTURE] > -math.inf:
            value = m.utility() + kept[_FUTURE]
    if value > kept[_BEST]:
        kept[_BEST] = value
        for axis in m.refined.axes:
            kept[_CHOICES + axis.position] = axis.value()
    return value


def _maximum(m: Any, axes: Any, kept: Any) -> float:
    """Bracket the maximum between `a` and `b`, and close in on it by parabolas or golden sections.

    The first two steps are tiny, since the best grid point is often a kink or a limit, and so the answer.
    """
    axis, at = axes[0], axes[0].index()
    low, high, x = axis.nodes[0], axis.nodes[axis.size - 1], kept[_CHOICES + axis.position]
    cell = max(
        axis.nodes[min(at + 1, axis.size - 1)] - axis.nodes[at], axis.nodes[at] - axis.nodes[max(at - 1, 0)]
    )
    tolerance = TOLERANCE * (abs(x) + cell)
    a = b = trial = x
    fa = fb = fx = -math.inf
    has_a = has_b = False
    last_width = width_before = math.inf
    for step in range(_MOST_STEPS):
        axis.put(trial)
        if axis.moves_future:
            kept[_IS_FRESH] = 0.0
        found = _maximum(m, axes[1:], kept) if axes[1:] else _evaluate(m, kept)
        if step == 0:
            reach = tolerance if found > -math.inf else cell
            a, b, fx = max(x - reach, low), min(x + reach, high), found
        elif found > fx:
            reach = max(cell, 2 * abs(trial - x))
            if trial > x:
                a, fa, has_a, b = x, fx, True, b if has_b else min(trial + reach, high)
            else:
                b, fb, has_b, a = x, fx, True, a if has_a else max(trial - reach, low)
            x, fx = trial, found
        elif trial > x:
            b, fb, has_b = trial, found, True
        else:
            a, fa, has_a = trial, found, True

        if b > x and not has_b:
            trial = b
        elif a < x and not has_a:
            trial = a
        elif b - a <= 2.5 * tolerance or fx == -math.inf:
            break
        else:
            trial = _between(a, x, b, fx - fa, fx - fb, b - a < width_before / 2, tolerance)
            last_width, width_before = b - a, last_width
    return fx


def _between(
    a: float, x: float, b: float, drop_a: float, drop_b: float, is_closing: bool, tolerance: float
) -> float:
    """The next point to try. A parabola is trusted only while the bracket keeps halving."""
    left, right = x - a, b - x
    move, bend = _GOLDEN * (right if right > left else -left), left * drop_b + right * drop_a
    if left == 0 or right == 0:
        move = 0.0
    elif is_closing and 0 < bend < math.inf:
        move = (right * right * drop_a - left * left * drop_b) / (2 * bend)
    if abs(move) < tolerance:
        move = tolerance if right > left else -tolerance
    return x + move
