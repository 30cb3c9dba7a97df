import numpy as np
import pytest
from life_cycles import grid_model

from verikernels import Status, Verdict
from verikernels._runtime.backends import back_end, backend_of, to_host
from verikernels.lifecycle import solve
from verikernels.lifecycle.verify import reference_moments
from verikernels.lifecycle.verify.reference import BruteForce

pytestmark = pytest.mark.filterwarnings("ignore:.*(a_max|nobody retires)")

AGE = np.arange(20)
RICH = {
    **{"n_ages": 20, "n_assets": 150, "n_income": 4, "n_transitory": 3, "retirement_age": 14},
    **{"age_profile": 1 + 0.1 * AGE - 0.005 * AGE**2, "survival": 1 - 0.0006 * AGE**2, "w": 1, "tax": 0.2},
    **{"sigma_persistent": 0.2, "rho": 0.9, "sigma_transitory": 0.3, "discretization": "rouwenhorst"},
    **{"replacement_rate": 0.3, "cash_floor": 0.25, "bequest_weight": 2, "bequest_shift": 2, "sigma": 2.5},
    **{"a_min": -0.3, "a_max": 25, "grid_curvature": 2, "initial_assets": 0.2, "beta": 0.93, "r": 0.03},
}


def moments_of(solution):
    return {name: to_host(array) for name, array in vars(solution.moments).items() if array is not None}


@pytest.mark.parametrize("seed", range(120))
def test_moments_meet_their_definitions(backend, seed, mixed_parameters):
    model = grid_model(**mixed_parameters(seed))
    solution, brute = solve(model, backend=backend, moments=True), BruteForce(model)
    found, policy = moments_of(solution), to_host(solution.policy)
    mass = reference_moments.distribution(brute, policy)
    np.testing.assert_allclose(found.pop("distribution"), mass, rtol=1e-13)
    expected = reference_moments.moments(brute, policy, mass)
    assert found.keys() == expected.keys()
    for name in found:
        # Sums of some thousand terms, in another order.
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10, atol=1e-12, err_msg=name)
    assert to_host(solution.verdict) == Verdict.PROVED
    assert to_host(solution.error_bound) == to_host(solve(model, backend=backend).error_bound)


