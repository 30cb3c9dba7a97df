"""The CPU solver, in which one thread solves one problem.

It finds first duals here, matches among each row's cheapest columns in candidates.py, and finishes on the
full matrix in dense.py.

Under a cost limit, cpu/cost_limit.py runs before and after that.
"""

from typing import Any

import numba
import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.simd import ALL_LANES, WIDTH, bits, clear, load, splat, store, where
from verikernels._runtime.threads import spread
from verikernels.lap.cpu.candidates import FEWEST_ROWS, improve
from verikernels.lap.cpu.cost_limit import Matrix, extend, working_limit
from verikernels.lap.cpu.dense import State, centre, match_all, unmatch
from verikernels.lap.problem.batch import Problems, flatten
from verikernels.lap.problem.limits import (
    FEW_ROWS,
    LARGEST_FLOAT,
    LARGEST_INTEGER,
    LARGEST_INTEGER_START,
    ROOMY_FLOAT,
    ROOMY_INTEGER,
)
from verikernels.lap.records import Answers, Certificate
from verikernels.verdicts import Status, Verdict

_OK, _INFEASIBLE, _ERROR = int(Status.OK), int(Status.INFEASIBLE), int(Status.ERROR)

Rules = tuple[Any, Any, Any, Any, bool, bool]
"""In the work type: sign, limit (endless without one), endless and the largest legal cost; then whether
costs are integers, and whether the start is warm."""


def solve(problems: Problems, warm: Answers | None, answers: Answers, certificate: Certificate) -> None:
    certificate.verdict[:], certificate.duality_gap[:] = Verdict.UNCHECKED, np.nan
    work, whole = problems.work_dtype, problems.dtype.kind == "i"
    endless, largest = (np.iinfo(np.int64).max, LARGEST_INTEGER) if whole else (np.inf, LARGEST_FLOAT)
    numbers = (
        -1 if problems.maximize else 1,
        endless if problems.limit is None else problems.limit,
        endless,
        largest,
    )
    rules = (*map(work, numbers), whole, warm is not None)
    # The solver reads a warm start from the arrays that it then overwrites.
    for target, source in zip(answers[:3], warm[:3] if warm else (), strict=False):
        target[:] = source
    flat, layout = flatten(problems)
    if problems.maximize or problems.limit is not None or (layout[:, 1] > layout[:, 2]).any():
        flat = flat.astype(work, copy=False)
    # Integers are not rounded, so only a limit that leaves no headroom needs a lower one.
    as_given = problems.limit is None or (whole and problems.limit <= ROOMY_INTEGER)
    spread(
        _solve_each if as_given else _solve_each_under_limit,
        len(layout),
        flat,
        layout,
        rules,
        answers,
        work_s=5e-9 * flat.size,
    )


@jit(**LINKED)
def _oriented(flat: Array, place: Array, rules: Rules) -> Array:
    """Copy a matrix so that its shorter side is the rows, its sign is the one to minimise, and its costs are
    capped.
    """
    offset, rows, cols, stride = place
    sign, limit = rules[:2]
    copy = np.empty(rows * cols, flat.dtype)
    for r0 in range(0, rows, 16):
        for c0 in range(0, cols, 16 if rows > cols else max(cols, 1)):
            for r in range(r0, min(r0 + 16, rows)):
                row = flat[offset + r * stride :]
                for c in range(c0, min(c0 + 16, cols) if rows > cols else cols):
                    copy[np.uint64(c * rows + r if rows > cols else r * cols + c)] = min(
                        sign * row[np.uint64(c)], limit
                    )
    return copy


