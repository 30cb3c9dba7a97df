"""Continuous choices against closed forms, finer grids, brute force and the NumPy reference."""

import warnings

import numba
import numpy as np
import pytest
from life_cycles import in_units
from scipy.optimize import least_squares

from benchmarks.lifecycle_accuracy import LIFE, realistic
from verikernels import InputError, Status, Verdict
from verikernels._runtime.backends import to_host
from verikernels.lifecycle import Model, solve
from verikernels.lifecycle.cpu import powers
from verikernels.lifecycle.cuda import endogenous_grid
from verikernels.lifecycle.kernel import KERNEL
from verikernels.lifecycle.problem.model import _columns
from verikernels.lifecycle.verify import continuous_cuda
from verikernels.parameters import point_at
from verisweep.engine.agreement import differing_outputs

PENSIONS = LIFE | {"r": 0.03, "beta": 0.96, "sigma": 2, "rho": 0.97, "sigma_persistent": 0.15}
SHORT = {"n_ages": 12, "retirement_age": 8, "w": 1, "a_min": 0, "r": 0.03, "beta": 0.95, "sigma": 2.5}
SHORT |= {"n_income": 3, "rho": 0.8, "sigma_persistent": 0.25, "n_transitory": 2, "sigma_transitory": 0.2}
DEFAULT_GRID = dict.fromkeys(("a_max", "n_assets", "grid_curvature"))


def solved(backend, **parameters):
    """Every array of a solution and of its moments, on the host."""
    solution = solve(Model(**parameters), backend=backend, moments=True)
    fields = vars(solution) | vars(solution.moments)
    return {
        n: to_host(array)
        for n, array in fields.items()
        if n not in ("backend", "moments") and array is not None
    }


def test_the_best_pension_is_none(backend):
    rates = np.linspace(0, 0.5, 6)
    found = solved(backend, **PENSIONS, replacement_rate=rates, tax=0.365 * rates)
    assert (found["status"] == Status.OK).all() and (found["verdict"] == Verdict.PROVED).all()
    assert (np.diff(found["welfare"]) < 0).all()
    assert found["wealth_to_income"][0] == pytest.approx(7.36, abs=0.005)


# Seed 11 has a pension below its floor, so that the retired choose when to run out of money.
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 6, 7, 11])
def test_the_default_grid_is_accurate(backend, seed):
    parameters = realistic(seed, n_income=3 if backend == "cpu" else 7)
    found = solved(backend, **parameters)
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)
    assert found["euler_error_mean"] < 1e-3 and found["share_at_top"] < 1e-9
    finer = Model(**parameters, n_assets=6000, a_max=2 * Model(**parameters).asset_grid[-1])
    expected = to_host(solve(finer, backend=backend, certify=False, moments=True).moments.mean_assets)
    assert abs(found["mean_assets"] - expected).max() < 2e-3 * abs(expected).max()
    if "cash_floor" not in parameters:
        mpc = found["mpc"][found["policy"] >= 0]
        assert (mpc >= 0).all() and (mpc <= 1).all() and not (np.diff(found["consumption"], axis=1) < 0).any()


@pytest.mark.parametrize("sigma", [0.5, 1, 2, 3.7, 10])
@pytest.mark.parametrize(
    "own", [{"beta": 0.99}, {"beta": 0.9, "a_min": -12}, {"beta": 0.99, "bequest_weight": 3}]
)
def test_the_riskless_closed_form(backend, sigma, own):
    """Where no limit binds, consumption grows at a constant rate and spends the life's present value."""
    parameters = {"n_ages": 9, "retirement_age": 6, "n_income": 1, "w": 2, "r": 0.04, "a_min": 0}
    found = solved(backend, **parameters | own, sigma=sigma, initial_assets=1.234)
    beta, weight, ages = own["beta"], own.get("bequest_weight", 0), np.arange(9)
    shape, bequest = (1.04 * beta) ** (ages / sigma), (beta * weight) ** (1 / sigma)
    cost = shape @ 1.04**-ages + bequest * shape[-1] * 1.04**-8
    consumption = shape * (1.04 * 1.234 + 2 * (1.04 ** -ages[:6]).sum()) / cost
    # The solution is linear in assets, so the interpolation is exact but for the tails of the lottery.
    np.testing.assert_allclose(found["mean_consumption"], consumption, rtol=1e-7)
    assert found["mean_mpc"][0] == pytest.approx(1 / cost, rel=1e-7)

    def utility(c):
        return np.log(c) if sigma == 1 else c ** (1 - sigma) / (1 - sigma)

    left = beta**9 * weight * utility(bequest * consumption[-1]) if weight else 0
    assert found["welfare"] == pytest.approx(beta**ages @ utility(consumption) + left, rel=1e-7)
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)


