"""Replays a run of launches as one CUDA graph, once it has come twice with the same arrays.

A search calls the solver again and again with other parameters, and CuPy's pool then hands out the same
memory each time. A graph holds only addresses and sizes, so it serves any parameters, and keeps no array.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar

from verikernels._runtime.backends import namespace

Notes = TypeVar("Notes")


class Replay(Generic[Notes]):
    def __init__(self) -> None:
        self._has_run = False
        self._recorded: tuple[Any, Notes] | None = None

    def run(self, queue: Callable[[], Notes]) -> Notes:
        """`queue` may only launch kernels, and the same ones each time. Returns what it has returned."""
        if not self._has_run:
            # This also compiles and loads all that is needed. Recording would slow a single call.
            notes, self._has_run = queue(), True
            return notes
        if not self._recorded:
            with namespace("cuda").cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    notes = queue()
                finally:
                    graph = stream.end_capture()
            self._recorded = graph, notes
        self._recorded[0].launch()
        return self._recorded[1]


@lru_cache(maxsize=32)
def replay_of(key: Hashable) -> Replay[Any]:
    """The key must decide all the launches, with their arguments."""
    return Replay()
