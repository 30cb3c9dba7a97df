"""The public functions. Back ends hold value and policy as (model, age, income, asset)."""

import math

import numpy as np

from verikernels.backends import (
    Array,
    Backend,
    as_array,
    back_end,
    backend_of,
    borrowing,
    choose,
    namespace,
    require_memory,
    to_backend,
)
from verikernels.errors import InputError
from verikernels.lifecycle.model import Model
from verikernels.lifecycle.parameters import memory_bytes
from verikernels.lifecycle.records import Certificate, Solution
from verikernels.verdicts import Status, Verdict


def solve(model: Model, *, backend: str = "auto", certify: bool = True) -> Solution:
    """Solve by backward induction and, unless `certify` is false, prove the answer.

    `backend` is "cuda", "cpu" or "auto", which takes the GPU if there is one. On CUDA the work is queued
    on CuPy's current stream, and the results stay on the device. Ties go to the lowest next assets.

    >>> solution = solve(Model(), backend="cpu")
    >>> solution.value[0, 0, :3].round(6), Verdict(solution.verdict).name
    (array([-2.117618, -2.077288, -2.023659]), 'PROVED')
    """
    chosen, sizes = choose(backend), _sizes(model)
    what = "a model of {1:,} ages x {3:,} assets x {2:,} incomes".format(*sizes)
    remedy = "lower n_assets, n_income or n_ages"
    if sizes[0] > 1:
        what, remedy = f"{what}, {sizes[0]:,} times over,", "solve fewer models at once"
    require_memory(sizes[0] * memory_bytes(*model.shape[-3:]), chosen, what, remedy)

    xp, tables = namespace(chosen), model._on(chosen)
    value, policy = xp.empty(sizes, np.float64), xp.empty(sizes, np.int32)
    welfare, status = xp.empty(sizes[0], np.float64), xp.empty(sizes[0], np.int8)
    back_end(__package__, chosen).solve(tables, value, policy, welfare, status)
    if certify:
        verdict, error_bound = back_end(__package__, f"verify_{chosen}").certify(
            tables, value, policy, welfare
        )
        xp.copyto(status, np.int8(Status.ERROR), where=xp.isnan(error_bound))
    else:
        verdict, error_bound = xp.full(sizes[0], np.int8(Verdict.UNCHECKED)), xp.full(sizes[0], np.nan)
    results = (value.swapaxes(2, 3), policy.swapaxes(2, 3), welfare, status, verdict, error_bound)
    value, policy, welfare, status, verdict, error_bound = map(model._public, results)
    return Solution(value, policy, welfare, status, verdict, error_bound, chosen)


def verify(model: Model, value: Array, policy: Array, welfare: Array) -> Certificate:
    """Prove or reject an answer from anywhere, shaped as in `Solution`. It runs where `value` lies.

    >>> model = Model(n_assets=50)
    >>> solution = solve(model, backend="cpu")
    >>> solution.value[3, 20, 7] += 1e-6
    >>> Verdict(verify(model, solution.value, solution.policy, solution.welfare).verdict).name
    'FAILED'
    """
    sizes = _sizes(model)
    backend = backend_of(value)
    xp = namespace(backend)
    with borrowing(value):
        value = _checked("value", value, model.shape, "f", backend)
        policy = _checked("policy", policy, model.shape, "iu", backend)
        welfare = _checked("welfare", welfare, model.shape[:-3], "f", backend)
        if policy.dtype != np.int32:
            # Narrowing must not wrap a wrong index round to a right one.
            policy = xp.where((policy >= -1) & (policy < sizes[3]), policy.astype(np.int32), np.int32(-2))
        verdict, error_bound = back_end(__package__, f"verify_{backend}").certify(
            model._on(backend),
            xp.ascontiguousarray(value.swapaxes(-1, -2), np.float64).reshape(sizes),
            xp.ascontiguousarray(policy.swapaxes(-1, -2)).reshape(sizes),
            xp.ascontiguousarray(welfare.reshape(-1), np.float64),
        )
    return Certificate(model._public(verdict), model._public(error_bound))


def _sizes(model: Model) -> tuple[int, int, int, int]:
    if not isinstance(model, Model):
        raise InputError(f"model is a {type(model).__name__}; give a lifecycle.Model(...)")
    *batch, n_ages, n_assets, n_income = model.shape
    return math.prod(batch), n_ages, n_income, n_assets


def _checked(name: str, array: Array, shape: tuple[int, ...], kinds: str, backend: Backend) -> Array:
    array = as_array(array)
    if array.shape != shape or array.dtype.kind not in kinds:
        wanted = "floats" if kinds == "f" else "integers"
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}; give {wanted} of shape {shape}")
    return to_backend(array, backend)
