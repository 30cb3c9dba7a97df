"""The checksum, moments and p-values of (point, stream, draw) numbers, taken a chunk at a time.

A back end's `tally` sums powers of the centred numbers, and products of neighbours after the numbers have
been mapped to [-1/2, 1/2). Streams from consecutive seeds are correlated in their first block alone, and
with a sign that differs from draw to draw, so each of the first draws has a sum of its own.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from verikernels._runtime.backends import Array, Backend, back_end, namespace, to_host
from verikernels.ranlux.problem.request import Request

NAMES = ("checksum", "mean", "variance", "skewness", "kurtosis", "p_uniformity", "p_serial", "p_streams")
CHUNK = {"cpu": 2**21, "cuda": 2**26}
"""How many numbers are held in memory at once, by back end."""
_MOST_PARTS = {"cpu": 128, "cuda": 2048}
BINS, EARLY, POOLED = 256, 24, 6
_FEWEST_PAIRS, _FEWEST_STREAMS, _FEWEST_PER_BIN = 100, 8, 10
# More than the one neighbour needed, so that rows stay aligned.
_HALO_DRAWS = 32
# Fewer partial sums than this are added sooner by the host than by a GPU's many small launches.
_FEW_SUMS = 2**19

Source = Callable[[range, range, range], Array]
"""A function that returns the contiguous float64 numbers of given points, streams and draws."""


class Chunk(NamedTuple):
    """The shape and position of a chunk of numbers. `Chunk` in tally.cu describes the fields."""

    n_streams: int
    n_draws: int
    first_stream: int
    first_draw: int
    halo_streams: int
    halo_draws: int
    stream_length: int
    bits: int


def summarise(request: Request, source: Source, backend: Backend) -> dict[str, Array]:
    """Compute the statistics, and return a column on the host for each of `NAMES`."""
    xp, n_points, size = namespace(backend), len(request.seeds), request.streams * request.count
    n_parts = min(-(-size // 4096), _MOST_PARTS[backend])
    sums, counts = xp.zeros((n_points, n_parts, POOLED + EARLY)), xp.zeros((n_points, BINS + 1), np.uint64)
    bits = {"uniform": 0, "raw": request.engine.bits, "normal": -1}[request.distribution]
    tally = back_end(__package__, backend).tally
    rows = min(request.streams, max(CHUNK[backend] // min(request.count, 4096), 1))
    width = max(CHUNK[backend] // rows // 32, 2) * 32
    for points, _ in _stretches(n_points, max(CHUNK[backend] // size, 1), 0):
        own = slice(points.start, points.stop)
        for streams, above in _stretches(request.streams, rows, 1):
            for draws, left in _stretches(request.count, width, _HALO_DRAWS):
                chunk = Chunk(
                    len(streams), len(draws), streams.start, draws.start, above, left, request.count, bits
                )
                tally(source(points, streams, draws), chunk, sums[own], counts[own])
    totals = to_host(_pairwise_sum(to_host(sums) if sums.size < _FEW_SUMS else sums))
    totals, counts = np.ascontiguousarray(totals.T), to_host(counts)
    # 53 bits survive readers that turn integers into floats.
    columns = (
        (counts[:, BINS] >> 11).astype(np.int64),
        *_moments(totals[:4] / size, size, *((0, 1) if bits < 0 else (0.5, 2.0**bits))),
        _p_uniformity(counts[:, :BINS], size),
        _p_pooled(totals[4], request.streams * (request.count - 1)),
        _p_streams(totals[5], totals[POOLED:], request.streams, request.count),
    )
    return dict(zip(NAMES, columns, strict=True))


def _stretches(length: int, step: int, halo: int) -> Iterator[tuple[range, int]]:
    """Yield each range of indices, and how many at its start overlap with the previous range."""
    for start in range(0, length, step):
        yield range(max(start - halo, 0), min(start + step, length)), min(halo, start)


def _pairwise_sum(parts: Array) -> Array:
    """Add up (point, part, sum) over the parts, in the order of NumPy's pairwise sum on either back end."""
    n_points, n, n_sums = parts.shape
    if n > 128 and n % 16 == 0:
        halves = _pairwise_sum(parts.reshape(2 * n_points, n // 2, n_sums))
        return halves[::2] + halves[1::2]
    if n > 128:
        return _pairwise_sum(parts[:, : n // 16 * 8]) + _pairwise_sum(parts[:, n // 16 * 8 :])
    whole, total = n // 8 * 8, 0.0
    if whole:
        lanes = parts[:, :8]
        for at in range(8, whole, 8):
            lanes = lanes + parts[:, at : at + 8]
        for _ in range(3):
            lanes = lanes[:, ::2] + lanes[:, 1::2]
        total = lanes[:, 0]
    for at in range(whole, n):
        total = total + parts[:, at]
    return total


def _moments(means: Array, size: int, centre: float, scale: float) -> tuple[Array, ...]:
    """Mean, variance, skewness and excess kurtosis, without a correction for bias."""
    m1, m2, m3, m4 = means
    square = m1 * m1
    variance = m2 - square
    with np.errstate(invalid="ignore", divide="ignore"):
        skewness = (m3 - 3 * m1 * m2 + 2 * square * m1) / (variance * np.sqrt(variance))
        kurtosis = (m4 - 4 * m1 * m3 + 6 * square * m2 - 3 * square * square) / (variance * variance) - 3
    moments = ((m1 + centre) * scale, variance * scale**2, skewness, kurtosis)
    return tuple(np.where(size >= order, moment, np.nan) for order, moment in enumerate(moments, 1))


def _p_uniformity(histogram: Array, size: int) -> Array:
    """Pearson's chi-square over as many equal bins, from 8 to 256, as the numbers fill."""
    from scipy import special

    bins = min(2 ** max(size // _FEWEST_PER_BIN, 1).bit_length() // 2, BINS)
    if bins < 8:
        return np.full(len(histogram), np.nan)
    if bins < BINS:
        histogram = histogram.reshape(len(histogram), bins, -1).sum(axis=2)
    excess = histogram.view(np.int64) - size / bins
    return special.chdtrc(bins - 1, np.square(excess, out=excess).sum(axis=1) * bins / size)


def _p_pooled(products: Array, pairs: int) -> Array:
    """Return a two-sided p-value for a sum of products.

    One independent product has a standard deviation of 1/12.
    """
    from scipy import special

    if pairs < _FEWEST_PAIRS:
        return np.full(len(products), np.nan)
    return special.erfc(12 * abs(products) / np.sqrt(2.0 * pairs))


def _p_streams(later: Array, early: Array, streams: int, count: int) -> Array:
    """Test for correlation between streams.

    The result is the smaller p-value of a chi-square test on the first draws and a pooled test on the rest,
    corrected for taking the smaller.
    """
    from scipy import special

    pairs, draws = streams - 1, min(count, EARLY)
    if streams < _FEWEST_STREAMS or pairs * draws < _FEWEST_PAIRS:
        return _p_pooled(later + sum(early), pairs * count)
    # Each term's variance exceeds a true chi-square's by this factor, for which Satterthwaite's rule allows.
    spread = 1 + (5.04 * pairs - 4.8) / (2 * pairs**2)
    p_early = special.chdtrc(draws / spread, 144 * sum(early * early) / (pairs * spread))
    if pairs * (count - draws) < _FEWEST_PAIRS:
        return p_early
    smaller = np.minimum(p_early, _p_pooled(later, pairs * (count - draws)))
    return smaller * (2 - smaller)
