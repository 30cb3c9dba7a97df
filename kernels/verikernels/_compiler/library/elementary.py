"""Logarithms, powers and trigonometry for any argument, with NaN or infinity where C's functions give them.

`log`, `exp` and `power` carry a second float through their sums. They are then within 0.7 units in the last
place, so a result that a float can hold, such as `log10(1000)` or `27 ** (1 / 3)`, comes out exactly.
"""

import math

from verikernels._compiler.library.maths import ATANH, COS, EXP, LN2, LN2_REST, SIN, series
from verikernels._compiler.library.routines import routine

LARGEST_ANGLE = 1e14
# Each is a float, and what that lacks of the true value.
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_LOG2_E, _LOG10_E = (1.4426950408889634, 2.0355273740931033e-17), (0.4342944819032518, 1.098319650216765e-17)
_ATAN_HALF = 0.4636476090008061
_SMALL = 2.0**-600
_ATAN = tuple((-1) ** (k // 2) / k for k in range(27, 1, -2))


def exact_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum and its error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def exact_product(a: float, b: float) -> tuple[float, float]:
    """The rounded product and its error (Dekker)."""
    product, a_split, b_split = a * b, 134217729.0 * a, 134217729.0 * b
    a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
    a_low, b_low = a - a_high, b - b_high
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _long_log(x: float) -> tuple[float, float]:
    """The logarithm of a positive, finite number, as the sum of two floats."""
    mantissa, exponent = math.frexp(x)
    if mantissa < 0.7071067811865476:
        mantissa, exponent = 2 * mantissa, exponent - 1
    # log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
    below, below_rest = exact_sum(mantissa, 1.0)
    s = (mantissa - 1) / below
    above, above_rest = exact_product(s, below)
    s_rest = (mantissa - 1 - above - above_rest - s * below_rest) / below
    high, low = exact_sum(exponent * LN2, 2 * s)
    low += s * series(ATANH, s * s) + 2 * s_rest * (1 + s * s) + exponent * LN2_REST
    return high + low, low - (high + low - high)


def _log_times(x: float, factor: tuple[float, float]) -> float:
    if not 0 < x < math.inf:
        return -math.inf if x == 0 else x if x > 0 else math.nan
    high, low = _long_log(x)
    product, rest = exact_product(high, factor[0])
    return product + (rest + high * factor[1] + low * factor[0])


@routine
def log(x: float) -> float:
    if not 0 < x < math.inf:
        return -math.inf if x == 0 else x if x > 0 else math.nan
    return _long_log(x)[0]


@routine
def log2(x: float) -> float:
    return _log_times(x, _LOG2_E)


@routine
def log10(x: float) -> float:
    return _log_times(x, _LOG10_E)


@routine
def log1p(x: float) -> float:
    if not -1 < x < 1e300:
        return log(1 + x)
    total, rest = exact_sum(1.0, x)
    high, low = _long_log(total)
    return high + (low + rest / total)


@routine
def exp_of_sum(x: float, rest: float) -> float:
    """exp(x + rest), where `rest` is far smaller than 1."""
    if not -746 < x < 709.79:
        return 0.0 if x < 0 else x * math.inf
    k = round(x * 1.4426950408889634)
    r, r_rest = exact_sum(x - k * LN2, rest - k * LN2_REST)
    low = (r - (1 + r - 1)) + (r * series(EXP, r) + r_rest * (1 + r))
    return (1 + r + low) * math.ldexp(1.0, k >> 1) * math.ldexp(1.0, k - (k >> 1))


@routine
def exp(x: float) -> float:
    return exp_of_sum(x, 0.0)


@routine
def expm1(x: float) -> float:
    return x + x * series(EXP, x) if abs(x) < 0.33 else exp(x) - 1


def small_power(x: float, y: float) -> float:
    """x ** y for y of 2, 3 or 4."""
    square = x * x
    return square * (1.0 if y == 2 else x if y == 3 else square)


@routine
def power(x: float, y: float) -> float:
    if y == 2 or y == 3 or y == 4:
        return small_power(x, y)
    if (y == -1 or y == -2 or y == -3 or y == -4) and 1e-70 < abs(x) < 1e70:
        return 1 / (x if y == -1 else small_power(x, -y))
    if y == 0 or x == 1:
        return 1.0
    if x != x or y != y:
        return math.nan
    size, is_whole = abs(x), abs(y) > 2**52 or y == int(y)
    if -math.inf < x < 0 and not is_whole:
        return math.nan
    is_odd = is_whole and abs(y) < 2**53 and int(y) & 1 == 1
    if size == 1:
        result = 1.0
    elif size == 0 or size == math.inf or abs(y) > 1e19:
        result = math.inf if (size > 1) == (y > 0) else 0.0
    elif y == 0.5:
        result = math.sqrt(size)
    else:
        high, low = _long_log(size)
        product, rest = exact_product(high, y)
        result = exp_of_sum(product, rest + low * y)
    return math.copysign(result, x) if is_odd else result


@routine
def exp2(x: float) -> float:
    return power(2.0, x)


@routine
def sqrt(x: float) -> float:
    return math.nan if x < 0 else math.sqrt(x)


@routine
def cbrt(x: float) -> float:
    if not 0 < abs(x) < math.inf:
        return x
    high, low = _long_log(abs(x))
    product, rest = exact_product(high / 3, 3.0)
    return math.copysign(exp_of_sum(high / 3, (high - product - rest + low) / 3), x)


@routine
def hypot(x: float, y: float) -> float:
    if math.isinf(x) or math.isinf(y):
        return math.inf
    size = max(abs(x), abs(y))
    scale = _SMALL if size > 1e150 else 1 / _SMALL if size < 1e-150 else 1.0
    return math.sqrt((x * scale) * (x * scale) + (y * scale) * (y * scale)) / scale


@routine
def turned_sine(x: float, quarter_turns: int) -> float:
    """The sine of x plus some right angles. Beyond `LARGEST_ANGLE` it is NaN."""
    if not abs(x) <= LARGEST_ANGLE:
        return math.nan
    k = round(x * 0.6366197723675814)
    first, first_rest = exact_product(float(k), _HALF_PI[0])
    second, second_rest = exact_product(float(k), _HALF_PI[1])
    r, rest = exact_sum(x - first, -first_rest)
    r, more = exact_sum(r, -second)
    rest, quarter = rest + more - second_rest - k * _HALF_PI[2], k + quarter_turns
    if quarter & 1:
        value = 1 + (series(COS, r * r) - rest * r)
    else:
        value = r + (r * series(SIN, r * r) + rest * (1 - r * r / 2))
    return -value if quarter & 2 else value


@routine
def sin(x: float) -> float:
    return turned_sine(x, 0)


@routine
def cos(x: float) -> float:
    return turned_sine(x, 1)


@routine
def tan(x: float) -> float:
    return sin(x) / cos(x)


@routine
def atan(x: float) -> float:
    # atan(t) = atan(c) + atan((t - c) / (1 + c t)), and c is chosen so that the series is short.
    is_steep = abs(x) > 1.5
    t = 1 / abs(x) if is_steep else abs(x)
    centre, angle = (0.0, 0.0) if t < 0.27 else (0.5, _ATAN_HALF) if t < 0.75 else (1.0, math.pi / 4)
    t = (t - centre) / (1 + centre * t)
    angle += t + t * series(_ATAN, t * t)
    return math.copysign(_HALF_PI[0] - (angle - _HALF_PI[1]) if is_steep else angle, x)


@routine
def atan2(y: float, x: float) -> float:
    if x != x or y != y:
        return math.nan
    if y == 0:
        angle = 0.0
    elif x == 0:
        return math.copysign(_HALF_PI[0], y)
    else:
        angle = math.pi / 4 if abs(x) == abs(y) else atan(abs(y / x))
    if math.copysign(1.0, x) < 0:
        angle = math.pi - (angle - 2 * _HALF_PI[1])
    return math.copysign(angle, y)


@routine
def asin(x: float) -> float:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@routine
def acos(x: float) -> float:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@routine
def cosh(x: float) -> float:
    if abs(x) > 700:
        return exp(abs(x) / 2) / 2 * exp(abs(x) / 2)
    grown = exp(abs(x))
    return (grown + 1 / grown) / 2


@routine
def sinh(x: float) -> float:
    if abs(x) > 20:
        return math.copysign(cosh(x), x)
    grown = expm1(abs(x))
    return math.copysign((grown + grown / (grown + 1)) / 2, x)


@routine
def tanh(x: float) -> float:
    if abs(x) > 20:
        return math.copysign(1.0, x)
    grown = expm1(2 * abs(x))
    return math.copysign(grown / (grown + 2), x)


@routine
def asinh(x: float) -> float:
    if abs(x) > 1e9:
        return math.copysign(log(abs(x)) + 0.6931471805599453, x)
    return math.copysign(log1p(abs(x) + x * x / (1 + math.sqrt(1 + x * x))), x)


@routine
def acosh(x: float) -> float:
    if x > 1e9:
        return log(x) + 0.6931471805599453
    return log1p(x - 1 + math.sqrt((x - 1) * (x + 1))) if x >= 1 else math.nan


@routine
def atanh(x: float) -> float:
    if not abs(x) < 1:
        return x * math.inf if abs(x) == 1 else math.nan
    return math.copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


@routine
def logaddexp(x: float, y: float) -> float:
    if x == y:
        return x + 0.6931471805599453
    return max(x, y) + log1p(exp(-abs(x - y)))
