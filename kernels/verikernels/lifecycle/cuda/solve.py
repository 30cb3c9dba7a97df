"""Launches solve.cu."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, device_limits
from verikernels.lifecycle.problem.device_tables import Uploaded
from verikernels.lifecycle.problem.long_rows import row_function, shared_bytes_for

_SOURCE = Path(__file__).with_name("solve.cu")
VALUE_BEQUESTS = CudaFunction(_SOURCE, "value_bequests")
EXPECT = CudaFunction(_SOURCE, "expect")
SEARCH_STAGED = row_function(_SOURCE, "search<true>")
SEARCH_IN_PLACE = row_function(_SOURCE, "search<false>")
AVERAGE_AT_BIRTH = CudaFunction(_SOURCE, "average_at_birth")
FUNCTIONS = (VALUE_BEQUESTS, EXPECT, SEARCH_STAGED, SEARCH_IN_PLACE, AVERAGE_AT_BIRTH)

_NULL = np.uint64(0)
_INCOME_TILE = 8
_STATIC_SHARED_BYTES = 1024


def solve(tables: Uploaded, value: Array, policy: Array, welfare: Array, status: Array) -> None:
    """Fill `value` and `policy`, (model, age, income, asset), and `welfare` and `status`, (model,)."""
    cupy, batch = namespace("cuda"), tables.batch
    n_models, n_ages, n_income, n_assets = value.shape
    future, bequests = cupy.empty((n_models, tables.n_persistent, n_assets)), _NULL
    if tables.has_bequests:
        bequests = cupy.empty(n_models * n_assets)
        VALUE_BEQUESTS(-(-bequests.size // 128), 128, batch, bequests, np.int64(bequests.size))
    expect_block = 128 if n_assets > 64 else 32
    expect_grid = n_models * -(-tables.n_persistent // _INCOME_TILE) * -(-n_assets // expect_block)
    expect_bytes = 8 * _INCOME_TILE * n_income
    search, block, shared_bytes = search_shape(n_models * n_income, n_assets)
    shared_bytes = shared_bytes_for(n_assets, shared_bytes)
    for age in map(np.int32, reversed(range(n_ages))):
        has_future = age < n_ages - 1 or tables.has_bequests or search is SEARCH_IN_PLACE
        if has_future:
            EXPECT(expect_grid, expect_block, batch, value, bequests, future, age, shared_bytes=expect_bytes)
        arrays = (future if has_future else _NULL, value, policy)
        search(n_models * n_income, block, batch, *arrays, age, shared_bytes=shared_bytes)
    AVERAGE_AT_BIRTH(-(-n_models // 64), 64, batch, value, welfare, status, np.int32(n_models))


def search_shape(n_rows: int, n_assets: int) -> tuple[CudaFunction, int, int]:
    """The variant, block size and shared bytes: the smallest block that still fills the device."""
    limits = device_limits()
    shared_bytes = 12 * n_assets
    if shared_bytes + _STATIC_SHARED_BYTES > limits.shared_bytes:
        return SEARCH_IN_PLACE, 1024, 0
    resident = min(n_rows / limits.multiprocessors, limits.shared_bytes // (shared_bytes + 2048), 32)
    block = 32
    while block < min(1024, n_assets / 2) and block * resident < 1024:
        block *= 2
    return SEARCH_STAGED, block, shared_bytes
