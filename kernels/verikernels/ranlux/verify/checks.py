"""Checks a batch's answer against reference.py, and against its own numbers."""

import random
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from verikernels._runtime.backends import Array, backend_of, namespace, to_host
from verikernels.ranlux.problem.request import Request
from verikernels.ranlux.verify import reference
from verikernels.ranlux.verify.statistics import NAMES, summarise

# AS 241 and SciPy's ndtri each claim about 1e-16; they differ by under 2e-15.
_NORMAL_TOLERANCE = 1e-14


@lru_cache
def sampled_places(streams: int, count: int) -> tuple[tuple[int, int], ...]:
    """Return the (stream, draw) places to verify: the first, the last, and one for each doubling of the size.

    Stored samples depend on this choice, so it must not change.
    """
    size = streams * count
    draw = random.Random(size).random
    places = {0, size - 1, *(int(draw() * size) for _ in range(size.bit_length()))}
    return tuple(divmod(place, count) for place in sorted(places))


def _stream(request: Request, point: int, stream: int) -> tuple[int, int, int]:
    """Return the seed, replicate and stream that the reference needs for one stream of a point."""
    seed, replicate = int(request.seeds[point]), int(request.replicates[point])
    return (seed + stream, replicate, 0) if request.consecutive else (seed, replicate, stream)


def _expected_samples(request: Request, places: tuple[tuple[int, int], ...]) -> Array:
    engine, seeds, replicates = request.engine, request.seeds, request.replicates
    if request.consecutive:
        columns = [
            reference.outputs_at(engine, seeds + stream, replicates, ((0, request.skip + draw),))
            for stream, draw in places
        ]
        raw = np.hstack(columns).astype(float)
    else:
        positions = tuple((stream, request.skip + draw) for stream, draw in places)
        raw = reference.outputs_at(engine, seeds, replicates, positions).astype(float)
    if request.distribution != "uniform":
        return raw if request.distribution == "raw" else reference.normal(engine, raw)
    numbers = raw * 2.0**-engine.bits
    for point, at in np.argwhere(raw < 4096).tolist():
        stream, draw = places[at]
        where = (*_stream(request, point, stream), request.skip + draw)
        numbers[point, at] = reference.uniform(engine, *where, int(raw[point, at]))
    return numbers


def check_samples(request: Request, sampled: Array) -> dict[int, str]:
    """Compare the (point, place) samples with the reference, and return the faults by point."""
    places = sampled_places(request.streams, request.count)
    expected = _expected_samples(request, places)
    tolerance = _NORMAL_TOLERANCE if request.distribution == "normal" else 0.0
    faults: dict[int, str] = {}
    for point, at in np.argwhere(~(abs(sampled - expected) <= tolerance * abs(expected))).tolist():
        found, wanted = float(sampled[point, at]), float(expected[point, at])
        place = "stream {}, draw {}".format(*places[at])
        faults.setdefault(point, f"{place} is {found!r}, and the big-integer computation gives {wanted!r}")
    return faults


def check_numbers(request: Request, numbers: Array, claims: Mapping[str, Array]) -> dict[int, str]:
    """Check the samples, checksum and statistics of (point, stream, draw) numbers, on their own device."""
    backend = backend_of(numbers)
    xp = namespace(backend)
    streams, draws = xp.asarray(np.transpose(sampled_places(request.streams, request.count)))

    def stored(*axes: range) -> Array:
        return xp.ascontiguousarray(numbers[tuple(slice(axis.start, axis.stop) for axis in axes)], np.float64)

    differences = _differences(summarise(request, stored, backend), claims, "the numbers give")
    return differences | check_samples(request, to_host(numbers[:, streams, draws]))


def recompute(request: Request) -> dict[str, Array]:
    """Recompute every number with the reference. Returns each point's statistics, and `has_stray_normal`."""
    from verikernels.ranlux.problem.normal import normals_of

    engine, strays = request.engine, np.zeros(len(request.seeds), bool)

    def made(points: range, streams: range, draws: range) -> Array:
        positions = range(request.skip + draws.start, request.skip + draws.stop)
        origins = [_stream(request, point, stream) for point in points for stream in streams]
        raw = np.array([reference.outputs(engine, *origin, positions) for origin in origins])
        numbers = raw * (2.0**-engine.bits if request.distribution == "uniform" else 1.0)
        if request.distribution == "uniform":
            for row, at in np.argwhere(raw < 4096).tolist():
                numbers[row, at] = reference.uniform(engine, *origins[row], positions[at], int(raw[row, at]))
        elif request.distribution == "normal":
            # The checksum needs identical bits, so use the back ends' formula and compare it with SciPy's.
            numbers = normals_of(numbers, 2.0**-engine.bits)
            if not np.allclose(numbers, reference.normal(engine, raw), rtol=_NORMAL_TOLERANCE, atol=0):
                strays[points.start : points.stop] = True
        return numbers

    return summarise(request, made, "cpu") | {"has_stray_normal": strays}


def compare(recomputed: Mapping[str, Array], claims: Mapping[str, Array]) -> dict[int, str]:
    """Compare claimed statistics with what `recompute` has returned, and return the faults by point."""
    strays = np.flatnonzero(recomputed["has_stray_normal"]).tolist()
    faults = _differences(recomputed, claims, "the big-integer computation gives")
    return faults | dict.fromkeys(strays, "a normal differs from SciPy's inverse CDF")


def _differences(found: Mapping[str, Array], claims: Mapping[str, Array], source: str) -> dict[int, str]:
    """Compare claimed statistics with computed ones, and return the faults by point.

    A tolerance is needed because the back ends sum in different orders, and the higher moments of a few close
    numbers are ill-conditioned.
    """
    faults: dict[int, str] = {}
    for name in NAMES:
        claimed = np.reshape(claims[name], -1)
        tolerance = 0 if name == "checksum" else 1e-12 if name == "mean" else 1e-7
        agrees = np.isclose(claimed, found[name], rtol=tolerance, atol=tolerance, equal_nan=True)
        for point in np.flatnonzero(~agrees).tolist():
            faults.setdefault(point, f"{name} is {claimed[point]}, and {source} {found[name][point]}")
    return faults
