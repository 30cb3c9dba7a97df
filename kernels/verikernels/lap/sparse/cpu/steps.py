"""Runs the steps of the sparse search on the CPU. search.py says what each must do."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lap.sparse.cpu import auction, paths
from verikernels.lap.sparse.sides import (
    FREE,
    NOBODY,
    SLACK,
    Side,
    Words,
    count_waiting,
    endless,
    largest_dual,
)

TRIAL_BIDS_A_NODE, BIDS_A_NODE, GENTLE_ROUNDS, SETTLING_SCANS_A_NODE = 10, 64, 16, 2
_SCANS_A_CALL = 2**20
"""Python sees an interrupt between calls."""


class Steps:
    factor = 6

    def __init__(self, sides: tuple[Side, Side]) -> None:
        self.sides, self.dtype = sides, sides[0].cost.dtype
        self.endless, self.slack = endless(self.dtype), SLACK if self.dtype.kind == "f" else 0.0
        self.queue = np.empty(max(len(side.mate) for side in sides), np.int32)
        self.n_steps = self.n_paths = 0

    def tighten(self, own: int, releases: bool = True) -> None:
        other = self.sides[1 - own]
        paths.tighten(self.sides[own], other.dual, other.mate, self.endless, self.slack, releases)

    def pack(self, own: int, quantum: float, bids: bool) -> Words:
        side = self.sides[own]
        pairs, leave = (np.empty(len(array) if bids else 0, np.int64) for array in (side.cost, side.mate))
        if bids:
            auction.pack(side, self.sides[1 - own].dual, self.endless, 1 / quantum, pairs, leave)
        return Words(pairs, leave, side.mate[None].astype(np.int64) & NOBODY)

    def bid(self, own: int, words: list[Words], epsilon: int, largest_rise: int, is_trial: bool) -> bool:
        (pairs, leave, nodes), others = words[own], words[1 - own].nodes[0]
        arrays = (self.sides[own].start, pairs, leave, nodes[0], others, self.queue)
        most_reads = (TRIAL_BIDS_A_NODE if is_trial else BIDS_A_NODE) * (len(pairs) + len(leave))
        left, bids = auction.bid(*arrays, epsilon, largest_rise, GENTLE_ROUNDS, most_reads)
        self.n_steps += bids
        return left > 0

    def settle(self) -> None:
        rows, cols = self.sides
        self.tighten(0, releases=False)
        is_queued, most = np.empty(len(rows.mate), bool), SETTLING_SCANS_A_NODE * len(rows.mate)
        self.n_steps += paths.settle(rows, cols.dual, cols.mate, self.slack, self.queue, is_queued, most)

    def match_most(self, own: Side, other: Side) -> None:
        self._augment(own, other, stops_at_failure=False)

    def hall_set(self, own: Side, other: Side) -> Array:
        crowded = np.zeros(len(own.mate), bool)
        crowded[other.mate[self._augment(own, other)]] = True
        crowded[np.flatnonzero((own.mate == FREE) & (own.dual < own.leave))[:1]] = True
        return crowded

    def finish(self, scale: float) -> bool:
        for own, other in (self.sides, self.sides[::-1]):
            if count_waiting(own) and (self._augment(own, other) is None or count_waiting(own)):
                return False
        return True

    def _augment(self, own: Side, other: Side, stops_at_failure: bool = True) -> Array:
        """Return which of the other side were reached in vain, or None if a dual overflows."""
        count = len(other.mate)
        via, state, heap, closed = np.full((4, count), paths.UNSEEN, np.int32)
        search, first = paths.Search(np.empty(count, self.dtype), via, state, heap, closed), 0
        while 0 <= first < len(own.mate):
            limits = (self.endless, largest_dual(self.dtype), _SCANS_A_CALL, stops_at_failure)
            first, scans, found = paths.augment(own, other.dual, other.mate, search, first, *limits)
            self.n_steps, self.n_paths = self.n_steps + scans, self.n_paths + found
        return None if first == paths.OVERFLOW else state == paths.CLOSED


def regroup(nodes: Array, partners: Array, costs: Array, count: int) -> tuple[Array, Array, Array]:
    """Group the pairs by `nodes`, and keep their order within each group."""
    start, grouped = np.zeros(count + 2, np.int64), (np.empty_like(partners), np.empty_like(costs))
    paths.regroup(nodes, partners, costs, start, *grouped)
    return start[:-1], *grouped
