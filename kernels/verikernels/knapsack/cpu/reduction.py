"""Makes a ranked instance smaller before the search, and turns the search's set back into the given items.

**Packs.** An item that is m times a lighter one, in both profit and weight, becomes m more copies of that
one. With at least m - 1 copies of the lighter item, the two make every number of copies up to the new count,
so the possible sums stay the same. A pack is tried on the item that was last kept before it in the ranking.

**The break item.** Flipping it costs Dantzig's bound nothing, so no bound limits its copies. But each of its
flips makes up for the weight of other flips, and the gap pays for only so much of that.

reduction.cuh does the same on the GPU, to the bit.
"""

import numpy as np
from numba import int64

from verikernels._runtime.backends import Array
from verikernels._runtime.int128 import rounded, times
from verikernels._runtime.jitting import LINKED, jit
from verikernels.knapsack.cpu.bounds import Bound, Ranking, reduced, with_greedy_set
from verikernels.knapsack.problem.limits import MARGIN, NEAR_BREAK

_uncounted = jit(_nrt=False, **LINKED)


@_uncounted
def _times_over(r: Ranking, base: int, j: int) -> int:
    """Return m if entry j is m times the entry `base`, and else 0."""
    weight, own = r.weights[base], r.weights[j]
    if not weight or (own != weight and own >> 1 < weight) or _is_richer(r, base, j):
        return 0
    m = 1 if own == weight else own // weight
    return m if own == m * weight else 0


@_uncounted
def _is_richer(r: Ranking, i: int, j: int) -> bool:
    """Whether entry i is more efficient than entry j."""
    return times(r.profits[j], r.weights[i]) < times(r.profits[i], r.weights[j])


@_uncounted
def has_packs(r: Ranking) -> bool:
    """Whether there is a pack near the break item. The search seldom reaches those that are further off."""
    n = len(r.index)
    if r.n_greedy == n:
        return False
    first, last = max(r.n_greedy - NEAR_BREAK, 0), min(r.n_greedy + NEAR_BREAK, n - 1)
    while first and not _is_richer(r, first - 1, first):
        first -= 1
    j = first + 1
    while j < n and (j <= last or not _is_richer(r, j - 1, j)):
        if _times_over(r, j - 1, j) > 1:
            return True
        j += 1
    return False


@jit(**LINKED)
def with_packs_opened(r: Ranking) -> Ranking:
    """The `index` of the result is each item's first entry in `r`. Its packs follow it there."""
    totals, bases, n = np.empty(len(r.index), np.int64), np.empty(len(r.index), np.uint32), 0
    base = int64(0)
    for j in range(len(r.index)):
        m = _times_over(r, base, j) if j else 0
        if m and m <= totals[base] + 1:
            totals[base] += m * r.counts[j]
        else:
            base, totals[j], bases[n], n = j, r.counts[j], j, n + 1
    return with_greedy_set(r.profits, r.weights, totals, bases[:n], r.capacity, r.divisor)


@_uncounted
def _most_flips(r: Ranking, plain: Bound, neighbour: int, copies: int) -> int:
    """Limit the break item's flips that make up for those of this entry and all beyond it."""
    if not 0 <= neighbour < len(r.index):
        return min(copies, 1)
    gap = max(rounded(plain.total - times(r.greedy_profit, plain.denominator)), 0.0)
    cost = abs(rounded(reduced(plain, r.profits[neighbour], r.weights[neighbour], int64(1))))
    most = gap * float(r.weights[neighbour]) / (cost * float(r.weights[r.n_greedy])) * MARGIN
    return min(int64(most) + 1, copies) if most < copies else copies


@_uncounted
def limit_break_item(r: Ranking, plain: Bound) -> int:
    """Cut the counts of the break item's entries to what an optimal set may flip.

    Returns the number of its copies in the greedy set that no entry holds any more.
    """
    b = r.n_greedy
    if b == len(r.index):
        return 0
    is_split = b > 0 and r.index[b - 1] == r.index[b]
    r.counts[b] = _most_flips(r, plain, b - 1 - is_split, r.counts[b])
    if not is_split:
        return 0
    held = r.counts[b - 1] - _most_flips(r, plain, b + 1, r.counts[b - 1])
    r.counts[b - 1] -= held
    return held


@_uncounted
def _close_packs(given: Ranking, first: int, end: int, copies: int, each: Array) -> None:
    """Make up so many copies of the entry `first` from the entries up to `end`, the largest packs first."""
    weight = copies * given.weights[first]
    for j in range(end - 1, first - 1, -1):
        own = given.weights[j]
        each[j] = (
            given.counts[j] if weight >= given.counts[j] * own else weight // own if weight >= own else 0
        )
        weight -= each[j] * own


@_uncounted
def write_set(
    given: Ranking, r: Ranking, is_opened: bool, held: int, flipped: Array, selected: Array, taken: Array
) -> None:
    """Write the set that differs by `flipped` from the greedy set of `r`.

    `flipped` has room for the entries of `given`, and is overwritten with their copies. No entry of `r` has a
    later place than its first in `given`, so going backwards overwrites only what has been read.
    """
    each, end = flipped, len(given.index)
    for j in range(r.n_greedy):
        each[j] = r.counts[j] - flipped[j] + (held if j == r.n_greedy - 1 else 0)
    j = len(r.index) - 1 if is_opened else -1
    while j >= 0:
        # The break item may have two entries, here and below.
        is_split, first = j > 0 and r.index[j - 1] == r.index[j], int64(r.index[j])
        _close_packs(given, first, end, each[j] + (each[j - 1] if is_split else 0), each)
        j, end = j - 1 - is_split, first
    for j in range(len(given.index)):
        copies, item = each[j], given.index[j]
        if len(taken):
            copies += taken[item] if j and given.index[j - 1] == item else 0
            taken[item] = copies
        selected[item] = copies > 0
