"""Deviations and quantiles by age, and the population's Gini coefficient and top shares, on the host."""

import numpy as np

from verikernels.lifecycle.problem.moments import QUANTILE_SLACK
from verikernels.parameters import Column

PERCENTILES = 10, 25, 50, 75, 90, 99
TOP_PERCENTS = 1, 10
_MOST_GROUPS = 4096
_RESIDUE = 1e-5
"""A choice that is refined up to a limit stops just short of it, which leaves up to this share elsewhere."""


class Inequality:
    """Of one observed name at one point. Ages are added in order."""

    def __init__(self, grid: Column | None) -> None:
        """`grid` is given if the name is a state on one."""
        self._grid = grid
        self.deviations: list[float] = []
        self.quantiles: list[Column] = []
        self._groups: list[tuple[Column, Column]] = []

    def add_age(self, observed: Column, weights: Column, cohort_size: float) -> None:
        values, places = np.unique(observed[weights > 0], return_inverse=True)
        if not len(values):
            self.deviations.append(np.nan)
            self.quantiles.append(np.full(len(PERCENTILES), np.nan))
            return
        masses = np.bincount(places, weights[weights > 0])
        shares = masses / masses.sum()
        self.deviations.append(np.sqrt((shares * (values - (shares * values).sum()) ** 2).sum()))
        self.quantiles.append(self._quantiles(values, shares))
        self._groups.append(_grouped(values, masses * cohort_size))

    def _quantiles(self, values: Column, shares: Column) -> Column:
        """Those on a grid's point are spread evenly to the middles of its cells, but not on the lowest."""
        levels, reached = np.array(PERCENTILES) / 100, np.cumsum(shares)
        at = np.minimum(np.searchsorted(reached, levels - QUANTILE_SLACK), len(values) - 1)
        if self._grid is None:
            return values[at]
        node = np.searchsorted(self._grid, values[at])
        edges = np.concatenate([self._grid[:1], (self._grid[1:] + self._grid[:-1]) / 2, self._grid[-1:]])
        way = (1 - (reached[at] - levels) / shares[at]).clip(0, 1)
        return np.where(
            reached[at] - shares[at] < _RESIDUE,
            values[at],
            edges[node] + way * (edges[node + 1] - edges[node]),
        )

    def of_population(self) -> list[float]:
        """The Gini coefficient, and then the top shares. All are 0 if nobody has any."""
        if not self._groups:
            return [np.nan] * (1 + len(TOP_PERCENTS))
        values, masses = map(np.concatenate, zip(*self._groups, strict=True))
        if masses[values != 0].sum() < _RESIDUE * masses.sum():
            return [0.0] * (1 + len(TOP_PERCENTS))
        order = np.argsort(values, kind="stable")
        values, shares = values[order], masses[order] / masses.sum()
        below, held = np.append(0, np.cumsum(shares)), np.append(0, np.cumsum(shares * values))
        half_difference = (shares * values * (below[1:] + below[:-1] - 1)).sum()
        tops = held[-1] - np.interp(1 - np.array(TOP_PERCENTS) / 100, below, held)
        with np.errstate(divide="ignore", invalid="ignore"):
            return [max(half_difference, 0) / abs(held[-1]), *np.where(held[-1] > 0, tops / held[-1], np.nan)]


def _grouped(values: Column, masses: Column) -> tuple[Column, Column]:
    """Join neighbours into groups of about equal mass, each at its mean, so that all ages fit in memory."""
    if len(values) <= _MOST_GROUPS:
        return values, masses
    groups = np.unique((np.cumsum(masses) / masses.sum() * _MOST_GROUPS).astype(int), return_inverse=True)[1]
    joined = np.bincount(groups, masses)
    return np.bincount(groups, masses * values) / joined, joined
