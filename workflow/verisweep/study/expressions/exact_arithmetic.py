"""The operations of expressions on one row, exact on the decimals that were typed.

A whole number is a Python `int`. Any other is a `Real`, which carries both the result of floating-point
arithmetic and the exact result. The exact one decides comparisons and rounding. The floating-point one is the
value that a derived parameter gets, unless cancellation has left it with few right digits.
"""

import math
import operator
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, wraps
from typing import Any, NamedTuple

import numpy as np
from simpleeval import InvalidExpression

LARGEST_ERROR = 1e-6
"""A floating-point result with a larger relative error is replaced by the float nearest to the exact one."""
_MOST_BITS = 2**14
_HIGHEST_ROOT = 64


class Real(NamedTuple):
    value: float
    exact: Fraction | None = None
    """None where the number is irrational, not finite, or too long to hold. `value` then stands for it."""


class _TooLarge:
    """A whole number too long to compute. Whatever depends on it is too large as well."""


TOO_LARGE = _TooLarge()
Number = int | Real


@lru_cache(maxsize=2**12, typed=True)
def typed(value: Any) -> Any:
    """A float stands for the shortest decimal that gives it."""
    if not isinstance(value, float):
        return value
    return Real(value + 0.0, Fraction(Decimal(repr(value))) if math.isfinite(value) else None)


def float_of(number: Number | Fraction) -> float:
    if isinstance(number, Real):
        return number.value
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def float_power(base: Any, exponent: Any) -> Any:
    """`np.power` picks its routine by the processor and by the arrays' strides; `np.float_power` does not."""
    cases = [exponent == 2, exponent == 0.5, exponent == -1]
    return np.select(
        cases, [base * base, np.sqrt(base), np.divide(1.0, base)], np.float_power(base, exponent)
    )


def or_nan(function: Callable[[float], float], x: float) -> float:
    try:
        return function(x)
    except (ValueError, OverflowError):
        return math.nan


def _exact(number: Number) -> Any:
    return number.exact if isinstance(number, Real) else number


def _best(number: Any) -> Any:
    if not isinstance(number, Real):
        return number
    return number.value if number.exact is None else number.exact


def _real(value: float, exact: Fraction | int | None) -> Real:
    if exact is None or _bits(exact) > _MOST_BITS:
        return Real(float(value))
    nearest = float_of(exact)
    is_close = math.isfinite(nearest) and abs(value - nearest) <= LARGEST_ERROR * abs(nearest)
    return Real(
        float(value) if is_close else nearest, exact if isinstance(exact, Fraction) else Fraction(exact)
    )


