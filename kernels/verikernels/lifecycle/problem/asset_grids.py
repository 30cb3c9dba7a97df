"""Asset grids as shares of their length, from 0 to 1. Models with the same shape of grid share a row."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lifecycle.parameters import is_continuous
from verikernels.parameters import Points, count, first_rows, rows_by_code


def unit_grids_of(points: Points, n_assets: int, floors: Array) -> tuple[Array, Array]:
    """Return the distinct grids, (grid, asset), and each model's row in them.

    `floors` is from 0 to 1, and says how firmly each model's cash floor can bind.
    """
    a_min, a_max, limit = (points[name] for name in ("a_min", "a_max", "borrowing_limit"))
    lowest = np.where(is_continuous(points) & (a_min < limit) & (limit < a_max), limit, a_min)
    barred, debts = (lowest - a_min) / (a_max - a_min), (-lowest / (a_max - lowest)).clip(0, 1)
    debts = np.where(is_continuous(points) & (debts > 0), debts, 0)
    shapes = barred, debts, np.where(debts > 0, floors, 0)
    first, rows = first_rows((points["grid_curvature"], *shapes), count(points))
    curvatures, codes = np.unique(points["grid_curvature"][first], return_inverse=True)
    even, (barred, debts, floors) = np.arange(n_assets) / (n_assets - 1), (s[first, None] for s in shapes)
    grids = np.empty((len(first), n_assets))
    for curvature, own in zip(curvatures.tolist(), rows_by_code(codes), strict=False):
        grids[own] = even**curvature
        if len(at := own[debts[own, 0] > 0]):
            grids[at, 1:-1] = _with_debt(even[1:-1], curvature, debts[at], floors[at])
        if len(at := own[barred[own, 0] > 0]):
            grids[at, 1:-1] = _with_limit(even[1:-1], curvature, barred[at], debts[at], floors[at])
    return grids, rows


def _with_limit(even: Array, curvature: float, barred: Array, debts: Array, floors: Array) -> Array:
    """Return grids that start again at a borrowing limit, below which lie the shares `barred`.

    Only newborns can be below it, so it has fewer points there than the plain grid. They gather at the limit.
    """
    limit = barred ** (1 / curvature) / max(curvature, 1)
    with np.errstate(all="ignore"):
        below = barred * (1 - (1 - even / limit) ** curvature)
        allowed = (even - limit) / (1 - limit)
        above = np.where(debts > 0, _with_debt(allowed, curvature, debts, floors), allowed**curvature)
    return np.where(even < limit, below, barred + (1 - barred) * above)


def _with_debt(even: Array, curvature: float, debts: Array, floors: Array) -> Array:
    """Return grids that are dense around assets of 0 as well as at a_min. `debts` are the shares below 0.

    Late in life, the most that can be repaid and the edge of a cash floor both lie near 0. As many points lie
    below 0 as on the plain grid, which this one becomes as the debt nears 0 or `curvature` nears 1.
    """
    zero, power = debts ** (1 / curvature), curvature ** (1 / 3)
    with np.errstate(all="ignore"):
        owing = even / zero
        rise = owing**power
        below = debts * (rise / (rise + (1 - owing) ** power))
        # The curve starts again at 0. Only a floor needs the very small cells of its beginning, since the
        # edge at which households give up saving moves by at least a cell at each age.
        start, saving = (1 - floors) * zero / 2, (even - zero) / (1 - zero)
        low, high = start**curvature, (start + 1) ** curvature
        above = debts + (1 - debts) * (((start + saving) ** curvature - low) / (high - low))
    return np.where(even < zero, below, above)


def nodes_below(unit_grids: Array, grid: Array, shares: Array) -> Array:
    """Count the nodes below each share of a grid's length. `grid` gives the row of `unit_grids` for each."""
    if len(unit_grids) == 1:
        return np.searchsorted(unit_grids[0], shares)
    # Complex numbers sort by their real parts first, so one search serves all the grids.
    nodes = (np.arange(len(unit_grids))[:, None] + 1j * unit_grids).reshape(-1)
    return np.searchsorted(nodes, grid + 1j * np.clip(shares, -1, 2)) - grid * unit_grids.shape[1]
