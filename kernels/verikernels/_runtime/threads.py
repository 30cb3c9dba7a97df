"""Spreading compiled work over the CPU's cores.

A library cannot use Numba's `prange`: with its OpenMP layer a forked child aborts, and with its own layer a
call from a second thread aborts. We still use Numba's setting for the number of threads.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba

from verikernels._runtime.allowance import usable_threads

# Waking a thread takes longer than doing this much work.
_LEAST_SHARE_S = 1e-4
_STRETCHES_A_THREAD = 8
_WAKING_S, _STRETCH_S = 5e-5, 1e-4
_SLICE_S = 0.2
_MOST_THREADS = usable_threads()


def worthwhile(work_s: float) -> int:
    """Choose the number of threads for work that would take one thread about `work_s` seconds."""
    if work_s > _LEAST_SHARE_S:
        return min(numba.get_num_threads(), _MOST_THREADS, int(work_s / _LEAST_SHARE_S))
    return 1


def use_one_thread() -> None:
    """For a process that is one of many which share the cores."""
    numba.set_num_threads(1)


def spread(function: Callable[..., None], count: int, *arguments: object, work_s: float) -> None:
    """Call `function(low, high, *arguments)`, which releases the GIL, on stretches of range(count)."""
    threads = min(worthwhile(work_s), count)
    if threads < 2:
        function(0, count, *arguments)
        return
    _run(function, count, arguments, threads, min(threads * _STRETCHES_A_THREAD, count))


def spread_sparingly(function: Callable[..., None], count: int, *arguments: object, work_s: float) -> None:
    """Do as `spread` does, for work that may be over in a millisecond.

    Threads are woken one after another, and each stretch takes the GIL again. The sum of those delays and a
    thread's share of the work is least at the square root of their ratio.
    """
    threads = (
        min(worthwhile(work_s), count, int((work_s / _WAKING_S) ** 0.5)) if work_s > 4 * _WAKING_S else 1
    )
    if threads < 2:
        function(0, count, *arguments)
        return
    each = min(1 + int(work_s / (threads * threads * _STRETCH_S)), _STRETCHES_A_THREAD)
    _run(function, count, arguments, threads, min(threads * each, count))


def _run(
    function: Callable[..., None], count: int, arguments: tuple[object, ...], threads: int, n_stretches: int
) -> None:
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
    """Wrap a function for `spread` so that it runs in time slices, between which Python sees interrupts.

    `function(low, high, slice_s, *arguments)` works for `slice_s` seconds, and returns the next index to do.
    """

    def whole(low: int, high: int, *arguments: object) -> None:
        while low < high:
            low = function(low, high, _SLICE_S, *arguments)

    return whole


def stop_threads() -> None:
    """End the idle threads, as a process must before it forks. The next `spread` starts new ones."""
    _pool(os.getpid()).shutdown()
    _pool.cache_clear()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return this process's thread pool. A forked child needs its own, since it inherits no threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
