"""Launches pause and resume on a GPU with a watchdog, and where they pause changes no result."""

from dataclasses import fields

import numpy as np
import pytest

from verikernels import Status, Verdict, knapsack
from verikernels._runtime.backends import to_backend, to_host
from verikernels._runtime.watchdog import forced_watchdog

pytestmark = pytest.mark.gpu


def assert_same(one, other):
    for field in fields(one):
        if (array := getattr(one, field.name)) is not None:
            assert np.array_equal(to_host(array), to_host(getattr(other, field.name))), field.name


def launches_for_the_same(call, launch_s=1e-9):
    """Count each kernel's launches, which by default pause at every chance. No result may change."""
    whole = call()
    with forced_watchdog(launch_s) as launches:
        assert_same(whole, call())
    return {name: len(times) for name, times in launches.by_name.items()}


def generated(family, n, count, max_weight=1000):
    return knapsack.generate(family, n, max_weight, instance_seed=np.arange(count), backend="cuda")


@pytest.mark.parametrize(
    ("family", "most"), [("circle", 1), ("spanner", 9), ("almost_strongly_correlated", 9)]
)
@pytest.mark.parametrize(("count", "launch_s"), [(2, 1e-9), (700, 5e-5)])
def test_searches_and_tables_resume(family, most, count, launch_s):
    items, counts = generated(family, 120, count), np.random.default_rng(0).integers(1, most + 1, 120)
    launches = launches_for_the_same(
        lambda: knapsack.solve(items, capacity_ratio=0.5, counts=counts), launch_s
    )
    assert launches["search_in_blocks<128>"] > 2
    assert family != "circle" or launches["certify<256>"] > 2


def test_a_search_of_the_whole_gpu_resumes(monkeypatch):
    monkeypatch.setattr("verikernels.knapsack.cuda.solve._BLOCK_STATES", (4,))
    monkeypatch.setattr("verikernels.knapsack.cuda.solve._FIRST_STATES", 16)
    items = generated("circle", 150, 2)
    launches = launches_for_the_same(lambda: knapsack.solve(items, capacity_ratio=0.5))
    assert launches["search_in_team<256>"] > 30


def test_a_table_that_resumes_still_finds_a_better_set():
    items = generated("circle", 120, 4)
    capacities = to_host(items.weights.sum(axis=1)) // 2
    best = knapsack.solve(items, capacity=capacities)
    close = knapsack.solve(items, capacity=best.weight - 1)
    with forced_watchdog(1e-9) as launches:
        verdict = knapsack.verify(items.profits, items.weights, capacities, close.selected).verdict
    assert ((verdict == Verdict.FAILED) == (close.profit < best.profit)).all()
    assert (verdict == Verdict.FAILED).any() and len(launches.by_name["certify<256>"]) > 5


@pytest.mark.parametrize(
    ("count", "n", "walkers", "steps"),
    [(1, 301, 70, 30_000), (2, 20_000, 70, 13_000), (2, 40, 300_000, 500), (3000, 1, 33, 5000)],
)
def test_walks_resume(count, n, walkers, steps):
    items = generated("uncorrelated", n, count)
    options = {"method": "walk", "walkers": walkers, "steps": steps, "walker_profits": True}
    launches = launches_for_the_same(lambda: knapsack.solve(items, capacity_ratio=0.7, **options), 5e-5)
    in_shared = str(n < 10_000).lower()
    assert launches[f"explore<{in_shared}>"] > 1
    assert in_shared == "true" or launches["replay<false>"] > 1


@pytest.mark.parametrize(("walkers", "steps"), [(1, 2**48), (2**32, 100)])
def test_a_walk_keeps_its_time_limit_over_pauses(walkers, steps):
    options = {"method": "walk", "walkers": walkers, "steps": steps, "time_limit_s": 0.1}
    with forced_watchdog(0.002) as launches:
        solution = knapsack.solve(generated("uncorrelated", 300, 1), capacity_ratio=0.5, **options)
    assert (int(solution.status[0]), int(solution.verdict[0])) == (Status.LIMIT, Verdict.CHECKED)
    assert len(launches.by_name["explore<true>"]) > 1


def test_curves_resume():
    profits, weights = to_backend(np.random.default_rng(0).integers([[[-9]], [[0]]], 900, (2, 3, 41)), "cuda")
    launches = launches_for_the_same(
        lambda: knapsack.solve(profits, weights, [0, 500, 9000], profit_curve=True)
    )
    assert launches["fill_curves"] == 41


@pytest.mark.parametrize("options", [{}, {"counts": 3}, {"method": "walk", "walkers": 9, "steps": 99}])
def test_the_cpu_ranks_more_items_than_a_block_has_time_for(monkeypatch, options):
    monkeypatch.setattr("verikernels.knapsack.problem.launch._MOST_WATCHED_ITEMS", 59)
    items = [knapsack.generate("weakly_correlated", n, backend="cuda") for n in (60, 59, 70)]
    launches = launches_for_the_same(lambda: knapsack.solve(items, capacity_ratio=0.5, **options))
    assert all(name.startswith(("explore", "replay", "certify")) for name in launches)
