"""Launches engine.cu with a model's generated code. How a run is spread over threads changes no result."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.cuda_functions import CudaFunction, address, device_limits, struct
from verikernels._runtime.watchdog import launch_ns, longest_block_ns
from verikernels.devs.problem.layout import Header, Watched
from verikernels.devs.simulation.engine import Engine, Read
from verikernels.devs.translation.program import Program, translate

_SOURCE = Path(__file__).with_name("engine.cu")
THREAD_BLOCK, TEAM_BLOCK = 384, 512
TALLY_BYTES, SIGNAL_WORDS = 48, 8
_ONE_BLOCK_CHUNKS = 64
"""A model with up to this many chunks of 32 components gets one block, since a grid barrier costs more."""
_SLICE_NS = 250_000_000
"""The longest time for one launch, so that Python sees interrupts. A watchdog may ask for less."""


@cache
def _functions(program: Program) -> tuple[CudaFunction, ...]:
    names = ("run_in_threads", "run_in_teams<true>", "run_in_teams<false>")
    return tuple(CudaFunction(_SOURCE, name, "false" in name, program.cpp) for name in names)


def __getattr__(name: str) -> Any:
    """Provide `FUNCTIONS`, the kernel variants for some built-in classes, translating them on demand."""
    if name == "FUNCTIONS":
        from verikernels.devs.models import queue, sir

        return _functions(translate([(queue.Station, Watched(("n_waiting",))), (sir.Sir, Watched())]))
    raise AttributeError(name)


def in_threads(n_components: int, count: int) -> bool:
    """Whether each run gets a single thread. With few runs of many components, a warp or more is faster."""
    return n_components <= 64 and count >= 128 * n_components


def team_shape(n_components: int, count: int) -> tuple[int, int]:
    """Choose the number of blocks for each run, and their size.

    The blocks of a team must all be resident at once, which the kernel's launch bounds guarantee.
    """
    chunks, resident = max(-(-n_components // 32), 1), 2 * device_limits().multiprocessors
    if chunks > _ONE_BLOCK_CHUNKS and resident >= 2 * count:
        return min(resident // count, -(-32 * chunks // TEAM_BLOCK)), TEAM_BLOCK
    return 1, 32 * min(chunks, TEAM_BLOCK // 32, max(resident * TEAM_BLOCK // 32 // count, 2))


class CudaEngine(Engine):
    backend = "cuda"

    @staticmethod
    def scratch_words(n_components: int) -> int:
        return 2 * -(-n_components // 32) + 1

    def blank(self, count: int, words: int) -> Array:
        self._in_threads = in_threads(self.network.n_components, count) and count * words < 2**32
        return super().blank(words, count).T if self._in_threads else super().blank(count, words)

    def advance(self, horizon: int) -> None:
        self._launch(horizon)
        while self._has_steps_left(horizon):
            self._launch(horizon)

    def advance_and_read(self, horizon: int, read: Callable[[], Read]) -> Read:
        """Queue the reading while the device works. The first launch stops after the prefix, so queue two."""
        self._launch(horizon, 2)
        has_steps_left, found = self._has_steps_left(horizon), read()
        return super().advance_and_read(horizon, read) if has_steps_left else found

    def _launch(self, horizon: int, times: int = 1) -> None:
        alone, in_block, in_grid = _functions(self.network._program)
        count, constants = len(self.memory), (address(self.constants), self.constants.shape[1])
        arrays = (
            address(self.memory),
            *self.memory.shape,
            *constants,
            *map(address, (self.tables, self.graph)),
        )
        slice_ns = max(min(_SLICE_NS, launch_ns()), 1)
        times_ns = slice_ns, longest_block_ns() - _SLICE_NS
        arguments = (struct(*arrays, horizon, *self.bounds, *times_ns), struct(*self.layout))
        blocks, block = team_shape(self.network.n_components, count)
        for _ in range(times):
            if self._in_threads:
                threads = min(THREAD_BLOCK, 32 * -(-count // (32 * device_limits().multiprocessors)))
                alone(-(-count // threads), threads, *arguments)
            else:
                team = (
                    np.int32(blocks),
                    self.xp.zeros(SIGNAL_WORDS * count if blocks > 1 else 0, np.uint64),
                )
                function = in_grid if blocks > 1 else in_block
                function(count * blocks, block, *arguments, *team, shared_bytes=TALLY_BYTES * block)

    def _has_steps_left(self, horizon: int) -> Array:
        """Whether any run has steps left, as a flag on the device."""
        words = (Header.SOONEST, Header.N_STEPS, Header.SPENT_NS, Header.FAULT, Header.IS_ENDED)
        ends = map(np.int64, (horizon, self.bounds.most_steps, self.bounds.most_ns))
        return _any_goes_on(self.xp)(*map(self.header, words), *ends)


@cache
def _any_goes_on(cupy: Any) -> Any:
    inputs = (
        "int64 soonest, int64 steps, int64 ns, int64 fault, int64 is_ended, "
        "int64 horizon, int64 most_steps, int64 most_ns"
    )
    test = "soonest < horizon && steps < most_steps && ns < most_ns && !fault && !is_ended"
    return cupy.ReductionKernel(inputs, "bool any", test, "a || b", "any = a", "false", "any_goes_on")
