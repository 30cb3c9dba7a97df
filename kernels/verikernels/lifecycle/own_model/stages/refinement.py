"""Moves the continuous choices off their grids, uphill from the best grid point.

Each choice has a line search, and those of the later choices run inside it, so a ridge does not stall them.
"""

import math
from typing import Any

import numpy as np

from verikernels.lifecycle.own_model.stages.future import future

TOLERANCES = 1e-7, 1e-5
"""A choice is found to this share of its size plus its cell's width: the innermost one, and any other."""
_FINEST = 1e-12
"""At a kink or a limit an inner search goes on to this, or its error would hide an outer one's slope."""
_GOLDEN, _MOST_STEPS, _MOST_RESTARTS = 0.3819660112501051, 300, 30
_BEST, _FUTURE, _IS_FRESH, _CHOICES = range(4)


def refine(m: Any) -> float:
    """Returns the best value, and leaves its choices set."""
    kept = np.zeros(_CHOICES + len(m.others.axes))
    kept[_BEST] = -math.inf
    for axis in m.refined.axes:
        kept[_CHOICES + axis.position] = axis.value()
    _maximum(m, m.refined.axes, kept, False)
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


def _maximum(m: Any, axes: Any, kept: Any, is_inner: bool) -> float:
    """An inner search may miss a narrow feasible stretch after a long outer step. So the outer one starts
    again from wherever it has met what seemed a limit."""
    best, place = -math.inf, _CHOICES + axes[0].position
    for _ in range(_MOST_RESTARTS if axes[1:] else 1):
        start = kept[place]
        found, is_at_limit = _line_search(m, axes, kept, is_inner)
        best = max(best, found)
        if not is_at_limit or kept[place] == start:
            break
    return best


def _line_search(m: Any, axes: Any, kept: Any, is_inner: bool) -> tuple[float, bool]:
    """Bracket the maximum between `a` and `b`, and close in on it by parabolas or golden sections.

    The first two steps are tiny, since the best grid point is often a kink or a limit, and so the answer.
    Also returns whether the bracket has an infeasible end.
    """
    axis, at = axes[0], axes[0].index()
    low, high, x = axis.nodes[0], axis.nodes[axis.size - 1], kept[_CHOICES + axis.position]
    cell = max(
        axis.nodes[min(at + 1, axis.size - 1)] - axis.nodes[at], axis.nodes[at] - axis.nodes[max(at - 1, 0)]
    )
    tolerance = (TOLERANCES[1] if axes[1:] else TOLERANCES[0]) * (abs(x) + cell)
    finest, outwards = _FINEST * (abs(x) + cell), -tolerance
    a = b = trial = x
    fa = fb = fx = -math.inf
    has_a = has_b = False
    last_width = width_before = math.inf
    for _ in range(_MOST_STEPS):
        axis.put(trial)
        if axis.moves_future:
            kept[_IS_FRESH] = 0.0
        found = _maximum(m, axes[1:], kept, True) if axes[1:] else _evaluate(m, kept)
        if fx == -math.inf:
            if found == -math.inf:
                # Look for a feasible start on both sides, ever further out.
                outwards *= -2
                if abs(outwards) > 4 * (high - low):
                    break
                trial = min(max(x + outwards, low), high)
                continue
            a, x, b, fx = max(trial - tolerance, low), trial, min(trial + tolerance, high), found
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
        else:
            if is_inner and b - a <= 2.5 * tolerance and a < x < b and fx - min(fa, fb) > _FINEST * abs(fx):
                tolerance = max(tolerance / 100, finest)
            if b - a <= 2.5 * tolerance:
                break
            trial = _between(a, x, b, fx - fa, fx - fb, b - a < width_before / 2, tolerance)
            last_width, width_before = b - a, last_width
    return fx, (has_a and fa == -math.inf) or (has_b and fb == -math.inf)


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
