"""The certificate for continuous choices rejects damaged answers, in any unit of money."""

from dataclasses import replace

import numpy as np
import pytest
from life_cycles import in_units

from verikernels import InputError, Verdict
from verikernels._runtime.backends import back_end, to_backend, to_host
from verikernels.lifecycle import Model, Solution, solve, verify
from verikernels.lifecycle.verify.reference_continuous import Continuous

ARRAYS = ("value", "policy", "welfare", "savings", "consumption", "mpc")
BASE = {"n_ages": 6, "retirement_age": 4, "w": 1, "r": 0.03, "n_assets": 150, "n_income": 2, "a_min": 0}
BASE |= {
    "rho": 0.8,
    "sigma_persistent": 0.2,
    "n_transitory": 2,
    "sigma_transitory": 0.2,
    "initial_assets": 0.1,
}
MODELS = {
    "debt": BASE | {"a_min": -2, "sigma": 1, "pension": 0.2},
    "floor": BASE | {"cash_floor": 0.4, "sigma": 2.5},
    "dollars": in_units(BASE | {"sigma": 10, "bequest_weight": 2, "bequest_shift": 1}, 5e4),
    "small": in_units(BASE | {"sigma": 0.5, "pension": 1}, 1e-9),
}


def verdict(model, backend, solution, **changes):
    arrays = {
        name: to_backend(np.asarray(changes.get(name, getattr(solution, name))), backend) for name in ARRAYS
    }
    return to_host(verify(model, Solution(**arrays)).verdict)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["value", "savings", "consumption", "mpc", "policy"])
def test_one_damaged_state_is_rejected(backend, kind, name):
    model = Model(**MODELS[kind])
    solution, rng = solve(model, backend="cpu"), np.random.default_rng(0)
    assert verdict(model, backend, solution) == Verdict.PROVED
    # The propensity is a slope, which the narrowest cells give to fewer digits.
    states = np.argwhere(solution.savings > model.asset_grid[30] if name == "mpc" else solution.policy >= 0)
    for at in map(tuple, [states[0], states[-1], *rng.choice(states, 20)]):
        own = getattr(solution, name)[at]
        step = {"policy": 1, "value": 1e-5 * (abs(own) + (kind == "debt")), "mpc": 1e-3}
        step = step.get(name, 1e-6 * max(solution.consumption[at], abs(solution.savings[at])))
        for wrong in (own + step, own - step, *((-1, 10**6) if name == "policy" else (np.nan, np.inf))):
            damaged = getattr(solution, name).copy()
            damaged[at] = wrong
            assert verdict(model, backend, solution, **{name: damaged}) == Verdict.FAILED, (at, wrong)


@pytest.mark.parametrize("kind", MODELS)
def test_an_answer_to_a_nearby_model_is_rejected(backend, kind):
    """Its budgets hold, and it is consistent in itself."""
    parameters = MODELS[kind] | {"a_max": 20 * MODELS[kind]["w"]}
    model, nearby = Model(**parameters), solve(Model(**parameters, beta=0.97 + 1e-6), backend="cpu")
    assert verdict(model, backend, nearby) == Verdict.FAILED
    solution = solve(model, backend="cpu")
    for welfare in (solution.welfare * (1 + 1e-6), np.nan, -np.inf):
        assert verdict(model, backend, solution, welfare=welfare) == Verdict.FAILED


def test_a_local_maximum_is_rejected(backend):
    """One who will live on the floor may spend all, which meets every first-order condition."""
    model = Model(**MODELS["floor"] | {"n_ages": 2, "retirement_age": 1, "a_max": 20})
    solution = solve(model, backend="cpu")
    at = 0, int((solution.savings[0, :, 0] > 0).argmax()), 0
    cash = solution.savings[at] + solution.consumption[at]
    value = cash**-1.5 / -1.5 + 0.97 * solution.value[1, 0, 0]
    changes = {name: getattr(solution, name).copy() for name in ARRAYS if name != "welfare"}
    for name, claim in {"value": value, "policy": 0, "savings": 0, "consumption": cash, "mpc": 1}.items():
        changes[name][at] = claim
    assert verdict(model, backend, solution, **changes) == Verdict.FAILED
    # The claim fails by exactly what the better choice gains.
    bound = verify(model, replace(solution, **changes)).error_bound
    assert bound == pytest.approx(value / solution.value[at] - 1, rel=1e-9)


def test_a_state_that_is_wrongly_called_feasible_or_infeasible_is_rejected(backend):
    model = Model(**MODELS["debt"])
    solution = solve(model, backend="cpu")
    first = int((solution.policy[4, :, 1] >= 0).argmax())
    for target, source in ((first, first - 1), (first - 1, first)):
        changes = {name: getattr(solution, name).copy() for name in ARRAYS if name != "welfare"}
        for array in changes.values():
            array[4, target, 1] = array[4, source, 1]
        assert first > 0 and verdict(model, backend, solution, **changes) == Verdict.FAILED


@pytest.mark.parametrize("kind", MODELS)
def test_another_solver_s_answer_is_proved(backend, kind):
    model = Model(**MODELS[kind])
    found = Continuous(model).solve_ages()
    policy = np.where(
        np.isnan(found.savings), -1, np.searchsorted(model.asset_grid, found.savings, "right") - 1
    )
    assert (
        verdict(model, backend, solve(model, backend="cpu"), **found._asdict(), policy=policy)
        == Verdict.PROVED
    )


def test_a_solution_without_savings_is_refused():
    solution = solve(model := Model(**BASE), backend="cpu")
    with pytest.raises(InputError, match="has no savings"):
        verify(model, Solution(solution.value, solution.policy, solution.welfare))


@pytest.mark.parametrize("column", [None, 0, 1, 2, 3, 11])
def test_damaged_moments_are_rejected(backend, monkeypatch, column):
    module = back_end("verikernels.lifecycle", f"{backend}.lottery")
    carry = module.carry

    def damaged(tables, choices, first_savings, mass, pooled, tallies, quantiles):
        carry(tables, choices, first_savings, mass, pooled, tallies, quantiles)
        if column is None:
            mass[1, 3] *= 1 - 1e-7
        else:
            tallies[1, 3, column] += 1e-6

    monkeypatch.setattr(module, "carry", damaged)
    solution = solve(Model(**MODELS["floor"], beta=[0.9, 0.93, 0.96]), backend=backend)
    assert to_host(solution.verdict).tolist() == [Verdict.PROVED, Verdict.FAILED, Verdict.PROVED]
