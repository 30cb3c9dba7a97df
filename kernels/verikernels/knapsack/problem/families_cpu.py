"""The families' uniform integers, compiled for large batches on the CPU."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit
from verikernels._runtime.splitmix import draw
from verikernels._runtime.threads import spread

_draw = jit(**LINKED)(draw)


def uniform(keys: Array, stream: int, lows: Array, highs: Array, count: int) -> Array:
    """Return the (instance, item) numbers of `uniform` in families.py. The arrays given are (instance, 1)."""
    numbers = np.empty((len(keys), count), np.int64)
    limits = np.hstack([np.broadcast_to(limit, keys.shape) for limit in (lows, highs)])
    spread(_fill, len(keys), keys, stream, limits, numbers, work_s=4e-9 * numbers.size)
    return numbers


@jit(nogil=True, error_model="numpy")
def _fill(low: int, high: int, keys: Array, stream: int, limits: Array, numbers: Array) -> None:
    for at in range(low, high):
        key, least, span = keys[at, 0], limits[at, 0], np.uint64(limits[at, 1] - limits[at, 0] + 1)
        for j in range(numbers.shape[1]):
            numbers[at, j] = least + np.int64((_draw(key, np.uint64(stream + 3 * j)) >> np.uint64(1)) % span)
