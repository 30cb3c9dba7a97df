"""Small work that launches every `__global__` function, and is quick enough for compute-sanitizer."""

import re
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import verikernels
from verikernels import Verdict, devs, knapsack, lap, lifecycle, ranlux
from verikernels._compiler.point_functions import launch
from verikernels._compiler.point_functions.program import translate_function
from verikernels._runtime.backends import namespace, to_host
from verikernels._runtime.cuda_functions import CudaFunction
from verikernels.devs import blocks
from verikernels.random_engines import random_engines


def life_cycles(backend):
    extended = {"n_transitory": 2, "sigma_transitory": 0.1, "bequest_weight": 2, "bequest_shift": 1}
    for count, own in (
        (3, {"n_assets": 70, "n_income": 3, **extended}),
        (300, {"n_assets": 9, "n_income": 4}),
        (1, {"n_assets": 30_000, "n_income": 2}),
    ):
        shared = {"n_ages": 2 if count == 1 else 3, "beta": np.linspace(0.9, 0.99, count), **own}
        # Debt puts the first knot between two nodes, and the floor gives several candidates.
        debt = {"a_min": -6, "initial_assets": 0}
        floor = {"retirement_age": 1, "cash_floor": 1} if count > 1 else {}
        for kind in ({"choice": "grid", "a_max": 4, "grid_curvature": 1}, debt, floor):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                solution = lifecycle.solve(lifecycle.Model(**shared, **kind), moments=True, backend=backend)
            yield solution
    for cls in (Saver, MonotoneSaver):
        yield lifecycle.solve(cls(beta=[0.9, 0.95, 1.0], panel_size=130), keep="panel", backend=backend)


class Saver(lifecycle.Problem):
    n_ages, beta = 3, lifecycle.Parameter()
    wealth = lifecycle.State(lifecycle.Grid(0, 1, 67), initial=0.5)
    luck = lifecycle.State(lifecycle.AR1(0.5, 0.1, 3))
    savings, share = lifecycle.Choice(lifecycle.Grid(0, 1, 33)), lifecycle.Choice(lifecycle.Grid(0, 1, 3))
    stocks = lifecycle.Shock({-1: 0.3, 3: 0.7})
    observe = ("wealth",)

    def utility(self):
        return -((3 - self.wealth - self.luck + self.savings) ** 2)

    def next_wealth(self):
        """It leaves the grid at both ends."""
        return self.savings * (1 + self.share * self.stocks) - 0.01


class MonotoneSaver(Saver):
    monotone = {"savings": "wealth"}  # noqa: RUF012

    def next_wealth(self):
        return self.savings


def assignments(backend):
    for family, rows, cols, count in (
        ("uniform", 31, 31, 3),
        ("integer", 50, 61, 3),
        ("geometric", 131, 131, 2),
        ("uniform", 300, 97, 2),
        ("uniform", 70, 9000, 1),
        ("uniform", 1100, 1100, 1),
        ("geometric", 1030, 1040, 1),
    ):
        costs = lap.generate(family, rows, cols, replicate=np.arange(count), backend=backend)
        yield (earlier := lap.solve(costs))
        costs[:, 0] = costs[:, 0, ::-1].copy()
        yield lap.solve(costs, warm_start=earlier)
        if family == "uniform":
            yield lap.solve(costs, cost_limit=1 / cols)
    yield lap.solve(
        [costs[0, :70, :33], costs[0, :3, :40]], unmatched_row_cost=0.1, unmatched_col_cost=np.inf
    )
    yield lap.solve(lap.generate("integer", 35, 66, backend=backend), unmatched_row_cost=1)
    for family, rows, cols, k in (("uniform", 33, 33, 40), ("integer", 70, 41, 70), ("geometric", 3, 4, 99)):
        costs = lap.generate(family, rows, cols, replicate=np.arange(2), backend=backend)
        yield lap.solve(costs, k_best=k)
        yield lap.solve([costs[0], costs[1, 1:, 1:]], k_best=k, unmatched_row_cost=0.1, unmatched_col_cost=1)
    yield lap.solve(namespace(backend).array([[0, np.inf], [1, np.inf]]), k_best=2)
    yield from sparse_assignments(backend)


def sparse_assignments(backend):
    """Column 0 has enough pairs to be split, and the last graph has no full matching."""
    rng = np.random.default_rng(0)
    for n_rows, n_cols, scale, limit in ((301, 301, 1, None), (257, 190, 0.1, np.inf), (70, 70, 0.1, None)):
        allowed = (rng.random((n_rows, n_cols)) < 4 / n_cols) | np.eye(n_rows, n_cols, dtype=bool)
        allowed[:, 0], allowed[:, 1] = True, n_rows > 70
        rows, cols = np.nonzero(allowed)
        pairs = lap.Pairs(rows, cols, rng.integers(1000, size=len(rows)) * scale)
        with patch.multiple("verikernels.lap.sparse.cuda.steps", BID_ROUNDS=5, CROWD=1, FEW_BIDDERS=0):
            yield lap.solve(pairs, cost_limit=limit, backend=backend)


