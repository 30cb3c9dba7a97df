"""Launches start.cu."""

from enum import IntEnum

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import device_limits
from verikernels.lap.problem.launch import NULL, STATIC_SHARED_BYTES, Group, variants


class Turn(IntEnum):
    ALONE = 0
    BEFORE_FORESTS = 1
    """It takes only the problems whose costs look structured."""
    AFTER_FORESTS = 2
    """It takes only the problems in which forests have left many rows free."""


_HELD_BYTES = 2**27
"""What a launch may keep outside shared memory, unless that would leave multiprocessors idle."""

START = {chunks: variants("cuda/start/start.cu", "start", chunks) for chunks in (2, 5)}
FUNCTIONS = [f for by_dtype in START.values() for f in by_dtype.values()]


def start(part: Group, scratch: Array, turn: Turn) -> None:
    # The order of the balancing's sums follows from these two, and is the same for all sizes in a group.
    chunks = 2 if part.longer <= 512 else 5
    block = 32 if part.longer <= 64 else 128 if part.longer <= 128 else 512
    rows, cols, limits = part.shorter + -part.shorter % 4, part.longer + -part.longer % 8, device_limits()
    weight_bytes, share_bytes = 2 * rows * cols, 16 * chunks * block
    shared_bytes = 22 * cols + 16 * rows + max(share_bytes + weight_bytes, 16 * rows)
    at_once, held = max(part.count, 1), NULL
    if shared_bytes + STATIC_SHARED_BYTES > limits.shared_bytes:
        shared_bytes = 22 * cols + 16 * rows + max(share_bytes, 16 * rows)
        at_once = min(at_once, max(_HELD_BYTES // weight_bytes, limits.multiprocessors))
        held = namespace("cuda").cuda.alloc(at_once * weight_bytes)
    for first in range(0, part.count, at_once):
        grid, arguments = min(at_once, part.count - first), (np.int32(first), held, np.int32(turn))
        START[chunks][part.dtype](grid, block, part.batch, scratch, *arguments, shared_bytes=shared_bytes)
