"""The CPU solver, in which one thread solves one problem.

start.py makes the first pairs, and dense.py searches the full matrix for the others. Where a large problem's
paths grow long, candidates.py first matches among each row's cheapest columns. Under a far cost limit,
cost_limit.py runs before and after that.

A thread hands each answer to the verifier at once, while its costs are still in the cache.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, ROLLED_ALLOCATING, jit
from verikernels._runtime.simd import WIDTH, clear, load, span, splat, store, total
from verikernels._runtime.threads import spread_sparingly
from verikernels.lap.cpu.candidates import improve
from verikernels.lap.cpu.cost_limit import Matrix, dwarfs, extend, is_near, working_limit
from verikernels.lap.cpu.dense import TOO_LONG, centre, match_all, match_plainly
from verikernels.lap.cpu.start import start_warm, survey
from verikernels.lap.cpu.state import HOT, SHORT, State, cost_at, unmatch
from verikernels.lap.problem.batch import Problems, flatten
from verikernels.lap.problem.limits import (
    FEW_ROWS,
    LARGEST_FLOAT,
    LARGEST_INTEGER,
    ROOMY_FLOAT,
    ROOMY_INTEGER,
)
from verikernels.lap.records import Answers, Certificate
from verikernels.lap.verify.cpu import Terms, certify, check_problem, scratch_for, shares_rows, terms_for
from verikernels.verdicts import Status, Verdict

_OK, _INFEASIBLE, _ERROR = int(Status.OK), int(Status.INFEASIBLE), int(Status.ERROR)
_UNCHECKED = int(Verdict.UNCHECKED)
_MANY_ROWS, _PLAIN_STEPS = 400, 1.0
"""From a cold start, listing candidates pays from this many rows, if the search takes more steps a row."""
_PARTS = 32

Rules = tuple[Any, Any, Any, Any, Any, bool, bool]
"""In the work type: sign, limit (endless without one), endless, the largest legal cost, and the largest that
leaves headroom. Then whether costs are integers, and whether the start is warm."""


def solve(
    problems: Problems, warm: Answers | None, answers: Answers, certificate: Certificate, proves: bool = False
) -> None:
    """Fill in the answers. The certificate is marked as unchecked, unless `proves` asks for it."""
    if warm is not None:
        # The solver reads a warm start from the arrays that it then overwrites.
        for target, source in zip(answers[:3], warm[:3], strict=True):
            target[:] = source
    (flat, layout), (count, rows, cols), limit = flatten(problems), problems.shape, problems.limit
    rules, terms = _rules(problems.dtype, problems.maximize, limit, warm is not None)
    later = proves and shares_rows(count, flat.size)
    # Few rows need a search under a limit, or where a tenth of the columns are spare.
    is_easy = limit is not None or 10 * rows >= 11 * cols or 10 * cols >= 11 * rows
    spread_sparingly(
        _solve_each,
        count,
        flat,
        layout,
        rules,
        terms,
        proves and not later,
        *answers,
        certificate.verdict,
        certificate.duality_gap,
        work_s=(1.5e-9 if is_easy else 8e-9) * flat.size + 3e-7 * count,
    )
    if later:
        certify(problems, answers, certificate)


@lru_cache(maxsize=64)
def _rules(dtype: np.dtype[Any], maximize: bool, limit: float | None, warm: bool) -> tuple[Rules, Terms]:
    whole = dtype.kind == "i"
    endless, *sizes = (
        (2**63 - 1, LARGEST_INTEGER, ROOMY_INTEGER) if whole else (np.inf, LARGEST_FLOAT, ROOMY_FLOAT)
    )
    numbers = (-1 if maximize else 1, endless if limit is None else limit + 0, endless, *sizes)
    sign, own_limit, endless, largest, roomy = map(int if whole else float, numbers)
    return (sign, own_limit, endless, largest, roomy, whole, warm), terms_for(whole, maximize, limit)


@jit(**HOT)
def _lost_precision(s: State, level: Any) -> bool:
    """Whether the duals so outgrew the matched costs that their rounding could have misled a search."""
    excess = 0.0
    for j, i in enumerate(s.row_of):
        if i >= 0:
            excess += abs(s.v[j]) + abs(level) - 2048.0 * abs(cost_at(s, i, j))
    return excess > 0


@jit(**LINKED, _nrt=True)
def _match_hard(s: State, whole: bool, warm: bool, screens: bool) -> int:
    """Match with candidates and scaling as they pay. Returns a row that has no path, or -1."""
    if screens:
        improve(s, whole, warm)
    plain = numba.boolean(False)
    while True:
        stuck, level = match_all(s, not plain and len(s.u) > FEW_ROWS, whole)
        if plain or whole or stuck >= 0 or not _lost_precision(s, level):
            break
        clear(s.v)
        unmatch(s)
        plain = numba.boolean(True)
    if stuck < 0 and s.limit != s.endless:
        centre(s)
    return stuck


@jit(**SHORT)
def _match(s: State, whole: bool, warm: bool, plain: bool) -> int:
    """Match all rows of one problem. Returns a row that has no path, or -1."""
    n, screens = len(s.u), warm
    store(s.distance, len(s.v), splat(-s.endless))
    plain = plain or (not warm and n <= FEW_ROWS)
    if plain or (not warm and n >= _MANY_ROWS):
        outcome = match_plainly(s, np.inf if plain else _PLAIN_STEPS * n)
        if plain or outcome >= 0:
            return outcome
        screens = outcome == TOO_LONG
    return _match_hard(s, whole, warm, screens)


@jit(**SHORT)
def _objective(terms: Array, whole: bool) -> tuple[Any, bool]:
    """Return the sum of the matched costs, and whether it overflowed. Zeros follow the last of the terms.

    They are summed in 32 interleaved parts and then in a tree, in the same order as on the GPU.
    """
    a = b = c = d = splat(terms[len(terms)])
    for k in range(0, len(terms), _PARTS):
        a, b = a + load(terms, k), b + load(terms, k + WIDTH)
        c, d = c + load(terms, k + 2 * WIDTH), d + load(terms, k + 3 * WIDTH)
    objective, rough = total((a + c) + (b + d)), 0.0
    for k in range(len(terms) if whole else 0):
        rough += terms[k]
    return objective, whole and abs(rough - objective) > 2.0**62


@jit(**SHORT)
def _write(
    s: State, flipped: bool, stuck: int, assignment: Array, short_duals: Array, long_duals: Array
) -> int:
    """Write the pairs and duals, or the cause of infeasibility. Returns the number of pairs.

    Each row's matched cost is left in `u`.
    """
    count = 0
    if stuck >= 0:
        for j in range(len(s.v)):
            if s.distance[j] == -s.endless:
                long_duals[j], short_duals[s.row_of[j]] = -1, 1
        short_duals[stuck] = 1
        return count
    for j in range(len(s.v)):
        i = np.int64(s.row_of[j])
        cost = s.limit if i < 0 else cost_at(s, i, j)
        if cost < s.limit:
            dual = cost - s.v[j] if s.limit == s.endless else min(cost - s.limit - s.v[j], 0)
            assignment[np.uint64(j if flipped else i)] = i if flipped else j
            s.u[np.uint64(i)], short_duals[np.uint64(i)] = s.sign * cost, s.sign * dual
            long_duals[j], count = s.sign * s.v[j], count + 1
    return count


@jit(**SHORT)
def _state(
    flat: Array, place: Array, rules: Rules, limit: Any, memory: tuple[Array, ...], counts: Array
) -> State:
    offset, rows, cols, stride = place[0], place[1], place[2], place[3]
    (turned, numbers, narrow, wide), side = memory, len(memory[1]) // 4
    n, m, down, across = (cols, rows, 1, stride) if rows > cols else (rows, cols, stride, 1)
    given = span(flat, offset, rows * stride)
    in_rows = (given, down) if across == 1 else (turned, m)
    is_turned, row_of = span(narrow, 0, n), span(narrow, side, m)
    u, v = span(numbers, 0, n), span(numbers, side, m)
    distance, reached_at = span(numbers, 2 * side, side), span(numbers, 3 * side, side)
    search = (distance, span(wide, 0, side), span(wide, side, side), reached_at, counts)
    return State(given, down, across, *in_rows, is_turned, u, v, row_of, *search, rules[0], rules[2], limit)


@jit(**SHORT)
def _matrix(s: State, rules: Rules) -> Matrix:
    sign, limit, endless, largest, _, whole, _ = rules
    ceiling = largest + 1 if whole else endless
    return Matrix(s.given, len(s.u), len(s.v), s.down, s.across, sign, limit, endless, ceiling)


@jit(**SHORT)
def _solve_one(
    flat: Array,
    place: Array,
    rules: Rules,
    limited: bool,
    memory: tuple[Array, ...],
    arrays: tuple[Array, ...],
) -> tuple[Any, int]:
    """Fill in one problem's assignment, duals and counts. Returns its objective and status."""
    sign, limit, endless, largest, roomy, whole, warm = rules
    assignment, row_duals, col_duals, counts = arrays
    flipped = place[1] > place[2]
    short_duals, long_duals = (col_duals, row_duals) if flipped else (row_duals, col_duals)
    counts[0] = counts[1] = 0
    # Integers are not rounded, so only a limit that leaves no headroom needs a lower one.
    doubtful = limited and not (whole and limit <= roomy)
    working, plain, smallest, known = limit, numba.boolean(False), np.inf, not doubtful
    while True:
        s = _state(flat, place, rules, working, memory, counts)
        legal, cramped = survey(s, largest, roomy, whole, not warm)
        if legal and not known and not whole and limit < endless:
            known, smallest = is_near(span(s.distance, 0, len(s.u)), limit)
        if known or not legal:
            break
        (working, plain, smallest), known = working_limit(_matrix(s, rules), whole), numba.boolean(True)

    stuck, plain = numba.int64(-1), plain or cramped
    if legal:
        clear(s.is_turned)
        if warm and not plain:
            start_warm(s, whole, flipped, assignment, long_duals)
        stuck = _match(s, whole, warm, plain)
    for r in range(len(assignment)):
        assignment[r] = -1
    clear(row_duals)
    clear(col_duals)
    if not legal:
        return sign - sign if whole else endless - endless, _ERROR
    terms = s.u
    clear(span(terms, 0, len(terms) + _PARTS))
    count, fits = _write(s, flipped, stuck, assignment, short_duals, long_duals), True
    if stuck >= 0:
        return sign * endless, _INFEASIBLE
    if doubtful:
        afresh = not whole and dwarfs(working, terms, count, sign, smallest)
        if afresh or working != limit:
            own = (assignment, short_duals, long_duals, counts)
            fits = extend(_matrix(s, rules), flipped, working, afresh, own, terms)
    objective, overflows = _objective(terms, whole)
    return objective, _OK if fits and not overflows else _ERROR


