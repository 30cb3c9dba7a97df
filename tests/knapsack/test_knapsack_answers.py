"""The exact method, against published optima, a plain table and brute force."""

import csv
import time
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from math import gcd
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from verikernels import InputError, Status, Verdict, knapsack
from verikernels._runtime.backends import backend_of, to_backend, to_host
from verikernels.knapsack.problem.families import Family
from verikernels.knapsack.verify.reference import table

SHOWN = (Verdict.PROVED, Verdict.REPRODUCED)
TABLE = pd.DataFrame({"profit": [5, 4.5, 3], "weight": [3, 1, 2]}, index=list("abc"))
ARRAYS = (
    "selected",
    "exact_profit",
    "exact_weight",
    "lambda_numerator",
    "mu_numerator",
    "denominator",
    "n_states",
)


def on_host(solution):
    arrays = {field.name: getattr(solution, field.name) for field in fields(solution)}
    return knapsack.Solution(
        **{name: to_host(a) if backend_of(a) == "cuda" else a for name, a in arrays.items()}
    )


def solved(backend, *arguments, **options):
    return on_host(knapsack.solve(*arguments, backend=backend, **options))


def assert_optimal(solution, profits, weights, capacities, optima):
    assert solution.exact_profit.tolist() == list(optima)
    assert (solution.status == Status.OK).all() and np.isin(solution.verdict, SHOWN).all()
    assert (solution.gap == 0).all() and not any(solution.message)
    for at, flags in enumerate(solution.selected):
        chosen = np.flatnonzero(flags)
        assert sum(int(profits[at][j]) for j in chosen) == solution.exact_profit[at]
        assert sum(int(weights[at][j]) for j in chosen) == solution.exact_weight[at] <= capacities[at]


def brute_force(profits, weights, capacity):
    sets = (np.arange(2 ** len(profits))[:, None] >> np.arange(len(profits))) & 1
    return int((sets @ profits)[sets @ weights <= capacity].max())


