"""Converts a solution to the verifier's arrays, and makes the checks that need no search."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import (
    Array,
    as_array,
    back_end,
    backend_of,
    namespace,
    to_backend,
    to_host,
)
from verikernels.errors import InputError
from verikernels.knapsack.problem.batch import Problems, padded_rows
from verikernels.knapsack.problem.decimals import in_units
from verikernels.knapsack.records import Answers, Finding, Row, Solution

EXACT = (
    "exact_profit",
    "exact_weight",
    "exact_upper_bound",
    "lambda_numerator",
    "mu_numerator",
    "denominator",
)
"""The fields of `Solution` that are the first rows of `Answers.numbers`."""


def judge(problems: Problems, solution: Any, **options: bool) -> NDArray[np.int8]:
    """Verify a solution, and return each instance's `Finding` on the host. `options` go to the back end."""
    claims = _claims(problems, solution)
    findings = back_end(__package__, problems.backend).certify(problems.batch, claims, **options)
    if isinstance(solution, Solution):
        sums = in_user_units(problems, claims)
        if solution.profit_curve is not None:
            entries = max((1, *np.shape(solution.profit_curve)[-1:]))
            curves = _field(problems, solution, "profit_curve", entries)
            reject_curves(curves, sums, findings)
        digits = {name: getattr(problems, name) for name in ("profit_digits", "weight_digits")}
        for name, array in (sums | digits).items():
            # A study stores sums as float64.
            claimed, actual = (to_host(x).astype(float) for x in (_field(problems, solution, name), array))
            findings[claimed != actual] = Finding.WRONG_SUMS
    return findings


def reject_curves(curves: Array, sums: dict[str, Array], findings: NDArray[np.int8]) -> None:
    ends_well = (sums["profit"] <= curves[:, -1]) & (curves[:, -1] <= sums["upper_bound"])
    findings[~to_host(ends_well & (curves[:, 1:] >= curves[:, :-1]).all(axis=1))] = Finding.WRONG_CURVE


def in_user_units(problems: Problems, answers: Answers) -> dict[str, Array]:
    profit, weight, bound = answers.numbers[:3]
    of_profits = {"profit": profit, "upper_bound": bound, "gap": bound - profit}
    sums = {name: in_units(array, problems.profit_digits) for name, array in of_profits.items()}
    return sums | {"weight": in_units(weight, problems.weight_digits)}


def _field(problems: Problems, solution: Any, name: str, *items: int) -> Array:
    """Check one array of a solution, and return it on the back end with an `instance` axis."""
    array, shape = as_array(getattr(solution, name, solution)), (len(problems.profit_digits), *items)
    wanted = shape if problems.batched else shape[1:]
    if array.shape != wanted or array.dtype.kind not in "biuf":
        fault = f"the solution's {name} is {array.dtype} {array.shape}"
        raise InputError(f"{fault}; give numbers of shape {wanted}")
    return to_backend(array, problems.backend).reshape(shape)


def _padded_flags(problems: Problems, rows: list[Any] | tuple[Any, ...]) -> Array:
    """Pad a list of flag rows. Each row must be as long as its instance, or as wide as the batch."""
    (flags, lengths), sizes = padded_rows(rows, "solution"), to_host(problems.batch.sizes)
    if lengths.shape == sizes.shape and (wrong := (lengths != sizes) & (lengths != sizes.max())).any():
        at = int(wrong.argmax())
        raise InputError(
            f"instance {at}: the solution has {lengths[at]} flags for {sizes[at]} items; give one for each"
        )
    # Rows of mixed types come as objects.
    return np.array(flags.tolist()) if flags.dtype == object else flags


def whole_or_wrong(copies: Array) -> Array:
    """Convert numbers of copies to int64. Anything else becomes -1, which the verifier rejects."""
    xp = namespace(backend_of(copies))
    if copies.dtype.kind == "f":
        copies = xp.where((xp.floor(copies) == copies) & (abs(copies) < 2.0**62), copies, -1)
    return copies.astype(np.int64, order="C")


def _claims(problems: Problems, solution: Any) -> Answers:
    batch, xp = problems.batch, namespace(problems.backend)
    if isinstance(solution, list | tuple):
        solution = _padded_flags(problems, solution)
    flags = _field(problems, solution, "selected", batch.profits.shape[1])
    taken = xp.empty((len(flags), 0), np.int64)
    if batch.counts.size:
        is_own = isinstance(solution, Solution)
        copies = _field(problems, solution, "taken", batch.profits.shape[1]) if is_own else flags
        taken, flags = whole_or_wrong(copies), flags if is_own else flags > 0
    if problems.backend == "cpu" and flags.dtype == np.int8 and isinstance(solution, Solution):
        # These are a study's stored flags. Numba would compile again for an array that is read-only.
        selected = np.require(flags, requirements=["C", "W"])
    else:
        # Anything but 0 or 1 becomes a flag that the verifier rejects.
        selected = xp.ascontiguousarray(xp.where(flags == 1, 1, 2 * (flags != 0)), np.int8)
    numbers = xp.zeros((len(Row), len(flags)), np.int64)
    if isinstance(solution, Solution):
        for row, name in enumerate(EXACT):
            numbers[row] = _field(problems, solution, name)
        if solution.n_states is not None:
            numbers[int(Row.N_STATES)] = _field(problems, solution, "n_states")
    else:
        copies = taken if taken.size else selected
        numbers[int(Row.PROFIT)] = numbers[int(Row.UPPER_BOUND)] = (batch.profits * copies).sum(axis=1)
        numbers[int(Row.WEIGHT)], numbers[int(Row.DENOMINATOR)] = (batch.weights * copies).sum(axis=1), 1
    return Answers(selected, taken, numbers)
