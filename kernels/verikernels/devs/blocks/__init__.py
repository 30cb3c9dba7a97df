"""Building blocks for queueing models. They are ordinary atomic models, which pass `Job`s to one another."""

from verikernels.devs.blocks.block import Block, Job
from verikernels.devs.blocks.distributions import (
    Empirical,
    Exponential,
    Gamma,
    Lognormal,
    Triangular,
    Uniform,
    Weibull,
)
from verikernels.devs.blocks.flow import Delay, Router, Sink
from verikernels.devs.blocks.sources import Replay, Source
from verikernels.devs.blocks.station import Station

COMPILES_AS_USERS_CODE = True
"""The compiler checks these files, and names their lines in errors, as it does a user's."""

__all__ = [
    "Block",
    "Delay",
    "Empirical",
    "Exponential",
    "Gamma",
    "Job",
    "Lognormal",
    "Replay",
    "Router",
    "Sink",
    "Source",
    "Station",
    "Triangular",
    "Uniform",
    "Weibull",
]
