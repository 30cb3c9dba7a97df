"""Chooses which items the search flips next, and bounds the undecided ones, as flip_order.cuh does.

Items are flipped from the greedy set, in pieces of 1, 2, 4 ... equal ones. A piece whose reduced cost takes
a bound down to the best profit so far is fixed instead. There are two orders. Outwards from the break item,
the efficiencies at the two edges soon prune every state. Where efficiencies barely differ, as in Jooken's
instances, they do not, and taking the heaviest first keeps far fewer sums apart.
"""

from typing import NamedTuple

from numba import int64

from verikernels._runtime.backends import Array
from verikernels._runtime.int128 import Wide, positive_part, rounded, times
from verikernels._runtime.jitting import LINKED, jit
from verikernels.knapsack.cpu.bounds import Bound, Ranking, reduced

_hot = jit(_nrt=False, **LINKED)


class Plan(NamedTuple):
    r: Ranking
    plain: Bound
    counted: Bound
    by_weight: Array
    """The items from the heaviest down. It is empty if the search goes outwards from the break item."""
    left: Array
    """For each entry, the number of copies that have been neither flipped nor fixed."""


class Piece(NamedTuple):
    """`length` equal copies, from the entry `first` on, and the changes that flipping them makes."""

    first: int
    length: int
    profit: int
    weight: int
    items: int


class Rest(NamedTuple):
    """The undecided items."""

    out: int
    """The least efficient undecided item in the greedy set, or -1."""
    into: int
    """The most efficient undecided item outside the greedy set, or n."""
    heavy: int
    """Every item before this index in `by_weight` is decided."""
    removable_weight: int
    addable_profit: int
    gain: Wide
    """The most that flipping undecided items can add to the counting bound."""


@_hot
def flip(r: Ranking, first: int, count: int) -> Piece:
    items = count if first >= r.n_greedy else -count
    return Piece(first, count, items * r.profits[first], items * r.weights[first], items)


@_hot
def _gain(bound: Bound, piece: Piece) -> Wide:
    return reduced(bound, piece.profit, piece.weight, piece.items)


@_hot
def cannot_beat(plan: Plan, profit: int, piece: Piece) -> bool:
    """Whether the bounds rule out a better set with this piece flipped."""
    goal, plain, counted = profit + plan.r.divisor, plan.plain, plan.counted
    return plain.total + _gain(plain, piece) < times(goal, plain.denominator) or (
        profit >= counted.valid_from
        and counted.total + _gain(counted, piece) < times(goal, counted.denominator)
    )


@_hot
def all_undecided(plan: Plan) -> Rest:
    r, gain, addable = plan.r, times(0, 0), 0
    for j in range(len(r.index)):
        piece, plan.left[j] = flip(r, j, r.counts[j]), r.counts[j]
        gain, addable = gain + positive_part(_gain(plan.counted, piece)), addable + max(piece.profit, 0)
    return Rest(r.n_greedy - 1, r.n_greedy, int64(0), r.greedy_weight, addable, gain)


@_hot
def _decide(plan: Plan, rest: Rest, piece: Piece) -> Rest:
    j, due = piece.first, piece.length
    while due:
        copies = min(due, plan.left[j])
        plan.left[j] -= copies
        j, due = j + 1, due - copies
    removable = rest.removable_weight + min(piece.weight, 0)
    addable = rest.addable_profit - max(piece.profit, 0)
    gain = rest.gain - positive_part(_gain(plan.counted, piece))
    return Rest(rest.out, rest.into, rest.heavy, removable, addable, gain)


@_hot
def _move_edges(plan: Plan, rest: Rest, profit: int) -> Rest:
    """Move both edges of the core past the items that are decided or can now be fixed."""
    out, into = rest.out, rest.into
    for sign in (-1, 1):
        j = into if sign > 0 else out
        while j >= 0 and j < len(plan.left):
            if plan.left[j]:
                if not cannot_beat(plan, profit, flip(plan.r, j, int64(1))):
                    break
                rest = _decide(plan, rest, flip(plan.r, j, plan.left[j]))
            j += sign
        out, into = (out, j) if sign > 0 else (j, into)
    return Rest(out, into, rest.heavy, rest.removable_weight, rest.addable_profit, rest.gain)


@_hot
def _nearer_edge(plan: Plan, rest: Rest) -> int:
    """Return the edge item whose efficiency is nearer the break item's. In a tie the sides alternate."""
    if rest.out < 0 or rest.into == len(plan.left):
        return rest.into if rest.out < 0 else rest.out
    r, one = plan.r, int64(1)
    out = rounded(_gain(plan.plain, flip(r, rest.out, one))) * float(r.weights[rest.into])
    into = rounded(_gain(plan.plain, flip(r, rest.into, one))) * float(r.weights[rest.out])
    return rest.out if out > into or (out == into and rest.out + rest.into >= 2 * r.n_greedy) else rest.into


@_hot
def _piece_like(plan: Plan, j: int) -> Piece:
    """Return the next piece of undecided items that equal item j, on its side of the break item."""
    r, start = plan.r, j
    low, high = (r.n_greedy, len(r.index)) if j >= r.n_greedy else (0, r.n_greedy)
    while start > low and r.profits[start - 1] == r.profits[j] and r.weights[start - 1] == r.weights[j]:
        start -= 1
    first, decided = start, int64(0)
    while not plan.left[first]:
        first, decided = first + 1, decided + r.counts[first]
    decided += r.counts[first] - plan.left[first]
    end, length = first + 1, plan.left[first]
    while (
        length <= decided and end < high and r.profits[end] == r.profits[j] and r.weights[end] == r.weights[j]
    ):
        end, length = end + 1, length + plan.left[end]
    return flip(r, first, min(length, decided + 1))


@_hot
def next_piece(plan: Plan, rest: Rest, profit: int) -> tuple[Piece, Rest]:
    """Return the next piece that could lead to a higher profit, and the items that remain undecided.

    The piece has length 0 if there is none.
    """
    zero = int64(0)
    while True:
        rest, heavy = _move_edges(plan, rest, profit), rest.heavy
        if rest.out < 0 and rest.into == len(plan.left):
            return Piece(zero, zero, zero, zero, zero), rest
        while len(plan.by_weight) and not plan.left[plan.by_weight[heavy]]:
            heavy += 1
        j = int64(plan.by_weight[heavy]) if len(plan.by_weight) else _nearer_edge(plan, rest)
        piece = _piece_like(plan, j)
        rest = Rest(rest.out, rest.into, heavy, rest.removable_weight, rest.addable_profit, rest.gain)
        rest = _decide(plan, rest, piece)
        if not cannot_beat(plan, profit, piece):
            return piece, _move_edges(plan, rest, profit)