def jooken(n, capacity, groups, seed):
    """Jooken, Leyman and De Causmaecker's construction: groups at halving shares of the capacity."""
    rng = np.random.default_rng(seed)
    base = np.repeat([int(capacity * (0.5**g + 1e-4)) for g in range(1, groups)] + [0], n // groups)
    return base + rng.integers(1, 101, len(base)), base + rng.integers(1, 101, len(base)), capacity


@pytest.mark.parametrize(
    ("profits", "weights", "capacity", "answer"),
    [
        ([5, 4, 3], [0, 2, 3], 2, 9),
        ([1, 1], [1, 1], 2, 2),
        ([10, 5, 2, 2, 1.4, 1.1], [2, 2, 2, 2, 1.5, 1.4], 7, 17.5),
        ([100001, 50001, 50001], [3, 2, 2], 4, 100002),
        ([3, 4], [10**9, 10**9 + 1], 2 * 10**9, 4),
        ([1, 1, 1], [0.1, 0.2, 0.7], 0.3, 2),
        ([1, 2], [3, 4], 6.99, 2),
        ([2**60 + 1, 2**60, 2**60 + 2], [1, 1, 1], 2, 2**61 + 3),
        ([Decimal("0.25"), 2, 0.5], [1, 2, 1], 10**30, 2.75),
        ([-1, 0, 2], [0, 0, 1], 5, 2),
        ([7], [1], 0, 0),
        ([], [], 3, 0),
    ],
)
def test_cases_that_trip_solvers(backend, profits, weights, capacity, answer):
    solution = solved(backend, profits, weights, capacity)
    assert solution.profit.item() == solution.upper_bound.item() == answer
    assert solution.verdict in SHOWN and solution.selected.shape == (len(profits),)


def test_random_instances_match_a_table(backend):
    rng, profits, weights, capacities = np.random.default_rng(0), [], [], []
    for trial in range(1500):
        n, largest = rng.choice([0, 1, 2, 5, 12, 31, 33, 70, 129]), rng.choice([1, 3, 10, 60])
        w = rng.integers(trial % 2, largest + 1, n) * rng.choice([1, 1, 6])
        p = [
            rng.integers(-2, largest + 1, n),
            w + largest // 3,
            w - largest // 4,
            w,
            w // 3 * 4,
            w + rng.integers(4, 7, n),
        ][trial % 6]
        profits.append(p * rng.choice([1, 1, 5]))
        weights.append(w)
        capacities.append(int(rng.choice([0, w.sum(), largest // 2, *rng.integers(0, w.sum() + 1, 6)])))
    solution = solved(backend, profits, weights, capacities, profit_curve=True)
    tables = list(map(table, profits, weights, capacities))
    assert_optimal(solution, profits, weights, capacities, [best[-1] for best in tables])
    for curve, best in zip(solution.profit_curve, tables, strict=True):
        assert (curve[: len(best)] == best).all() and (curve[len(best) :] == best[-1]).all()


@pytest.mark.parametrize("total", [2**31 - 1, 2**31, 2**61])
def test_long_curves_match_a_table_on_both_sides_of_32_bits(backend, total):
    weights = np.array([5000, 0, 1, 7, 2047, 2048, 2049, 300, 4096, 10**6, 3])
    profits = np.append(np.random.default_rng(0).integers(1, total // 10, 9), [0, -9])
    profits[0] += total - profits[:-1].sum()
    capacities = [0, 2047, 2048, 4097, 9000, 20000]
    curves = solved(backend, profits, weights, capacities, profit_curve=True).profit_curve
    best = table(profits, weights, 20000)
    assert best[-1] == total
    assert (curves == best[np.minimum.outer(capacities, np.arange(20001))]).all()


@pytest.mark.parametrize("bits", [20, 40, 53, 58])
def test_large_numbers_with_small_differences_match_brute_force(backend, bits):
    rng = np.random.default_rng(bits)
    base = rng.integers(1, 5, (300, 11)) << bits - 2
    profits, weights = (base + rng.integers(0, 9, base.shape) for _ in range(2))
    profits[::3] = rng.integers(1, 9, (100, 11))
    weights[1::3] = rng.integers(1, 9, (100, 11))
    capacities = (weights * rng.integers(0, 2, base.shape)).sum(axis=1) + rng.integers(0, 5, 300)
    optima = map(brute_force, profits, weights, capacities)
    assert_optimal(solved(backend, profits, weights, capacities), profits, weights, capacities, optima)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_decimals_are_exact(backend, dtype):
    rng = np.random.default_rng(1)
    profits, weights = rng.integers(1, 400, (2, 60, 25))
    scales, capacities = 10 ** rng.integers(0, 4, (2, 60, 1)), weights[:, :9].sum(axis=1)
    given = [(array / scale).astype(dtype) for array, scale in zip((profits, weights), scales, strict=True)]
    solution = on_host(knapsack.solve(*(to_backend(x, backend) for x in given), capacities / scales[1, :, 0]))
    optima = np.array([table(*one)[-1] for one in zip(profits, weights, capacities, strict=True)])
    assert (solution.profit == optima / scales[0, :, 0]).all() and (solution.exact_profit == optima).all()
    assert (10**solution.weight_digits == scales[1, :, 0]).all() and solution.backend == backend


@pytest.mark.parametrize("family", get_args(Family))
def test_families_match_a_table(backend, family):
    items = knapsack.generate(family, 200, [500] * 6, instance_seed=np.arange(6), backend=backend)
    profits, weights, ratios = (
        to_host(items.profits),
        to_host(items.weights),
        [0.02, 0.1, 0.3, 0.5, 0.7, 0.97],
    )
    capacities = [int(Fraction(str(ratio)) * int(w.sum())) for ratio, w in zip(ratios, weights, strict=True)]
    optima = [table(*one)[-1] for one in zip(profits, weights, capacities, strict=True)]
    assert_optimal(
        on_host(knapsack.solve(items, capacity_ratio=ratios)), profits, weights, capacities, optima
    )


@pytest.mark.parametrize("r", [1000, 10**9])
def test_families_follow_their_definitions(backend, r):
    def items(family):
        made = knapsack.generate(family, 20000, r, instance_seed=3, backend=backend)
        assert (
            to_host(made.profits)
            == knapsack.generate(family, 20000, r, instance_seed=3, backend="cpu").profits
        ).all()
        return to_host(made.profits), to_host(made.weights)

    def spans(values, low, high):
        slack = (high - low) // 1001
        return low <= values.min() <= low + slack and high - slack <= values.max() <= high

    p, w = items("uncorrelated")
    assert spans(p, 1, r) and spans(w, 1, r) and abs(np.corrcoef(p, w)[0, 1]) < 0.03
    assert (
        spans(items("weakly_correlated")[0] - w, -r // 10, r // 10)
        and items("weakly_correlated")[0].min() == 1
    )
    assert spans(items("almost_strongly_correlated")[0] - w - r // 10, -r // 500, r // 500)
    assert (items("strongly_correlated")[0] == w + r // 10).all() and (items("subset_sum")[0] == w).all()
    assert (np.array(items("inverse_strongly_correlated")) == [w, w + r // 10]).all()
    assert (items("profit_ceiling")[0] == 3 * -(-w // 3)).all()
    for profit, weight in zip(items("circle")[0].tolist(), w.tolist(), strict=True):
        assert 9 * profit**2 <= 4 * (4 * r**2 - (weight - 2 * r) ** 2) < 9 * (profit + 1) ** 2
    p, w = items("spanner")
    assert len(set(zip(p.tolist(), w.tolist(), strict=True))) == 20 and set((p - w) / (r // 50)) == set(
        range(1, 11)
    )


def test_a_proof_holds_in_fractions(backend):
    """The stored multipliers, checked by the documented formula alone."""
    signs = set()
    for family in get_args(Family):
        items = knapsack.generate(family, 150, instance_seed=np.arange(8), backend="cpu")
        solution = solved(backend, items, capacity_ratio=0.5)
        for at in np.flatnonzero(solution.verdict == Verdict.PROVED):
            p, w, profit = items.profits[at].tolist(), items.weights[at].tolist(), int(solution.profit[at])
            lam, mu = (
                Fraction(int(x[at]), int(solution.denominator[at]))
                for x in (solution.lambda_numerator, solution.mu_numerator)
            )
            capacity = sum(w) // 2 // gcd(*w) * gcd(*w)
            k = (
                (np.cumsum(sorted(w)) <= capacity).sum()
                if mu >= 0
                else (np.cumsum(sorted(p)[::-1]) <= profit).sum() + 1
            )
            bound = (
                lam * capacity
                + mu * int(k)
                + sum(max(0, a - lam * b - mu) for a, b in zip(p, w, strict=True))
            )
            assert lam >= 0 and bound // gcd(*p) * gcd(*p) <= profit
            signs.add(np.sign(mu))
    assert signs == {-1, 0, 1}


def published(reference_file, folder):
    with reference_file("knapsack/optima.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith(folder)]
    files = {
        name: knapsack.read_instances(reference_file(f"knapsack/{name}"))
        for name in {row["file"] for row in rows}
    }
    held = [next(one for one in files[row["file"]] if row["instance"] in ("", one.name)) for row in rows]
    return held, [Decimal(row["optimum"] or -1) for row in rows]


@pytest.mark.parametrize("folder", ["low_dimensional", "pisinger_plain", "pisinger_csv", "kplib"])
def test_published_optima(backend, reference_file, folder):
    instances, optima = published(reference_file, folder)
    solution = solved(backend, instances)
    assert solution.profit.tolist() == list(map(float, optima)) and (solution.status == Status.OK).all()
    assert np.isin(solution.verdict, SHOWN).all()


@pytest.mark.parametrize("step", [3, pytest.param(1, marks=pytest.mark.slow)])
def test_jooken_optima(backend, reference_file, step):
    instances, optima = (own[step - 1 :: step] for own in published(reference_file, "jooken"))
    solution = solved(backend, instances)
    assert (solution.profit == optima)[np.array(optima, float) > 0].all()
    assert (solution.status == Status.OK).all() and (solution.verdict <= Verdict.REPRODUCED).all()


@pytest.mark.parametrize(("n", "capacity", "groups"), [(300, 10**6, 7), (240, 3 * 10**6, 8)])
def test_instances_that_need_both_orders(backend, n, capacity, groups):
    profits, weights, _ = jooken(n, capacity, groups, 0)
    solution = solved(backend, [profits], [weights], capacity)
    assert solution.n_states[0] > 2**22
    assert_optimal(solution, [profits], [weights], [capacity], [table(profits, weights, capacity)[-1]])


@pytest.mark.parametrize(
    "limit", [{"time_limit_s": 0.2}, {"memory_limit_gib": 0.002}, {"time_limit_s": 1e-9}]
)
def test_limits_give_a_set_and_a_bound(backend, limit):
    profits, weights, capacity = jooken(1200, 10**12, 16, 0)
    solved(backend, *jooken(60, 10**12, 6, 0), **limit)
    started = time.perf_counter()
    solution = solved(backend, profits, weights, capacity, **limit)
    # Far above the limit, so that a busy machine passes, and far below the hours that finishing takes.
    assert time.perf_counter() - started < 50
    assert (solution.status, solution.verdict) == (Status.LIMIT, Verdict.CHECKED)
    assert next(iter(limit)) in solution.message
    assert weights[solution.selected].sum() <= capacity
    assert (
        0.95 * solution.upper_bound
        < profits[solution.selected].sum()
        == solution.profit
        < solution.upper_bound
    )


def test_an_answer_does_not_depend_on_its_batch(backend):
    items = knapsack.generate(
        "almost_strongly_correlated", 300, 5000, instance_seed=np.arange(140), backend=backend
    )
    together = on_host(knapsack.solve(items, capacity_ratio=0.4))
    for at in (0, 77, 139):
        padded = [
            [array[at], array[0][:5], to_backend(np.arange(400), backend)]
            for array in (items.profits, items.weights)
        ]
        alone = on_host(knapsack.solve(*padded, capacity_ratio=0.4))
        for name in (*ARRAYS, "verdict"):
            assert (np.ravel(getattr(alone, name)[0])[:300] == getattr(together, name)[at]).all(), name


@pytest.mark.gpu
@pytest.mark.parametrize("block_states", [(2**14, 2**19), (16, 64)])
def test_blocks_the_whole_gpu_and_the_cpu_take_the_same_steps(monkeypatch, block_states):
    monkeypatch.setattr("verikernels.knapsack.cuda.solve._BLOCK_STATES", block_states)
    monkeypatch.setattr("verikernels.knapsack.cuda.solve._FIRST_STATES", block_states[0])
    monkeypatch.setattr("verikernels.knapsack.problem.launch._SLICE_NS", 10**6)
    made = [
        knapsack.generate(family, n, r, instance_seed=seed, backend="cpu")
        for family in get_args(Family)
        for n, r in ((1000, 1000), (257, 10**6), (2500, 300))
        for seed in range(3)
    ]
    hard = jooken(300, 10**8, 8, 1)
    capacities = [int(one.weights.sum()) // 2 for one in made] + [hard[2]]
    instances = [*made, knapsack.Instance(*hard[:2])]
    on_gpu, on_cpu = (solved(backend, instances, capacity=capacities) for backend in ("cuda", "cpu"))
    for name in ARRAYS:
        assert (getattr(on_gpu, name) == getattr(on_cpu, name)).all(), name
    assert ((on_gpu.verdict == Verdict.PROVED) == (on_cpu.verdict == Verdict.PROVED)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["uncorrelated", "subset_sum", "spanner"])
def test_items_past_shared_memory_are_ranked_as_on_the_cpu(family):
    items = [knapsack.generate(family, n, backend="cpu") for n in (20_001, 8193, 8192, 100)]
    on_gpu, on_cpu = (solved(backend, items, capacity_ratio=0.3) for backend in ("cuda", "cpu"))
    for name in ARRAYS:
        assert (getattr(on_gpu, name) == getattr(on_cpu, name)).all(), name


@pytest.mark.gpu
def test_tensors_stay_on_the_device():
    torch = pytest.importorskip("torch")
    profits = torch.tensor([[5.0, 1.0], [4.5, 1.0], [3.0, 9.0]], device="cuda", requires_grad=True).T
    solution = knapsack.solve(
        profits, torch.tensor([0, 2, 3], device="cuda"), torch.tensor([2, 3], device="cuda")
    )
    assert torch.from_dlpack(solution.selected).tolist() == [[True, True, False], [True, False, True]]
    assert solution.profit.tolist() == [9.5, 10]


def test_columns_and_lists_of_numpy_numbers(backend):
    assert solved(backend, TABLE.profit, TABLE.weight, 3).profit == 7.5
    assert solved(backend, TABLE.profit, TABLE.weight.reset_index(drop=True), 3).profit == 7.5
    profits, weights = list(np.float32([0.1, 0.2, 0.25])), list(np.uint8([200, 100, 255]))
    capacities = [to_backend(np.array(capacity), backend) for capacity in (299, 300)]
    assert solved(backend, profits, weights, capacities).profit.tolist() == [0.25, 0.3]


def test_batches_broadcast_and_may_be_empty(backend):
    assert solved(backend, [3, 4], [1, 2], [0, 1, 2, 3]).profit.tolist() == [0, 3, 4, 7]
    assert solved(backend, [[3, 4], [9, 1]], [1, 2], 2).profit.tolist() == [4, 9]
    for method in ("exact", "walk"):
        assert solved(
            backend, np.empty((0, 4)), np.empty((0, 4)), 1, method=method, profit_curve=True
        ).selected.shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([2**62] * 3, [1] * 3, 2), {}, r"item 0 .* would overflow 62 bits"),
        (([1, 1], np.array([1, 2**64 - 1], np.uint64), 2), {}, r"item 1 .* would overflow"),
        (([1], [1e-300], 2), {}, "over 40 decimals"),
        (([[1, 1], [1, 1]], [[1, 1], [1, -2]], 2), {}, r"instance 1, item 1 .* weight -2 is negative"),
        (([1, 1], [1, -0.5], 2), {}, r"item 1 .* weight -0.5 is negative"),
        (([1, np.nan], [1, 1], 2), {}, r"item 1 .* profit is nan"),
        (([1, 1], np.array([1, np.inf]), 2), {}, r"item 1 .* weight is inf"),
        (([1, "2"], [1, 1], 2), {}, r"item 1 .* give a number"),
        (([1, True], [1, 1], 2), {}, r"item 1 .* give a number"),
        (([1, 2, 3], [1, 1], 2), {}, "3 profits and 2 weights"),
        (([[1], [2]], [[1], [2]], [1, 2, 3]), {}, "profits for 2 and weights for 2 and capacity for 3"),
        ((np.ones((1, 1, 1)), [1], 1), {}, r"profits has shape \(1, 1, 1\)"),
        ((np.broadcast_to(1, 2**22 + 1), [1], 1), {}, "the limit is 4,194,304 items"),
        (([1],), {}, "weights are missing"),
        (([1], [1]), {}, "capacity is missing"),
        (([1], [1], -1), {}, "capacity is -1"),
        (([1], [1], [1, np.nan]), {}, "instance 1: capacity is nan"),
        (([1], [1], 1), {"capacity_ratio": 0.5}, "both set"),
        (([1], [1], 1), {"method": "wlak"}, "did you mean 'walk'"),
        (([1], [1], 1), {"time_limit_s": 0}, "time_limit_s = 0.0: must be greater than 0"),
        (([1], [1], 1), {"method": "walk", "walkers": 0}, "walkers = 0"),
        (([1], [1], 1), {"seed": [1, 2]}, "seed has shape"),
        (([1], [1], 1), {"walker_profits": True}, "is for method='walk'"),
        (([1], [1], 10**9), {"profit_curve": True}, "1,000,000,001 entries"),
        (([1], np.array([1], "m8[h]"), 1), {}, r"item 0 .* weight is .*timedelta64.* give a number"),
        (([1], np.array([1], "m8[ns]"), 1), {}, r"item 0 .* weight is .*timedelta64.* give a number"),
        (([Fraction(1, 2)], [1], 1), {}, "as an int, a float or a Decimal"),
        (({"a": 1}, [1], 1), {}, "profits is {'a': 1}; give a list or an array"),
        ((knapsack.Instance([1], [1], 1, None),), {}, "profit_digits must be a whole number"),
        ((TABLE[["profit"]], TABLE[["weight"]], 3), {}, r"one column.* table\['profit'\]"),
        ((TABLE.profit, TABLE.weight.sort_values(), 3), {}, "same labels in different orders"),
        (([TABLE.profit], [TABLE.weight[::-1]], 3), {}, "same labels in different orders"),
        ((TABLE.T, TABLE[::-1].T, 3), {}, "same labels in different orders"),
    ],
)
def test_bad_input_is_named(backend, arguments, options, message):
    with pytest.raises(InputError, match=message):
        knapsack.solve(*arguments, **options, backend=backend)