@pytest.mark.parametrize(
    "own",
    [
        {"cash_floor": 0.45},
        {"cash_floor": 0.3, "sigma": 1, "pension": 0.1},
        {"cash_floor": 0.3, "bequest_weight": 4, "bequest_shift": 2, "survival": 0.95},
        {"cash_floor": 0.2, "a_min": -0.3, "initial_assets": 0},
        {"a_min": -3, "initial_assets": 0, "beta": 0.8, "replacement_rate": 0.6, "rho": 0.97, "n_income": 7},
        {"a_min": -1, "borrowing_limit": -0.33, "initial_assets": 0, "beta": 0.8, "pension": 0.5},
    ],
)
def test_a_search_over_a_very_fine_grid_agrees(backend, own):
    """`choice: grid` finds the global maximum without any first-order condition."""
    parameters = SHORT | own
    found, top = solved(backend, **parameters), Model(**parameters).asset_grid[-1]
    expected = solved(backend, **parameters, choice="grid", n_assets=20_000, a_max=top, grid_curvature=2)
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)
    # Most of the difference is the grid's, on which a natural limit is rounded up at every age.
    assert found["welfare"] == pytest.approx(expected["welfare"], rel=1e-3)
    assert (
        abs(found["mean_assets"] - expected["mean_assets"]).max() < 5e-3 * abs(expected["mean_assets"]).max()
    )


@pytest.mark.parametrize("seed", range(48))
def test_mixed_models_agree_with_the_reference(backend, mixed_parameters, seed):
    parameters = mixed_parameters(seed)
    parameters["sigma"] = parameters["sigma"] or 10
    if seed % 3 == 0:
        parameters |= DEFAULT_GRID
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        points = KERNEL.resolve(_columns(in_units(parameters, 5e4 if seed % 5 == 0 else 1))[0])
    outcome = KERNEL.solve(points, frozenset(KERNEL.outputs), backend)
    assert outcome.verdict[0] == (Verdict.CHECKED if outcome.status[0] == Status.LIMIT else Verdict.PROVED)
    point, stored = point_at(KERNEL.parameters, points, 0), {n: a[0] for n, a in outcome.outputs.items()}
    assert KERNEL.recompute(point, stored) == KERNEL.replay(point, stored) == ""
    kept = ("policy", "savings", "consumption", "mpc", "value")[seed % 5]
    assert not KERNEL.recheck(points, {name: outcome.outputs[name] for name in ("welfare", kept)})
    if not np.isnan(stored["mean_assets"]).any():
        np.testing.assert_allclose(stored["distribution"].sum(axis=(1, 2)), 1, rtol=1e-13)


@pytest.mark.parametrize("sigma", [1, 2.5, 10])
@pytest.mark.parametrize("factor", [1e-3, 5e4])
def test_the_unit_of_money_changes_nothing(backend, sigma, factor):
    parameters = SHORT | {"sigma": sigma, "cash_floor": 0.2, "bequest_weight": 2, "bequest_shift": 1}
    expected, found = solved(backend, **parameters), solved(backend, **in_units(parameters, factor))
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)
    # Log utility shifts V, whose size decides where rounding could spoil the floor's correction.
    for name in ("mean_assets", "mean_consumption", "assets_p50", "wealth_p90"):
        np.testing.assert_allclose(found[name] / factor, expected[name], 1e-6 if sigma == 1 else 1e-9, 1e-12)


