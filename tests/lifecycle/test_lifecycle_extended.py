"""Retirement, mortality, bequests, taxes, the floor and transitory shocks."""

import math

import numpy as np
import pytest
from life_cycles import grid_model
from scipy.special import roots_hermitenorm

from verikernels import InputError, Status, Verdict
from verikernels._runtime.backends import to_backend, to_host
from verikernels.lifecycle import Model, Solution, solve, verify
from verikernels.lifecycle.cuda import solve as cuda
from verikernels.lifecycle.verify import cuda as verify_cuda
from verikernels.lifecycle.verify.reference import BruteForce

pytestmark = pytest.mark.filterwarnings("ignore:.*(a_max|nobody retires)")


def by_the_definition(p):
    """Every choice's value, (age, asset, income, choice), written from the manual and not from the tables."""
    chain = grid_model(
        **{name: p[name] for name in ("n_income", "rho", "sigma_persistent", "discretization")}
    )
    n, sigma, retire = p["n_assets"], p["sigma"], p["retirement_age"]
    grid = p["a_min"] + (p["a_max"] - p["a_min"]) * (np.arange(n) / (n - 1)) ** p["grid_curvature"]
    nodes, weights = roots_hermitenorm(p["n_transitory"] if p["sigma_transitory"] else 1)
    weights, shocks = weights / weights.sum(), np.exp(p["sigma_transitory"] * nodes)
    persistent = chain.income_levels
    if p["normalize_income"]:
        persistent, shocks = persistent / (chain.stationary @ persistent), shocks / (weights @ shocks)

    def u(x):
        with np.errstate(all="ignore"):
            return np.where(
                x >= 0, np.log(abs(x)) if sigma == 1 else abs(x) ** (1 - sigma) / (1 - sigma), -np.inf
            )

    choices = np.empty((p["n_ages"], n, len(persistent), len(shocks), n))
    for age in reversed(range(p["n_ages"])):
        last = age == p["n_ages"] - 1
        s = 0 if last else p["survival"][age]
        for z, e in np.ndindex(choices.shape[2:4]):
            moves = chain.transition[z] if age + 1 < retire else np.eye(len(persistent))[z]
            terms = [(p["beta"] * (1 - s) * p["bequest_weight"], u(grid + p["bequest_shift"]))]
            for to, shock in np.ndindex(choices.shape[2:4]) if s else ():
                later = choices[age + 1, :, to, shock].max(axis=1)
                terms.append((p["beta"] * s * moves[to] * weights[shock], later))
            future = sum(weight * term for weight, term in terms if weight)
            y = (1 - p["tax"]) * p["w"] * p["age_profile"][age] * persistent[z] * shocks[e]
            if age >= retire:
                y = (
                    p["pension"]
                    + p["replacement_rate"] * p["w"] * p["age_profile"][retire - 1] * persistent[z]
                )
            cash = np.maximum(
                (1 + p["r"]) * grid + y, -np.inf if p["cash_floor"] is None else p["cash_floor"]
            )
            c = cash[:, None] - grid
            allowed = (c > 0) & (grid >= p["borrowing_limit"]) & ((grid >= 0) | (not last))
            choices[age, :, z, e] = np.where(allowed, u(c) + future, -np.inf)
    at_birth = [np.interp(p["initial_assets"], grid, node) for node in np.eye(n)]
    return choices.reshape(p["n_ages"], n, -1, n), np.outer(at_birth, np.outer(chain.stationary, weights))


@pytest.mark.parametrize("seed", range(120))
def test_brute_force_with_all_features(backend, seed, mixed_parameters):
    parameters = mixed_parameters(seed)
    model = grid_model(**parameters)
    solution = solve(model, backend=backend)
    value, policy = to_host(solution.value), to_host(solution.policy)
    choices, newborns = by_the_definition(parameters)
    best = choices.max(axis=3)
    # Logarithms pass through 0. Otherwise a value is right to its own size, but for c's cancellation.
    close = {"rtol": 1e-10, "atol": 1e-12, "equal_nan": False}
    np.testing.assert_allclose(value, best, **close)
    np.testing.assert_allclose(BruteForce(model).solve()[0], best, **close)
    assert ((policy == -1) == np.isneginf(best)).all()
    np.testing.assert_allclose(np.take_along_axis(choices, policy[..., None], 3)[..., 0], best, **close)
    welfare = newborns[newborns > 0] @ best[0][newborns > 0]
    assert to_host(solution.welfare) == pytest.approx(welfare, rel=1e-10)
    assert to_host(solution.status) == (Status.OK if welfare > -np.inf else Status.INFEASIBLE)
    assert to_host(solution.verdict) == Verdict.PROVED
    assets, incomes = np.indices(best.shape[1:]).reshape(2, -1)
    late = BruteForce(model).late_values(assets, incomes)
    np.testing.assert_allclose(late, best[max(len(best) - 2, 0)].ravel(), **close)


