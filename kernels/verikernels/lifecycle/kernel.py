"""The life-cycle model behind the kernel interface."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from verikernels.backends import Array, Backend, to_host
from verikernels.interface import Estimate, Kernel, Outcome, Output
from verikernels.lifecycle.api import solve, verify
from verikernels.lifecycle.model import Model
from verikernels.lifecycle.parameters import SIZES, Parameters, is_riskless, memory_bytes, resolve
from verikernels.lifecycle.reference import BruteForce, keeps_utility
from verikernels.parameters import Column, Points
from verikernels.verdicts import Status, Verdict

_STATES = ("age", "asset", "income")
_ARRAYS = ("value", "policy")
_WITNESSES = 4
_TOLERANCE = 1e-10


class LifeCycle(Kernel):
    name = "lifecycle"
    revision = 1
    parameters = Parameters
    batch_by = SIZES
    outputs: ClassVar = {
        "welfare": Output("Expected value at birth", units="utils"),
        "error_bound": Output("The certificate's bound, as a share of an age's largest finite |value|"),
        "value": Output(
            "Value; -inf where no choice is feasible", dims=_STATES, units="utils", on_request=True
        ),
        "policy": Output(
            "Index of next assets; -1 where no choice is feasible", "int32", _STATES, on_request=True
        ),
        "asset_grid": Output("Assets", dims=("asset",), units="goods", on_request=True, comes_with=_ARRAYS),
        "income_levels": Output(
            "Income over the wage", dims=("income",), on_request=True, comes_with=_ARRAYS
        ),
        "late_values": Output("Values of a few states late in life", dims=("witness",), witness=True),
    }

    def resolve(self, points: Points) -> Points:
        return resolve(points)

    def ignored(self, points: Points) -> Mapping[str, NDArray[np.bool_]]:
        riskless = is_riskless(points)
        return {
            "beta": points["n_ages"] == 1,
            "rho": riskless,
            "sigma_persistent": points["n_income"] == 1,
            "discretization": riskless,
            "tauchen_width": riskless | (points["discretization"] != "tauchen"),
            "initial_assets": points["initial_assets"] == points["a_min"],
        }

    def estimate(self, points: Points, wanted: frozenset[str]) -> Estimate:
        n_ages, n_assets, n_income = (points[name].astype(float) for name in SIZES)
        states = n_ages * n_assets * n_income
        is_cheap = points["sigma"] == 2
        work = states * (np.where(is_cheap, 1, 3) * np.log2(n_assets) / 10 + n_income / 100)
        utility_ns = np.where(is_cheap, 8, 30) / np.where(keeps_utility(n_assets, n_income), n_ages, 1)
        return Estimate(
            cpu_s=2e-5 + 4e-8 * work,
            cuda_s=2e-6 + 8e-11 * work,
            recompute_s=3e-3 + 4e-5 * n_ages * n_income + 1e-9 * states * n_assets * (4 + utility_ns),
            memory_bytes=memory_bytes(n_ages, n_assets, n_income) + 8 * states * bool(wanted & {*_ARRAYS}),
            stored_bytes=states * (8 * ("value" in wanted) + 4 * ("policy" in wanted))
            + 8 * n_assets * ("asset_grid" in wanted),
        )

    def solve(self, points: Points, wanted: frozenset[str], backend: Backend) -> Outcome:
        model = _batch(points)
        solution = solve(model, backend=backend)
        age, assets, incomes = _witness_states(*model.shape[1:])
        outputs = {
            name: to_host(getattr(solution, name)) for name in wanted & {"welfare", "error_bound", *_ARRAYS}
        }
        outputs |= {name: getattr(model, name) for name in wanted & {"asset_grid", "income_levels"}}
        witnesses = [to_host(solution.value[:, age, i, z]) for i, z in zip(assets, incomes, strict=True)]
        outputs["late_values"] = np.stack(witnesses, axis=1)

        status, verdict = to_host(solution.status), to_host(solution.verdict)
        messages = _stranded(model, solution.value, np.flatnonzero(status == Status.INFEASIBLE))
        for row in np.flatnonzero(status == Status.ERROR).tolist():
            messages[row] = (
                "values leave the range of float64; lower sigma or beta, or use units in which w is near 1"
            )
        return Outcome(outputs, status, verdict, messages | _rejections(verdict, outputs["error_bound"]))

    def recheck(self, points: Points, stored: Mapping[str, Column]) -> Mapping[int, str] | None:
        if not stored.keys() & _ARRAYS:
            return None
        model = _batch(points)
        if not stored.keys() >= {*_ARRAYS}:
            # The certificate judges the pair, so it does not matter where the other half comes from.
            stored = {**vars(solve(model, backend="cpu", certify=False)), **stored}
        certificate = verify(model, stored["value"], stored["policy"], stored["welfare"])
        verdict = np.where(certificate.verdict == Verdict.PROVED, Verdict.PROVED, Verdict.FAILED)
        return _rejections(verdict, certificate.error_bound)

    def recompute(self, point: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
        brute = BruteForce(Model(**point))
        value, _ = brute.solve()
        welfare = brute.welfare(value[0])
        agree = partial(_agree, point["sigma"])
        if not agree(stored["welfare"], welfare, value[0]):
            return f"brute force gives welfare {welfare!r}, not {float(stored['welfare'])!r}"
        age, assets, incomes = _witness_states(*value.shape)
        agrees = agree(stored["late_values"], value[age, assets, incomes], value[age])
        # The policy may differ on a tie. The certificate has tied it to the values.
        if agrees and all(map(agree, stored.get("value", ()), value, value)):
            return ""
        return "brute force gives other values"

    def replay(self, point: Mapping[str, Any], stored: Mapping[str, Any]) -> str:
        model = Model(**point)
        _, assets, incomes = _witness_states(*model.shape)
        expected = BruteForce(model).late_values(assets, incomes)
        return (
            ""
            if _agree(point["sigma"], stored["late_values"], expected, expected)
            else "brute force gives other values late in life"
        )


def _batch(points: Points) -> Model:
    return Model(**{**points, **{name: points[name][0] for name in SIZES}})


def _witness_states(n_ages: int, n_assets: int, n_income: int) -> tuple[int, Array, Array]:
    spread = (np.arange(_WITNESSES) + 0.5) / _WITNESSES
    return max(n_ages - 2, 0), (spread * n_assets).astype(int), (spread[::-1] * n_income).astype(int)


def _agree(sigma: float, found: Array, expected: Array, scale_from: Array) -> bool:
    # A logarithm near 0 has the absolute error of its argument near 1.
    scale = abs(scale_from[np.isfinite(scale_from)]).max(initial=0.01 if sigma == 1 else 0)
    return bool(np.allclose(found, expected, rtol=0, atol=_TOLERANCE * scale))


def _stranded(model: Model, value: Array, rows: Column) -> dict[int, str]:
    """For each infeasible model, a state of birth with no feasible choice: the poorer node has one."""
    if not len(rows):
        return {}
    assets = model._tables.households["birth_asset"][rows]
    incomes = (np.isneginf(to_host(value[rows, 0, assets])) & (model.stationary[rows] != 0)).argmax(axis=1)
    return {
        int(row): f"a newborn at asset {asset}, income {income} cannot keep consumption positive for life "
        "and die without debt; raise w or initial_assets"
        for row, asset, income in zip(rows, assets, incomes, strict=True)
    }


def _rejections(verdict: Column, error_bound: Column) -> dict[int, str]:
    return {
        row: f"the certificate rejects the answer: error bound {error_bound[row]:.3g}, limit {_TOLERANCE}"
        for row in np.flatnonzero(verdict == Verdict.FAILED).tolist()
    }


KERNEL = LifeCycle()