@jit(**LINKED, _nrt=False)
def _survey(flat: Array, place: Array, rules: Rules, lowest: Array, cheapest: Array) -> tuple[bool, bool]:
    """Return whether every cost is legal, and whether any is so large that it leaves no headroom.

    For the cold start of a square problem without a limit, also find each column's lowest cost and its row.
    """
    offset, rows, cols, stride = place
    sign, limit, endless, largest, whole, warm = rules
    by_column = rows == cols and not warm and limit == endless
    roomy = largest // 2**20 if whole else largest // 10**18 // 10**18
    cramped, edge = False, cols - cols % WIDTH
    low, high, forbidden = splat(-roomy), splat(roomy), splat(roomy if whole else endless)
    for j in range(cols):
        lowest[j] = endless
    for i in range(rows):
        row, plain = flat[offset + i * stride :], low == low
        for j in range(0, edge, WIDTH):
            costs = load(row, j) if sign > 0 else splat(sign - sign) - load(row, j)
            plain = plain & (((low <= costs) & (costs <= high)) | (costs == forbidden))
            if by_column:
                known = load(lowest, j)
                store(cheapest, j, where(costs < known, splat(i), load(cheapest, j)))
                store(lowest, j, where(costs < known, costs, known))
        cramped |= bits(plain) != ALL_LANES
        for j in range(edge, cols):
            c = sign * row[j]
            cramped |= not (-roomy <= c <= roomy or (c == endless and not whole))
            lowest[j], cheapest[j] = min(lowest[j], c), i if c < lowest[j] else cheapest[j]
    for j in range(min(rows, cols)):
        cheapest[j] = j if sign * flat[offset + j * stride + j] == lowest[j] else cheapest[j]
    if cramped:
        for i in range(rows):
            for j in range(cols):
                c = sign * flat[offset + i * stride + j]
                if not (-largest <= c <= largest or (c == endless and not whole)):
                    return False, True
    return True, cramped or (limit != endless and abs(limit) > roomy)


@jit(**LINKED, _nrt=False)
def _start_warm(s: State, rules: Rules, flipped: bool, assignment: Array, duals: Array) -> None:
    """Start from an earlier answer: its longer side's duals, shifted to at most 0, and its valid pairs."""
    n, m, bound = len(s.u), len(s.v), LARGEST_INTEGER_START if rules[4] else ROOMY_FLOAT
    top = -s.endless
    for j in range(m):
        s.v[j] = rules[0] * duals[j] if -bound <= duals[j] <= bound else 0
        top = max(top, s.v[j])
    for j in range(m):
        s.v[j] -= top
    for r in range(m if flipped else n):
        i, j = (numba.int64(assignment[r]), r) if flipped else (r, numba.int64(assignment[r]))
        if 0 <= i < n and 0 <= j < m and s.row_of[j] < 0 and s.u[i] == s.endless:
            s.row_of[j], s.u[i] = i, 0


@jit(**LINKED, _nrt=False)
def _lost_precision(s: State, level: Any) -> bool:
    """Whether the duals so outgrew the matched costs that their rounding could have misled a search."""
    excess = 0.0
    for j, i in enumerate(s.row_of):
        if i >= 0:
            excess += abs(s.v[j]) + abs(level) - 2048.0 * abs(s.costs[i * s.stride + j])
    return excess > 0


@jit(**LINKED)
def _match(s: State, rules: Rules, plain: bool) -> int:
    """Match all rows of one problem. Returns a row that has no path, or -1."""
    whole, warm = rules[4], rules[5]
    if not plain and (warm or len(s.u) >= FEWEST_ROWS):
        improve(s, whole)
    plain = plain or (not warm and len(s.u) <= FEW_ROWS)
    while True:
        stuck, level = match_all(s, not plain and len(s.u) > FEW_ROWS, whole)
        if plain or whole or stuck >= 0 or not _lost_precision(s, level):
            break
        clear(s.v)
        unmatch(s)
        plain = numba.boolean(True)
    if stuck < 0 and rules[1] != s.endless:
        centre(s)
    return stuck


@jit(**LINKED, _nrt=False)
def _total(terms: Array, parts: Array) -> Any:
    """Sum the terms in 32 interleaved parts and then in a tree, in the same order as dense.cu."""
    clear(parts)
    for k in range(len(terms)):
        parts[k % 32] += terms[k]
    for apart in (16, 8, 4, 2, 1):
        for k in range(apart):
            parts[k] += parts[k + apart]
    return parts[0]


@jit(**LINKED)
def _objective(terms: Array, whole: bool) -> tuple[Any, bool]:
    """Return the sum of the matched costs, and whether it overflowed."""
    objective = _total(terms, np.empty(32, terms.dtype))
    return objective, whole and abs(_total(terms, np.empty(32, np.float64)) - objective) > 2.0**62


