"""The inverse normal CDF on the CPU, operation for operation as in normal.cuh."""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INNER, jit

_ATANH = tuple(2 / odd for odd in range(19, 0, -2))
# Numerators and denominators of Wichura's AS 241.
# fmt: off
_CENTRE = (
    (2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987,
     13731.69376550946, 1971.5909503065513, 133.14166789178438, 3.3871328727963665),
    (5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597,
     5394.196021424751, 687.1870074920579, 42.31333070160091, 1.0),
)
_NEAR_TAIL = (
    (0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684,
     3.6478483247632045, 5.769497221460691, 4.630337846156546, 1.4234371107496835),
    (1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008,
     0.6897673349851, 1.6763848301838038, 2.053191626637759, 1.0),
)
_FAR_TAIL = (
    (2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
     0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103),
    (2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
     0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0),
)
# fmt: on


@intrinsic
def _fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return numba.float64(*[numba.float64] * 3), lambda _, builder, __, values: builder.fma(*values)


@jit(**INNER)
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = _fma(total, x, coefficient)
    return total


@jit(**INNER)
def _minus_log(p: float) -> float:
    bits = np.float64(p).view(np.int64)
    e = (bits - 0x3FE6A09E667F3BCD) >> 52
    f = float(np.int64(bits - e * 2**52).view(np.float64))
    s = (f - 1) / (f + 1)
    return _fma(float(-e), 0.6931471805599453, -s * _horner(s * s, _ATANH))


@jit(**INNER)
def normal_of(output: float, unit: float) -> float:
    q = _fma(output + 0.5, unit, -0.5)
    if abs(q) <= 0.425:
        r = _fma(-q, q, 0.180625)
        return q * _horner(r, _CENTRE[0]) / _horner(r, _CENTRE[1])
    r = math.sqrt(_minus_log(0.5 - abs(q)))
    r, tail = (r - 1.6, _NEAR_TAIL) if r <= 5 else (r - 5, _FAR_TAIL)
    return math.copysign(_horner(r, tail[0]) / _horner(r, tail[1]), q)


@jit()
def normals_of(outputs: Array, unit: float) -> Array:
    normals = np.empty(outputs.size)
    for at, output in enumerate(outputs.ravel()):
        normals[at] = normal_of(output, unit)
    return normals.reshape(outputs.shape)
