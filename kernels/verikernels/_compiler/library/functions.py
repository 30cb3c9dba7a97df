"""Further functions of NumPy and `math`, as loops and branches. Sums run from the first entry on."""

import math
from typing import Any

import numpy as np

from verikernels._compiler.library import elementary


def minimum(x: Any, y: Any) -> Any:
    return x if x < y or x != x else y


def maximum(x: Any, y: Any) -> Any:
    return x if x > y or x != x else y


def clip(x: Any, low: Any, high: Any) -> Any:
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Any, x: Any, y: Any) -> Any:
    return x if condition else y


def sign(x: Any) -> Any:
    return 1 if x > 0 else -1 if x < 0 else x


def square(x: Any) -> Any:
    return x * x


def degrees(x: float) -> float:
    return x * (180 / math.pi)


def radians(x: float) -> float:
    return x * (math.pi / 180)


def log_to_base(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


def math_isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return a == b or (math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def numpy_isclose(a: float, b: float, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return a == b or (math.isfinite(b) and abs(a - b) <= atol + rtol * abs(b))


def numpy_round(x: float, decimals: int = 0) -> Any:
    assert abs(decimals) <= 22, "a number can be rounded to at most 22 digits"
    scale = elementary.power(10.0, abs(decimals))
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def round_to_digits(number: float, ndigits: int) -> float:
    """Python's `round`, in which the exact product decides a tie."""
    assert ndigits >= 0 and ndigits <= 22, (
        "round takes from 0 to 22 digits; for tens, write 10 * round(x / 10)"
    )
    scale = elementary.power(10.0, ndigits)
    if not abs(number * scale) < 2**52:
        return number
    product, rest = elementary.exact_product(float(number), scale)
    nearest = round(product)
    if abs(product - nearest) == 0.5 and rest != 0:
        nearest = math.floor(product) + (rest > 0)
    return nearest / scale


def whole_power(base: int, exponent: int) -> int:
    assert exponent >= 0, "an int to a negative power is a float; make the base a float, as in 10.0 ** k"
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def factorial(n: int) -> int:
    assert 0 <= n <= 18, "factorial takes 0 to 18, since an int ends at 2**53; use math.gamma(n + 1)"
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def comb(n: int, k: int) -> int:
    assert n >= 0 and k >= 0, "comb needs numbers of 0 or more"
    count = int(k <= n)
    for j in range(1, min(k, n - k) + 1):
        shared = gcd(count, j)
        count = count // shared * ((n - j + 1) // (j // shared))
    return count


def total(a: Any) -> Any:
    found = 0
    for x in np.ravel(a):
        found += x
    return found


def product(a: Any) -> Any:
    found = 1
    for x in np.ravel(a):
        found *= x
    return found


def mean(a: Any) -> Any:
    return total(a) / np.size(a)


def variance(a: Any, *, ddof: int = 0) -> Any:
    centre, squares = mean(a), 0.0
    for x in np.ravel(a):
        squares += (x - centre) * (x - centre)
    return squares / max(np.size(a) - ddof, 0)


def deviation(a: Any, *, ddof: int = 0) -> Any:
    return math.sqrt(variance(a, ddof=ddof))


def norm(x: Any) -> Any:
    squares = 0.0
    for entry in np.ravel(x):
        squares += float(entry) * entry
    return math.sqrt(squares)


def _place_of_extreme(a: Any, is_largest: bool) -> int:
    """The first one's place. As in NumPy, a NaN beats every number."""
    entries, best = np.ravel(a), 0
    assert len(entries), "an empty array has no least or greatest entry"
    for k, x in enumerate(entries):
        held = entries[best]
        if held == held and not (x <= held if is_largest else x >= held):
            best = k
    return best


def argmax(a: Any) -> int:
    return _place_of_extreme(a, True)


def argmin(a: Any) -> int:
    return _place_of_extreme(a, False)


def largest(a: Any) -> Any:
    return np.ravel(a)[argmax(a)]


def smallest(a: Any) -> Any:
    return np.ravel(a)[argmin(a)]


def count_nonzero(a: Any) -> int:
    return sum(x != 0 for x in np.ravel(a))


def any_entry(a: Any) -> bool:
    return any(np.ravel(a))


def all_entries(a: Any) -> bool:
    return all(np.ravel(a))


def cumsum(a: Any) -> Any:
    sums = np.ravel(a) + 0
    for k in range(1, len(sums)):
        sums[k] += sums[k - 1]
    return sums


def diff(a: Any) -> Any:
    entries = np.asarray(a)
    assert entries.ndim == 1, "diff takes an array with one axis"
    return entries[1:] - entries[:-1]


def roll(a: Any, shift: int) -> Any:
    entries = np.asarray(a)
    assert entries.ndim == 1, "roll takes an array with one axis"
    return np.array([entries[(k - shift) % len(entries)] for k in range(len(entries))])


def _inner(a: Any, b: Any) -> Any:
    assert len(a) == len(b), "the arrays of a product differ in length"
    found = 0
    for k in range(len(a)):
        found += a[k] * b[k]
    return found


def dot(a: Any, b: Any) -> Any:
    """For arrays of one or two axes."""
    left, right = np.asarray(a), np.asarray(b)
    if right.ndim - 1:
        if left.ndim - 1:
            return np.array([[_inner(row, column) for column in right.T] for row in left])
        return np.array([_inner(left, column) for column in right.T])
    return np.array([_inner(row, right) for row in left]) if left.ndim - 1 else _inner(left, right)


def count_below(a: Any, v: float, counts_equal: bool) -> int:
    """The place of `v` in a sorted array."""
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        if v < a[middle] or (v == a[middle] and not counts_equal):
            high = middle
        else:
            low = middle + 1
    return low


def searchsorted(v: float, a: Any, side: str = "left") -> int:
    assert side == "left" or side == "right", "the side of searchsorted must be left or right"
    return count_below(a, v, side == "right")


def interp(x: float, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    assert 0 < len(xp) == len(fp), "interp needs two arrays of one length"
    at = count_below(xp, x, True) - 1
    if x != x:
        return math.nan
    if at < 0:
        return float(fp[0] if left is None else left)
    if x == xp[at]:
        return float(fp[at])
    if at == len(xp) - 1:
        return float(fp[at] if right is None else right)
    return (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at]) * (x - xp[at]) + fp[at]


def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True) -> Any:
    step = (stop - start) / max(num - endpoint, 1)
    values = np.array([k * step + start for k in range(num)])
    if endpoint and num > 1:
        values[-1] = stop
    return values


def arange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    first, end = (0, start) if stop is None else (start, stop)
    gap = first + step - first
    return np.array([first + k * gap for k in range(math.ceil((end - first) / step))])


def identity(n: int) -> Any:
    matrix = np.zeros((n, n))
    for k in range(n):
        matrix[k, k] = 1.0
    return matrix
