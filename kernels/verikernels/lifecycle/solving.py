"""The steps of a solve, in order. Back ends hold arrays by state as (model, age, income, asset)."""

import math
from dataclasses import dataclass, field

import numpy as np

from verikernels._runtime.backends import (
    Array,
    Backend,
    back_end,
    namespace,
    require_memory,
    to_backend,
    to_host,
)
from verikernels.errors import InputError
from verikernels.lifecycle.parameters import memory_bytes
from verikernels.lifecycle.problem.model import Model
from verikernels.lifecycle.problem.moments import TALLIES, summarise
from verikernels.lifecycle.verify.accounting import check_moments
from verikernels.verdicts import Status, Verdict


@dataclass(frozen=True)
class Solved:
    """Every array has the model as its first axis."""

    arrays: dict[str, Array]
    """The arrays of `Solution`, and the distribution if there is one, on the back end."""
    moments: dict[str, Array] = field(default_factory=dict)
    """The moments, on the host."""
    faults: dict[int, str] = field(default_factory=dict)
    """What is wrong with a model's moments."""


def solve_batch(model: Model, backend: Backend, *, certify: bool, moments: bool) -> Solved:
    sizes = batch_shape(model)
    what = "a model of {1:,} ages x {3:,} assets x {2:,} incomes".format(*sizes)
    remedy = "lower n_assets, n_income or n_ages"
    if sizes[0] > 1:
        what, remedy = f"{what}, {sizes[0]:,} times over,", "solve fewer models at once"
    require_memory(sizes[0] * memory_bytes(sizes[1], sizes[3], sizes[2], moments), backend, what, remedy)

    xp, tables = namespace(backend), model._on(backend)
    value, policy = xp.empty(sizes, np.float64), xp.empty(sizes, np.int32)
    welfare, status = xp.empty(sizes[0], np.float64), xp.empty(sizes[0], np.int8)
    back_end(__package__, f"{backend}.solve").solve(tables, value, policy, welfare, status)
    if certify:
        verdict, error_bound = back_end(__package__, f"verify.{backend}").certify(
            tables, value, policy, welfare
        )
        xp.copyto(status, np.int8(Status.ERROR), where=xp.isnan(error_bound))
    else:
        verdict, error_bound = xp.full(sizes[0], np.int8(Verdict.UNCHECKED)), xp.full(sizes[0], np.nan)
    arrays = {"value": value.swapaxes(2, 3), "policy": policy.swapaxes(2, 3), "welfare": welfare}
    arrays |= {"status": status, "verdict": verdict, "error_bound": error_bound}
    if not moments:
        return Solved(arrays)

    mass, found = _carry_forward(model, policy, backend)
    arrays["distribution"] = mass.swapaxes(2, 3)
    if not certify:
        return Solved(arrays, found)
    verdict = to_host(verdict)
    faults = check_moments(model._tables, to_host(welfare), found, mass)
    wrong = np.flatnonzero((faults != "") & (verdict == Verdict.PROVED))
    verdict[wrong] = Verdict.FAILED
    arrays["verdict"] = to_backend(verdict, backend)
    return Solved(arrays, found, {row: faults[row] for row in wrong.tolist()})


def _carry_forward(model: Model, policy: Array, backend: Backend) -> tuple[Array, dict[str, Array]]:
    """Return the distribution, in the back ends' layout, and the moments."""
    xp, (n_models, n_ages, _, n_assets) = namespace(backend), policy.shape
    mass, pooled = xp.empty(policy.shape), xp.empty((n_models, n_assets))
    tallies = xp.empty((n_models, n_ages, len(TALLIES)))
    back_end(__package__, f"{backend}.forward").carry(model._on(backend), policy, mass, pooled, tallies)
    sums = dict(zip(TALLIES, np.moveaxis(to_host(tallies), 2, 0), strict=True))
    with np.errstate(all="ignore"):
        return mass, summarise(model._tables, sums, to_host(pooled))


def batch_shape(model: Model) -> tuple[int, int, int, int]:
    if not isinstance(model, Model):
        raise InputError(f"model is a {type(model).__name__}; give a lifecycle.Model(...)")
    *batch, n_ages, n_assets, n_income = model.shape
    return math.prod(batch), n_ages, n_income, n_assets
