"""Bertsekas's auction (1988), with one bid after another.

A word holds a cost or a price above a node's number. Adding a pair's word to its partner's price therefore
gives the offer and the partner at once, and the two best offers take three comparisons without a branch.
Bidders wait in a queue, so their pairs can be fetched while earlier ones bid.
"""

from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, ROLLED, jit
from verikernels._runtime.simd import prefetch
from verikernels.lap.sparse.sides import LARGEST_QUANTA, NOBODY, NODE_BITS, Side

_NO_OFFER = 2**63 - 1
_AHEAD = 12
_WORDS_A_LINE = 8


@jit(**INLINED, _nrt=False)
def _in_quanta(reduced: float) -> int:
    return int(np.rint(min(max(reduced, -LARGEST_QUANTA), LARGEST_QUANTA)))


@jit(**ROLLED)
def pack(own: Side, other_dual: Array, endless: Any, per_quantum: float, pairs: Array, leave: Array) -> None:
    for i in range(len(own.mate)):
        u = own.dual[i]
        for at in range(np.uint64(own.start[i]), np.uint64(own.start[i + 1])):
            j = np.uint32(own.partner[at])
            pairs[at] = _in_quanta((own.cost[at] - (u + other_dual[j])) * per_quantum) << NODE_BITS | j
        must_match = own.leave[i] == endless
        leave[i] = LARGEST_QUANTA if must_match else _in_quanta((own.leave[i] - u) * per_quantum)


@jit(**INLINED, _nrt=False)
def _two_best(start: Array, pairs: Array, other: Array, i: int) -> tuple[int, int]:
    best = second = _NO_OFFER
    for at in range(np.uint64(start[np.uint64(i)]), np.uint64(start[np.uint64(i + 1)])):
        offer = pairs[at] + (other[np.uint64(pairs[at] & NOBODY)] & ~NOBODY)
        best, second = min(best, offer), min(second, max(best, offer))
    return best, second


@jit(**ROLLED)
def bid(
    start: Array,
    pairs: Array,
    leave: Array,
    own: Array,
    other: Array,
    queue: Array,
    epsilon: int,
    largest_rise: int,
    gentle_rounds: int,
    most_reads: int,
) -> tuple[int, int]:
    """Run one phase, or stop after reading `most_reads` pairs. Returns the bidders left over, and the bids.

    The first round goes through all nodes, and passes over those that are within epsilon of their best.
    """
    length, rounds, bids, reads = len(own), 0, 0, 0
    # Where all nodes have one cost of leaving, reading only the first saves a cache miss for each bid.
    stride = 0
    for cost in leave:
        stride |= cost != leave[0]
    while length and reads < most_reads:
        kept, extra = 0, 0 if rounds < gentle_rounds else epsilon
        for place in range(length):
            i = np.uint64(queue[np.uint64(place)] if rounds else place)
            if rounds and place + _AHEAD < length:
                soon = queue[np.uint64(place + _AHEAD)]
                prefetch(start, soon)
                prefetch(leave, soon * stride)
                first = start[np.uint64(queue[np.uint64(place + _AHEAD // 2)])]
                for line in range(3):
                    prefetch(pairs, first + line * _WORDS_A_LINE)
            choice, second = _two_best(start, pairs, other, np.int64(i))
            reads += start[i + np.uint64(1)] - start[i] + 1
            best, to_leave = choice >> NODE_BITS, leave[i * np.uint64(stride)]
            if not rounds:
                mate, dual = own[i] & NOBODY, -(own[i] >> NODE_BITS)
                if dual <= best + epsilon and (mate != NOBODY or dual >= to_leave):
                    continue
                if mate != NOBODY:
                    other[np.uint64(mate)] |= NOBODY
            if to_leave < best + epsilon:
                own[i] = -to_leave << NODE_BITS | NOBODY
                continue
            dual = min(max((second >> NODE_BITS) + extra, best + epsilon), best + largest_rise, to_leave)
            j = np.uint64(choice & NOBODY)
            holder = other[j] & NOBODY
            other[j] = ((other[j] >> NODE_BITS) + dual - best) << NODE_BITS | np.int64(i)
            own[i] = -dual << NODE_BITS | np.int64(j)
            if holder != NOBODY:
                if not rounds and holder > place:
                    # It still has its turn in this round.
                    own[np.uint64(holder)] |= NOBODY
                else:
                    queue[np.uint64(kept)], kept = holder, kept + 1
                    if length <= 2 * _AHEAD:
                        for line in range(3):
                            prefetch(pairs, start[np.uint64(holder)] + line * _WORDS_A_LINE)
        length, rounds, bids = kept, rounds + 1, bids + length
    for place in range(length):
        own[queue[place]] |= NOBODY
    return length, bids
