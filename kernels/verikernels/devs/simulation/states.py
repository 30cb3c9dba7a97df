"""Reads the components' states from the runs' memory, at the end or at each sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import from_words, leaves
from verikernels._runtime.backends import require_memory, to_host
from verikernels.devs.members.arrays import Array
from verikernels.devs.members.base import members
from verikernels.devs.problem.cells import BOOKKEEPING, Cell
from verikernels.devs.problem.layout import Header, shown_words
from verikernels.devs.simulation.engine import Engine

Ragged = tuple[dict[str, NDArray[Any]], NDArray[np.int64]]
"""Arrays that are (run, entry), and each run's number of entries."""


def padded(runs: NDArray[Any], n_runs: int, columns: dict[str, NDArray[Any]]) -> Ragged:
    """Give each run a row of its own entries. `runs` is each entry's run, in rising order."""
    lengths = np.bincount(runs, minlength=n_runs)
    is_used, found = np.arange(lengths.max()) < lengths[:, None], {}
    for name, column in columns.items():
        found[name] = np.full(is_used.shape, np.nan if column.dtype.kind == "f" else -1)
        found[name][is_used] = column
    return found, lengths


def scalar_states(engine: Engine) -> dict[str, NDArray[Any]]:
    return {
        f"{group.title}.{leaf}": to_host(from_words(engine.states(at, leaf), kind).copy())
        for at, group in enumerate(engine.network._groups)
        for leaf, kind in shown_words(group.cls).items()
    }


def arrays(engine: Engine) -> Iterator[Ragged]:
    """Each array's entries, one component after another."""
    n_runs = len(engine.memory)
    for at, group in enumerate(engine.network._groups):
        for array in members(group.cls, Array):
            kinds, sizes = leaves(array.shape, array.name), np.atleast_2d(array.size_among(group.values))
            sizes = sizes[to_host(engine.header(Header.VARIANT)) % len(sizes)]
            room = int(sizes.max(initial=0))
            words = to_host(engine.entries(at, array.name, room * len(kinds)))
            words = words.reshape(n_runs, room, len(kinds), group.count).transpose(2, 0, 3, 1)
            is_own = np.broadcast_to(np.arange(room) < sizes[..., None], words.shape[1:])
            own = zip(kinds, words, strict=True)
            columns = {f"{group.title}.{leaf}": from_words(one[is_own], kind) for (leaf, kind), one in own}
            yield padded(is_own.nonzero()[0], n_runs, columns)


def shapes(engine: Engine) -> dict[str, NDArray[np.int64]]:
    """Return the shape in which each class's components were added, as a (run, axis) array."""
    return {
        group.title: np.tile(np.array(group.shape, np.int64), (len(engine.memory), 1))
        for group in engine.network._groups
    }


def sampled_words(cls: Any) -> dict[str, type]:
    """The leaves that `StateSeries` keeps."""
    hidden = BOOKKEEPING if issubclass(cls, Cell) else ()
    return {leaf: kind for leaf, kind in shown_words(cls).items() if leaf not in hidden}


class StateSeries:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._samples: dict[tuple[int, str], list[NDArray[np.float64]]] = {
            (at, leaf): []
            for at, group in enumerate(engine.network._groups)
            for leaf in sampled_words(group.cls)
        }
        self._n_allowed = 0.0

    def add(self, is_open: NDArray[np.bool_], n_more: float) -> None:
        """Keep the states as they are now. About `n_more` samples are still to come."""
        groups = self._engine.network._groups
        if self._n_allowed < 1:
            each = 8.0 * len(is_open) * sum(groups[at].count for at, _ in self._samples)
            remedy = "raise sample_interval, or keep it for fewer runs"
            require_memory(3 * each * (n_more + 1), "cpu", "state_series", remedy)
            self._n_allowed = n_more + 1
        self._n_allowed -= 1
        for (at, leaf), samples in self._samples.items():
            values = to_host(from_words(self._engine.states(at, leaf), shown_words(groups[at].cls)[leaf]))
            samples.append(np.where(is_open[:, None], values, np.nan))

    def stacked(self, length: int) -> dict[str, NDArray[np.float64]]:
        """Each leaf as (run, sample, component)."""
        groups, n_runs = self._engine.network._groups, len(self._engine.memory)
        return {
            f"{groups[at].title}.{leaf}": np.stack(samples[:length], 1)
            if length
            else np.empty((n_runs, 0, groups[at].count))
            for (at, leaf), samples in self._samples.items()
        }
