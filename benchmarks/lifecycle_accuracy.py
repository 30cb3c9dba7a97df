"""How accurate the life-cycle kernel's default grid is, on random realistic models."""

import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.parts import Row, Rows, Target, part, require
from verikernels import Status, Verdict
from verikernels.lifecycle import Model, solve

_TABLE = Path(__file__).parents[1] / "config" / "studies" / "data" / "life_table.csv"
_, _PRODUCTIVITY, _SURVIVAL = np.loadtxt(_TABLE, delimiter=",", skiprows=3).T
LIFE = {"n_ages": 80, "retirement_age": 44, "age_profile": _PRODUCTIVITY, "survival": _SURVIVAL}
LIFE |= {"w": 1, "a_min": 0, "normalize_income": True}

FLOOR, BEQUESTS, DEBT = 1, 2, 4
KINDS = {"neither floor nor debt": 0, "a cash floor": FLOOR, "debt": DEBT, "a floor and debt": FLOOR | DEBT}
N_MODELS = 200


def realistic(seed: int, n_income: int = 7) -> dict[str, Any]:
    """The seed's three lowest bits add a cash floor, bequests and debt. No grid is set."""
    uniform = np.random.default_rng(seed).uniform
    parameters = LIFE | {"sigma": uniform(1, 5), "beta": uniform(0.93, 0.99), "r": uniform(0, 0.05)}
    parameters |= {"rho": uniform(0.9, 0.98), "sigma_persistent": uniform(0.08, 0.2), "n_income": n_income}
    parameters |= {"n_transitory": 3, "sigma_transitory": uniform(0.1, 0.3)}
    parameters |= {"replacement_rate": uniform(0, 0.6), "tax": uniform(0, 0.3)}
    if seed & FLOOR:
        parameters |= {"cash_floor": uniform(0.05, 0.25)}
    if seed & BEQUESTS:
        parameters |= {"bequest_weight": uniform(1, 30), "bequest_shift": uniform(1, 5)}
    if seed & DEBT:
        parameters |= {"a_min": -uniform(0.1, 1.5), "initial_assets": 0}
    return parameters


def errors(parameters: dict[str, Any]) -> tuple[float, float, float, float, bool]:
    """The time; the error of mean assets overall and at the worst age; the Euler error; and any limit."""
    model, started = Model(**parameters), time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        solution = solve(model, backend="cpu", moments=True)
    elapsed_s, is_limited = time.perf_counter() - started, bool(solution.status == Status.LIMIT)
    earned = Verdict.CHECKED if is_limited else Verdict.PROVED
    require(solution.verdict == earned, "every model is proved, unless it says that its grid is too coarse")
    finer = Model(**parameters, n_assets=20 * model.shape[1], a_max=2 * model.asset_grid[-1])
    found, expected = solution.moments, solve(finer, backend="cpu", certify=False, moments=True).moments
    assert found and expected
    misses, sizes = found.mean_assets - expected.mean_assets, abs(expected.mean_assets)
    alive = np.append(1, np.cumprod(_SURVIVAL[:-1]))
    pooled = abs(alive @ misses) / (alive @ sizes)
    return elapsed_s, pooled, abs(misses).max() / sizes.max(), found.euler_error_mean, is_limited


@part("cpu")
def accuracy(seed: int) -> Rows:
    """Random models of 80 ages and 21 incomes with no numerical parameter set, half of them with bequests.
    Each is held against a grid twice as long with 20 times the points. The population's error is that of its
    mean assets, over the mean of their size by age. An age's error is over the largest size at any age.
    The time is the median of a proved solve with moments."""
    seeds = range(seed * N_MODELS, (seed + 1) * N_MODELS)
    for kind, bits in KINDS.items():
        own = [errors(realistic(number)) for number in seeds if number & (FLOOR | DEBT) == bits]
        seconds, pooled, by_age, euler, is_limited = np.transpose(own)
        targets = (
            Target("population 0.2%", pooled.max() <= 2e-3),
            Target("every age 0.2%", by_age.max() <= 2e-3),
            Target("Euler error 1e-3", euler.max() < 1e-3),
        )
        note = f"at worst {pooled.max():.3%}, {by_age.max():.3%} and {euler.max():.1e}"
        if n_missed := np.count_nonzero(by_age > 2e-3):
            note += f"; {n_missed} past 0.2% at some age"
        if is_limited.any():
            note += f"; {is_limited.sum():.0f} with the status `limit`"
        yield Row(f"{len(own)} with {kind}", statistics.median(seconds), None, targets, note)
