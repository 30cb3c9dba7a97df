"""Square problems of over 1,024 rows that candidates do not suit, for which the GPU holds an auction."""

import numpy as np
import pytest
from test_lap_answers import FIELDS, solve

from verikernels import Status, Verdict, lap
from verikernels.lap import cuda

N = 1030
VARIATIONS = {
    "plain": lambda costs, _: costs,
    "float32": lambda costs, _: costs.astype(np.float32),
    "int32": lambda costs, _: (costs * (999 / costs.max())).astype(np.int32),
    "int64": lambda costs, _: (costs * (2**40 / costs.max())).astype(np.int64),
    "tiny": lambda costs, _: costs * 1e-300,
    "transposed": lambda costs, _: costs.T,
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
        limits = type(cuda.device_limits())(processors + 2, cuda.device_limits().shared_bytes)
        monkeypatch.setattr(cuda, "device_limits", lambda limits=limits: limits)
        batch = solve(matrices, "cuda")
        for at, expected in enumerate(alone):
            for name in FIELDS:
                own = getattr(expected, name)
                assert getattr(batch, name)[at].reshape(-1)[: own.size].tobytes() == own.tobytes(), (at, name)
