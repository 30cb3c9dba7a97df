"""Means by cell, with confidence intervals over replicates."""

import numpy as np
from scipy.special import stdtrit

from verikernels.pictures import Floats
from verisweep.report.results_file import Rows


def means_of(cells: Rows, values: Floats, size: int) -> Floats:
    """The mean of the values in each cell, or NaN if the cell is empty."""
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
