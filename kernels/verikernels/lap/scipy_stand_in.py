"""A replacement for `scipy.optimize.linear_sum_assignment`."""

from contextlib import suppress
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, as_numbers, backend_of, borrowing, to_host
from verikernels.errors import InputError
from verikernels.lap.dispatch import solve_problems
from verikernels.lap.problem.batch import gather
from verikernels.lap.problem.limits import LARGEST_INTEGER
from verikernels.lap.records import Matching
from verikernels.verdicts import Status

_INFEASIBLE, _ERROR = int(Status.INFEASIBLE), int(Status.ERROR)


def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> Matching:
    """A replacement for `scipy.optimize.linear_sum_assignment`. Costs on a GPU give CuPy arrays.

    It takes whatever SciPy takes, and so ignores a mask. As in SciPy, bad or infeasible costs raise a
    `ValueError`, and an array that float64 cannot hold raises a `TypeError`.

    >>> rows, cols = linear_sum_assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])
    >>> rows.tolist(), cols.tolist()
    ([0, 1, 2], [1, 0, 2])
    """
    maximize = bool(maximize)
    with borrowing(cost_matrix):
        costs = _real_array(cost_matrix)
        if costs.ndim != 2:
            advice = "; lap.solve takes a batch" if costs.ndim == 3 else ""
            raise InputError(f"expected a matrix (2-D array), got a {costs.ndim} array{advice}")
        if costs.dtype.kind == "u" and costs.size and int(costs.max()) > LARGEST_INTEGER:
            costs = costs.astype(float)
        problems = gather(costs, None, maximize, None, "auto")
        answers = solve_problems(problems)[0]
        status = to_host(answers.status).item()
        # An overflow of the objective does not matter here, because only the pairs are returned.
        if status == _ERROR and problems.illegal_entry(0):
            # SciPy takes a type's largest number, which often marks a forbidden pair, and works in float64.
            problems = gather(problems.matrix(0).astype(float) * 2.0**-28, None, maximize, None, "auto")
            if entry := problems.illegal_entry(0):
                raise InputError(f"matrix contains invalid numeric entries: {entry}")
            answers = solve_problems(problems)[0]
            status = to_host(answers.status).item()
        if status == _INFEASIBLE:
            raise InputError("cost matrix is infeasible")
        assignment = answers.assignment[0]
        (rows,) = (assignment >= 0).nonzero()
        return Matching(rows, assignment[rows].astype(np.int64))


def _real_array(given: Any) -> Array:
    """Keep integers and narrow floats, which are solved exactly. Convert the rest as SciPy does."""
    if isinstance(given, np.ndarray):
        given = np.asarray(given)
    with suppress(InputError):
        array = as_numbers(given)
        if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
            return array
        if backend_of(array) == "cuda":
            given = np.empty(0, array.dtype)
    if hasattr(given, "__array__") and not isinstance(given, np.ndarray):
        given = given.__array__(np.dtype(float))
    return given.astype(float, casting="safe") if isinstance(given, np.ndarray) else np.asarray(given, float)
