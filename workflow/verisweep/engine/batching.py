"""What the jobs share in calling a kernel: loading it, cutting points into batches, and its errors."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from verikernels.interface import Kernel
from verikernels.parameters import Column, Points, count, group_codes
from verisweep.store.files import StoreError
from verisweep.store.plans import PlanHeader

_MOST_POINTS = 2**16


def planned_kernel(header: PlanHeader) -> Kernel:
    kernel, _ = header.origin.load()
    if kernel.revision != header.revision:
        raise StoreError(f"the {kernel.name} kernel changed after the study was planned; run again")
    return kernel.with_setup(header.setup)


def batches(
    kernel: Kernel, points: Points, needs: Column, most_bytes: float, *also_by: Column
) -> Iterator[slice]:
    """Stretches of rows that agree in the kernel's `batch_keys` and in `also_by`, and fit in `most_bytes`."""
    size = count(points)
    codes = group_codes([*kernel.batch_keys(points), *also_by], size)
    for low, high in pairwise([0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), size]):
        step = int(np.clip(most_bytes // max(needs[low:high].max(), 1), 1, _MOST_POINTS))
        for start in range(low, high, step):
            yield slice(start, min(start + step, high))


def describe_exception(error: Exception) -> str:
    """One line, fit to store. An error about the input speaks for itself."""
    text = " ".join(str(error).replace("\0", "").split())[:1000].encode(errors="replace").decode()
    return text if type(error).__module__ == "verikernels.errors" else f"{type(error).__name__}: {text}"
