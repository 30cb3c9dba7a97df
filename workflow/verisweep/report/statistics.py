"""Means with confidence intervals, and how much each parameter matters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, stdtrit

from verikernels.pictures import Floats
from verisweep.report.factors import Factor
from verisweep.report.results_file import Rows

MOST_RANKED = 10_000
_MOST_BINS = 12
_FALSE_ALARMS = 0.001
_SWEEPS = 3


def means_of(cells: Rows, values: Floats, size: int) -> Floats:
    """NaN in an empty cell."""
    counts = np.bincount(cells, minlength=size)
    return np.bincount(cells, values, size) / np.where(counts, counts, np.nan)


def intervals(cells: Rows, replicates: Rows, values: Floats, size: int) -> tuple[Floats, Floats]:
    """Each cell's mean, and half the width of its 95% interval by Student's t; NaN with one replicate.

    A replicate's points in one cell are averaged first. They share random numbers, and differ in other
    parameters, so they are not independent draws.
    """
    width = int(replicates.max(initial=0)) + 1
    pairs, codes = np.unique(cells * width + replicates, return_inverse=True)
    cells, values = pairs // width, means_of(codes, values, len(pairs))
    means, counts = means_of(cells, values, size), np.bincount(cells, minlength=size)
    freedom = np.where(counts > 1, counts - 1, np.nan)
    variances = np.bincount(cells, (values - means[cells]) ** 2, size) / freedom
    return means, stdtrit(freedom, 0.975) * np.sqrt(variances / (freedom + 1))


@dataclass(frozen=True)
class Effects:
    """By factor."""

    shares: Floats
    """Of the variance of the output's ranks, less what chance would give."""
    is_clear: NDArray[np.bool_]


class Importance:
    """Main effects in an additive model of an output's ranks, with a step function for each factor.

    The model is fitted by backfitting (Hastie and Tibshirani, 1990). For independent factors a share
    estimates the first-order Sobol index of the ranks, which keep outliers from deciding it.
    """

    def __init__(self, factors: Sequence[Factor]) -> None:
        size = len(factors[0].codes)
        self._rows = np.sort(np.random.default_rng(0).permutation(size)[:MOST_RANKED])
        # Half of the points are left to measure the noise.
        room = len(self._rows) // (2 * len(factors)) + 1
        if sum(factor.n_levels - 1 for factor in factors) <= 2 * len(self._rows) / 3:
            room = len(self._rows)
        self._bins = [_bins(factor, self._rows, max(room, 2)) for factor in factors]

    def of(self, output: Floats) -> Effects | None:
        """None if the output is constant, or there are too few points to tell."""
        values = output[self._rows]
        is_known = ~np.isnan(values)
        bins = self._bins if is_known.all() else [codes[is_known] for codes in self._bins]
        _, codes, ties = np.unique(values[is_known], return_inverse=True, return_counts=True)
        counts = [np.bincount(own) for own in bins]
        freedoms = np.array([np.count_nonzero(own) - 1 for own in counts])
        if len(ties) < 2 or (left := len(codes) - 1 - freedoms.sum()) < 2:
            return None
        residual = (np.cumsum(ties) - ties / 2)[codes] - len(codes) / 2
        total, steps = residual @ residual, [np.zeros(len(own)) for own in counts]
        sizes = [np.maximum(own, 1) for own in counts]
        alone = [(np.bincount(own, residual) ** 2 / n).sum() for own, n in zip(bins, sizes, strict=True)]
        # The strongest goes first, so that a factor that merely goes with it is left nothing to explain.
        order = np.argsort(freedoms * total / len(codes) - alone, kind="stable").tolist()
        for at in order * _SWEEPS:
            change = np.bincount(bins[at], residual) / sizes[at]
            steps[at] += change
            residual -= change[bins[at]]
        explained = np.array([own @ step**2 for own, step in zip(counts, steps, strict=True)])
        # A few ranks can fit well by chance, so the noise is never taken to be less than one rank.
        noise = max(residual @ residual / left, 1)
        # Unless the design is a grid, fitting the others inflates a factor's steps by about this much.
        inflation, degrees = (len(codes) - 1) / (left + freedoms), np.maximum(freedoms, 1)
        p = fdtrc(degrees, left, explained / inflation / degrees / noise)
        return Effects(np.clip((explained - freedoms * noise) / total, 0, 1), p < _FALSE_ALARMS / len(bins))


def _bins(factor: Factor, rows: Rows, room: int) -> Rows:
    """Numbers fall into bins of equal counts. Rare texts share one bin."""
    _, codes, counts = np.unique(factor.codes[rows], return_inverse=True, return_counts=True)
    most = room if factor.values is None else min(room, _MOST_BINS)
    if len(counts) <= most:
        return codes
    if factor.values is None:
        return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), most - 1)[codes]
    return ((np.cumsum(counts) - counts / 2) * most / len(rows)).astype(np.intp)[codes]
