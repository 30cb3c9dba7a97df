"""Launches engine.cu with a model's generated code. How a run is spread over threads changes no result."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.cuda_functions import CudaFunction, address, device_limits, struct
from verikernels.devs.problem.layout import Header
from verikernels.devs.simulation.engine import Engine, Read
from verikernels.devs.translation.program import Program, translate

_SOURCE = Path(__file__).with_name("engine.cu")
_THREAD_BLOCK, _TEAM_BLOCK = 64, 512
_TALLY_BYTES = 48
_ONE_BLOCK_CHUNKS = 64
"""A barrier across blocks costs more than it saves on a smaller model."""
_SLICE_NS = 250_000_000
"""Of one launch, so that Python sees an interrupt and a desktop's watchdog sees the GPU answer."""


@cache
def _functions(program: Program) -> tuple[CudaFunction, ...]:
    names = ("run_in_threads", "run_in_teams<true>", "run_in_teams<false>")
    return tuple(CudaFunction(_SOURCE, name, "false" in name, program.cpp) for name in names)


def __getattr__(name: str) -> Any:
    """`FUNCTIONS` has each variant for some built-in classes, translated only when it is asked for."""
    if name == "FUNCTIONS":
        from verikernels.devs.models import queue, sir

        return _functions(translate([(queue.Station, ("n_waiting",)), (sir.Sir, ())]))
    raise AttributeError(name)


def in_threads(n_components: int, count: int) -> bool:
    """Whether a thread takes a run. With few runs of many components, a warp does better."""
    return n_components <= 64 and count >= 128 * n_components


def team_shape(n_components: int, count: int) -> tuple[int, int]:
    """Blocks to a run, and their size. Several must all be resident, which the launch bounds make sure of."""
    chunks, resident = max(-(-n_components // 32), 1), 2 * device_limits().multiprocessors
    if chunks > _ONE_BLOCK_CHUNKS and resident >= 2 * count:
        return min(resident // count, -(-32 * chunks // _TEAM_BLOCK)), _TEAM_BLOCK
    return 1, 32 * min(chunks, _TEAM_BLOCK // 32, max(resident * _TEAM_BLOCK // 32 // count, 2))


class CudaEngine(Engine):
    backend = "cuda"

    @staticmethod
    def scratch_words(n_components: int) -> int:
        return 2 * -(-n_components // 32) + 1

    def blank(self, count: int, words: int) -> Array:
        self._in_threads = in_threads(self.network.n_components, count)
        return super().blank(words, count).T if self._in_threads else super().blank(count, words)

    def advance(self, horizon: int) -> None:
        self._launch(horizon)
        while self._goes_on(horizon):
            self._launch(horizon)

    def advance_and_read(self, horizon: int, read: Callable[[], Read]) -> Read:
        """The reading is queued while the device works. A first launch ends with the prefix, hence two."""
        self._launch(horizon, 2)
        goes_on, found = self._goes_on(horizon), read()
        return super().advance_and_read(horizon, read) if goes_on else found

    def _launch(self, horizon: int, times: int = 1) -> None:
        alone, in_block, in_grid = _functions(self.network._program)
        count, constants = len(self.memory), (address(self.constants), self.constants.shape[1])
        arrays = (address(self.memory), *self.memory.shape, *constants, address(self.graph))
        arguments = (struct(*arrays, horizon, *self.bounds, _SLICE_NS), struct(*self.layout))
        blocks, block = team_shape(self.network.n_components, count)
        for _ in range(times):
            if self._in_threads:
                alone(-(-count // _THREAD_BLOCK), _THREAD_BLOCK, *arguments)
            else:
                team = (np.int32(blocks), self.xp.zeros(8 * count * (blocks > 1), np.uint64))
                function = in_grid if blocks > 1 else in_block
                function(count * blocks, block, *arguments, *team, shared_bytes=_TALLY_BYTES * block)

    def _goes_on(self, horizon: int) -> Array:
        """Whether any run has steps left, on the device."""
        words = (Header.SOONEST, Header.N_STEPS, Header.SPENT_NS, Header.FAULT)
        ends = map(np.int64, (horizon, self.bounds.most_steps, self.bounds.most_ns))
        return _any_goes_on(self.xp)(*map(self.header, words), *ends)


@cache
def _any_goes_on(cupy: Any) -> Any:
    inputs = (
        "int64 soonest, int64 steps, int64 ns, int64 fault, int64 horizon, int64 most_steps, int64 most_ns"
    )
    test = "soonest < horizon && steps < most_steps && ns < most_ns && !fault"
    return cupy.ReductionKernel(inputs, "bool any", test, "a || b", "any = a", "false", "any_goes_on")
