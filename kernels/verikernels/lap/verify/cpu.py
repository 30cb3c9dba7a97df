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

from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.simd import ALL_LANES, WIDTH, bits, clear, load, splat
from verikernels._runtime.threads import spread
from verikernels._runtime.word_intrinsics import as_float, as_word
from verikernels.lap.problem.batch import Problems, flatten
from verikernels.lap.problem.limits import LARGEST_FLOAT, LARGEST_INTEGER, TOLERANCE
from verikernels.lap.records import Answers, Certificate
from verikernels.lap.verify.cost_limit import can_improve, level_of, shortfall
from verikernels.verdicts import Status, Verdict

_OK, _INFEASIBLE, _ERROR = int(Status.OK), int(Status.INFEASIBLE), int(Status.ERROR)
_PROVED, _, _CHECKED, _UNCHECKED, _FAILED = map(int, Verdict)
_LARGEST_WORD = 2**63 - 1

Terms = tuple[Any, Any, Any, bool, bool]
"""In the work type: sign, limit (0 without one) and the largest legal cost; then whether there is a
limit, and whether costs are integers."""


def terms_of(problems: Problems) -> Terms:
    whole = problems.dtype.kind == "i"
    numbers = -1 if problems.maximize else 1, problems.limit or 0, LARGEST_INTEGER if whole else LARGEST_FLOAT
    sign, limit, largest = map(problems.work_dtype, numbers)
    return sign, limit, largest, problems.limit is not None, whole


def certify(problems: Problems, answers: Answers, certificate: Certificate) -> None:
    terms, (count, rows, _) = terms_of(problems), problems.shape
    flat, layout = flatten(problems)
    findings, verdict, gap = np.empty((count, rows, 2)), certificate.verdict, certificate.duality_gap
    levels: Array = np.zeros(count, problems.work_dtype)
    tolerances = np.empty(count)
    if problems.limit is not None:
        _find_levels(flat, layout, terms, *answers[:3], levels)
    given, claims = (flat, layout, terms, levels), (answers.row_duals, answers.col_duals, answers.status)
    spread(_check_rows, count * rows, *given, *claims, findings, work_s=2e-9 * flat.size)
    _judge_each(*given, *answers[:4], answers.status, findings, verdict, gap, tolerances)
    if problems.limit is not None:
        spread(_check_limits, count, *given, *answers[:3], tolerances, verdict, gap, work_s=1e-9 * flat.size)


@jit(**LINKED)
def _at_level(terms: Terms, level: Any) -> Terms:
    return terms[0], level, terms[2], terms[3], terms[4]


@jit(**LINKED)
def _excess(a: Any, b: Any) -> float:
    """Return how far a exceeds b. Integers are compared before rounding, and NaN counts as infinite."""
    difference = abs(float(a - b))
    return 0.0 if a <= b else difference if difference < np.inf else np.inf


@jit(_nrt=False, **LINKED)
def check_row(row: Array, terms: Terms, dual: Any, v: Array, infeasible: bool) -> tuple[float, float]:
    """Return a row's worst violation of the dual constraints, and its smallest nonzero |cost|."""
    sign, limit, largest, _, whole = terms
    u, illegal, suspect, smallest = sign * dual, False, False, _LARGEST_WORD
    for j in range(len(row)):
        c = sign * row[j]
        allowed = (c >= -largest) & (c <= largest)
        illegal |= not (allowed | ((c > largest) & (c - largest == c) & (c + c == c) & (not whole)))
        suspect |= allowed & (not (dual + v[j] <= 0 if infeasible else u <= c - limit - sign * v[j]))
        # Positive floats are ordered as their bits are, and an integer minimum is vectorised.
        word = as_word(abs(c))
        smallest = min(smallest, word if word > 0 else _LARGEST_WORD)
    violation = np.inf if illegal or (suspect and infeasible) else 0.0
    if suspect and not violation:
        # Rounding makes most rows of floats suspect in one or two entries, so whole vectors are skipped.
        for start in range(0, len(row), WIDTH):
            if start + WIDTH <= len(row):
                room = splat(sign) * load(row, start) - splat(limit) - splat(sign) * load(v, start)
                if bits(splat(u) <= room) == ALL_LANES:
                    continue
            for j in range(start, min(start + WIDTH, len(row))):
                violation = max(violation, _excess(u, sign * row[j] - limit - sign * v[j]))
    least = as_float(smallest)
    return violation, least if least < np.inf else np.inf


@jit(nogil=True)
def _check_rows(
    low: int,
    high: int,
    flat: Array,
    layout: Array,
    terms: Terms,
    levels: Array,
    u: Array,
    v: Array,
    status: Array,
    findings: Array,
) -> None:
    for line in range(low, high):
        at, i = divmod(line, u.shape[1])
        if i < layout[at, 1] and status[at] != _ERROR:
            start = layout[at, 0] + i * layout[at, 3]
            row = flat[start : start + layout[at, 2]]
            findings[at, i, 0], findings[at, i, 1] = check_row(
                row, _at_level(terms, levels[at]), u[at, i], v[at], status[at] == _INFEASIBLE
            )


