"""Compare one stored point with the reference solutions. Each function returns the difference, or ""."""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.lifecycle.api import solve
from verikernels.lifecycle.problem.model import Model
from verikernels.lifecycle.problem.moments import BY_AGE
from verikernels.lifecycle.verify import reference_moments
from verikernels.lifecycle.verify.reference import BruteForce

_WITNESSES = 4
_TOLERANCE = 1e-10
_MOMENT_TOLERANCE = 1e-8
# About a second's work.
_MOST_REPLAYED_STATES = 2**22


def witness_states(n_ages: int, n_assets: int, n_income: int) -> tuple[int, Array, Array]:
    spread = (np.arange(_WITNESSES) + 0.5) / _WITNESSES
    return max(n_ages - 2, 0), (spread * n_assets).astype(int), (spread[::-1] * n_income).astype(int)


def recompute(point: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
    brute = BruteForce(_model(point))
    value, policy = brute.solve()
    welfare = brute.welfare(value[0])
    agree = partial(_agree, point["sigma"])
    if not agree(stored["welfare"], welfare, value[0]):
        return f"brute force gives welfare {welfare!r}, not {float(stored['welfare'])!r}"
    age, assets, incomes = witness_states(*value.shape)
    agrees = agree(stored["late_values"], value[age, assets, incomes], value[age])
    # The policy may differ on a tie. The certificate has tied it to the values.
    if agrees and all(map(agree, stored.get("value", ()), value, value)):
        return _compare_moments(brute, value, policy, stored)
    return "brute force gives other values"


def replay(point: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
    model = _model(point)
    brute = BruteForce(model)
    _, assets, incomes = witness_states(*model.shape)
    expected = brute.late_values(assets, incomes)
    if not _agree(point["sigma"], stored["late_values"], expected, expected):
        return "brute force gives other values late in life"
    if "mean_assets" not in stored or math.prod(model.shape) > _MOST_REPLAYED_STATES:
        return ""
    solution = solve(model, backend="cpu", certify=False)
    return _compare_moments(brute, solution.value, solution.policy, stored)


def _model(point: Mapping[str, Any]) -> Model:
    # The study has shown its warnings.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return Model(**point)


def _agree(sigma: float, found: Array, expected: Array, scale_from: Array) -> bool:
    # A logarithm near 0 has the absolute error of its argument near 1.
    scale = abs(scale_from[np.isfinite(scale_from)]).max(initial=0.01 if sigma == 1 else 0)
    return bool(np.allclose(found, expected, rtol=0, atol=_TOLERANCE * scale))


def _compare_moments(brute: BruteForce, value: Array, policy: Array, stored: Mapping[str, Any]) -> str:
    if "mean_assets" not in stored:
        return ""
    mass = reference_moments.distribution(brute, stored.get("policy", policy))
    expected = reference_moments.moments(brute, stored.get("policy", policy), mass) | {"distribution": mass}
    goods = max(abs(brute.grid).max(), *(brute.cash(age).max() for age in range(brute.n_ages)))
    alive = brute.ages["alive"]
    gross = alive @ (mass.sum(axis=2) @ abs(brute.grid))

    def differing(names: Any, tolerance: float) -> list[str]:
        def agrees(name: str) -> bool:
            scale = goods if name in BY_AGE or name.startswith("wealth_p") else 1
            pair = np.array([stored[name], expected[name]])
            # Where debts cancel savings, mean wealth is rounding alone, and a ratio with it has no digits.
            if name == "wealth_gini":
                pair = 1 - 1 / (1 + pair)
            elif name == "wealth_to_income":
                net, earned = (np.nansum(alive * expected[mean]) for mean in ("mean_assets", "mean_income"))
                if earned:
                    pair, scale = pair * earned, gross
                elif abs(net) < tolerance * gross:
                    return bool(np.isnan(pair[0]) == np.isnan(pair[1]))
            return np.allclose(pair[0], pair[1], tolerance, tolerance * scale, equal_nan=True)

        return [name for name in names if name in stored and not agrees(name)]

    wrong = differing(expected, _MOMENT_TOLERANCE)
    if wrong and "policy" not in stored and (tied := reference_moments.tied_mass(brute, value, policy, mass)):
        # Those may rightly have gone the other way, which moves a mean by at most their share of its range.
        wrong = differing(BY_AGE, _MOMENT_TOLERANCE + 2 * tied)
    return f"an independent computation gives another {wrong[0]}" if wrong else ""
