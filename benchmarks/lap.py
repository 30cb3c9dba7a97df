"""Linear assignment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize

from benchmarks.parts import Rival, Row, Rows, Target, duration, faster, part, require, within
from benchmarks.timing import device_s, median_s
from verikernels import Verdict, lap
from verikernels._runtime.backends import Array, Backend, namespace, to_host

Work = tuple[str, int, int]
"""The family, the number of problems, and their size."""

LIMITS_S: dict[Work, float | None] = {
    ("uniform", 16384, 32): 0.15e-3,
    ("uniform", 4096, 128): 1.2e-3,
    ("uniform", 512, 512): 6e-3,
    ("uniform", 1, 4096): 30e-3,
    ("integer", 1, 8192): 30e-3,
    ("geometric", 1, 4096): 0.5,
    ("machol_wien", 1, 2048): 75e-3,
    ("low_rank", 1, 2048): None,
    ("geometric", 1, 8192): None,
}
WARM_WORK = [("uniform", 1, 4096), ("geometric", 1, 4096), ("low_rank", 1, 2048)]
WARM_BATCHES = [("uniform", 4096, 128), ("uniform", 512, 512), ("geometric", 128, 512)]


def named(family: str, count: int, n: int) -> str:
    return f"{count:,} of {n:,}², `{family}`" if count > 1 else f"{n:,}², `{family}`"


def proved(costs: Array, **options: Any) -> lap.Solution:
    solution = lap.solve(costs, **options)
    require((to_host(solution.verdict) == Verdict.PROVED).all(), "every answer is proved")
    return solution


def scipy_objective(costs: Array) -> float:
    return costs[scipy.optimize.linear_sum_assignment(costs)].sum()


@part("cuda")
def gpu(seed: int) -> Rows:
    """The whole call of `solve`, without the certificate, on float64 costs (int32 for `integer`) that are on
    the device. Every answer is proved first, and up to 512² one is held against SciPy's."""
    for (family, count, n), limit_s in LIMITS_S.items():
        costs = lap.generate(family, n, seed=seed, replicate=np.arange(count), backend="cuda")
        last = to_host(proved(costs).objective)[-1]
        require(n > 512 or np.isclose(last, scipy_objective(to_host(costs[-1])), rtol=1e-12), "SciPy agrees")
        repeats = 31 if count > 1 else 3
        bare, whole = (median_s(partial(lap.solve, costs, certify=c), "cuda", repeats) for c in (False, True))
        on_device = device_s(partial(lap.solve, costs, certify=False, errors="status"), repeats)
        targets = [within(limit_s, bare)] if limit_s else []
        if limit_s and bare > limit_s:
            targets.append(Target("on the device", on_device <= limit_s))
        note = f"{duration(on_device)} on the device; {duration(whole)} with the certificate"
        yield Row(named(family, count, n), bare, None, (*targets,), note)

    cupy, n = namespace("cuda"), 32768
    costs = lap.generate("uniform", n, seed=seed, backend="cuda").astype(np.float32)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        proved(costs)
    seconds, beside = median_s(partial(lap.solve, costs, certify=False), "cuda", 3), pool.total_bytes()
    note = f"{beside / 2**20:.0f} MiB beside the costs' {costs.nbytes / 2**30:.0f} GiB"
    target = Target("less memory than the costs", beside <= costs.nbytes)
    yield Row(named("uniform", 1, n) + ", float32", seconds, None, (target,), note)


def warm_starts(backend: Backend, work: Sequence[Work], seed: int) -> Rows:
    for family, count, n in work:
        pool = lap.generate(family, 2 * n, n, seed=seed, replicate=np.arange(count), backend=backend)
        costs = pool[:, :n].copy()
        earlier = proved(costs)
        costs[:, ::100] = pool[:, n::100]
        afresh, resumed = (to_host(proved(costs, warm_start=start).objective) for start in (None, earlier))
        require(np.allclose(afresh, resumed, rtol=1e-12), "warm and cold starts agree")
        repeats = 7 if backend == "cuda" else 3
        cold_s, warm_s = (
            median_s(partial(lap.solve, costs, warm_start=start, certify=False), backend, repeats)
            for start in (None, earlier)
        )
        cold = Rival("a cold start", cold_s)
        yield Row(
            named(family, count, n), warm_s, cold, () if family == "uniform" else faster(5, warm_s, cold)
        )


@part("cuda")
def warm_gpu(seed: int) -> Rows:
    """A warm start without the certificate, after every hundredth row has got new costs of its family."""
    yield from warm_starts("cuda", WARM_WORK + WARM_BATCHES, seed)


@part("cpu")
def warm_cpu(seed: int) -> Rows:
    """The same on the CPU."""
    yield from warm_starts("cpu", WARM_WORK, seed)
