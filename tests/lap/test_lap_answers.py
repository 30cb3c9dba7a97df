import itertools

import numpy as np
import pytest
import scipy.optimize

from verikernels import InputError, Status, Verdict, lap
from verikernels._runtime import splitmix
from verikernels._runtime.backends import backend_of, namespace, to_backend, to_host
from verikernels.lap.cuda import solve as cuda_solver
from verikernels.lap.verify.reference import exact_loss, reference_assignment

INF = np.inf
FAMILIES = ("uniform", "integer", "geometric", "low_rank", "machol_wien")
FIELDS = (
    "assignment",
    "objective",
    "row_duals",
    "col_duals",
    "status",
    "verdict",
    "duality_gap",
    "n_steps",
    "n_paths",
)


def on_host(solution):
    return lap.Solution(**{name: to_host(getattr(solution, name)) for name in FIELDS}, backend="cpu")


def solve(costs, backend, **options):
    return on_host(lap.solve(costs, backend=backend, **options))


def assert_optimal(costs, backend, maximize=False, cost_limit=None, **options):
    """Optima can tie, so SciPy's is compared by its exact sum, to a few roundings of the matched costs."""
    found = solve(costs, backend, maximize=maximize, cost_limit=cost_limit, **options)
    expected = reference_assignment(costs, maximize, cost_limit)
    assert (found.status, found.verdict) == (
        Status.INFEASIBLE if expected is None else Status.OK,
        Verdict.PROVED,
    )
    if expected is not None:
        rows = np.flatnonzero(found.assignment >= 0)
        assert len(set(found.assignment[rows])) == len(rows)
        assert cost_limit is not None or len(rows) == min(costs.shape)
        (ours, scale), (theirs, _) = (
            exact_loss(costs, a, maximize, cost_limit) for a in (found.assignment, expected)
        )
        assert (ours - theirs) * 10**14 <= (scale if costs.dtype.kind == "f" else 0)
        assert abs(found.objective - sum(costs[rows, found.assignment[rows]].tolist())) <= 1e-13 * scale
    return found


def random_costs(rng, shape):
    kind = rng.integers(10)
    if kind == 0:
        return rng.integers(0, 3, shape).astype(rng.choice([np.int32, np.float64]))
    if kind == 1:
        return rng.integers(-(2**31), 2**31, shape).astype(np.int32)
    if kind == 2:
        return rng.integers(-50, 50, shape) * 2 ** int(rng.choice([0, 30, 44]))
    if kind == 3:
        return rng.normal(size=shape).astype(np.float32)
    if kind == 4:
        return np.where(
            rng.random(shape) < rng.choice([0.02, 0.5, 0.9]),
            10.0 ** rng.choice([12, 30, 250]),
            rng.random(shape),
        )
    if kind == 5:
        return np.where(rng.random(shape) < rng.choice([0.3, 0.9, 0.97]), INF, rng.normal(size=shape))
    if kind == 6:
        return (rng.random(shape) - rng.choice([0, 0.5, 1])) * 10.0 ** rng.integers(-12, 13)
    costs = lap.generate(FAMILIES[kind - 5], *shape, seed=rng.integers(99), backend="cpu")
    if rng.random() < 0.3:
        return np.where(rng.random(shape) < 0.2, rng.choice([1e15, INF]), costs)
    return (1000 * costs).astype(np.int64) if rng.random() < 0.3 else costs


def random_case(seed, sides):
    rng = np.random.default_rng(seed)
    shape = rng.choice(sides, 2) if seed % 2 else [rng.choice(sides)] * 2
    costs, options = random_costs(rng, tuple(map(int, shape))), {}
    if rng.random() < 0.3:
        costs, options["maximize"] = (
            -np.maximum(costs, -(2**31) + 1) if costs.dtype == np.int32 else -costs,
            True,
        )
    if rng.random() < 0.25 and np.isfinite(costs).any():
        options["cost_limit"] = rng.choice(costs[np.isfinite(costs)]).item() + rng.choice([0, 0, 0.5]).item()
    return costs, options


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_scipy_on_small_problems(backend, first):
    for seed in range(first, first + 100):
        costs, options = random_case(seed, [0, 1, 2, 3, 5, 17, 31, 32, 33, 63, 64])
        assert_optimal(costs, backend, **options)


