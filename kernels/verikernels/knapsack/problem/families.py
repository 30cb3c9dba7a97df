"""Pisinger's families (2005). An item is a function of (instance_seed, its index), on either back end."""

from typing import Any, Literal

import numpy as np

from verikernels._runtime.backends import Array, back_end
from verikernels._runtime.splitmix import draw

Family = Literal[
    "uncorrelated",
    "weakly_correlated",
    "strongly_correlated",
    "inverse_strongly_correlated",
    "almost_strongly_correlated",
    "subset_sum",
    "profit_ceiling",
    "circle",
    "spanner",
]
LARGEST_WEIGHT = 10**9
_ROOT = 1
_FEW_ITEMS = 2**18
"""NumPy draws this many sooner than compiled code is loaded."""


def draw_items(xp: Any, family: str, n_items: int, max_weights: Array, seeds: Array) -> tuple[Array, Array]:
    """Draw (instance, item) profits and weights, given a largest weight R and a seed for each instance."""
    keys = xp.asarray(draw(np.full(1, _ROOT, np.uint64), seeds.astype(np.uint64)))[:, None]
    r = xp.asarray(max_weights)[:, None]

    def uniform(stream: int, low: Any, high: Any, count: int = n_items) -> Array:
        if xp is np and len(keys) * count > _FEW_ITEMS:
            return back_end(__package__, "families_cpu").uniform(keys, stream, low, high, count)
        numbers = draw(keys, xp.arange(stream, 3 * count, 3, dtype=np.uint64)) >> np.uint64(1)
        return low + numbers.view(np.int64) % (high - low + 1)

    if family == "spanner":
        pair, which, factor = uniform(2, 1, r, 2), uniform(0, 0, 1), uniform(1, 1, 10)
        base = xp.where(which, pair[:, 1:], pair[:, :1])
        return factor * ((base + r // 10 + 4) // 5), factor * ((base + 4) // 5)
    w = uniform(0, 1, r)
    if family == "inverse_strongly_correlated":
        return w, w + r // 10
    return {
        "uncorrelated": lambda: uniform(1, 1, r),
        "weakly_correlated": lambda: xp.maximum(w + uniform(1, -(r // 10), r // 10), 1),
        "strongly_correlated": lambda: w + r // 10,
        "almost_strongly_correlated": lambda: w + r // 10 + uniform(1, -(r // 500), r // 500),
        "subset_sum": w.copy,
        "profit_ceiling": lambda: (w + 2) // 3 * 3,
        "circle": lambda: _two_thirds_of_root(xp, w * (4 * r - w)),
    }[family](), w


def _two_thirds_of_root(xp: Any, squares: Array) -> Array:
    """Compute 2/3 of each square root, rounded down exactly. The float estimate is off by at most 1."""
    p = (xp.sqrt(squares.astype(np.float64)) * (2 / 3)).astype(np.int64) + 1
    for _ in range(2):
        # 9 p^2 - 4 squares is small, so it is right even where its terms wrap round.
        p -= 9 * p * p - 4 * squares > 0
    return p
