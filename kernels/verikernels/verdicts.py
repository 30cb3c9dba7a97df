"""How a point ended, and what was shown about its answer. Arrays hold these codes as int8."""

from enum import IntEnum
from typing import Any


class _Code(IntEnum):
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Lets a CuPy array be compared with a code. CuPy knows only plain integers."""
        return getattr(ufunc, method)(*(int(x) if isinstance(x, _Code) else x for x in inputs), **options)


class Status(_Code):
    """How the solver ended. The numbers are stored in shards and used in CUDA, so they never change."""

    OK = 0
    INFEASIBLE = 1
    LIMIT = 2
    ERROR = 3


class Verdict(_Code):
    """What the verifier showed, strongest first. These numbers are also stored, and never change."""

    PROVED = 0
    REPRODUCED = 1
    CHECKED = 2
    UNCHECKED = 3
    FAILED = 4
