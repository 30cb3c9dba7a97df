"""The base class of the three engines, which holds a batch of runs in the arrays of problem/layout.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import to_words
from verikernels._runtime.backends import Array, Backend, namespace
from verikernels.devs.problem.layout import NEVER, At, Event, Header, Of, of_class, scalar_words
from verikernels.devs.problem.network import Network

Read = TypeVar("Read")
_ZERO = np.zeros(1, np.int64)


class Bounds(NamedTuple):
    """The limits of a run, other than its end time. `Runs` in cuda/steps.cuh has them in this order."""

    most_steps: int
    most_at_once: int
    most_ns: int


class Engine(ABC):
    """A batch of runs. `variants` picks one of the network's variants for each run."""

    backend: ClassVar[Backend] = "cpu"

    def __init__(self, network: Network, variants: Array, keys: Array, bounds: Bounds, events: int) -> None:
        self.network, self.bounds, self.xp = network, bounds, namespace(self.backend)
        self.layout, words = self.lay_out(self.network, events)
        self.constants = self._placed("constants", network._constants)
        self.graph = self._placed("graph", network._graph[None])
        self.memory = m = self.blank(len(keys), words)
        m[:, self.layout[At.NEXT_TIMES] : self.layout[At.LAST_TIMES]] = NEVER
        m[:, : Header.VARIANT + 1] = self.xp.asarray(np.stack([keys.view(np.int64), variants], axis=1))
        for at, group in enumerate(self.network._groups):
            for leaf in scalar_words(group.cls, ()):
                values = group.values.get(leaf, _ZERO)
                if values.size > 1 or any(values.tobytes()):
                    words = self._placed((at, leaf), values)
                    self.states(at, leaf)[...] = (
                        words[self.header(Header.VARIANT)] if len(words) > 1 else words
                    )

    @classmethod
    def lay_out(cls, network: Network, events: int) -> tuple[NDArray[np.int64], int]:
        """Add the scratch and the trace to a layout, and return it with the number of words in a run.

        The trace gets one spare row, which shows whether its last step is incomplete.
        """
        layout, rows = network._layout.copy(), events + bool(events)
        layout[At.TRACE] = layout[At.SCRATCH] + cls.scratch_words(network.n_components)
        layout[At.TRACE_ROWS] = rows
        return layout, int(-(-(layout[At.TRACE] + rows * (len(Event) + layout[At.N_LEAVES])) // 4) * 4)

    @staticmethod
    def scratch_words(n_components: int) -> int:
        return 0

    def blank(self, count: int, words: int) -> Array:
        return self.xp.zeros((count, words), np.int64)

    @abstractmethod
    def advance(self, horizon: int) -> None:
        """Take each run's steps before the time `horizon`, as far as its bounds allow."""

    def advance_and_read(self, horizon: int, read: Callable[[], Read]) -> Read:
        """Advance, and then call `read`. An engine may also call it early, so it must have no effects."""
        self.advance(horizon)
        return read()

    @property
    def faults(self) -> tuple[str, ...]:
        """The messages for the fault numbers after those of `Site`."""
        return self.network._program.faults

    def header(self, word: int) -> Array:
        return self.memory[:, int(word)]

    def section(self, start: int, length: int, skipped: int = 0) -> Array:
        first = int(self.layout[start]) + skipped
        return self.memory[:, first : first + length]

    def states(self, group: int, leaf: str) -> Array:
        """A view of one leaf of a class's state, as (run, component) words."""
        own = self.network._groups[group]
        first = [*scalar_words(own.cls, own.averaged)].index(leaf) * own.count
        return self.section(of_class(group, Of.STATES), own.count, first)

    def _placed(self, name: Any, array: NDArray[Any]) -> Array:
        """Copy one of the network's arrays to the back end. The network keeps the copy for later runs."""
        device = self.xp.cuda.runtime.getDevice() if self.backend == "cuda" else None
        copies = self.network._on_devices.setdefault(device, {})
        if name not in copies:
            copies[name] = self.xp.asarray(array if name == "graph" else to_words(array))
        return copies[name]
