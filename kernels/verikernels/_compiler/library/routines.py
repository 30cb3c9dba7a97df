"""Marks the library's functions that are compiled once and then called, where all others are inlined."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

ROUTINES: set[Callable[..., Any]] = set()


def routine(function: Function) -> Function:
    """Its arguments are annotated as int or float, but for a first one called `rng`. It returns one number.

    It is compiled without any check, so it must never raise in the interpreter, and its loops must end.
    """
    ROUTINES.add(function)
    return function


def name_of(function: Callable[..., Any]) -> str:
    """A routine's name in generated code."""
    return f"f_{function.__name__}"
