"""Verifies an answer under a cost limit L, on the CPU. cost_limit.cu does the same on the GPU.

The duals may be those of c - K for any level K <= L, which the matched pairs determine. They show that the
assignment is optimal under K. It stays so up to L exactly if every augmenting path's reduced costs sum to
L - K or more: the distances from the unmatched rows then turn the duals into those of L. No cost is ever
rounded by L in this, and L may be infinite. Pairs at L or above never help, so paths leave them out.

Duals that are far larger than the costs prove nothing. In that case a search for a better assignment decides
whether the answer is wrong or only unproved.
"""

from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit
from verikernels.lap.problem.limits import LARGEST_INTEGER


@jit(**INLINED, _nrt=False)
def level_of(flat: Array, place: Array, sign: Any, limit: Any, whole: bool, claims: tuple[Array, ...]) -> Any:
    """Find K from the most expensive matched pair, whose duals are the smallest.

    Any value up to L is sound.
    """
    offset, rows, cols, stride = place[0], place[1], place[2], place[3]
    assignment, u, v = claims
    dearest, row = limit, -1
    for i in range(rows):
        j = assignment[i]
        if 0 <= j < cols:
            cost = sign * flat[np.uint64(offset + i * stride + j)]
            dearest, row = (cost, i) if (row < 0) | (cost > dearest) else (dearest, row)
    if row < 0:
        return limit
    level = dearest - sign * (u[row] + v[assignment[row]])
    rounding = 0.0 if whole else 2.0**-51 * (abs(dearest) + abs(u[row]) + abs(v[assignment[row]]))
    if not (level < limit and limit - level > rounding) or (whole and level < -LARGEST_INTEGER):
        return limit
    return level


@jit(**LINKED, _nrt=True)
def shortfall(
    flat: Array, place: Array, sign: Any, limit: Any, level: Any, whole: bool, claims: tuple[Array, ...]
) -> tuple[float, float]:
    """Return the least gain from one more pair under L, and the most that all further pairs could gain."""
    (offset, rows, cols, stride), (assignment, u, v) = place, claims
    owner, waiting, n_waiting = np.full(cols, -1), np.empty(rows, np.int64), 0
    for i in range(rows):
        if assignment[i] >= 0:
            owner[assignment[i]] = i
        else:
            waiting[n_waiting], n_waiting = i, n_waiting + 1
    missing, room = min(rows, cols) - (rows - n_waiting), limit - level
    distance, seen, settled = np.full(cols, room), np.zeros(cols, np.bool_), np.zeros(cols, np.bool_)
    reach = level - level
    if missing:
        for steps in range(1, rows + 2):
            for i in waiting[:n_waiting]:
                for j in range(cols):
                    c = sign * flat[offset + i * stride + j]
                    if c < limit:
                        reduced = max(c - level - sign * u[i] - sign * v[j], 0)
                        # Integers stop at the room, which keeps them within int64.
                        offer = min(reach + min(reduced, room), room) if whole else reach + reduced
                        distance[j], seen[j] = min(distance[j], offer) if seen[j] else offer, True
            near = -1
            for j in range(cols):
                if seen[j] and not settled[j] and (near < 0 or distance[j] < distance[near]):
                    near = j
            if near < 0:
                break
            reach, settled[near], waiting[0], n_waiting = distance[near], True, owner[near], 1
            if owner[near] < 0:
                if whole and limit > LARGEST_INTEGER:
                    return np.inf, np.inf
                gain, rounding = float(room - reach), 0.0 if whole else 2.0**-50 * steps * reach
                return gain - rounding, missing * max(gain + rounding, 0.0)
    return 0.0, 0.0


@jit(**LINKED, _nrt=True)
def can_improve(
    flat: Array, place: Array, sign: Any, limit: Any, assignment: Array, tolerance: float
) -> bool:
    """Whether exchanging or dropping pairs gains over `tolerance`. It uses no duals (Bellman and Ford).

    A column's price is the most that vacating it would save. Without a gain the prices settle within a sweep
    for each row, and stay 0 on the unmatched columns.
    """
    offset, rows, cols, stride = place
    prices, paid, taken = np.zeros(cols), np.empty(rows), np.zeros(cols, np.bool_)
    for _ in range(min(rows, cols) + 2):
        most, changed = -np.inf, False
        for i in range(rows):
            own = assignment[i]
            if own >= 0:
                paid[i], taken[own] = sign * flat[offset + i * stride + own] + prices[own], True
                most = max(most, paid[i])
        if most - limit > tolerance:
            return True
        for i in range(rows):
            budget = paid[i] if assignment[i] >= 0 else most
            for j in range(cols):
                saving = budget - sign * flat[offset + i * stride + j]
                if saving > prices[j] + tolerance:
                    if not taken[j]:
                        return True
                    prices[j], changed = saving, True
        if not changed:
            return False
    return True
