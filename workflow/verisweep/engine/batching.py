"""Cutting consecutive points into the batches that a kernel solves or checks in one call."""

import math
from collections.abc import Iterator

import numpy as np

from verikernels.parameters import Column

# Larger launches are no faster.
LAUNCH_BYTES = {"cpu": 2**28, "cuda": 2**32}
MOST_POINTS = 2**16


class Batcher:
    """The limits may be changed between two batches, as the caller learns what the points really cost."""

    def __init__(self, codes: Column, memory_bytes: Column, seconds: Column | None = None) -> None:
        """Points may share a batch only if they have equal `codes`. The other columns are estimates."""
        self._ends = np.append(np.flatnonzero(np.diff(codes)) + 1, len(codes))
        self._memory_bytes = memory_bytes
        self._work_s = np.cumsum(np.append(0, np.zeros(len(codes)) if seconds is None else seconds))
        self.most_bytes: float = LAUNCH_BYTES["cpu"]
        self.most_points = MOST_POINTS
        self.most_s = math.inf
        self.least_points = 1
        """A batch has this many even if that takes longer than `most_s`, so that every thread has work."""

    def cut(self, rows: slice) -> Iterator[slice]:
        start = rows.start
        while start < rows.stop:
            in_time = np.searchsorted(self._work_s, self._work_s[start] + self.most_s, side="right") - 1
            alike = self._ends[np.searchsorted(self._ends, start, side="right")]
            in_memory = start + 1 + int(self.most_bytes // max(self._memory_bytes[start], 1))
            stop = min(max(in_time, start + self.least_points), alike, in_memory, rows.stop)
            stop = min(stop, start + self.most_points)
            # A batch is padded to its largest point.
            taken = np.maximum.accumulate(self._memory_bytes[start:stop]) * np.arange(1.0, stop - start + 1)
            stop = start + max(1, int(np.searchsorted(taken, self.most_bytes, side="right")))
            yield slice(start, stop)
            start = stop

    def estimated_s(self, batch: slice) -> float:
        return float(self._work_s[batch.stop] - self._work_s[batch.start])

    def largest_bytes(self, batch: slice) -> float:
        return float(self._memory_bytes[batch].max())
