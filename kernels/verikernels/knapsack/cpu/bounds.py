"""Ranks an instance's items by efficiency and finds its upper bounds, on the CPU, before any search.

For any λ >= 0 and μ, no set of k items within the capacity C earns more than
λ C + μ k + Σ max(0, p - λ w - μ). Dantzig's bound has μ = 0, and for λ the efficiency of the break item, the
first that the greedy order cannot fit. If b items come before it, μ > 0 does better where b + 1 items never
fit, and μ < 0 where b never earn enough (Martello and Toth, 1997). Where one of those is nearly so, the
sets of up to b items and those of more get a bound each, and the higher holds for all sets that beat the
lower. Floats only choose the multipliers: a bound itself is exact. bounds.cu does the same, to the bit.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from verikernels._runtime.arithmetic import gcd
from verikernels._runtime.backends import Array
from verikernels._runtime.int128 import Wide, positive_part, quotient, times
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels.knapsack.problem.limits import MOST_CUTS, TIGHT_SHARE

NEVER = 2**63 - 1

_jit = jit(**LINKED)
# These allocate nothing, so they need not count the references to their arrays.
_uncounted = jit(_nrt=False, **LINKED)


class Bound(NamedTuple):
    """λ, μ and the bound, each times `denominator`."""

    lam: int
    mu: int
    denominator: int
    k: int
    total: Wide
    valid_from: int
    """The bound is valid for sets that beat a profit of at least this."""


class Bounds(NamedTuple):
    plain: Bound
    """Dantzig's."""
    counted: Bound
    """One that counts items. It is marked as never valid if counting does not help."""
    lower: Bound
    """The bound of the sets whose number of items `counted` does not allow, if it rests on one."""


class Ranking(NamedTuple):
    """The items that fit and have a profit, by falling efficiency, then rising weight, then index.

    An item of which the greedy set takes only some copies has two entries, one on each side of the break.
    """

    profits: Array
    weights: Array
    counts: Array
    """Each entry's number of copies."""
    index: Array
    capacity: int
    """The capacity, rounded down to a multiple of the weights' greatest common divisor."""
    divisor: int
    """The greatest common divisor of the profits."""
    n_greedy: int
    """The number of entries in the greedy set."""
    greedy_count: int
    """The number of copies in it."""
    greedy_profit: int
    greedy_weight: int


@jit(_nrt=False, **INLINED)
def _overtakes(profits: Array, weights: Array, i: int, j: int) -> bool:
    """Whether item j ranks before the earlier item i."""
    ours, theirs = times(profits[i], weights[j]), times(profits[j], weights[i])
    return (ours < theirs) | ((ours <= theirs) & (weights[j] < weights[i]))


@_jit
def by_efficiency(profits: Array, weights: Array, index: Array) -> Array:
    """Sort items by efficiency with an exact, stable merge sort, since float64 can hide the differences."""
    spare, n, width = np.empty(len(index), np.uint32), len(index), 1
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            left, right = low, middle
            if high - middle == width:
                # Equal runs are merged from both ends at once, which the processor can overlap.
                last_left, last_right = middle - 1, high - 1
                for k in range(width):
                    i, j = index[np.uint64(left)], index[np.uint64(right)]
                    overtakes = _overtakes(profits, weights, i, j)
                    spare[np.uint64(low + k)] = j if overtakes else i
                    left, right = left + 1 - overtakes, right + overtakes
                    i, j = index[np.uint64(last_left)], index[np.uint64(last_right)]
                    overtakes = _overtakes(profits, weights, i, j)
                    spare[np.uint64(high - 1 - k)] = i if overtakes else j
                    last_left, last_right = last_left - overtakes, last_right - 1 + overtakes
                continue
            while left < middle and right < high:
                i, j = index[np.uint64(left)], index[np.uint64(right)]
                overtakes = _overtakes(profits, weights, i, j)
                spare[np.uint64(left + right - middle)] = j if overtakes else i
                left, right = left + 1 - overtakes, right + overtakes
            for at in range(left + right - middle, high):
                spare[at] = index[at - high + middle] if left < middle else index[at]
        index, spare, width = spare, index, 2 * width
    return index


@_jit
def rank(profits: Array, weights: Array, counts: Array, capacity: int) -> Ranking:
    """`counts` is empty if there is one copy of each item."""
    index, n, profit_divisor, weight_divisor = np.empty(len(profits), np.uint32), 0, 0, 0
    for j in range(len(profits)):
        if profits[j] > 0 and weights[j] <= capacity and (not len(counts) or counts[j]):
            index[n], n = j, n + 1
            profit_divisor = 1 if profit_divisor == 1 else gcd(profit_divisor, profits[j])
            weight_divisor = 1 if weight_divisor == 1 else gcd(weight_divisor, weights[j])
    order, capacity = by_efficiency(profits, weights, index[:n]), capacity - capacity % max(weight_divisor, 1)
    return with_greedy_set(profits, weights, counts, order, capacity, max(profit_divisor, 1))


