"""Times linear assignment. Each answer is proved, and compared with a rival's, before it is timed.

    python benchmarks/bench_lap.py [gpu] [huge] [cpu] [--seed N] [--shrink K]

`cpu` needs lapx (envs/rivals.txt). Its rivals take minutes at full size; --shrink divides the work.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

from timing import device_s, median_s, print_hardware, report, require, run_parts
from verikernels import Verdict, lap
from verikernels.backends import Array, Backend, namespace, to_host

WORK = [
    ("uniform", 16384, 32),
    ("uniform", 4096, 128),
    ("uniform", 512, 512),
    ("uniform", 1, 4096),
    ("integer", 1, 8192),
    ("geometric", 1, 4096),
    ("machol_wien", 1, 2048),
    ("low_rank", 1, 2048),
]
WARM_WORK = [("uniform", 1, 4096), ("geometric", 1, 4096), ("low_rank", 1, 2048)]
WARM_BATCHES = [("uniform", 4096, 128), ("uniform", 512, 512), ("geometric", 128, 512)]


def proved(costs: Array, **options: Any) -> lap.Solution:
    solution = lap.solve(costs, **options)
    require((to_host(solution.verdict) == Verdict.PROVED).all(), "every answer is proved")
    return solution


def gpu(seed: int, shrink: int) -> None:
    print_hardware("cuda")
    for family, count, n in WORK:
        costs = lap.generate(family, n, seed=seed, replicate=np.arange(count), backend="cuda")
        solution = proved(costs)
        if n <= 512:
            last = to_host(costs[-1])
            expected = last[scipy.optimize.linear_sum_assignment(last)].sum()
            require(np.isclose(to_host(solution.objective)[-1], expected, rtol=1e-12), "SciPy agrees")
        repeats = 31 if count > 1 else 5
        bare, whole = (median_s(partial(lap.solve, costs, certify=c), "cuda", repeats) for c in (False, True))
        on_device = device_s(partial(lap.solve, costs, certify=False, errors="status"), repeats)
        note = f"the whole call {bare * 1e3:.3g} ms, and with the certificate {whole * 1e3:.3g} ms"
        report(f"{count:,} of {n:,}², {family}", on_device, note)
    warm_starts("cuda", WARM_WORK + WARM_BATCHES, seed, shrink)


def warm_starts(backend: Backend, work: list[tuple[str, int, int]], seed: int, shrink: int) -> None:
    """Every hundredth row gets the costs of a new member of the same family."""
    for family, count, n in work:
        n //= shrink
        pool = lap.generate(family, 2 * n, n, seed=seed, replicate=np.arange(count), backend=backend)
        costs = pool[:, :n].copy()
        earlier = proved(costs)
        costs[:, ::100] = pool[:, n::100]
        afresh, resumed = (to_host(proved(costs, warm_start=start).objective) for start in (None, earlier))
        require(np.allclose(afresh, resumed, rtol=1e-12), "warm and cold starts agree")
        repeats = 7 if backend == "cuda" else 3
        cold, warm = (
            median_s(partial(lap.solve, costs, warm_start=start, certify=False), backend, repeats)
            for start in (None, earlier)
        )
        report(
            f"warm start, 1% of the rows of {count:,} of {n:,}², {family}",
            warm,
            f"{cold / warm:.1f} times faster than cold",
        )


def huge(seed: int, shrink: int) -> None:
    print_hardware("cuda")
    cupy, n = namespace("cuda"), 32768 // shrink
    costs = lap.generate("uniform", n, seed=seed, backend="cuda").astype(np.float32)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        proved(costs)
    note = f"{pool.total_bytes() / 2**20:.0f} MiB beyond the costs' {costs.nbytes / 2**20:,.0f}"
    report(
        f"1 of {n:,}², uniform float32", median_s(partial(lap.solve, costs, certify=False), "cuda", 3), note
    )


def rivals() -> dict[str, Callable[[Array], float]]:
    import lap as lapx

    return {
        "SciPy": lambda costs: costs[scipy.optimize.linear_sum_assignment(costs)].sum(),
        **{
            f"lapx.{name}": partial(lambda f, costs: f(costs)[0], getattr(lapx, name))
            for name in ("lapjv", "lapjvh", "lapjvr")
        },
    }


def cpu(seed: int, shrink: int) -> None:
    import numba

    print_hardware("cpu")
    numba.set_num_threads(1)
    for family, count, n in WORK:
        count, n = (count // shrink**2, n) if count > 1 else (1, n // shrink)
        costs = lap.generate(family, n, seed=seed, replicate=np.arange(count), backend="cpu")
        objective, times = proved(costs).objective, {}
        for name, rival in rivals().items():
            started = time.perf_counter()
            theirs = [rival(matrix) for matrix in costs]
            times[name] = time.perf_counter() - started
            require(np.allclose(theirs, objective, rtol=1e-12), f"{name} agrees")
        ours, whole = (median_s(partial(lap.solve, costs, certify=c), repeats=3) for c in (False, True))
        note = ", ".join(f"{name} {seconds / ours:.3g}x" for name, seconds in times.items())
        report(
            f"one core, {count:,} of {n:,}², {family}",
            ours,
            f"with the certificate {whole * 1e3:.0f} ms; {note}",
        )
    warm_starts("cpu", WARM_WORK, seed, shrink)


if __name__ == "__main__":
    run_parts(__doc__, gpu, huge, cpu, seed=0, shrink=1)