def test_moments_agree_with_a_simulated_panel(backend):
    model, n, rng = grid_model(**RICH), 200_000, np.random.default_rng(0)
    solution = solve(model, backend=backend, moments=True)
    found, policy, grid = moments_of(solution), to_host(solution.policy), model.asset_grid
    levels = model.income_levels

    def draw(chances):
        return (rng.random((n, 1)) > np.cumsum(chances, axis=-1)[..., :-1]).sum(axis=1)

    def close(sample, mean):
        """Five standard errors."""
        assert abs(sample.mean() - mean) <= 5 * sample.std() / len(sample) ** 0.5 + 1e-12

    i = draw([np.interp(0.2, grid, node) for node in np.eye(150)])
    k, alive, wealth, incomes, limited = draw(model.stationary), np.ones(n, bool), [], [], []
    for age in AGE:
        y = 0.8 * RICH["age_profile"][age] * levels[k]
        if age >= 14:
            y = 0.3 * RICH["age_profile"][13] * levels[k // 3 * 3 + 1]
        own, j = 1.03 * grid[i] + y, policy[age, i, k]
        close(grid[i][alive], found["mean_assets"][age])
        close(y[alive], found["mean_income"][age])
        close((np.maximum(own, 0.25) - grid[j])[alive], found["mean_consumption"][age])
        close(np.maximum(0.25 - own, 0)[alive], found["mean_transfers"][age]) if age > 14 else None
        wealth, incomes, limited = [*wealth, grid[i][alive]], [*incomes, y[alive]], [*limited, j[alive] == 0]
        i, k = j, draw(model.transition[k]) if age < 13 else k
        alive &= rng.random(n) < RICH["survival"][age]

    # The pooled panel is worth at least 200,000 independent draws.
    wealth = np.concatenate(wealth)
    gini = abs(wealth - rng.permutation(wealth)).mean() / (2 * wealth.mean())
    assert found["wealth_gini"] == pytest.approx(gini, rel=0.01)
    assert found["wealth_to_income"] == pytest.approx(wealth.sum() / np.concatenate(incomes).sum(), rel=0.01)
    assert 0.01 < found["share_constrained"] == pytest.approx(np.concatenate(limited[:-1]).mean(), abs=0.003)
    for percent in (10, 25, 50, 75, 90, 99):
        quantile = found[f"wealth_p{percent}"]
        assert (wealth < quantile).mean() - 0.005 < percent / 100 < (wealth <= quantile).mean() + 0.005
    assert found["share_at_top"] == 0 and found["mean_transfers"][-1] > 0


def test_the_distribution_is_not_an_age_off(backend):
    """A wage of 4 at the first age alone is spent in equal parts."""
    sizes = {"n_ages": 4, "n_assets": 5, "n_income": 1}
    model = grid_model(**sizes, a_min=0, a_max=4, w=4, r=0, beta=1, retirement_age=1)
    found = moments_of(solve(model, backend=backend, moments=True))
    assert found["mean_assets"].tolist() == [0, 3, 2, 1]
    assert found["mean_income"].tolist() == [4, 0, 0, 0]
    assert found["mean_consumption"].tolist() == [1, 1, 1, 1]
    assert [found[f"wealth_p{percent}"] for percent in (10, 25, 50, 75, 90)] == [0, 0, 1, 2, 3]
    assert (found["wealth_to_income"], found["share_constrained"], found["euler_error_max"]) == (1.5, 0, 0)
    assert found["wealth_gini"] == pytest.approx(20 / 16 / 3, rel=1e-15)


def test_the_distribution_gives_the_welfare_that_the_solver_claims(backend):
    model = grid_model(**RICH)
    solution, brute = solve(model, backend=backend, moments=True), BruteForce(model)
    mass, left = to_host(solution.moments.distribution), model.asset_grid[to_host(solution.policy)]
    survival = np.append(RICH["survival"][:-1], 0)
    felicity = brute.utility(np.array([*map(brute.cash, AGE)]) - left)
    felicity += 0.93 * (1 - survival)[:, None, None] * 2 * brute.utility(left + 2)
    weights = np.cumprod([1, *0.93 * survival[:-1]])
    assert weights @ (mass * felicity).sum(axis=(1, 2)) == pytest.approx(to_host(solution.welfare), rel=1e-12)


def test_mass_is_conserved_over_a_long_life(backend):
    model = grid_model(n_ages=1000, n_assets=40, n_income=21, discretization="rouwenhorst", beta=0.93)
    mass = to_host(solve(model, backend=backend, moments=True).moments.distribution)
    np.testing.assert_allclose(mass.sum(axis=(1, 2)), 1, rtol=1e-12)
    assert mass.min() >= 0


def test_moments_are_bit_identical_from_run_to_run_and_in_any_batch(backend):
    rng = np.random.default_rng(0)
    varied = {
        "beta": rng.uniform(0.85, 1, 40),
        "rho": rng.uniform(0, 0.95, 40),
        "sigma": rng.choice([1, 2, 2.5], 40),
    }
    varied |= {"grid_curvature": rng.choice([1, 2, 2.5], 40), "survival": rng.uniform(0.8, 1, (40, 20))}
    varied |= {"normalize_income": rng.random(40) < 0.5, "retirement_age": rng.integers(1, 21, 40)}
    batch, again = (
        moments_of(solve(grid_model(**RICH | varied), backend=backend, moments=True)) for _ in "12"
    )
    for row in range(0, 40, 7):
        model = grid_model(**RICH | {name: values[row] for name, values in varied.items()})
        for name, alone in moments_of(solve(model, backend=backend, moments=True)).items():
            assert alone.tobytes() == batch[name][row].tobytes() == again[name][row].tobytes(), name


@pytest.mark.gpu
@pytest.mark.parametrize("n_assets", [150, 25_000])
def test_back_ends_agree(n_assets):
    model = grid_model(**RICH | {"n_assets": n_assets, "sigma": 2})
    device, host = (solve(model, backend=backend, moments=True) for backend in ("cuda", "cpu"))
    assert all(backend_of(array) == "cuda" for array in vars(device.moments).values() if array is not None)
    assert (to_host(device.moments.distribution) == host.moments.distribution).all()
    for name, found in moments_of(device).items():
        np.testing.assert_allclose(found, getattr(host.moments, name), rtol=1e-11, atol=1e-14, err_msg=name)


def test_a_limit_that_cannot_be_repaid_gives_no_nan(backend):
    model = grid_model(
        **RICH
        | {"a_min": -200, "borrowing_limit": -150, "grid_curvature": 1, "n_assets": 900}
        | {"cash_floor": None, "bequest_weight": 0}
    )
    solution = solve(model, backend=backend, moments=True)
    assert (to_host(solution.status), to_host(solution.verdict)) == (Status.OK, Verdict.PROVED)
    assert np.isneginf(to_host(solution.value)).any() and not np.isnan(to_host(solution.value)).any()
    assert all(np.isfinite(array).all() for array in moments_of(solution).values())


@pytest.mark.parametrize(
    ("damage", "column"),
    [("leak", 0), ("older", 0), ("tally", 0), ("tally", 1), ("tally", 2), ("tally", 3), ("tally", 4)],
)
def test_damaged_moments_are_rejected(backend, monkeypatch, damage, column):
    module = back_end("verikernels.lifecycle", f"{backend}.forward")
    carry = module.carry

    def damaged(tables, policy, mass, pooled, tallies):
        carry(tables, policy, mass, pooled, tallies)
        if damage == "leak":
            mass[1, 7] *= 1 - 1e-7
        elif damage == "older":
            tallies[1, :-1] = tallies[1, 1:].copy()
        else:
            tallies[1, 7, column] += 1e-6

    monkeypatch.setattr(module, "carry", damaged)
    solution = solve(grid_model(**RICH | {"beta": [0.9, 0.93, 0.96]}), backend=backend, moments=True)
    assert to_host(solution.verdict).tolist() == [Verdict.PROVED, Verdict.FAILED, Verdict.PROVED]


def test_a_short_grid_is_pointed_out_once(backend, recwarn):
    solve(grid_model(**RICH), backend=backend, moments=True)
    assert not recwarn
    solve(grid_model(**RICH | {"a_max": [25, 1, 2]}), backend=backend, moments=True)
    (warning,) = recwarn
    assert "in 2 of 3 models" in str(warning.message) and "raise a_max" in str(warning.message)
