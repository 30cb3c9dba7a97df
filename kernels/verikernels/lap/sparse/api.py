"""What `lap.solve` and `lap.verify` do with sparse costs, and the stand-in for SciPy's sparse solver."""

import math
import warnings
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, as_array, borrowing, namespace, to_backend, to_host
from verikernels.errors import InputError
from verikernels.lap.problem.limits import LARGEST_FLOAT, ROOMY_INTEGER
from verikernels.lap.problem.matchings import read_assignments
from verikernels.lap.records import Certificate, Matching, Solution
from verikernels.lap.sparse import solve as solver
from verikernels.lap.sparse.pairs import Pairs, arrays_of, is_matrix, is_sparse
from verikernels.lap.sparse.problem import Answer, Batch, Problem, gather
from verikernels.lap.sparse.verify import certificate
from verikernels.lap.sparse.verify.certificate import Finding
from verikernels.verdicts import Status, Verdict

__all__ = ["Pairs", "explain_error", "is_sparse", "min_weight_full_bipartite_matching", "solve", "verify"]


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
    errors: str = "raise",
) -> Solution:
    """Do as `lap.solve` does, for costs of which `is_sparse` holds."""
    _refuse_sizes(sizes)
    with borrowing(*arrays_of(costs), unmatched_row_cost, unmatched_col_cost, *_fields(warm_start)):
        batch = gather(costs, maximize, cost_limit, backend, unmatched_row_cost, unmatched_col_cost)
        starts = (
            [None] * len(batch.problems) if warm_start is None else _claims(batch, warm_start, "warm_start")
        )
        answers, findings = [], []
        for at, (problem, start) in enumerate(zip(batch.problems, starts, strict=True)):
            answer = solver.solve(problem, start)
            if answer.status == Status.ERROR and errors == "raise":
                raise InputError((f"problem {at}: " if batch.is_batched else "") + explain_error(problem))
            answers.append(answer)
            findings.append(
                certificate.certify(problem, answer) if certify else Finding(Verdict.UNCHECKED, math.nan)
            )
        return _solution(batch, answers, _certificate(batch, findings))


def verify(
    costs: Any,
    solution: Any,
    *,
    maximize: bool = False,
    cost_limit: float | None = None,
    unmatched_row_cost: Any = None,
    unmatched_col_cost: Any = None,
    sizes: Any = None,
) -> Certificate:
    """Do as `lap.verify` does, for costs of which `is_sparse` holds."""
    _refuse_sizes(sizes)
    with borrowing(*arrays_of(costs), unmatched_row_cost, unmatched_col_cost, *_fields(solution)):
        batch = gather(costs, maximize, cost_limit, "auto", unmatched_row_cost, unmatched_col_cost)
        claims = (
            _claims(batch, solution, "solution")
            if isinstance(solution, Solution)
            else _matchings(batch, solution)
        )
        return _certificate(batch, [_judge(*both) for both in zip(batch.problems, claims, strict=True)])


def min_weight_full_bipartite_matching(biadjacency: Any, maximize: bool = False) -> Matching:
    """A replacement for the function in `scipy.sparse.csgraph`. CuPy's matrices give CuPy arrays.

    As in SciPy, and unlike in `solve`, repeated entries add up, and stored zeros are dropped with a warning.
    A problem without a full matching raises a `ValueError`.

    >>> from scipy.sparse import csr_array
    >>> rows, cols = min_weight_full_bipartite_matching(csr_array([[1, 1, 1], [1, 0, 0], [0, 1, 0]]))
    >>> rows.tolist(), cols.tolist()
    ([0, 1, 2], [2, 0, 1])
    """
    if not is_matrix(biadjacency):
        raise TypeError("graph must be sparse; for a dense matrix, use linear_sum_assignment")
    if len(biadjacency.shape) != 2 or biadjacency.dtype.kind not in "biuf":
        raise InputError(
            f"expected a matrix of real numbers, and got {biadjacency.dtype} of shape {biadjacency.shape}"
        )
    with borrowing(*arrays_of(biadjacency)):
        matrix = biadjacency.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        matrix = matrix.tocoo(copy=False)
        rows, cols, costs = matrix.row, matrix.col, _within_range(matrix.data)
        if not (kept := matrix.data != 0).all():
            warnings.warn("explicit zero weights are removed before matching", stacklevel=2)
            rows, cols, costs = rows[kept], cols[kept], costs[kept]
        (problem,) = gather(Pairs(rows, cols, costs, matrix.shape), bool(maximize), None, "auto").problems
        answer = solver.solve(problem)
        if answer.status != Status.OK:
            raise InputError(
                explain_error(problem) if answer.status == Status.ERROR else "no full matching exists"
            )
        matched = namespace(problem.backend).flatnonzero(answer.assignment >= 0)
        return Matching(matched, answer.assignment[matched].astype(np.int64))


def explain_error(problem: Problem) -> str:
    return (
        problem.fault
        or "the objective overflows, or a dual does; scale the costs down, or subtract a constant"
    )


