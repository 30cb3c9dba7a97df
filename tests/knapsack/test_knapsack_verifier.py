"""The verifier tells optimal sets from all others, whatever comes with them."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from verikernels import InputError, Verdict, knapsack
from verikernels._runtime.backends import to_backend, to_host
from verikernels.knapsack.problem.families import Family


def verdicts(backend, profits, weights, capacity, solution):
    given = (to_backend(np.asarray(array), backend) for array in (profits, weights))
    certificate = knapsack.verify(*given, capacity, solution)
    return to_host(certificate.verdict), certificate.message


def claiming(solution, profits, weights, selected):
    """These sets as optimal, with honest sums and the solution's multipliers."""
    profit, weight = ((array * selected).sum(axis=1) for array in (profits, weights))
    of_profit = dict.fromkeys(("profit", "upper_bound", "exact_profit", "exact_upper_bound"), profit)
    return replace(solution, selected=selected, weight=weight, exact_weight=weight, **of_profit)


@pytest.mark.parametrize("scale", [1, 10**4, 2**52])
@pytest.mark.parametrize("seed", range(8))
def test_every_subset_gets_the_right_verdict(backend, seed, scale):
    rng, sets = np.random.default_rng(seed), (np.arange(512)[:, None] >> np.arange(9)) & 1
    weights = rng.integers(0, 12, 9)
    profits = [rng.integers(-1, 12, 9), weights + 4, weights - 2, 3 * -(-weights // 3)][seed % 4]
    if scale > 1:
        profits, weights = (array * scale + rng.integers(0, 3, 9) for array in (profits, weights))
    capacity = int(weights.sum()) // 2
    fits = sets @ weights <= capacity
    optimal = fits & (sets @ profits == (sets @ profits)[fits].max())
    honest = claiming(knapsack.solve(profits, weights, [capacity] * 512), profits, weights, sets)
    denominator = 1 << rng.integers(0, 57, 512)
    prices = {
        name: (rng.uniform(low, 3, 512) * denominator).astype(int)
        for name, low in (("lambda_numerator", 0), ("mu_numerator", -3))
    }
    for solution in (sets, honest, replace(honest, denominator=denominator, **prices)):
        verdict, message = verdicts(backend, profits, weights, [capacity] * 512, solution)
        assert (verdict[optimal] <= Verdict.REPRODUCED).all() and (verdict[~optimal] == Verdict.FAILED).all()
        assert all("weighs more" in text for text in message[~fits])


@pytest.mark.parametrize("family", get_args(Family))
@pytest.mark.parametrize(("n", "r"), [(400, 1000), (40, 10**5)])
def test_nearly_optimal_sets_fail(backend, family, n, r):
    """The optimum for a slightly smaller capacity is the hardest kind of wrong answer to see."""
    items = knapsack.generate(family, n, r, instance_seed=np.arange(24), backend="cpu")
    capacities = items.weights.sum(axis=1) // 2
    best = knapsack.solve(items, capacity=capacities)
    close = knapsack.solve(items, capacity=best.weight - 1).selected
    is_worse = (items.profits * close).sum(axis=1) < best.profit
    verdict, _ = verdicts(
        backend, items.profits, items.weights, capacities, claiming(best, items.profits, items.weights, close)
    )
    assert (
        is_worse.any()
        and (verdict[is_worse] == Verdict.FAILED).all()
        and (verdict[~is_worse] <= Verdict.REPRODUCED).all()
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"exact_profit": 16}, "not that of the flagged items"),
        ({"profit": 16}, "not that of the flagged items"),
        ({"exact_weight": 1}, "not that of the flagged items"),
        ({"gap": np.nan}, "not that of the flagged items"),
        ({"profit_digits": 1}, "not that of the flagged items"),
        ({"selected": np.array([2, 0, 1, 0])}, "not that of the flagged items"),
        ({"lambda_numerator": -1}, "does not follow"),
        ({"denominator": 0}, "does not follow"),
        ({"mu_numerator": -(2**63)}, "does not follow"),
        ({"exact_upper_bound": 16, "upper_bound": 16, "gap": -1}, "does not follow"),
        ({"profit_curve": np.array([0, 0, 9, 5, 17])}, "curve"),
        ({"profit_curve": np.array([0, 0, 5, 9, 16])}, "curve"),
    ],
)
def test_damaged_solutions_fail(backend, damage, message):
    problem = ([10, 9, 7, 3], [5, 5, 4, 3], 9)
    solution = knapsack.solve(*problem)
    assert solution.profit == 17 and verdicts(backend, *problem, solution)[0] <= Verdict.REPRODUCED
    verdict, text = verdicts(backend, *problem, replace(solution, **damage))
    assert verdict == Verdict.FAILED and message in text


def test_a_walk_may_not_understate_its_bound(backend):
    items = knapsack.generate("uncorrelated", 100, backend="cpu")
    problem = (items.profits, items.weights, 20000)
    walk = knapsack.solve(*problem, method="walk", walkers=2, steps=200)
    lower = {name: getattr(walk, name) - 1 for name in ("upper_bound", "exact_upper_bound", "gap")}
    assert verdicts(backend, *problem, walk)[0] == Verdict.CHECKED
    assert verdicts(backend, *problem, replace(walk, **lower))[0] == Verdict.FAILED


@pytest.mark.parametrize("unit", [pytest.param(1, marks=pytest.mark.slow), 1000])
def test_only_a_rest_past_a_billion_cells_is_left_checked(backend, unit):
    """Multiples of 4 and a single 1 miss this capacity by 2, and no bound shows that."""
    rng = np.random.default_rng(0)
    for largest, expected in ((2 * 10**5, Verdict.REPRODUCED), (10**12, Verdict.CHECKED)):
        weights = np.append(rng.integers(largest // 2, largest, 60) * 4, 1)
        capacity = int(weights[:20].sum()) + 3
        assert (61 * capacity <= 10**9) == (expected == Verdict.REPRODUCED)
        selected = (np.arange(61) < 20) | (weights == 1)
        verdict, message = verdicts(backend, weights, unit * weights, unit * capacity, selected)
        assert verdict == expected and ("too large" in message) == (expected == Verdict.CHECKED)


def test_flags_may_have_mixed_lengths_and_types():
    problem = ([[5, 4, 3], [1], [2, 3]], [[1, 2, 3], [1], [3, 3]], 3)
    for flags in ([[1, 1, 0], [True], [1.0, 0.0]], [[1, 1, 0], [1, 0, 0], [1, 0, 0]]):
        assert (knapsack.verify(*problem, flags).verdict == Verdict.FAILED).tolist() == [False, False, True]
    with pytest.raises(InputError, match="instance 2: the solution has 1 flags for 2 items"):
        knapsack.verify(*problem, [[1, 1, 0], [1], [1]])
    assert "not exactly 0 or 1" in knapsack.verify([5, 4], [1, 2], 1, [1, 1e-9]).message


def test_a_solution_of_another_shape_is_refused():
    with pytest.raises(InputError, match=r"profit_curve is float64 \(0,\)"):
        knapsack.verify([1], [1], 2, replace(knapsack.solve([1], [1], 2), profit_curve=np.empty(0)))
    with pytest.raises(InputError, match=r"selected is int64 \(3,\); give numbers of shape \(2,\)"):
        knapsack.verify([1, 2], [1, 2], 2, [0, 1, 0])
