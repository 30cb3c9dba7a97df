"""Launches certificate.cu."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, device_limits
from verikernels.lifecycle.problem.device_tables import Uploaded
from verikernels.lifecycle.problem.long_rows import row_function, shared_bytes_for

_SOURCE = Path(__file__).with_name("certificate.cu")
CHECK_STAGED = {tile: row_function(_SOURCE, f"check_rows<{tile}, true>") for tile in (1, 3)}
CHECK_IN_SCRATCH = row_function(_SOURCE, "check_rows<1, false>")
JUDGE = CudaFunction(_SOURCE, "judge")
FUNCTIONS = (*CHECK_STAGED.values(), CHECK_IN_SCRATCH, JUDGE)

_BLOCK = 256
_STATIC_SHARED_BYTES = 2048


def certify(tables: Uploaded, value: Array, policy: Array, welfare: Array) -> tuple[Array, Array]:
    """Each model's verdict and error bound. `value` and `policy` are (model, age, income, asset)."""
    cupy = namespace("cuda")
    n_models, n_ages, n_income, n_assets = value.shape
    n_persistent = tables.n_persistent
    n_rows = n_models * n_ages * n_persistent
    findings = cupy.empty((n_rows, 4))
    arrays = (tables.batch, value, policy, findings)
    if tile := income_tile(n_rows, n_persistent, 8 * (n_income + n_assets)):
        grid, shared_bytes = n_models * n_ages * -(-n_persistent // tile), 8 * tile * (n_income + n_assets)
        shared_bytes = shared_bytes_for(n_assets * n_income, shared_bytes)
        CHECK_STAGED[tile](grid, _BLOCK, *arrays, np.uint64(0), np.int64(0), shared_bytes=shared_bytes)
    else:
        step = max(1, n_models * n_persistent)
        scratch = cupy.empty((step, n_assets))
        shared_bytes = shared_bytes_for(n_assets * n_income, 8 * n_income)
        for first in map(np.int64, range(0, n_rows, step)):
            CHECK_IN_SCRATCH(step, _BLOCK, *arrays, scratch, first, shared_bytes=shared_bytes)
    verdict, error_bound = cupy.empty(n_models, np.int8), cupy.empty(n_models)
    JUDGE(n_models, 32, tables.batch, value, welfare, findings, verdict, error_bound)
    return verdict, error_bound


def income_tile(n_rows: int, n_persistent: int, row_bytes: int) -> int:
    """Choose how many states of z a block checks, or 0 if not even one fits in shared memory.

    A wider tile reads the next age less often.
    """
    limits, widest = device_limits(), max(CHECK_STAGED)
    if (
        n_persistent >= widest
        and n_rows >= 16 * limits.multiprocessors
        and 4 * widest * row_bytes < limits.shared_bytes
    ):
        return widest
    return int(row_bytes + _STATIC_SHARED_BYTES <= limits.shared_bytes)
