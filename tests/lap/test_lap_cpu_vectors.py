"""The CPU's solver and verifier at the ends of their vectors, and on each kind of start."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize

from verikernels import Status, Verdict, lap
from verikernels.lap.verify import cpu as verifier

SHAPES = [(1, 1), (2, 7), (3, 8), (2, 9), (7, 2), (9, 8), (10, 9), (17, 17)]


def with_each_entry(costs, value):
    """A batch in which problem k has `value` as its entry k."""
    batch = np.tile(costs.ravel(), (costs.size, 1))
    np.fill_diagonal(batch, value)
    return batch.reshape(-1, *costs.shape)


def repeated(solution, count):
    names = ("assignment", "objective", "row_duals", "col_duals", "status")
    return lap.Solution(*(np.stack([getattr(solution, name)] * count) for name in names))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("dtype", "illegal"),
    [(np.float64, [np.nan, -np.inf, 1e301]), (np.float32, [np.nan, -np.inf]), (np.int64, [2**62, -(2**62)])],
)
def test_every_entry_is_read(shape, sign, dtype, illegal):
    costs = sign * np.random.default_rng(0).integers(10, 99, shape).astype(dtype)
    for options in ({"maximize": sign < 0}, {"maximize": sign < 0, "cost_limit": sign * 50}):
        claims = repeated(lap.solve(costs, **options), costs.size)
        cheap = with_each_entry(costs, -sign * 9999)
        found = lap.solve(cheap, **options)
        assert (found.verdict == Verdict.PROVED).all() and (sign * found.objective < -5000).all()
        for batch in (cheap, *(with_each_entry(costs, sign * value) for value in illegal)):
            assert (lap.verify(batch, claims, **options).verdict == Verdict.FAILED).all()
            assert (
                batch is cheap or (lap.solve(batch, errors="status", **options).status == Status.ERROR).all()
            )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mprotect")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nothing_past_the_costs_is_read(dtype):
    """The costs end where a page without access begins."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype)
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    for rows, cols in SHAPES:
        costs = memory[: len(memory) // 2][-rows * cols :].reshape(rows, cols)
        costs[:] = np.random.default_rng(0).integers(0, 3, costs.shape)
        assert lap.solve(costs).verdict == lap.solve(costs, cost_limit=2).verdict == Verdict.PROVED


def structured(kind, rows, cols, rng):
    uniform, first, second = rng.random((rows, cols)), rng.random((rows, 1)), rng.random(cols)
    planted = np.where(rng.permutation(max(rows, cols))[:rows, None] == np.arange(cols), uniform / 2, 1)
    return {
        "uniform": uniform,
        "row offsets": uniform + 3 * first,
        "both offsets": uniform + first + second,
        "line": abs(first - second),
        "tracks": np.where((first < 0.1) | (uniform < 1 / cols), np.where(first < 0.1, 1, second), planted),
        "ties": np.floor(uniform * 5),
    }[kind]


@pytest.mark.parametrize("kind", ["uniform", "row offsets", "both offsets", "line", "tracks", "ties"])
@pytest.mark.parametrize("shape", [(15, 15), (16, 16), (70, 70), (410, 410), (420, 400)])
def test_each_kind_of_start_ends_at_the_optimum(kind, shape):
    costs = structured(kind, *shape, np.random.default_rng(0))
    for limit in (None, np.quantile(costs, 3 / shape[0]) + 1e-3):
        found, capped = lap.solve(costs, cost_limit=limit), costs if limit is None else costs.clip(max=limit)
        total = found.objective + (min(shape) - len(found.matches)) * (limit or 0)
        assert found.verdict == Verdict.PROVED
        assert total == pytest.approx(capped[scipy.optimize.linear_sum_assignment(capped)].sum(), rel=1e-12)


@pytest.mark.parametrize("limit", [None, 0.2, 1e12])
def test_threads_that_share_rows_find_the_same(monkeypatch, limit):
    costs = np.random.default_rng(0).random((3, 30, 40))
    options = {"cost_limit": limit, "sizes": [[30, 40], [7, 0], [21, 9]]}
    good = lap.solve(costs, **options)
    raised = replace(good, row_duals=good.row_duals + 1e-3 * (np.arange(30) == 20))
    expected = [vars(lap.verify(costs, one, **options)) for one in (good, raised)]
    assert expected[1]["verdict"].tolist() == [Verdict.FAILED, Verdict.PROVED, Verdict.FAILED]

    def in_stretches(function, count, *arguments, work_s):
        for low in range(0, count, 13):
            function(low, min(low + 13, count), *arguments)

    monkeypatch.setattr(verifier, "shares_rows", lambda *_: True)
    monkeypatch.setattr(verifier, "spread_sparingly", in_stretches)
    np.testing.assert_equal([vars(lap.verify(costs, one, **options)) for one in (good, raised)], expected)
