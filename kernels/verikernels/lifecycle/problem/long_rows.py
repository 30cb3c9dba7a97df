"""Kernels in which one block owns a whole row of assets, which can be too long for a GPU's watchdog."""

from pathlib import Path

from verikernels._runtime.cuda_functions import CudaFunction, device_limits
from verikernels._runtime.watchdog import has_watchdog

_MANY_STATES = 2**17


def row_function(source: Path, name: str) -> CudaFunction:
    return CudaFunction(source, name, if_overdue="lower n_assets or n_income")


def shared_bytes_for(n_states: int, needed: int = 0) -> int:
    """The shared memory to ask for, where a block works through `n_states` states.

    Under a watchdog a long block takes over half of it. It then has its multiprocessor to itself, and so ends
    sooner. On a desktop's GPU one block is enough to keep the few float64 units busy.
    """
    if n_states > _MANY_STATES and has_watchdog():
        return max(needed, device_limits().shared_bytes * 5 // 8)
    return needed