def test_a_floor_makes_choices_that_are_not_concave(backend):
    """Stopping at the first decline would be wrong here, and the verifier says so."""
    sizes = {"n_ages": 4, "n_assets": 120, "n_income": 1, "retirement_age": 1}
    model = grid_model(**sizes, w=2, a_min=0, a_max=10, cash_floor=1)
    solution, brute = solve(model, backend=backend), BruteForce(model)
    value, policy = brute.solve()
    assert (to_host(solution.policy) == policy).all()
    choices = brute.utility(brute.cash(0) - brute.grid) + brute.future(0, value[1])[:, 0]
    with np.errstate(invalid="ignore"):
        policy[0, :, 0] = first_peaks = (np.diff(choices, append=-np.inf) <= 0).argmax(axis=1)
    value[0, :, 0] = choices[np.arange(120), first_peaks]
    assert (policy != to_host(solution.policy)).any()
    answer = (to_backend(array, backend) for array in (value, policy, np.array(brute.welfare(value[0]))))
    assert to_host(verify(model, Solution(*answer)).verdict) == Verdict.FAILED


@pytest.mark.parametrize(
    "other",
    [
        {"tax": 0.1000001},
        {"pension": 1.000001},
        {"replacement_rate": 0.3000001},
        {"retirement_age": 4},
        {"survival": [0.9, 0.9, 0.900001, 0.9, 0.9]},
        {"age_profile": [1, 1.000001, 1, 1, 1]},
        {"bequest_weight": 2.00001},
        {"bequest_shift": 1.000001},
        {"borrowing_limit": 0.5},
        {"cash_floor": 2.50001},
        {"grid_curvature": 2.00001},
        {"sigma_transitory": 0.200001},
        {"normalize_income": True},
    ],
    ids=lambda other: next(iter(other)),
)
def test_the_answer_to_a_nearby_model_is_rejected(backend, other):
    own = {"n_ages": 5, "n_assets": 40, "n_income": 3, "retirement_age": 3, "survival": 0.9, "a_min": -1}
    own |= {"tax": 0.1, "pension": 1, "replacement_rate": 0.3, "bequest_weight": 2, "bequest_shift": 1}
    own |= {"cash_floor": 2.5, "grid_curvature": 2, "sigma_transitory": 0.2}
    answer = solve(grid_model(**own | other), backend=backend)
    assert to_host(answer.verdict) == Verdict.PROVED
    assert to_host(verify(grid_model(**own), answer).verdict) == Verdict.FAILED


def test_the_riskless_model_converges_to_its_closed_form(backend):
    """With no limit binding, consumption grows by (beta s (1 + r))^(1 / sigma), and uses up all wealth."""
    age, r, sigma, beta = np.arange(12), 0.04, 2.5, 0.98
    profile, survival = 1 + 0.1 * age - 0.01 * age**2, 1 - 0.002 * age
    income = np.where(age < 8, 0.8 * profile, 0.1 + 0.3 * profile[7])
    path = np.cumprod([1, *(beta * survival[:-1] * (1 + r)) ** (1 / sigma)])
    path *= (income @ (1 + r) ** -age) / (path @ (1 + r) ** -age)
    welfare = np.cumprod([1, *beta * survival[:-1]]) @ path ** (1 - sigma) / (1 - sigma)
    model = {"n_ages": 12, "n_income": 1, "w": 1, "r": r, "sigma": sigma, "beta": beta, "tax": 0.2}
    model |= {"age_profile": profile, "survival": survival, "a_min": -1, "a_max": 3, "initial_assets": 0}
    model |= {"retirement_age": 8, "pension": 0.1, "replacement_rate": 0.3}
    for n_assets in (41, 401, 4001):
        solution, step = (
            solve(grid_model(**model, n_assets=n_assets), backend=backend, moments=True),
            4 / n_assets,
        )
        # Choices are off by the grid's step. That costs welfare only to second order.
        assert abs(to_host(solution.moments.mean_consumption) - path).max() < 1.5 * step
        assert 0 < welfare - to_host(solution.welfare) < 8 * step**2
        assert 0 < to_host(solution.moments.euler_error_max) < 3 * step


