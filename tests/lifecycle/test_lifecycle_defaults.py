"""Hard models with no numerical parameter set: the answer is right, or a limit whose remedy works."""

import numpy as np
import pytest

from benchmarks.lifecycle_accuracy import LIFE
from verikernels import Status, Verdict
from verikernels._runtime.backends import to_host
from verikernels.lifecycle import Model, solve

USUAL = LIFE | {"r": 0.03, "beta": 0.96, "sigma": 2, "rho": 0.97, "sigma_persistent": 0.15}
USUAL |= {"initial_assets": 0}
LOW_FLOOR = USUAL | {"sigma": 4, "cash_floor": 0.001, "a_min": -3}


def proved(backend, **parameters):
    """Every array of a solution that must be ok and proved, and of its moments, on the host."""
    solution = solve(Model(**parameters), backend=backend, moments=True)
    assert (to_host(solution.status) == Status.OK).all()
    assert (to_host(solution.verdict) == Verdict.PROVED).all()
    fields = vars(solution) | vars(solution.moments)
    return {name: to_host(array) for name, array in fields.items() if name not in ("backend", "moments")}


@pytest.mark.parametrize("moments", [False, True])
def test_a_misplaced_edge_of_the_floor_is_a_limit(backend, moments):
    model = Model(**LOW_FLOOR | {"cash_floor": [-9, 0.001, 0.1, 0.001], "sigma": [4, 4, 4, 2]})
    with pytest.warns(UserWarning, match="in model 1, .*live on the cash_floor.*raise n_assets"):
        solution = solve(model, backend=backend, moments=moments)
    assert to_host(solution.status).tolist() == [Status.OK, Status.LIMIT, Status.OK, Status.OK]


@pytest.mark.parametrize(
    ("own", "welfare", "wealth"),
    [({}, -59.65, 9.21), ({"sigma": 5, "cash_floor": 0.01, "a_min": -1}, -187.28, 11.30)],
)
def test_more_points_cure_a_low_floor_with_debt(backend, own, welfare, wealth):
    """The expected numbers come from 10,000 points."""
    found = proved(backend, **LOW_FLOOR | own, n_assets=600)
    assert found["welfare"] == pytest.approx(welfare, rel=2e-3)
    assert found["wealth_to_income"] == pytest.approx(wealth, rel=2e-3)


def test_wealth_that_depends_on_the_grid_is_a_limit_though_welfare_does_not(backend):
    """These households live on the floor when young, and hardly care at which age they leave it."""
    parameters = LOW_FLOOR | {"a_min": -10, "beta": 0.928, "sigma": 5, "r": 0.054, "n_income": 1}
    parameters |= {"sigma_transitory": 0.2, "n_transitory": 3, "bequest_weight": 1, "bequest_shift": 3}
    with pytest.warns(UserWarning, match=r"welfare as 0\.0.% .* raise n_assets"):
        solve(Model(**parameters), backend=backend)
    assert proved(backend, **parameters, n_assets=600)["wealth_to_income"] == pytest.approx(3.481, rel=1e-3)


def test_rounding_near_a_low_floor_names_the_remedy_that_works(backend):
    parameters = USUAL | {"sigma": 10, "cash_floor": 0.01, "a_min": -0.5}
    with pytest.warns(UserWarning, match="cash_floor .* raise n_assets, tenfold"):
        solution = solve(Model(**parameters), backend=backend, moments=True)
    assert to_host(solution.status) == Status.ERROR
    assert np.isnan(to_host(solution.welfare)) and np.isnan(to_host(solution.moments.mean_assets)).all()
    assert proved(backend, **parameters, n_assets=3000)["welfare"] == pytest.approx(-2_525_657, rel=1e-5)


