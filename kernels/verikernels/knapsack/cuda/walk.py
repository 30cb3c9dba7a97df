"""Launches walk.cu."""

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import address, device_limits, struct
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.problem.launch import batch_struct, blocks_for, function, run_queue
from verikernels.knapsack.problem.walk import Walks
from verikernels.knapsack.records import Answers

_BLOCK = 256
_STATIC_SHARED_BYTES = 2048
_PROGRESS_WORDS = 12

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
    resident = EXPLORE[in_shared].resident_blocks(block, min(1024 // block, 16), shared_bytes)
    blocks = blocks_for(min(count * rounds, resident), 16, 0 if in_shared else 4 * n * block)
    parts = max(blocks // max(count, 1), 1)
    bests, scratch = cupy.empty((4, count, parts), np.int64), _scratch(blocks * block, n, in_shared)
    arguments = (batch_struct(batch), _struct(walks, scratch), np.int32(parts), bests)
    blocks = min(blocks, count * parts)
    run_queue(EXPLORE[in_shared], blocks, block, count * parts, *arguments, shared_bytes=shared_bytes)
    return bests


def replay(batch: Batch, walks: Walks, answers: Answers) -> None:
    count, n = batch.profits.shape
    in_shared = _threads_in_shared(n) >= 1
    blocks = blocks_for(count, 16, 0 if in_shared else 4 * n)
    scratch, shared_bytes = _scratch(blocks, n, in_shared), _shared_bytes(n, 1) if in_shared else 0
    arguments = (batch_struct(batch, answers), _struct(walks, scratch))
    run_queue(REPLAY[in_shared], blocks, 1, count, *arguments, shared_bytes=shared_bytes)


def _scratch(threads: int, n: int, in_shared: bool) -> tuple[Array, Array]:
    """Allocate the threads' orders, and the rest of what they keep over a pause."""
    cupy, words = namespace("cuda"), n // 2 + 1 if in_shared else n
    return cupy.empty(threads * words, np.uint32), cupy.empty(threads * _PROGRESS_WORDS, np.int64)


def _shared_bytes(n: int, threads: int) -> int:
    return 16 * n + threads * 4 * (n // 2 + 1)


def _threads_in_shared(n: int) -> int:
    return (device_limits().shared_bytes - _STATIC_SHARED_BYTES - _shared_bytes(n, 0)) // (4 * (n // 2 + 1))


def _struct(walks: Walks, scratch: tuple[Array, Array]) -> Array:
    profits = address(walks.profits if walks.profits.size else None)
    most_ns = int(1e9 * walks.time_limit_s)
    return struct(address(walks.keys), walks.walkers, walks.steps, most_ns, profits, *map(address, scratch))
