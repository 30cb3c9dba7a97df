"""The CPU engine. Each thread simulates one run at a time, with steps.py."""

from functools import cache

import numpy as np

from verikernels._compiler.numba_loader import compiled
from verikernels._runtime.backends import Array
from verikernels._runtime.clock import now_s
from verikernels._runtime.jitting import jit
from verikernels._runtime.threads import in_slices, spread
from verikernels._runtime.word_intrinsics import caller_of, pointer_cast
from verikernels.devs.cpu import steps
from verikernels.devs.cpu.steps import MOST_LEVELS
from verikernels.devs.problem.layout import Header
from verikernels.devs.simulation.engine import Bounds, Engine
from verikernels.devs.translation.program import Program

_words_at, _graph_at, _advance_at = (
    pointer_cast(steps.WORDS),
    pointer_cast(steps.GRAPH),
    caller_of(steps.SIGNATURE),
)
_VARIANT = int(Header.VARIANT)


@cache
def entry_source(program: Program) -> tuple[str, str, str, bool]:
    """The arguments with which `numba_loader.compiled` compiles a model's engine."""
    names = ", ".join(f"x{at}" for at in range(len(steps.SIGNATURE.args)))
    making = f"advance = advance_with({program.python!r}, {program.n_ports!r})"
    return f"def act({names}):\n    return advance(({names}))\n", steps.__name__, making, True


class CpuEngine(Engine):
    @staticmethod
    def scratch_words(n_components: int) -> int:
        return n_components + n_components // 7 + 16 * MOST_LEVELS

    def advance(self, horizon: int) -> None:
        address, count = compiled(*entry_source(self.network._program)).address, len(self.memory)
        arrays = (self.memory, self.constants, self.tables, self.graph, self.layout)
        n_own = self.scratch_words(self.network.n_components)
        spread(
            in_slices(_advance_some),
            count,
            address,
            *arrays,
            n_own,
            horizon,
            self.bounds,
            work_s=5e-5 * count,
        )


@jit(nogil=True)
def _advance_some(
    low: int,
    high: int,
    slice_s: float,
    address: int,
    memory: Array,
    constants: Array,
    tables: Array,
    graph: Array,
    layout: Array,
    n_own: int,
    horizon: int,
    bounds: Bounds,
) -> int:
    own, pause_s, at = np.empty(n_own, np.int64), now_s() + slice_s, low
    shared = _words_at(tables.ctypes.data), _graph_at(graph.ctypes.data), _words_at(layout.ctypes.data)
    limits = horizon, bounds.most_steps, bounds.most_at_once, bounds.most_ns, pause_s
    while at < high and now_s() < pause_s:
        m, c = _words_at(memory[at].ctypes.data), _words_at(constants[memory[at, _VARIANT]].ctypes.data)
        at += _advance_at(address, (m, c, *shared, _words_at(own.ctypes.data), *limits))
    # Numba frees an array after its last use, so mention `own` to keep the pointer into it valid.
    return at + 0 * len(own)