@jit(**HOT)
def _solve_stretch(
    low: int,
    high: int,
    given: tuple[Array, Array, Rules, Terms, bool],
    outputs: tuple[Array, ...],
    memory: tuple[Array, ...],
    scratch: tuple[Array, Array],
) -> None:
    flat, layout, rules, terms, proves = given
    assignment, u, v, objective, counts, status, verdict, gap = outputs
    rows, cols = u.shape[1], v.shape[1]
    for at in range(low, high):
        place = span(layout, 4 * at, 4)
        own = (span(assignment, at * rows, rows), span(u, at * rows, rows), span(v, at * cols, cols))
        found, ended = _solve_one(flat, place, rules, terms[3], memory, (*own, span(counts, 2 * at, 2)))
        objective[at], status[at], verdict[at], gap[at] = found, ended, _UNCHECKED, np.nan
        if proves:
            verdict[at], gap[at] = check_problem(
                flat, place, terms, own, objective[at], status[at], scratch, numba.boolean(False)
            )


@jit(**ROLLED_ALLOCATING)
def _solve_each(
    low: int,
    high: int,
    flat: Array,
    layout: Array,
    rules: Rules,
    terms: Terms,
    proves: bool,
    assignment: Array,
    u: Array,
    v: Array,
    objective: Array,
    counts: Array,
    status: Array,
    verdict: Array,
    gap: Array,
) -> None:
    """Numba takes plain arrays far sooner than it takes named tuples of them."""
    # Each array has room for vectors past its end, and starts at a whole vector.
    side, tallest = (max(u.shape[1], v.shape[1]) + _PARTS + WIDTH - 1) & -WIDTH, 0
    for at in range(low, high):
        tallest = max(tallest, layout[at, 1] * layout[at, 2] if layout[at, 1] > layout[at, 2] else 0)
    turned, numbers = np.empty(tallest, flat.dtype), np.empty(4 * side, u.dtype)
    narrow, wide = np.empty(2 * side, np.int32), np.empty(2 * side, np.int64)
    memory = (turned, numbers, narrow, wide)
    outputs = (assignment, u, v, objective, counts, status, verdict, gap)
    _solve_stretch(low, high, (flat, layout, rules, terms, proves), outputs, memory, scratch_for(u, v))
