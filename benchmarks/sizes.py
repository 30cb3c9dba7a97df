"""Sizes and families that no target names, up to ten times the usual and beyond."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.knapsack import tally
from benchmarks.lifecycle import ORIGINAL
from benchmarks.parts import Row, Rows, duration, part, require
from benchmarks.ranlux import checked_generator
from benchmarks.timing import median_s
from verikernels import devs, knapsack, lap, lifecycle
from verikernels._runtime.backends import Backend, namespace, to_backend, to_host


def timed(
    work: str, solve: Callable[[], Any], backend: Backend, count: Callable[[Any], int], unit: str
) -> Row:
    solution = solve()
    require(not to_host(solution.status).any(), f"{work} is solved")
    verdicts, n_units = tally(np.atleast_1d(to_host(solution.verdict))), count(solution)
    del solution
    seconds = median_s(solve, backend, 3 if backend == "cuda" else 1)
    return Row(work, seconds, note=f"{duration(seconds / n_units)} {unit}; {verdicts}")


def assignments(backend: Backend, seed: int, sizes: dict[str, list[tuple[int, int, int]]]) -> Rows:
    def row(work: str, costs: Any, **options: Any) -> Row:
        return timed(work, partial(lap.solve, costs, **options), backend, lambda _: costs.size, "a cost")

    for family, shapes in sizes.items():
        for count, rows, cols in shapes:
            costs = lap.generate(family, rows, cols, seed=seed, replicate=np.arange(count), backend=backend)
            work = f"{rows:,} by {cols:,}, `{family}`"
            yield row(f"{count:,} of {work}" if count > 1 else work, costs)
    for family, limit in (("uniform", 2e-4), ("uniform", 1e-3), ("geometric", 0.02), ("geometric", 0.05)):
        costs = lap.generate(family, 4096, seed=seed, backend=backend)
        yield row(f"4,096², `{family}`, `cost_limit` {limit:g}", costs, cost_limit=limit)
    left, right = np.random.default_rng(seed).standard_normal((2, 4096))
    yield row(
        "4,096², distances on a line, where optima tie", to_backend(abs(left[:, None] - right), backend)
    )


@part("cuda")
def lap_gpu(seed: int) -> Rows:
    """The whole call of `solve` with its verifier, and its share for a unit of work."""
    uniform = [(10**6, 8, 8), (163_840, 32, 32), (16_384, 65, 65), (128, 1025, 1025), (1, 40_960, 40_960)]
    uniform += [(1, 4096, 4097), (1, 1000, 100_000)]
    geometric = [(128, 512, 512), (1, 1024, 1024), (1, 4096, 4200), (1, 16_384, 16_384), (1, 40_960, 40_960)]
    others = {"low_rank": [(1, 2048, 4096), (1, 20_480, 20_480)], "machol_wien": [(1, 20_480, 20_480)]}
    yield from assignments("cuda", seed, {"uniform": uniform, "geometric": geometric, **others})


@part("cpu")
def lap_cpu(seed: int) -> Rows:
    """The same on the CPU, timed once."""
    sizes = {"uniform": [(1, 4096, 4097), (1, 12_000, 12_000)], "geometric": [(1, 4096, 4200)]}
    yield from assignments("cpu", seed, sizes | {"low_rank": [(1, 2048, 4096), (1, 8192, 8192)]})


def listed(parameters: dict[str, Any]) -> str:
    return ", ".join(f"`{name}` {value:,}" for name, value in parameters.items())


def life_cycles(seed: int) -> Rows:
    changes: list[tuple[int, dict[str, Any]]] = [(20_480, {}), (20_000, {"n_assets": 100})]
    changes += [(200, {"n_assets": 15_000}), (20, {"n_assets": 150_000}), (1, {"n_assets": 150_000})]
    changes += [(200, {"n_income": 150}), (200, {"n_ages": 100}), (2048, {"cash_floor": 6, "a_max": 40})]
    for count, change in changes:
        own = {"n_assets": 1500} | change
        model = lifecycle.Model(beta=np.random.default_rng(seed).uniform(0.9, 0.99, count), **ORIGINAL | own)
        solve, work = partial(lifecycle.solve, model), f"life-cycle, {count:,} with {listed(own)}"
        yield timed(work, solve, "cuda", lambda solution: solution.value.size, "a state")


def random_numbers(seed: int) -> Rows:
    for streams, count in ((2**22, 100), (7, 10**8 + 1), (2**16, 10 * 2**14)):
        out = namespace("cuda").empty((streams, count), np.float32)
        seconds = median_s(
            partial(checked_generator("james_lux3", seed + 1, out, "cuda").uniform, out=out), "cuda"
        )
        yield Row(
            f"RANLUX, {streams:,} streams of {count:,}",
            seconds,
            note=f"{duration(seconds / out.size)} a number",
        )


def knapsacks(seed: int) -> Rows:
    for family in ("uncorrelated", "almost_strongly_correlated", "circle"):
        for count, n, weight in (
            (65_536, 50, 1000),
            (512, 10_000, 1000),
            (512, 1000, 10_000),
            (64, 1000, 10**5),
        ):
            items = knapsack.generate(family, n, weight, instance_seed=seed * count + np.arange(count))
            work = f"knapsack, {count:,} `{family}` with {listed({'n_items': n, 'max_weight': weight})}"
            solve = partial(knapsack.solve, items, capacity_ratio=0.5)
            yield timed(work, solve, "cuda", lambda solution: solution.selected.size, "an item")


def simulations(seed: int) -> Rows:
    def transitions(solution: devs.Solution) -> int:
        return int(np.sum(solution.n_internal + solution.n_external + solution.n_confluent))

    runs = [("sir", count, {"size": size}) for count, size in ((16_384, 8), (4096, 9), (100, 100), (10, 300))]
    runs += [("queue", 10**6, {"arrivals": 1000}), ("queue", 10_000, {"arrivals": 100, "stations": 100})]
    for name, count, own in runs:
        model, until = devs.flatten(devs.build(name, **own)), 30 if name == "sir" else None
        solve = partial(devs.solve, model, until, seed=seed, replicate=np.arange(count))
        yield timed(
            f"DEVS, {count:,} `{name}` with {listed(own)}", solve, "cuda", transitions, "a transition"
        )


@part("cuda")
def others_gpu(seed: int) -> Rows:
    """The same for the other kernels. RANLUX is checked beforehand."""
    for rows in (life_cycles, random_numbers, knapsacks, simulations):
        yield from rows(seed)
