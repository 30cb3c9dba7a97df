"""The public functions for linear assignment."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

# Python binds a subpackage to its parent when it first loads. Loading it now, before `lap.verify` is bound to
# the function below, keeps it from replacing that function later.
import verikernels.lap.verify  # noqa: F401
from verikernels._runtime.backends import (
    Array,
    as_array,
    back_end,
    borrowing,
    namespace,
    to_backend,
    to_host,
)
from verikernels.errors import InputError, ParameterError
from verikernels.lap.dispatch import blank_certificate, certify_answers, solve_problems
from verikernels.lap.problem.batch import Problems, gather
from verikernels.lap.records import Answers, Certificate, Matching, Solution
from verikernels.verdicts import Status

_ALL, _ERROR = slice(None), int(Status.ERROR)


def solve(
    costs: Any,
    *,
    maximize: bool = False,
    cost_limit: float | None = None,
    unmatched_row_cost: Any = None,
    unmatched_col_cost: Any = None,
    sizes: Any = None,
    warm_start: Solution | None = None,
    backend: str = "auto",
    certify: bool = True,
    errors: Literal["raise", "status"] = "raise",
) -> Solution:
    """Find the cheapest matching of the shorter side, and prove it optimal unless `certify` is false.

    `costs` is (rows, cols), (batch, rows, cols), or a list of matrices of mixed sizes. A padded batch
    may give each problem's rows and columns in `sizes`, (batch, 2). +inf forbids a pair (-inf under
    `maximize`). With `cost_limit` L only pairs better than L are matched, for the best sum of c - L.
    An L of inf (-inf under `maximize`) gives the most pairs, and among those the best sum.
    `warm_start` is a solution of the same shape; it changes the work, and perhaps the choice among ties.

    `backend` "auto" solves on the device that holds the costs.
    On CUDA the costs are not copied, the work is queued on CuPy's current stream, and results stay on the
    device. To raise an error for a NaN, the call has to wait for the device. With `errors="status"` such a
    problem gets `Status.ERROR` instead, and the call does not wait.

    From a cold start, ties are settled by the problem and the back end alone. Equal costs give the identity.

    >>> from verikernels import Verdict
    >>> solution = solve([[8, 4, 7], [5, 2, 3], [9, 6, 7], [9, 4, 8]])
    >>> solution.assignment.tolist(), int(solution.objective), Verdict(solution.verdict).name
    ([0, 2, -1, 1], 15, 'PROVED')
    """
    if errors not in ("raise", "status"):
        raise ParameterError("errors", errors, "must be 'raise' or 'status'")
    with borrowing(costs, sizes, unmatched_row_cost, unmatched_col_cost, *_arrays_of(warm_start)):
        problems = gather(costs, sizes, maximize, cost_limit, backend, unmatched_row_cost, unmatched_col_cost)
        warm = None if warm_start is None else _claims(problems, warm_start, "warm_start")
        answers, certificate, left_out = solve_problems(problems, warm, bool(certify))
    solution = _solution(problems, answers, certificate, left_out)
    # This waits for the device, so it comes last. For bytes, `find` is quicker than any NumPy call.
    if errors == "raise" and (index := to_host(answers.status).tobytes().find(_ERROR)) >= 0:
        place = f"problem {index}: " if problems.batched else ""
        raise InputError(place + explain_error(problems, index))
    return solution


def verify(
    costs: Any,
    solution: Solution,
    *,
    maximize: bool = False,
    cost_limit: float | None = None,
    unmatched_row_cost: Any = None,
    unmatched_col_cost: Any = None,
    sizes: Any = None,
) -> Certificate:
    """Prove or reject a solution's assignment, objective, duals and status, on the costs' own device.

    >>> from verikernels import Verdict
    >>> solution = solve([[1, 2], [4, 3]])
    >>> solution.assignment[:] = [1, 0]
    >>> Verdict(verify([[1, 2], [4, 3]], solution).verdict).name
    'FAILED'
    """
    with borrowing(costs, sizes, unmatched_row_cost, unmatched_col_cost, *_arrays_of(solution)):
        problems = gather(costs, sizes, maximize, cost_limit, "auto", unmatched_row_cost, unmatched_col_cost)
        claims, found = _claims(problems, solution, "solution"), blank_certificate(problems)
        left_out = solution.unmatched_cost
        if left_out is not None:
            left_out = to_backend(left_out, problems.backend).reshape(-1)
        certify_answers(problems, claims, found, left_out)
    return found if problems.batched else Certificate(found.verdict[0], found.duality_gap[0])


def verify_generated(
    family: int, keys: Array, shape: tuple[int, int, int], dtype: type, solution: Solution, maximize: bool
) -> Certificate:
    """Do as `verify` does for the batch that `checked_family` describes, without holding all its costs."""
    problems = Problems(None, None, shape, np.dtype(dtype), True, maximize, None, "cpu")
    claims, found = _claims(problems, solution, "solution"), blank_certificate(problems)
    back_end(__package__, "verify.generated").certify(problems, family, keys, claims, found)
    return found


def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> Matching:
    """A replacement for `scipy.optimize.linear_sum_assignment`. Costs on a GPU give CuPy arrays.

    As in SciPy, bad or infeasible costs raise a `ValueError`.

    >>> rows, cols = linear_sum_assignment([[4, 1, 3], [2, 0, 5], [3, 2, 2]])
    >>> rows.tolist(), cols.tolist()
    ([0, 1, 2], [1, 0, 2])
    """
    with borrowing(cost_matrix):
        problems = gather(cost_matrix, None, bool(maximize), None, "auto")
        if problems.batched:
            raise InputError("expected a matrix (2-D array); lap.solve takes a batch")
        answers = solve_problems(problems)[0]
        status = to_host(answers.status)[0]
        # An overflow of the objective does not matter here, because only the pairs are returned.
        if status == Status.ERROR and problems.illegal_entry(0):
            # SciPy takes a type's largest number, which often marks a forbidden pair, and works in float64.
            problems = gather(problems.matrix(0).astype(float) * 2.0**-28, None, bool(maximize), None, "auto")
            if entry := problems.illegal_entry(0):
                raise InputError(f"matrix contains invalid numeric entries: {entry}")
            answers = solve_problems(problems)[0]
            status = to_host(answers.status)[0]
        if status == Status.INFEASIBLE:
            raise InputError("cost matrix is infeasible")
        rows = namespace(problems.backend).flatnonzero(answers.assignment[0] >= 0)
        return Matching(rows, answers.assignment[0][rows].astype(np.int64))


def explain_error(problems: Problems, index: int) -> str:
    return (
        problems.illegal_entry(index)
        or "the objective overflows int64, or a dual does; subtract a constant from the costs"
    )


def _solution(problems: Problems, answers: Answers, certificate: Certificate, left_out: Array) -> Solution:
    assignment, row_duals, col_duals, objective, counts, status = answers
    own = _ALL if problems.batched else 0
    # A frozen dataclass's own __init__ takes as long as a small solve does.
    solution = object.__new__(Solution)
    vars(solution).update(
        assignment=assignment[own],
        objective=objective[own],
        row_duals=row_duals[own],
        col_duals=col_duals[own],
        status=status[own],
        verdict=certificate.verdict[own],
        duality_gap=certificate.duality_gap[own],
        n_steps=counts[own, 0],
        n_paths=counts[own, 1],
        backend=problems.backend,
        unmatched_cost=None if left_out is None else left_out[own],
        sizes=problems.sizes,
    )
    return solution


def _arrays_of(solution: object) -> Iterable[object]:
    return vars(solution).values() if isinstance(solution, Solution) else ()


def _claims(problems: Problems, solution: Solution, name: str) -> Answers:
    """Check a solution's arrays, and convert them to the shapes and dtypes that the back ends take."""
    if not isinstance(solution, Solution):
        raise InputError(f"{name} is a {type(solution).__name__}; give what lap.solve returned")
    xp, (count, rows, cols) = namespace(problems.backend), problems.shape

    def field(key: str, shape: tuple[int, ...], dtype: type) -> Array:
        array = as_array(getattr(solution, key))
        wanted = shape if problems.batched else shape[1:]
        if array.shape != wanted:
            raise InputError(f"{name}.{key} has shape {array.shape}, and these costs need {wanted}")
        array = to_backend(array, problems.backend)
        if array.dtype != dtype:
            with np.errstate(invalid="ignore"):
                narrow = array.astype(dtype)
            # A value that does not survive the cast becomes one that no check accepts.
            array = (
                narrow
                if dtype is np.float64
                else xp.where(narrow == array, narrow, dtype(np.iinfo(dtype).min))
            )
        return xp.ascontiguousarray(array.reshape(shape))

    work = problems.work_dtype
    return Answers(
        field("assignment", (count, rows), np.int32),
        field("row_duals", (count, rows), work),
        field("col_duals", (count, cols), work),
        field("objective", (count,), work),
        None,
        field("status", (count,), np.int8),
    )
