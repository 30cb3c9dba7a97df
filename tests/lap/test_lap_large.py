"""Problems that candidates alone do not suit. Over 1,024 rows, the GPU holds an auction for them."""

import numpy as np
import pytest
from test_lap_answers import FIELDS, assert_optimal, random_case, solve

from verikernels import Status, Verdict, lap
from verikernels._runtime import cuda_functions
from verikernels.lap.cuda import solve as cuda_solver

N = 1030
VARIATIONS = {
    "plain": lambda costs, _: costs,
    "float32": lambda costs, _: costs.astype(np.float32),
    "int32": lambda costs, _: (costs * (999 / costs.max())).astype(np.int32),
    "int64": lambda costs, _: (costs * (2**40 / costs.max())).astype(np.int64),
    "tiny": lambda costs, _: costs * 1e-300,
    "transposed": lambda costs, _: costs.T,
    "wide": lambda costs, _: np.hstack([costs, costs[:, :300] + costs[:, 300:600] / 64]),
    "tall": lambda costs, _: np.vstack([costs, costs[:1] / 2]),
    "some huge": lambda costs, rng: np.where(rng.random(costs.shape) < 0.2, 1e30, costs),
    "some forbidden": lambda costs, rng: np.where(rng.random(costs.shape) < 0.6, np.inf, costs),
}


@pytest.mark.gpu
@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("family", ["geometric", "low_rank", "machol_wien"])
def test_both_back_ends_prove_the_same_optimum(family, variation):
    costs = lap.generate(family, N, backend="cpu").astype(float)
    costs = VARIATIONS[variation](costs, np.random.default_rng(0))
    maximize = {"maximize": True} if np.isfinite(costs).all() else {}
    for options in ({}, maximize, {"cost_limit": np.median(costs[costs < 1e30]).item()}):
        ours, theirs = (solve(costs, backend, **options) for backend in ("cuda", "cpu"))
        assert ours.verdict == theirs.verdict == Verdict.PROVED
        losses = [
            s.objective - options.get("cost_limit", 0) * (s.assignment >= 0).sum() for s in (ours, theirs)
        ]
        assert losses[0] == pytest.approx(losses[1], rel=1e-12, abs=0)


def test_the_steps_stay_far_below_a_plain_searchs(backend):
    found = solve(lap.generate("machol_wien", N, backend="cpu"), backend)
    assert (found.assignment == np.arange(N)[::-1]).all() and found.n_steps < N * N / 10


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3000, 3000), (3000, 3001), (1500, 4000)])
@pytest.mark.parametrize("family", ["geometric", "low_rank"])
def test_candidates_finish_what_an_auction_begins(family, shape):
    """Searches of the full matrix would take several steps for each row."""
    found = solve(lap.generate(family, *shape, backend="cuda"), "cuda")
    assert found.verdict == Verdict.PROVED and found.n_steps < 3 * shape[0]


@pytest.mark.parametrize("shape", [(200, 200), (600, 600), (N, N), (N, 1100)])
@pytest.mark.parametrize("allowed_a_row", [0.1, 1, 4])
@pytest.mark.parametrize("family", ["uniform", "integer", "geometric"])
def test_rows_that_drop_out_do_not_search_past_each_other(backend, family, shape, allowed_a_row):
    costs = lap.generate(family, *shape, seed=1, backend="cpu")
    limit = np.quantile(costs, allowed_a_row / shape[1], method="lower").item() + (family == "integer")
    found = assert_optimal(costs, backend, cost_limit=limit)
    assert found.n_steps < 10 * shape[0]
    costs[::50] = costs[::50, ::-1]
    assert_optimal(costs, backend, cost_limit=limit, warm_start=found)


@pytest.mark.parametrize("seed", range(12))
def test_any_costs_under_any_limit(backend, seed):
    costs, options = random_case(seed + 3000, [200, 300] if seed % 3 else [N, 1100])
    earlier, sign = None, -1 if options.get("maximize") else 1
    for share in (0.002, 0.02, 0.3, 0.005):
        limit = sign * np.quantile(sign * costs[np.isfinite(costs)], share, method="lower").item()
        assert_optimal(costs, backend, **options | {"cost_limit": limit})
        earlier = assert_optimal(costs, backend, **options | {"cost_limit": limit}, warm_start=earlier)


@pytest.mark.parametrize("n", [700, N])
@pytest.mark.parametrize("shift", [0, 1])
def test_optima_that_only_rounding_tells_apart(backend, n, shift):
    """On a line, matching in sorted order is optimal, and so are a great many other ways."""
    left, right = np.random.default_rng(0).standard_normal((2, n))
    found = solve(abs(left[:, None] - right - shift), backend)
    assert found.objective == pytest.approx(abs(np.sort(left) - np.sort(right) - shift).sum(), rel=1e-12)
    assert found.verdict == Verdict.PROVED and found.n_steps < (60 if shift else 180) * n


@pytest.mark.parametrize("rows", [1, 3, N // 2])
def test_rows_that_fight_over_too_few_columns(backend, rows):
    costs = lap.generate("low_rank", N, backend="cpu")
    costs[:rows, rows - 1 :] = np.inf
    found = solve(costs, backend)
    assert (found.status, found.verdict) == (Status.INFEASIBLE, Verdict.PROVED)


@pytest.mark.gpu
def test_the_team_changes_nothing(monkeypatch):
    matrices = [
        lap.generate(f, n, backend="cuda") for f in ("low_rank", "uniform", "geometric") for n in (N, 1100)
    ]
    alone = [solve(costs, "cuda") for costs in matrices]
    for processors in (1, 7):
        limits = type(cuda_solver.device_limits())(processors + 2, cuda_solver.device_limits().shared_bytes)
        monkeypatch.setattr(cuda_functions, "_limits", lambda _, limits=limits: limits)
        batch = solve(matrices, "cuda")
        for at, expected in enumerate(alone):
            for name in FIELDS:
                own = getattr(expected, name)
                assert getattr(batch, name)[at].reshape(-1)[: own.size].tobytes() == own.tobytes(), (at, name)
