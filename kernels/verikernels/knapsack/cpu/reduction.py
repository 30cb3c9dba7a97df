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
    m = r.weights[j] // max(r.weights[base], 1)
    is_multiple = r.weights[j] == m * r.weights[base] and not _is_richer(r, base, j)
    return m if is_multiple else 0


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
        if r.weights[j] >> 1 >= r.weights[j - 1] and _times_over(r, j - 1, j):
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
def write_set(
    given: Ranking, r: Ranking, has_packs: bool, held: int, flipped: Array, selected: Array, taken: Array
) -> None:
    """Write the set that differs by `flipped` from the greedy set of `r`, with the largest packs first."""
    for item in range(len(taken)):
        taken[item] = 0
    for item in range(len(selected)):
        selected[item] = 0
    copies, end = 0, len(given.index)
    for j in range(len(r.index) - 1, -1, -1):
        copies += r.counts[j] - flipped[j] if j < r.n_greedy else flipped[j]
        copies += held if j == r.n_greedy - 1 else 0
        # The break item may have two entries.
        if j and r.index[j - 1] == r.index[j]:
            continue
        first, weight = int64(r.index[j]) if has_packs else j, copies * r.weights[j]
        for at in range(end - 1 if has_packs else j, first - 1, -1):
            own = min(given.counts[at], weight // given.weights[at]) if at > first else copies
            if own:
                selected[given.index[at]] = 1
                if len(taken):
                    taken[given.index[at]] += own
                weight -= own * given.weights[at]
                copies = weight // r.weights[j] if at > first else 0
        copies, end = 0, first