@pytest.mark.parametrize(
    ("own", "ages", "expected"),
    [
        ({"cash_floor": 0.1}, [44, 50, 56], [0.074, 0.087, 0.109]),
        ({"cash_floor": 0.3}, [44, 50, 56], [0.120, 0.124, 0.090]),
        (
            {"cash_floor": 0.5, "a_min": -0.2, "beta": 0.977, "sigma": 5, "r": 0.069, "rho": 0}
            | {"sigma_persistent": 0.25, "n_income": 3, "replacement_rate": 0.4},
            [2, 3, 4],
            [0.149, 0.226, 0.158],
        ),
    ],
)
def test_the_propensity_to_consume_under_a_floor(backend, own, ages, expected):
    """The expected numbers are mean slopes of consumption on 10,000 points, where few cells hold a jump."""
    found = proved(backend, **USUAL | {"n_income": 5} | own)
    np.testing.assert_allclose(found["mean_mpc"][ages], expected, atol=2.5e-3)
    assert (found["mpc"] >= 0).all() and (found["mpc"] <= 1).all()


def test_a_lift_that_raises_late_consumption_is_a_limit(backend):
    parameters = {"n_ages": 60, "retirement_age": 40, "w": 1, "sigma": 1, "beta": 0.9, "r": 0.03}
    parameters |= {"n_income": 1, "a_min": -30, "initial_assets": 0}
    with pytest.warns(UserWarning, match="consumption late in life.* raise n_assets"):
        assert to_host(solve(Model(**parameters), backend=backend).status) == Status.LIMIT
    ages = np.arange(60)
    exact = (0.9 * 1.03) ** ages * (1.03 ** -ages[:40]).sum() / (0.9**ages).sum()
    found = proved(backend, **parameters, n_assets=3000)
    np.testing.assert_allclose(found["mean_consumption"], exact, rtol=1e-4)


@pytest.mark.parametrize("n_assets", [3000, 10_000])
def test_more_points_end_the_euler_errors_at_a_natural_limit(backend, n_assets):
    parameters = {"n_ages": 80, "retirement_age": 56, "w": 1, "a_min": -3, "initial_assets": 0, "r": 0.076}
    parameters |= {"beta": 0.883, "sigma": 0.5, "rho": 0.97, "sigma_persistent": 0.25, "n_income": 3}
    parameters |= {"sigma_transitory": 0.5, "n_transitory": 3, "normalize_income": True}
    parameters |= {"replacement_rate": 0.05, "bequest_weight": 1, "bequest_shift": 10}
    found = proved(backend, **parameters, n_assets=n_assets)
    assert found["wealth_to_income"] == pytest.approx(0.336, abs=5e-4)


@pytest.mark.parametrize("limit", [0, -0.1, -1, 0.5])
def test_room_below_the_borrowing_limit_changes_nothing(backend, limit):
    parameters = USUAL | {"replacement_rate": 0.4, "n_income": 5, "initial_assets": max(limit, 0)}
    found = proved(backend, **parameters | {"a_min": -5, "borrowing_limit": limit})
    expected = proved(backend, **parameters | {"a_min": limit})
    # Each of the two grids is within 0.2% of the truth.
    for name in ("welfare", "wealth_to_income"):
        assert found[name] == pytest.approx(expected[name], rel=2e-3)


@pytest.mark.parametrize("curvature", [0.5, 1, 3.5, 8])
def test_a_grid_with_a_borrowing_limit_grows_out_of_the_plain_one(curvature):
    limits = [-1, -1 + 1e-15, -0.5, 0, 1, 3]
    grids = Model(a_min=-1, a_max=3, borrowing_limit=limits, grid_curvature=curvature, n_assets=40).asset_grid
    assert (np.diff(grids) > 0).all() and (grids[:, [0, -1]] == [-1, 3]).all()
    np.testing.assert_allclose(grids[1], grids[0], atol=0.02)
    if curvature == 1:
        np.testing.assert_allclose(grids, [np.linspace(-1, 3, 40)] * 6, atol=1e-14)


def test_an_unset_a_min_suits_any_unit_of_money(backend):
    unset = {name: value for name, value in USUAL.items() if name not in ("a_min", "initial_assets")}
    ratios = proved(backend, **unset | {"w": [1e-3, 1, 5e4], "n_income": 3})["wealth_to_income"]
    np.testing.assert_allclose(ratios, ratios[1], rtol=1e-9)
