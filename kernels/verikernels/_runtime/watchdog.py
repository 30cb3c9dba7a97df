"""Keeps launches short on a GPU with a watchdog. A desktop ends a launch that holds its GPU for seconds.

On such a GPU every `CudaFunction` that is not cooperative is cut between its blocks, with no help from its
launcher. A launch then lasts at most `launch_s()` and the time of one block. Only a block that can run for
long, or a cooperative kernel, needs more: it pauses by the device's clock after `launch_ns()`, or its
launcher gives it the work in `spans`. If it can do neither, headers/long_blocks.cuh refuses it in time.
On other GPUs the compiled code and the launches are left alone.
"""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from verikernels._runtime.backends import namespace
from verikernels.errors import InputError

LAUNCH_S = 0.25
"""A block may start just before this time is up and take as long again, which stays well under a second."""
VARIABLE = "VERIKERNELS_LAUNCH_S"
"""The environment variable that replaces `launch_s()` on every GPU. `inf` means that there is no watchdog."""
NO_LIMIT_NS = 2**62
TOO_LONG = "one step takes too long for a GPU that drives a display, whose watchdog would end it"
ELSEWHERE = "use backend=cpu, or use a GPU without a display"
_MOST_GROWTH = 8
_PROGRESS_WORDS = 3
_LONGEST_BLOCK = 2.6
"""In units of `LAUNCH_S`, so that a block that starts last still ends within 0.9 s."""


def launch_s() -> float:
    """The time after which a launch on the current GPU should stop. It is infinite without a watchdog."""
    return launch_s_on(namespace("cuda").cuda.runtime.getDevice())


def launch_ns() -> int:
    """`launch_s()` for a kernel that reads `now_ns()`. Adding it to that clock cannot overflow."""
    return int(min(launch_s() * 1e9, NO_LIMIT_NS))


def longest_block_ns() -> int:
    """The time after which a block that cannot pause must give up. Shorter launches do not lower it."""
    return int(min(_LONGEST_BLOCK * max(launch_s(), LAUNCH_S) * 1e9, NO_LIMIT_NS))


def has_watchdog() -> bool:
    return launch_s() < math.inf


@cache
def launch_s_on(device: int) -> float:
    if text := os.environ.get(VARIABLE):
        if not re.fullmatch(r"(?i)inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text.strip()):
            raise InputError(f"{VARIABLE} = {text!r}: give seconds, such as {LAUNCH_S}, or inf for no limit")
        return float(text)
    runtime = namespace("cuda").cuda.runtime
    return LAUNCH_S if runtime.deviceGetAttribute(runtime.cudaDevAttrKernelExecTimeout, device) else math.inf


def spans(count: int, first: int = 1) -> Iterator[tuple[int, int]]:
    """Yield (start, stop) over `count` steps of about equal cost, for a loop that launches each span's work.

    Without a watchdog there is one span, and nothing waits. With one, the first span has `first` steps, which
    must be short on the slowest GPU. Each span is then waited for, and its time sizes the next.
    """
    most_s, start, size = launch_s(), 0, max(first, 1)
    stream = namespace("cuda").cuda.get_current_stream()
    while most_s < math.inf and start + size < count:
        started = time.perf_counter()
        yield start, start + size
        stream.synchronize()
        growth = min(most_s / (time.perf_counter() - started), _MOST_GROWTH)
        start, size = start + size, max(int(size * growth), 1)
    if start < count:
        yield start, count


def with_cuts(source: str) -> str:
    """Give each `__global__` function a last parameter, and a first statement that may skip the block."""
    opening = r"\1, const GridCut grid_cut) { if (grid_cut.skips_block()) return;"
    return re.sub(r"(__global__\s+void\s[^{;]*)\)\s*\{", opening, source)


@dataclass
class LaunchTimes:
    """The device's time for each launch of a `CudaFunction`, by the function's name."""

    by_name: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def longest_s(self) -> float:
        return max(map(max, self.by_name.values()), default=0.0)


_recordings: list[LaunchTimes] = []


@contextmanager
def forced_watchdog(launch_s: float = LAUNCH_S) -> Iterator[LaunchTimes]:
    """Act as if each GPU had a watchdog, and time each launch. This is for tests and benchmarks.

    With 1e-5, a launch runs one wave of blocks, and with 0 about one block, which is slow for large grids.
    Child processes inherit the limit, but are not timed.
    """
    from unittest.mock import patch

    _recordings.append(LaunchTimes())
    launch_s_on.cache_clear()
    try:
        with patch.dict(os.environ, {VARIABLE: str(launch_s)}):
            yield _recordings[-1]
    finally:
        _recordings.pop()
        launch_s_on.cache_clear()


@dataclass(frozen=True)
class CutKernel:
    """A kernel that was compiled `with_cuts`. It is called as CuPy's `RawKernel` is."""

    raw: Any
    name: str
    cooperative: bool
    multiprocessors: int
    if_overdue: str

    @property
    def kernel(self) -> Any:
        return self.raw.kernel

    def __call__(
        self, grid: tuple[int], block: tuple[int], arguments: tuple[Any, ...], shared_mem: int = 0
    ) -> None:
        allowed_ns = launch_ns()
        # Blocks that all start at once cannot be cut, so the host need not wait for them.
        if self.cooperative or (grid[0] <= self.multiprocessors and allowed_ns and not self.if_overdue):
            self._launch(grid, block, (*arguments, _grid_cut(0, 0, 0)), shared_mem)
            return
        progress = namespace("cuda").zeros(_PROGRESS_WORDS + -(-grid[0] // 8), np.uint64)
        cut = _grid_cut(progress.data.ptr, allowed_ns, longest_block_ns())
        while True:
            self._launch(grid, block, (*arguments, cut), shared_mem)
            _, has_blocks_left, is_overdue = progress[:_PROGRESS_WORDS].get()
            if is_overdue:
                raise InputError(f"{TOO_LONG}; {self.if_overdue}, {ELSEWHERE}")
            if not has_blocks_left:
                return
            progress[:_PROGRESS_WORDS] = 0

    def _launch(self, grid: tuple[int], block: tuple[int], arguments: tuple[Any, ...], shared: int) -> None:
        if not _recordings:
            self.raw(grid, block, arguments, shared_mem=shared)
            return
        cuda = namespace("cuda").cuda
        start, end = cuda.Event(), cuda.Event()
        start.record()
        self.raw(grid, block, arguments, shared_mem=shared)
        end.record()
        end.synchronize()
        _recordings[-1].by_name[self.name].append(cuda.get_elapsed_time(start, end) / 1000)


def _grid_cut(*fields: int) -> Any:
    return np.array(fields, np.int64).view("V24")