@pytest.mark.parametrize("seed", range(80))
def test_scipy_on_middling_problems(backend, seed):
    costs, options = random_case(seed, [40, 64, 65, 97, 128, 129, 191, 192, 257])
    assert_optimal(costs, backend, **options)


@pytest.mark.parametrize(
    "shape",
    [
        (1024, 1024),
        (1025, 1025),
        (70, 1280),
        (1281, 70),
        (9, 4096),
        (4097, 9),
        (66, 8192),
        (66, 8193),
        (1030, 1100),
    ],
)
@pytest.mark.parametrize("family", ["uniform", "integer", "geometric"])
def test_scipy_on_both_sides_of_each_switch(backend, shape, family):
    assert_optimal(lap.generate(family, *shape, backend="cpu"), backend)


@pytest.mark.parametrize("shape", [(600, 600), (300, 350), (500, 200)])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_scaling_is_exact_and_cuts_the_steps(backend, shape, dtype):
    """The plain search takes n²/2 steps here. The optimum pairs the largest row with the smallest column."""
    n = min(shape)
    found = solve(lap.generate("machol_wien", *shape, backend="cpu").astype(dtype), backend)
    assert (found.objective, found.verdict) == (sum(i * (n - 1 - i) for i in range(n)), Verdict.PROVED)
    assert found.n_steps < n * n / 3


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("100.txt", 305),
        ("200.txt", 475),
        ("500.txt", 991),
        ("800.txt.gz", 1552),
        ("p800.txt.gz", 2239),
        ("p5000.txt.gz", 48533),
    ],
)
def test_or_library(backend, reference_file, name, optimum):
    """J. E. Beasley's instances and optima."""
    found = solve(lap.read_costs(reference_file(f"lap/assign{name}")), backend)
    assert (found.objective, found.verdict) == (optimum, Verdict.PROVED)


@pytest.mark.parametrize(
    ("costs", "assignment", "objective"),
    [
        ([[INF, 11, 8], [8, INF, 7]], [2, 0], 16),
        ([[8, 4, 7], [5, 2, 3], [9, 6, 7], [9, 4, 8]], [0, 2, -1, 1], 15),
        (2**60 + np.eye(2, dtype=np.int64), [1, 0], 2**61),
        (np.array([[-1, 1], [-1, -1]]) * 14 * 10**17, [0, 1], -28 * 10**17),
        (np.empty((0, 3)), [], 0),
        (np.empty((2, 0)), [-1, -1], 0),
        (np.float32([[2e-42, 1e-42], [1e-42, 2e-42]]), [1, 0], 2 * float(np.float32(1e-42))),
        (np.eye(2, dtype=bool), [1, 0], 0),
        *((np.ones((n, m)), list(range(n)), n) for n, m in [(5, 5), (3, 70), (200, 200), (200, 300)]),
    ],
)
def test_known_answers(backend, costs, assignment, objective):
    found = solve(costs, backend)
    assert (found.assignment.tolist(), found.objective.item(), found.verdict) == (
        assignment,
        objective,
        Verdict.PROVED,
    )


def test_a_cost_limit_against_every_matching(backend):
    rng = np.random.default_rng(0)
    for _ in range(30):
        costs, limit = rng.integers(0, 20, (3, 4)), rng.integers(-1, 15) + rng.choice([0, 0.5])
        choices = itertools.permutations(range(7), 3)
        best = min(sum(costs[i, j] - limit for i, j in enumerate(cols) if j < 4) for cols in choices)
        found = solve(costs, backend, cost_limit=limit)
        assert (
            found.objective - limit * (found.assignment >= 0).sum()
            == best
            == found.row_duals.sum() + found.col_duals.sum()
        )
        assert max(*found.row_duals, *found.col_duals) <= 0 and found.verdict == Verdict.PROVED
        assert all(costs[i, j] < limit for i, j in enumerate(found.assignment) if j >= 0)


