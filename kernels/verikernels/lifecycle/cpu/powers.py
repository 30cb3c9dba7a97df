"""Logarithms and powers without branches or calls, so that LLVM turns loops over them into SIMD code.

They are several times faster than the C library's, and good to about (1 + |log of the result|) roundings.
"""

import math

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import INLINED, LINKED, jit

# log 2 in two parts. The first has trailing zeros, so its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_BITS_OF_ROOT_HALF, _BITS_OF_ONE = 0x3FE6A09E667F3BCD, 0x3FF0000000000000
# Adding this rounds to a whole number, which is then in the lowest bits.
_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2.0**52, 0x4338000000000000
_ATANH = tuple(2 / k for k in range(3, 21, 2))
_EXP = tuple(1 / math.factorial(k) for k in range(2, 14))
_LARGEST_LOG = 708.0


@jit(**INLINED, _nrt=False)
def log(x: float) -> float:
    """For a positive, normal x = 2^e m, with m near 1: log m = 2 atanh((m - 1) / (m + 1))."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)) >> np.uint64(52))
    m = np.int64(bits - (biased << 52) + _BITS_OF_ONE).view(np.float64)
    e = np.int64(biased + _BITS_OF_ROUNDER).view(np.float64) - (_ROUNDER + 1023)
    s = (m - 1) / (m + 1)
    z, a = s * s, _ATANH
    z2 = z * z
    low, high = (a[0] + a[1] * z) + z2 * (a[2] + a[3] * z), (a[4] + a[5] * z) + z2 * (a[6] + a[7] * z)
    z4 = z2 * z2
    return e * _LOG_2_HIGH + (2 * s + (s * z * (low + z4 * (high + z4 * a[8])) + e * _LOG_2_LOW))


@jit(**INLINED, _nrt=False)
def exp(x: float) -> float:
    """exp(k log 2 + r) = 2^k exp(r), by Taylor's series. Results near the ends of the range are 0 or inf."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    r, a = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW, _EXP
    r2 = r * r
    low, middle = (a[0] + a[1] * r) + r2 * (a[2] + a[3] * r), (a[4] + a[5] * r) + r2 * (a[6] + a[7] * r)
    high, r4 = (a[8] + a[9] * r) + r2 * (a[10] + a[11] * r), r2 * r2
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    result: float = (1 + (r + r2 * (low + r4 * (middle + r4 * high)))) * scale
    result = np.inf if x > _LARGEST_LOG else result
    return 0.0 if x < -_LARGEST_LOG else result


@jit(**LINKED, _nrt=False)
def raise_to(x: Array, exponent: float, out: Array) -> None:
    """Fill `out`, which is another array, with x^exponent. Entries whose x is not positive are arbitrary."""
    if exponent == -1:
        for i in range(len(x)):
            out[i] = 1 / x[i]
    elif exponent == -2:
        for i in range(len(x)):
            out[i] = 1 / (x[i] * x[i])
    elif exponent == -0.5:
        for i in range(len(x)):
            out[i] = 1 / math.sqrt(x[i])
    else:
        # Two short loops overlap their iterations better than one long one.
        for i in range(len(x)):
            out[i] = exponent * log(x[i])
        for i in range(len(x)):
            out[i] = exp(out[i])


@jit(**LINKED, _nrt=False)
def utilities(c: Array, marginal: Array, sigma: float, out: Array) -> None:
    """Fill `out` with u(c), given u'(c)."""
    if sigma == 1:
        for i in range(len(c)):
            out[i] = log(c[i])
    else:
        factor = 1 / (1 - sigma)
        for i in range(len(c)):
            out[i] = c[i] * marginal[i] * factor


@jit(**LINKED, _nrt=False)
def utility(c: float, sigma: float) -> float:
    return math.log(c) if sigma == 1 else c ** (1 - sigma) / (1 - sigma)
