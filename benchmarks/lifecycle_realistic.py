"""The life-cycle kernel's realistic example."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.parts import Rival, Row, Rows, part, require, within
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import Verdict
from verikernels._runtime.backends import Array, Backend, to_host
from verikernels.lifecycle import Model, solve
from verikernels.lifecycle.parameters import Parameters
from verikernels.lifecycle.verify import reference_moments
from verikernels.lifecycle.verify.reference import BruteForce
from verikernels.parameters import point_at
from verisweep.study.load import load_study

EXAMPLE = Path(__file__).parents[1] / "config" / "studies" / "lifecycle_realistic.yaml"


def example() -> dict[str, Any]:
    study = load_study(EXAMPLE)
    return point_at(Parameters, study.inputs.with_profiles(study.points), 1)


def checked_batch(n_models: int, backend: Backend, seed: int) -> Model:
    beta = np.random.default_rng(seed).uniform(0.93, 0.98, n_models)
    model, last = (Model(**example() | {"beta": b}) for b in (beta, beta[-1]))
    solution, reference = solve(model, backend=backend, moments=True), BruteForce(last)
    require((to_host(solution.verdict) == Verdict.PROVED).all(), "every model is proved")
    value, policy = reference.solve()
    require(np.allclose(to_host(solution.value[-1]), value, rtol=1e-11, atol=0), "brute force agrees")
    mass = reference_moments.distribution(reference, policy)
    for name, expected in reference_moments.moments(reference, policy, mass).items():
        require(np.allclose(to_host(getattr(solution.moments, name))[-1], expected), f"{name} agrees")
    return model


def each_s(n_models: int, backend: Backend, seed: int) -> tuple[float, str]:
    call = partial(solve, checked_batch(n_models, backend, seed), backend=backend)
    bare, proved, whole = (
        median_s(partial(call, certify=certify, moments=moments), backend, 5)
        for certify, moments in ((False, False), (True, False), (True, True))
    )
    note = f"the solver takes {bare / whole:.0%}, and the certificate {(proved - bare) / whole:.0%}"
    return whole / n_models, note


@part("cuda")
def realistic_gpu(seed: int) -> Rows:
    """The example `lifecycle_realistic`: 80 ages, 500 assets and 21 incomes at `sigma` 2.5, with the
    certificate and moments."""
    seconds, note = each_s(1024, "cuda", seed)
    yield Row("each of 1,024", seconds, None, (within(1e-3, seconds),), note)
    seconds, note = each_s(1, "cuda", seed)
    yield Row("one alone", seconds, note=note)


def hark_agent(model: Model, parameters: dict[str, Any], income: Array) -> Any:
    """HARK divides everything by permanent income, which here is the mean income of each age."""
    from HARK.ConsumptionSaving.ConsIndShockModel import IndShockConsumerType
    from HARK.distributions import DiscreteDistributionLabeled

    n_steps = len(income) - 1
    agent = IndShockConsumerType(
        cycles=1,
        T_cycle=n_steps,
        CRRA=parameters["sigma"],
        DiscFac=parameters["beta"],
        Rfree=[1 + parameters["r"]] * n_steps,
        LivPrb=parameters["survival"][:-1],
        PermGroFac=(income[1:] / income[:-1]).tolist(),
        BoroCnstArt=0.0,
        aXtraMax=150,
        aXtraCount=parameters["n_assets"],
        PermShkStd=[0.0] * n_steps,
        TranShkStd=[0.0] * n_steps,
    )
    levels = [model.income_levels ** (age < parameters["retirement_age"]) for age in range(1, len(income))]
    agent.IncShkDstn = [
        DiscreteDistributionLabeled(
            model.stationary, np.stack([own**0, own]), var_names=["PermShk", "TranShk"]
        )
        for own in levels
    ]
    return agent


def hark(model: Model, parameters: dict[str, Any], seed: int) -> tuple[Rival | None, str]:
    if not (name := installed("econ-ark", "HARK")):
        return None, "HARK is not installed"
    ours, brute, grid = solve(model, backend="cpu", moments=True), BruteForce(model), model.asset_grid
    assert ours.moments
    income, step = ours.moments.mean_income, grid[1] - grid[0]
    agent = hark_agent(model, parameters, income)
    agent.solve()

    worst, assets, rng = 0.0, np.zeros(100_000), np.random.default_rng(seed)
    wealth, gross_return = [], brute.household["gross_return"]
    for age, theirs in enumerate(agent.solution):
        reached, cash, choice = ours.moments.distribution[age] > 1e-6, brute.cash(age), ours.policy[age]
        saved = cash - income[age] * theirs.cFunc(cash / income[age])
        worst = max(worst, abs(saved - grid[choice])[reached].max() / step)
        wealth.append(assets.mean())
        assets = gross_return * assets + rng.choice(brute.income(age), len(assets), p=model.stationary)
        assets -= income[age] * theirs.cFunc(assets / income[age])
    gap = abs(ours.moments.mean_assets - wealth).max() / step
    require(worst < 2, f"HARK's choices are within two grid steps, not {worst:.2f}")
    require(gap < 2, f"HARK's path of mean wealth is within two grid steps, not {gap:.2f}")
    note = f"choices agree to {worst:.2f} grid steps, and a panel's mean wealth to {gap:.2f}"
    return Rival(name, median_s(agent.solve)), note


@part("cpu")
def realistic_cpu(seed: int) -> Rows:
    """The same example; and the solver alone on the part of it that HARK's `IndShockConsumerType` can
    express, with no persistent income, floor or bequest, and 7 shocks. HARK chooses off the grid, so with as
    many points it is the more accurate. Its method needs a concave problem, which a floor is not."""
    seconds, note = each_s(4, "cpu", seed)
    yield Row("each of 4", seconds, note=note)
    common = {"n_income": 1, "n_transitory": 7, "cash_floor": None, "bequest_weight": 0, "a_max": 15}
    for n_assets in (500, 2000):
        parameters = example() | common | {"n_assets": n_assets, "grid_curvature": 1}
        model = Model(**parameters)
        require(solve(model, backend="cpu").verdict == Verdict.PROVED, "the model is proved")
        rival, note = hark(model, parameters, seed)
        seconds = median_s(partial(solve, model, backend="cpu", certify=False))
        yield Row(f"HARK's part, {n_assets:,} assets", seconds, rival, note=note)
