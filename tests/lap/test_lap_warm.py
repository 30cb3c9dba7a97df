"""Warm starts, and the phases on the GPU that they lean on."""

import numpy as np
import pytest
from test_lap_answers import FAMILIES, FIELDS, assert_optimal, random_case, solve

from verikernels import Status, Verdict, lap
from verikernels._runtime import cuda_functions
from verikernels.lap.cuda import solve as cuda_solver

FEW_ROWS = [(32, 32), (33, 33), (64, 2048), (2049, 64)]


def before_and_after(family, rows, cols, every=100, seed=0):
    """Some rows get the costs of a new member of the same family."""
    pool = lap.generate(family, 2 * rows, cols, seed=seed, backend="cpu")
    after = pool[:rows].copy()
    after[::every] = pool[rows::every]
    return pool[:rows], after


@pytest.mark.parametrize("shape", [*FEW_ROWS, (300, 300), (330, 300), (1030, 1030), (1030, 1060)])
@pytest.mark.parametrize("family", FAMILIES)
def test_new_rows_are_matched_exactly(backend, family, shape):
    before, after = before_and_after(family, *shape, every=25)
    found = assert_optimal(after, backend, warm_start=solve(before, backend))
    assert solve(after, backend, warm_start=found).objective == pytest.approx(found.objective, rel=1e-13)


@pytest.mark.parametrize("shape", [(65, 65), (128, 128), (100, 140), (1280, 256)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_in_which_few_and_many_rows_change(backend, family, shape):
    before, few = before_and_after(family, *shape, every=shape[0] // 2)
    batch = np.stack([few, before_and_after(family, *shape, every=2)[1], before])
    found = solve(batch, backend, warm_start=solve(np.stack([before] * 3), backend))
    assert (found.verdict == Verdict.PROVED).all() and found.n_paths[2] == 0
    assert found.objective == pytest.approx(solve(batch, backend).objective, rel=1e-13)


@pytest.mark.parametrize("seed", range(24))
def test_any_costs_after_a_change(backend, seed):
    costs, options = random_case(seed + 2000, [256, 257, 300])
    changed = costs.copy()
    changed[::17] = np.random.default_rng(seed).permuted(changed[::17], axis=1)
    assert_optimal(changed, backend, **options, warm_start=assert_optimal(costs, backend, **options))


@pytest.mark.parametrize("shape", [(40, 40), (130, 70), (1030, 1030)])
@pytest.mark.parametrize(("bad", "maximize"), [(np.nan, False), (-np.inf, False), (np.inf, True)])
def test_a_bad_entry_is_found_beside_a_vast_one(backend, shape, bad, maximize):
    costs = np.random.default_rng(0).random(shape)
    options = {"maximize": maximize, "warm_start": solve(costs, backend, maximize=maximize)}
    costs[0, 1] = -1e250 if maximize else 1e250
    assert_optimal(costs, backend, **options)
    costs[-1, -1] = bad
    assert solve(costs, backend, errors="status", **options).status == Status.ERROR


def test_a_distance_that_rounding_absorbs_makes_no_cycle(backend):
    """A row here comes nearer by so little that its offers stay the same."""
    assert_optimal(lap.generate("geometric", 520, seed=10, backend="cpu").round(3), backend)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["geometric", "low_rank"])
def test_structured_costs_take_a_fraction_of_the_steps(family):
    before, after = before_and_after(family, 2048, 2048, seed=5)
    cold, warm = (solve(after, "cuda", warm_start=start) for start in (None, solve(before, "cuda")))
    assert warm.verdict == Verdict.PROVED and 2 * warm.n_steps < cold.n_steps


@pytest.mark.gpu
def test_columns_left_over_are_exchanged_among_candidates():
    """A search of the full matrix would scan hundreds of rows for each of them."""
    before, after = before_and_after("uniform", 1500, 1530, every=30)
    found = assert_optimal(after, "cuda", warm_start=solve(before, "cuda"))
    assert found.n_steps < 1500


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1030, 1030), (1030, 1060), (70, 1300)])
@pytest.mark.parametrize("family", ["uniform", "integer", "geometric"])
def test_the_team_and_the_batch_change_nothing(monkeypatch, family, shape):
    before, after = before_and_after(family, *shape, every=20)
    alone = solve(after, "cuda", warm_start=solve(before, "cuda"))
    for processors in (3, 25):
        limits = type(cuda_solver.device_limits())(processors, cuda_solver.device_limits().shared_bytes)
        monkeypatch.setattr(cuda_functions, "_limits", lambda _, limits=limits: limits)
        batch = solve([before, *[after] * 5], "cuda", warm_start=solve([after, *[before] * 5], "cuda"))
        for name in FIELDS:
            assert getattr(batch, name)[-1].tobytes() == getattr(alone, name).tobytes(), name
