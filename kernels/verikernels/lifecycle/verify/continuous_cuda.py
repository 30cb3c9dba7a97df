"""Launches continuous.cu."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import device_limits
from verikernels.lifecycle.problem.continuous import Choices
from verikernels.lifecycle.problem.device_tables import Uploaded, pointers
from verikernels.lifecycle.problem.long_rows import row_function, shared_bytes_for

CHECK_AGE = row_function(Path(__file__).with_name("continuous.cu"), "check_age")
FUNCTIONS = (CHECK_AGE,)

_CURVE_WORDS = 7
_STATIC_SHARED_BYTES = 2048


def measure(tables: Uploaded, choices: Choices) -> tuple[Array, Array]:
    """Return the largest gap of each (model, age, z), and a newborn's best value, (model, income)."""
    cupy, (n_models, n_ages, n_income, n_assets) = namespace("cuda"), choices.value.shape
    n_rows = n_models * tables.n_persistent
    block, shared_bytes = launch_shape(n_rows, n_assets)
    gaps, at_birth = cupy.empty((n_models, n_ages, tables.n_persistent)), cupy.empty((n_models, n_income))
    scratch = np.uint64(0) if shared_bytes else cupy.empty((n_rows, _CURVE_WORDS, n_assets))
    shared_bytes = shared_bytes_for(n_assets * n_income, shared_bytes)
    (marginal, bend), lowest = cupy.empty((2, 2, n_models, n_income, n_assets)), cupy.empty((2, n_rows))
    arrays, passed = pointers(*choices), [*map(pointers, marginal, bend, lowest)]
    for age in reversed(range(n_ages)):
        ages = passed[1 - age % 2], passed[age % 2]
        arguments = (tables.batch, arrays, *ages, gaps, at_birth, scratch, np.int32(age))
        CHECK_AGE(n_rows, block, *arguments, shared_bytes=shared_bytes)
    return gaps, at_birth


def launch_shape(n_rows: int, n_assets: int) -> tuple[int, int]:
    """Return the block size, and the curve's shared bytes, or 0 if it must lie in global memory."""
    limits, needed = device_limits(), 8 * _CURVE_WORDS * n_assets
    block = 256 if n_assets > 600 or n_rows < 4 * limits.multiprocessors else 128
    return block, needed if needed + _STATIC_SHARED_BYTES <= limits.shared_bytes else 0
