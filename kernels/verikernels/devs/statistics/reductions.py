"""Reduces each run's row of numbers on either back end. The order of sums is fixed, and so is every bit."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import Array, namespace, to_host

_FEW_NUMBERS, _FEW_RUNS = 2**12, 32

Pending = Callable[[], NDArray[Any]]
"""A function that returns one value for each run. It waits for work that is already queued on the device."""


def reduced(values: Array, how: str) -> Pending:
    """Find each row's sum, mean, min or max."""
    if not (count := values.shape[1]):
        return lambda: np.full(len(values), 0.0 if how == "sum" else np.nan)
    if how in ("min", "max"):
        return extreme(values, how)
    is_large = values.size > _FEW_NUMBERS
    while is_large and values.shape[1] > 1:
        values = _folded(values)

    def finish() -> NDArray[np.float64]:
        rest = to_host(values)
        while rest.shape[1] > 1:
            rest = _folded(rest)
        return rest[:, 0] / (count if how == "mean" else 1)

    return finish


def _folded(values: Array) -> Array:
    """Shorten each row by summing up to 64 evenly spaced entries. The order is fixed, and so is every bit."""
    (count, length), terms = values.shape, min(values.shape[1], 64)
    width = -(-length // terms)
    if not isinstance(values, np.ndarray):
        return _fold_kernel()(values, length, width, namespace("cuda").empty((count, width)))
    padded = np.zeros((count, terms, width))
    padded.reshape(count, -1)[:, :length] = values
    return np.cumsum(padded, axis=1, out=padded)[:, -1] + 0.0


@cache
def _fold_kernel() -> Any:
    body = (
        "sum = 0; for (long long k = i % width; k < length; k += width) sum += values[i / width * length + k]"
    )
    inputs = "raw float64 values, int64 length, int64 width"
    return namespace("cuda").ElementwiseKernel(inputs, "float64 sum", body, "fold")


def extreme(rows: Array, how: str) -> Pending:
    """Find each row's minimum or maximum. Long rows go singly, since CuPy gives a row only one block."""
    if len(rows) <= _FEW_RUNS and rows.shape[1] > _FEW_NUMBERS:
        each = [getattr(row, how)() for row in rows]
        return lambda: np.array([*map(to_host, each)])
    return partial(to_host, getattr(rows, how)(axis=1))
