"""The names that generated code uses, for Numba. primitives.cuh has the same for C++."""

import math
import operator

import numpy as np
from numba import float64, int32, int64

from verikernels._runtime import splitmix
from verikernels._runtime.jitting import INNER, jit
from verikernels._runtime.word_intrinsics import as_float, as_word, pick

__all__ = [
    "as_float",
    "as_word",
    "ceil",
    "copysign",
    "draw",
    "exponent_of",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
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

_jit = jit(**INNER)
_draw = jit()(splitmix.draw)

magnitude, floor_divide, modulo, square_root = abs, operator.floordiv, operator.mod, math.sqrt
floor, ceil, trunc, rint, copysign, fmod = np.floor, np.ceil, np.trunc, np.rint, np.copysign, np.fmod

# The C library is called only for the floats that are not normal, since a call is slow.
_EXPONENT_BITS, _BIAS = 2047, 1023


@_jit
def mantissa_of(x: float) -> float:
    if 0 < (as_word(x) >> 52) & _EXPONENT_BITS < _EXPONENT_BITS:
        return as_float(as_word(x) & ~(_EXPONENT_BITS << 52) | (_BIAS - 1) << 52)
    return math.frexp(x)[0]


@_jit
def exponent_of(x: float) -> int:
    field = (as_word(x) >> 52) & _EXPONENT_BITS
    return field - (_BIAS - 1) if 0 < field < _EXPONENT_BITS else int64(math.frexp(x)[1])


@_jit
def scaled(x: float, exponent: int) -> float:
    if -_BIAS < exponent <= _BIAS:
        return x * as_float((exponent + _BIAS) << 52)
    return math.ldexp(x, int32(max(min(exponent, 4096), -4096)))


@_jit
def draw(key: int, index: int) -> int:
    return int64(_draw(np.uint64(key), np.uint64(index)))


@_jit
def stepped(stream: int) -> int:
    """Advance a stream by one draw: draw 0 of the result is draw 1 of `stream`."""
    return int64(np.uint64(stream) + np.uint64(splitmix.STEP))
