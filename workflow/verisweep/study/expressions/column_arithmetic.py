"""The operations of expressions on whole columns, in floating point with a bound on each row's error.

They mirror those of `exact_arithmetic`. A row whose result could differ from the one given there is marked as
doubtful, and the caller computes it there. Whether a row is doubtful depends on that row alone.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from verikernels.parameters import Column
from verisweep.study.expressions.exact_arithmetic import LARGEST_ERROR, float_of, float_power, or_nan

_EPS = float(np.finfo(float).eps)
_TINY = float(np.finfo(float).smallest_normal)
# Below this, float64 holds every whole number.
_EXACT_BELOW = 2.0**53
# For each function, a bound on its slope near x, where its value is y.
_SLOPES: dict[str, Callable[[Column, Column], Any]] = {
    "sqrt": lambda x, y: 1 / y,
    "exp": lambda x, y: 2 * y,
    **dict.fromkeys(("log", "log2", "log10"), lambda x, y: 2 / x),
    **dict.fromkeys(("sin", "cos"), lambda x, y: 1),
    "tan": lambda x, y: 2 * (1 + y * y),
}
ELEMENTARY = [*_SLOPES]


class Bounded(NamedTuple):
    value: Column
    """float64, or objects if `holds` is "objects"."""
    error: Column
    """A bound on the distance from the exact result. 0 for a whole number alone, and inf where doubtful."""
    is_whole: Any
    """The rows at which the result is a Python `int`."""
    holds: Literal["numbers", "flags", "objects"] = "numbers"
    is_typed: bool = False
    """Whether these are values as given, whose floats are in the same order as their decimals."""

    @property
    def is_doubtful(self) -> Column:
        return self.error == np.inf

    def plain(self) -> Column:
        """The values as a parameter takes them. Those of doubtful rows mean nothing."""
        if self.holds != "numbers":
            return self.value != 0 if self.holds == "flags" else self.value
        return self.value.astype(np.int64) if np.all(self.is_whole) else self.value


def typed(given: Any) -> Bounded:
    column = np.atleast_1d(np.array(given, object) if isinstance(given, str) else given)
    is_whole = column.dtype.kind in "iub" or isinstance(column.item(0), int)
    if column.dtype.kind != "f" and not is_whole:
        return Bounded(column.astype(object), np.zeros(1), False, "objects")
    value = np.array([*map(float_of, column)]) if column.dtype == object else column.astype(float) + 0.0
    result = _bounded(value, 0, is_whole, value == np.rint(value))
    return result._replace(holds="flags" if column.dtype == bool else "numbers", is_typed=True)


def _bounded(value: Column, error: Any, is_whole: Any, is_exact: Any, *operands: Bounded) -> Bounded:
    """A result, given the error that it inherits. `is_exact` rows are whole numbers if they are small."""
    size = abs(value)
    is_small = size < _EXACT_BELOW
    error = np.where(is_exact & is_small, 0, error + _EPS * size + _TINY)
    is_sure = (error <= LARGEST_ERROR / 10 * size) & np.isfinite(value) & (is_small | ~np.asarray(is_whole))
    for operand in operands:
        is_sure = is_sure & ~operand.is_doubtful
    return Bounded(value, np.where(is_sure, error, np.inf), is_whole)


def _flags(value: Any, is_doubtful: Any) -> Bounded:
    return Bounded(np.asarray(value, float), np.where(is_doubtful, np.inf, 0), True, "flags", True)


def _are_exact(a: Bounded, b: Bounded) -> Column:
    return (a.error == 0) & (b.error == 0)


def add(a: Bounded, b: Bounded) -> Bounded:
    return _bounded(a.value + b.value, a.error + b.error, a.is_whole & b.is_whole, _are_exact(a, b), a, b)


def subtract(a: Bounded, b: Bounded) -> Bounded:
    return add(a, negate(b))


def negate(a: Bounded) -> Bounded:
    # A whole number has no negative zero.
    return a._replace(value=np.where(a.is_whole, 0.0 - a.value, -a.value), holds="numbers")


def absolute(a: Bounded) -> Bounded:
    return a._replace(value=abs(a.value))


def multiply(a: Bounded, b: Bounded) -> Bounded:
    error = abs(a.value) * b.error + abs(b.value) * a.error + a.error * b.error
    is_exact = _are_exact(a, b) | (a.value == 0) | (b.value == 0)
    return _bounded(a.value * b.value, error, a.is_whole & b.is_whole, is_exact, a, b)


def divide(a: Bounded, b: Bounded) -> Bounded:
    value = a.value / b.value
    error = 2 * (a.error + abs(value) * b.error) / abs(b.value)
    divides = _are_exact(a, b) & (np.rint(value) * b.value == a.value)
    return _bounded(value, error, False, divides | (a.value == 0), a, b)


def floor_divide(a: Bounded, b: Bounded) -> Bounded:
    is_sure = _are_exact(a, b) | ~to_whole(math.floor, divide(a, b)).is_doubtful
    return _bounded(a.value // b.value, np.inf, a.is_whole & b.is_whole, is_sure, a, b)


def remainder(a: Bounded, b: Bounded) -> Bounded:
    quotient = floor_divide(a, b)
    error, is_exact = a.error + abs(quotient.value) * b.error, _are_exact(a, b) | (a.value == 0)
    return _bounded(a.value % b.value, error, quotient.is_whole, is_exact, quotient)


def power(a: Bounded, b: Bounded) -> Bounded:
    value, size = float_power(a.value, b.value), abs(a.value)
    error = 2 * abs(value) * (abs(b.value) * a.error / size + abs(np.log(size)) * b.error + _EPS)
    is_exact = (_are_exact(a, b) | (size == 0)) & (b.value >= 0)
    return _bounded(value, error, a.is_whole & b.is_whole & (b.value >= 0), is_exact, a, b)


def compare(test: Callable[[Any, Any], Any], a: Bounded, b: Bounded) -> Bounded:
    is_doubtful = a.is_doubtful | b.is_doubtful
    if "objects" in (a.holds, b.holds):
        is_doubtful = is_doubtful | (a.holds != b.holds)
    elif not (a.is_typed and b.is_typed):
        is_doubtful = is_doubtful | ((abs(a.value - b.value) <= 2 * (a.error + b.error)) & ~_are_exact(a, b))
    return _flags(test(a.value, b.value), is_doubtful)


def truth(a: Bounded) -> Bounded:
    return _flags(a.value.astype(bool), a.is_doubtful)


def choose(test: Bounded, chosen: Bounded, other: Bounded) -> Bounded:
    holds, kinds = test.value.astype(bool), {chosen.holds, other.holds}
    kind: Any = "objects" if "objects" in kinds else "flags" if kinds == {"flags"} else "numbers"
    if kind == "objects":
        value = np.where(holds, chosen.plain().astype(object), other.plain().astype(object))
    else:
        value = np.where(holds, chosen.value, other.value)
    error = np.where(test.is_doubtful, np.inf, np.where(holds, chosen.error, other.error))
    is_whole = np.where(holds, chosen.is_whole, other.is_whole)
    return Bounded(value, error, is_whole, kind, chosen.is_typed and other.is_typed)


def join(decisive: bool, a: Bounded, b: Bounded) -> Bounded:
    """`or` if True is decisive, and `and` if False is."""
    decides = [(side.value == decisive) & (side.error == 0) for side in (a, b)]
    is_decided = decides[0] | decides[1]
    is_doubtful = ~is_decided & ~_are_exact(a, b)
    for side in (a, b):
        if side.holds != "flags":
            is_doubtful = is_doubtful | ~(((side.value == 0) | (side.value == 1)) & (side.error == 0))
    return _flags(is_decided == decisive, is_doubtful)


def extreme(beats: Callable[[Any, Any], Any], a: Bounded, b: Bounded) -> Bounded:
    return choose(compare(beats, b, a), b, a)


def to_whole(rounding: Callable[[Any], int], a: Bounded) -> Bounded:
    roundings: dict[Any, Any] = {
        math.floor: np.floor,
        math.ceil: np.ceil,
        math.trunc: np.trunc,
        round: np.rint,
    }
    low, high = (roundings[rounding](a.value + sign * 2 * a.error) for sign in (-1, 1))
    return _bounded(low + 0.0, np.inf, True, low == high, a)


def round_to(a: Bounded, digits: Bounded) -> Bounded:
    # float64 holds the powers of ten up to 1e22, so that scaling back gives the nearest float.
    scale = typed(np.float_power(10.0, abs(digits.value)))
    up = divide(to_whole(round, multiply(a, scale)), scale)
    down = multiply(to_whole(round, divide(a, scale)), scale)
    result = choose(compare(operator.ge, digits, typed(0)), up, down)
    error = np.where((digits.error == 0) & (abs(digits.value) <= 22), result.error, np.inf)
    return _bounded(result.value, error, a.is_whole, error == 0, a)


def elementary(name: str, a: Bounded) -> Bounded:
    """Through `math`, since NumPy's last digit, and so a point's identity, would vary with the processor."""
    if name == "sqrt":
        value = np.sqrt(a.value)
    else:
        value = np.fromiter(map(partial(or_nan, getattr(math, name)), a.value.tolist()), float, a.value.size)
    error = np.where(a.error == 0, 0, _SLOPES[name](a.value, value) * a.error) + 2 * _EPS * abs(value)
    return _bounded(value, error, False, (a.error == 0) & (value == 0) & (name != "exp"), a)
