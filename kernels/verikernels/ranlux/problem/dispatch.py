"""Draws a batch of points in chunks on its back end, and keeps what the checks and the caller need."""

from functools import lru_cache

import numpy as np

from verikernels._runtime.backends import Array, Backend, back_end, backend_of, namespace, to_backend, to_host
from verikernels.ranlux.problem.engines import Kind
from verikernels.ranlux.problem.jumps import start
from verikernels.ranlux.problem.request import Request
from verikernels.ranlux.verify.checks import sampled_places
from verikernels.ranlux.verify.statistics import summarise


def draw(request: Request, backend: Backend, kept: Array | None) -> dict[str, Array]:
    """Draw a request, and return its statistics and `sampled` on the host.

    If `kept` is given, on either back end, it receives all the numbers as (point, stream, draw).
    """
    xp, engine, kind = namespace(backend), request.engine, Kind[request.distribution.upper()]
    block, spent = divmod(request.skip, engine.block)
    rows, cols = np.transpose(sampled_places(request.streams, request.count))
    sampled = np.full((len(request.seeds), len(rows)), np.nan)

    @lru_cache(maxsize=1)
    def states(points: range, streams: range) -> Array:
        seeds, replicates = (
            column[points.start : points.stop] for column in (request.seeds, request.replicates)
        )
        return start(engine, seeds, replicates, streams, request.consecutive, block, backend)

    def drawn(points: range, streams: range, draws: range) -> Array:
        numbers = xp.empty((len(points), len(streams), len(draws)))
        flat = numbers.reshape(-1, len(draws))
        back_end("verikernels.ranlux", f"{backend}.solve").fill(
            engine, states(points, streams), spent + draws.start, kind, flat, None
        )
        place = tuple(slice(axis.start, axis.stop) for axis in (points, streams, draws))
        inside = (rows >= streams.start) & (rows < streams.stop) & (cols >= draws.start) & (cols < draws.stop)
        if inside.any():
            offsets = (rows[inside] - streams.start) * len(draws) + cols[inside] - draws.start
            sampled[place[0], inside] = to_host(
                numbers.reshape(len(points), -1).take(xp.asarray(offsets), axis=1)
            )
        if kept is not None:
            kept[place] = to_backend(numbers, backend_of(kept))
        return numbers

    return {**summarise(request, drawn, backend), "sampled": sampled}
