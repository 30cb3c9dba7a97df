"""What it costs to start: the first call, and the sizes that are too small for a GPU."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.parts import Rival, Row, Rows, duration, part, require
from benchmarks.timing import median_s
from verikernels import Verdict
from verikernels._runtime.backends import Backend, choose, to_host

Call = Callable[..., Any]


# Each kernel is imported where it is used, since a first call's time includes its own imports alone.
def _lifecycle(size: int, seed: int) -> Call:
    from verikernels import lifecycle

    model = lifecycle.Model(
        n_assets=size, choice="grid", a_min=0.1, a_max=4, grid_curvature=1, tauchen_width=1.5
    )
    return partial(lifecycle.solve, model)


def _default_lifecycle(size: int, seed: int) -> Call:
    from verikernels import lifecycle

    return partial(lifecycle.solve, lifecycle.Model())


def _lap(size: int, seed: int) -> Call:
    from verikernels import lap

    return partial(lap.solve, np.random.default_rng(seed).random((size, size)))


def _ranlux(size: int, seed: int) -> Call:
    from verikernels import ranlux

    return partial(ranlux.solve, seed=seed, count=size, numbers=False)


def _knapsack(size: int, seed: int) -> Call:
    from verikernels import knapsack

    profits, weights = np.random.default_rng(seed).integers(1, 1001, (2, size, 1000))
    return partial(knapsack.solve, profits, weights, capacity_ratio=0.5)


def _devs(size: int, seed: int) -> Call:
    from verikernels import devs

    return partial(devs.solve, devs.flatten(devs.build("sir", size=size)), 30, seed=seed)


@dataclass(frozen=True)
class Case:
    prepare: Callable[[int, int], Call]
    work: str
    answer: str
    """A field of the solution, in which the back ends must agree."""
    powers: range
    """Of 2: the sizes to try."""
    usual_size: int


CASES = {
    "lifecycle": Case(_lifecycle, "one model of {:,} assets", "welfare", range(1, 15), 1500),
    "lap": Case(_lap, "one uniform problem of {:,}²", "objective", range(1, 14), 256),
    "ranlux": Case(_ranlux, "the statistics of {:,} numbers", "checksum", range(6, 31, 2), 10**6),
    "knapsack": Case(_knapsack, "{:,} uncorrelated of 1,000 items", "profit", range(13), 16),
    "devs": Case(_devs, "`sir` of {:,}², until 30", "digest", range(1, 11), 32),
}
FIRST_CALLS = {
    "lifecycle.Model()": replace(
        CASES["lifecycle"], prepare=_default_lifecycle, work="the default model, with continuous choices"
    ),
    **CASES,
}


def checked_answer(case: Case, call: Call, backend: Backend) -> Any:
    solution = call(backend=backend)
    require((to_host(solution.verdict) <= Verdict.CHECKED).all(), "every answer is verified")
    return to_host(getattr(solution, case.answer))


def both_s(case: Case, size: int, seed: int) -> tuple[float, float]:
    """On the GPU, and on the CPU."""
    call = case.prepare(size, seed)
    first, second = checked_answer(case, call, "cuda"), checked_answer(case, call, "cpu")
    tolerance = 1e-12 * abs(second) if second.dtype.kind == "f" else 0
    require((abs(first - second) <= tolerance).all(), f"the back ends agree on {case.answer}")
    return median_s(partial(call, backend="cuda"), "cuda"), median_s(partial(call, backend="cpu"))


@part("cuda")
def crossover(seed: int) -> Rows:
    """The whole call of `solve` with its verifier, from inputs on the host. The size is doubled, or for
    RANLUX quadrupled, until the GPU has won twice in a row. A row has the first of those two sizes; at the
    size before it, the CPU wins."""
    for name, case in CASES.items():
        wins: list[Row] = []
        for power in case.powers:
            gpu_s, cpu_s = both_s(case, 2**power, seed)
            work = f"`{name}`: {case.work.format(2**power)}"
            note = "the least size tried" if power == case.powers[0] else ""
            row = Row(work, gpu_s, Rival("our CPU back end", cpu_s), note=note)
            wins = [*wins, row] if gpu_s < cpu_s else []
            if len(wins) == 2:
                break
        yield wins[0] if wins else replace(row, note="the greatest size tried")


def first_call_s(name: str, backend: Backend, seed: int, caches: str) -> float:
    folders = dict.fromkeys(
        ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "XDG_CACHE_HOME"), caches
    )
    command, started = [sys.executable, "-m", __name__, name, backend, str(seed)], time.perf_counter()
    ended = subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | folders, check=False)
    require(ended.returncode == 0, f"the first call of {name} is verified")
    return time.perf_counter() - started


def first_calls(backend: Backend, seed: int) -> Rows:
    for name, case in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as caches:
            cold_s, warm_s = (first_call_s(name, backend, seed, caches) for _ in range(2))
        work = f"`{name}`: {case.work.format(case.usual_size)}"
        yield Row(work, cold_s, note=f"{duration(warm_s)} in the next process")


@part("cuda")
def first_gpu(seed: int) -> Rows:
    """A new process with empty caches, from its start to a verified answer, timed once. Other sizes, types,
    engines and models may compile further variants."""
    yield from first_calls("cuda", seed)


@part("cpu", all_cores=True)
def first_cpu(seed: int) -> Rows:
    """The same on the CPU."""
    yield from first_calls("cpu", seed)


if __name__ == "__main__":
    _case = FIRST_CALLS[sys.argv[1]]
    checked_answer(_case, _case.prepare(_case.usual_size, int(sys.argv[3])), choose(sys.argv[2]))
