"""Spreading compiled work over the CPU's cores.

Numba's `prange` is no choice for a library: on its OpenMP layer a forked child aborts, and on its own layer a
second calling thread does. Its thread count still rules here.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba

# Less work than this is done sooner than a thread is woken.
_LEAST_SHARE_S = 1e-4
_STRETCHES_A_THREAD = 8
_SLICE_S = 0.2


def worthwhile(work_s: float) -> int:
    """How many threads to use for work that would take one about this long."""
    return min(numba.get_num_threads(), int(work_s / _LEAST_SHARE_S)) if work_s > _LEAST_SHARE_S else 1


def spread(function: Callable[..., None], count: int, *arguments: object, work_s: float) -> None:
    """Call `function(low, high, *arguments)`, which releases the GIL, on stretches of range(count)."""
    threads = min(worthwhile(work_s), count)
    if threads < 2:
        function(0, count, *arguments)
        return
    n_stretches = min(threads * _STRETCHES_A_THREAD, count)
    left = iter(range(n_stretches))

    def work() -> None:
        for k in left:
            function(count * k // n_stretches, count * (k + 1) // n_stretches, *arguments)

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        # After an error or an interrupt, no further stretch is begun.
        deque(left, maxlen=0)
        begun = wait([other for other in others if not other.cancel()]).done
    for other in begun:
        other.result()


def in_slices(function: Callable[..., int]) -> Callable[..., None]:
    """For `spread`, where an item can take long: Python gets to see an interrupt between slices.

    `function(low, high, slice_s, *arguments)` does items until that time has passed, and returns the next.
    """

    def whole(low: int, high: int, *arguments: object) -> None:
        while low < high:
            low = function(low, high, _SLICE_S, *arguments)

    return whole


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