@jit(**LINKED)
def _solve_one(flat: Array, layout: Array, at: int, rules: Rules, answers: Answers, plain: bool) -> Array:
    """Solve one problem into `answers`. Returns the matched costs, indexed by the shorter side."""
    offset, rows, cols, stride = place = layout[at]
    sign, limit, endless, _, whole, warm = rules
    n, m, flipped, dtype = min(rows, cols), max(rows, cols), rows > cols, answers.objective.dtype
    assignment, counts = answers.assignment[at], answers.counts[at]
    short_duals, long_duals = answers.row_duals[at], answers.col_duals[at]
    if flipped:
        short_duals, long_duals = long_duals, short_duals
    u, v = np.empty(n, dtype), np.empty(m, dtype)
    distance, reached_at = np.empty(m + WIDTH, dtype), np.empty(m + 1, dtype)
    row_of, came_from, reached = np.empty(m, np.int32), np.empty(m, np.int64), np.empty(m + 1, np.int64)
    clear(v)
    for j in range(m + WIDTH):
        distance[j] = -endless
    counts[0] = counts[1] = 0
    rest = (u, v, row_of, distance, came_from, reached, reached_at, counts, endless, limit)
    s = State(flat[offset:], stride, *rest)
    unmatch(s)

    legal, cramped = _survey(flat, place, rules, distance, came_from)
    cramped, stuck = cramped or plain, -1
    if legal and warm and not cramped:
        _start_warm(s, rules, flipped, assignment, long_duals)
    elif legal and n == m and limit == endless and not cramped:
        for j in range(m):
            v[j] = 0 if distance[j] == endless else distance[j]
            if distance[j] < endless and u[came_from[j]] == endless:
                row_of[j], u[came_from[j]] = came_from[j], 0
    if legal and (flipped or sign < 0 or limit != endless):
        s = State(_oriented(flat, place, rules), m, *rest)
    if legal:
        stuck = _match(s, rules, cramped)

    for r in range(len(assignment)):
        assignment[r] = -1
    for array in (short_duals, long_duals, u):
        clear(array)
    if legal:
        for j in range(m):
            i = row_of[j]
            if stuck >= 0 and distance[j] == -endless:
                long_duals[j], short_duals[i] = -1, 1
            elif stuck < 0 and i >= 0:
                r, c = (j, int(i)) if flipped else (int(i), j)
                cost = sign * flat[offset + r * stride + c]
                if cost < limit:
                    assignment[r], u[i], long_duals[j] = c, sign * cost, sign * v[j]
                    short_duals[i] = sign * (cost - v[j] if limit == endless else min(cost - limit - v[j], 0))
    objective, overflows = _objective(u, whole)
    if stuck >= 0:
        short_duals[stuck], objective = 1, sign * endless
    answers.objective[at] = objective
    if not legal and not whole:
        answers.objective[at] = np.nan
    answers.status[at] = _ERROR if overflows or not legal else _INFEASIBLE if stuck >= 0 else _OK
    return u


@jit(nogil=True)
def _solve_each(low: int, high: int, flat: Array, layout: Array, rules: Rules, answers: Answers) -> None:
    for at in range(low, high):
        _solve_one(flat, layout, at, rules, answers, numba.boolean(False))


@jit(nogil=True)
def _solve_each_under_limit(
    low: int, high: int, flat: Array, layout: Array, rules: Rules, answers: Answers
) -> None:
    sign, limit, endless, largest, whole, warm = rules
    ceiling = largest + 1 if whole else endless
    for at in range(low, high):
        offset, rows, cols, stride = layout[at]
        n, m, down, across = (cols, rows, 1, stride) if rows > cols else (rows, cols, stride, 1)
        matrix = Matrix(flat[offset:], n, m, down, across, sign, limit, endless, ceiling)
        working, plain, smallest = working_limit(matrix, whole)
        terms = _solve_one(flat, layout, at, (sign, working, endless, largest, whole, warm), answers, plain)
        if answers.status[at] == _OK:
            fits = extend(matrix, rows > cols, whole, working, smallest, answers, at, terms)
            answers.objective[at], overflows = _objective(terms, whole)
            answers.status[at] = _OK if fits and not overflows else _ERROR
