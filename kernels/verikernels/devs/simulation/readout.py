"""Reads observables, states and the trace from the runs' memory, in the same way for every engine."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import from_words, leaves
from verikernels._runtime.backends import Array, namespace, to_host
from verikernels.devs.problem.atomic import Output, members
from verikernels.devs.problem.layout import (
    At,
    Event,
    Header,
    Kind,
    Of,
    of_class,
    parameter_words,
    shown_words,
)
from verikernels.devs.problem.network import Observable, Piece
from verikernels.devs.simulation.engine import Engine

_FEW_NUMBERS, _FEW_RUNS = 2**12, 32

Pending = Callable[[], NDArray[Any]]
"""A function that returns one value for each run. It waits for work that is already queued on the device."""


def observe(engine: Engine, observable: Observable, times: Callable[[], Array]) -> Pending:
    """Compute an observable for each run. `times` gives the time that each run has reached."""
    until = times() if observable.time_average else None
    pieces = [_values(engine, piece, until) for piece in observable.pieces]
    values = pieces[0] if len(pieces) == 1 else engine.xp.concatenate(pieces, axis=1)
    if not (count := values.shape[1]):
        return lambda: np.full(len(engine.memory), 0.0 if observable.how == "sum" else np.nan)
    if observable.how in ("min", "max"):
        return extreme(values, observable.how)
    is_large = values.size > _FEW_NUMBERS
    while is_large and values.shape[1] > 1:
        values = _folded(values)

    def finish() -> NDArray[np.float64]:
        rest = to_host(values)
        while rest.shape[1] > 1:
            rest = _folded(rest)
        return rest[:, 0] / (count if observable.how == "mean" else 1)

    return finish


def _folded(values: Array) -> Array:
    """Shorten each row by summing up to 64 evenly spaced entries. The order is fixed, and so is every bit."""
    (count, length), terms = values.shape, min(values.shape[1], 64)
    width = -(-length // terms)
    if not isinstance(values, np.ndarray):
        return _fold_kernel()(values, length, width, namespace("cuda").empty((count, width)))
    padded = np.zeros((count, terms, width))
    padded.reshape(count, -1)[:, :length] = values
    return np.cumsum(padded, axis=1, out=padded)[:, -1] + 0.0


@cache
def _fold_kernel() -> Any:
    body = (
        "sum = 0; for (long long k = i % width; k < length; k += width) sum += values[i / width * length + k]"
    )
    inputs = "raw float64 values, int64 length, int64 width"
    return namespace("cuda").ElementwiseKernel(inputs, "float64 sum", body, "fold")


def extreme(rows: Array, how: str) -> Pending:
    """Find each row's minimum or maximum. Long rows go singly, since CuPy gives a row only one block."""
    if len(rows) <= _FEW_RUNS and rows.shape[1] > _FEW_NUMBERS:
        each = [getattr(row, how)() for row in rows]
        return lambda: np.array([*map(to_host, each)])
    return partial(to_host, getattr(rows, how)(axis=1))


def _values(engine: Engine, piece: Piece, times: Array | None) -> Array:
    group, xp = engine.network._groups[piece.group], engine.xp
    chosen = piece.components if isinstance(piece.components, slice) else xp.asarray(piece.components)
    if piece.leaf in (parameters := parameter_words(group.cls)):
        first, count = (
            int(engine.layout[of_class(piece.group, f)]) for f in (Of.PARAMETERS, Of.PARAMETER_COUNT)
        )
        words = engine.constants[:, first + [*parameters].index(piece.leaf) * count :][:, :count]
        words = xp.broadcast_to(words[engine.header(Header.VARIANT)], (len(engine.memory), group.count))
        return from_words(words[:, chosen], parameters[piece.leaf]).astype(float)
    words = engine.states(piece.group, piece.leaf)[:, chosen]
    values = from_words(words, shown_words(group.cls)[piece.leaf]).astype(float, copy=False)
    if times is None:
        return values
    last = engine.section(At.LAST_TIMES, group.count, group.first)[:, chosen].view(float)
    area, now = (
        engine.states(piece.group, f"{piece.leaf}#area")[:, chosen].view(float),
        xp.asarray(times)[:, None],
    )
    return xp.where(now > 0, (area + values * (now - last)) / now, values)


