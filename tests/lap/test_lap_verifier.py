from dataclasses import replace

import numpy as np
import pytest

from verikernels import Status, Verdict, lap
from verikernels._runtime.backends import to_backend, to_host

CASES = [
    (shape, scale, options)
    for shape in [(9, 9), (5, 40), (40, 5)]
    for scale in [1e-12, 1.0, 1e12, 10**6]
    for options in [{}, {"maximize": True}, {"cost_limit": scale // 2 or scale / 2}]
]


def verdict(costs, solution, backend, **options):
    return to_host(lap.verify(to_backend(costs, backend), solution, **options).verdict).tolist()


def with_entry(solution, name, at, value):
    array = np.array(getattr(solution, name))
    array[at] = value
    return replace(solution, **{name: array})


def with_assignment(costs, solution, assignment):
    rows = np.flatnonzero(assignment >= 0)
    return replace(solution, assignment=assignment, objective=costs[rows, assignment[rows]].sum())


@pytest.mark.parametrize(("shape", "scale", "options"), CASES)
def test_any_damage_is_rejected(backend, shape, scale, options):
    costs = (np.random.default_rng(0).random(shape) * scale).astype(type(scale))
    good = lap.solve(costs, **options)
    assert verdict(costs, good, backend, **options) == Verdict.PROVED
    first, second = np.flatnonzero(good.assignment >= 0)[:2]
    swapped, doubled, dropped = (good.assignment.copy() for _ in range(3))
    swapped[[first, second]], doubled[first], dropped[first] = swapped[[second, first]], doubled[second], -1
    damaged = [with_assignment(costs, good, assignment) for assignment in (swapped, doubled, dropped)]
    damaged += [with_entry(good, "assignment", first, col) for col in (-2, shape[1], 2**31 - 1)]
    damaged += [replace(good, status=np.int8(status)) for status in (Status.INFEASIBLE, Status.LIMIT)]
    nudge, wild = (
        (1, [2**63 - 1, -(2**63)]) if isinstance(scale, int) else (1e-8 * scale, [np.nan, np.inf, -np.inf])
    )
    for name, at in [
        ("objective", ()),
        ("row_duals", 0),
        ("row_duals", -1),
        ("col_duals", 0),
        ("col_duals", -1),
    ]:
        value = getattr(good, name)[at]
        damaged += [with_entry(good, name, at, wrong) for wrong in (value + nudge, value - nudge, *wild)]
    assert [verdict(costs, solution, backend, **options) for solution in damaged] == [Verdict.FAILED] * len(
        damaged
    )


def test_huge_costs_do_not_loosen_the_tolerance(backend):
    costs = np.array([[1, 1 + 1e-6, 1e30], [1, 1, 1e30], [1e30, 1e30, 1]])
    worse = with_assignment(costs, lap.solve(costs), np.array([1, 0, 2]))
    certificate = lap.verify(to_backend(costs, backend), worse)
    assert to_host(certificate.verdict) == Verdict.FAILED
    assert to_host(certificate.duality_gap) == pytest.approx(1e-6)


def test_huge_duals_prove_nothing(backend):
    costs = np.array([[1.0, 2], [4, 3]])
    worse = with_assignment(costs, lap.solve(costs), np.array([1, 0]))
    drowned = replace(worse, row_duals=np.full(2, 1e20), col_duals=np.full(2, -1e20))
    assert verdict(costs, drowned, backend) == Verdict.CHECKED
    assert lap.verify(to_backend(costs, backend), drowned).duality_gap >= 2


def test_a_longer_side_must_keep_its_sign(backend):
    """These duals are feasible and tight, but a positive one hides the cheaper column."""
    costs = np.array([[5.0, 1]])
    worse = with_assignment(costs, lap.solve(costs), np.array([0]))
    for v in ([4.0, 0], [0.0, -4]):
        assert (
            verdict(costs, replace(worse, row_duals=np.array([5 - v[0]]), col_duals=np.array(v)), backend)
            == Verdict.FAILED
        )


def test_infeasibility_needs_its_proof(backend):
    costs = np.array([[np.inf, 1, np.inf], [np.inf, 3, np.inf], [2, np.inf, 3]])
    good = lap.solve(costs)
    assert verdict(costs, good, backend) == Verdict.PROVED
    for name, at, value in [
        ("objective", (), 3),
        ("row_duals", 0, 0),
        ("row_duals", 2, 1),
        ("col_duals", 1, 0),
        ("col_duals", 0, -1),
    ]:
        assert verdict(costs, with_entry(good, name, at, value), backend) == Verdict.FAILED
    costs[0, 0] = 7
    assert verdict(costs, good, backend) == Verdict.FAILED
    assert verdict(np.where(costs == 2, np.inf, costs), lap.solve(costs), backend) == Verdict.PROVED
    assert verdict(np.where(costs == 7, np.inf, costs), lap.solve(costs), backend) == Verdict.FAILED
