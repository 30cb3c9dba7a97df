"""The reference implementations, in NumPy and Python's own integers."""

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.splitmix import plain_draw


def table(profits: NDArray[np.int64], weights: NDArray[np.int64], capacity: int) -> NDArray[np.int64]:
    """Compute the best profit for every capacity from 0 up, by dynamic programming."""
    best = np.zeros(capacity + 1, np.int64)
    for profit, weight in zip(profits.tolist(), weights.tolist(), strict=True):
        if weight <= capacity:
            np.maximum(best[weight:], best[: capacity + 1 - weight] + profit, out=best[weight:])
    return best


def walk(weights: list[int], ceiling: int, seed: int, replicate: int, walker: int, steps: int) -> list[int]:
    """Return the items that one walker holds after these steps. `ceiling` is the capacity, rounded up."""
    key = plain_draw(plain_draw(plain_draw(2, seed), replicate), walker)
    order, present, weight = [*range(len(weights))], 0, 0
    if weights:
        for step in range(steps):
            share = plain_draw(key, step) >> 1
            if not present or (weight < ceiling and present < len(order)):
                place, edge, present = present + (share * (len(order) - present) >> 63), present, present + 1
                weight += weights[order[place]]
            else:
                place, edge, present = share * present >> 63, present - 1, present - 1
                weight -= weights[order[place]]
            order[place], order[edge] = order[edge], order[place]
    return sorted(order[:present])
