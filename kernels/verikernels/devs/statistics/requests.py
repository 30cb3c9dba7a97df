"""The options of `Coupled.observe` and `Coupled.tally`."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from verikernels.devs.problem.limits import MOST_BINS
from verikernels.errors import InputError, shown

How = Literal["sum", "mean", "min", "max"]
OverTime = Literal["now", "final", "count", "average", "peak"]
"""`final` differs from `now` only in that the user has said that no warm-up is to be taken off it."""

_ROUNDING = 1e-9
"""A wait is the difference of two times, so one that equals a threshold can pass it by this share."""
_MOMENTS = {
    "count": "The number of values",
    "mean": "The mean of the values",
    "deviation": "The sample standard deviation of the values",
    "min": "The least of the values",
    "max": "The greatest of the values",
}


class TallyOptions(NamedTuple):
    quantiles: tuple[float, ...]
    above: float | None
    bins: tuple[float, ...]

    @property
    def edges(self) -> list[float]:
        """The bins' edges and then the threshold, each as the least value that lies beyond it.

        As in NumPy, the last bin includes its upper edge.
        """
        above = [] if self.above is None else [self.above * (1 + math.copysign(_ROUNDING, self.above))]
        closed = [*self.bins[-1:], *above]
        return [*self.bins[:-1], *(math.nextafter(edge, math.inf) for edge in closed)]

    def scalars(self) -> dict[str, str]:
        """The suffix of each of a tally's observables, with the start of its description."""
        found = _MOMENTS | {quantile_name(q): f"The {q:g} quantile of the values" for q in self.quantiles}
        if self.above is not None:
            found["share_above"] = "The share above its threshold of the values"
        return found


def quantile_name(share: float) -> str:
    """
    >>> quantile_name(0.9), quantile_name(0.999)
    ('p90', 'p99_9')
    """
    return "p" + f"{100 * share:.10f}".rstrip("0").rstrip(".").replace(".", "_")


def checked_options(name: str, quantiles: Any, above: Any, bins: Any) -> TallyOptions:
    shares = _numbers(name, "quantiles", quantiles)
    if not all(0 <= share <= 1 for share in shares):
        raise InputError(f"{name}: quantiles = {shown(quantiles)}; each must be from 0 to 1, such as 0.9")
    edges = () if bins is None else _numbers(name, "bins", bins)
    if bins is not None and not (2 <= len(edges) <= MOST_BINS and (np.diff(edges) > 0).all()):
        raise InputError(
            f"{name}: bins = {shown(bins)}; give 2 to {MOST_BINS:,} rising edges, such as range(0, 61, 5)"
        )
    if above is not None and len(thresholds := _numbers(name, "above", above)) != 1:
        raise InputError(f"{name}: above takes one number; for another, call tally again with another name")
    return TallyOptions(tuple(dict.fromkeys(shares)), None if above is None else thresholds[0], edges)


def _numbers(name: str, option: str, given: Any) -> tuple[float, ...]:
    try:
        array = np.atleast_1d(np.asarray(given, float))
    except (TypeError, ValueError):
        array = np.full(1, np.nan)
    if array.ndim > 1 or np.isnan(array).any():
        raise InputError(f"{name}: {option} = {shown(given)}; give numbers")
    return tuple(array.tolist())
