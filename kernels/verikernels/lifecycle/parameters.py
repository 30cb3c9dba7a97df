"""The model's parameters. The defaults are the benchmark of Fernández-Villaverde and Zarruk (2018)."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from verikernels.errors import ParameterError, size_text
from verikernels.parameters import Points, refuse

SIZES = ("n_ages", "n_assets", "n_income")
_MOST = {"n_ages": 10_000, "n_assets": 2**24, "n_income": 1024}
_MOST_BYTES = 2**38
_GOODS: dict[str, Any] = {"units": "goods"}


class Parameters(BaseModel):
    sigma: float = Field(2.0, ge=0, description="Relative risk aversion; 1 gives log utility")
    beta: float = Field(0.97, ge=0, description="Discount factor from one age to the next")
    r: float = Field(0.07, gt=-1, description="Interest rate from one age to the next")
    w: float = Field(5.0, ge=0, description="Wage", json_schema_extra=_GOODS)
    n_ages: int = Field(10, ge=1, description="Number of ages")
    n_assets: int = Field(300, ge=2, description="Points of the asset grid")
    a_min: float = Field(0.1, description="Lowest assets; negative allows debt", json_schema_extra=_GOODS)
    a_max: float = Field(4.0, description="Highest assets", json_schema_extra=_GOODS)
    n_income: int = Field(15, ge=1, description="States of persistent income")
    rho: float = Field(0.99, gt=-1, lt=1, description="Autocorrelation of log income")
    sigma_persistent: float = Field(0.02058, ge=0, description="Standard deviation of log income's shock")
    discretization: Literal["tauchen", "rouwenhorst"] = Field(
        "tauchen", description="How log income becomes a Markov chain"
    )
    tauchen_width: float = Field(
        1.5, gt=0, le=20, description="Half-width of Tauchen's grid, in unconditional standard deviations"
    )
    initial_assets: float | None = Field(
        None, description="Assets at birth; a_min if absent", json_schema_extra=_GOODS
    )


def resolve(points: Points) -> Points:
    """Check the values against each other, and fill in `initial_assets`."""
    _refuse_huge(points)
    sigma = points["sigma"]
    remedy = "is so near 1 that the constant 1 / (1 - sigma) drowns the choices; write 1"
    refuse((sigma != 1) & (abs(sigma - 1) < 1e-9), "sigma", sigma, remedy)
    a_min, a_max, given = points["a_min"], points["a_max"], points["initial_assets"]
    refuse(a_max <= a_min, "a_max", a_max, "must be greater than a_min")
    refuse((given < a_min) | (given > a_max), "initial_assets", given, "must lie between a_min and a_max")
    return {**points, "initial_assets": np.where(np.isnan(given), a_min, given)}


def _refuse_huge(points: Points) -> None:
    needs = memory_bytes(*(points[name] for name in SIZES))
    wrong = (needs > _MOST_BYTES) | np.any([points[name] > _MOST[name] for name in SIZES], axis=0)
    if wrong.any():
        row = int(wrong.argmax())
        name = max(SIZES, key=lambda size: points[size][row] / _MOST[size])
        remedy = (
            f"the model would need {size_text(needs[row])}; the limits are {size_text(_MOST_BYTES)} a model "
            f"and {name} {_MOST[name]:,}, so lower n_assets, n_income or n_ages"
        )
        raise ParameterError(name, points[name][row], remedy, row)


def is_riskless(points: Points) -> Any:
    return (points["n_income"] == 1) | (points["sigma_persistent"] == 0)


def memory_bytes(n_ages: Any, n_assets: Any, n_income: Any) -> Any:
    """For one model: value and policy, an age of expectations, the certificate's rows and the chain."""
    return 1.0 * n_income * (n_assets * (12.0 * n_ages + 16) + 32.0 * n_ages + 64.0 * n_income)
