"""Launch helpers for the ranking and its verifier: the structs of problem.cuh, and their workspaces."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, struct

Layout = dict[str, tuple[int, type]]
"""A workspace's arrays, in the order of its struct: the length of one line, and the type."""
WORKSPACE_BYTES = 2**29
"""Work that needs more is done in several launches."""


def function(source: str, name: str, if_overdue: str = "") -> CudaFunction:
    return CudaFunction(Path(__file__).parent / source, name, if_overdue=if_overdue)


def lines(arrays: Iterable[Array], first: int = 0) -> Array:
    """Pack contiguous arrays into a struct of `Lines` that begin at their line `first`."""
    words = []
    for array in arrays:
        length = math.prod(array.shape[1:])
        words += [address(array) + first * length * array.itemsize, length]
    return struct(*words)


def lines_that_fit(*layouts: Layout) -> int:
    n_bytes = sum(length * np.dtype(kind).itemsize for own in layouts for length, kind in own.values())
    return max(WORKSPACE_BYTES // n_bytes, 1)


def allocate(count: int, layout: Layout) -> dict[str, Array]:
    cupy = namespace("cuda")
    return {name: cupy.empty((count, length), kind) for name, (length, kind) in layout.items()}


def shares(count: int, most: int) -> Iterator[tuple[int, int]]:
    """Yield the first problem and the number of problems of each launch."""
    return ((first, min(most, count - first)) for first in range(0, count, most))
