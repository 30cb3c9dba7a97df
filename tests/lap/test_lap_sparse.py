"""Sparse problems, against enumeration and the references. Every answer must be proved."""

import itertools
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize
from scipy.sparse.csgraph import maximum_bipartite_matching

from benchmarks.lap_sparse import nearest_pairs, random_pairs
from verikernels import InputError, Status, Verdict, lap
from verikernels._runtime.backends import to_host
from verikernels._runtime.watchdog import forced_watchdog
from verikernels.lap.sparse import in_studies
from verikernels.lap.verify import reference

INF = np.inf


def pairs_of(costs, allowed):
    rows, cols = np.nonzero(allowed)
    order = np.random.default_rng(0).permutation(len(rows))
    return lap.Pairs(rows[order], cols[order], costs[rows, cols][order], costs.shape)


def proved(pairs, backend, **options):
    solution = lap.solve(pairs, backend=backend, **options)
    assert (to_host(solution.verdict) == Verdict.PROVED).all(), to_host(solution.duality_gap)
    return solution


def negated(pairs):
    return replace(pairs, costs=-pairs.costs)


def exact_total(costs, allowed, leave, assignment):
    terms = [
        leave[0][i] if j < 0 else costs[i, j].item() if allowed[i, j] else INF
        for i, j in enumerate(assignment)
    ]
    terms += [leave[1][j] for j in range(costs.shape[1]) if j not in assignment]
    return INF if INF in terms else sum(map(Fraction, terms))


def enumerated(costs, allowed, leave):
    choices = itertools.product(*([-1, *np.flatnonzero(row)] for row in allowed))
    matchings = (one for one in choices if len({*one} - {-1}) == len(one) - one.count(-1))
    return min(exact_total(costs, allowed, leave, one) for one in matchings)