def test_values_are_not_floored_at_a_penalty(backend):
    solution = solve(grid_model(sigma=5, w=0.001, n_income=1, n_ages=1, a_min=0), backend=backend)
    assert to_host(solution.welfare) == pytest.approx(-(0.001**-4) / 4, rel=1e-13)


def test_log_utility_is_the_limit_of_the_powers(backend):
    model = grid_model(sigma=[1, 1 + 1e-6], n_assets=31, n_income=35, beta=1, n_ages=4)
    log, power = to_host(solve(model, backend=backend).welfare)
    assert power + 4 / (1 + 1e-6 - 1) == pytest.approx(log, abs=1e-4)


@pytest.mark.parametrize("zero", [{"beta": 0}, {"survival": 0}, {"survival": 1, "bequest_weight": 3}])
def test_a_term_of_zero_weight_is_absent(backend, zero):
    """Tomorrow is -inf for one in deep debt, and so is a bequest of debt."""
    model = grid_model(
        a_min=-9, a_max=9, n_assets=19, n_ages=3, n_income=1, w=5, r=0, initial_assets=-5, **zero
    )
    solution = solve(model, backend=backend)
    value = to_host(solution.value)
    assert np.isneginf(value[-1, 0]) and np.isfinite(value[0, 4:]).all() and not np.isnan(value).any()
    assert (to_host(solution.status), to_host(solution.verdict)) == (Status.OK, Verdict.PROVED)


@pytest.mark.parametrize(("sigma", "left"), [(0.5, 0), (1, 1), (2, 1)])
def test_a_bequest_of_nothing_is_ruinous_from_sigma_1_on(backend, sigma, left):
    model = grid_model(sigma=sigma, n_ages=1, n_income=1, a_min=0, n_assets=5, bequest_weight=1e-9)
    assert to_host(solve(model, backend=backend).policy)[0, 0, 0] == left


def test_a_limit_on_a_node_allows_that_node(backend):
    limits = np.round(np.arange(-9, 10) / 10, 1)
    model = grid_model(a_min=-1, a_max=2, n_assets=31, n_income=1, n_ages=2, beta=0, borrowing_limit=limits)
    policy = to_host(solve(model, backend=backend).policy)[:, :, -1, 0]
    assert policy.T.tolist() == [[*range(1, 20)], [10] * 10 + [*range(11, 20)]]


def test_an_overflowing_bequest_is_an_error(backend):
    model = grid_model(sigma=60, a_min=0, grid_curvature=4, bequest_weight=[0, 1], n_ages=2, n_income=1)
    assert to_host(solve(model, backend=backend).status).tolist() == [Status.OK, Status.ERROR]


def test_the_income_axis():
    model = grid_model(
        n_income=2, sigma_transitory=0.1, n_transitory=3, discretization="rouwenhorst", rho=0.6
    )
    z, shock = 0.02058 / 0.8, 0.1 * math.sqrt(3)
    expected = [level + passing for level in (-z, z) for passing in (-shock, 0, shock)]
    np.testing.assert_allclose(np.log(model.income_levels), expected, rtol=1e-13)
    np.testing.assert_allclose(model.stationary, np.array([1, 4, 1, 1, 4, 1]) / 12, rtol=1e-14)
    np.testing.assert_allclose(model.transition[2], np.outer([0.8, 0.2], [1, 4, 1]).ravel() / 6, rtol=1e-14)
    model = grid_model(sigma_persistent=0.2, sigma_transitory=0.3, normalize_income=True)
    assert model.stationary @ model.income_levels == pytest.approx(1, rel=1e-14)


