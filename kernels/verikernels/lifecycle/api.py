"""The life-cycle kernel's public functions, `solve` and `verify`."""

import warnings

import numpy as np

from verikernels._runtime.backends import (
    Array,
    Backend,
    as_array,
    back_end,
    backend_of,
    borrowing,
    choose,
    namespace,
    to_backend,
)
from verikernels.errors import InputError
from verikernels.lifecycle.problem.model import Model
from verikernels.lifecycle.problem.moments import piling_up
from verikernels.lifecycle.records import Certificate, Moments, Solution
from verikernels.lifecycle.solving import batch_shape, solve_batch


def solve(model: Model, *, backend: str = "auto", certify: bool = True, moments: bool = False) -> Solution:
    """Solve by backward induction and, unless `certify` is false, prove the answer.

    `backend` is "cuda", "cpu" or "auto", which takes the GPU if there is one. On CUDA the work is queued
    on CuPy's current stream, and the results stay on the device. Ties go to the lowest next assets.
    With `moments` the call also carries the distribution forward, and waits for the device.

    >>> from verikernels import Verdict
    >>> solution = solve(Model(), backend="cpu")
    >>> solution.value[0, 0, :3].round(6), Verdict(solution.verdict).name
    (array([-2.117618, -2.077288, -2.023659]), 'PROVED')
    >>> model = Model(retirement_age=7, a_max=20)
    >>> solve(model, backend="cpu", moments=True).moments.mean_assets.argmax()
    np.int64(7)
    """
    chosen = choose(backend)
    solved = solve_batch(model, chosen, certify=certify, moments=moments)
    fields = {name: model._public(array) for name, array in solved.arrays.items()}
    if not moments:
        return Solution(**fields, backend=chosen)
    if warning := piling_up(solved.moments["share_at_top"]):
        warnings.warn(warning, stacklevel=2)
    found = {name: model._public(to_backend(array, chosen)) for name, array in solved.moments.items()}
    found["distribution"] = fields.pop("distribution")
    return Solution(**fields, backend=chosen, moments=Moments(**found))


def verify(model: Model, solution: Solution) -> Certificate:
    """Prove or reject a solution's value, policy and welfare, from any solver. It runs where the value lies.

    >>> from verikernels import Verdict
    >>> model = Model(n_assets=50)
    >>> solution = solve(model, backend="cpu")
    >>> solution.value[3, 20, 7] += 1e-6
    >>> Verdict(verify(model, solution).verdict).name
    'FAILED'
    """
    if not isinstance(solution, Solution):
        raise InputError(f"solution is a {type(solution).__name__}; give a lifecycle.Solution")
    sizes, value, policy, welfare = batch_shape(model), solution.value, solution.policy, solution.welfare
    with borrowing(value, policy, welfare):
        backend = backend_of(value)
        xp = namespace(backend)
        value = _checked("value", value, model.shape, "f", backend)
        policy = _checked("policy", policy, model.shape, "iu", backend)
        welfare = _checked("welfare", welfare, model.shape[:-3], "f", backend)
        if policy.dtype != np.int32:
            # Narrowing must not wrap a wrong index round to a right one.
            policy = xp.where((policy >= -1) & (policy < sizes[3]), policy.astype(np.int32), np.int32(-2))
        verdict, error_bound = back_end(__package__, f"verify.{backend}").certify(
            model._on(backend),
            xp.ascontiguousarray(value.swapaxes(-1, -2), np.float64).reshape(sizes),
            xp.ascontiguousarray(policy.swapaxes(-1, -2)).reshape(sizes),
            xp.ascontiguousarray(welfare.reshape(-1), np.float64),
        )
    return Certificate(model._public(verdict), model._public(error_bound))


def _checked(name: str, array: Array, shape: tuple[int, ...], kinds: str, backend: Backend) -> Array:
    array = as_array(array)
    if array.shape != shape or array.dtype.kind not in kinds:
        wanted = "floats" if kinds == "f" else "integers"
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}; give {wanted} of shape {shape}")
    return to_backend(array, backend)
