"""Policies against 80-digit arithmetic, where float64's rounding is close to hiding them."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from life_cycles import ON_GRID, grid_model

from verikernels import Status, Verdict
from verikernels._runtime.backends import to_backend, to_host
from verikernels.lifecycle import Solution, solve, verify
from verikernels.lifecycle.parameters import resolve
from verikernels.lifecycle.problem.model import _columns
from verikernels.lifecycle.revisions import may_lose_choices
from verikernels.lifecycle.verify.reference import BruteForce

RISKLESS = {"n_income": 1, "n_assets": 20, "n_ages": 4}


def exact_policy(model):
    brute, policy = BruteForce(model), []
    sigma, beta = (Decimal(float(brute.household[name])) for name in ("sigma", "beta"))

    def utility(c):
        return Decimal("-inf") if c <= 0 else c.ln() if sigma == 1 else c ** (1 - sigma) / (1 - sigma)

    grid, value = [*map(Decimal, brute.grid)], [0] * brute.n_assets
    with localcontext(prec=80):
        for age in reversed(range(brute.n_ages)):
            rows = [
                [utility(Decimal(cash) - a) + beta * later for a, later in zip(grid, value, strict=True)]
                for cash in brute.cash(age)[:, 0]
            ]
            value = [*map(max, rows)]
            policy.insert(0, [row.index(max(row)) for row in rows])
    return policy


def has_second_revision(values):
    return may_lose_choices(resolve(_columns(ON_GRID | values)[0]))


@pytest.mark.parametrize(
    "values",
    [
        {"sigma": 1 + 2e-9, "a_max": 0.11, "beta": 1 / 1.07},
        {"sigma": 12, "a_min": 0, "age_profile": [1, 0.5, 1, 0.001], "r": -0.99},
        {"sigma": 5, "w": 5e4, "retirement_age": 3, "age_profile": [1, 2, 1, 1]},
        {"w": 1e15, "beta": 1},
    ],
)
def test_a_policy_lost_in_rounding_is_an_error(backend, values):
    solution = solve(model := grid_model(**RISKLESS | values), backend=backend)
    assert abs(to_host(solution.policy)[..., 0] - exact_policy(model)).max() > 1
    assert (to_host(solution.status), to_host(solution.verdict)) == (Status.ERROR, Verdict.UNCHECKED)
    assert has_second_revision(RISKLESS | values).all()


@pytest.mark.parametrize(
    "values",
    [
        {"sigma": 1 + 1e-7},
        {"sigma": 30},
        {"sigma": 10, "w": 5e4, "a_min": 0, "a_max": 2e5},
        {"sigma": 1, "w": 1e200, "a_max": 1e200},
        {"sigma": 3, "w": 1e-100, "a_min": 0, "a_max": 1e-100},
        {"sigma": 10, "a_min": 0, "age_profile": [2, 0.5, 1, 1e-4]},
    ],
)
def test_extreme_scales_give_the_exact_policy(backend, values):
    solution = solve(model := grid_model(**RISKLESS | values), backend=backend)
    assert to_host(solution.policy)[..., 0].tolist() == exact_policy(model)
    assert to_host(solution.verdict) == Verdict.PROVED


def test_a_poor_state_s_huge_value_does_not_excuse_a_rich_state_s_choice(backend):
    model = grid_model(**RISKLESS | {"sigma": 10, "w": 0.01, "a_min": 0, "a_max": 20, "n_ages": 2})
    solution, brute = solve(model, backend="cpu"), BruteForce(model)
    value, policy = solution.value.copy(), solution.policy.copy()
    j = policy[0, -1, 0] = policy[0, -1, 0] + 5
    value[0, -1, 0] = brute.utility(brute.cash(0)[-1, 0] - brute.grid[j]) + brute.future(0, value[1])[j, 0]
    worse = Solution(*(to_backend(np.asarray(array), backend) for array in (value, policy, solution.welfare)))
    assert to_host(verify(model, worse).verdict) == Verdict.FAILED


def test_models_that_keep_the_first_revision_lose_no_choice():
    rng, n = np.random.default_rng(0), 2000
    values = {
        "sigma": rng.choice([0.5, 1, 1 + 1e-8, 2, 5, 12], n),
        "w": 10 ** rng.uniform(-3, 9, n),
        "a_min": rng.choice([-0.5, 0, 0.1], n),
        "a_max": 10 ** rng.uniform(-0.9, 5, n),
        "retirement_age": rng.choice([2, 4], n),
        "replacement_rate": rng.choice([0, 1e-4, 0.5], n),
        "bequest_weight": rng.choice([0, 2], n),
        "sigma_persistent": rng.choice([0.01, 0.3], n),
    } | (RISKLESS | {"n_income": 3})
    is_error = solve(grid_model(**values), backend="cpu").status == Status.ERROR
    is_new = has_second_revision(values)
    assert is_error.sum() > 100 and (~is_new).sum() > 100 and is_new[is_error].all()
    assert not has_second_revision({"sigma": np.linspace(0, 10, 21)}).any()
