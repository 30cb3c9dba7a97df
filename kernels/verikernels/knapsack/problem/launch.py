"""Launch helpers for the solver and the verifier: the structs of batch.cuh, and grid sizes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import Array, free_bytes, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, device_limits, struct
from verikernels.knapsack.problem.batch import Batch
from verikernels.knapsack.records import Answers

_SMALL_BYTES, _MOST_BYTES = 2**26, 2**32


class Queue(NamedTuple):
    struct: Array
    arrays: tuple[Array, Array]
    """The queue holds these arrays so that they are not freed before the launch is queued."""


def function(source: str, name: str, cooperative: bool = False) -> CudaFunction:
    return CudaFunction(Path(__file__).parents[1] / source, name, cooperative)


def batch_struct(batch: Batch, answers: Answers | None = None) -> Array:
    given, found = (
        [address(array) if array is not None and array.size else 0 for array in arrays]
        for arrays in (batch, answers or [None] * len(Answers._fields))
    )
    return struct(*given, *batch.profits.shape, *found)


def queue(members: NDArray[np.int64]) -> Queue:
    listed, taken = namespace("cuda").asarray(members), namespace("cuda").zeros(1, np.uint64)
    return Queue(struct(address(listed), len(members), address(taken)), (listed, taken))


def blocks_for(count: int, each_multiprocessor: int, block_bytes: int) -> int:
    """Choose as many blocks as can run at once, while their scratch memory stays a modest share of what is
    free.
    """
    blocks = min(count, each_multiprocessor * device_limits().multiprocessors)
    # Asking the driver takes longer than a small solve does.
    if blocks * block_bytes <= _SMALL_BYTES:
        return blocks
    return min(blocks, max(min(_MOST_BYTES, free_bytes("cuda") // 4) // block_bytes, 1))
