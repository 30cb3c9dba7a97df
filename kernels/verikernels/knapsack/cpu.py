"""The CPU back end's exact method, bounds and profit curve. A thread takes an instance at a time."""

import numpy as np

from verikernels.backends import Array, free_bytes
from verikernels.clock import now_s
from verikernels.jitting import jit_calling
from verikernels.knapsack.bounds import find_bounds, rank, stronger, upper_bound
from verikernels.knapsack.core import Allowance, search
from verikernels.knapsack.limits import Ending
from verikernels.knapsack.problems import Batch
from verikernels.knapsack.records import Answers, Row
from verikernels.threads import in_slices, spread, worthwhile

_PROFIT, _WEIGHT, _UPPER_BOUND, _LAMBDA, _MU, _DENOMINATOR, _ENDING, _N_STATES, *_ = map(int, Row)
_FINISHED = int(Ending.FINISHED)

_jit = jit_calling(__file__, "bounds", "core", "limits", "pieces", "records", "wide", "../clock")(nogil=True)


def solve(batch: Batch, answers: Answers, time_limit_s: float, most_bytes: float) -> None:
    count, work_s = len(batch.sizes), 1e-6 * batch.profits.size
    share = min(most_bytes, 0.7 * free_bytes("cpu") / max(min(worthwhile(work_s), count), 1))
    spread(in_slices(_solve_some), count, batch, answers, True, time_limit_s, share, work_s=work_s)


def bound(batch: Batch, answers: Answers) -> None:
    """Completes answers that have a set and its profit."""
    arguments = (batch, answers, False, 0.0, 0.0)
    spread(in_slices(_solve_some), len(batch.sizes), *arguments, work_s=2e-7 * batch.profits.size)


def fill_curves(batch: Batch, curves: Array) -> None:
    spread(_fill_curves, len(curves), batch, curves, work_s=5e-10 * curves.size * batch.profits.shape[1])


@_jit
def _solve_some(
    low: int,
    high: int,
    slice_s: float,
    batch: Batch,
    answers: Answers,
    searches: bool,
    limit_s: float,
    n_bytes: float,
) -> int:
    pause_s = now_s() + slice_s
    for at in range(low, high):
        allowance, numbers, selected = (
            Allowance(now_s() + limit_s, n_bytes),
            answers.numbers,
            answers.selected[at],
        )
        r = rank(batch.profits[at], batch.weights[at], batch.capacities[at])
        plain, counted = find_bounds(r)
        if searches:
            numbers[_PROFIT, at], numbers[_ENDING, at], numbers[_N_STATES, at] = search(
                r, plain, counted, allowance, selected
            )
        for j in range(len(selected)):
            numbers[_WEIGHT, at] += selected[j] * batch.weights[at, j]
        profit, is_optimal = numbers[_PROFIT, at], searches and numbers[_ENDING, at] == _FINISHED
        best = stronger(r, plain, counted, profit)
        numbers[_UPPER_BOUND, at] = profit if is_optimal else upper_bound(r, best, profit)
        numbers[_LAMBDA, at], numbers[_MU, at], numbers[_DENOMINATOR, at] = (
            best.lam,
            best.mu,
            best.denominator,
        )
        if now_s() > pause_s:
            return at + 1
    return high


@_jit
def _fill_curves(low: int, high: int, batch: Batch, curves: Array) -> None:
    """Bellman's table, in two rows that take turns, so that the loop is vectorised."""
    for at in range(low, high):
        cells = batch.capacities[at] + 1
        old, new = np.zeros(cells, np.int64), np.zeros(cells, np.int64)
        for j in range(batch.sizes[at]):
            profit, weight = batch.profits[at, j], batch.weights[at, j]
            if profit > 0 and weight < cells:
                for c in range(weight):
                    new[c] = old[c]
                without, after = old[weight:], new[weight:]
                for c in range(cells - weight):
                    after[c] = max(without[c], old[c] + profit)
                old, new = new, old
        for c in range(curves.shape[1]):
            curves[at, c] = old[min(c, cells - 1)]