def _bits(number: Fraction | int) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _operation(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def apply(*operands: Any) -> Any:
        if TOO_LARGE in operands:
            return TOO_LARGE
        result = function(*operands)
        return TOO_LARGE if isinstance(result, int) and result.bit_length() > _MOST_BITS else result

    return apply


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(a: Number, b: Number) -> Number:
        if isinstance(a, int) and isinstance(b, int):
            return operation(a, b)
        x, y = _exact(a), _exact(b)
        return _real(operation(float_of(a), float_of(b)), None if x is None or y is None else operation(x, y))

    return _operation(apply)


add, subtract, multiply = map(_arithmetic, (operator.add, operator.sub, operator.mul))


@_operation
def negate(a: Number) -> Number:
    return Real(-a.value, None if a.exact is None else -a.exact) if isinstance(a, Real) else -a


@_operation
def absolute(a: Number) -> Number:
    return negate(a) if _best(a) < 0 else a


@_operation
def divide(a: Number, b: Number) -> Number:
    x, y = _exact(a), _exact(b)
    return _real(np.float64(float_of(a)) / float_of(b), Fraction(x, y) if x is not None and y else None)


def _divide_with_remainder(a: Number, b: Number) -> tuple[Number, Number]:
    if isinstance(a, int) and isinstance(b, int) and b:
        return divmod(a, b)
    quotient, rest = map(float, np.divmod(float_of(a), float_of(b)))
    x, y = _exact(a), _exact(b)
    if x is None or not y:
        return Real(quotient), Real(rest)
    whole, exact_rest = divmod(x, y)
    return _real(float_of(whole), whole), _real(rest, exact_rest)


floor_divide = _operation(lambda a, b: _divide_with_remainder(a, b)[0])
remainder = _operation(lambda a, b: _divide_with_remainder(a, b)[1])


@_operation
def power(a: Number, b: Number) -> Any:
    if isinstance(a, int) and isinstance(b, int) and b >= 0:
        return TOO_LARGE if (a.bit_length() - 1) * b > _MOST_BITS else a**b
    x, y = _exact(a), _exact(b)
    exact = None if x is None or y is None else _rational_power(Fraction(x), Fraction(y))
    return _real(float(float_power(np.float64(float_of(a)), np.float64(float_of(b)))), exact)


def _rational_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    if (not base and exponent < 0) or _bits(base) * abs(exponent.numerator) > _MOST_BITS:
        return None
    if exponent.denominator > 1:
        if base < 0 or exponent.denominator > _HIGHEST_ROOT:
            return None
        root = Fraction(*(_whole_root(part, exponent.denominator) for part in base.as_integer_ratio()))
        if root**exponent.denominator != base:
            return None
        base = root
    return base**exponent.numerator


def _whole_root(number: int, degree: int) -> int:
    """Rounded down, by Newton's method from above."""
    root = 1 << -(-number.bit_length() // degree)
    while root and (lower := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = lower
    return root


@_operation
def compare(test: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
    if any(isinstance(side, Real) and side.exact is None for side in (a, b)):
        a, b = (float_of(side) if isinstance(side, Number) else side for side in (a, b))
    return bool(test(_best(a), _best(b)))


@_operation
def truth(a: Any) -> bool:
    return bool(_best(a))


def choose(test: Any, chosen: Any, other: Any) -> Any:
    if test is TOO_LARGE:
        return TOO_LARGE
    return chosen if truth(test) else other


def join(decisive: bool, a: Any, b: Any) -> Any:
    """`or` if True is decisive, and `and` if False is."""
    sides = [_best(side) for side in (a, b) if side is not TOO_LARGE]
    if any(side not in (0, 1) for side in sides):
        raise InvalidExpression("'and' and 'or' join comparisons; to choose a value, write x if test else y")
    if decisive in sides:
        return decisive
    return TOO_LARGE if len(sides) < 2 else not decisive


@_operation
def extreme(beats: Callable[[Any, Any], Any], a: Number, b: Number) -> Number:
    """The lesser or the greater. Floating-point values break a tie, and NaN beats all."""
    if compare(operator.eq, a, b):
        return b if beats(float_of(b), float_of(a)) else a
    return b if compare(beats, b, a) or math.isnan(float_of(b)) else a


@_operation
def to_whole(rounding: Callable[[Any], int], a: Number) -> Number:
    return a if _exact(a) is None and not math.isfinite(float_of(a)) else rounding(_best(a))


@_operation
def round_to(a: Number, digits: Number) -> Number:
    """A half goes to the even digit."""
    places = _best(digits)
    if not abs(places) <= 400 or places % 1:
        raise InvalidExpression("round takes a whole number of digits, up to 400")
    if isinstance(a, int):
        return round(a, int(places))
    if a.exact is None and not math.isfinite(a.value):
        return a
    exact = round(Fraction(_best(a)), int(places))
    return Real(float_of(exact), exact)


@_operation
def elementary(name: str, a: Number) -> Number:
    """A function of `math`. Its result is exact where it is a rational root or a whole number."""
    function, x = getattr(math, name), _exact(a)
    value = or_nan(function, float_of(a))
    if x is None:
        return Real(value)
    if name == "sqrt":
        return _real(value, _rational_power(Fraction(x), Fraction(1, 2)))
    nearest = or_nan(function, float_of(x))
    return _real(value, int(nearest) if nearest.is_integer() and abs(nearest) < 2**31 else None)
