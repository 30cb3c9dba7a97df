"""The walk follows its rule, and gives the same set everywhere."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from verikernels import Status, Verdict, knapsack
from verikernels._runtime.backends import to_host
from verikernels.knapsack.verify import reference


def walked(backend, *arguments, **options):
    return knapsack.solve(*arguments, method="walk", backend=backend, **options)


@pytest.mark.parametrize("capacity", [0, 1, 20, 20.5, 1000])
@pytest.mark.parametrize("n", [0, 1, 2, 13])
def test_every_walker_matches_plain_python(backend, n, capacity):
    profits, weights = np.random.default_rng(n).integers([[-1], [0]], 8, (2, n))
    options = {"walkers": 35, "steps": 24, "seed": 2**62, "replicate": 3, "walker_profits": True}
    solution, records = walked(backend, profits, weights, capacity, **options), []
    for walker in range(35):
        sets = [
            reference.walk(weights.tolist(), int(np.ceil(capacity)), 2**62, 3, walker, step)
            for step in range(25)
        ]
        records.append(
            max(
                (profits[s].sum(), -walker, -step, s)
                for step, s in enumerate(sets)
                if weights[s].sum() <= capacity
            )
        )
    assert solution.walker_profits.tolist() == [record[0] for record in records]
    found = (solution.profit, -solution.best_walker, -solution.best_step)
    assert (*map(int, found), np.flatnonzero(to_host(solution.selected)).tolist()) == max(records)
    assert int(solution.status) == Status.OK and int(solution.verdict) <= Verdict.CHECKED


def test_best_profits_have_the_distribution_of_the_stated_rule(backend):
    """Against the exact Markov chain, which knows nothing of the generator or the walkers' arrays."""
    profits, weights, capacity, steps = [1, 2, 4, 8, 16], [2, 3, 4, 5, 7], 9, 6
    chances = {(frozenset(), 0): 1.0}
    for _ in range(steps):
        before, chances = chances, Counter()
        for (held, best), chance in before.items():
            choices = set(range(5)) - held if sum(weights[j] for j in held) < capacity else held
            for after in (held ^ {j} for j in choices):
                fits = sum(weights[j] for j in after) <= capacity
                chances[after, max(best, fits * sum(profits[j] for j in after))] += chance / len(choices)
    expected = np.bincount([best for _, best in chances], list(chances.values()), 32) * 10**5
    solution = walked(backend, profits, weights, capacity, walkers=10**5, steps=steps, walker_profits=True)
    seen = np.bincount(to_host(solution.walker_profits), minlength=32)
    assert (
        not seen[expected == 0].any() and chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3
    )


def test_seeds_and_replicates_share_no_walks(backend):
    items = knapsack.generate("uncorrelated", 100, 10**9, backend="cpu")
    streams = {"seed": [0, 1, 0, 1], "replicate": [0, 0, 1, 1]}
    solution = walked(
        backend, items, capacity_ratio=[0.5] * 4, walkers=200, steps=100, walker_profits=True, **streams
    )
    assert len(np.unique(to_host(solution.walker_profits))) == 800


def test_the_gap_shows_how_weak_the_walk_is(backend):
    items = knapsack.generate("uncorrelated", 1000, backend="cpu")
    optimum = knapsack.solve(items, capacity_ratio=0.5).profit
    solution = walked(backend, items, capacity_ratio=0.5, walkers=64, steps=5000)
    assert optimum <= int(solution.upper_bound) < 1.001 * optimum and 0.25 < int(solution.gap) / optimum < 0.4
    assert int(solution.verdict) == Verdict.CHECKED and "a better set exists" in solution.message


@pytest.mark.parametrize(("walkers", "steps"), [(1, 2**48), (2**32, 100)])
def test_the_time_limit_holds(backend, walkers, steps):
    items = knapsack.generate("uncorrelated", 300, backend="cpu")
    solution = walked(backend, items, capacity_ratio=0.5, walkers=walkers, steps=steps, time_limit_s=0.1)
    assert (int(solution.status), int(solution.verdict)) == (Status.LIMIT, Verdict.CHECKED)
    assert items.profits[to_host(solution.selected)].sum() == int(solution.profit) > 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("count", "n", "walkers"),
    [(1, 1000, 3000), (3, 2800, 97), (2, 3001, 130), (1, 14000, 33), (3000, 33, 40)],
)
def test_back_ends_give_the_same_walks(count, n, walkers):
    items = knapsack.generate("weakly_correlated", n, instance_seed=np.arange(count), backend="cpu")
    options = {
        "capacity_ratio": 0.1,
        "walkers": walkers,
        "steps": 4200 if count < 9 else 50,
        "walker_profits": True,
    }
    on_gpu, on_cpu = (walked(backend, items, seed=np.arange(count), **options) for backend in ("cuda", "cpu"))
    for name in (
        "selected",
        "profit",
        "upper_bound",
        "best_walker",
        "best_step",
        "walker_profits",
        "verdict",
    ):
        assert (to_host(getattr(on_gpu, name)) == getattr(on_cpu, name)).all(), name
