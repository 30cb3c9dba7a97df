"""`lap.verify` on matchings that come without duals."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize

from benchmarks.rivals import installed
from verikernels import InputError, Verdict, lap
from verikernels._runtime.backends import backend_of, to_backend
from verikernels.lap import api

INF = np.inf


def judged(costs, answer, backend, **options):
    found = lap.verify(to_backend(costs, backend), answer, **options)
    assert backend_of(found.verdict) == backend
    return found.verdict.tolist(), found.duality_gap.tolist()


def exact_total(costs, assignment, a, b):
    """Without unmatched costs, the shorter side's are infinite. A limit is a cost for unmatched rows."""
    used = [j for j in assignment if j >= 0]
    terms = [a[i] if j < 0 else costs[i, j].item() for i, j in enumerate(assignment)]
    terms += [b[j] for j in range(len(b)) if j not in used]
    return INF if INF in terms or len(set(used)) < len(used) else sum(map(Fraction, terms))


@pytest.mark.parametrize("seed", range(48))
def test_every_matching_gets_its_exact_verdict_and_gap(backend, seed):
    rng = np.random.default_rng(seed)
    (n, m), whole, sign = rng.integers(1, 5, 2), seed % 2, rng.choice([1, -1]).item()
    costs = rng.integers(-1, 4, (n, m)) + 2**54 * (seed % 16 == 1)
    if not whole:
        costs = np.where(rng.random((n, m)) < 0.2, INF, costs / 8)
    options, a, b = {}, [INF if n <= m else 0] * n, [0 if n <= m else INF] * m
    if seed % 6 in (2, 3):
        limit = rng.choice([0, 1, 2, 10**15]).item() if whole else rng.choice([0.125, 0.25, 2.0**80]).item()
        options, a, b = {"cost_limit": sign * limit}, [limit] * n, [0] * m
    elif seed % 6 in (4, 5):
        a, b = (rng.choice([0, 1, 2, INF] if whole else [0, 0.125, 2.0**80, INF], k).tolist() for k in (n, m))
        options = {"unmatched_row_cost": sign * np.array(a), "unmatched_col_cost": sign * np.array(b)}
    every = np.array(list(itertools.product(range(-1, m), repeat=n)))
    totals = [exact_total(costs, one, a, b) for one in every.tolist()]
    batch = np.broadcast_to(sign * costs, (len(every), n, m)).copy()
    verdicts, gaps = judged(batch, every, backend, maximize=sign < 0, **options)
    losses = [INF if total == INF else float(total - min(totals)) for total in totals]
    assert verdicts == [Verdict.FAILED if loss else Verdict.PROVED for loss in losses]
    assert gaps == pytest.approx(losses, rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("shape", [(90, 90), (40, 70), (70, 40)])
def test_scipys_ties_are_proved_and_a_swap_fails(backend, shape):
    rng = np.random.default_rng(0)
    on_a_line = abs(rng.random((shape[0], 1)) - rng.random(shape[1]))
    for costs in (on_a_line, on_a_line + 1e7, rng.integers(0, 5, shape), rng.random(shape, np.float32)):
        rows, cols = scipy.optimize.linear_sum_assignment(costs)
        assert judged(costs, (rows, cols), backend)[0] == Verdict.PROVED
        worse = np.roll(cols, 1)
        loss = (costs[rows, worse].astype(float) - costs[rows, cols]).sum()
        assert judged(costs, (rows, worse), backend) == (Verdict.FAILED, pytest.approx(loss))


def test_a_huge_matched_cost_hides_no_loss(backend):
    costs = np.array([[1, 1.001, INF], [1, 1, INF], [INF, INF, 1e9]])
    assert judged(costs, [1, 0, 2], backend) == (Verdict.FAILED, pytest.approx(0.001))


def test_an_endless_limit_wants_the_most_pairs(backend):
    for costs in (np.array([[1, 50], [60, INF]]), np.array([[1, 50], [60, 500]])):
        assert judged(costs, [1, 0], backend, cost_limit=INF) == (Verdict.PROVED, 0)
        assert judged(costs, [0, -1], backend, cost_limit=INF) == (Verdict.FAILED, INF)


def forms(assignment, cols):
    x = np.array(assignment)
    rows, y = np.flatnonzero(x >= 0), np.full(cols, -1)
    y[x[rows]] = rows
    pairs = np.column_stack([rows, x[rows]])
    vectors = [x, x.tolist(), tuple(x.tolist()), x.astype(float), x.astype(np.int8)]
    return [
        *vectors,
        (rows, x[rows]),
        (7.0, rows, x[rows]),
        (x, y),
        (7.0, x, y),
        pairs,
        (7.0, pairs),
        pairs.tolist(),
    ]


@pytest.mark.parametrize("best", [[1, 2, 0], [1, 0], [2, 0], [1, -1, 0], [-1, 2, 0], [-1, -1]])
def test_every_form_is_read(backend, best):
    cols = max(*best, 1) + 1
    costs = np.where(np.arange(cols) == np.array(best)[:, None], 1, 9)
    for answer in forms(best, cols):
        assert judged(costs, answer, backend, cost_limit=5) == (Verdict.PROVED, 0), answer
    for answer in forms(best[::-1] if best[0] != best[1] else [0, 1], cols):
        assert judged(costs, answer, backend, cost_limit=5)[0] == Verdict.FAILED, answer
    for count in (2, 3):
        for answer in forms(best, cols):
            by_part = (
                [tuple([part] * count for part in answer)]
                if isinstance(answer, tuple) and np.ndim(answer[-1])
                else []
            )
            for batch in ([answer] * count, *by_part):
                assert judged([costs] * count, batch, backend, cost_limit=5)[0] == [Verdict.PROVED] * count, (
                    batch
                )


def test_what_lapx_returns():
    # Without lapx, this folder of tests would be imported under its name.
    if not installed("lapx"):
        pytest.skip("needs lapx")
    lapx, costs = pytest.importorskip("lap"), np.random.default_rng(0).random((3, 9, 9))
    for limit in (INF, 0.15):
        options = {"cost_limit": None if limit == INF else limit}
        for name, with_cost in itertools.product(["lapjv", "lapjvx", "lapjvxa"], [True, False]):
            answer = getattr(lapx, name)(costs[0], cost_limit=limit, return_cost=with_cost)
            assert lap.verify(costs[0], answer, **options).verdict == Verdict.PROVED
        for name, with_cost in itertools.product(["lapjvx_batch", "lapjvxa_batch"], [True, False]):
            answer = getattr(lapx, name)(costs, cost_limit=limit, return_cost=with_cost)
            assert (lap.verify(costs, answer, **options).verdict == Verdict.PROVED).all()


def test_mixed_sizes(backend):
    rng = np.random.default_rng(0)
    matrices = [rng.random(shape) for shape in [(3, 5), (0, 2), (30, 9), (4, 0), (3, 3)]]
    answers = [scipy.optimize.linear_sum_assignment(matrix) for matrix in matrices]
    given = [to_backend(matrix, backend) for matrix in matrices]
    ours = lap.solve(given)
    for answer in (answers, ours.assignment, ours.matches):
        assert lap.verify(given, answer).verdict.tolist() == [Verdict.PROVED] * 5
    ours.assignment[0, 20] = 4
    assert lap.verify(given, ours.assignment).verdict.tolist() == [Verdict.FAILED] + [Verdict.PROVED] * 4


@pytest.mark.parametrize(
    "answer",
    [
        [0, 0],
        [0, 3],
        [0, -2],
        [0, 2**32 + 1],
        np.uint64([0, 2**64 - 1]),
        [0, INF],
        ([0, 0, 1], [2, 0, 1]),
        ([0, -1], [0, 1]),
        ([0, 1], [0, -1]),
        ([0, 2], [0, 1]),
        ([0, 1], [1, 0, -1]),
    ],
)
def test_what_is_no_matching_fails(backend, answer):
    assert judged(np.zeros((2, 3)), answer, backend, cost_limit=0) == (Verdict.FAILED, INF)


@pytest.mark.parametrize(
    "answer", [None, "01", [0], [0.5, 1], [True, False], ([0], [0, 1]), np.zeros((2, 3))]
)
def test_a_wrong_form_is_refused(answer):
    with pytest.raises(InputError, match="SciPy or lapx returned"):
        lap.verify(np.zeros((2, 3)), answer)
    with pytest.raises(InputError, match="solution"):
        lap.verify(np.zeros((4, 2, 3)), answer)


def test_bad_costs_leave_it_unchecked(backend):
    assert judged([[[np.nan, 1]], [[2.0, 1]]], [[1], [1]], backend)[0] == [Verdict.UNCHECKED, Verdict.PROVED]


def test_the_solver_is_not_trusted(monkeypatch):
    """A solver that returns the same poor matching, with the duals of other costs, proves nothing."""
    costs, solve_problems = np.array([[1.0, 2], [4, 3]]), api.solve_problems

    def poor(problems, warm, proves):
        answers, certificate, _ = solve_problems(problems)
        answers.assignment[:], answers.objective[:] = [1, 0], 6
        api.certify_answers(problems, answers, certificate)
        return answers, certificate, None

    monkeypatch.setattr(api, "solve_problems", poor)
    assert lap.verify(costs, [1, 0]).verdict == Verdict.UNCHECKED


@pytest.mark.parametrize("miss", [0.7, 1e5, 1e12])
def test_pairs_at_the_unmatched_cost_tie(backend, miss):
    """SciPy matches gated pairs too, and here the gate is the cost of a miss."""
    costs = np.array([[0.2, miss], [miss, miss]])
    assert judged(costs, [0, 1], backend, unmatched_row_cost=miss)[0] == Verdict.PROVED
    costs[1, 1] += 1
    assert judged(costs, [0, 1], backend, unmatched_row_cost=miss) == (Verdict.FAILED, pytest.approx(1))
    assert judged(costs, [1, 0], backend, unmatched_row_cost=miss)[0] == Verdict.FAILED
