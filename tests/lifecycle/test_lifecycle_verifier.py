import numpy as np
import pytest
from life_cycles import grid_model

from verikernels import InputError, Verdict
from verikernels._runtime.backends import to_backend, to_host
from verikernels.lifecycle import Solution, solve, verify
from verikernels.lifecycle.verify.reference import BruteForce

SMALL = {"n_assets": 70, "n_income": 4, "n_ages": 4, "a_min": -20, "a_max": 10, "initial_assets": 0.3}


def answer(model):
    solution = solve(model, backend="cpu")
    return solution.value.copy(), solution.policy.copy(), np.array(solution.welfare)


def verdict(model, arrays, backend):
    solution = Solution(*(to_backend(array, backend) for array in arrays))
    return to_host(verify(model, solution).verdict).tolist()


@pytest.mark.parametrize("sigma", [1, 2, 10])
def test_any_damaged_entry_is_rejected(backend, sigma):
    model, rng = grid_model(sigma=sigma, **SMALL), np.random.default_rng(sigma)
    assert verdict(model, answer(model), backend) == Verdict.PROVED
    feasible = np.argwhere(answer(model)[1] >= 0)
    value_damage = [
        lambda v: v * (1 + 1e-7),
        lambda v: v * (1 - 1e-7),
        lambda v: np.nan,
        lambda v: np.inf,
        lambda v: -np.inf,
    ]
    policy_damage = [lambda j: j + 1, lambda j: j - 1, lambda j: -1, lambda j: 2**31 - 1, lambda j: -(2**31)]
    for state in map(tuple, [feasible[0], feasible[-1], *rng.choice(feasible, 6)]):
        for which, damages in enumerate([value_damage, policy_damage]):
            for damage in damages:
                arrays = answer(model)
                arrays[which][state] = damage(arrays[which][state])
                assert verdict(model, arrays, backend) == Verdict.FAILED, (state, which, arrays[which][state])


def test_a_consistent_but_worse_choice_is_rejected(backend):
    """Value, policy and welfare fit together, and the policy still rises. Only optimality is broken."""
    model = grid_model(sigma=1, **SMALL)
    value, policy, _ = answer(model)
    brute = BruteForce(model)
    i = np.flatnonzero((np.diff(policy[0, :, 1]) > 0) & (policy[0, :-1, 1] >= 0))[-1]
    policy[0, i, 1] += 1
    j = policy[0, i, 1]
    value[0, i, 1] = brute.utility(brute.cash(0)[i, 1] - brute.grid[j]) + brute.future(0, value[1])[j, 1]
    certificate = verify(
        model, Solution(*(to_backend(a, backend) for a in (value, policy, np.array(brute.welfare(value[0])))))
    )
    assert to_host(certificate.verdict) == Verdict.FAILED
    loss = answer(model)[0][0, i, 1] - value[0, i, 1]
    assert to_host(certificate.error_bound) == pytest.approx(
        loss / abs(value[0][policy[0] >= 0]).max(), rel=1e-6
    )


def test_a_false_claim_of_infeasibility_is_rejected(backend):
    model = grid_model(**SMALL)
    for stop in (np.argmax(answer(model)[1][0, :, 0] >= 0) + 1, 70):
        value, policy, _ = answer(model)
        value[0, :stop, 0], policy[0, :stop, 0] = -np.inf, -1
        welfare = np.array(BruteForce(model).welfare(value[0]))
        assert verdict(model, (value, policy, welfare), backend) == Verdict.FAILED


@pytest.mark.parametrize("factor", [1 + 1e-8, np.nan, np.inf])
def test_damaged_welfare_fails_that_model_alone(backend, factor):
    model = grid_model(beta=[0.9, 0.95, 0.99], **SMALL)
    value, policy, welfare = answer(model)
    welfare[1] *= factor
    assert verdict(model, (value, policy, welfare), backend) == [
        Verdict.PROVED,
        Verdict.FAILED,
        Verdict.PROVED,
    ]


@pytest.mark.parametrize("table", ["transition", "stationary"])
def test_a_chain_that_leaks_mass_is_rejected(backend, table):
    model = grid_model(**SMALL)
    getattr(model._tables, table)[:] *= 0.999
    assert to_host(solve(model, backend=backend).verdict) == Verdict.FAILED


def test_a_wide_policy_does_not_wrap_round(backend):
    model = grid_model(**SMALL)
    value, policy, welfare = answer(model)
    assert verdict(model, (value, policy.astype(np.int64), welfare), backend) == Verdict.PROVED
    assert verdict(model, (value, policy.astype(np.int64) + 2**32, welfare), backend) == Verdict.FAILED
    with pytest.raises(InputError, match=r"policy is int32 of shape \(3, 70, 4\)"):
        verify(model, Solution(value, policy[1:], welfare))
    with pytest.raises(InputError, match="solution is a ndarray"):
        verify(model, value)
