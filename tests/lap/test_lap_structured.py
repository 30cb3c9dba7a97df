"""The GPU's cold start by bidding and balancing, and searches that pause for a watchdog."""

from dataclasses import replace

import numpy as np
import pytest
from test_lap_answers import FIELDS, assert_optimal, solve
from test_lap_large import VARIATIONS

from verikernels import Status, Verdict, lap
from verikernels._runtime import cuda_functions
from verikernels._runtime.watchdog import forced_watchdog

pytestmark = pytest.mark.gpu
STRUCTURED = ["geometric", "low_rank", "machol_wien"]


def assert_same(found, expected, at=...):
    for name in FIELDS:
        own = getattr(expected, name)
        assert getattr(found, name)[at].reshape(-1)[: own.size].tobytes() == own.tobytes(), name


@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("n", [33, 64, 65, 128, 129, 257, 513])
def test_structured_costs_of_every_kind(n, variation):
    for family in STRUCTURED:
        costs = lap.generate(family, n, 600, backend="cpu").astype(float)
        costs = VARIATIONS[variation](costs, np.random.default_rng(n))
        costs = costs[: n + 1, : n + n // 9] if variation in ("wide", "tall") else costs[:n, :n]
        assert_optimal(costs, "cuda")
        assert_optimal(
            -costs.astype(float), "cuda", maximize=True, cost_limit=-np.median(costs[costs < 1e30]).item()
        )


@pytest.mark.parametrize("n", [60, 128, 300])
@pytest.mark.parametrize("family", ["geometric", "low_rank"])
@pytest.mark.parametrize("gate", [None, 1e6, np.inf])
def test_balancing_leaves_few_steps(family, n, gate):
    """From the columns' minima alone, these take at least 6 steps a row."""
    costs = lap.generate(family, n, replicate=np.arange(32), backend="cpu")
    if gate:
        costs[np.random.default_rng(0).random(costs.shape) < 0.6] = gate
    found = solve(costs, "cuda")
    # Finite gates at random hide the structure, so a small problem gets only the last temperatures.
    most = 6 if gate == 1e6 and n <= 128 else 3
    assert (found.verdict == Verdict.PROVED).all() and found.n_steps.mean() < most * n


@pytest.mark.parametrize("n", [40, 100, 200])
def test_a_common_offset_loses_no_digit(n):
    whole = (1000 * lap.generate("geometric", n, backend="cpu")).astype(np.int64)
    found = solve(whole + 1e15, "cuda")
    assert whole[np.arange(n), found.assignment].sum() == solve(whole, "cpu").objective


@pytest.mark.parametrize("shape", [(40, 40), (30, 900), (900, 30), (100, 100), (200, 200), (600, 1280)])
def test_a_bad_cost_anywhere_spoils_its_own_problem_alone(shape):
    costs = lap.generate("geometric", *shape, replicate=np.arange(5), backend="cpu")
    costs[0, 0, 0], costs[2, -1, -1], costs[3, shape[0] // 2, 7] = np.nan, -np.inf, 1e301
    found = solve(costs, "cuda", errors="status")
    assert found.status.tolist() == [Status.ERROR, Status.OK, Status.ERROR, Status.ERROR, Status.OK]


def test_neither_the_batch_nor_the_device_changes_anything(monkeypatch):
    shapes = [(0, 70), (20, 50), (40, 50), (64, 64), (20, 70), (70, 70), (128, 127), (130, 130), (256, 250)]
    shapes += [(257, 257), (300, 100), (260, 500), (513, 513), (520, 1000)]
    matrices = [
        lap.generate("geometric", 520, 1000, seed=k, backend="cpu")[:r, :c]
        for k in range(3)
        for r, c in shapes
    ]
    alone = [solve(costs, "cuda") for costs in matrices]
    small = replace(cuda_functions.device_limits(), multiprocessors=1, shared_bytes=2**16 + 2**15)
    for limits in (cuda_functions.device_limits(), small):
        monkeypatch.setattr(cuda_functions, "_limits", lambda _, limits=limits: limits)
        batch = solve(matrices, "cuda")
        for at, expected in enumerate(alone):
            assert_same(batch, expected, at)


@pytest.mark.parametrize(
    ("family", "shape", "scale", "limit", "pausing"),
    [
        ("machol_wien", (300, 300), 2**30, None, ["dense"]),
        ("low_rank", (100, 9000), 1e250, None, ["dense"]),
        ("low_rank", (290, 300), 1, None, ["dense"]),
        ("machol_wien", (1030, 1030), 1, None, ["auction", "forest"]),
        ("geometric", (1030, 1100), 1, None, ["auction", "forest"]),
        ("gates", (100, 100), 1e12, 1e13, ["extend"]),
    ],
)
def test_pauses_change_nothing(family, shape, scale, limit, pausing):
    costs = lap.generate(
        "uniform" if family == "gates" else family, *shape, replicate=np.arange(2), backend="cpu"
    )
    costs = (
        np.where(costs < 0.01, costs, scale)
        if family == "gates"
        else costs.astype(type(scale)) * scale
        if scale != 1
        else costs
    )
    counts = []
    for launch_s in (1e3, 1e-6):
        with forced_watchdog(launch_s) as launches:
            found = solve(costs, "cuda", cost_limit=limit)
        counts.append(
            [sum(len(t) for name, t in launches.by_name.items() if name.startswith(k)) for k in pausing]
        )
        assert_same(found, solve(costs, "cuda", cost_limit=limit))
    assert (found.verdict == Verdict.PROVED).all() and np.greater(counts[1], counts[0]).all()


@pytest.mark.parametrize("is_swapped", [False, True])
def test_the_verifier_pauses_in_its_search_for_an_exchange(is_swapped):
    """Duals of 1e13 cannot show a gap of the costs' size, so the verifier searches without them."""
    costs, limit = lap.generate("geometric", 100, backend="cpu"), 1e13
    claim = solve(costs, "cpu")
    if is_swapped:
        # The cheapest swap, which stays within the duals' rounding.
        own = costs[np.arange(100), claim.assignment]
        loss = costs[:, claim.assignment] + costs[:, claim.assignment].T - own - own[:, None] + np.eye(100)
        pair = list(np.unravel_index(loss.argmin(), loss.shape))
        claim.assignment[pair] = claim.assignment[pair[::-1]]
    objective = costs[np.arange(100), claim.assignment].sum()
    claim = replace(
        claim,
        objective=objective,
        row_duals=claim.row_duals - limit / 2,
        col_duals=claim.col_duals - limit / 2,
    )
    with forced_watchdog(1e-6) as launches:
        found = lap.verify(cuda_functions.namespace("cuda").asarray(costs), claim, cost_limit=limit)
    assert found.verdict == (Verdict.FAILED if is_swapped else Verdict.CHECKED)
    assert len(launches.by_name["check_limit<double>"]) > 1
