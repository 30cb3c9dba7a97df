"""The forms of sparse costs, bad input, the stand-in for SciPy, and damaged answers."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import csgraph

from benchmarks.lap_sparse import random_pairs
from verikernels import InputError, Status, Verdict, lap
from verikernels._runtime.backends import to_backend, to_host

INF = np.inf
MATRIX = np.array([[4, 1, 0, 0], [2, 0, 5, 0], [0, 2, 0, 9]])


def placed(pairs, backend):
    return lap.Pairs(*(to_backend(x, backend) for x in (pairs.rows, pairs.cols, pairs.costs)), pairs.shape)


def listed(matrix):
    return lap.Pairs(*np.nonzero(matrix), matrix[matrix != 0], matrix.shape)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_format_of_scipy(backend, form, kind):
    for dtype in (np.uint8, np.int64, np.float32):
        matrix = getattr(scipy.sparse, f"{form}_{kind}")(MATRIX.astype(dtype))
        solution = lap.solve(matrix, backend=backend)
        assert (solution.assignment.tolist(), solution.objective.item()) == ([0, 2, 1], 11)
        assert solution.backend == backend and solution.objective.dtype.kind == np.dtype(dtype).kind.replace(
            "u", "i"
        )
        assert lap.verify(matrix, solution).verdict == Verdict.PROVED
        assert lap.solve(matrix.T, maximize=True, backend=backend).assignment.tolist() == [0, -1, 1, 2]
        assert (matrix.toarray() == MATRIX).all()


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_every_format_of_cupy(form):
    sparse, host = (
        importlib.import_module("cupyx.scipy.sparse"),
        scipy.sparse.coo_matrix(MATRIX.astype(float)),
    )
    if form == "dia":
        matrix = sparse.dia_matrix(
            (to_backend(host.todia().data, "cuda"), host.todia().offsets), shape=host.shape
        )
    else:
        matrix = getattr(sparse, f"{form}_matrix")(host)
    solution = lap.solve(matrix)
    assert (solution.backend, solution.assignment.tolist(), solution.objective.item()) == (
        "cuda",
        [0, 2, 1],
        11,
    )
    assert lap.verify(matrix, solution).verdict == Verdict.PROVED
    assert lap.min_weight_full_bipartite_matching(matrix)[1].get().tolist() == [0, 2, 1]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dok", "lil"])
def test_a_stored_zero_is_a_pair_and_inf_is_none(form):
    matrix = scipy.sparse.coo_array(([0, 3, 3, 0, INF], ([0, 0, 1, 1, 1], [0, 1, 0, 1, 2])))
    matrix = matrix.tobsr((1, 1)) if form == "bsr" else matrix.asformat(form)
    solution = lap.solve(matrix)
    assert (solution.assignment.tolist(), solution.objective) == ([0, 1], 0)


def test_batches(backend):
    tall, none = scipy.sparse.csr_array(MATRIX.T), lap.Pairs([], [], [], (1, 2))
    costs = [listed(MATRIX), tall, none, lap.Pairs([0], [0], [np.nan])]
    solution = lap.solve(costs, errors="status", backend=backend)
    assert solution.status.tolist() == [Status.OK, Status.OK, Status.INFEASIBLE, Status.ERROR]
    assert solution.assignment.tolist()[:2] == [[0, 2, 1, -1], [0, 2, 1, -1]]
    assert [part.tolist() for part in solution.unmatched_rows] == [[], [3], [0], [0]]
    verdicts = [Verdict.PROVED] * 3 + [Verdict.UNCHECKED]
    assert solution.verdict.tolist() == lap.verify(costs, solution).verdict.tolist() == verdicts
    own = lap.solve(costs[:3], unmatched_row_cost=[[9, 9, 1], 3, [7]], backend=backend)
    assert own.total_cost.tolist() == [4, 9, 7]
    stacked = scipy.sparse.coo_array(np.stack([MATRIX, 2 * MATRIX]))
    assert lap.solve(stacked, backend=backend).objective.tolist() == [11, 22]


def test_a_pair_that_is_listed_again_with_its_cost_counts_once(backend):
    solution = lap.solve(lap.Pairs([1, 0, 1], [0, 1, 0], [2, 3, 2]), backend=backend)
    assert (solution.objective.item(), int(solution.verdict)) == (5, Verdict.PROVED)


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        (lap.Pairs([1, 0, 1], [0, 1, 0], [2, 3, 4]), {}, r"row 1, column 0 \(from 0\) twice, at 2 and 4"),
        (scipy.sparse.coo_array(([2, 2], ([0, 0], [0, 0]))), {}, "twice.*sum_duplicates"),
        (scipy.sparse.csr_array(([2, 1, 2], [1, 0, 1], [0, 3])), {}, "twice.*sum_duplicates"),
        (scipy.sparse.bsr_array(MATRIX[:2], blocksize=(2, 2)), {}, "zeros could be pairs"),
        (scipy.sparse.csr_array(MATRIX * 1j), {}, "complex128"),
        (scipy.sparse.coo_array(np.ones(3)), {}, r"shape \(3,\)"),
        (lap.Pairs([0, 1], [0], [1, 2]), {}, "2 rows, 1 cols and 2 costs"),
        (lap.Pairs([0.5], [0], [1]), {}, "rows has dtype float64"),
        (lap.Pairs([0], [-1], [1]), {}, "cols holds -1"),
        (lap.Pairs([0], [2], [1], (2, 2)), {}, "cols holds 2; count from 0"),
        (lap.Pairs([0], [0], [1], (2.5, 2)), {}, "shape = "),
        (lap.Pairs([0], [0], [[1]]), {}, "one number for each pair"),
        (lap.Pairs([10**12], [0], [1]), {}, "must be under 16,777,216"),
        (lap.Pairs([0, 1], [1, 0], [1, np.nan]), {}, "row 1, column 0 .* is nan"),
        (lap.Pairs([0], [0], [INF]), {"maximize": True}, "is inf"),
        (lap.Pairs([0], [0], [2**62]), {}, "within ±1.4e"),
        (lap.Pairs(range(9), range(9), [14 * 10**17] * 9), {}, "overflows"),
        ([listed(MATRIX), MATRIX], {}, r"costs\[1\] is not sparse"),
        (listed(MATRIX), {"sizes": [[1, 1]]}, "sizes is for"),
        (listed(MATRIX), {"cost_limit": 1, "unmatched_row_cost": 1}, "cannot be combined"),
        (listed(MATRIX), {"unmatched_col_cost": [1, 2]}, r"shape \(2,\)"),
    ],
)
def test_bad_input(costs, options, message):
    with pytest.raises(InputError, match=message):
        lap.solve(costs, **options)


@pytest.mark.parametrize("seed", range(6))
def test_the_stand_in_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    for shape in rng.integers(1, 45, (8, 2)):
        matrix = scipy.sparse.random_array(shape, density=0.2, rng=rng, format="csr")
        matrix.data = np.ceil(matrix.data * 2**20) * [1, -1, 2.0**1000][seed % 3]
        try:
            theirs = csgraph.min_weight_full_bipartite_matching(
                matrix / 2.0 ** (1000 * (seed % 3 == 2)), seed > 2
            )
        except ValueError:
            with pytest.raises(ValueError, match="no full matching exists"):
                lap.min_weight_full_bipartite_matching(matrix, seed > 2)
        else:
            np.testing.assert_array_equal(lap.min_weight_full_bipartite_matching(matrix, seed > 2), theirs)


def test_the_stand_in_treats_zeros_and_repeats_as_scipy_does():
    matrix = scipy.sparse.coo_array(([0, 1, 1, 5, 3, 3], ([0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 2, 0])))
    with pytest.warns(UserWarning, match="explicit zero"):
        assert lap.min_weight_full_bipartite_matching(matrix).col_ind.tolist() == [1, 2]
    assert matrix.nnz == 6
    with pytest.raises(TypeError, match="must be sparse"):
        lap.min_weight_full_bipartite_matching(MATRIX)


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


def damaged(pairs, solution, nudge):
    assignment, u, v = (to_host(x) for x in (solution.assignment, solution.row_duals, solution.col_duals))
    i, k = np.flatnonzero(assignment >= 0)[:2]
    j, cost = assignment[i], pairs.costs[(pairs.rows == i) & (pairs.cols == assignment[i])][0]
    forbidden = np.setdiff1d(np.arange(len(v)), pairs.cols[pairs.rows == i])[0]
    for col in (assignment[k], forbidden, -2, len(v)):
        yield {"assignment": changed(assignment, i, col)}
    yield {"assignment": changed(assignment, i, -1), "objective": solution.objective - cost}
    yield {"objective": solution.objective + nudge}
    yield {"status": np.int8(Status.INFEASIBLE)}
    for step in (nudge, -nudge, np.nan, 2**62):
        yield {"row_duals": u + changed(np.zeros(len(u), type(step)), i, step)}
    # This one keeps the matched pair tight.
    step = 10**7 * nudge
    yield {"row_duals": changed(u, i, u[i] + step), "col_duals": changed(v, j, v[j] - step)}


@pytest.mark.parametrize("scale", [1, 1e-6])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"maximize": True},
        {"cost_limit": 3e5},
        {"cost_limit": INF},
        {"unmatched_row_cost": 1e5, "unmatched_col_cost": 2e5},
    ],
)
def test_the_certificate_rejects_damaged_answers(backend, scale, options):
    pairs = random_pairs(60, seed=0, each=5)
    pairs = replace(pairs, costs=pairs.costs * scale)
    options = {name: value if name == "maximize" else value * scale for name, value in options.items()}
    costs, solution = placed(pairs, backend), lap.solve(pairs, backend=backend, **options)
    assert lap.verify(costs, solution, **options).verdict == Verdict.PROVED
    for changes in damaged(pairs, solution, scale):
        assert lap.verify(costs, replace(solution, **changes), **options).verdict == Verdict.FAILED, changes
    if "unmatched_row_cost" in options:
        wrong = replace(solution, unmatched_cost=solution.unmatched_cost + scale)
        assert lap.verify(costs, wrong, **options).verdict == Verdict.FAILED


def test_duals_for_too_low_a_limit_are_rejected(backend):
    pairs = placed(lap.Pairs([0, 0, 1], [0, 1, 0], [1, 50, 50]), backend)
    low = lap.solve(pairs, cost_limit=10)
    for limit, verdict in (
        (10, Verdict.PROVED),
        (99, Verdict.PROVED),
        (100, Verdict.FAILED),
        (INF, Verdict.FAILED),
    ):
        assert lap.verify(pairs, low, cost_limit=limit).verdict == verdict


def test_huge_duals_hide_nothing(backend):
    pairs = placed(lap.Pairs([0, 0, 1, 1], [0, 1, 0, 1], [1.0, 2, 2, 1]), backend)
    for assignment, objective, verdict in (([0, 1], 2.0, Verdict.PROVED), ([1, 0], 4.0, Verdict.FAILED)):
        claims = lap.Solution(assignment, objective, [1e20] * 2, [-1e20] * 2, Status.OK)
        assert lap.verify(pairs, claims).verdict == verdict


def test_a_false_hall_set_is_rejected(backend):
    pairs = lap.Pairs([0, 1, 2, 2], [0, 0, 1, 2], [1.0, 2, 3, 4])
    solution = lap.solve(pairs, backend=backend)
    assert (int(solution.status), int(solution.verdict)) == (Status.INFEASIBLE, Verdict.PROVED)
    for u, v in (
        ([1, 0, 0], [-1, 0, 0]),
        ([1, 1, 1], [-1, -1, 0]),
        ([2, 0, 0], [-1, 0, 0]),
        ([0] * 3, [0] * 3),
    ):
        assert (
            lap.verify(placed(pairs, backend), replace(solution, row_duals=u, col_duals=v)).verdict
            == Verdict.FAILED
        )
    for options in ({"cost_limit": INF}, {"unmatched_row_cost": [5, INF, INF]}):
        assert lap.verify(placed(pairs, backend), solution, **options).verdict == Verdict.FAILED


def test_another_solvers_matching_is_judged(backend):
    matrix, pairs = scipy.sparse.csr_array(MATRIX), placed(listed(MATRIX), backend)
    assert lap.verify(pairs, csgraph.min_weight_full_bipartite_matching(matrix)).verdict == Verdict.PROVED
    for matching, options, gap in (
        ([1, 0, 3], {}, 1),
        ([3, 0, 1], {}, INF),
        ([1, -1, -1], {"cost_limit": 5}, 3),
    ):
        found = lap.verify(pairs, matching, **options)
        assert (int(found.verdict), found.duality_gap.item()) == (Verdict.FAILED, gap)
