"""Times knapsack. Each answer is verified, and compared with another solver's, before it is timed.

    python benchmarks/bench_knapsack.py [gpu] [walk] [hard] [cpu] [--seed N] [--limit_s S]

`hard` times the files in the folder that JOOKEN names, on the GPU if there is one. Without that variable it
draws instances by Jooken's construction. `cpu` needs OR-Tools (envs/rivals.txt).
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np

from timing import median_s, print_hardware, report, require, run_parts
from verikernels import Status, Verdict, knapsack
from verikernels.backends import Array, Backend, choose, to_backend, to_host
from verikernels.knapsack.families import Family
from verikernels.knapsack.reference import table

N_ITEMS, GPU_BATCH, CPU_BATCH, RIVALS_BATCH = 1000, 4096, 256, 8
RIVALS_LIMIT_S = 2.0
RIVALS = (
    "DYNAMIC_PROGRAMMING",
    "DIVIDE_AND_CONQUER",
    "MULTIDIMENSION_BRANCH_AND_BOUND",
    "MULTIDIMENSION_CP_SAT",
)


def tally(solution: knapsack.Solution) -> str:
    verdicts, counts = np.unique(to_host(solution.verdict), return_counts=True)
    require(verdicts.max() <= Verdict.CHECKED, "no answer fails")
    return ", ".join(f"{n:,} {Verdict(code).name.lower()}" for code, n in zip(verdicts, counts, strict=True))


def batch(family: str, count: int, seed: int, backend: Backend) -> tuple[float, str]:
    """The time an instance with the verifier, and a note."""
    items = knapsack.generate(family, N_ITEMS, instance_seed=seed * count + np.arange(count), backend=backend)
    solve = partial(knapsack.solve, items, capacity_ratio=0.5)
    solution, (profits, weights) = solve(), (to_host(array[-1]) for array in (items.profits, items.weights))
    require(not solution.status.any(), "every search finishes")
    require(table(profits, weights, weights.sum() // 2)[-1] == solution.profit[-1], "a plain table agrees")
    bare, whole = (median_s(partial(solve, certify=c), backend, 3) / count for c in (False, True))
    return whole, f"{bare * 1e6:.3g} µs without the verifier; {tally(solution)}"


def gpu(seed: int, limit_s: int) -> None:
    print_hardware("cuda")
    for family in get_args(Family):
        report(f"each of {GPU_BATCH:,}, {family}", *batch(family, GPU_BATCH, seed, "cuda"))
    curve("cuda", seed)


def curve(backend: Backend, seed: int) -> None:
    items = knapsack.generate("uncorrelated", N_ITEMS, 10**4, instance_seed=seed, backend=backend)
    solve = partial(knapsack.solve, items, capacity_ratio=0.5, profit_curve=True)
    found = to_host(solve().profit_curve)
    require(
        (found == table(to_host(items.profits), to_host(items.weights), len(found) - 1)).all(), "curves agree"
    )
    report(f"a profit curve of {len(found):,} entries", median_s(solve, backend, 3))


def walk(seed: int, limit_s: int, backend: Backend = "cuda", walkers: int = 2**18) -> None:
    items, steps = knapsack.generate("uncorrelated", N_ITEMS, instance_seed=seed, backend=backend), 10**4
    solve = partial(
        knapsack.solve, items, capacity_ratio=0.5, method="walk", steps=steps, walker_profits=True
    )
    solution, first = solve(walkers=walkers), solve(walkers=64, backend="cpu").walker_profits
    require((to_host(solution.walker_profits)[:64] == first).all(), "the CPU takes the same walks")
    seconds = median_s(partial(solve, walkers=walkers), backend, 3)
    rate, gap = walkers * steps / seconds / 1e9, float(solution.gap / solution.upper_bound)
    report(
        f"{walkers:,} walks of {steps:,} steps",
        seconds,
        f"{rate:.3g} G steps/s; gap {gap:.0%}; {tally(solution)}",
    )


def hard_instances(seed: int) -> Iterator[tuple[str, knapsack.Instance]]:
    if folder := os.environ.get("JOOKEN"):
        yield from ((path.name, knapsack.read_instances(path)[0]) for path in sorted(Path(folder).iterdir()))
        return
    rng, kinds = np.random.default_rng(seed), ((400, 0.1, 1e-4, 100), (1000, 0.2, 1e-3, 200))
    for exponent, (n, small, epsilon, noise), groups in product((6, 8, 10), kinds, (2, 6, 10, 14)):
        shares = np.repeat(0.5 ** np.arange(1, groups) + epsilon, int(n - small * n) // (groups - 1))
        base = np.pad((10**exponent * shares).astype(np.int64), (0, n - len(shares)))
        profits, weights = base + rng.integers(1, noise + 1, (2, n))
        items = knapsack.Instance(profits, weights, Decimal(10**exponent))
        yield f"{n:,} items, capacity 1e{exponent}, {groups} groups", items


def hard(seed: int, limit_s: int) -> None:
    print_hardware(backend := choose("auto"))
    solve = partial(knapsack.solve, backend=backend)
    for at, (name, items) in enumerate(hard_instances(seed)):
        if not at:
            solve(items, time_limit_s=1, memory_limit_gib=1e-4)
        started = time.perf_counter()
        solution = solve(items, time_limit_s=limit_s, certify=False)
        solved = time.perf_counter()
        profits, weights = (to_backend(array, backend) for array in (items.profits, items.weights))
        verdict = Verdict(int(knapsack.verify(profits, weights, items.capacity, solution).verdict))
        require(verdict != Verdict.FAILED, "no answer fails")
        ending = "optimal" if solution.status == Status.OK else f"gap {solution.gap}"
        note = f"{solution.profit}, {ending}, {to_host(solution.n_states):.2g} states; {verdict.name.lower()}"
        report(name, solved - started, f"{note} in {time.perf_counter() - solved:.2g} s more")


def run_rival(name: str, profits: list[int], weights: list[int]) -> tuple[int, float]:
    from ortools.algorithms.python.knapsack_solver import KnapsackSolver, SolverType

    started = time.perf_counter()
    solver = KnapsackSolver(getattr(SolverType, f"KNAPSACK_{name}_SOLVER"), name)
    solver.init(profits, [weights], [sum(weights) // 2])
    return solver.solve(), time.perf_counter() - started


def rival_s(name: str, items: knapsack.Instance, optima: Array) -> tuple[float, bool]:
    """Its time, and whether it finished. Not all keep a time limit, so a process of its own is stopped."""
    total = 0.0
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(run_rival, (name, [2, 3], [2, 3]))
        for *rows, optimum in zip(items.profits.tolist(), items.weights.tolist(), optima, strict=True):
            try:
                profit, seconds = pool.apply_async(run_rival, (name, *rows)).get(RIVALS_LIMIT_S)
            except multiprocessing.TimeoutError:
                return total + RIVALS_LIMIT_S, False
            require(profit == optimum, f"{name} agrees")
            total += seconds
    return total, True


def cpu(seed: int, limit_s: int) -> None:
    """Rivals get the batch's first instances. Ours is timed with the verifier."""
    import numba

    print_hardware("cpu")
    numba.set_num_threads(1)
    for family in get_args(Family):
        report(f"one core, each of {CPU_BATCH}, {family}", *batch(family, CPU_BATCH, seed, "cpu"))
        seeds = seed * CPU_BATCH + np.arange(RIVALS_BATCH)
        items = knapsack.generate(family, N_ITEMS, instance_seed=seeds, backend="cpu")
        solve = partial(knapsack.solve, items, capacity_ratio=0.5)
        optima, ours = solve().profit, median_s(solve)
        for name in RIVALS:
            seconds, finished = rival_s(name, items, optima)
            note = "stopped; over " * (not finished) + f"{seconds / ours:.3g} times ours on these"
            report(f"  {name.lower()}, each of {RIVALS_BATCH}", seconds / RIVALS_BATCH, note)
    curve("cpu", seed)
    walk(seed, limit_s, "cpu", 2**11)


if __name__ == "__main__":
    run_parts(__doc__, gpu, walk, hard, cpu, seed=0, limit_s=60)