@jit(**LINKED, _nrt=False)
def _check_side(
    terms: Terms, infeasible: bool, duals: Array, matches: Array, optional: bool, mark: int
) -> tuple[float, float]:
    """Return one side's share of the gap, and the size of its duals (their sum, if infeasible)."""
    gap = size = 0.0
    for k in range(len(duals)):
        dual = duals[k]
        sane = -(2**62) <= dual <= 2**62 if terms[4] else abs(dual) < np.inf
        if not sane or matches[k] > (0 if infeasible else 1):
            gap = np.inf
        if infeasible:
            gap, size = gap if dual == 0 or dual == mark else np.inf, size + dual
        else:
            unmatched = abs(float(dual)) if optional else np.inf
            gap += (_excess(terms[0] * dual, 0) if optional else 0.0) if matches[k] else unmatched
            size += abs(float(dual))
    return gap, size


@jit(**LINKED)
def judge(
    flat: Array,
    place: Array,
    terms: Terms,
    assignment: Array,
    u: Array,
    v: Array,
    objective: Any,
    status: int,
    findings: Array,
) -> tuple[int, float, float]:
    """Judge one answer. Returns the verdict, the gap, and the gain above which the answer is wrong."""
    if status == _ERROR:
        return _UNCHECKED, np.nan, 0.0
    (offset, rows, cols, stride), (sign, limit, _, limited, whole) = place, terms
    infeasible, tall = status == _INFEASIBLE, rows > cols
    row_uses, col_uses = np.empty(rows, np.int64), np.empty(cols, np.int64)
    clear(row_uses)
    clear(col_uses)
    gap, total, rough, scale, smallest = 0.0, sign - sign, 0.0, 0.0, np.inf
    low, count = np.inf, 0
    for i in range(rows):
        j, gap, smallest = assignment[i], gap + findings[i, 0], min(smallest, findings[i, 1])
        if j < -1 or j >= cols:
            gap = np.inf
        elif j >= 0:
            cost = flat[offset + i * stride + j]
            row_uses[i], col_uses[j], total, rough = 1, col_uses[j] + 1, total + cost, rough + cost
            gap += _excess(sign * cost - limit - sign * v[j], sign * u[i])
            scale, low, count = scale + abs(float(cost)), min(low, float(sign * cost)), count + 1
    row_gap, row_size = _check_side(terms, infeasible, u[:rows], row_uses, limited or tall, -1 if tall else 1)
    col_gap, col_size = _check_side(
        terms, infeasible, v[:cols], col_uses, limited or rows < cols, 1 if tall else -1
    )
    gap, duals = gap + row_gap + col_gap, row_size + col_size

    if infeasible:
        shown = gap == 0 and duals > 0 and not limited and objective == sign * np.inf
        return _PROVED if shown else _FAILED, gap, 0.0
    if status != _OK or not gap < np.inf:
        return _FAILED, np.inf, 0.0
    if whole:
        exact = gap == 0 and objective == total and abs(rough - objective) < 2.0**62
        return _PROVED if exact else _FAILED, gap, 0.0
    if limited:
        # A pair of cost 0 is worth the level, which may be less than any other cost.
        smallest = min(smallest, abs(limit)) if count else 0.0
    allowed = TOLERANCE * (scale + (smallest if smallest < np.inf else 0.0))
    if not abs(total - objective) <= allowed:
        return _FAILED, gap, 0.0
    return _weigh_gap(gap, allowed, scale, max(sign * rough - count * low, 0.0) if count else 0.0, duals)


@jit(**LINKED)
def _weigh_gap(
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


@jit()
def _judge_each(
    flat: Array,
    layout: Array,
    terms: Terms,
    levels: Array,
    assignment: Array,
    u: Array,
    v: Array,
    objective: Array,
    status: Array,
    findings: Array,
    verdict: Array,
    gap: Array,
    tolerances: Array,
) -> None:
    for at in range(len(layout)):
        claims = (assignment[at], u[at], v[at], objective[at], status[at])
        own = _at_level(terms, levels[at])
        verdict[at], gap[at], tolerances[at] = judge(flat, layout[at], own, *claims, findings[at])


@jit()
def _find_levels(
    flat: Array, layout: Array, terms: Terms, assignment: Array, u: Array, v: Array, levels: Array
) -> None:
    for at in range(len(layout)):
        levels[at] = level_of(flat, layout[at], terms[0], terms[1], terms[4], (assignment[at], u[at], v[at]))


@jit(nogil=True)
def _check_limits(
    low: int,
    high: int,
    flat: Array,
    layout: Array,
    terms: Terms,
    levels: Array,
    assignment: Array,
    u: Array,
    v: Array,
    tolerances: Array,
    verdict: Array,
    gap: Array,
) -> None:
    sign, limit, _, _, whole = terms
    for at in range(low, high):
        problem, tolerance = (flat, layout[at], sign, limit), tolerances[at]
        if verdict[at] in (_PROVED, _CHECKED) and levels[at] < limit:
            at_least, at_most = shortfall(*problem, levels[at], whole, (assignment[at], u[at], v[at]))
            gap[at] += at_most
            if at_most > tolerance:
                verdict[at] = _FAILED if at_least > tolerance else _CHECKED
        if verdict[at] == _CHECKED and can_improve(*problem, assignment[at], tolerance):
            verdict[at] = _FAILED
