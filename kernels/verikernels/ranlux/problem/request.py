"""A batch of points that differ only in seed and replicate."""

from dataclasses import dataclass

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.parameters import Points
from verikernels.ranlux.problem.engines import ENGINES, Engine

SHARED = ("engine", "skip", "count", "streams", "distribution", "stream_seeding")


@dataclass(frozen=True)
class Request:
    engine: Engine
    seeds: Array
    """uint64 (point,), on the host."""
    replicates: Array
    skip: int
    count: int
    streams: int
    distribution: str
    consecutive: bool


def request_of(points: Points) -> Request:
    """Make a request from resolved points that agree in the `SHARED` parameters."""
    engine, skip, count, streams, distribution, seeding = (points[name][0] for name in SHARED)
    seeds, replicates = (np.array([*map(int, points[name])], np.uint64) for name in ("seed", "replicate"))
    sizes = int(skip), int(count), int(streams)
    return Request(ENGINES[engine], seeds, replicates, *sizes, distribution, seeding == "consecutive")
