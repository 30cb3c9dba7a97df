import numba
import numpy as np
import pytest

from verikernels._runtime import simd


@numba.njit
def _search(costs, at, bound, out):
    row, limit = simd.load(costs, at), simd.splat(bound)
    simd.store(out, 1, simd.where(row < limit, row * row - limit, row + limit))
    return simd.least(row), simd.bits((row <= limit) & (limit <= row) | (row == simd.splat(costs[at])))


@numba.njit
def _high_bits(words, out):
    simd.store(out, 0, simd.as_float(simd.load(words, 0) >> simd.splat(10)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32])
def test_lanes_do_what_numpy_does(dtype):
    costs = np.random.default_rng(0).integers(-9, 9, 40).astype(dtype)
    wide = costs.astype(np.result_type(dtype, np.int64))
    for at in range(len(costs) - simd.WIDTH + 1):
        row, bound, out = wide[at : at + simd.WIDTH], wide[-at], np.zeros(simd.WIDTH + 2, wide.dtype)
        mask = np.packbits((row == bound) | (row == row[0]), bitorder="little")
        assert _search(costs, at, bound, out) == (row.min(), mask.item())
        assert out.tolist() == [0, *np.where(row < bound, row * row - bound, row + bound), 0]


def test_integers_become_floats_exactly():
    words, out = np.array([0, 1023, 1024, 2**34, 2**58 + 2**10, 2**61, 2**62 - 1, 5000]), np.empty(8)
    _high_bits(words, out)
    assert out.tolist() == (words >> 10).tolist()
