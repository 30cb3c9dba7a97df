import json
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from life_cycles import grid_model

from verikernels import InputError, Status, Verdict, lifecycle
from verikernels._runtime.backends import backend_of, namespace, to_host
from verikernels._runtime.cuda_functions import read_source
from verikernels.lifecycle import solve
from verikernels.lifecycle.cuda import solve as cuda
from verikernels.lifecycle.problem.discretise import AGE, HOUSEHOLD
from verikernels.lifecycle.verify import cuda as verify_cuda
from verikernels.lifecycle.verify.reference import BruteForce

FIELDS = ("value", "policy", "welfare", "status", "verdict", "error_bound")


def on_host(solution):
    return {name: to_host(getattr(solution, name)) for name in FIELDS}


def assert_values_agree(found, expected):
    """To 1e-12 of each age's scale: exp, log and pow differ in their last bits, over at most 20 ages."""
    for found_age, expected_age in zip(found, expected, strict=True):
        scale = abs(expected_age[np.isfinite(expected_age)]).max(initial=0)
        np.testing.assert_allclose(found_age, expected_age, rtol=0, atol=1e-12 * scale, equal_nan=False)


def random_parameters(seed):
    rng = np.random.default_rng(seed)
    a_min = float(rng.choice([0.1, 0, -0.5, -6, 30]))
    span = rng.uniform(7, 20)
    return {
        "sigma": [1, 10, 2, 0.5, 2.5, 3, 0, 20][seed % 8],
        "beta": rng.choice([0, 0.5, 0.9, 0.97, 1.1]),
        "r": rng.choice([-0.3, -0.02, 0, 0.07, 0.4]),
        "w": rng.uniform(0.3, 5),
        "n_ages": rng.choice([1, 2, 5, 9]),
        "n_assets": rng.choice([2, 3, 4, 31, 32, 33, 34, 65, 66, 127, 129, 257]),
        "n_income": rng.choice([1, 2, 3, 7, 8, 9, 35]),
        "a_min": a_min,
        "a_max": a_min + span,
        "rho": rng.uniform(-0.9, 0.99),
        "sigma_persistent": rng.choice([0, 0.02, 0.1, 0.3]),
        "discretization": rng.choice(["tauchen", "rouwenhorst"]),
        "initial_assets": a_min + span * rng.choice([0, 1, rng.random()]),
    }


def test_published_values(backend):
    value = to_host(solve(grid_model(), backend=backend).value)
    np.testing.assert_allclose(
        value[0, 0, :3], [-2.117617734424, -2.077287539905, -2.023658654264], atol=1e-12, rtol=0
    )


@pytest.mark.parametrize("case", range(5))
def test_quantecon(backend, case, reference_file):
    case = json.loads(reference_file("lifecycle/quantecon.json").read_text())["cases"][case]
    model = grid_model(**case["parameters"])
    found = on_host(solve(model, backend=backend))
    np.testing.assert_allclose(model.income_levels, case["income_levels"], rtol=1e-13)
    # QuantEcon takes upper tails from 1 - CDF, so they are right only to rounding of 1.
    np.testing.assert_allclose(model.transition[0], case["transition_row_0"], rtol=1e-12, atol=1e-15)
    assert found["value"].sum() == pytest.approx(case["value_sum"], rel=1e-12)
    assert found["policy"].sum() == case["policy_sum"]
    for sample in case["samples"]:
        state = sample["age"], sample["asset"], sample["income"]
        assert found["value"][state] == pytest.approx(sample["value"], rel=1e-12)
        assert found["policy"][state] == sample["policy"]
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)


@pytest.mark.parametrize("seed", range(96))
def test_brute_force(backend, seed):
    model = grid_model(**random_parameters(seed))
    found, brute = on_host(solve(model, backend=backend)), BruteForce(model)
    value, policy = brute.solve()
    assert_values_agree(found["value"], value)
    assert np.array_equal(found["policy"] == -1, policy == -1)
    # Choices can tie to rounding, so the policy is judged by the value that it gives.
    for age, i, z in np.argwhere(found["policy"] != policy):
        j = found["policy"][age, i, z]
        future = brute.future(age, value[age + 1] if age + 1 < len(value) else None)
        assert brute.utility(brute.cash(age)[i, z] - brute.grid[j]) + future[j, z] == pytest.approx(
            value[age, i, z], rel=1e-12
        )
    welfare = brute.welfare(value[0])
    assert found["welfare"] == pytest.approx(welfare, rel=1e-11)
    assert found["status"] == (Status.OK if welfare > -np.inf else Status.INFEASIBLE)
    assert found["verdict"] == Verdict.PROVED
    assert 0 <= found["error_bound"] < 1e-12


