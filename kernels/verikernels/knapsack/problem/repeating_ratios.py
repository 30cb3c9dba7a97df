"""Recognises capacity ratios, such as a third, whose decimals never end."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_DENOMINATOR = 1024


@cache
def _repeating() -> NDArray[np.float64]:
    """Return the sorted floats of the fractions below 1 whose decimals never end, followed by 1."""
    bottoms, tops = np.tril_indices(LARGEST_DENOMINATOR + 1, -1)
    repeats = 10**10 % (bottoms // np.gcd(tops, bottoms)) != 0
    return np.unique(np.append(tops[repeats] / bottoms[repeats], 1))


def is_repeating(ratios: Any) -> Any:
    """Return whether each float is the nearest one to a repeating fraction, which it then stands for."""
    if np.all(np.isnan(ratios) | (np.round(np.minimum(ratios, 1), 10) == np.minimum(ratios, 1))):
        return np.zeros(np.shape(ratios), bool)
    floats = _repeating()
    return (floats[np.searchsorted(floats[:-1], ratios)] == ratios) & (ratios < 1)
