"""Launches a kernel whose blocks pause on a GPU with a watchdog, as headers/pauses.cuh describes."""

import numpy as np

from verikernels._runtime.backends import namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, struct
from verikernels._runtime.watchdog import has_watchdog, launch_ns

SAVED_THREAD_BYTES = 512
_NO_PAUSES = struct(0, 0, 0, 0, 0)


def launch_until_done(
    function: CudaFunction,
    grid: int,
    block: int,
    *arguments: object,
    shared_bytes: int = 0,
    is_brief: bool = False,
) -> None:
    """The kernel's last parameter is a `Pauses`. Without a watchdog this is one launch, and does not wait.

    So it is under `is_brief`, which says that no block can run for long.
    """
    if is_brief or not has_watchdog():
        function(grid, block, *arguments, _NO_PAUSES, shared_bytes=shared_bytes)
        return
    cupy, is_later_launch = namespace("cuda"), False
    is_paused = cupy.zeros(grid, bool)
    saved = cupy.empty(grid * (block * SAVED_THREAD_BYTES + shared_bytes), np.uint8)
    while not is_later_launch or is_paused.get().any():
        pauses = struct(address(is_paused), address(saved), shared_bytes, launch_ns(), is_later_launch)
        function(grid, block, *arguments, pauses, shared_bytes=shared_bytes)
        is_later_launch = True
