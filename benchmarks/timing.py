"""Clocks for the host and the device."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from verikernels._runtime.backends import Backend, namespace


def median_s(call: Callable[[], object], backend: Backend = "cpu", repeats: int = 7) -> float:
    """Wall time of the whole call, Python included, until the device has finished. Warm it up first."""
    wait = namespace("cuda").cuda.runtime.deviceSynchronize if backend == "cuda" else lambda: None
    times = []
    for _ in range(repeats):
        wait()
        started = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def device_s(call: Callable[[], object], repeats: int = 7) -> float:
    """Median time of the call's work on the device, which is kept busy until all of it has been queued."""
    cupy, times = namespace("cuda"), []
    ballast, start, stop = cupy.empty(2**28, np.float32), cupy.cuda.Event(), cupy.cuda.Event()
    for _ in range(repeats):
        # This also flushes the cache.
        for _ in range(8):
            ballast.fill(1)
        start.record()
        call()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 1e3)
    return statistics.median(times)
