"""The search that both back ends share: an auction finds nearly optimal duals, and shortest paths finish.

Only the last step must be exact, and it is so from any duals. The auction may therefore round the costs, and
give up on its last few bidders.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from verikernels._runtime.backends import Array, Backend, back_end, namespace
from verikernels.lap.sparse.sides import FREE, NOBODY, NODE_BITS, Side, Words, count_waiting, endless

FEW_NODES = 32
"""Up to this many on the shorter side, shortest paths alone are quicker."""
FIRST_EPSILON, LAST_EPSILON = 2.0, 12.0
_FIRST_QUANTA, _MOST_QUANTA, _LARGEST_RISE = 2**20, 2**28, 2**24
"""Epsilon at the start of an auction, the most that it may grow to, and the most that one bid adds."""
_POLISHES = 2
_FINEST_FOR_INTEGERS = 1 / 16
_ROOM = {"i": (2**-10, 2**52, 2**59), "f": (1e-200, 1e200, 1e300)}
"""By kind of cost: the least and the largest epsilon, and the largest dual before the exact steps."""


class Steps(Protocol):
    """What a back end does. `own` is a side's place in `sides`."""

    sides: tuple[Side, Side]
    n_steps: int
    n_paths: int
    factor: int
    """Epsilon shrinks by this from phase to phase."""

    def tighten(self, own: int) -> None:
        """Derive a side's duals from the other's, and unmatch each node that then has a better choice."""

    def pack(self, own: int, quantum: float, bids: bool) -> Words:
        """Round a side's reduced costs to quanta. Only its nodes are needed unless it `bids`."""

    def bid(self, own: int, words: list[Words], epsilon: int, largest_rise: int, is_trial: bool) -> bool:
        """Run a phase of the auction for a bounded time, and return whether too many bidders are left over.

        In a trial, epsilon will grow if so.
        """

    def settle(self) -> None:
        """Move the duals for a bounded time, so that fewer matched nodes have a better choice."""

    def match_most(self, own: Side, other: Side) -> None:
        """Match as many waiting nodes as can be. All costs and duals are 0."""

    def hall_set(self, own: Side, other: Side) -> Array:
        """Do the same, and mark a set of nodes that cannot all be matched, if there is one."""

    def finish(self, scale: float) -> bool:
        """Take shortest paths until no node waits. Return False if a dual overflows."""


class Graph(NamedTuple):
    """The pairs, with the shorter side first. They are in the order of `sorted_side`."""

    ends: tuple[Array, Array]
    costs: Array
    shape: tuple[int, int]
    sorted_side: int
    matches_all: bool
    """Whether every node of both sides must be matched."""
    backend: Backend


class InfeasibleError(Exception):
    def __init__(self, own: int, crowded: Array) -> None:
        self.own, self.crowded = own, crowded
        """A side, and a mask of its nodes that must be matched and have fewer partners."""


def make_side(graph: Graph, own: int) -> tuple[Array, Array, Array]:
    """Return `start`, `partner` and `cost` of a `Side`."""
    xp, nodes, partners = namespace(graph.backend), graph.ends[own], graph.ends[1 - own]
    if own and graph.matches_all and graph.backend == "cpu":
        # Its steps then go from the first side alone.
        return np.zeros(1, np.int64), partners[:0], graph.costs[:0]
    if own != graph.sorted_side:
        return back_end(__package__, f"{graph.backend}.steps").regroup(
            nodes, partners, graph.costs, graph.shape[own]
        )
    start = xp.searchsorted(nodes, xp.arange(graph.shape[own] + 1, dtype=np.int32))
    return start.astype(np.int64, copy=False), partners, graph.costs