def test_profiles_make_a_batch_when_they_have_two_axes():
    assert grid_model(n_ages=2, survival=[0.9, 0]).shape == (2, 300, 15)
    assert grid_model(n_ages=2, survival=np.full((3, 2), 0.9)).shape == (3, 2, 300, 15)
    assert grid_model(n_ages=2, survival=[[0.9, 0], 0.5], beta=[1, 2]).shape == (2, 2, 300, 15)
    assert solve(
        grid_model(survival=np.ones((0, 10))), backend="cpu", moments=True
    ).moments.mean_assets.shape == (
        0,
        10,
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"survival": [0.9] * 9}, r"has 9 value\(s\), and n_ages is 10"),
        ({"age_profile": []}, r"has 0 value\(s\)"),
        ({"survival": [1] * 9 + [1.01]}, "must be at most 1, but is 1.01 at age 9"),
        ({"survival": -0.1}, "survival = -0.1: must be at least 0"),
        ({"age_profile": [1] * 9 + [np.nan]}, "finite numbers only"),
        ({"age_profile": [True] * 10}, "finite numbers only"),
        ({"age_profile": np.ones((2, 10, 1))}, "finite numbers only"),
        ({"survival": "life.csv"}, "must be a number, or an array"),
        ({"retirement_age": 65}, "ages count from 0"),
        ({"retirement_age": 0}, "at least 1"),
        ({"tax": 20}, "at most 1"),
        ({"borrowing_limit": 5}, "at most a_max"),
        ({"sigma_transitory": [0, 0.1]}, "its own batch"),
        ({"sigma_transitory": 300}, "range of float64"),
        ({"sigma_transitory": 0.1, "n_transitory": 70}, "times n_income must be at most 1,024"),
        ({"w": 1e200, "age_profile": 1e200}, "range of float64"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        grid_model(**parameters)


@pytest.mark.parametrize(
    ("slip", "remedy"), [({"borrowing_limit": -2}, "lower a_min"), ({"pension": 1}, "retires")]
)
def test_a_parameter_without_effect_is_pointed_out(slip, remedy):
    with pytest.warns(UserWarning, match=remedy) as caught:
        Model(**slip)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.gpu
def test_launch_shapes_change_nothing(monkeypatch, mixed_parameters):
    sizes = {"n_assets": 333, "n_income": 10, "n_transitory": 3, "sigma_transitory": 0.2}
    model = grid_model(**mixed_parameters(1) | sizes | {"bequest_weight": [0, 2], "beta": 0.9})
    expected = solve(model, backend="cuda")
    shapes = [
        (cuda.SEARCH_STAGED, 32, 12 * 333),
        (cuda.SEARCH_STAGED, 512, 12 * 333),
        (cuda.SEARCH_IN_PLACE, 64, 0),
    ]
    for shape, tile in zip(shapes, [0, *verify_cuda.CHECK_STAGED], strict=True):
        monkeypatch.setattr(cuda, "search_shape", lambda *_, shape=shape: shape)
        monkeypatch.setattr(verify_cuda, "income_tile", lambda *_, tile=tile: tile)
        found = solve(model, backend="cuda")
        for name in ("value", "policy", "error_bound", "verdict"):
            assert to_host(getattr(found, name)).tobytes() == to_host(getattr(expected, name)).tobytes(), name


@pytest.mark.parametrize(("a_min", "a_max"), [(-0.6, 2.4), (-0.9, 2.1), (-2.1, 0.9), (-0.3, 0.7)])
def test_a_bequest_that_is_0_but_for_rounding_is_0(backend, a_min, a_max):
    """The newborn can afford the node that leaves nothing, and not the next."""
    given = {"n_ages": 1, "n_income": 1, "n_assets": 11, "a_min": a_min, "a_max": a_max, "r": 0, "w": 0.04}
    model = grid_model(**given, bequest_weight=1, initial_assets=0, sigma=[0.5, 2, 30])
    solution = solve(model, backend=backend)
    assert to_host(solution.verdict).tolist() == [Verdict.PROVED] * 3
    expected = [0.4, -np.inf, -np.inf]
    np.testing.assert_allclose(to_host(solution.welfare), expected, rtol=1e-13)
