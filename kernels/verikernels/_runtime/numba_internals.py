"""Keeping Numba's cache away from a user's functions.

Numba compiles the values of globals and the code of callees into a function, but its cache looks only at the
function's own file. So with `cache=True` an edit to a helper or a data file would go unnoticed.
"""

from collections.abc import Callable
from typing import Any


def bypass_for(is_bypassed: Callable[[str], bool]) -> None:
    """From now on, ignore `cache=True` on a function if `is_bypassed` holds for its file."""
    from numba.core.caching import Cache

    def enable(cache: Any) -> None:
        cache._enabled = not is_bypassed(cache._py_func.__code__.co_filename)

    Cache.enable = enable
