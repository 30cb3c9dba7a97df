"""Launches walk.cu."""

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import address, device_limits, struct
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.problem.launch import batch_struct, blocks_for, function
from verikernels.knapsack.problem.walk import Walks
from verikernels.knapsack.records import Answers

_BLOCK = 256
_STATIC_SHARED_BYTES = 2048

EXPLORE, REPLAY = (
    {in_shared: function("cuda/walk.cu", f"{name}<{str(in_shared).lower()}>") for in_shared in (False, True)}
    for name in ("explore", "replay")
)
FUNCTIONS = [*EXPLORE.values(), *REPLAY.values()]


def explore(batch: Batch, walks: Walks) -> Array:
    """Run all walks. Returns (4, instance, part): the best profit, its walker and step, and the `Ending`.

    All of an instance's blocks run at once, so that each can keep the time limit by itself.
    """
    cupy, (count, n) = namespace("cuda"), batch.profits.shape
    fitting = _threads_in_shared(n)
    in_shared = fitting >= 32
    block = min(fitting // 32 * 32 if in_shared else 64, _BLOCK, -(-walks.walkers // 32) * 32)
    shared_bytes, rounds = _shared_bytes(n, block) if in_shared else 0, -(-walks.walkers // block)
    each = min(device_limits().shared_bytes // (shared_bytes + _STATIC_SHARED_BYTES), 1024 // block, 16)
    resident = blocks_for(count * rounds, each, 0 if in_shared else 4 * n * block)
    parts = max(resident // max(count, 1), 1)
    scratch = cupy.empty(0 if in_shared else (resident, n, block), np.uint32)
    bests, together = (
        cupy.empty((4, count, parts), np.int64),
        max(count if in_shared else resident // parts, 1),
    )
    for first in range(0, count, together):
        arguments = (batch_struct(batch), _struct(walks, scratch), np.int64(first), np.int32(parts), bests)
        EXPLORE[in_shared](min(together, count - first) * parts, block, *arguments, shared_bytes=shared_bytes)
    return bests


def replay(batch: Batch, walks: Walks, answers: Answers) -> None:
    count, n = batch.profits.shape
    in_shared = _threads_in_shared(n) >= 1
    blocks = blocks_for(count, 16, 0 if in_shared else 4 * n)
    scratch = namespace("cuda").empty(0 if in_shared else (blocks, n), np.uint32)
    arguments = (batch_struct(batch, answers), _struct(walks, scratch))
    REPLAY[in_shared](blocks, 1, *arguments, shared_bytes=_shared_bytes(n, 1) if in_shared else 0)


def _shared_bytes(n: int, threads: int) -> int:
    return 16 * n + threads * 4 * (n // 2 + 1)


def _threads_in_shared(n: int) -> int:
    return (device_limits().shared_bytes - _STATIC_SHARED_BYTES - _shared_bytes(n, 0)) // (4 * (n // 2 + 1))


def _struct(walks: Walks, scratch: Array) -> Array:
    profits = address(walks.profits if walks.profits.size else None)
    most_ns = int(1e9 * walks.time_limit_s)
    return struct(address(walks.keys), walks.walkers, walks.steps, most_ns, profits, address(scratch))
