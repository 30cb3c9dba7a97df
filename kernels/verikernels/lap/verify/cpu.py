"""Checks the optimality certificate on the CPU. It uses nothing from the solver except its answer.

For a minimum, the duals must have u + v <= c on every allowed pair and equality on the matched ones. A
side that may be left unmatched must have no positive dual, and 0 where it is unmatched. The gap sums
the violations, so no assignment is better by more. Integers need a gap of 0. Floats need it, with the
rounding of the duals, under 1e-10 of the costs that matter: the matched ones, and the least nonzero one.
Where the matched costs share a large offset, that would let anything pass. The gap must then be under 1e-10
of their spread, plus a few of their roundings. cost_limit.py has what a cost limit adds.

Infeasibility is shown by duals of 1 on a set of the shorter side, and of -1 on fewer of the other
side, with no allowed pair leading out of them.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, ROLLED_ALLOCATING, jit
from verikernels._runtime.simd import (
    ALL_LANES,
    WIDTH,
    bits,
    clear,
    is_narrow,
    least,
    load,
    load_within,
    prefetch,
    signed,
    span,
    splat,
    where,
)
from verikernels._runtime.threads import spread_sparingly, worthwhile
from verikernels._runtime.word_intrinsics import pick
from verikernels.lap.problem.batch import Problems, flatten
from verikernels.lap.problem.limits import LARGEST_FLOAT, LARGEST_INTEGER, TOLERANCE
from verikernels.lap.records import Answers, Certificate
from verikernels.lap.verify.cost_limit import can_improve, level_of, shortfall
from verikernels.verdicts import Status, Verdict

_OK, _INFEASIBLE, _ERROR = int(Status.OK), int(Status.INFEASIBLE), int(Status.ERROR)
_PROVED, _, _CHECKED, _UNCHECKED, _FAILED = map(int, Verdict)
_ENTRY_S = 5e-10
_CACHED_ENTRIES, _AHEAD = 2**16, 2048
_short, _rare = jit(**INLINED, _nrt=False), jit(**LINKED, _nrt=False)

Terms = tuple[Any, Any, Any, bool, bool, Any]
"""In the work type: sign, limit (0 without one) and the largest legal cost. Then whether there is a limit,
whether costs are integers, and the one other legal cost: infinity, or 0 for integers."""
Claims = tuple[Array, Array, Array]
"""One problem's assignment, row duals and column duals."""


def terms_of(problems: Problems) -> Terms:
    return terms_for(problems.dtype.kind == "i", problems.maximize, problems.limit)


@lru_cache(maxsize=64)
def terms_for(whole: bool, maximize: bool, limit: float | None) -> Terms:
    work, sign = int if whole else float, -1 if maximize else 1
    largest, forbidden = (LARGEST_INTEGER, 0) if whole else (LARGEST_FLOAT, np.inf)
    return work(sign), work(limit or 0), largest, limit is not None, whole, forbidden


def shares_rows(count: int, entries: int) -> bool:
    """Whether the problems are so few and so large that threads should share the rows of each."""
    return entries > 2**20 * count and worthwhile(_ENTRY_S * entries) > count


def certify(problems: Problems, answers: Answers, certificate: Certificate) -> None:
    terms, (count, rows, _), (flat, layout) = terms_of(problems), problems.shape, flatten(problems)
    given, work_s = (flat, layout, terms, *answers[:3]), _ENTRY_S * flat.size + 1e-7 * count
    violations = np.empty((count if shares_rows(count, flat.size) else 0, rows))
    if len(violations):
        spread_sparingly(_check_shared_rows, count * rows, *given, violations, work_s=work_s)
    found = (certificate.verdict, certificate.duality_gap)
    spread_sparingly(
        _check_each, count, *given, answers.objective, answers.status, violations, *found, work_s=work_s
    )


