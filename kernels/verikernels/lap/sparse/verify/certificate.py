"""Checks the certificate of a sparse problem, in array operations that run on either back end.

The conditions are those of the dense certificate. For a minimum, the duals have u + v <= c on every allowed
pair, with equality on the matched ones. No dual exceeds the cost of leaving its row or column unmatched, and
it equals that cost where it is unmatched. The gap sums the violations, so no assignment is better by more.
Sums of float duals are formed without rounding, so large duals hide nothing.

Infeasibility is shown by duals of 1 on a set that must be matched, and of -1 on its fewer partners (Hall).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from verikernels._runtime.backends import Array, namespace, to_host
from verikernels.lap.problem.limits import LARGEST_INTEGER, TOLERANCE
from verikernels.lap.problem.unmatched import must_match
from verikernels.lap.sparse.problem import Answer, Problem, limit_of_unmatched
from verikernels.verdicts import Status, Verdict

_LARGEST_DUAL = {"i": 38 * 10**17, "f": 4e307}
"""Two such duals and a cost can be summed without overflow."""
_PAIRS_AT_ONCE = {"cpu": 2**16, "cuda": 2**24}


class Finding(NamedTuple):
    verdict: Verdict
    gap: float


REJECTED = Finding(Verdict.FAILED, math.inf)


class Matched(NamedTuple):
    """A valid matching: its pairs, and masks of the rows and of the columns that it leaves out."""

    rows: Array
    cols: Array
    costs: Array
    left_out: tuple[Array, Array]


def certify(problem: Problem, claims: Answer) -> Finding:
    if claims.status == Status.ERROR:
        return Finding(Verdict.UNCHECKED, math.nan)
    if problem.fault:
        return REJECTED
    duals = (claims.row_duals, claims.col_duals)
    if not _are_in_range(duals):
        return REJECTED
    if claims.status == Status.INFEASIBLE:
        return Finding(Verdict.PROVED, 0.0) if _shows_infeasible(problem, claims) else REJECTED
    if (matched := valid_matching(problem, claims)) is None:
        return REJECTED
    duals = (0 - duals[0], 0 - duals[1]) if problem.maximize else duals
    if problem.limit is not None:
        return _under_limit(problem, matched, duals, problem.limit)
    finding = _judge(problem, matched, duals, _costs_of_leaving(problem))
    if finding.verdict != Verdict.PROVED and (limit := limit_of_unmatched(problem)) is not None:
        # Far unmatched costs would round the duals, which may then be those of the same problem as a limit.
        return min(finding, _under_limit(problem, matched, duals, limit))
    return finding


def valid_matching(problem: Problem, claims: Answer) -> Matched | None:
    """Return the matching if it is one, leaves out only what it may, and has the claimed sums."""
    xp, assignment = namespace(problem.backend), claims.assignment
    chosen = xp.flatnonzero(assignment[problem.rows] == problem.cols)
    rows, cols, costs = problem.rows[chosen], problem.cols[chosen], problem.costs[chosen]
    free_rows, free_cols = assignment == -1, xp.ones(problem.shape[1], bool)
    free_cols[cols] = False
    n_matched = {
        count - int(np.count_nonzero(free))
        for count, free in zip(problem.shape, (free_rows, free_cols), strict=True)
    }
    if claims.status != Status.OK or n_matched != {len(chosen)}:
        return None
    matched = Matched(rows, cols, costs, (free_rows, free_cols))
    if problem.limit is None:
        paid = _paid(problem, matched)
        if np.count_nonzero(must_match(paid)):
            return None
        if claims.unmatched_cost is not None and not _sums_to(paid, problem.sign * claims.unmatched_cost):
            return None
    return matched if claims.objective is None or _sums_to(costs, problem.sign * claims.objective) else None


def against_optimum(problem: Problem, claims: Answer, optimum: Answer) -> Finding:
    """Judge a matching without its duals, beside an answer that has its own."""
    if (proof := certify(problem, optimum)).verdict != Verdict.PROVED:
        return Finding(Verdict.UNCHECKED, math.nan) if problem.fault else Finding(Verdict.CHECKED, math.inf)
    if optimum.status == Status.INFEASIBLE:
        return proof if claims.status == Status.INFEASIBLE else REJECTED
    theirs, best = valid_matching(problem, claims), valid_matching(problem, optimum)
    if theirs is None or best is None:
        return REJECTED
    terms = [*to_host(theirs.costs).tolist(), *to_host(-best.costs).tolist()]
    if problem.limit is None:
        terms += [*to_host(_paid(problem, theirs)).tolist(), *to_host(-_paid(problem, best)).tolist()]
    elif fewer := len(best.costs) - len(theirs.costs):
        terms.append(fewer * problem.limit)
    gap = max(float(sum(terms) if problem.is_whole else math.fsum(terms)) + proof.gap, 0.0)
    return Finding(Verdict.PROVED if gap <= proof.gap + _tolerance(problem, best) else Verdict.FAILED, gap)


def _are_in_range(duals: tuple[Array, Array]) -> bool:
    largest = _LARGEST_DUAL[duals[0].dtype.kind]
    return all(
        not len(side) or (side.min().item() >= -largest and side.max().item() <= largest) for side in duals
    )


def _sums_to(terms: Array, claim: Any) -> bool:
    if terms.dtype.kind == "i":
        return terms.sum().item() == claim and abs(terms.astype(float).sum().item() - claim) < 2.0**62
    return abs(terms.sum().item() - claim) <= TOLERANCE * abs(terms).sum().item()


def _costs_of_leaving(problem: Problem) -> tuple[Array, Array]:
    """Without a limit: the cost of leaving each row and each column unmatched."""
    if problem.unmatched is not None:
        return problem.unmatched
    xp, never = namespace(problem.backend), LARGEST_INTEGER + 1 if problem.is_whole else math.inf
    rows, cols = (
        xp.full(n, never if n == min(problem.shape) else 0, problem.costs.dtype) for n in problem.shape
    )
    return rows, cols


def _paid(problem: Problem, matched: Matched) -> Array:
    sides = zip(_costs_of_leaving(problem), matched.left_out, strict=True)
    return namespace(problem.backend).concatenate([leave[free] for leave, free in sides])


def _shows_infeasible(problem: Problem, claims: Answer) -> bool:
    endless = problem.sign * (2**63 - 1 if problem.is_whole else math.inf)
    if problem.limit is not None or claims.objective != endless or (claims.assignment != -1).any():
        return False
    duals, ends = (claims.row_duals, claims.col_duals), (problem.rows, problem.cols)
    axis = 0 if (duals[0] > 0).any() else 1
    crowded, partners = duals[axis] == 1, duals[1 - axis] == -1
    return bool(
        (duals[axis] == crowded).all()
        and (-duals[1 - axis] == partners).all()
        and crowded.sum() > partners.sum()
        and must_match(_costs_of_leaving(problem)[axis][crowded]).all()
        and partners[ends[1 - axis][crowded[ends[axis]]]].all()
    )


def _excess(u: Array, v: Array, costs: Array) -> Array:
    """Return u + v - c as floats, with nearly no rounding but that of the result (Knuth's two-sum)."""
    total = u + v
    if costs.dtype.kind == "i":
        return (total - costs).astype(float)
    of_v = total - u
    return (total - costs) + ((u - (total - of_v)) + (v - of_v))


def _gap(problem: Problem, matched: Matched, duals: tuple[Array, Array], leave: tuple[Array, Array]) -> float:
    xp, (u, v), step = namespace(problem.backend), duals, _PAIRS_AT_ONCE[problem.backend]
    worst = xp.zeros(len(u))
    for start in range(0, len(problem.costs), step):
        rows, cols, costs = (
            array[start : start + step] for array in (problem.rows, problem.cols, problem.costs)
        )
        # A float sum that is rounded to less than c was less before.
        total = u.take(rows) + v.take(cols)
        if len(suspect := xp.flatnonzero(total > costs if problem.is_whole else total >= costs)):
            rows = rows[suspect]
            xp.maximum.at(worst, rows, _excess(u[rows], v[cols[suspect]], costs[suspect]))
    gap = worst.sum() + xp.maximum(-_excess(u[matched.rows], v[matched.cols], matched.costs), 0).sum()
    for side, costs, free in zip(duals, leave, matched.left_out, strict=True):
        above = xp.where(must_match(costs), 0, side - costs).astype(float)
        gap += xp.where(free, abs(above), xp.maximum(above, 0)).sum()
    return gap.item()


def _tolerance(problem: Problem, matched: Matched) -> float:
    """A share of the matched costs, or of their spread if they have a large offset in common."""
    if problem.is_whole or not len(problem.costs):
        return 0.0
    scale = abs(matched.costs).sum().item()
    if not scale:
        sizes = abs(problem.costs[problem.costs != 0])
        return TOLERANCE * sizes.min().item() if len(sizes) else 0.0
    lowest = problem.costs.min()
    if (spread := (matched.costs - lowest).sum().item()) > 2.0**-10 * scale:
        return TOLERANCE * scale
    above = problem.costs[problem.costs != lowest]
    spread += (above.min() - lowest).item() if len(above) else 0.0
    return min(TOLERANCE * scale, TOLERANCE * spread + 2.0**-45 * scale)


def _judge(
    problem: Problem, matched: Matched, duals: tuple[Array, Array], leave: tuple[Array, Array], level: Any = 0
) -> Finding:
    gap = _gap(problem, matched, duals, leave)
    if gap == 0 or gap <= _tolerance(problem, matched):
        return Finding(Verdict.PROVED, gap)
    size = sum(abs(side).sum().item() for side in duals) + abs(level) * len(matched.costs)
    is_rounding = not problem.is_whole and gap <= 2.0**-46 * size
    return Finding(Verdict.CHECKED if is_rounding else Verdict.FAILED, gap)


def _under_limit(problem: Problem, matched: Matched, duals: tuple[Array, Array], limit: Any) -> Finding:
    """Check the duals against c - K for a level K <= L, and then that no further pair gains under L."""
    xp, dtype, level = namespace(problem.backend), problem.costs.dtype, _level(problem, matched, duals, limit)
    # The level goes to the shorter side, where it cancels.
    levels = (level, 0) if problem.shape[0] <= problem.shape[1] else (0, level)
    duals = (duals[0] + levels[0], duals[1] + levels[1])
    if not _are_in_range(duals):
        return REJECTED
    leave = (xp.full(problem.shape[0], levels[0], dtype), xp.full(problem.shape[1], levels[1], dtype))
    finding, missing = _judge(problem, matched, duals, leave, level), min(problem.shape) - len(matched.costs)
    if finding.verdict == Verdict.FAILED or level == limit or not missing:
        return finding
    length = _cheapest_path(problem, matched, duals, limit)
    if length == math.inf:
        return finding
    is_exact = problem.is_whole and length < 2**53
    gain = limit - level - (int(length) if is_exact else length)
    rounding = 0 if is_exact else 2.0**-50 * (len(matched.costs) + 1) * length
    tolerance, most = _tolerance(problem, matched), missing * max(gain + rounding, 0.0)
    verdict = (
        finding.verdict
        if most <= tolerance
        else Verdict.FAILED
        if gain - rounding > tolerance
        else Verdict.CHECKED
    )
    return Finding(verdict, finding.gap + most)


def _level(problem: Problem, matched: Matched, duals: tuple[Array, Array], limit: Any) -> Any:
    """Read K from a matched pair. Any value up to L is sound."""
    if not len(matched.costs):
        return min(problem.costs.min().item() if len(problem.costs) else 0, limit)
    at = matched.costs.argmax()
    c, u, v = (x.item() for x in (matched.costs[at], duals[0][matched.rows[at]], duals[1][matched.cols[at]]))
    level = c - (u + v)
    if problem.is_whole:
        return max(min(level, limit, LARGEST_INTEGER), -LARGEST_INTEGER)
    return level if limit - level > 2.0**-48 * (abs(c) + abs(u) + abs(v)) else limit


def _cheapest_path(problem: Problem, matched: Matched, duals: tuple[Array, Array], limit: Any) -> float:
    """Return the least sum of reduced costs from an unmatched row to an unmatched column, found by SciPy."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    helps = problem.costs < (min(limit, LARGEST_INTEGER + 1) if problem.is_whole else limit)
    rows, cols, n_rows = problem.rows[helps], problem.cols[helps], problem.shape[0]
    reduced = (-_excess(duals[0][rows], duals[1][cols], problem.costs[helps])).clip(0, None)
    tails = np.concatenate([to_host(rows), to_host(matched.cols) + n_rows])
    heads = np.concatenate([to_host(cols) + n_rows, to_host(matched.rows)])
    lengths = np.concatenate([to_host(reduced), np.zeros(len(matched.rows))])
    graph = csr_array((lengths, (tails, heads)), shape=(sum(problem.shape),) * 2)
    free_rows, free_cols = map(to_host, matched.left_out)
    return float(dijkstra(graph, indices=np.flatnonzero(free_rows), min_only=True)[n_rows:][free_cols].min())
