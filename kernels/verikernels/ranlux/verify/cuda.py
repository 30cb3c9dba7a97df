"""Launches tally.cu, which sums what the statistics need. It does not wait for the device."""

from pathlib import Path

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.cuda_functions import CudaFunction, struct

TALLY = CudaFunction(Path(__file__).with_name("tally.cu"), "tally")
FUNCTIONS = [TALLY]


def tally(numbers: Array, chunk: tuple[int, ...], sums: Array, counts: Array) -> None:
    n_points, n_parts, _ = sums.shape
    TALLY(n_points * n_parts, 256, numbers, struct(*chunk), np.int32(n_parts), sums, counts)
