"""Shares of the total weight that no decimal can write, such as a third."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_DENOMINATOR = 1024


@cache
def _repeating() -> NDArray[np.float64]:
    """The sorted floats of the fractions under 1 whose decimals never end, and then 1."""
    bottoms, tops = np.tril_indices(LARGEST_DENOMINATOR + 1, -1)
    repeats = 10**10 % (bottoms // np.gcd(tops, bottoms)) != 0
    return np.unique(np.append(tops[repeats] / bottoms[repeats], 1))


def is_repeating(ratios: Any) -> Any:
    """Whether each float is the nearest to such a fraction, which it then stands for."""
    if np.all(np.isnan(ratios) | (np.round(np.minimum(ratios, 1), 10) == np.minimum(ratios, 1))):
        return np.zeros(np.shape(ratios), bool)
    floats = _repeating()
    return (floats[np.searchsorted(floats[:-1], ratios)] == ratios) & (ratios < 1)