@pytest.mark.parametrize("seed", [2, 3])
def test_least_squares_recovers_planted_preferences(backend, seed):
    def path(preferences):
        model = Model(**realistic(seed, n_income=3) | dict(zip(("beta", "sigma"), preferences, strict=True)))
        return to_host(solve(model, backend=backend, certify=False, moments=True).moments.mean_assets)

    planted = path([0.9637, 2.718])
    fit = least_squares(lambda preferences: path(preferences) - planted, [0.94, 1.5])
    np.testing.assert_allclose(fit.x, [0.9637, 2.718], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("beta", 0.96, 0.98), ("sigma", 0.95, 1.05), ("r", -0.002, 0.002), ("sigma_persistent", 0.24, 0.26)],
)
def test_outputs_do_not_jump(name, low, high):
    """The grid moves with the parameter, and the natural limit with it. A jump would dwarf its neighbours."""
    parameters = SHORT | {"a_min": -2, "initial_assets": 0, "pension": 0.3, name: np.linspace(low, high, 100)}
    found = solved("cpu", **parameters)
    for moment in ("wealth_to_income", "wealth_p50", "wealth_p90"):
        steps = np.diff(found[moment])
        # A quantile's slope changes where it passes from one node's households to the next one's.
        assert abs(np.diff(steps)).max() < (0.1 if "income" in moment else 1) * abs(steps).mean(), moment


def test_a_floor_that_never_binds_changes_nothing(backend):
    parameters = SHORT | {"pension": 0.5, "a_max": 30}
    np.testing.assert_equal(solved(backend, **parameters, cash_floor=0.1), solved(backend, **parameters))


@pytest.mark.parametrize(
    ("own", "remedy"),
    [
        ({"a_max": 1}, "raise a_max"),
        ({"n_ages": 1, "retirement_age": 1, "bequest_weight": 1e4, "a_max": 0.3}, "raise a_max"),
        ({"w": 5e4, "a_max": 4}, "raise a_max"),
        (
            {"n_assets": 20, "a_max": 100, "grid_curvature": 1, "pension": 0.3},
            "Euler error .* raise n_assets",
        ),
        (
            {"n_assets": 3, "a_max": 1e3, "grid_curvature": 1, "cash_floor": 0.2},
            "cash_floor.* raise n_assets",
        ),
        (
            {"n_assets": 20, "a_max": 99, "grid_curvature": 1, "n_income": 1, "n_transitory": 1, "beta": 1},
            "coarse for the distribution.* raise n_assets",
        ),
        ({"n_assets": 20, "a_max": 1e3, "grid_curvature": 1}, "too coarse.* raise n_assets"),
        ({"a_min": -1e4, "initial_assets": 0, "a_max": 1e4}, "too coarse.* raise n_assets"),
    ],
)
@pytest.mark.parametrize("moments", [False, True])
def test_a_grid_that_distorts_is_a_limit(backend, own, remedy, moments):
    with pytest.warns(UserWarning, match=remedy):
        solution = solve(Model(**SHORT | own), backend=backend, moments=moments)
    assert (to_host(solution.status), to_host(solution.verdict)) == (Status.LIMIT, Verdict.CHECKED)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_assets", [2, 3, 10, 300])
def test_feasibility_does_not_depend_on_the_grid(backend, n_assets):
    """Without risk, a newborn can repay the present value of its wages, and no more."""
    most = (1.03 ** -np.arange(1, 9)).sum()
    debts = -most * np.array([0, 0.999999, 1.000001])
    own = {"n_income": 1, "sigma_transitory": 0, "a_min": -20, "initial_assets": debts, "n_assets": n_assets}
    found = solved(backend, **SHORT | own)
    assert (found["status"] == Status.INFEASIBLE).tolist() == [False, False, True]
    assert found["verdict"].max() <= Verdict.CHECKED and np.isnan(found["mean_assets"][2]).all()


def test_values_beyond_float64_are_an_error(backend):
    with pytest.warns(UserWarning, match="range of float64"):
        found = solved(backend, **in_units(SHORT, 1e6) | {"sigma": 100})
    assert (found["status"], found["verdict"]) == (Status.ERROR, Verdict.UNCHECKED)


def test_results_do_not_depend_on_the_batch(backend):
    varied = {"sigma": [1, 2, 3.3, 0.7], "cash_floor": [0.4, -9, 0.2, 0.3], "a_min": [0, -2, -0.1, 0]}
    varied |= {"rho": [0.5, 0.9, 0.9, 0.95], "grid_curvature": [3, 3, 2.5, 4]}
    together = solved(backend, **SHORT | varied, initial_assets=0)
    np.testing.assert_equal(solved(backend, **SHORT | varied, initial_assets=0), together)
    for row in range(4):
        alone = solved(
            backend, **SHORT | {name: values[row] for name, values in varied.items()}, initial_assets=0
        )
        np.testing.assert_equal({name: array[row] for name, array in together.items()}, alone)