def final_states(engine: Engine) -> dict[str, NDArray[Any]]:
    groups = engine.network._groups
    return {
        f"{title}.{leaf}": to_host(from_words(engine.states(at, leaf), kind).copy())
        for at, (title, group) in enumerate(zip(titles(groups), groups, strict=True))
        for leaf, kind in shown_words(group.cls).items()
    }


def shapes(engine: Engine) -> dict[str, NDArray[np.int64]]:
    """Return the shape in which each class's components were added, as a (run, axis) array."""
    groups = engine.network._groups
    return {
        title: np.tile(np.array(group.shape, np.int64), (len(engine.memory), 1))
        for title, group in zip(titles(groups), groups, strict=True)
    }


def titles(groups: list[Any]) -> list[str]:
    """The classes' names, numbered where they repeat."""
    names = [group.cls.__name__ for group in groups]
    return [
        f"{name}{names[:at].count(name) + 1}" if name in names[:at] else name for at, name in enumerate(names)
    ]


def trace(engine: Engine) -> tuple[dict[str, NDArray[Any]], NDArray[np.int64]]:
    """The fields of a `Trace`, and each run's number of events."""
    capacity, width = int(engine.layout[At.TRACE_ROWS]), len(Event) + int(engine.layout[At.N_LEAVES])
    noted = np.minimum(to_host(engine.header(Header.N_EVENTS)), capacity)
    n_rows = int(noted.max())
    rows = to_host(engine.section(At.TRACE, n_rows * width)).reshape(len(noted), n_rows, width)
    steps, is_output = rows[..., Event.STEP], rows[..., Event.KIND] == Kind.OUTPUT
    # Threads fill a step's rows in any order, so a step that did not fit completely is left out.
    is_kept = (np.arange(n_rows) < noted[:, None]) & ((noted < capacity)[:, None] | (steps < steps[:, -1:]))
    # The step of an error is left out too, because the engines stop at different points within it.
    is_kept &= steps <= to_host(engine.header(Header.N_STEPS) - (engine.header(Header.FAULT) != 0))[:, None]
    lengths = is_kept.sum(axis=1)
    order = np.lexsort((rows[..., Event.COMPONENT], ~is_output, steps, ~is_kept))[:, : lengths.max()]
    rows = np.take_along_axis(rows, order[..., None], axis=1)
    is_kept = np.take_along_axis(is_kept, order, axis=1)
    rows[..., Event.STEP] -= 1
    is_output = is_kept & (rows[..., Event.KIND] == Kind.OUTPUT)
    fields = {"message": _messages(engine, rows, is_output)}
    for field in Event:
        holds = is_kept if field < Event.PORT else is_output if field == Event.PORT else is_kept & ~is_output
        words, is_time = rows[..., field], field in (Event.TIME, Event.ELAPSED, Event.NEXT_TIME)
        values, padding = (words.view(float), np.nan) if is_time else (words, -1)
        fields[field.name.lower()] = np.where(holds, values, padding)
    return fields, lengths


def _messages(engine: Engine, rows: NDArray[np.int64], is_output: NDArray[np.bool_]) -> NDArray[np.float64]:
    words = rows[..., len(Event) :]
    messages = np.full((*words.shape[:2], max(words.shape[2], 1)), np.nan)
    for group in engine.network._groups:
        own = rows[..., Event.COMPONENT] - group.first
        for number, port in enumerate(members(group.cls, Output)):
            sent = is_output & (own >= 0) & (own < group.count) & (rows[..., Event.PORT] == number)
            for at, (_, kind) in enumerate(leaves(port.shape)):
                messages[..., at][sent] = from_words(words[..., at][sent], kind)
    return messages