def _within_range(costs: Array) -> Array:
    """SciPy works in float64, and takes numbers of any size."""
    if (
        costs.dtype.kind != "f"
        and not ((costs > ROOMY_INTEGER // 2**12) | (costs < -ROOMY_INTEGER // 2**12)).any()
    ):
        return costs
    costs = costs.astype(np.float64, copy=False)
    return costs * 2.0**-60 if ((abs(costs) > LARGEST_FLOAT / 2**30) & (abs(costs) < np.inf)).any() else costs


def _judge(problem: Problem, claims: Answer) -> Finding:
    """Without duals, or with ones that are too large to decide, the optimum is found and proved first."""
    if claims.row_duals is None:
        return certificate.against_optimum(problem, claims, solver.solve(problem))
    finding = certificate.certify(problem, claims)
    if finding.verdict != Verdict.CHECKED:
        return finding
    second = certificate.against_optimum(problem, claims, solver.solve(problem))
    return finding if second.verdict == Verdict.CHECKED else second


def _refuse_sizes(sizes: Any) -> None:
    if sizes is not None:
        raise InputError(
            "sizes is for a padded dense array; give sparse problems as a list, each with its shape"
        )


def _fields(solution: object) -> list[object]:
    return [*vars(solution).values()] if isinstance(solution, Solution) else []


def _matchings(batch: Batch, given: Any) -> list[Answer]:
    """Read another solver's matchings, which come without duals."""
    shape = (len(batch.problems), *batch.sizes.max(axis=0, initial=0).tolist())
    assignments = to_backend(read_assignments(given, shape, batch.sizes, batch.is_batched), batch.backend)
    lines = zip(assignments, batch.sizes[:, 0], strict=True)
    return [Answer(line[:length], None, None, None, Status.OK) for line, length in lines]


def _numbers(batch: Batch, values: list[Any], dtype: Any) -> Array:
    array = to_backend(np.array(values, dtype), batch.backend)
    return array if batch.is_batched else array[0]


def _certificate(batch: Batch, findings: list[Finding]) -> Certificate:
    verdicts, gaps = [finding.verdict for finding in findings], [finding.gap for finding in findings]
    return Certificate(_numbers(batch, verdicts, np.int8), _numbers(batch, gaps, np.float64))


def _solution(batch: Batch, answers: list[Answer], found: Certificate) -> Solution:
    def padded(name: str, axis: int, padding: int, dtype: Any) -> Array:
        if not batch.is_batched:
            return getattr(answers[0], name)
        array = namespace(batch.backend).full(
            (len(answers), batch.sizes[:, axis].max(initial=0)), padding, dtype
        )
        for line, answer, length in zip(array, answers, batch.sizes[:, axis], strict=True):
            line[:length] = getattr(answer, name)
        return array

    def numbers(name: str, dtype: Any) -> Array:
        return _numbers(batch, [getattr(answer, name) for answer in answers], dtype)

    has_unmatched = any(answer.unmatched_cost is not None for answer in answers)
    return Solution(
        padded("assignment", 0, -1, np.int32),
        numbers("objective", batch.dtype),
        padded("row_duals", 0, 0, batch.dtype),
        padded("col_duals", 1, 0, batch.dtype),
        numbers("status", np.int8),
        verdict=found.verdict,
        duality_gap=found.duality_gap,
        n_steps=numbers("n_steps", np.int64),
        n_paths=numbers("n_paths", np.int64),
        backend=batch.backend,
        unmatched_cost=numbers("unmatched_cost", batch.dtype) if has_unmatched else None,
        sizes=batch.sizes if batch.is_batched else None,
    )


def _claims(batch: Batch, solution: Solution, name: str) -> list[Any]:
    """Check a solution's arrays, and split them into an `Answer` for each problem."""
    if not isinstance(solution, Solution):
        raise InputError(f"{name} is a {type(solution).__name__}; give what lap.solve returned")
    xp, count = namespace(batch.backend), len(batch.problems)

    def field(key: str, axis: int | None, dtype: Any) -> list[Any]:
        if (given := getattr(solution, key)) is None and key == "unmatched_cost":
            return [None] * count
        shape = (count,) if axis is None else (count, int(batch.sizes[:, axis].max(initial=0)))
        array, wanted = as_array(given), shape if batch.is_batched else shape[1:]
        if array.shape != wanted:
            raise InputError(f"{name}.{key} has shape {array.shape}, and these costs need {wanted}")
        if axis is None:
            return to_host(array).reshape(-1).tolist()
        array = to_backend(array, batch.backend).reshape(shape)
        with np.errstate(invalid="ignore"):
            narrow = array.astype(dtype, copy=False)
        if narrow is not array and narrow.dtype.kind == "i":
            # A value that does not survive the cast becomes one that no check accepts.
            narrow = xp.where(narrow == array, narrow, narrow.dtype.type(np.iinfo(dtype).min))
        return [line[:length] for line, length in zip(narrow, batch.sizes[:, axis], strict=True)]

    arrays = (
        field("assignment", 0, np.int32),
        field("row_duals", 0, batch.dtype),
        field("col_duals", 1, batch.dtype),
    )
    numbers = (field(key, None, None) for key in ("objective", "status", "unmatched_cost"))
    return [Answer(*fields) for fields in zip(*arrays, *numbers, strict=True)]
