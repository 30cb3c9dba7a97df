"""The state of a sparse search. Rows and columns are alike in it, so that each step serves either side.

The duals u and v satisfy u + v <= c on every pair, with equality on the matched ones. No dual exceeds the
cost of leaving its node unmatched. An unmatched node whose dual is below that cost is *waiting*. The matching
is optimal once no node waits.
"""

from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array

FREE = -1
ENDLESS_INTEGER = 2**62
LARGEST_INTEGER_DUAL = 2**61
LARGEST_FLOAT_DUAL = 1e307
"""A cost, two duals and a distance can be summed without overflow below these two."""
SLACK = 2.0**-50
"""Among floats, a violation under this share of the terms' size is taken for rounding."""

NODE_BITS = 24
"""The auction works on words of an integer price or cost, followed by a node's number in this many bits."""
NOBODY = 2**NODE_BITS - 1
LARGEST_QUANTA = 2**36
"""The auction clips costs to this. Prices then stay under twice as much, and the words within int64."""


class Side(NamedTuple):
    """The rows or the columns. Costs and duals are all float64 or all int64, with the sign to minimise."""

    start: Array
    """int64 (node + 1,): where each node's pairs begin."""
    partner: Array
    """int32 (pair,): the node of the other side."""
    cost: Array
    """(pair,)"""
    leave: Array
    """(node,): the cost of staying unmatched, or `endless` for a node that must be matched."""
    dual: Array
    mate: Array
    """int32 (node,): the matched node of the other side, or `FREE`."""


class Words(NamedTuple):
    """A side as the auction sees it: reduced costs in whole quanta."""

    pairs: Array
    """int64 (pair,): the reduced cost and the partner."""
    leave: Array
    """int64 (node,): the reduced cost of staying unmatched, as a plain number."""
    nodes: Array
    """int64 (copy, node): the price, which is the fall of the dual, and the mate or `NOBODY`."""


def endless(dtype: np.dtype[Any]) -> Any:
    return np.float64(np.inf) if dtype.kind == "f" else np.int64(ENDLESS_INTEGER)


def largest_dual(dtype: np.dtype[Any]) -> Any:
    return np.float64(LARGEST_FLOAT_DUAL) if dtype.kind == "f" else np.int64(LARGEST_INTEGER_DUAL)


def count_waiting(side: Side) -> int:
    return int(np.count_nonzero((side.mate == FREE) & (side.dual < side.leave)))
