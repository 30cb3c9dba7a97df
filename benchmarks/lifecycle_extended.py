"""The parts of bench_lifecycle.py that use the realistic example: 80 ages x 500 assets x 21 incomes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from timing import median_s, print_hardware, report, require
from verikernels import Verdict
from verikernels.backends import Array, choose, namespace, to_host
from verikernels.lifecycle import Model, reference_moments, solve
from verikernels.lifecycle.parameters import Parameters
from verikernels.lifecycle.reference import BruteForce
from verikernels.parameters import point_at
from verisweep.study.load import load_study

EXAMPLE = Path(__file__).parents[1] / "config" / "studies" / "lifecycle_realistic.yaml"


def realistic() -> dict[str, Any]:
    study = load_study(EXAMPLE)
    return point_at(Parameters, study.inputs.with_profiles(study.points), 1)


def extended() -> None:
    backend = choose("auto")
    print_hardware(backend)
    if backend == "cpu":
        import numba

        numba.set_num_threads(1)
    for n_models in (1024, 1) if backend == "cuda" else (4,):
        beta = np.linspace(0.93, 0.98, n_models)
        model, brute = (Model(**realistic() | {"beta": b}) for b in (beta, beta[-1]))
        solution = solve(model, backend=backend, moments=True)
        require((to_host(solution.verdict) == Verdict.PROVED).all(), "every model is proved")
        if n_models > 1:
            reference = BruteForce(brute)
            value, policy = reference.solve()
            require(np.allclose(to_host(solution.value[-1]), value, rtol=1e-11, atol=0), "brute force agrees")
            mass = reference_moments.distribution(reference, policy)
            for name, expected in reference_moments.moments(reference, policy, mass).items():
                require(np.allclose(to_host(getattr(solution.moments, name))[-1], expected), f"{name} agrees")
        del solution
        bare, proved, whole = (
            median_s(partial(solve, model, backend=backend, certify=certify, moments=moments), backend, 5)
            / n_models
            for certify, moments in ((False, False), (True, False), (True, True))
        )
        note = f"the solver takes {bare / whole:.0%}, and the certificate {(proved - bare) / whole:.0%}"
        report(f"{n_models:,} realistic model(s), proved, with moments: a model", whole, note)
    if backend == "cuda":
        namespace("cuda").get_default_memory_pool().free_all_blocks()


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


def hark() -> None:
    """HARK's buffer-stock consumer has no persistent chain, floor or bequest, and chooses off the grid."""
    import numba

    print_hardware("cpu")
    numba.set_num_threads(1)
    common = {"n_income": 1, "n_transitory": 7, "cash_floor": None, "bequest_weight": 0, "a_max": 15}
    common |= {"grid_curvature": 1}
    for n_assets in (500, 2000):
        parameters = realistic() | common | {"n_assets": n_assets}
        model = Model(**parameters)
        ours, brute, grid = solve(model, backend="cpu", moments=True), BruteForce(model), model.asset_grid
        assert ours.moments
        income, step = ours.moments.mean_income, grid[1] - grid[0]
        agent = hark_agent(model, parameters, income)
        agent.solve()

        worst, assets, rng = 0.0, np.zeros(100_000), np.random.default_rng(0)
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
        rival = median_s(agent.solve)
        report(f"HARK's solver, {n_assets:,} points", rival)
        time = median_s(partial(solve, model, backend="cpu", certify=False))
        note = f"{rival / time:.1f} times; choices within {worst:.2f} steps, mean wealth within {gap:.2f}"
        report(f"one core, {n_assets:,} points", time, note)
