"""The tables of a batch, copied to the GPU once."""

from dataclasses import dataclass

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import address, struct
from verikernels.lifecycle.problem.discretise import Tables


@dataclass(frozen=True)
class Uploaded:
    batch: Array
    """The `Batch` of household.cuh, to pass by value."""
    n_persistent: int
    has_bequests: bool
    memory: Array
    """The device memory that `batch` points into."""


def upload(tables: Tables, by_device: dict[int, Uploaded]) -> Uploaded:
    cupy = namespace("cuda")
    device = cupy.cuda.runtime.getDevice()
    if device not in by_device:
        # One transfer for all the tables. It is awaited, since a later call may use another stream.
        words = [table.reshape(-1).view(np.float64) for table in tables]
        memory = cupy.asarray(np.concatenate(words), blocking=True)
        starts = address(memory) + np.cumsum([0, *(table.nbytes for table in words[:-1])])
        _, n_persistent, n_income = tables.transition.shape
        sizes = np.array([tables.ages.shape[1], n_persistent, n_income, tables.unit_grids.shape[1]], np.int32)
        batch = np.concatenate([starts, sizes.view(np.int64)])
        has_bequests = bool(tables.ages["bequest_weight"].any())
        by_device[device] = Uploaded(batch.view(f"V{batch.nbytes}"), n_persistent, has_bequests, memory)
    return by_device[device]


def pointers(*arrays: Array) -> Array:
    """Pack these arrays' addresses as a struct, such as `Choices` in continuous.cuh, to pass by value."""
    return struct(*map(address, arrays))
