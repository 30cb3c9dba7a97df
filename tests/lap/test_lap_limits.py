"""Cost limits of any size, beside costs of any size."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from test_lap_answers import FIELDS, solve
from test_lap_verifier import verdict, with_assignment

from verikernels import InputError, Verdict, lap
from verikernels.lap.verify.reference import compare, exact_loss, reference_assignment

INF = np.inf
FAR = [1e13, 1e18, 1e300, INF]


def against_scipy(costs, assignment, objective, limit):
    return compare(costs, reference_assignment(costs, False, limit), assignment, objective, False, limit)


def frames(count, shape=(60, 58), gate=INF, seed=0):
    """Distances from tracks to detections, of which only the near ones are allowed."""
    rng = np.random.default_rng(seed)
    tracks, detections = rng.random((count, shape[0], 1, 2)), rng.random((count, 1, shape[1], 2))
    distances = np.linalg.norm(tracks - detections, axis=-1)
    return np.where(distances < 0.9 / max(shape) ** 0.5, distances, gate)


def pairs_and_sum(costs, assignment):
    rows = np.flatnonzero(assignment >= 0)
    return len(rows), sum(map(Fraction, costs[rows, assignment[rows]].tolist()))


def most_pairs(costs):
    """For costs in [0, 1), a forbidden pair at the number of rows outweighs all the others."""
    rows, cols = linear_sum_assignment(np.minimum(costs.astype(float), len(costs)))
    matched = costs[rows, cols][costs[rows, cols] < 1].astype(float)
    return len(matched), pytest.approx(matched.sum(), rel=1e-12)


@pytest.mark.parametrize("limit", FAR)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_cheaper_of_two_rows_is_matched(backend, limit, sign, dtype):
    costs = sign * np.array([[9, INF], [1, INF]], dtype)
    found = solve(costs, backend, cost_limit=sign * limit, maximize=sign < 0)
    assert (found.assignment.tolist(), found.objective, found.verdict) == ([-1, 0], sign, Verdict.PROVED)


@pytest.mark.parametrize("limit", FAR)
@pytest.mark.parametrize(
    ("count", "shape"), [(40, (60, 58)), (9, (20, 31)), (3, (200, 230)), (1, (1100, 1050))]
)
def test_gated_frames_get_the_most_pairs_at_the_least_cost(backend, limit, count, shape):
    batch = frames(count, shape)
    cold = solve(batch, backend, cost_limit=limit)
    warm = solve(
        batch, backend, cost_limit=limit, warm_start=solve(batch * 1.01 + 0.001, backend, cost_limit=limit)
    )
    expected = [most_pairs(costs) for costs in batch]
    for found in (cold, warm):
        assert (found.verdict == Verdict.PROVED).all()
        assert [*zip((found.assignment >= 0).sum(axis=1), found.objective, strict=True)] == expected
    assert against_scipy(batch[0], cold.assignment[0], cold.objective[0], limit) == ""


@pytest.mark.parametrize(("gate", "limit"), [(1e12, 1e13), (1e13, 1e13), (1e13, 1e12), (1e6, INF)])
def test_finite_gates_beside_the_limit(backend, gate, limit):
    batch = frames(10, gate=gate)
    found = solve(batch, backend, cost_limit=limit)
    assert (found.verdict == Verdict.PROVED).all()
    for costs, assignment in zip(batch, found.assignment, strict=True):
        matched = costs[assignment >= 0, assignment[assignment >= 0]]
        near = np.where((assignment >= 0) & (costs[np.arange(60), assignment] < 1), assignment, -1)
        (count, total), (most, least) = pairs_and_sum(costs, near), most_pairs(costs)
        assert count == most and len(matched) == (58 if gate < limit else most)
        # A matched gate brings its own rounding.
        assert abs(total - Fraction(least.expected)) <= 1e-12 + 2**-50 * matched.sum()


def test_gates_that_cost_more_than_the_limit_together_stay_out(backend):
    costs = np.array([[2, 6e12, INF], [6e12, INF, INF], [INF, INF, 9], [INF, INF, 1]])
    for limit, expected in [(1e13, [0, -1, -1, 2]), (2e13, [1, 0, -1, 2])]:
        found = solve(costs, backend, cost_limit=limit)
        assert (found.assignment.tolist(), found.verdict) == (expected, Verdict.PROVED)


@pytest.mark.parametrize("shape", [(9, 7), (60, 58), (200, 210)])
@pytest.mark.parametrize("offset", [1e15, -1e15])
@pytest.mark.parametrize("room", [40, 1e15, INF])
def test_a_common_offset_changes_nothing(backend, shape, offset, room):
    costs = np.round(frames(1, shape)[0] * 1000)
    found, plain = (
        solve(costs + offset, backend, cost_limit=offset + room),
        reference_assignment(costs, False, room),
    )
    assert exact_loss(costs, found.assignment, False, room)[0] == exact_loss(costs, plain, False, room)[0]
    assert found.verdict == Verdict.PROVED


@pytest.mark.parametrize("limit", [2 * 10**18, 1e300, INF])
def test_integers_stay_exact_under_any_limit(backend, limit):
    costs = 2**60 + np.array([[9, 7], [1, 3], [5, 2]])
    found = solve(costs, backend, cost_limit=limit)
    assert (found.assignment.tolist(), found.objective.item()) == ([-1, 0, 1], 2**61 + 3)
    assert found.verdict == Verdict.PROVED
    fewer = solve(costs, backend, cost_limit=2**60 + 2)
    assert verdict(costs, fewer, backend, cost_limit=limit) == Verdict.FAILED


def test_limits_that_nothing_beats(backend):
    for costs in (np.eye(3), np.eye(3, dtype=int)):
        found = solve(costs, backend, cost_limit=-1e300)
        assert (found.assignment.tolist(), found.verdict) == ([-1] * 3, Verdict.PROVED)
    for limit, maximize, remedy in [(INF, True, "or -inf under maximize"), (-INF, False, "or inf for")]:
        with pytest.raises(InputError, match=remedy):
            lap.solve(costs, backend=backend, cost_limit=limit, maximize=maximize)


def wild_case(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(0, 5, 2))
    scale, offset = 10.0 ** rng.choice([-200, -9, 0, 0, 9, 200]), rng.choice([0, 0, 0, 1e9, -1e13])
    costs = (
        rng.choice([rng.random(shape), rng.normal(size=shape), rng.integers(0, 3, shape)]) + offset
    ) * scale
    gate = scale * 10.0 ** rng.choice([3, 12, 40])
    costs = np.where(rng.random(shape) < rng.choice([0, 0.3, 0.7]), gate * (1 + rng.random(shape)), costs)
    costs = np.where(rng.random(shape) < rng.choice([0, 0.3, 0.6]), INF, costs)
    limits = [(offset + rng.random()) * scale, gate * rng.uniform(0, 4), 1e5 * scale, *FAR, -1e300]
    if seed % 4 == 0:
        costs = rng.integers(-9, 9, shape) * 10 ** rng.choice([0, 0, 0, 12], shape) + rng.choice([0, 10**14])
        limits += [0.5, 1e14 + 0.5, 5e12]
    elif seed % 4 == 1 and 1e-10 < scale < 1e10 and gate < 1e30:
        costs = costs.astype(np.float32)
    sign = int(rng.choice([1, -1]))
    return sign * costs, {"maximize": sign < 0, "cost_limit": sign * rng.choice(limits).item()}


def every_assignment(costs):
    for cols in itertools.product(range(-1, costs.shape[1]), repeat=len(costs)):
        pairs = [(i, j) for i, j in enumerate(cols) if j >= 0]
        if len({j for _, j in pairs}) == len(pairs) and all(np.isfinite(costs[pair]) for pair in pairs):
            yield np.array(cols, int)


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_wild_scales_against_every_matching(backend, first):
    for seed in range(first, first + 200):
        costs, options = wild_case(seed)
        losses = [(exact_loss(costs, other, **options), other) for other in every_assignment(costs)]
        best, found = min(loss for (loss, _), _ in losses), solve(costs, backend, **options)
        assert found.verdict == Verdict.PROVED, seed
        for assignment in (found.assignment, reference_assignment(costs, **options)):
            loss, scale = exact_loss(costs, assignment, **options)
            # Floats may miss by a few roundings of the matched costs.
            assert loss - best <= (scale / 2**50 if costs.dtype.kind == "f" else 0), seed
        worse = [(loss, other) for (loss, scale), other in losses if loss - best > scale / 10**9]
        if worse:
            damaged = with_assignment(costs, found, min(worse, key=lambda pair: pair[0])[1])
            assert verdict(costs, damaged, backend, **options) == Verdict.FAILED, seed


def test_a_far_limit_gives_the_same_bits_among_mixed_sizes(backend):
    shapes = [(0, 3), (5, 5), (60, 58), (3, 130), (140, 100), (60, 58)]
    matrices = [frames(1, shape, gate=[INF, 1e12][k % 2], seed=k)[0] for k, shape in enumerate(shapes)]
    batch = solve(matrices, backend, cost_limit=1e18)
    assert (batch.verdict == Verdict.PROVED).all()
    for at, matrix in enumerate(matrices):
        alone = solve(matrix, backend, cost_limit=1e18)
        for name in FIELDS:
            own = getattr(alone, name)
            assert getattr(batch, name)[at].reshape(-1)[: own.size].tobytes() == own.tobytes(), (at, name)


@pytest.mark.parametrize("limit", [1e13, 1e18, 1e300])
def test_duals_that_the_limit_has_rounded_hide_no_wrong_answer(backend, limit):
    """Such duals fit the wrong answer as well as the right one."""
    for costs, right, wrong in [
        ([[1.0001, INF], [1, INF]], [-1, 0], [0, -1]),
        ([[1.0001, 1], [INF, INF]], [1, -1], [0, -1]),
        ([[1.0001, 1], [1, 1]], [1, 0], [0, 1]),
    ]:
        matrix = np.array(costs)
        for assignment, expected in [(np.array(right), Verdict.CHECKED), (np.array(wrong), Verdict.FAILED)]:
            on_cols = np.isfinite(matrix[:, 1]).sum() == 0
            duals = np.where(assignment >= 0, 1 - limit, 0), np.zeros(2)
            duals = (np.zeros(2), np.array([1 - limit, 0])) if on_cols else duals
            claim = with_assignment(matrix, lap.Solution(assignment, 0.0, *duals, np.int8(0)), assignment)
            assert verdict(matrix, claim, backend, cost_limit=limit) == expected
            assert bool(against_scipy(matrix, assignment, claim.objective, limit)) == (
                expected == Verdict.FAILED
            )


@pytest.mark.parametrize("limit", [0.2, *FAR])
def test_the_optimum_of_a_lower_limit_is_rejected(backend, limit):
    costs = frames(1)[0]
    fewer = lap.solve(costs, cost_limit=0.05)
    assert verdict(costs, fewer, backend, cost_limit=limit) == Verdict.FAILED
    assert "SciPy finds" in against_scipy(costs, fewer.assignment, fewer.objective, limit)


@pytest.mark.parametrize("limit", [None, 1e12 + 50, INF])
def test_a_common_offset_does_not_loosen_the_tolerance(backend, limit):
    costs = 1e12 + np.array([[1.0, 9], [8, 3]])
    worse = with_assignment(costs, lap.solve(costs, cost_limit=limit), np.array([1, 0]))
    assert verdict(costs, worse, backend, cost_limit=limit) == Verdict.FAILED
    assert "better by 13" in against_scipy(costs, worse.assignment, worse.objective, limit)