@pytest.mark.parametrize("seed", range(4))
def test_small_problems_against_every_matching(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(80):
        (n, m), sign = rng.integers(0, 6, 2), int(rng.choice([1, -1]))
        unit = int(rng.choice([1, 2**50])) if seed % 2 else 10.0 ** rng.integers(-9, 9)
        costs = rng.integers(-3, 6, (n, m)) * unit + rng.integers(0, 2, (n, m)) * (
            1 if seed % 2 else unit / 8
        )
        allowed, kind = rng.random((n, m)) < rng.choice([0.3, 0.6, 0.9]), rng.integers(4)
        options, leave = {}, ([INF if n <= m else 0] * n, [INF if m <= n else 0] * m)
        if kind == 1:
            limit = [0, 2 * unit, 10**17 if seed % 2 else 1e15 * unit, 1e300, INF][rng.integers(5)]
            options, leave = {"cost_limit": sign * limit}, ([10**400 if limit == INF else limit] * n, [0] * m)
        elif kind == 2:
            leave = [
                np.where(rng.random(k) < 0.3, INF, rng.integers(-1, 5, k) * unit).tolist() for k in (n, m)
            ]
        elif kind == 3:
            leave = [[int(rng.choice([1, 3] if seed % 2 else [1, 10**14])) * unit] * k for k in (n, m)]
        if kind > 1:
            options = {
                "unmatched_row_cost": sign * np.array(leave[0]),
                "unmatched_col_cost": sign * np.array(leave[1]),
            }
        solution = proved(pairs_of(sign * costs, allowed), backend, maximize=sign < 0, **options)
        best = enumerated(costs, allowed, leave)
        assert int(solution.status) == (Status.INFEASIBLE if best == INF else Status.OK)
        if best < INF:
            found = exact_total(costs, allowed, leave, solution.assignment.tolist())
            # Multiples of a float unit are rounded, which may split a tie.
            assert found - best <= (0 if seed % 2 else 1e-13 * unit)
            if kind != 1:
                assert sign * solution.total_cost.item() == pytest.approx(
                    float(best), rel=1e-14, abs=1e-13 * unit * (1 - seed % 2)
                )


def structured_costs(rng, kind, n, m):
    x, y = rng.random((n, 1)), rng.random(m)
    return {
        "uniform": lambda: rng.random((n, m)),
        "few_integers": lambda: rng.integers(0, 4, (n, m)),
        "integers": lambda: rng.integers(-(10**9), 10**9, (n, m)),
        "equal": lambda: np.zeros((n, m)),
        "product": lambda: np.outer(np.arange(n), np.arange(m)),
        "line": lambda: abs(x - y),
        "row_and_column_sums": lambda: 1e3 * (x + y) + rng.random((n, m)),
        "offset": lambda: 1e9 + rng.random((n, m)),
        "integer_offset": lambda: 10**15 + rng.integers(0, 99, (n, m)),
        "gates": lambda: np.where(rng.random((n, m)) < rng.choice([0.2, 0.8]), 1e12, rng.random((n, m))),
        "tiny_diagonal": lambda: rng.random((n, m)) * np.where(np.eye(n, m), 1e-14, 1),
        "many_scales": lambda: 10 ** rng.uniform(-12, 12, (n, m)),
        "huge": lambda: 1e290 * rng.normal(size=(n, m)),
        "minute": lambda: 1e-290 * rng.normal(size=(n, m)),
    }[kind]()


KINDS = ["uniform", "few_integers", "integers", "equal", "product", "line", "row_and_column_sums", "offset"]
KINDS += ["integer_offset", "gates", "tiny_diagonal", "many_scales", "huge", "minute"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_auction_against_scipys_dense_solver(backend, kind):
    for seed in range(12):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        n = rng.integers(33, 140)
        m = [n, n, n + 1, 2 * n, n - n // 8][rng.integers(5)]
        costs, sign = structured_costs(rng, kind, n, m), int(rng.choice([1, -1]))
        allowed = (rng.random((n, m)) < rng.choice([2 / n, 6 / n, 0.5, 1])) | (np.eye(n, m) > (seed % 4 == 0))
        limit = [None, None, INF, np.quantile(costs, 0.3, method="lower").item()][rng.integers(4)]
        options = {"maximize": sign < 0, "cost_limit": None if limit is None else sign * limit}
        pairs = pairs_of(sign * costs, allowed)
        solution = proved(pairs, backend, **options)
        matrix = sign * np.where(allowed, costs, INF)
        theirs = reference.reference_assignment(matrix, **options)
        objective = INF if int(solution.status) == Status.INFEASIBLE else solution.objective.item()
        lookup = in_studies.lookup(pairs, **options)
        assert reference.compare(lookup, theirs, to_host(solution.assignment), objective, **options) == ""
        if backend == "cpu":
            assert in_studies.replay(pairs, solution.assignment, objective, **options) == ""
            second = in_studies.reference_assignment(pairs, **options)
            assert (second is None) == (theirs is None)
            if second is not None and kind not in ("gates", "many_scales", "offset", "tiny_diagonal"):
                total = sum(lookup[np.flatnonzero(second >= 0), second[second >= 0]].tolist())
                assert reference.compare(lookup, theirs, second, total, **options) == ""


@pytest.mark.parametrize("seed", range(8))
def test_unmatched_costs_against_a_padded_matrix(backend, seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(40, 120, 2)
    costs, allowed = rng.integers(0, 1000, (n, m)) / (1 + seed % 2 * 7), rng.random((n, m)) < 0.12
    a, b = (np.where(rng.random(k) < 0.2, INF, rng.integers(-20, 100, k)) for k in (n, m))
    padded = np.full((n + m, n + m), INF)
    padded[:n, :m], padded[n:, m:] = np.where(allowed, costs, INF), 0
    padded[np.arange(n), m + np.arange(n)], padded[n + np.arange(m), np.arange(m)] = a, b
    pairs = pairs_of(costs if seed % 2 else costs.astype(int), allowed)
    solution = proved(pairs, backend, unmatched_row_cost=a, unmatched_col_cost=b)
    assert solution.total_cost.item() == padded[scipy.optimize.linear_sum_assignment(padded)].sum()
    assert len(solution.matches) == n - len(solution.unmatched_rows) == m - len(solution.unmatched_cols)


@pytest.mark.parametrize("make", [random_pairs, nearest_pairs])
def test_thousands_of_rows_are_deterministic_and_match_the_reference(backend, make):
    pairs = make(2500, seed=1)
    first, second = (proved(pairs, backend) for _ in range(2))
    for name in ("assignment", "row_duals", "col_duals", "n_steps"):
        assert (getattr(first, name) == getattr(second, name)).all()
    theirs = in_studies.reference_assignment(pairs, False, None)
    assert first.objective.item() == pairs.costs[theirs[pairs.rows] == pairs.cols].sum()
    assert first.objective.item() == (first.row_duals.sum() + first.col_duals.sum()).item()


@pytest.mark.gpu
def test_pausing_for_a_watchdog_changes_nothing():
    pairs = nearest_pairs(600, seed=2)
    plain = proved(pairs, "cuda")
    with forced_watchdog(1e-5) as launches:
        paused = proved(pairs, "cuda")
    assert (plain.col_duals == paused.col_duals).all() and (plain.assignment == paused.assignment).all()
    assert len(launches.by_name["bid"]) > 5 * len(launches.by_name["release"])


def test_infeasibility_is_proved_after_one_phase(backend):
    pairs = random_pairs(3000, seed=0)
    # Three rows share two columns.
    kept = pairs.rows > 2
    listed = zip(
        (pairs.rows, pairs.cols, pairs.costs), ([0, 0, 1, 1, 2, 2], [5, 6] * 3, range(6)), strict=True
    )
    pairs = lap.Pairs(*(np.append(old[kept], new) for old, new in listed))
    solution = proved(pairs, backend)
    assert int(solution.status) == Status.INFEASIBLE and int(solution.n_steps) < 15 * 3000
    assert np.flatnonzero(to_host(solution.row_duals)).tolist() == [0, 1, 2]
    assert np.flatnonzero(to_host(solution.col_duals)).tolist() == [5, 6]
    most = (
        maximum_bipartite_matching(scipy.sparse.csr_array((pairs.costs + 1, (pairs.rows, pairs.cols)))) >= 0
    ).sum()
    assert len(proved(pairs, backend, cost_limit=INF).matches) == most == 2999


def test_a_chain_whose_duals_grow_with_its_length(backend):
    n = 300
    rows, cols = np.r_[0:n, 1:n], np.r_[0:n, 0 : n - 1]
    for unit in (1, 0.1, 10**15):
        pairs = lap.Pairs(rows, cols, np.r_[[unit] * n, [0] * (n - 1)])
        assert proved(pairs, backend).assignment.tolist() == [*range(n)]
        assert proved(pairs, backend, cost_limit=INF).assignment.tolist() == [*range(n)]
        assert proved(pairs, backend, cost_limit=(n - 1) * unit).objective == 0
    with pytest.raises(InputError, match="overflows"):
        lap.solve(replace(pairs, costs=pairs.costs * 1000), backend=backend)


def test_two_gates_that_cost_more_than_a_far_limit_do_not_round_the_rest(backend):
    small = random_pairs(200, seed=3)
    parts = zip(
        (small.rows, small.cols, small.costs * 1e-9),
        ([200, 200, 201], [200, 201, 200], [0, 1e12, 1e12]),
        strict=True,
    )
    solution = proved(lap.Pairs(*(np.append(*part) for part in parts)), backend, cost_limit=1.5e12)
    assert solution.objective.item() == pytest.approx(
        1e-9 * proved(small, backend).objective.item(), rel=1e-13
    )


@pytest.mark.parametrize("options", [{}, {"cost_limit": 10**5}, {"maximize": True}])
def test_a_warm_start_gives_the_same_optimum_with_less_work(backend, options):
    pairs = random_pairs(2000, seed=4)
    earlier = proved(pairs, backend, **options)
    assert proved(pairs, backend, warm_start=earlier, **options).n_steps < earlier.n_steps / 10
    changed = replace(pairs, costs=np.where(pairs.rows % 50 == 0, 10**6 - pairs.costs, pairs.costs))
    junk = replace(earlier, assignment=earlier.assignment * 0, col_duals=earlier.col_duals * 2**40)
    for start in (earlier, junk, replace(junk, assignment=earlier.assignment)):
        assert (
            proved(changed, backend, warm_start=start, **options).objective
            == proved(changed, backend, **options).objective
        )


def test_memory_is_in_proportion_to_the_pairs():
    pairs = random_pairs(50_000, seed=0, each=3)
    proved(random_pairs(100, seed=0), "cpu")
    tracemalloc.start()
    try:
        proved(pairs, "cpu")
        assert tracemalloc.get_traced_memory()[1] < 150 * len(pairs.costs)
    finally:
        tracemalloc.stop()
