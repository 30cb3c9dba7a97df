"""How a point ended, and what was shown about its answer. Arrays hold these codes as int8."""

from enum import IntEnum


class Status(IntEnum):
    """How the solver ended. The numbers are stored in shards and used in CUDA, so they never change."""

    OK = 0
    INFEASIBLE = 1
    LIMIT = 2
    ERROR = 3


class Verdict(IntEnum):
    """What the verifier showed, strongest first. The numbers are as fixed as those of `Status`."""

    PROVED = 0
    REPRODUCED = 1
    CHECKED = 2
    UNCHECKED = 3
    FAILED = 4
