"""Launches solve.cu."""

from pathlib import Path

import numpy as np

from verikernels.backends import Array, namespace
from verikernels.compiling import CudaFunction, device_limits
from verikernels.lifecycle.model import Tables

_SOURCE = Path(__file__).with_name("solve.cu")
EXPECT = CudaFunction(_SOURCE, "expect")
SEARCH_STAGED = CudaFunction(_SOURCE, "search<true>")
SEARCH_IN_PLACE = CudaFunction(_SOURCE, "search<false>")
AVERAGE_AT_BIRTH = CudaFunction(_SOURCE, "average_at_birth")
FUNCTIONS = (EXPECT, SEARCH_STAGED, SEARCH_IN_PLACE, AVERAGE_AT_BIRTH)

_INCOME_TILE = 8
_STATIC_SHARED_BYTES = 1024


def solve(tables: Tables, value: Array, policy: Array, welfare: Array, status: Array) -> None:
    """Fill `value` and `policy`, (model, age, income, asset), and `welfare` and `status`, (model,)."""
    n_models, n_ages, n_income, n_assets = value.shape
    sizes = tuple(map(np.int32, value.shape[1:]))
    future = namespace("cuda").zeros((n_models, n_income, n_assets))
    expect_block = 128 if n_assets > 64 else 32
    expect_grid = n_models * -(-n_income // _INCOME_TILE) * -(-n_assets // expect_block)
    search, block, shared_bytes = search_shape(n_models * n_income, n_assets)
    for age in map(np.int32, reversed(range(n_ages))):
        if age < n_ages - 1:
            arrays = (tables.households, tables.transition, value, future)
            EXPECT(expect_grid, expect_block, *arrays, age, *sizes, shared_bytes=8 * _INCOME_TILE * n_income)
        rows = (tables.households, tables.unit_grid, tables.levels, future, value, policy)
        search(n_models * n_income, block, *rows, age, *sizes, shared_bytes=shared_bytes)
    births = (tables.households, tables.stationary, value, welfare, status)
    AVERAGE_AT_BIRTH(-(-n_models // 64), 64, *births, np.int32(n_models), *sizes)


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