def random_numbers(backend):
    for engine in ("james_lux3", "std_ranlux48", "ranluxpp"):
        for streams, count in ((1, 5001), (67, 101)):
            yield (solution := ranlux.solve(engine, streams=streams, count=count, skip=7, backend=backend))
        across = namespace(backend).empty((count, streams)).T
        generator = ranlux.Generator(engine, streams=streams, backend=backend)
        generator.skip(7)
        assert (generator.uniform(out=across) == solution.numbers).all()


def knapsacks(backend):
    for family, n in (("uncorrelated", 37), ("circle", 150)):
        items = knapsack.generate(family, n, instance_seed=np.arange(3), backend=backend)
        yield knapsack.solve(items, capacity_ratio=0.5, profit_curve=n < 100, backend=backend)
    for n in (37, 16_000):
        items = knapsack.generate("uncorrelated", n, backend=backend)
        yield knapsack.solve(items, capacity_ratio=0.5, method="walk", walkers=40, steps=50, backend=backend)
    with patch("verikernels.knapsack.cuda.solve._BLOCK_STATES", (4,)):
        yield knapsack.solve(knapsack.generate("circle", 50), capacity_ratio=0.5, backend=backend)


def simulations(backend):
    queue = devs.build("queue", arrivals=20)
    yield devs.solve(queue, replicate=np.arange(1100), backend=backend)
    for size in (9, 70):
        yield devs.solve(devs.build("sir", size=size), 3, trace=True, sample_interval=1, backend=backend)
    # A thread, a block and several blocks each keep tallies, logs and a total, and use tables and arrays.
    for n_desks, n_runs in ((2, 700), (40, 3), (2100, 1)):
        options = {"warmup": 1, "records": True, "outputs": True, "final_states": True, "backend": backend}
        yield devs.solve(desks(n_desks), 6, replicate=np.arange(n_runs), **options)


def desks(count):
    model = devs.Coupled()
    source = model.add("source", blocks.Source(rates=[20, 5], period=1))
    router = model.add("router", blocks.Router(shares=np.full(count, 1 / count)))
    desk = blocks.Station(servers=2, room=9, places=4, service=0.5, patience=0.7, uptime=2, repair=1)
    desk = model.add("desks", desk, count)
    model.connect(source.out, router.arrivals)
    model.connect(router.out, desk.arrivals)
    model.connect(desk.out, model.output("done", blocks.Job))
    model.tally("wait", desk.waits[1:], quantiles=0.5, bins=[0, 0.1, 1])
    model.observe("most_busy", desk.busy, peak=True)
    return model


def histogram(n, rng):
    counts, pair = np.zeros((n, 3)), np.zeros(2)
    for draw in rng.integers(n + 1, size=n):
        counts[draw, draw % 3] += TABLE[draw]
        pair[draw % 2] += 1
    return {"counts": counts[: n // 2], "pair": pair}


def compiled_functions(backend):
    """Some points index past their arrays, and must be stopped."""
    program, sizes = translate_function(histogram, {"n": int}, 10.0, 1), np.arange(300)
    for n_threads in (2**19, 70):
        with patch.object(launch, "_THREADS_IN_FLIGHT", n_threads):
            found = launch.run(program, {"n": sizes, "rng": sizes}, np.zeros(1, int), len(sizes), backend)
        is_ok = to_host(found.codes) == 0
        assert 50 < is_ok.sum() < 200
        assert np.array_equal(to_host(found.outputs["pair"]).sum(1)[is_ok], sizes[is_ok])
    for engine in map(random_engines().get, ("ranluxpp", "luscher_ranlxs0")):
        draws = {"rng": engine.starts(sizes, sizes, backend), "rng.settings": engine.settings(backend)}
        program = translate_function(histogram, {"n": int}, 10.0, 1, engine)
        found = launch.run(program, {"n": sizes, **draws}, np.zeros(1, int), len(sizes), backend)
        assert 50 < (to_host(found.codes) == 0).sum() < 200
    return ()


TABLE = np.arange(290.0)
WORK = {
    "_compiler": compiled_functions,
    "lifecycle": life_cycles,
    "lap": assignments,
    "ranlux": random_numbers,
    "knapsack": knapsacks,
    "devs": simulations,
}


def declared(kernel):
    pattern = r"__global__ void(?:\s+__launch_bounds__\(.*?\))?\s+(\w+)\("
    sources = (Path(verikernels.__file__).parent / kernel).rglob("*.cu")
    return {(path, name) for path in sources for name in re.findall(pattern, path.read_text("utf-8"))}


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", WORK)
def test_every_function_is_launched(kernel, monkeypatch):
    launched, load = set(), CudaFunction.load

    def noting(function):
        launched.add((function.source, function.name.partition("<")[0]))
        return load(function)

    monkeypatch.setattr(CudaFunction, "load", noting)
    # In CuPy's pool, an access past an array's end would fall into memory that is valid.
    with namespace("cuda").cuda.using_allocator(None):
        for solution in WORK[kernel]("cuda"):
            assert to_host(solution.verdict).max() <= Verdict.CHECKED
    # A compiled function that draws from RANLUX also launches that kernel's jump.
    borrowed = {function for function in declared("ranlux") if function[1] == "jump_each"}
    assert launched == declared(kernel) | (borrowed if kernel == "_compiler" else set())
