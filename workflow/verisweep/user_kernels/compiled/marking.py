"""The decorator `verisweep.compiled`. It only marks a function, which is compiled once a study names it."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, TypeVar, overload

from verikernels.errors import InputError, shown

Function = TypeVar("Function", bound=Callable[..., Any])

_ATTRIBUTE = "verisweep_max_iterations"
_MOST_ITERATIONS = 10**8


@overload
def compiled(function: Function, /) -> Function: ...
@overload
def compiled(*, max_iterations: float = ...) -> Callable[[Function], Function]: ...
def compiled(function: Any = None, /, *, max_iterations: float = _MOST_ITERATIONS) -> Any:
    """Have studies compile a function of one point: for a CUDA thread a point, or for all cores.

    Parameters
    ----------
    function
        Numerical code, as docs/compiled.md describes it.
    max_iterations
        A point whose `while` loops together run more often than this counts as endless, and is an `error`.

    Returns
    -------
    The function itself, which can still be called as plain Python.

    >>> @compiled
    ... def halved(x: float = 1.0):
    ...     return x / 2
    >>> halved(3.0)
    1.5
    """
    if not isinstance(max_iterations, int | float) or not 1 <= max_iterations <= 2**53:
        raise InputError(f"max_iterations = {shown(max_iterations)}: must be a number from 1 to 2**53")
    if function is None:
        return partial(compiled, max_iterations=max_iterations)
    if not isinstance(function, FunctionType):
        raise InputError(f"{shown(function)} is no plain function; put @verisweep.compiled right above a def")
    setattr(function, _ATTRIBUTE, int(max_iterations))
    return function


def max_iterations_of(function: Callable[..., Any]) -> int:
    """Returns 0 for a function that is not marked."""
    return getattr(function.func if isinstance(function, partial) else function, _ATTRIBUTE, 0)
