"""Scalar functions for compiled code, whose versions in Numba take tenths of a second to compile."""

from verikernels._runtime.jitting import LINKED, jit


@jit(**LINKED)
def gcd(a: int, b: int) -> int:
    """Return the greatest common divisor of two integers that are not negative."""
    while a:
        a, b = b % a, a
    return b


@jit(**LINKED)
def square(x: float) -> float:
    return x * x
