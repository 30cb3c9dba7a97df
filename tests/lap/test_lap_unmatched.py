"""Costs for unmatched rows and columns, against every matching in exact arithmetic."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.optimize

from verikernels import InputError, Status, Verdict, lap
from verikernels._runtime.backends import to_backend, to_host

INF = np.inf


def exact_total(costs, a, b, assignment):
    terms = [a[i].item() if j < 0 else costs[i, j].item() for i, j in enumerate(assignment)]
    terms += [b[j].item() for j in range(len(b)) if j not in assignment]
    return INF if INF in terms else sum(map(Fraction, terms))


def enumerated(costs, a, b):
    choices = itertools.product(range(-1, len(b)), repeat=len(a))
    matchings = (one for one in choices if len({*one} - {-1}) == len(one) - one.count(-1))
    return min(exact_total(costs, a, b, one) for one in matchings)


def random_case(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(0 if seed % 7 == 0 else 1, 5, 2)
    if seed % 3 == 0:
        scale = rng.choice([1, 2**50])
        costs, a, b = (
            rng.integers(-3, 9, shape) * scale + rng.integers(0, 3, shape) for shape in ((n, m), n, m)
        )
        far = [10**17, 10**17 + 1, -(10**17)] if scale > 1 or seed % 2 else [INF]
    else:
        scale = 10.0 ** rng.integers(-9, 9)
        costs, a, b = ((rng.random(shape) - 0.2) * scale for shape in ((n, m), n, m))
        costs[rng.random((n, m)) < rng.choice([0, 0.5])] = INF
        costs = costs.astype(rng.choice([np.float32, np.float64]))
        far = [INF, 1e7 * scale, 1e30, 1e30, 2e30, -1e30, 1e300]
    a, b = (
        np.where(rng.random(len(s)) < rng.choice([0, 0.4, 1]), rng.choice(far, len(s)), s) for s in (a, b)
    )
    return costs, a, b


def solved(costs, a, b, backend, sign=1, **options):
    options |= {"unmatched_row_cost": sign * a, "unmatched_col_cost": sign * b, "maximize": sign < 0}
    return lap.solve(to_backend(sign * costs, backend), **options)


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_against_every_matching(backend, first):
    for seed in range(first, first + 100):
        (costs, a, b), sign = random_case(seed), (1, -1)[seed % 4 == 0]
        best, found = enumerated(costs, a, b), solved(costs, a, b, backend, sign)
        assert found.verdict == Verdict.PROVED, seed
        assert found.status == (Status.INFEASIBLE if best == INF else Status.OK), seed
        if best < INF:
            assert exact_total(costs, a, b, found.assignment.tolist()) == best, seed
            largest = max(abs(np.r_[0, a[a < INF], b[b < INF], costs[costs < INF]]))
            rounding = 0 if found.total_cost.dtype.kind == "i" else 1e-14 * largest
            assert abs(Fraction(sign * found.total_cost.item()) - best) <= rounding, seed


def extended_optimum(costs, a, b):
    n, m = costs.shape
    whole = np.block([[costs, np.tile(a[:, None], n)], [np.tile(b, (m, 1)), np.zeros((m, n))]])
    return whole[scipy.optimize.linear_sum_assignment(whole)].sum()


@pytest.mark.parametrize("shape", [(20, 22), (70, 70), (260, 200)])
@pytest.mark.parametrize("family", ["uniform", "geometric", "integer"])
def test_larger_problems_against_scipy(backend, shape, family):
    costs, rng = lap.generate(family, *shape, backend="cpu"), np.random.default_rng(0)
    a, b = ((rng.random(n) * costs.mean() / 8).astype(costs.dtype) for n in shape)
    found = solved(costs, a, b, backend)
    assert found.verdict == Verdict.PROVED
    assert found.total_cost.item() == pytest.approx(extended_optimum(costs, a, b), rel=1e-12)
    assert (found.row_duals.sum() + found.col_duals.sum()).item() == pytest.approx(found.total_cost.item())
    again = solved(costs, a, b, backend, warm_start=found)
    assert again.verdict == Verdict.PROVED
    assert again.total_cost.item() == pytest.approx(found.total_cost.item(), rel=1e-12)


@pytest.mark.parametrize("far", [1e6, 1e18, 1e300, INF])
@pytest.mark.parametrize("gate", [1.0, 1e12, 1e100])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_costs_that_are_not_paid_round_nothing(backend, far, gate, offset):
    rng = np.random.default_rng(0)
    costs = np.where(rng.random((80, 80)) < 0.3, gate, rng.random((80, 80))) + offset
    found = solved(costs, np.full(80, far), np.full(80, far), backend)
    assert found.verdict == Verdict.PROVED
    assert found.assignment.tolist() == scipy.optimize.linear_sum_assignment(costs)[1].tolist()


@pytest.mark.parametrize("limit", [0.1, 1e18])
def test_one_number_is_a_cost_limit(backend, limit):
    rng = np.random.default_rng(1)
    costs = to_backend(np.where(rng.random((9, 30, 25)) < 0.93, INF, rng.random((9, 30, 25))), backend)
    expected = lap.solve(costs, cost_limit=limit).assignment.tolist()
    for name in ("unmatched_row_cost", "unmatched_col_cost"):
        found = lap.solve(costs, **{name: limit})
        assert found.assignment.tolist() == expected and (found.verdict == Verdict.PROVED).all()


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_mixed_sizes_give_what_each_gives_alone(backend, padded, dtype):
    rng, shapes = np.random.default_rng(2), [(3, 5), (0, 2), (6, 6), (40, 9), (4, 0), (3, 5), (5, 5)]
    matrices = [(rng.random(shape) * 100).astype(dtype) for shape in shapes]
    a = [np.where(rng.random(n) < 0.2, INF, rng.integers(0, 40, n)) for n, _ in shapes]
    costs, options = [to_backend(matrix, backend) for matrix in matrices], {"unmatched_row_cost": a}
    if padded:
        costs, table = np.full((len(shapes), 40, 9), -7, dtype), np.full((len(shapes), 40), np.nan)
        for at, (n, m) in enumerate(shapes):
            costs[at, :n, :m], table[at, :n] = matrices[at], a[at]
        costs, options = to_backend(costs, backend), {"unmatched_row_cost": table, "sizes": shapes}
    batch = lap.solve(costs, unmatched_col_cost=3, **options)
    assert (batch.verdict == Verdict.PROVED).all()
    assert (lap.verify(costs, batch, unmatched_col_cost=3, **options).verdict == Verdict.PROVED).all()
    for at, matrix in enumerate(matrices):
        alone = lap.solve(to_backend(matrix, backend), unmatched_row_cost=a[at], unmatched_col_cost=3)
        for name in ("matches", "unmatched_rows", "unmatched_cols", "total_cost", "status"):
            assert getattr(batch, name)[at].tolist() == getattr(alone, name).tolist(), (at, name)


def test_the_lists_of_pairs_and_leftovers(backend):
    costs = to_backend([[9, 1, 9, 9], [9, 9, 9, 9], [2, 9, 9, 9]], backend)
    for options, total in [({"cost_limit": 5}, 3), ({"unmatched_row_cost": 4, "unmatched_col_cost": 1}, 9)]:
        found = lap.solve(costs, **options)
        assert (found.matches.tolist(), found.matches.dtype) == ([[0, 1], [2, 0]], np.int64)
        assert (found.unmatched_rows.tolist(), found.unmatched_cols.tolist()) == ([1], [2, 3])
        assert (found.objective, found.total_cost, found.total_cost.dtype) == (3, total, np.int64)
    nothing = lap.solve(np.empty((0, 2)), unmatched_col_cost=[1, 2.5], backend=backend)
    assert (nothing.matches.shape, nothing.unmatched_cols.tolist(), nothing.total_cost) == (
        (0, 2),
        [0, 1],
        3.5,
    )
    assert lap.solve(np.empty((0, 2, 2)), unmatched_row_cost=1, backend=backend).matches == []


@pytest.mark.parametrize("scale", [1e-9, 1.0, 10**6])
@pytest.mark.parametrize("sign", [1, -1])
def test_any_damage_is_rejected(backend, scale, sign):
    rng = np.random.default_rng(3)
    costs, a, b = ((rng.random(s) * scale / k).astype(type(scale)) for s, k in (((7, 8), 1), (7, 6), (8, 6)))
    options = {"unmatched_row_cost": sign * a, "unmatched_col_cost": sign * b, "maximize": sign < 0}
    good, given = lap.solve(sign * costs, **options), to_backend(sign * costs, backend)
    assert lap.verify(given, good, **options).verdict == Verdict.PROVED
    (first, col), (second, other) = good.matches[:2]
    nudge, damaged = 1 if isinstance(scale, int) else 1e-8 * scale, []
    for changes in [{first: other, second: col}, {first: other}, {first: -1}, {first: 8}, {first: -2}]:
        assignment = good.assignment.copy()
        assignment[list(changes)] = list(changes.values())
        rows = np.flatnonzero((assignment >= 0) & (assignment < 8))
        objective = sign * costs[rows, assignment[rows]].sum()
        damaged.append(replace(good, assignment=assignment, objective=objective, unmatched_cost=None))
    places = [("row_duals", first), ("row_duals", good.unmatched_rows[0]), ("col_duals", col)]
    places += [("col_duals", good.unmatched_cols[0]), ("objective", ()), ("unmatched_cost", ())]
    wild = 2**63 - 1 if isinstance(scale, int) else np.nan
    for (name, at), change in itertools.product(places, (nudge, -nudge, None)):
        array = np.array(getattr(good, name))
        array[at] = wild if change is None else array[at] + change
        damaged.append(replace(good, **{name: array}))
    damaged.append(replace(good, status=np.int8(Status.INFEASIBLE)))
    assert {lap.verify(given, one, **options).verdict.item() for one in damaged} == {Verdict.FAILED}
    cheaper = options | {"unmatched_row_cost": sign * np.where(np.arange(7) == first, -scale, a)}
    assert lap.verify(given, good, **cheaper).verdict == Verdict.FAILED


@pytest.mark.parametrize("flipped", [False, True])
def test_infeasibility_needs_its_proof(backend, flipped):
    costs, needs = np.array([[1, INF, INF], [2, INF, INF], [3, 4, 5]]), [INF, INF, 1]
    name = "unmatched_col_cost" if flipped else "unmatched_row_cost"
    costs = to_backend(costs.T if flipped else costs, backend)
    found = lap.solve(costs, **{name: needs})
    assert (found.status, found.verdict, found.total_cost) == (Status.INFEASIBLE, Verdict.PROVED, INF)
    marks = [found.row_duals.tolist(), found.col_duals.tolist()]
    assert marks[:: -1 if flipped else 1] == [[1, 1, 0], [-1, 0, 0]]
    assert lap.verify(costs, found, **{name: [INF, 1e300, 1]}).verdict == Verdict.FAILED
    costs[1, 1] = 7
    assert lap.verify(costs, found, **{name: needs}).verdict == Verdict.FAILED


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (np.ones((2, 3)), {"unmatched_row_cost": [1, 2, 3]}, r"unmatched_row_cost has shape \(3,\)"),
        (np.ones((2, 3)), {"unmatched_col_cost": np.nan}, "unmatched_col_cost holds nan"),
        (np.ones((2, 3)), {"unmatched_col_cost": -INF}, "holds -inf"),
        (np.ones((2, 3)), {"unmatched_col_cost": INF, "maximize": True}, "or -inf where"),
        (np.ones((2, 3)), {"unmatched_col_cost": "1"}, "dtype"),
        (np.ones((2, 3)), {"unmatched_col_cost": 1, "cost_limit": 2}, "cannot be combined"),
        ([np.eye(2), np.eye(3)], {"unmatched_row_cost": [[1, 2], [1, 2]]}, r"\[1\] has shape \(2,\)"),
        ([[1]], {"unmatched_row_cost": 2**63 - 1}, "summed exactly"),
        ([[0.5]], {"unmatched_row_cost": 2**60 + 1}, "summed exactly"),
        ([[2**60]], {"unmatched_row_cost": 0.5}, "scale down"),
        ([[1, np.nan]], {"unmatched_row_cost": 1}, "row 0, column 1"),
        ([[1, 2**63 - 1]], {"unmatched_row_cost": 1}, "row 0, column 1"),
        ([[10**18]], {"unmatched_row_cost": INF}, "overflows"),
        (np.full((9, 9), -(2**60)), {"unmatched_row_cost": 0}, "overflows"),
    ],
)
def test_bad_input(backend, costs, options, message):
    with pytest.raises(InputError, match=message):
        lap.solve(costs, backend=backend, **options)


def test_a_bad_problem_spoils_no_other(backend):
    costs = np.array([[[1.0]], [[np.nan]], [[INF]]])
    found = lap.solve(costs, unmatched_row_cost=INF, errors="status", backend=backend)
    assert to_host(found.status).tolist() == [Status.OK, Status.ERROR, Status.INFEASIBLE]
    assert to_host(found.verdict).tolist() == [Verdict.PROVED, Verdict.UNCHECKED, Verdict.PROVED]


@pytest.mark.parametrize(
    ("costs", "a", "b", "total"),
    [
        ([[4e10, 4e-8], [2e14, 0], [4, -20]], 0, INF, 4),
        ([[0, 0, INF], [0, 0, 0], [0, INF, 0]], [0.61366102, 0, 0], [4.9468e-10, 7.3537e-10, 3.8327e-11], 0),
        ([[0, 1e-3, 1e18], [2e-3, 0, 1e18], [1e18, 1e18, 0]], INF, 0.1, 0),
    ],
)
def test_small_optima_beside_large_costs(backend, costs, a, b, total):
    options = {"unmatched_row_cost": a, "unmatched_col_cost": b, "backend": backend}
    unrelated = lap.solve(np.random.default_rng(0).random(np.shape(costs)) * 1e7, **options)
    for start in (None, unrelated):
        found = lap.solve(costs, warm_start=start, **options)
        assert (found.total_cost, found.verdict) == (total, Verdict.PROVED)


def test_nothing_is_paid_without_unmatched_costs(backend):
    costs = to_backend([[1.0, 5], [4, 9]], backend)
    for paid, verdict in [(0.0, Verdict.PROVED), (-100.0, Verdict.FAILED), (np.nan, Verdict.FAILED)]:
        assert lap.verify(costs, replace(lap.solve(costs), unmatched_cost=paid)).verdict == verdict


def test_an_integer_among_floats_is_never_rounded():
    row, frame = [2**60 + 1, 2**60, INF], pd.DataFrame({"a": [2**60 + 1], "b": [0.5]})
    for costs in ([row], [[row]], frame, frame.convert_dtypes()):
        with pytest.raises(InputError, match=f"{2**60 + 1} would be rounded"):
            lap.solve(costs)
    with pytest.raises(InputError, match="would be rounded"):
        lap.solve([[1, 2, 3]], unmatched_col_cost=row)
    assert lap.solve([[2**60, 2**61, INF]]).objective == 2**60


def test_a_warm_start_from_larger_costs_rounds_nothing(backend):
    rng = np.random.default_rng(0)
    costs = to_backend(np.where(rng.random((9, 50, 78)) < 0.5, INF, rng.integers(0, 4, (9, 50, 78))), backend)
    options = {"unmatched_row_cost": 1e12, "unmatched_col_cost": rng.random(78)}
    for scale in (1e5, 1e6, 1e7):
        earlier = lap.solve(rng.random(costs.shape) * scale, backend=backend, **options)
        assert (lap.solve(costs, warm_start=earlier, **options).verdict == Verdict.PROVED).all()