@pytest.mark.gpu
def test_launch_shapes_change_nothing(monkeypatch):
    parameters = SHORT | {"n_assets": 333, "cash_floor": [0.4, -9], "a_min": [0, -2], "initial_assets": 0}
    expected = solved("cuda", **parameters)
    for shape in ((32, 64 * 333), (96, 0), (128, 64 * 333), (256, 0)):
        for module in (endogenous_grid, continuous_cuda):
            monkeypatch.setattr(module, "launch_shape", lambda *_, shape=shape: shape)
        np.testing.assert_equal(solved("cuda", **parameters), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(96))
def test_the_back_ends_agree_as_verify_demands(mixed_parameters, seed):
    parameters = realistic(seed) if seed < 16 else mixed_parameters(seed) | DEFAULT_GRID
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        points = KERNEL.resolve(_columns(parameters | {"sigma": parameters["sigma"] or 10})[0])
    ours, theirs = (KERNEL.solve(points, frozenset(KERNEL.outputs), name) for name in ("cuda", "cpu"))
    assert (ours.status, ours.verdict) == (theirs.status, theirs.verdict)
    expected = {name: array[0] for name, array in theirs.outputs.items() if not KERNEL.outputs[name].varies}
    assert not differing_outputs({name: array[0] for name, array in ours.outputs.items()}, expected)


@pytest.mark.parametrize("curvature", [0.5, 1, 3.5, 8])
def test_a_grid_with_debt_grows_out_of_the_plain_one(curvature):
    debts = np.array([0, 1e-30, 1e-3, 0.5, 1 - 1e-12, 1, 2])
    model = Model(a_min=-debts, a_max=1 - debts, grid_curvature=curvature, n_assets=40)
    shares, plain = model.asset_grid + debts[:, None], np.linspace(0, 1, 40) ** curvature
    assert (np.diff(shares) > 0).all()
    np.testing.assert_allclose(shares[:, [0, -1]], [[0, 1]] * 7, atol=1e-15)
    np.testing.assert_allclose(shares[:2], [plain, plain], atol=1e-3)
    np.testing.assert_allclose(shares[4:6], shares[[6, 6]], atol=1e-9)
    if curvature == 1:
        np.testing.assert_allclose(shares, [plain] * 7, atol=1e-14)


@pytest.mark.parametrize("n_assets", [289, 300, 400])
@pytest.mark.parametrize("seed", [5, 44, 287])
def test_debts_are_settled_accurately_at_the_end_of_life(backend, seed, n_assets):
    """The edge of the floor, or the most that can be repaid, is then just below assets of 0."""
    parameters = realistic(seed, n_income=3)
    found, expected = (solved(backend, **parameters, n_assets=n) for n in (n_assets, 1500))
    assert found["status"] == Status.OK and found["euler_error_mean"] < 1e-3
    assert abs(found["mean_assets"] - expected["mean_assets"])[-3:].max() < 5e-3


def test_the_chain_follows_the_settings():
    asked = 0.15**2 / (1 - 0.97**2)
    default, cut, named = (
        Model(**PENSIONS, **own) for own in ({}, {"tauchen_width": 1.5}, {"discretization": "tauchen"})
    )
    assert default.process_variance == cut.process_variance == pytest.approx(asked, rel=1e-14)
    assert default.chain_variance == pytest.approx(asked, rel=1e-12) and cut.chain_variance < 0.8 * asked
    np.testing.assert_array_equal(named.transition, Model(**PENSIONS, tauchen_width=3).transition)


def test_what_continuous_choices_cannot_be_is_refused():
    with pytest.raises(InputError, match=r"sigma = 0.*set choice to grid"):
        Model(sigma=0)
    with pytest.raises(InputError, match=r"choice.*its own batch"):
        Model(choice=["grid", "continuous"])


def test_the_vectorised_powers():
    x = np.exp(np.random.default_rng(0).uniform(-700, 700, 1000))
    # Only compiled code can call them.
    log, exp = numba.njit(lambda x: powers.log(x)), numba.njit(lambda x: powers.exp(x))
    np.testing.assert_allclose([*map(log, x)], np.log(x), rtol=4e-16)
    np.testing.assert_allclose([*map(exp, np.log(x))], np.exp(np.log(x)), rtol=4e-16)
    assert [log(1.0), exp(0.0), exp(-1e4), exp(1e4)] == [0, 1, 0, np.inf]
