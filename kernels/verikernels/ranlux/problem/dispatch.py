"""Draws a batch of points in chunks on its back end, and keeps what the checks and the caller need."""

from functools import lru_cache

import numpy as np

from verikernels._runtime.backends import Array, Backend, back_end, backend_of, namespace, to_backend, to_host
from verikernels.ranlux.problem.engines import Kind
from verikernels.ranlux.problem.jumps import start
from verikernels.ranlux.problem.request import Request
from verikernels.ranlux.verify.checks import sampled_places
from verikernels.ranlux.verify.statistics import summarise

_STREAMS_AT_ONCE = 2**17
"""Consecutive chunks of whole points have up to this many streams started together."""


def draw(request: Request, backend: Backend, kept: Array | None) -> dict[str, Array]:
    """Draw a request, and return its statistics and `sampled` on the host.

    If `kept` is given, on either back end, it receives all the numbers as (point, stream, draw).
    """
    xp, engine, kind = namespace(backend), request.engine, Kind[request.distribution.upper()]
    block, spent = divmod(request.skip, engine.block)
    rows, cols = np.transpose(sampled_places(request.streams, request.count))
    taken: list[tuple[slice, Array, Array]] = []

    @lru_cache(maxsize=1)
    def started(points: range, streams: range) -> Array:
        seeds, replicates = (
            column[points.start : points.stop] for column in (request.seeds, request.replicates)
        )
        return start(engine, seeds, replicates, streams, request.consecutive, block, backend)

    def states(points: range, streams: range) -> Array:
        together = max(_STREAMS_AT_ONCE // (len(points) * request.streams), 1) * len(points)
        first, lanes = points.start % together, len(streams) * engine.copies
        if len(streams) < request.streams or first + len(points) > together:
            return started(points, streams)
        group = started(range(points.start - first, points.start - first + together), streams)
        return xp.ascontiguousarray(group[:, first * lanes : (first + len(points)) * lanes])

    @lru_cache(maxsize=1)
    def places_in(streams: range, draws: range) -> tuple[Array, Array]:
        """Return which sampled places lie in a chunk, and their offsets within a point's numbers."""
        inside = (rows >= streams.start) & (rows < streams.stop) & (cols >= draws.start) & (cols < draws.stop)
        offsets = (rows[inside] - streams.start) * len(draws) + cols[inside] - draws.start
        return inside, xp.asarray(offsets) if len(offsets) else None

    def drawn(points: range, streams: range, draws: range) -> Array:
        numbers = xp.empty((len(points), len(streams), len(draws)))
        flat = numbers.reshape(-1, len(draws))
        back_end("verikernels.ranlux", f"{backend}.solve").fill(
            engine, states(points, streams), spent + draws.start, kind, flat, None
        )
        place = tuple(slice(axis.start, axis.stop) for axis in (points, streams, draws))
        inside, offsets = places_in(streams, draws)
        if offsets is not None:
            taken.append((place[0], inside, numbers.reshape(len(points), -1).take(offsets, axis=1)))
        if kept is not None:
            kept[place] = to_backend(numbers, backend_of(kept))
        return numbers

    found, sampled = summarise(request, drawn, backend), np.full((len(request.seeds), len(rows)), np.nan)
    # The samples are fetched last, so that the host need not wait for each chunk.
    for own, inside, samples in taken:
        sampled[own, inside] = to_host(samples)
    return {**found, "sampled": sampled}