class Search:
    """Solves one graph, under any costs of leaving its nodes unmatched."""

    def __init__(self, graph: Graph) -> None:
        self.xp, self.dtype = namespace(graph.backend), graph.costs.dtype
        new = self.xp.empty
        sides = [
            Side(*make_side(graph, own), new(count, self.dtype), new(count, self.dtype), new(count, np.int32))
            for own, count in enumerate(graph.shape)
        ]
        self.sides = (sides[0], sides[1])
        self.steps: Steps = back_end(__package__, f"{graph.backend}.steps").Steps(self.sides)
        self.matches_all, self.is_feasible = graph.matches_all, False
        # With whole duals, ties among whole costs are exact.
        self.is_whole = self.dtype.kind == "i" or all(map(self._are_whole, (graph.costs[:1000], graph.costs)))

    def run(self, leave: tuple[Any, Any], scale: float, start: tuple[Array, Array] | None = None) -> bool:
        """Leave the optimum in `sides`, or return False if a dual overflows.

        `scale` is the typical gap between a node's best costs. `start` has the first side's mates and the
        second's duals, from a similar problem. Raises `InfeasibleError`.
        """
        first, second = self.sides
        for side, costs in zip(self.sides, leave, strict=True):
            side.leave[:], side.mate[:] = costs, FREE
        second.dual[:] = 0
        if start:
            first.mate[:], second.dual[:] = start
            matched = self.xp.flatnonzero(first.mate != FREE)
            second.mate[first.mate[matched]] = matched
        self._tighten()
        least, largest, _ = _ROOM[self.dtype.kind]
        if len(first.mate) > FEW_NODES and least < scale < largest:
            self._approach(scale)
        self._require_feasible([side.mate for side in self.sides])
        is_done = self.steps.finish(scale)
        # Float duals that were large on the way have kept the rounding of that size.
        for _ in range(_POLISHES if is_done and self.dtype.kind == "f" else 0):
            self.steps.settle()
            self.steps.tighten(0)
            if not any(map(count_waiting, self.sides)):
                break
            is_done &= self.steps.finish(scale)
        return is_done

    def most_pairs(self) -> int:
        """Return the size of a maximum matching."""
        own, other = self._costless(0, [side.mate for side in self.sides])
        own.leave.fill(endless(self.dtype))
        self.steps.match_most(own, other)
        return int(np.count_nonzero(own.mate != FREE))

    def _are_whole(self, costs: Array) -> bool:
        return not np.count_nonzero(costs != self.xp.floor(costs))

    def _approach(self, scale: float) -> None:
        """Run auctions until few nodes wait. One is enough unless the costs have finer structure."""
        nodes = len(self.sides[0].mate)
        epsilon, last = FIRST_EPSILON * scale, scale * min(LAST_EPSILON / nodes, 1 / 64)
        finest, may_grow = _FINEST_FOR_INTEGERS if self.is_whole else _ROOM["f"][0], True
        while epsilon > finest and sum(map(count_waiting, self.sides)) > nodes // 25 + 8:
            epsilon, may_grow = self._auction(epsilon, max(last, finest), may_grow)
            if not may_grow:
                self.steps.settle()
            self._tighten()
            if epsilon <= last:
                last = epsilon * 2.0**-8
                if self.dtype.kind == "f":
                    finest = max(finest, 2.0**-50 * float(abs(self.sides[0].dual).mean()))

    def _auction(self, first: float, last: float, may_grow: bool) -> tuple[float, bool]:
        """Take epsilon from `first` towards `last`. Returns where it ended, and whether it must grow further.

        While many bidders are left over, prices have far to go, so epsilon grows before it shrinks.
        """
        quantum, epsilon = first / _FIRST_QUANTA, _FIRST_QUANTA
        second = self.sides[1]
        both_bid = not self.matches_all
        words = [self.steps.pack(own, quantum, both_bid or not own) for own in (0, 1)]
        final = max(last / quantum, 2)
        while True:
            rise = max(_LARGEST_RISE, 4 * epsilon)
            self.steps.is_last = not may_grow and epsilon <= final
            crowded = [self.steps.bid(own, words, epsilon, rise, may_grow) for own in range(1 + both_bid)]
            if not self.is_feasible:
                self._require_feasible([self._mates(side) for side in words])
            may_grow = may_grow and any(crowded) and 4 * epsilon * quantum < _ROOM[self.dtype.kind][1]
            if epsilon >= _MOST_QUANTA if may_grow else epsilon <= final:
                break
            epsilon = 4 * epsilon if may_grow else max(epsilon // self.steps.factor, math.floor(final))

        fall = (words[1].nodes[0] >> NODE_BITS) * quantum
        if self.is_whole:
            room = float(_ROOM[self.dtype.kind][2])
            fall = self.xp.floor(fall).clip(-room, room).astype(self.dtype)
        second.dual[:] -= fall
        for side, own in zip(self.sides, words, strict=True):
            side.mate[:] = self._mates(own)
        return epsilon * quantum, may_grow

    def _mates(self, words: Words) -> Array:
        mates = (words.nodes[0] & NOBODY).astype(np.int32)
        return self.xp.where(mates == NOBODY, np.int32(FREE), mates)

    def _tighten(self) -> None:
        second, room = self.sides[1], _ROOM[self.dtype.kind][2]
        self.xp.minimum(second.dual.clip(-room, room), second.leave, out=second.dual)
        self.steps.tighten(0)

    def _require_feasible(self, mates: list[Array]) -> None:
        """Match the nodes of each side that must be. Both can then be at once (Mendelsohn and Dulmage)."""
        if self.is_feasible:
            return
        for own in range(1 if self.matches_all else 2):
            is_open = np.count_nonzero((self.sides[own].leave == endless(self.dtype)) & (mates[own] == FREE))
            if is_open and np.count_nonzero(crowded := self.steps.hall_set(*self._costless(own, mates))):
                raise InfeasibleError(own, crowded)
        self.is_feasible = True

    def _costless(self, own: int, mates: list[Array]) -> tuple[Side, Side]:
        """Return copies of the sides, `own` first, in which every cost and dual is 0."""
        xp, zeros = self.xp, self.xp.zeros(len(self.sides[0].cost), self.dtype)
        copies = [
            side._replace(
                cost=zeros,
                leave=xp.where(side.leave == endless(self.dtype), side.leave, self.dtype.type(0)),
                dual=xp.zeros_like(side.dual),
                mate=own_mates.copy(),
            )
            for side, own_mates in zip(self.sides, mates, strict=True)
        ]
        return copies[own], copies[1 - own]
