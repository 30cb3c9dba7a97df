"""Parallel DEVS."""

import math
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.parts import Rival, Row, Rows, Target, faster, figure, part, require, within
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import Verdict, devs
from verikernels._runtime.backends import Backend

XDEVS_RATE = 0.10e6
"""Transitions a second, as measured elsewhere."""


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


def rate(
    work: str, solve: partial[devs.Solution], until: float | None, backend: Backend, target_g: float = 0
) -> Row:
    """A run until 0 shows what setting up and reading the results cost."""
    count = transitions(solve(until, backend=backend))
    whole, idle = (median_s(partial(solve, end, backend=backend), backend) for end in (until, 0))
    scale, unit = (1e9, "G") if count / whole >= 1e9 else (1e6, "M")
    overall, in_steps = (figure(count / seconds / scale) for seconds in (whole, whole - idle))
    target = Target(f"{target_g} G/s", count / whole >= target_g * 1e9)
    note = f"{overall} {unit} transitions/s; {in_steps} in the steps alone"
    return Row(work, whole, None, (target,) if backend == "cuda" and target_g > 0 else (), note)


def built(name: str, size: int) -> tuple[devs.Network, Row]:
    started = time.perf_counter()
    model = devs.flatten(devs.build(name, size=size))
    seconds = time.perf_counter() - started
    require(model.n_components == size**2, "every cell is there")
    targets = (within(2, seconds),) if size == 1024 else ()
    return model, Row(f"building and flattening `{name}`, {size:,}²", seconds, None, targets, "timed once")


def grids(backend: Backend, seed: int, size: int, steps: int) -> Rows:
    toggle = partial(devs.solve, built("toggle", size)[0])
    received = toggle(steps + 1, backend=backend).observables["n_received"]
    require(received == steps * (3 * size - 2) ** 2, "every message is counted")
    yield rate(f"`toggle`, {size:,}², {steps} steps", toggle, steps + 1, backend, 10)
    sir = partial(devs.solve, built("sir", size)[0], seed=seed)
    until, other = (30, "cpu") if backend == "cuda" else (1, "reference")
    require(sir(until, backend=backend).digest == sir(until, backend=other).digest, f"{other} agrees")
    yield rate(f"`sir`, {size:,}², until 30", sir, 30, backend, 5)


def queues(backend: Backend, seed: int, count: int) -> Row:
    solve = partial(devs.solve, devs.flatten(devs.build("queue")), seed=seed)
    solution = solve(replicate=np.arange(count), backend=backend)
    require(
        solution.digest[-1] == solve(replicate=count - 1, backend="reference").digest, "the reference agrees"
    )
    require(abs(solution.observables["mean_wait"].mean() - 4) < 0.2, "the mean wait is the closed form's")
    work = f"`queue`, {count:,} runs of 10,000 arrivals"
    return rate(work, partial(solve, replicate=np.arange(count)), None, backend, 1)


def sparse_step_s(backend: Backend, seed: int, n: int, steps: int = 60_000) -> float:
    """50 batons go round a ring, so 100 components change in a step. Starting the run is not counted."""
    batons = 2 * np.random.default_rng(seed).choice(n // 2, 50, replace=False)
    model = devs.Coupled()
    ring = model.add("ring", Runner(has_baton=np.isin(np.arange(n), batons)), n)
    model.connect(ring.out, ring.inp[np.roll(np.arange(n), -1)])
    solve = partial(devs.solve, devs.flatten(model), backend=backend)
    require(transitions(solve(steps + 1)) == 100 * steps, "100 components are active")
    whole, start = (median_s(partial(solve, until), backend, 3) for until in (steps + 1, 1))
    return (whole - start) / steps


def sparse(backend: Backend, seed: int) -> Rows:
    few, many = (sparse_step_s(backend, seed, n) for n in (10**4, 10**6))
    yield Row("a step with 100 active among 10,000", few)
    yield Row("the same among a million", many, None, (Target("3 times that", many <= 3 * few),))


def devstone(backend: Backend) -> tuple[Row, devs.Solution]:
    solve = partial(devs.solve, devs.flatten(devs.build("devstone", topology="HI", width=100, depth=100)))
    solution, n_calls = solve(backend=backend), 99 * (99 * 100 // 2) + 1
    require(solution.observables["internal_calls"] == n_calls, "the calls are those of the closed form")
    return rate("`devstone`, HI of width and depth 100", solve, None, backend), solution


@part("cuda")
def gpu(seed: int) -> Rows:
    """The whole call of `solve` on a flattened model, with setting up the state, the invariants and the
    observables. Each run is held against another engine or a closed form. "The steps alone" leaves out the
    time of a run until 0."""
    yield from grids("cuda", seed, 1024, 500)
    yield queues("cuda", seed, 100_000)
    yield from sparse("cuda", seed)
    yield devstone("cuda")[0]


@part("cuda")
def huge(seed: int) -> Rows:
    """The same for 16 million cells."""
    model, building = built("sir", 4096)
    solve = partial(devs.solve, model, seed=seed)
    require(solve(2, backend="cuda").digest == solve(2, backend="cpu").digest, "the CPU agrees")
    yield building
    yield rate("`sir`, 4,096², until 30", solve, 30, "cuda")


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


@part("cpu")
def cpu(seed: int) -> Rows:
    """The same on the CPU. xdevs has the better of its nested and its flattened simulation, timed once."""
    row, solution = devstone("cpu")
    rival = Rival("xdevs", transitions(solution) / XDEVS_RATE, is_elsewhere=True)
    if name := installed("xdevs"):
        rival = Rival(name, xdevs_s(int(solution.observables["events"])))
    yield replace(row, rival=rival, targets=faster(60, row.seconds, rival))
    yield from grids("cpu", seed, 256, 100)
    yield queues("cpu", seed, 200)
    yield from sparse("cpu", seed)
    yield built("sir", 1024)[1]
