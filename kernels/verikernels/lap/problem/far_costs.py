"""Replaces far and infinite unmatched costs by nearer ones, under which the same matchings are optimal.

Two matchings differ by cycles and paths, and a path changes only whether its two ends are matched. So the
optimum depends on the rows' costs a and the columns' -b only through how the difference of two of them
compares with a path's cost, which is under a bound R. In their sorted order, a gap wider than R may thus be
narrowed to R. That is done only where the gap would round floats away or overflow integers, and the numbers
near 0 stay as they are.
"""

import numpy as np

from verikernels._runtime.backends import Array, namespace, to_host
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.limits import (
    FAR_COSTS,
    LARGEST_FLOAT,
    LARGEST_INTEGER,
    MUST_MATCH,
    ROOMY_INTEGER,
)
from verikernels.lap.problem.stacks import absent, stacks, unmatched_of
from verikernels.lap.problem.unmatched import UnmatchedCosts, must_match


def nearer(problems: Problems) -> UnmatchedCosts:
    """Return the nearer costs, or `problems.unmatched` itself if none is far.

    A problem keeps its own if even the nearer ones would be out of range.
    """
    assert problems.unmatched is not None
    (count, rows, cols), whole = problems.shape, problems.dtype.kind == "i"
    dearest = _dearest(problems)[:, None]
    dearest[dearest == 0] = 1
    shorter = min(rows, cols) if problems.sizes is None else problems.sizes.min(axis=1)[:, None]
    bound = (2 * shorter + 2) * dearest
    widest = np.maximum(bound, ROOMY_INTEGER if whole else FAR_COSTS * dearest)

    a, b = map(to_host, problems.unmatched)
    points = np.concatenate([a, -b, np.zeros((count, 1), a.dtype)], axis=1)
    endless = must_match(abs(points))
    if not (endless | (abs(points) > widest)).any():
        return problems.unmatched
    each, order = np.arange(count)[:, None], np.argsort(points, axis=1)
    ranked, endless = points[each, order], endless[each, order]
    above, below = ranked[:, 1:], ranked[:, :-1]
    gaps = np.subtract(above, below, out=np.zeros_like(above), where=above != below)
    wide = (gaps > widest) | (endless[:, 1:] != endless[:, :-1])
    gaps = np.where(wide, np.minimum(bound, MUST_MATCH if whole else LARGEST_FLOAT).astype(a.dtype), gaps)
    moved, tier = np.zeros_like(points), np.zeros(points.shape, np.int64)
    moved[each, order[:, 1:]], tier[each, order[:, 1:]] = gaps.cumsum(axis=1), wide.cumsum(axis=1)
    is_vast = gaps.sum(axis=1, dtype=float)[:, None] >= (LARGEST_INTEGER if whole else LARGEST_FLOAT)
    moved = np.where(is_vast | (tier == tier[:, -1:]), points, moved - moved[:, -1:])
    near = UnmatchedCosts(moved[:, :rows].copy(), 0 - moved[:, rows:-1])
    return near.as_type(problems.work_dtype, problems.backend)


def is_useful(costs: Array, a: Array, b: Array) -> Array:
    """Mark the float costs that count. No other pair gains anything, under these or under nearer costs."""
    # Where it is close, one of the two tests for a gain is exact.
    with np.errstate(invalid="ignore"):
        return (costs - a < b) | (costs - b < a) | (costs < 0)


def _dearest(problems: Problems) -> Array:
    """Return the largest size among each problem's costs that could be matched, on the host."""
    xp = namespace(problems.backend)
    dearest = xp.empty(problems.shape[0])
    for stack in stacks(problems):
        costs, (a, b) = stack.costs, unmatched_of(problems, stack)
        if costs.dtype.kind == "i":
            useful = costs != absent(costs.dtype)
        else:
            useful = is_useful(costs, a[:, :, None], b[:, None])
        dearest[stack.members] = abs(xp.where(useful, costs, 0)).max(axis=(1, 2))
    return to_host(dearest)
