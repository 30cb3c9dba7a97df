"""Costs as machine learning gives them: tensors, narrow floats and gradients."""

import numpy as np
import pytest

from verikernels import InputError, Verdict, lap
from verikernels._runtime.backends import as_array, namespace, to_host


def assert_same(found, expected, backend):
    assert found.backend == backend and (to_host(found.verdict) == Verdict.PROVED).all()
    assert to_host(found.total_cost).tolist() == pytest.approx(expected.total_cost.tolist(), rel=1e-14, abs=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "float8_e4m3fn"])
def test_tensors_that_need_gradients_are_solved_exactly(backend, dtype):
    torch = pytest.importorskip("torch")
    weights = torch.rand(3, 40, 30, generator=torch.Generator().manual_seed(0)).to(backend).requires_grad_()
    costs = (weights * 3).to(getattr(torch, dtype))
    exact = costs.detach().double().cpu().numpy()
    assert_same(lap.solve(costs), lap.solve(exact), backend)
    assert_same(lap.solve(list(costs)), lap.solve(exact), backend)
    found = lap.solve(costs, unmatched_col_cost=costs[0, 0])
    assert_same(found, lap.solve(exact, unmatched_col_cost=exact[0, 0]), backend)
    rows, cols = map(to_host, lap.linear_sum_assignment(costs[1]))
    assert exact[1, rows, cols].sum() == pytest.approx(lap.solve(exact[1]).objective, rel=1e-14)


def test_the_ends_of_bfloat16(backend):
    torch = pytest.importorskip("torch")
    least, most = 2.0**-133, torch.finfo(torch.bfloat16).max
    costs = torch.tensor([[2 * least, least, most], [least, 2 * least, np.inf]], dtype=torch.float64)
    for options in ({}, {"unmatched_row_cost": 4 * least}):
        found = lap.solve(costs.bfloat16().to(backend), **options)
        assert (found.assignment.tolist(), found.objective.item()) == ([1, 0], 2 * least)


def test_views_of_tensors(backend):
    torch = pytest.importorskip("torch")
    whole = torch.rand(4, 30, 40, generator=torch.Generator().manual_seed(0)).to(backend)
    views = [whole[1:, 3::2, 5:], whole.mT, whole[:1].expand(3, -1, -1), whole[:, :0], (9 * whole).short()]
    for view in [*views, torch.complex(whole, whole).conj().imag]:
        plain = view.cpu().resolve_neg().numpy()
        assert to_host(as_array(view).copy()).tolist() == plain.tolist()
        assert_same(lap.solve(view), lap.solve(plain), backend)
    with pytest.raises(InputError, match="layout"):
        as_array(whole.to_sparse())


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2"])
def test_the_narrow_floats_of_numpy_and_jax(backend, dtype, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    costs = np.random.default_rng(0).random((9, 12)).astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    expected = lap.solve(costs.astype(float))
    assert_same(lap.solve(costs, backend=backend), expected, backend)
    jax = pytest.importorskip("jax")
    assert_same(lap.solve(jax.device_put(costs, jax.devices(backend)[0])), expected, backend)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("streams", ["default", "shared", "torch's own", "cupy's own"])
def test_work_stays_in_order_with_torch(streams, dtype):
    torch, cupy = pytest.importorskip("torch"), namespace("cuda")
    costs = torch.rand(64, 60, 50, device="cuda").to(getattr(torch, dtype))
    expected, ours = lap.solve(costs).assignment.tolist(), cupy.cuda.Stream(non_blocking=True)
    theirs = {"shared": torch.cuda.ExternalStream(ours.ptr), "torch's own": torch.cuda.Stream()}.get(streams)
    torch.cuda.synchronize()
    with torch.cuda.stream(theirs), ours if streams in ("shared", "cupy's own") else cupy.cuda.Stream.null:
        late = torch.zeros_like(costs)
        torch.cuda._sleep(10**8)
        late += costs
        solution = lap.solve(late, errors="status")
        late.fill_(torch.nan)
        assert torch.from_dlpack(solution.assignment).tolist() == expected
    torch.cuda.synchronize()
