"""What the three engines have in common: a batch of runs in the memory of layout.py."""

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
    """Where a run stops, apart from its time. `Runs` in steps.cuh has them in this order."""

    most_steps: int
    most_at_once: int
    most_ns: int


class Engine(ABC):
    """The networks differ in their values alone. Each run has one of them, and the key of its streams."""

    backend: ClassVar[Backend] = "cpu"

    def __init__(
        self, networks: list[Network], variants: Array, keys: Array, bounds: Bounds, events: int
    ) -> None:
        self.network, self.bounds, self.xp = networks[0], bounds, namespace(self.backend)
        self.layout, words = self.lay_out(self.network, events)
        self.constants = self._placed(networks, "constants", [one._constants for one in networks])
        self.graph = self._placed(networks[:1], "graph", [self.network._graph])
        self.memory = m = self.blank(len(keys), words)
        m[:, self.layout[At.NEXT_TIMES] : self.layout[At.LAST_TIMES]] = NEVER
        m[:, : Header.VARIANT + 1] = self.xp.asarray(np.stack([keys.view(np.int64), variants], axis=1))
        for at, group in enumerate(self.network._groups):
            for leaf in scalar_words(group.cls, ()):
                values = [one._groups[at].values.get(leaf, _ZERO) for one in networks]
                if any(array.size > 1 or any(array.tobytes()) for array in values):
                    words = self._placed(networks, (at, leaf), values)
                    self.states(at, leaf)[...] = (
                        words[self.header(Header.VARIANT)] if len(words) > 1 else words
                    )

    @classmethod
    def lay_out(cls, network: Network, events: int) -> tuple[NDArray[np.int64], int]:
        """The layout with the scratch and the trace, and a run's words. One more event shows a cut step."""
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
        """Takes each run's steps before this time, as far as its bounds allow."""

    def advance_and_read(self, horizon: int, read: Callable[[], Read]) -> Read:
        """`read` changes nothing, so an engine may call it early, and again if that was too early."""
        self.advance(horizon)
        return read()

    @property
    def faults(self) -> tuple[str, ...]:
        """The reasons for the sites past those of `Site`."""
        return self.network._program.faults

    def header(self, word: int) -> Array:
        return self.memory[:, int(word)]

    def section(self, start: int, length: int, skipped: int = 0) -> Array:
        first = int(self.layout[start]) + skipped
        return self.memory[:, first : first + length]

    def states(self, group: int, leaf: str) -> Array:
        """(run, component) words."""
        own = self.network._groups[group]
        first = [*scalar_words(own.cls, own.averaged)].index(leaf) * own.count
        return self.section(of_class(group, Of.STATES), own.count, first)

    def _placed(self, networks: list[Network], name: Any, rows: list[NDArray[Any]]) -> Array:
        """A row for each network, on the back end. A lone network keeps its copy there for the next time."""
        if len(networks) > 1:
            return self.xp.asarray(np.stack([to_words(row) for row in np.broadcast_arrays(*rows)]))
        device = self.xp.cuda.runtime.getDevice() if self.backend == "cuda" else None
        copies = networks[0]._on_devices.setdefault(device, {})
        if name not in copies:
            copies[name] = self.xp.asarray(rows[0] if name == "graph" else to_words(rows[0]))[None]
        return copies[name]
