"""Linear assignment on sparse graphs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks.parts import Rival, Row, Rows, faster, part, require
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import Status, Verdict, lap
from verikernels._runtime.backends import Array, Backend, to_backend

ROWS = 100_000


def _each_once(cols: Array, costs: Array) -> lap.Pairs:
    """Make pairs from (row, choice) arrays, by rising row and column."""
    order = np.argsort(cols, axis=1, kind="stable")
    cols, costs = (np.take_along_axis(array, order, axis=1) for array in (cols, costs))
    is_first = np.diff(cols, axis=1, prepend=-1) > 0
    return lap.Pairs(
        np.nonzero(is_first)[0].astype(np.int32),
        cols[is_first].astype(np.int32),
        costs[is_first],
        (len(cols),) * 2,
    )


def random_pairs(n: int, seed: int, each: int = 16, highest: int = 10**6) -> lap.Pairs:
    """One of each row's pairs comes from a permutation, so that there is a full matching."""
    rng = np.random.default_rng(seed)
    cols = np.column_stack([rng.permutation(n), rng.integers(n, size=(n, each - 1))])
    return _each_once(cols, rng.integers(highest, size=cols.shape))


def nearest_pairs(n: int, seed: int, is_moved: bool = True, is_feasible: bool = True) -> lap.Pairs:
    """Points in the unit square, with their 16 nearest in a second set, at 10⁶ times the distance.

    The second set is the first one moved by about the points' spacing, or else independent. Each point may
    also take its own counterpart, so that there is a full matching.
    """
    rng = np.random.default_rng(seed)
    points, others, own = rng.random((n, 2)), rng.random((n, 2)), rng.permutation(n)
    if is_moved:
        others[own] = points + rng.normal(size=(n, 2)) / np.sqrt(n)
    cols = KDTree(others).query(points, 16)[1]
    cols = np.column_stack([cols, own]) if is_feasible else cols
    return _each_once(
        cols, np.rint(1e6 * np.linalg.norm(points[:, None] - others[cols], axis=2)).astype(np.int64)
    )


WORK: dict[str, tuple[Callable[[int, int], lap.Pairs], float]] = {
    "random pairs, costs under 10⁶": (random_pairs, 1.1),
    "random pairs, costs under 1,000": (partial(random_pairs, highest=1000), 0.93),
    "nearest neighbours, moved points": (nearest_pairs, 2.2),
    "nearest neighbours, independent points": (partial(nearest_pairs, is_moved=False), 3.2),
}
"""With OR-Tools' time on one core of a Xeon at 2.6 GHz, for a machine that does not have it."""


def or_tools(pairs: lap.Pairs, objective: int) -> Rival | None:
    if not (name := installed("ortools", "OR-Tools")):
        return None
    from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment

    solver, started = SimpleLinearSumAssignment(), time.perf_counter()
    solver.add_arcs_with_cost(pairs.rows, pairs.cols, pairs.costs)
    status, seconds = solver.solve(), time.perf_counter() - started
    require(status == solver.OPTIMAL and solver.optimal_cost() == objective, f"{name} agrees")
    return Rival(name, seconds)


def timed(pairs: lap.Pairs, backend: Backend, **options: Any) -> tuple[lap.Solution, float]:
    placed = replace(
        pairs, **{name: to_backend(getattr(pairs, name), backend) for name in ("rows", "cols", "costs")}
    )
    found: list[lap.Solution] = []
    seconds = median_s(
        lambda: found.append(lap.solve(placed, **options)), backend, 5 if backend == "cuda" else 1
    )
    require(int(found[-1].verdict) == Verdict.PROVED, "every answer is proved")
    return found[-1], seconds


def against_or_tools(backend: Backend, ratio: float, seed: int) -> Iterator[Row]:
    timed(nearest_pairs(2000, seed, is_moved=False), backend)
    for name, (make, elsewhere_s) in WORK.items():
        solution, seconds = timed(pairs := make(ROWS, seed), backend)
        rival = or_tools(pairs, int(solution.objective)) or Rival(
            "OR-Tools, CPU", elsewhere_s, is_elsewhere=True
        )
        yield Row(name, seconds, rival, faster(ratio, seconds, rival))


def further_work(backend: Backend, seed: int) -> Iterator[Row]:
    timed(nearest_pairs(2000, seed, False, False), backend, cost_limit=np.inf)
    crowded = nearest_pairs(ROWS, seed, is_moved=False, is_feasible=False)
    solution, seconds = timed(crowded, backend)
    require(int(solution.status) == Status.INFEASIBLE, "the nearest neighbours alone have no full matching")
    yield Row("100,000 independent points, nearest neighbours alone: proved infeasible", seconds)
    yield Row("the same under `cost_limit=inf`", timed(crowded, backend, cost_limit=np.inf)[1])
    yield Row("1,000,000 rows, random pairs", timed(random_pairs(10 * ROWS, seed), backend)[1])


@part("cpu")
def sparse_cpu(seed: int) -> Rows:
    """The whole call of `solve` with the certificate, on 100,000 rows with 16 pairs each and integer costs.
    Each row also has, or has among those, its pair of one full matching. OR-Tools' `linear_sum_assignment`
    gets the same arrays, and must agree on the objective. Each is timed once."""
    yield from against_or_tools("cpu", 2, seed)


@part("cuda")
def sparse_gpu(seed: int) -> Rows:
    """The same, with the pairs on the device."""
    yield from against_or_tools("cuda", 30, seed)


@part("cpu")
def sparse_large_cpu(seed: int) -> Rows:
    """Further problems with 16 pairs a row, with the certificate."""
    yield from further_work("cpu", seed)


@part("cuda")
def sparse_large_gpu(seed: int) -> Rows:
    """The same, with the pairs on the device."""
    yield from further_work("cuda", seed)
