"""Moments, from the few sums that a back end takes over the distribution. This part runs on the host."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lifecycle.problem.discretise import Tables

BY_AGE = ("mean_assets", "mean_consumption", "mean_income", "mean_transfers")
QUANTILES = {f"wealth_p{percent}": percent / 100 for percent in (10, 25, 50, 75, 90, 99)}
QUANTILE_SLACK = 1e-9
"""A share that is a quantile's level but for rounding, as one age in ten is, counts as reaching it."""
RARE = 1e-12
"""A state with a smaller share of its age is left out of the Euler errors."""

TALLIES = (*BY_AGE, "stranded", "constrained", "interior", "error_sum", "error_max")
_MOST_AT_TOP = 1e-3


def piling_up(share_at_top: Array) -> str:
    """Return a warning if the grid is too short for any of these models, and otherwise an empty string."""
    piled = share_at_top[share_at_top > _MOST_AT_TOP]
    if not piled.size:
        return ""
    which = f"in {piled.size:,} of {share_at_top.size:,} models, up to " if share_at_top.size > 1 else ""
    return (
        f"{which}{piled.max():.1%} of households hold a_max (share_at_top), so the grid cuts their saving "
        "short; raise a_max, and grid_curvature to keep the grid fine near a_min"
    )


def _total(terms: Array) -> Array:
    """Sum along the last axis from left to right, so that a model's sum does not depend on its batch."""
    return terms.cumsum(axis=-1)[..., -1]


def _ratio(above: Array, below: Array) -> Array:
    return np.where(above == 0, 0, above / below)


def summarise(tables: Tables, sums: dict[str, Array], pooled: Array) -> dict[str, Array]:
    alive = tables.ages["alive"]
    # At the last age, leaving the least that is allowed is no sign of a constraint.
    saving = np.where(np.arange(alive.shape[1]) < alive.shape[1] - 1, alive, 0)
    of_all = {name: _total(alive * column) for name, column in sums.items()}
    scalars = {
        **_inequality(tables.asset_grids(), pooled),
        "wealth_to_income": _ratio(of_all["mean_assets"], of_all["mean_income"]),
        "share_constrained": _ratio(_total(saving * sums["constrained"]), _total(saving)),
        "euler_error_mean": _ratio(of_all["error_sum"], of_all["interior"]),
        "euler_error_max": np.where(alive > 0, sums["error_max"], 0).max(axis=1),
    }
    # Once anyone has no feasible choice, there is no telling what the cohort does.
    lost = np.logical_or.accumulate(sums["stranded"] > 0, axis=1)
    undefined = (lost & (alive > 0)).any(axis=1)
    return {name: np.where(lost, np.nan, sums[name]) for name in BY_AGE} | {
        name: np.where(undefined, np.nan, column) for name, column in scalars.items()
    }


def _inequality(grids: Array, pooled: Array) -> dict[str, Array]:
    shares = pooled / _total(pooled)[:, None]
    below, above = shares.cumsum(axis=1), shares[:, ::-1].cumsum(axis=1)[:, ::-1]
    # Half the mean difference between two households: each gap in the grid, times the pairs that it parts.
    spread = _total(below[:, :-1] * above[:, 1:] * np.diff(grids, axis=1))
    models = np.arange(len(grids))
    return {
        "wealth_gini": _ratio(spread, abs(_total(shares * grids))),
        **{
            n: grids[models, (below >= level - QUANTILE_SLACK).argmax(axis=1)]
            for n, level in QUANTILES.items()
        },
        "share_at_top": shares[:, -1],
    }