@_jit
def with_greedy_set(
    profits: Array, weights: Array, counts: Array, order: Array, capacity: int, divisor: int
) -> Ranking:
    """List the items in this order, and split the break item."""
    rows = np.empty((3, len(order) + 1), np.int64)
    p, w, copies = rows[0], rows[1], rows[2]
    index, is_greedy = np.empty(len(order) + 1, np.uint32), True
    size = b = count = profit = weight = 0
    for j in order:
        left = counts[j] if len(counts) else 1
        if is_greedy:
            is_greedy = weight + left * weights[j] <= capacity
            fitting = left if is_greedy else (capacity - weight) // weights[j]
            if fitting:
                p[b], w[b], copies[b], index[b] = profits[j], weights[j], fitting, j
                count, profit, weight = count + fitting, profit + fitting * p[b], weight + fitting * w[b]
                size, b, left = size + 1, b + 1, left - fitting
        if left:
            p[size], w[size], copies[size], index[size], size = profits[j], weights[j], left, j, size + 1
    return Ranking(
        p[:size], w[:size], copies[:size], index[:size], capacity, divisor, b, count, profit, weight
    )


@_jit
def reduced(bound: Bound, profit: int, weight: int, count: int) -> Wide:
    """Return the reduced profit p - λ w - μ of `count` items together, times the denominator."""
    return times(profit, bound.denominator) - times(weight, bound.lam) - times(count, bound.mu)


@_uncounted
def _evaluate(r: Ranking, bound: Bound) -> Bound:
    total = times(bound.lam, r.capacity) + times(bound.mu, bound.k)
    for j in range(len(r.index)):
        count = r.counts[j]
        total = total + positive_part(reduced(bound, count * r.profits[j], count * r.weights[j], count))
    return Bound(bound.lam, bound.mu, bound.denominator, bound.k, total, bound.valid_from)


@_uncounted
def _sum_of_least(values: Array, copies: Array, sign: int, count: int) -> int:
    """Sum the `count` smallest copies of `sign * values`, by bisection on the largest that is included."""
    low = high = 0
    for value in values:
        low, high = min(low, sign * value), max(high, sign * value)
    while low < high:
        middle, within = (low + high) >> 1, 0
        for j in range(len(values)):
            within += copies[j] & -int64((values[j] if sign > 0 else -values[j]) <= middle)
        low, high = (low, middle) if within >= count else (middle + 1, high)
    total = 0
    for j in range(len(values)):
        if sign * values[j] < low:
            total, count = total + sign * values[j] * copies[j], count - copies[j]
    return total + count * low


@_uncounted
def _gainers(r: Ranking, floats: Array, totals: Array, lam: float, mu: float) -> tuple[int, int, int]:
    """Return the total profit, total weight and number of the items with p - λ w > μ."""
    profit = weight = count = 0
    for j in range(len(r.index)):
        mask = -int64(floats[0, j] - lam * floats[1, j] > mu)
        profit, weight = profit + (totals[0, j] & mask), weight + (totals[1, j] & mask)
        count += r.counts[j] & mask
    return profit, weight, count


@_uncounted
def _best_lambda(r: Ranking, floats: Array, totals: Array, mu: float) -> tuple[float, float, float]:
    """Find the best λ for this μ, by intersecting the tangents of a set that is too heavy and one that fits.

    Returns λ, and the profit and number of items of the mixture of the two that fills the capacity.
    """
    heavy, light = _gainers(r, floats, totals, 0.0, mu), (int64(0), int64(0), int64(0))
    if heavy[1] <= r.capacity:
        return 0.0, float(heavy[0]), float(heavy[2])
    light, lam = _gainers(r, floats, totals, 1e30, mu), 0.0
    for _ in range(MOST_CUTS):
        lam = (float(heavy[0] - light[0]) - mu * float(heavy[2] - light[2])) / float(heavy[1] - light[1])
        found = _gainers(r, floats, totals, lam, mu)
        if not light[1] < found[1] < heavy[1]:
            break
        heavy, light = (found, light) if found[1] > r.capacity else (heavy, found)
    share = float(r.capacity - light[1]) / float(heavy[1] - light[1])
    profit, count = float(heavy[0] - light[0]), float(heavy[2] - light[2])
    return max(lam, 0.0), float(light[0]) + share * profit, float(light[2]) + share * count


