"""The runs that each revision can change.

Revision 2 ends a run in which the clock's rounding loses a time advance. Revision 3 lets a scenario's
absolute neighbours override all others.
"""

import numpy as np
from numpy.typing import NDArray

from verikernels.devs.problem.clock_rounding import MOST_ERROR, RARE_DRAW
from verikernels.parameters import Points, count, is_absent

_WHOLE_TIMES = ("devstone", "sir", "toggle")
_SHORTEST_KEPT = 2.0**-52 / MOST_ERROR
"""The shortest span that rounding can never lose, as a fraction of the current time."""


def may_read_scenario(model: str, points: Points) -> NDArray[np.bool_]:
    if model == "sir":
        return ~is_absent(points["scenario"])
    return np.full(count(points), model not in ("devstone", "gpt", "queue", "toggle"))


def may_lose_time(model: str, points: Points) -> NDArray[np.bool_]:
    """Flag the points that may lose a time advance. `model` is a built-in's name or a file's path."""
    with np.errstate(over="ignore"):
        if model == "gpt":
            period, work = points["period"], points["processing_time"]
            end = np.fmin(points["until"], points["observation_time"]) + period + work
            return np.where(work > 0, np.minimum(period, work), period) <= _SHORTEST_KEPT * end
        if model == "queue":
            arrival, service, n = points["arrival_rate"], points["service_rate"], points["arrivals"]
            # No station is slower than one server, and the margin covers any luck.
            longest = 4 * (40.0 + n + points["stations"]) * (1 / arrival + 1 / service)
            fastest = np.maximum(arrival, service * np.minimum(points["servers"], n))
            is_coarse = _SHORTEST_KEPT * np.fmin(points["until"], longest) * fastest >= RARE_DRAW
            return is_coarse | np.isinf(longest)
    return np.full(count(points), model not in _WHOLE_TIMES)
