"""Times Parallel DEVS. Each run is held against another engine, a closed form or xdevs before it is timed.

    python benchmarks/bench_devs.py [gpu] [huge] [cpu] [--seed N]

A time is that of the whole call of `solve`, on a flattened model. `cpu` needs xdevs (envs/rivals.txt).
"""

import math
import sys
import time
from functools import partial

import numpy as np

from timing import median_s, print_hardware, report, require, run_parts
from verikernels import Verdict, devs
from verikernels.backends import Backend


class Runner(devs.Atomic):
    """Hands its baton on after one unit of time."""

    has_baton = devs.State(False)
    inp = devs.Input(bool)
    out = devs.Output(bool)

    def time_advance(self) -> float:
        return 1 if self.has_baton else math.inf

    def output(self) -> None:
        self.out.send(True)

    def internal(self) -> None:
        self.has_baton = False

    def external(self, elapsed: float) -> None:
        self.has_baton = True


def transitions(solution: devs.Solution) -> int:
    require(
        np.all(solution.verdict == Verdict.CHECKED) and not np.any(solution.status), "the invariants hold"
    )
    return int(np.sum(solution.n_internal + solution.n_external + solution.n_confluent))


def rate(work: str, solve: partial[devs.Solution], until: float | None, backend: Backend) -> float:
    """A run until 0 shows what setting up and reading the results cost."""
    count = transitions(solve(until, backend=backend)) / 1e6
    whole, idle = (median_s(partial(solve, end, backend=backend), backend) for end in (until, 0))
    report(
        work, whole, f"{count / whole:,.1f} M transitions/s; the steps alone {count / (whole - idle):,.1f}"
    )
    return whole


def built(name: str, size: int) -> devs.Network:
    started = time.perf_counter()
    model = devs.flatten(devs.build(name, size=size))
    report(f"building and flattening {name}, {size:,}²", time.perf_counter() - started)
    return model


def grids(backend: Backend, seed: int, size: int, steps: int) -> None:
    toggle = partial(devs.solve, built("toggle", size))
    received = toggle(steps + 1, backend=backend).observables["n_received"]
    require(received == steps * (3 * size - 2) ** 2, "every message is counted")
    rate(f"toggle, {size:,}², {steps} steps", toggle, steps + 1, backend)
    sir = partial(devs.solve, built("sir", size), seed=seed)
    until, other = (30, "cpu") if backend == "cuda" else (1, "reference")
    require(sir(until, backend=backend).digest == sir(until, backend=other).digest, f"{other} agrees")
    rate(f"sir, {size:,}², until 30", sir, 30, backend)


def queues(backend: Backend, seed: int, count: int) -> None:
    solve = partial(devs.solve, devs.flatten(devs.build("queue")), seed=seed)
    solution = solve(replicate=np.arange(count), backend=backend)
    require(
        solution.digest[-1] == solve(replicate=count - 1, backend="reference").digest, "the reference agrees"
    )
    require(abs(solution.observables["mean_wait"].mean() - 4) < 0.2, "the mean wait is the closed form's")
    rate(f"queue, {count:,} replicates", partial(solve, replicate=np.arange(count)), None, backend)


def sparse(backend: Backend, seed: int, steps: int = 60_000) -> None:
    """50 batons go round a ring, so 100 components change in a step. Starting the run is not counted."""
    for n in (10**4, 10**6):
        batons = 2 * np.random.default_rng(seed).choice(n // 2, 50, replace=False)
        model = devs.Coupled()
        ring = model.add("ring", Runner(has_baton=np.isin(np.arange(n), batons)), n)
        model.connect(ring.out, ring.inp[np.roll(np.arange(n), -1)])
        solve = partial(devs.solve, devs.flatten(model), backend=backend)
        require(transitions(solve(steps + 1)) == 100 * steps, "100 components are active")
        whole, start = (median_s(partial(solve, until), backend, 3) for until in (steps + 1, 1))
        report(f"a step with 100 active among {n:,}", (whole - start) / steps)


def devstone(backend: Backend) -> tuple[float, int]:
    model = devs.flatten(devs.build("devstone", topology="HI", width=100, depth=100))
    events = int(devs.solve(model, backend=backend).observables["events"])
    return rate("devstone, HI 100 x 100", partial(devs.solve, model), None, backend), events


def gpu(seed: int) -> None:
    print_hardware("cuda")
    grids("cuda", seed, 1024, 500)
    queues("cuda", seed, 100_000)
    sparse("cuda", seed)
    devstone("cuda")


def huge(seed: int) -> None:
    print_hardware("cuda")
    solve = partial(devs.solve, built("sir", 4096), seed=seed)
    require(solve(2, backend="cuda").digest == solve(2, backend="cpu").digest, "the CPU agrees")
    rate("sir, 4,096², until 30", solve, 30, "cuda")


def xdevs_s(events: int) -> float:
    """The better of its nested and its flattened simulation, without building the model."""
    from xdevs.examples.devstone.devstone import DEVStone
    from xdevs.sim import Coordinator

    sys.setrecursionlimit(10**4)
    model = DEVStone("top", "HI", 100, 100, 0, 0, True)
    stones = [model]
    while any(hasattr(one, "components") for one in stones):
        stones = [part for one in stones for part in getattr(one, "components", [one])]
    times = []
    for flatten in (False, True):
        coordinator = Coordinator(
            model if flatten else DEVStone("top", "HI", 100, 100, 0, 0, True), flatten=flatten
        )
        coordinator.initialize()
        started = time.perf_counter()
        coordinator.simulate_time()
        times.append(time.perf_counter() - started)
    require(sum(getattr(one, "n_events", 0) for one in stones) == events, "xdevs agrees")
    return min(times)


def cpu(seed: int) -> None:
    import numba

    print_hardware("cpu")
    numba.set_num_threads(1)
    ours, events = devstone("cpu")
    theirs = xdevs_s(events)
    report("the same in xdevs", theirs, f"{theirs / ours:.0f} times ours")
    grids("cpu", seed, 256, 100)
    built("sir", 1024)
    queues("cpu", seed, 200)
    sparse("cpu", seed)


if __name__ == "__main__":
    run_parts(__doc__, gpu, huge, cpu, seed=0)