def test_an_infeasible_problem_names_its_cause_and_spoils_no_other(backend):
    found = solve([np.eye(3), [[INF, 1, INF], [INF, 3, INF], [2, INF, 3]], [[INF], [INF]], [[4.0]]], backend)
    assert found.status.tolist() == [Status.OK, Status.INFEASIBLE, Status.INFEASIBLE, Status.OK]
    assert found.objective.tolist() == [0, INF, INF, 4] and (found.verdict == Verdict.PROVED).all()
    assert (found.row_duals[1].tolist(), found.col_duals[1].tolist()) == ([1, 1, 0], [0, -1, 0])
    assert (found.assignment[1:3] == -1).all()


@pytest.mark.parametrize("shape", [(3, 3), (40, 20), (130, 130)])
@pytest.mark.parametrize(("bad", "maximize"), [(np.nan, False), (-INF, False), (INF, True), (1.7e308, False)])
def test_a_bad_entry_is_named(backend, shape, bad, maximize):
    costs = np.random.default_rng(0).random((3, *shape))
    costs[1, 2, 1] = bad
    with pytest.raises(InputError, match=r"problem 1: the cost at row 2, column 1 .* is (nan|-?inf|1\.7e)"):
        lap.solve(costs, backend=backend, maximize=maximize, cost_limit=0.5)
    found = solve(costs, backend, maximize=maximize, errors="status")
    assert found.status.tolist() == [Status.OK, Status.ERROR, Status.OK]
    assert found.verdict.tolist() == [Verdict.PROVED, Verdict.UNCHECKED, Verdict.PROVED]


@pytest.mark.parametrize(
    ("costs", "options", "message"),
    [
        ([1, 2], {}, r"shape \(2,\)"),
        (np.zeros((1, 1, 1, 1)), {}, r"shape \(1, 1, 1, 1\)"),
        ([[1, 2], [3]], {}, "rows of one length"),
        ([["a"]], {}, "dtype"),
        (np.ma.masked_equal([[1, 2]], 2), {}, "masked entries"),
        (np.ones((2, 3, 3)), {"sizes": [[1, 1], [3]]}, "sizes is ragged"),
        ([[1j]], {}, "dtype complex128"),
        ([np.eye(2), np.ones(2)], {}, r"costs\[1\] has shape"),
        ([[2**63 - 1]], {}, "row 0, column 0"),
        ([[-(2**63)]], {"maximize": True}, "row 0, column 0"),
        (np.uint64([[2**64 - 1]]), {}, "scale down"),
        ([[2**60]], {"cost_limit": 0.5}, "scale down"),
        (np.full((9, 9), 2**60), {}, "objective overflows"),
        ([[1]], {"cost_limit": np.nan}, "cost_limit = nan"),
        ([[1]], {"maximize": "no"}, "maximize = 'no'"),
        ([[1]], {"warm_start": [0]}, "warm_start is a list"),
        (np.ones((2, 3, 3)), {"sizes": [[1, 1], [4, 1]]}, r"sizes\[1\] = \[4, 1\]"),
        (np.broadcast_to(1.0, (1, 2**24 + 1)), {}, "limit is 16,777,216"),
    ],
)
def test_bad_input(backend, costs, options, message):
    with pytest.raises(InputError, match=message):
        lap.solve(costs, backend=backend, **options)


@pytest.mark.parametrize("padded", [False, True])
def test_a_problem_is_bit_identical_alone_and_among_mixed_sizes(backend, padded):
    shapes = [
        (0, 4),
        (5, 5),
        (20, 40),
        (64, 33),
        (65, 65),
        (100, 70),
        (3, 130),
        (128, 128),
        (200, 210),
        (5, 5),
    ]
    matrices = [
        lap.generate(FAMILIES[k % 5], *shape, seed=k, backend="cpu").astype(float)
        for k, shape in enumerate(shapes * 2, 1)
    ]
    costs = np.full((len(matrices), 200, 210), np.nan)
    for target, matrix in zip(costs, matrices, strict=True):
        target[: len(matrix), : matrix.shape[1]] = matrix
    batch = solve(costs, backend, sizes=shapes * 2) if padded else solve(matrices, backend)
    assert (batch.verdict == Verdict.PROVED).all()
    for at, matrix in enumerate(matrices):
        alone = solve(matrix, backend)
        for name in FIELDS:
            own = getattr(alone, name)
            assert getattr(batch, name)[at].reshape(-1)[: own.size].tobytes() == own.tobytes(), (at, name)
        assert (batch.assignment[at, len(matrix) :] == -1).all()


