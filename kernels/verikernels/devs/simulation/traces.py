"""Reads a run's trace from its memory, with the names of what the trace numbers."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import from_words, leaves
from verikernels._runtime.backends import to_host
from verikernels.devs.members.ports import Output
from verikernels.devs.problem.layout import At, Event, Header, Kind
from verikernels.devs.problem.network import Network
from verikernels.devs.simulation.engine import Engine


def events(engine: Engine) -> tuple[dict[str, NDArray[Any]], NDArray[np.int64]]:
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
        ports, is_own = rows[..., Event.PORT], is_output & (own >= 0) & (own < group.count)
        for name, numbers in group.ports(Output).items():
            sent = is_own & (ports >= numbers.start) & (ports < numbers.stop)
            for at, (_, kind) in enumerate(leaves(getattr(group.cls, name).shape)):
                messages[..., at][sent] = from_words(words[..., at][sent], kind)
    return messages


def names(network: Network) -> NDArray[np.uint8]:
    """The `names` of a `Trace`."""
    parts = []
    for group in network._groups:
        ports = [
            {
                "name": name,
                "first": numbers.start,
                "size": None if getattr(group.cls, name).size is None else len(numbers),
                "fields": [leaf[1:] for leaf, _ in leaves(getattr(group.cls, name).shape)],
            }
            for name, numbers in group.ports(Output).items()
        ]
        for place, start in zip(group.places, group.starts, strict=False):
            parts.append({"first": group.first + start, "levels": place.levels, "ports": ports})
    return np.frombuffer(json.dumps(parts).encode(), np.uint8)
