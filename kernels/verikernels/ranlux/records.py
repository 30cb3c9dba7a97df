"""What the public functions return."""

from dataclasses import dataclass

from verikernels._runtime.backends import Array, Backend
from verikernels.verdicts import Status, Verdict


@dataclass(frozen=True)
class Certificate:
    verdict: Verdict
    """`REPRODUCED` or `FAILED`."""
    message: str
    """The first difference, if there is one."""


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A request, its numbers and their statistics. A statistic that needs more numbers is NaN."""

    parameters: dict[str, int | str]
    """As `solve` takes them, defaults included."""
    numbers: Array | None
    """float64 (stream, draw) on the back end, if they were kept."""
    sampled: dict[tuple[int, int], float]
    """The numbers that were verified, by (stream, draw)."""
    checksum: int
    """53 bits, which depend on every number and its place."""
    mean: float
    variance: float
    skewness: float
    kurtosis: float
    """The excess over a normal's."""
    p_uniformity: float
    p_serial: float
    """For correlation between successive numbers of a stream."""
    p_streams: float
    """For correlation between neighbouring streams."""
    status: Status
    """Always `OK`."""
    verdict: Verdict
    """As in `Certificate`."""
    message: str
    backend: Backend
