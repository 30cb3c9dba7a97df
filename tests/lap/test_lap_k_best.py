"""The k cheapest assignments, against enumeration and against a plain Murty's method on SciPy."""

import heapq
import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize

from verikernels import InputError, Status, Verdict, lap
from verikernels._runtime import watchdog
from verikernels._runtime.backends import to_backend, to_host
from verikernels.lap.k_best import launch
from verikernels.lap.k_best.cuda import solve as cuda_solver

INF = np.inf
BY_RANK = ("assignment", "objective", "unmatched_cost")
FIELDS = (*BY_RANK, "row_duals", "col_duals", "n_found", "status", "verdict", "duality_gap")


def ranked(costs, k, backend, **options):
    found = lap.solve(costs, k_best=k, backend=backend, **options)
    assert found.backend == backend
    arrays = {name: to_host(array) for name in FIELDS if (array := getattr(found, name)) is not None}
    return replace(found, **arrays, backend="cpu")


def verdict_on(costs, ranking, backend, **options):
    return to_host(lap.verify(to_backend(costs, backend), ranking, **options).verdict)


def assert_same(a, b, fields=FIELDS):
    for name in fields:
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), name)


def enumerated(costs, maximize=False, cost_limit=None, unmatched_row_cost=None, unmatched_col_cost=None):
    """Map every matching that is allowed to its exact loss."""
    (rows, cols), sign = costs.shape, -1 if maximize else 1
    may_miss = unmatched_row_cost is not None or unmatched_col_cost is not None
    row_miss, col_miss = (
        (sign * np.broadcast_to(0 if given is None else given, n)).tolist()
        for given, n in ((unmatched_row_cost, rows), (unmatched_col_cost, cols))
    )
    limit, signed = INF if cost_limit is None else sign * cost_limit, (sign * costs).tolist()
    options = [[-1, *(j for j in range(cols) if row[j] < limit)] for row in signed]
    losses = {}
    for assignment in itertools.product(*options):
        taken = [j for j in assignment if j >= 0]
        is_full = len(taken) == min(rows, cols)
        if len(set(taken)) == len(taken) and (is_full or may_miss or cost_limit is not None):
            terms = [row_miss[i] if j < 0 else signed[i][j] for i, j in enumerate(assignment)]
            terms += [col_miss[j] for j in range(cols) if j not in taken]
            if INF not in terms:
                reward = 0 if cost_limit is None else Fraction(min(limit, 1e300)) * len(taken)
                losses[assignment] = sum(map(Fraction, terms)) - reward
    return losses


def random_case(rng, longest=4):
    shape, kind = tuple(rng.integers(0, longest + 1, 2) + rng.integers(2)), rng.integers(6)

    def draw(size):
        if kind < 2:
            return rng.integers(-1, (2, 30)[kind], size).astype(rng.choice([np.int32, np.int64]))
        values = rng.integers(0, 4, size) / (1, 10)[kind - 2] if kind < 4 else rng.normal(size=size)
        values = np.where(rng.random(size) < rng.choice([0, 0.2, 0.5]), INF, values)
        return values.astype(np.float32 if kind == 5 else np.float64)

    costs, options, mode = draw(shape), {}, rng.integers(5)
    if mode == 0:
        options["cost_limit"] = (0, 1, 0.25, 20, 1e15, 1e300, INF)[rng.integers(7)]
    for name, n, modes in (
        ("unmatched_row_cost", shape[0], (1, 3)),
        ("unmatched_col_cost", shape[1], (2, 3)),
    ):
        if mode in modes:
            options[name] = draw(n if rng.integers(3) else ())
            if rng.integers(5) == 0:
                options[name] = np.where(rng.random(n) < 0.4, INF, options[name])
    if rng.integers(3) == 0:
        return -costs, {"maximize": True} | {name: -value for name, value in options.items()}
    return costs, options