@_jit
def _best_multipliers(r: Ranking, k: int, sign: int) -> tuple[float, float]:
    """Find λ, and μ with this sign, from the tangents of mixtures with too few and too many items."""
    floats, totals, far = np.empty((2, len(r.index)), np.float64), np.empty((2, len(r.index)), np.int64), 0.0
    for j in range(len(r.index)):
        floats[0, j], floats[1, j] = r.profits[j], r.weights[j]
        totals[0, j], totals[1, j] = r.counts[j] * r.profits[j], r.counts[j] * r.weights[j]
        far = max(far, floats[0, j])
    lam, near_profit, near_count = _best_lambda(r, floats, totals, 0.0)
    mu, far_profit, far_count = 0.0, 0.0, near_count
    # Past the largest profit nothing is taken, but a negative μ has no such end.
    for _ in range(8):
        mu, far = sign * far, 8 * far
        lam, far_profit, far_count = _best_lambda(r, floats, totals, mu)
        if sign * (far_count - k) <= 0:
            break
    if sign * (far_count - k) <= 0 < sign * (near_count - k):
        for _ in range(MOST_CUTS):
            mu = (near_profit - far_profit) / (near_count - far_count)
            lam, profit, count = _best_lambda(r, floats, totals, mu)
            if not sign * far_count + 1e-9 < sign * count < sign * near_count - 1e-9:
                break
            if sign * (count - k) > 0:
                near_profit, near_count = profit, count
            else:
                far_profit, far_count = profit, count
    return lam, mu


@_jit
def _counting_bound(r: Ranking, sign: int, valid_from: int, useless: Bound) -> Bound:
    """Bound the sets with no more items than the greedy set if `sign` is 1, and the others if it is -1."""
    k = r.greedy_count + (sign < 0)
    weight_price, item_price = _best_multipliers(r, k, sign)
    size, scale = max(weight_price, abs(item_price), 1.0), 2.0**60
    while size * scale > 2.0**61:
        scale /= 2
    if scale < 1 or sign * item_price * scale < 1:
        return useless
    lam, mu = int64(weight_price * scale), int64(item_price * scale)
    return _evaluate(r, Bound(lam, mu, int64(scale), k, times(0, 0), valid_from))


@_jit
def find_bounds(r: Ranking) -> Bounds:
    edge, b, zero, one = r.n_greedy, r.greedy_count, int64(0), int64(1)
    lam, denominator = (r.profits[edge], r.weights[edge]) if edge < len(r.index) else (zero, one)
    plain = _evaluate(r, Bound(lam, zero, denominator, b, times(0, 0), zero))
    useless = Bound(zero, zero, one, b, plain.total, int64(NEVER))
    if edge == len(r.index) or r.greedy_weight == r.capacity:
        return Bounds(plain, useless, useless)
    lightest = _sum_of_least(r.weights, r.counts, one, b + 1)
    if lightest > r.capacity:
        return Bounds(plain, _counting_bound(r, one, zero, useless), useless)
    richest = -_sum_of_least(r.profits, r.counts, -one, b)
    if times(richest, denominator) < plain.total:
        return Bounds(plain, _counting_bound(r, -one, richest, useless), useless)
    is_nearly_full = lightest > r.capacity - r.capacity // TIGHT_SHARE
    if is_nearly_full or times(richest - richest // TIGHT_SHARE, denominator) < plain.total:
        few, many = _counting_bound(r, one, zero, useless), _counting_bound(r, -one, zero, useless)
        if max(few.valid_from, many.valid_from) < NEVER:
            of_few, of_many = upper_bound(r, few, zero), upper_bound(r, many, zero)
            high, lower = (few, many) if of_few > of_many else (many, few)
            counted = Bound(high.lam, high.mu, high.denominator, high.k, high.total, min(of_few, of_many))
            return Bounds(plain, counted, lower)
    return Bounds(plain, useless, useless)


@_uncounted
def upper_bound(r: Ranking, bound: Bound, profit: int) -> int:
    """Return an upper bound on the optimum, given that a set with this profit exists."""
    return max(quotient(bound.total, bound.denominator) // r.divisor * r.divisor, profit)


@_uncounted
def stronger(r: Ranking, bounds: Bounds, profit: int) -> Bound:
    """Return the bound that an answer with this profit reports. It must hold without a second one."""
    plain, counted, lower = bounds
    holds = profit >= counted.valid_from and lower.valid_from == NEVER
    return counted if holds and upper_bound(r, counted, profit) < upper_bound(r, plain, profit) else plain
