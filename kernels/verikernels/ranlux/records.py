"""The records that the public functions return."""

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
    """The arguments of `solve`, including defaults."""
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
    """The excess kurtosis, which is 0 for a normal distribution."""
    p_uniformity: float
    p_serial: float
    """The p-value for correlation between successive numbers of a stream."""
    p_streams: float
    """The p-value for correlation between neighbouring streams."""
    status: Status
    """Always `OK`."""
    verdict: Verdict
    """As in `Certificate`."""
    message: str
    backend: Backend