def assert_enumerated(costs, k, backend, **options):
    found, losses = ranked(costs, k, backend, **options), enumerated(costs, **options)
    assert found.n_found == min(k, len(losses))
    assert found.status == (Status.OK if losses else Status.INFEASIBLE)
    # A limit gives the proof no allowance, so a last entry that costs almost nothing leaves it too little.
    is_tiny = "cost_limit" in options and 1e-10 * abs(found.objective[-1]) < found.duality_gap < 1e-12
    assert found.verdict == Verdict.PROVED or (is_tiny and found.verdict == Verdict.CHECKED)
    listed = [tuple(line) for line in found.assignment[: found.n_found].tolist()]
    assert len(set(listed)) == len(listed)
    # Totals of a few floats that differ only by their rounding may come in either order.
    allowed, sign = 0 if found.objective.dtype.kind == "i" else 1e-13, -1 if "maximize" in options else 1
    for rank, (assignment, expected) in enumerate(zip(listed, sorted(losses.values()), strict=False)):
        assert abs(losses[assignment] - expected) <= allowed
        matched = math.fsum(costs[i, j] for i, j in enumerate(assignment) if j >= 0)
        assert abs(found.objective[rank] - matched) <= allowed
        if "cost_limit" not in options:
            assert abs(sign * found.total_cost[rank] - float(expected)) <= allowed
    if "cost_limit" not in options:
        keys = [
            *zip((sign * found.total_cost).tolist(), (sign * found.objective).tolist(), listed, strict=False)
        ]
        assert keys == sorted(keys)
    assert (found.assignment[found.n_found :] == -1).all()
    assert (sign * found.objective[found.n_found :] >= np.iinfo(np.int64).max).all()
    return found


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_lists_match_enumeration(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(400):
        costs, options = random_case(rng)
        found = assert_enumerated(costs, int(rng.choice([1, 2, 3, 7, 33, 200])), backend, **options)
        assert verdict_on(costs, found, backend, **options) == found.verdict


def test_every_permutation_comes_once(backend):
    costs = np.random.default_rng(0).integers(0, 50, (7, 7))
    found = ranked(costs, 6000, backend)
    expected = sorted((costs[range(7), line].sum(), line) for line in itertools.permutations(range(7)))
    assert (found.n_found, found.verdict) == (5040, Verdict.PROVED)
    assert found.assignment[:5040].tolist() == [list(line) for _, line in expected]


def plain_murty(costs, k):
    """The totals of the k best, for a matrix that is not tall. Each subproblem is solved afresh."""
    waiting, totals, numbers = [], [], itertools.count()

    def offer(matrix):
        try:
            rows, cols = scipy.optimize.linear_sum_assignment(matrix)
        except ValueError:
            return
        heapq.heappush(waiting, (matrix[rows, cols].sum(), next(numbers), matrix, cols))

    offer(costs.astype(float))
    while waiting and len(totals) < k:
        total, _, matrix, cols = heapq.heappop(waiting)
        totals.append(total)
        for i, j in enumerate(cols):
            child, kept = matrix.copy(), matrix[i, j]
            child[i, j] = INF
            offer(child)
            matrix[i], matrix[i, j] = INF, kept
    return totals


@pytest.mark.parametrize(
    ("family", "rows", "cols"),
    [
        ("uniform", 31, 31),
        ("geometric", 32, 33),
        ("integer", 33, 32),
        ("machol_wien", 65, 65),
        ("low_rank", 9, 129),
    ],
)
def test_lists_match_plain_murty_at_warp_edges(backend, family, rows, cols):
    costs, k = lap.generate(family, rows, cols, backend="cpu"), 20
    miss = np.random.default_rng(0).uniform(1, 3, rows) * np.quantile(costs, 0.03) + 0.001
    widened = np.hstack([costs, np.where(np.eye(rows), miss, INF)])
    for options, same in (({}, costs.T if rows > cols else costs), ({"unmatched_row_cost": miss}, widened)):
        found = ranked(costs, k, backend, **options)
        assert found.verdict == Verdict.PROVED
        np.testing.assert_allclose(found.total_cost, plain_murty(same, k), rtol=1e-13)


@pytest.mark.parametrize("family", ["uniform", "integer", "geometric", "machol_wien"])
def test_long_lists_of_large_problems_are_proved(backend, family):
    for shape, options in (
        ((257, 257), {}),
        ((130, 70), {"maximize": True}),
        ((90, 100), {"cost_limit": INF}),
    ):
        costs = lap.generate(family, *shape, backend="cpu")
        found = ranked(costs, 300, backend, **options)
        assert (found.n_found, found.verdict) == (300, Verdict.PROVED)
        best = scipy.optimize.linear_sum_assignment(costs, "maximize" in options)
        assert found.objective[0] == pytest.approx(costs[best].sum(), rel=1e-13)
        assert_same(found, ranked(costs, 300, "cpu", **options), FIELDS[:-1])


@pytest.mark.slow
def test_the_longest_sides_and_a_long_list(backend):
    rng = np.random.default_rng(0)
    line = rng.random((1, 4096))
    found = ranked(line, 600, backend)
    assert (found.verdict, found.objective.tolist()) == (Verdict.PROVED, sorted(line[0])[:600])
    for shape, k in (((4096, 5), 100), ((1100, 1100), 50), ((9, 9), 30_000)):
        found = ranked(rng.random(shape), k, backend)
        assert (found.n_found, found.verdict) == (k, Verdict.PROVED)


def test_far_costs_that_are_not_paid_round_nothing(backend):
    rng = np.random.default_rng(0)
    costs = rng.random((5, 5))
    plain = ranked(costs, 40, backend)
    for options in ({"unmatched_row_cost": 1e18, "unmatched_col_cost": 1e300}, {"cost_limit": 1e300}):
        found = ranked(costs, 40, backend, **options)
        assert_same(found, plain, ("assignment", "objective", "verdict"))
    costs[range(5), range(5)] = 1e18
    for options in ({}, {"cost_limit": INF}):
        assert_enumerated(costs, 44, backend, **options)


def test_a_list_that_rounding_hides_is_only_checked(backend):
    """Under this limit a row must stay unmatched, and the gate makes that cost more than float64 resolves."""
    costs = np.array(
        [[0.1, 0.2, INF, INF], [0.3, 0.1, INF, INF], [0.2, 0.4, INF, INF], [1e15, INF, INF, INF]]
    )
    found = ranked(costs, 3, backend, cost_limit=INF)
    assert found.verdict == Verdict.CHECKED
    assert found.duality_gap > 1e-3


def test_a_huge_first_entry_does_not_loosen_the_proof(backend):
    for line, options in (
        ([-1e18, 1.0, 3, 2], {}),
        ([1e18, -1.0, -3, -2], {"maximize": True}),
        ([-1e12, 0.50001, 0.50003, 0.50002], {}),
    ):
        without_the_third = lap.Ranking([[0], [1], [2]], None, None, None, None)
        assert verdict_on(np.array([line]), without_the_third, backend, **options) != Verdict.PROVED
        whole = ranked(np.array([line]), 5, backend, **options)
        assert (whole.assignment[:, 0].tolist(), whole.verdict) == ([0, 1, 3, 2, -1], Verdict.PROVED)


def test_entries_after_a_huge_gain_are_right(backend):
    found = ranked(np.array([[1e18, 1.0, 3, 2]]), 3, backend, maximize=True)
    assert (found.total_cost.tolist(), found.verdict) == ([1e18, 3, 2], Verdict.CHECKED)
    rng = np.random.default_rng(0)
    for turn in range(12):
        costs, miss = rng.random((3, 4)), rng.random(3)
        (miss if turn % 3 == 2 else costs[turn % 2])[rng.integers(3)] = -1e18
        options = {"unmatched_row_cost": miss} if turn % 3 else {}
        losses = enumerated(costs, **options)
        expected = sorted(losses, key=losses.get)
        n_huge = sum(loss < -1e17 for loss in losses.values())
        found = ranked(costs, n_huge + 5, backend, **options)
        assert [*map(tuple, found.assignment[n_huge:].tolist())] == expected[n_huge : n_huge + 5]
        assert found.verdict == Verdict.CHECKED


def test_an_exact_order_holds_where_totals_round_alike(backend):
    costs, options = (
        np.array([[1.0, 2.0, INF]]),
        {"unmatched_col_cost": [3, 5, 1e18], "unmatched_row_cost": INF},
    )
    assert (
        verdict_on(costs, lap.Ranking([[1], [0]], None, None, None, None), backend, **options)
        == Verdict.PROVED
    )


def mixed_batch(rng):
    shapes = [(0, 0), (0, 3), (3, 0), (1, 1), (33, 34), (70, 2), *rng.integers(1, 12, (14, 2))]
    return [np.where(rng.random(shape) < 0.3, INF, rng.integers(0, 5, shape) / 10) for shape in shapes]


@pytest.mark.parametrize(
    "options", [{}, {"cost_limit": INF}, {"unmatched_row_cost": 0.2, "unmatched_col_cost": 0.1}]
)
def test_a_list_does_not_depend_on_its_batch_or_back_end(backend, options):
    matrices = mixed_batch(np.random.default_rng(0))
    sizes, padded = [matrix.shape for matrix in matrices], np.full((len(matrices), 70, 34), np.nan)
    for target, matrix in zip(padded, matrices, strict=True):
        target[: len(matrix), : matrix.shape[1]] = matrix
    together = ranked(matrices, 9, backend, **options)
    assert (together.verdict == Verdict.PROVED).all()
    assert_same(together, ranked(padded, 9, backend, sizes=sizes, **options))
    assert_same(together, ranked(matrices, 9, "cpu", **options), FIELDS[:-1])
    on_backend = [to_backend(matrix, backend) for matrix in matrices]
    assert (to_host(lap.verify(on_backend, together, **options).verdict) == Verdict.PROVED).all()
    for at, matrix in enumerate(matrices):
        alone, (rows, cols) = ranked(matrix, 9, backend, **options), matrix.shape
        assert (together.assignment[at, :, :rows] == alone.assignment).all()
        assert (together.assignment[at, :, rows:] == -1).all()
        assert (together.col_duals[at, :cols] == alone.col_duals).all()
        for name in ("total_cost", "n_found", "status", "duality_gap"):
            assert np.array_equal(getattr(together, name)[at], getattr(alone, name))


@pytest.mark.gpu
def test_a_list_does_not_depend_on_its_launches(monkeypatch):
    costs, options = lap.generate("integer", 70, 75, replicate=np.arange(3), backend="cpu"), {"cost_limit": 3}
    expected = ranked(costs, 150, "cuda", **options)
    with watchdog.forced_watchdog(0) as times:
        assert_same(ranked(costs, 150, "cuda", **options), expected)
    assert len(times.by_name["search"]) >= 150
    monkeypatch.setattr(launch, "WORKSPACE_BYTES", 1)
    for sizes, shared_bytes in (((32, 32), 0), ((512, 512), 9000)):
        monkeypatch.setattr(cuda_solver, "SHARED_BYTES", shared_bytes)
        monkeypatch.setattr(cuda_solver, "block_sizes", lambda *_, sizes=sizes: sizes)
        assert_same(ranked(costs, 150, "cuda", **options), expected)


@pytest.mark.gpu
def test_a_proof_that_is_too_long_for_a_watchdog_is_refused(monkeypatch):
    costs = lap.generate("machol_wien", 200, backend="cuda")
    monkeypatch.setattr(watchdog, "longest_block_ns", lambda: 0)
    found = lap.solve(costs, k_best=3)
    with watchdog.forced_watchdog(), pytest.raises(InputError, match=r"watchdog.*split the problem"):
        lap.verify(costs, found)


def test_pairs_and_leftovers_are_listed_by_rank(backend):
    def plain(parts):
        return [plain(part) if isinstance(part, list) else part.tolist() for part in parts]

    found = lap.solve([[1, 5]], k_best=5, unmatched_row_cost=3, backend=backend)
    assert found.total_cost[:3].tolist() == [1, 3, 5]
    assert plain(found.matches) == [[[0, 0]], [], [[0, 1]]]
    assert (plain(found.unmatched_rows), plain(found.unmatched_cols)) == ([[], [0], []], [[1], [0, 1], [0]])
    found = lap.solve([[[1.0], [2.0]], [[INF]], [[2.0, 1.0]]], k_best=3, backend=backend)
    assert plain(found.matches) == [[[[0, 0]], [[1, 0]]], [], [[[0, 1]], [[0, 0]]]]
    assert plain(found.unmatched_rows) == [[[1], [0]], [], [[], []]]
    assert plain(found.unmatched_cols) == [[[], []], [], [[0], [1]]]
    assert lap.solve(np.empty((0, 3, 4)), k_best=2, backend=backend).assignment.shape == (0, 2, 3)


@pytest.mark.parametrize("k", [0, -1, 2.0, True, "3", [2], np.array([2, 3]), 2**20 + 1])
def test_a_bad_k_is_refused(k):
    with pytest.raises(InputError, match=r"k_best.*from 1 to 1,048,576"):
        lap.solve(np.eye(2), k_best=k)


def test_input_past_a_limit_is_refused(backend):
    with pytest.raises(InputError, match="the limit is 4,096"):
        lap.solve(np.zeros((1, 4097)), k_best=2, backend=backend)
    with pytest.raises(InputError, match="lower k_best"):
        lap.solve(np.broadcast_to(0.0, (10**4, 1000, 1)), k_best=2**20, backend=backend)
    assert_enumerated(np.array([[2**46, 1 - 2**46], [-(2**46), 2**46 - 1]]), 3, backend)
    too_large = np.array([[2**46 + 1, 0], [0, 0]])
    with pytest.raises(InputError, match="within ±70,368,744,177,664 to be summed exactly"):
        lap.solve(too_large, k_best=2, backend=backend)
    assert_enumerated(too_large, 9, backend, cost_limit=5)
    with pytest.raises(InputError, match="needs costs far below"):
        lap.solve([[1e300, -1e300]], k_best=2, cost_limit=INF, backend=backend)


def test_one_bad_problem_loses_no_other(backend):
    costs = np.array([np.eye(2), [[0, np.nan], [0, 0]], [[0, 0], [-INF, 0]]])
    with pytest.raises(InputError, match="problem 1: the cost at row 0, column 1"):
        lap.solve(costs, k_best=2, backend=backend)
    found = ranked(costs, 2, backend, errors="status")
    assert found.status.tolist() == [Status.OK, Status.ERROR, Status.ERROR]
    assert found.verdict.tolist() == [Verdict.PROVED, Verdict.UNCHECKED, Verdict.UNCHECKED]
    assert found.n_found.tolist() == [2, 0, 0]
    assert ranked(costs[0], 2, backend, certify=False).verdict == Verdict.UNCHECKED


def with_ranks(ranking, ranks, **changes):
    ranks = list(ranks)
    arrays = {name: array[ranks] for name in BY_RANK if (array := getattr(ranking, name)) is not None}
    return replace(ranking, **arrays | {"n_found": len(ranks)} | changes)


def test_any_choice_of_entries_is_proved_only_if_it_is_the_cheapest(backend):
    rng, seen = np.random.default_rng(1), set()
    for _ in range(300):
        costs, options = random_case(rng, 3)
        losses, found = enumerated(costs, **options), ranked(costs, 250, backend, **options)
        if found.n_found < 2:
            continue
        loss = [losses[tuple(line)] for line in found.assignment[: found.n_found].tolist()]
        for _ in range(3):
            ranks = list(range(rng.integers(2, found.n_found + 1)))
            del ranks[rng.integers(len(ranks))]
            is_cheapest = loss[ranks[-1]] - loss[len(ranks) - 1] < 1e-13 and all(
                loss[rank] - loss[at] < 1e-13 for at, rank in enumerate(ranks)
            )
            expected = Verdict.PROVED if is_cheapest else Verdict.FAILED
            assert verdict_on(costs, with_ranks(found, ranks), backend, **options) == expected
            seen.add(expected)
        if found.n_found < 250:
            # This list says that there are no more, and one is missing.
            ranks = [*np.delete(np.arange(250), rng.integers(found.n_found))]
            short = with_ranks(found, ranks, n_found=found.n_found - 1)
            assert verdict_on(costs, short, backend, **options) == Verdict.FAILED
    assert len(seen) == 2


@pytest.mark.parametrize("options", [{}, {"unmatched_row_cost": 0.05, "unmatched_col_cost": 0.03}])
@pytest.mark.parametrize(("family", "rows", "cols"), [("uniform", 40, 40), ("geometric", 70, 45)])
def test_a_damaged_list_fails(backend, family, rows, cols, options):
    costs, k = lap.generate(family, rows, cols, backend="cpu"), 40
    good, ranks = ranked(costs, k, backend, **options), list(range(k))

    def changed(name, index, value):
        array = getattr(good, name).copy()
        array[index] = value
        return replace(good, **{name: array})

    damaged = [replace(good, n_found=count) for count in (-1, 0, k - 1, k + 1, k + 0.5)]
    for at in range(k - 1):
        damaged += [
            with_ranks(good, ranks[:at] + ranks[at + 1 :]),
            with_ranks(good, ranks[: at + 1] + ranks[at:]),
            with_ranks(good, [*ranks[:at], at + 1, at, *ranks[at + 2 :]]),
            changed("objective", at, good.objective[at] * (1 + 1e-11)),
        ]
    row, other = np.flatnonzero(good.assignment[7] >= 0)[:2]
    damaged += [
        changed("assignment", (7, row), j) for j in (-2, -1, cols, 2**31 - 1, good.assignment[7, other])
    ]
    damaged += [
        changed(name, 3, value) for name in ("row_duals", "col_duals") for value in (1.0, np.nan, -INF)
    ]
    damaged += [changed("objective", k - 1, np.nan), replace(good, status=np.int8(Status.LIMIT))]
    damaged += [replace(good, status=np.int8(Status.INFEASIBLE), n_found=count) for count in (0, k)]
    if options:
        damaged.append(changed("unmatched_cost", 5, good.unmatched_cost[5] + 1e-9))
    for at, ranking in enumerate(damaged):
        assert verdict_on(costs, ranking, backend, **options) == Verdict.FAILED, at
    assert verdict_on(costs, with_ranks(good, ranks[:-1]), backend, **options) == Verdict.PROVED


def test_an_empty_list_needs_a_set_with_too_few_partners(backend):
    costs = np.array([[[1, INF, INF], [2, INF, INF], [3, 4, 5]]])
    empty = ranked(costs, 2, backend)
    assert (empty.row_duals.tolist(), empty.col_duals.tolist()) == ([[1, 1, 0]], [[-1, 0, 0]])
    assert verdict_on(costs, empty, backend) == Verdict.PROVED
    assert verdict_on(costs, empty, backend, unmatched_row_cost=[INF, 9, INF]) == Verdict.FAILED
    assert verdict_on(costs, empty, backend, sizes=[(1, 3)]) == Verdict.FAILED
    assert verdict_on(np.where(np.eye(3), 1, costs), empty, backend) == Verdict.FAILED
    for u, v in (
        ([1, 0, 0], [-1, 0, 0]),
        ([2, 0, 0], [-1, 0, 0]),
        ([1, 0, 0], [-0.5, 0, 0]),
        ([0] * 3, [0] * 3),
    ):
        assert verdict_on(costs, replace(empty, row_duals=[u], col_duals=[v]), backend) == Verdict.FAILED


def test_another_solvers_list_needs_only_its_assignments(backend):
    costs = np.array([[1, 2, 9], [2, 3, 9]])
    for lines, expected in (
        ([[1, 0], [0, 1], [0, 2]], Verdict.PROVED),
        ([[0, 1], [1, 0], [1, 2]], Verdict.FAILED),
    ):
        assert verdict_on(costs, lap.Ranking(lines, None, None, None, None), backend) == expected
    with pytest.raises(InputError, match=r"solution.assignment is int64 of shape \(1, 3\)"):
        lap.verify(costs, lap.Ranking([[0, 1, 2]], None, None, None, None))
    with pytest.raises(InputError, match=r"give \(rank, row\)"):
        lap.verify(costs, lap.Ranking([0, 1], None, None, None, None))