def test_an_empty_batch(backend):
    assert solve(np.empty((0, 3, 4)), backend).col_duals.shape == (0, 4)
    assert solve([], backend).objective.shape == (0,)


@pytest.mark.parametrize("n", [20, 150])
def test_views_give_what_copies_give(backend, n):
    whole = to_backend(np.random.default_rng(0).random((4, 2 * n, 2 * n)), backend)
    for view in (whole[::2, ::2, 1 : n + 1], whole[:, n:, ::-2], whole.swapaxes(1, 2)[:, :n, : n + 9]):
        assert (solve(view, "auto").assignment == solve(to_host(view).copy(), backend).assignment).all()


@pytest.mark.parametrize("seed", range(40))
def test_a_warm_start_is_exact_whatever_it_holds(backend, seed):
    costs, options = random_case(seed + 1000, [1, 7, 33, 64, 70, 200])
    rng, earlier = np.random.default_rng(seed), solve(costs, backend, **options)
    changed = costs.copy()
    changed[::9] = rng.permuted(changed[::9], axis=1)
    assert_optimal(changed, backend, **options, warm_start=earlier)
    for duals in (earlier.row_duals, earlier.col_duals):
        duals[:] = rng.choice([0, 1, -1e18, 1e12, 0.25], duals.shape)
        duals[:1] = np.nan if duals.dtype.kind == "f" else 2**62
    earlier.assignment[::2] = rng.integers(-3, costs.shape[1] + 3, len(earlier.assignment[::2]))
    assert_optimal(changed, backend, **options, warm_start=earlier)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("seed", range(4))
def test_rows_of_unlike_scales_on_the_cpu(seed, dtype):
    """A row's cheapest columns are first looked for where the rows before it had theirs."""
    rng = np.random.default_rng(seed)
    costs = (rng.random((300, 300 + seed)) * 10.0 ** rng.integers(0, 6, (300, 1))).astype(dtype)
    earlier = assert_optimal(costs, "cpu")
    costs[::7] = rng.permuted(costs[::7], axis=1)
    assert_optimal(costs, "cpu", warm_start=earlier)


def test_a_warm_start_saves_the_work(backend):
    costs = lap.generate("geometric", 400, backend="cpu")
    earlier = lap.solve(costs, backend=backend)
    assert solve(costs, backend, warm_start=earlier).n_steps == 0
    costs[:4] = lap.generate("geometric", 400, backend="cpu")[:4] * 1.3
    assert 3 * assert_optimal(costs, backend, warm_start=earlier).n_steps < solve(costs, backend).n_steps


def test_the_scipy_stand_in(backend):
    rng = np.random.default_rng(0)
    for shape, maximize in itertools.product([(6, 6), (4, 9), (9, 4), (0, 3)], [False, True]):
        costs = rng.random(shape)
        found = lap.linear_sum_assignment(to_backend(costs, backend), maximize)
        for ours, theirs in zip(found, scipy.optimize.linear_sum_assignment(costs, maximize), strict=True):
            assert (backend_of(ours), ours.dtype, ours.tolist()) == (backend, theirs.dtype, theirs.tolist())
    assert lap.linear_sum_assignment(to_backend(2**60 - np.eye(9, dtype=int), backend)).col_ind.tolist() == [
        *range(9)
    ]
    for largest in (np.finfo(float).max, np.iinfo(np.int64).max):
        costs = to_backend([[largest, 1, 5], [2, 1, largest]], backend)
        assert lap.linear_sum_assignment(costs, None).col_ind.tolist() == [1, 0]
    for costs, message in [
        ([[INF]], "infeasible"),
        ([[np.nan]], "invalid numeric entries"),
        ([[[1.0]]], "2-D"),
    ]:
        with pytest.raises(ValueError, match=message):
            lap.linear_sum_assignment(to_backend(costs, backend))