@jit(**ROLLED_ALLOCATING)
def _check_shared_rows(
    low: int,
    high: int,
    flat: Array,
    layout: Array,
    terms: Terms,
    assignment: Array,
    u: Array,
    v: Array,
    violations: Array,
) -> None:
    rows = u.shape[1]
    for at in range(low // rows, (high - 1) // rows + 1):
        claims, first, last = (assignment[at], u[at], v[at]), low - at * rows, high - at * rows
        own = _at_level(flat, layout[at], terms, claims)
        check_rows(flat, layout[at], own, claims, max(first, 0), min(last, layout[at, 1]), violations[at])


@jit(**ROLLED_ALLOCATING)
def _check_each(
    low: int,
    high: int,
    flat: Array,
    layout: Array,
    terms: Terms,
    assignment: Array,
    u: Array,
    v: Array,
    objective: Array,
    status: Array,
    violations: Array,
    verdict: Array,
    gap: Array,
) -> None:
    """`violations` has those of every problem's rows, or else is empty."""
    own, uses = scratch_for(u, v)
    rows, cols, is_shared = u.shape[1], v.shape[1], len(violations) > 0
    for at in range(low, high):
        claims = (span(assignment, at * rows, rows), span(u, at * rows, rows), span(v, at * cols, cols))
        scratch = (span(violations, at * rows, rows) if is_shared else own, uses)
        verdict[at], gap[at] = check_problem(
            flat, span(layout, 4 * at, 4), terms, claims, objective[at], status[at], scratch, is_shared
        )


@jit(**LINKED)
def scratch_for(u: Array, v: Array) -> tuple[Array, Array]:
    """Make the memory that `check_problem` needs for the problems with these (problem, place) duals."""
    return np.empty(u.shape[1], np.float64), np.empty(u.shape[1] + v.shape[1], np.int32)


@_short
def check_problem(
    flat: Array,
    place: Array,
    terms: Terms,
    claims: Claims,
    objective: Any,
    status: int,
    scratch: tuple[Array, Array],
    has_violations: bool,
) -> tuple[int, float]:
    """Return an answer's verdict and gap. With `has_violations`, `scratch` has those of its rows already."""
    if status == _ERROR:
        return _UNCHECKED, np.nan
    sign, limit, _, limited, whole, _ = terms
    if status == _INFEASIBLE:
        shown = _shows_infeasible(flat, place, terms, claims) and not limited
        return _PROVED if shown and objective == sign * np.inf else _FAILED, 0.0 if shown else np.inf
    own = _at_level(flat, place, terms, claims)
    if not has_violations:
        check_rows(flat, place, own, claims, 0, place[1], scratch[0])
    verdict, gap, tolerance = _judge(flat, place, own, own[1] < limit, claims, objective, scratch)
    if status != _OK:
        return _FAILED, np.inf
    if verdict != _FAILED and own[1] < limit:
        at_least, at_most = shortfall(flat, place, sign, limit, own[1], whole, claims)
        gap += at_most
        if at_most > tolerance:
            verdict = _FAILED if at_least > tolerance else _CHECKED
    if limited and verdict == _CHECKED and can_improve(flat, place, sign, limit, claims[0], tolerance):
        verdict = _FAILED
    return verdict, gap


@_short
def _at_level(flat: Array, place: Array, terms: Terms, claims: Claims) -> Terms:
    """Replace the limit by the level that the duals are for."""
    sign, limit, largest, limited, whole, forbidden = terms
    level = level_of(flat, place, sign, limit, whole, claims) if limited else limit
    return sign, level, largest, limited, whole, forbidden


@_short
def excess(a: Any, b: Any) -> float:
    """Return how far a exceeds b. Integers are compared before rounding, and NaN counts as infinite."""
    difference = abs(float(a - b))
    return pick(a <= b, 0.0, pick(difference < np.inf, difference, np.inf))


@_short
def _is_legal(flat: Array, terms: Terms, costs: Any) -> Any:
    largest, forbidden = terms[2], terms[5]
    if is_narrow(flat):
        return splat(-largest) <= costs
    return (splat(-largest) <= costs) & ((costs <= splat(largest)) | (costs == splat(forbidden)))


@_short
def check_rows(
    flat: Array, place: Array, terms: Terms, claims: Claims, first: int, last: int, violations: Array
) -> None:
    """Find these rows' worst violations of the dual constraints. An illegal cost makes the first infinite."""
    offset, rows, cols, stride = place[0], place[1], place[2], place[3]
    if not cols:
        clear(span(violations, first, max(last - first, 0)))
        return
    (sign, limit), u, v, edge = terms[:2], claims[1], span(claims[2], 0, cols), (cols - 1) & -WIDTH
    legal, last_duals = splat(sign) == splat(sign), signed(load_within(v, edge), sign)
    # A small matrix is in the cache already, so the next one is fetched.
    ahead = rows * stride if rows * stride <= _CACHED_ENTRIES else _AHEAD
    for i in range(first, last):
        row = span(flat, offset + i * stride, cols)
        prefetch(row, edge + ahead)
        costs = signed(load_within(row, edge), sign)
        legal, room = legal & _is_legal(flat, terms, costs), costs - splat(limit) - last_duals
        # A forbidden pair under an infinite limit has a room of NaN, which these comparisons pass over.
        dual = splat(sign * u[np.uint64(i)])
        lows = where(room < dual, room, dual)
        for j in range(0, edge, WIDTH):
            prefetch(row, j + ahead)
            costs = signed(load(row, j), sign)
            legal, room = legal & _is_legal(flat, terms, costs), costs - splat(limit)
            room = room - signed(load(v, j), sign)
            lows = where(room < lows, room, lows)
        holds = bits(dual <= lows) == ALL_LANES
        violations[np.uint64(i)] = 0.0 if holds else excess(sign * u[np.uint64(i)], least(lows))
    if bits(legal) != ALL_LANES:
        violations[first] = np.inf


@_rare
def _shows_infeasible(flat: Array, place: Array, terms: Terms, claims: Claims) -> bool:
    offset, rows, cols, stride = place[0], place[1], place[2], place[3]
    (sign, _, largest, _, _, forbidden), (assignment, u, v) = terms, claims
    mark, surplus, holds = -1 if rows > cols else 1, 0.0, True
    for j in range(cols):
        holds, surplus = holds and (v[j] == 0 or v[j] == -mark), surplus + v[j]
    for i in range(rows):
        holds, surplus = holds and (u[i] == 0 or u[i] == mark) and assignment[i] == -1, surplus + u[i]
        for j in range(cols):
            c = sign * flat[np.uint64(offset + i * stride + j)]
            holds &= pick((-largest <= c) & (c <= largest), u[i] + v[j] <= 0, c == forbidden)
    return holds and surplus > 0


@_rare
def least_nonzero(flat: Array, place: Array) -> float:
    smallest = np.inf
    for i in range(place[1]):
        for c in span(flat, place[0] + i * place[3], place[2]):
            smallest = min(smallest, abs(float(c)) if c != 0 else np.inf)
    return smallest


@_short
def _check_side(terms: Terms, duals: Array, matches: Array, optional: bool) -> tuple[float, float]:
    """Return one side's share of the gap, and the size of its duals."""
    gap, size, sound = 0.0, 0.0, True
    for k in range(len(matches)):
        dual, magnitude = terms[0] * duals[k], abs(float(duals[k]))
        sane = (dual >= -(2**62)) & (dual <= 2**62) if terms[4] else magnitude < np.inf
        sound &= sane & (matches[k] <= 1) & (optional | (matches[k] == 1))
        gap, size = gap + pick(optional & ((dual > 0) | (matches[k] == 0)), magnitude, 0.0), size + magnitude
    return gap if sound else np.inf, size


@_short
def check_pairs(
    flat: Array, place: Array, terms: Terms, claims: Claims, scratch: tuple[Array, Array]
) -> tuple[float, Any, float, float, float, float, int]:
    """Count the uses of each row and then each column in `scratch`, and sum over the matched pairs.

    Returns the gap so far; the costs' sum, also as a float; the sums of their sizes and of their excess over
    the lowest; the largest size; and their number.
    """
    offset, rows, cols, stride = place[0], place[1], place[2], place[3]
    (sign, limit), (assignment, u, v), (violations, uses) = terms[:2], claims, scratch
    row_uses, col_uses = span(uses, 0, rows), span(uses, rows, cols)
    clear(span(uses, 0, rows + cols))
    gap, total, rough, scale, low, dearest, count = 0.0, sign - sign, 0.0, 0.0, np.inf, 0.0, 0
    for i in range(rows):
        j, violation = np.uint64(assignment[i]), violations[i]
        if j < np.uint64(cols):
            cost = flat[np.uint64(offset + i * stride) + j]
            row_uses[i], col_uses[j], total, rough = 1, col_uses[j] + 1, total + cost, rough + cost
            violation += excess(sign * cost - limit - sign * v[j], sign * u[i])
            scale, low, count = scale + abs(float(cost)), min(low, float(sign * cost)), count + 1
            dearest = max(dearest, abs(float(cost)))
        elif assignment[i] != -1:
            violation = np.inf
        gap += violation
    return gap, total, rough, scale, max(sign * rough - count * low, 0.0) if count else 0.0, dearest, count


@_short
def _judge(
    flat: Array,
    place: Array,
    terms: Terms,
    is_below_limit: bool,
    claims: Claims,
    objective: Any,
    scratch: tuple[Array, Array],
) -> tuple[int, float, float]:
    """Judge a claim of optimality. Returns the verdict, the gap, and the gain that would refute it."""
    (_, limit, _, limited, whole, _), (_, u, v), rows, cols = terms, claims, place[1], place[2]
    gap, total, rough, scale, spread, _, count = check_pairs(flat, place, terms, claims, scratch)
    row_uses, col_uses = span(scratch[1], 0, rows), span(scratch[1], rows, cols)
    row_gap, row_size = _check_side(terms, u, row_uses, limited or rows > cols)
    col_gap, col_size = _check_side(terms, v, col_uses, limited or rows < cols)
    gap, duals = gap + row_gap + col_gap, row_size + col_size

    if not gap < np.inf:
        return _FAILED, np.inf, 0.0
    if whole:
        exact = gap == 0 and objective == total and abs(rough - objective) < 2.0**62
        return _PROVED if exact else _FAILED, gap, 0.0
    allowed = TOLERANCE * scale
    if is_below_limit or not max(abs(total - objective), gap + 2.0**-51 * duals) <= allowed:
        # The least nonzero cost counts too. It takes a pass to find, so only where it could decide.
        smallest = least_nonzero(flat, place)
        if limited:
            # A pair of cost 0 is worth the level, which may be less than any other cost.
            smallest = min(smallest, abs(limit)) if count else 0.0
        allowed = TOLERANCE * (scale + (smallest if smallest < np.inf else 0.0))
    if not abs(total - objective) <= allowed:
        return _FAILED, gap, 0.0
    return weigh_gap(gap, allowed, scale, spread, duals)


@_short
def weigh_gap(
    gap: float, allowed: float, scale: float, spread: float, duals: float
) -> tuple[int, float, float]:
    """Judge the gap for float costs.

    `scale` is the sum of the matched |costs|, and `spread` is the sum of their excess over the smallest.
    """
    beside_offset = TOLERANCE * spread if spread < 2.0**-10 * scale else np.inf
    with_rounding, tolerance = gap + 2.0**-51 * duals, min(allowed, beside_offset + 2.0**-46 * scale)
    if with_rounding > allowed:
        consistent = gap <= 2.0**-48 * duals
    elif gap > beside_offset + 2.0**-46 * (scale + duals):
        consistent = gap <= beside_offset + 2.0**-42 * (scale + duals)
    else:
        return _PROVED, gap, tolerance
    return (_CHECKED, with_rounding, tolerance) if consistent else (_FAILED, gap, tolerance)
