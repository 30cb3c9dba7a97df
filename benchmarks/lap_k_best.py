"""The k cheapest assignments."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.parts import Rival, Row, Rows, duration, faster, part, require, within
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import Verdict, lap
from verikernels._runtime.backends import Array, to_backend, to_host

K, SIDE = 200, 100
CPU_TARGET_S, GPU_TARGET_S = 5e-3, 0.2e-3
FASTMURTY = Rival("fastmurty, one core", 5e-3, is_elsewhere=True)


def gated_frames(count: int, n: int, seed: int) -> Array:
    """Squared distances from tracks to their noisy detections, in standard deviations, and gated at 12."""
    rng, noise = np.random.default_rng(seed), 0.2 / np.sqrt(n)
    tracks = rng.random((count, n, 1, 2))
    detections = rng.permutation(tracks + rng.normal(0, noise, tracks.shape), axis=1).swapaxes(1, 2)
    costs = (((tracks - detections) / noise) ** 2).sum(axis=3)
    return np.where(costs < 12, costs, np.inf)


def kinds(count: int, n: int, seed: int) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    for family in ("uniform", "geometric", "integer", "low_rank", "machol_wien"):
        yield f"`{family}`", lap.generate(family, n, seed=seed, replicate=np.arange(count), backend="cpu"), {}
    yield "gated", gated_frames(count, n, seed), {"unmatched_row_cost": 5.0, "unmatched_col_cost": 5.0}


def proved(costs: Array, k: int, **options: Any) -> Any:
    ranking: Any = lap.solve(costs, k_best=k, **options)
    require((to_host(ranking.verdict) == Verdict.PROVED).all(), "every list is proved")
    require((to_host(ranking.n_found) == k).all(), "every list is full")
    return ranking


def times_each(costs: Array, k: int, options: dict[str, Any], backend: Any) -> tuple[float, str]:
    """Return one problem's time without the proof, and a note of its time with it."""
    bare, whole = (
        median_s(partial(lap.solve, costs, k_best=k, certify=certify, **options), backend, 3) / len(costs)
        for certify in (False, True)
    )
    return bare, f"{duration(whole)} with the proof"


def pyrecest(costs: Array, totals: Array, options: dict[str, Any]) -> Rival | None:
    if not (name := installed("pyrecest", "PyRecEst")):
        return None
    from pyrecest.utils.assignment import murty_k_best_assignments  # type: ignore[import-not-found]

    misses = (
        np.full(len(costs), options["unmatched_row_cost"]),
        np.full(len(costs), options["unmatched_col_cost"]),
    )
    started = time.perf_counter()
    theirs = murty_k_best_assignments(costs, len(totals), *misses)
    seconds = time.perf_counter() - started
    require(np.allclose([entry["cost"] for entry in theirs], totals, rtol=1e-12), f"{name} agrees")
    return Rival(name, seconds)


@part("cpu")
def k_best_cpu(seed: int) -> Rows:
    """The time for one problem's 200 cheapest assignments, without the proof, in a batch of 32 or 2.
    Every list is proved first. Gated frames have a cost for each unmatched row and column. PyRecEst solves
    one such frame, and must agree on every total."""
    for name, costs, options in kinds(32, SIDE, seed):
        ranking = proved(costs, K, **options)
        seconds, note = times_each(costs, K, options, "cpu")
        rival = FASTMURTY if name == "`uniform`" else None
        if options:
            rival = pyrecest(costs[0], ranking.total_cost[0], options)
        targets = within(CPU_TARGET_S, seconds), *faster(1, seconds, rival)
        yield Row(f"{SIDE}², {name}", seconds, rival, targets, note)
    for name, costs, options in kinds(2, 1000, seed):
        if name in ("`uniform`", "`geometric`", "gated"):
            proved(costs, K, **options)
            seconds, note = times_each(costs, K, options, "cpu")
            yield Row(f"1,000², {name}", seconds, note=note)


@part("cuda")
def k_best_gpu(seed: int) -> Rows:
    """The same on the GPU: the whole call on costs that are on the device, divided by the number of problems.
    Every list is proved first, and the first few must equal the CPU's."""
    for name, on_host, options in kinds(1024, SIDE, seed):
        costs = to_backend(on_host, "cuda")
        found, expected = proved(costs, K, **options), proved(on_host[:4], K, **options)
        require(np.array_equal(to_host(found.assignment[:4]), expected.assignment), "the CPU agrees")
        for count in (1024, 128, 1) if name in ("`uniform`", "`geometric`", "gated") else (1024,):
            seconds, note = times_each(costs[:count], K, options, "cuda")
            rival = FASTMURTY if name == "`uniform`" else None
            targets = (within(GPU_TARGET_S, seconds),) if count > 1 else ()
            yield Row(f"{count:,} of {SIDE}², {name}", seconds, rival, targets, note)