@pytest.mark.parametrize("family", FAMILIES)
def test_families(backend, family):
    batch = to_host(lap.generate(family, 60, 90, seed=[1, 1, 2], replicate=[0, 1, 0], backend=backend))
    assert batch[1].tobytes() == lap.generate(family, 60, 90, seed=1, replicate=1, backend="cpu").tobytes()
    assert len({costs.tobytes() for costs in batch}) == (1 if family == "machol_wien" else 3)
    # The means are those of the distributions; 0.5214 is the mean distance in a unit square.
    mean, top = {
        "uniform": (0.5, 1),
        "integer": (45, 90),
        "geometric": (0.5214, 2**0.5),
        "low_rank": (0.75, 3),
    }.get(family, (59 * 89 / 4, 59 * 89))
    assert batch.mean() == pytest.approx(mean, rel=0.06) and 0 <= batch.min() <= batch.max() <= top
    assert family != "integer" or set(batch.ravel()) == set(range(91))
    assert family != "low_rank" or np.linalg.matrix_rank(batch[0]) == 3


def test_the_generator_is_splitmix64():
    assert splitmix.draw(np.uint64([1234567]), np.arange(2, dtype=np.uint64)).tolist() == [
        6457827717110365317,
        3203168211198807973,
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_launch_shapes_change_nothing_and_the_back_ends_agree(monkeypatch, family):
    costs = lap.generate(family, 150, 160, seed=[0, 1], backend="cuda")
    expected = solve(costs, "cuda")
    assert (expected.objective == solve(costs, "cpu").objective).all()
    for shape in [(4, 256), (8, 32), (16, 32), (0, 64)]:
        monkeypatch.setattr(cuda_solver, "dense_shape", lambda *_, shape=shape: shape)
        found = solve(costs, "cuda")
        assert all(getattr(found, name).tobytes() == getattr(expected, name).tobytes() for name in FIELDS)


@pytest.mark.gpu
@pytest.mark.parametrize("in_list", [False, True])
def test_torch_tensors_are_used_in_place_and_in_stream_order(in_list):
    torch, cupy = pytest.importorskip("torch"), namespace("cuda")
    costs = torch.rand(64, 300, 500, device="cuda")
    expected = solve(costs.cpu(), "auto").assignment
    first = cupy.from_dlpack(costs[0])
    pool, stream = cupy.cuda.MemoryPool(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), cupy.cuda.using_allocator(pool.malloc):
        late = torch.zeros_like(costs)
        torch.cuda._sleep(10**8)
        late += costs
        late.requires_grad_()
        solution = lap.solve([first, *late[1:]] if in_list else late, errors="status")
        late.detach().fill_(torch.nan)
        found = torch.from_dlpack(solution.assignment).cpu().numpy()
    # The balancing's weights take half the costs' bytes, so there is no room for a copy.
    assert (found == expected).all() and pool.total_bytes() < costs.nbytes * 3 / 4


@pytest.mark.gpu
def test_a_batch_with_over_2_31_entries():
    cupy, count = namespace("cuda"), 2**31 // 32**2 + 64
    if cupy.cuda.runtime.memGetInfo()[0] < 2**34:
        pytest.skip("needs 16 GiB on the device")
    costs = lap.generate("integer", 32, seed=np.arange(count), backend="cuda")
    for batch in (costs, costs.reshape(-1, 128, 128)):
        solution = lap.solve(batch)
        assert (to_host(solution.verdict) == Verdict.PROVED).all()
        assert to_host(solution.objective[-3:]).tolist() == solve(batch[-3:], "cpu").objective.tolist()
    assert (to_host(costs[-1]) == lap.generate("integer", 32, seed=count - 1, backend="cpu")).all()