def test_two_ages_by_hand(backend):
    """Assets 0, 1 or 2, a wage of 1, log utility, and a newborn halfway between the upper two."""
    model = grid_model(
        sigma=1, beta=1, r=0, w=1, n_ages=2, n_assets=3, a_min=0, a_max=2, n_income=1, initial_assets=1.5
    )
    found = on_host(solve(model, backend=backend))
    np.testing.assert_allclose(found["value"][..., 0], np.log([[1, 2, 4], [1, 2, 3]]), rtol=1e-15)
    # With one unit, spending it now or later is an exact tie.
    assert found["policy"][..., 0].tolist() == [[0, 0, 1], [0, 0, 0]]
    assert found["welfare"] == pytest.approx(math.log(8) / 2, rel=1e-15)


def test_ties_go_to_the_lowest_choice(backend):
    model = grid_model(sigma=0, beta=1, r=0, w=256, n_ages=3, n_assets=129, a_min=0, a_max=128, n_income=1)
    found = on_host(solve(model, backend=backend))
    np.testing.assert_allclose(found["value"][0, :, 0], 768 + np.arange(129), rtol=1e-14)
    assert not found["policy"].any()


def test_debt_is_repaid_and_spreads_no_nan(backend):
    model = grid_model(
        a_min=-40, a_max=10, n_assets=51, w=1, sigma_persistent=0.3, n_income=5, rho=0.999, initial_assets=0
    )
    found = on_host(solve(model, backend=backend))
    assert (model.transition == 0).any() and np.isneginf(found["value"]).any()
    assert not np.isnan(found["value"]).any()
    assert set(found["policy"][-1].ravel()) == {-1, 40}
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.PROVED)


def test_overflow_is_an_error_for_that_model_alone(backend):
    found = on_host(
        solve(grid_model(sigma=[2, 2000, 2000, 3], w=[5, 5, 0.01, 5], n_assets=40), backend=backend)
    )
    assert found["status"].tolist() == [Status.OK, Status.ERROR, Status.ERROR, Status.OK]
    assert found["verdict"].tolist() == [Verdict.PROVED, Verdict.UNCHECKED, Verdict.UNCHECKED, Verdict.PROVED]


@pytest.mark.parametrize("sigma", [0.5, 2])
def test_overflow_in_discounting_is_not_taken_for_infeasibility(backend, sigma):
    assert (
        to_host(solve(grid_model(sigma=sigma, beta=1e35, n_assets=10), backend=backend).status)
        == Status.ERROR
    )


def test_a_model_is_bit_identical_alone_and_in_a_batch(backend):
    rng, n = np.random.default_rng(1), 150
    varied = {
        "sigma": rng.choice([1, 2, 2.5, 4], n),
        "beta": rng.uniform(0.8, 1, n),
        "rho": rng.uniform(0.5, 0.99, n),
        "a_min": rng.uniform(-3, 1, n),
        "discretization": rng.choice(["tauchen", "rouwenhorst"], n),
    }
    sizes = {"n_assets": 201, "n_income": 10, "n_ages": 3}
    batch = on_host(solve(grid_model(**varied, **sizes), backend=backend))
    for row in range(0, n, 13):
        alone = on_host(
            solve(
                grid_model(**{name: values[row] for name, values in varied.items()}, **sizes), backend=backend
            )
        )
        for name in FIELDS:
            assert alone[name].tobytes() == batch[name][row].tobytes(), name


@pytest.mark.gpu
def test_launch_shapes_change_nothing(monkeypatch):
    model = grid_model(n_assets=1031, n_income=4, n_ages=3, sigma=[2, 2.5], a_min=-6)
    expected = on_host(solve(model, backend="cuda"))
    shapes = [(cuda.SEARCH_STAGED, block, 12 * 1031) for block in (32, 64, 256, 1024)] + [
        (cuda.SEARCH_IN_PLACE, 128, 0)
    ]
    for shape, tile in zip(shapes, [0, *verify_cuda.CHECK_STAGED] * 2, strict=False):
        monkeypatch.setattr(cuda, "search_shape", lambda *_, shape=shape: shape)
        monkeypatch.setattr(verify_cuda, "income_tile", lambda *_, tile=tile: tile)
        for name, found in on_host(solve(model, backend="cuda")).items():
            assert found.tobytes() == expected[name].tobytes(), (name, shape, tile)


@pytest.mark.gpu
@pytest.mark.parametrize("n_assets", [1500, 19_000, 19_500, 40_001])
def test_back_ends_agree_on_both_sides_of_shared_memory(n_assets):
    model = grid_model(n_assets=n_assets, n_income=2, n_ages=3, sigma=2.5)
    found = on_host(solve(model, backend="cuda"))
    assert_values_agree(found["value"], solve(model, backend="cpu").value)
    assert found["verdict"] == Verdict.PROVED


