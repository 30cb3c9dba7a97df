"""The names that generated code uses, for Numba. primitives.cuh has the same for C++."""

import math
import operator

import numpy as np
from numba import float64, int32, int64, types

from verikernels._runtime import splitmix
from verikernels._runtime.jitting import INNER, jit
from verikernels._runtime.word_intrinsics import as_float, as_word, pick

__all__ = [
    "SIGNATURE",
    "as_float",
    "as_word",
    "ceil",
    "draw",
    "exponent_of",
    "float64",
    "floor",
    "floor_divide",
    "int64",
    "magnitude",
    "mantissa_of",
    "modulo",
    "pick",
    "rint",
    "scaled",
    "square_root",
    "stepped",
    "trunc",
]

SIGNATURE = int64(types.CPointer(int64), int64, types.CPointer(int64))
"""The signature of a translated plain function: see functions.py."""

_jit = jit(**INNER)
_draw = jit()(splitmix.draw)

magnitude, floor_divide, modulo, square_root = abs, operator.floordiv, operator.mod, math.sqrt
floor, ceil, trunc, rint = np.floor, np.ceil, np.trunc, np.rint


@_jit
def mantissa_of(x: float) -> float:
    return math.frexp(x)[0]


@_jit
def exponent_of(x: float) -> int:
    return int64(math.frexp(x)[1])


@_jit
def scaled(x: float, exponent: int) -> float:
    return math.ldexp(x, int32(max(min(exponent, 4096), -4096)))


@_jit
def draw(key: int, index: int) -> int:
    return int64(_draw(np.uint64(key), np.uint64(index)))


@_jit
def stepped(stream: int) -> int:
    """Advance a stream by one draw: draw 0 of the result is draw 1 of `stream`."""
    return int64(np.uint64(stream) + np.uint64(0x9E3779B97F4A7C15))
