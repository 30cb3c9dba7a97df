import numba
import numpy as np
import pytest

from verikernels import lanes


@numba.njit
def _search(costs, at, bound, out):
    row, limit = lanes.load(costs, at), lanes.splat(bound)
    lanes.store(out, 1, lanes.where(row < limit, row * row - limit, row + limit))
    return lanes.least(row), lanes.bits((row <= limit) & (limit <= row) | (row == lanes.splat(costs[at])))


@numba.njit
def _high_bits(words, out):
    lanes.store(out, 0, lanes.as_float(lanes.load(words, 0) >> lanes.splat(10)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32])
def test_lanes_do_what_numpy_does(dtype):
    costs = np.random.default_rng(0).integers(-9, 9, 40).astype(dtype)
    wide = costs.astype(np.result_type(dtype, np.int64))
    for at in range(len(costs) - lanes.WIDTH + 1):
        row, bound, out = wide[at : at + lanes.WIDTH], wide[-at], np.zeros(lanes.WIDTH + 2, wide.dtype)
        mask = np.packbits((row == bound) | (row == row[0]), bitorder="little")
        assert _search(costs, at, bound, out) == (row.min(), mask.item())
        assert out.tolist() == [0, *np.where(row < bound, row * row - bound, row + bound), 0]


def test_integers_become_floats_exactly():
    words, out = np.array([0, 1023, 1024, 2**34, 2**58 + 2**10, 2**61, 2**62 - 1, 5000]), np.empty(8)
    _high_bits(words, out)
    assert out.tolist() == (words >> 10).tolist()