@pytest.mark.gpu
def test_device_arrays_go_in_and_come_out():
    cupy = namespace("cuda")
    with cupy.cuda.Stream(non_blocking=True):
        solution = solve(grid_model(beta=cupy.asarray([0.9, 0.97]), n_assets=40))
        assert all(backend_of(getattr(solution, name)) == "cuda" for name in FIELDS)
        assert to_host(solution.welfare)[1] == solve(grid_model(n_assets=40), backend="cpu").welfare


def test_without_the_certificate_nothing_is_claimed(backend):
    found = on_host(solve(grid_model(n_assets=9), backend=backend, certify=False))
    assert (found["status"], found["verdict"]) == (Status.OK, Verdict.UNCHECKED)
    assert np.isnan(found["error_bound"])


def test_an_empty_batch(backend):
    assert solve(grid_model(beta=[], n_assets=5), backend=backend).value.shape == (0, 10, 5, 15)


def test_too_large_for_the_device_is_refused_with_the_estimate(backend):
    with pytest.raises(InputError, match=r"100,000 times over, needs 187 TiB, but .* free; solve fewer"):
        solve(grid_model(n_assets=10**6, beta=np.full(10**5, 0.9)), backend=backend)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"betta": 1}, "no parameter 'betta'; did you mean 'beta'"),
        ({"beta": [0.9, np.nan]}, "beta = nan: must be a finite number"),
        ({"beta": np.ones((2, 2))}, "beta"),
        ({"beta": True}, "not true or false"),
        ({"n_assets": 10.5}, "whole number"),
        ({"n_assets": [10, 20]}, "solve each size as its own batch"),
        ({"n_assets": 10**9}, "would need 1.87 TiB"),
        ({"sigma": 0.9999999999999999}, "write 1"),
        ({"rho": 1}, "must be less than 1"),
        ({"a_max": 0}, "greater than a_min"),
        ({"initial_assets": 9}, "between a_min and a_max"),
        ({"beta": [1, 1], "r": [0, 0, 0]}, "differ in length"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        grid_model(**parameters)


def test_a_chain_that_hardly_moves():
    model = grid_model(n_income=2)
    assert model.transition[0, 1] == model.transition[1, 0] == pytest.approx(3.247e-26, rel=1e-3)
    assert model.stationary.tolist() == [0.5, 0.5]
    # Here the chances underflow. Detailed balance gives the ratio of the tails, at 1.5/sqrt(1 - rho²) a step.
    rho = 0.99999
    step = 1.5 / math.sqrt(1 - rho**2)
    inward, outward = step * (rho - 0.5), step / 2
    edge, middle, _ = grid_model(n_income=3, rho=rho).stationary
    assert middle / edge == pytest.approx(outward / inward * math.exp((outward**2 - inward**2) / 2), rel=1e-7)


@pytest.mark.parametrize("discretization", ["tauchen", "rouwenhorst"])
@pytest.mark.parametrize(("n_income", "rho"), [(21, 0.99), (4, -0.5), (101, 0.9)])
def test_chains_keep_their_mass(discretization, n_income, rho):
    model = grid_model(n_income=n_income, rho=rho, discretization=discretization)
    np.testing.assert_allclose(model.transition.sum(axis=1), 1, rtol=1e-13)
    np.testing.assert_allclose(model.stationary @ model.transition, model.stationary, rtol=1e-12)
    if discretization == "rouwenhorst":
        z = np.log(model.income_levels)
        np.testing.assert_allclose(model.transition @ z, rho * z, atol=1e-13)
        assert model.stationary @ z**2 == pytest.approx(0.02058**2 / (1 - rho**2), rel=1e-12)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cuda_arithmetic_on_the_host(tmp_path):
    header = Path(lifecycle.__file__).parent / "problem/household.cuh"
    sigmas = [0, 0.5, 1, 2, 2.5, 3, 17, 18]
    calls = "".join(f'with_utility({sigma}, [](auto u) {{ printf("%.17g ", u(1.7)); }});' for sigma in sigmas)
    calls += 'printf("%zu %zu", sizeof(Household), sizeof(Age));'
    source = f"#include <stdio.h>\n{read_source(header)}\nint main() {{ {calls} }}"
    subprocess.run(
        ["g++", "-std=c++17", "-xc++", "-", "-o", tmp_path / "a"], input=source.encode(), check=True
    )
    *found, household_size, age_size = map(float, subprocess.check_output(tmp_path / "a").split())
    assert found == pytest.approx(
        [math.log(1.7) if s == 1 else 1.7 ** (1 - s) / (1 - s) for s in sigmas], rel=1e-14
    )
    assert (household_size, age_size) == (HOUSEHOLD.itemsize, AGE.itemsize)
