"""The error function and the gamma function, to 12 digits or better."""

import math

from verikernels._compiler.library.elementary import exact_product, exp, exp_of_sum, log, power, sin
from verikernels._compiler.library.maths import series
from verikernels._compiler.library.routines import routine

_ERF = tuple((-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13, 0, -1))
# Chebyshev's interpolant of (1 + 2 x) exp(x²) erfc(x) for x from 0.5 to 28, in powers of (x - 3) / (x + 3).
_ERFC = (
    *(8.142904694666356e-08, -6.463549906341068e-08, -6.092096907548504e-07, 2.847066125806462e-07),
    *(3.478697042435308e-06, -6.921618812923379e-07, -2.0107934172184984e-05, 4.9362871261062575e-06),
    *(0.00012510258150365652, -0.0001051570479672325, -0.0007798330300503209, 0.0018886900107502214),
    *(0.0025293919154549347, -0.02377051489350231, 0.06830802733708952, -0.11927366341621724),
    *(0.129645158702975, -0.04756229435343831, -0.1356211061245831),
)
_ERFC_AT_3 = 1.2530080582697296
_STIRLING = 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360
_TWO_BY_ROOT_PI, _LOG_ROOT_TWO_PI, _ROOT_TWO_PI = 1.1283791670955126, 0.9189385332046728, 2.5066282746310002


def _erf_near_0(x: float) -> float:
    return _TWO_BY_ROOT_PI * (x + x * series(_ERF, x * x))


@routine
def erfc(x: float) -> float:
    size = abs(x)
    if not size > 0.5:
        return 1 - _erf_near_0(x)
    tail = 0.0
    if size < 28:
        square, rest = exact_product(size, size)
        scaled = (_ERFC_AT_3 + series(_ERFC, (size - 3) / (size + 3))) / (1 + 2 * size)
        tail = scaled * exp_of_sum(-square, -rest)
    return tail if x > 0 else 2 - tail


@routine
def erf(x: float) -> float:
    return math.copysign(1 - erfc(abs(x)), x) if abs(x) > 0.5 else _erf_near_0(x)


def stirling_error(x: float) -> float:
    """log(x!) less the logarithm of Stirling's formula, for x of 10 or more."""
    return (1 / 12 + series(_STIRLING, 1 / (x * x))) / x


def _raised(x: float) -> tuple[float, float]:
    """Step x up to 10 or more. Returns it with the factor by which its gamma has grown."""
    factor = 1.0
    while x < 10:
        x, factor = x + 1, factor * x
    return x, factor


def _sin_pi(x: float) -> float:
    """sin(pi x), which is exactly 0 at each whole number."""
    whole = round(x) if abs(x) < 2**52 else 0
    value = sin(math.pi * (x - whole)) if abs(x) < 2**52 else 0.0
    return -value if whole & 1 else value


def _positive_lgamma(x: float) -> float:
    x, factor = _raised(x)
    return (x - 0.5) * (log(x) - 1) + (_LOG_ROOT_TWO_PI - 0.5 + stirling_error(x)) - log(factor)


@routine
def lgamma(x: float) -> float:
    if x == 1 or x == 2:
        return 0.0
    if not math.isfinite(x):
        return abs(x)
    if abs(x) < 1e-20:
        return -log(abs(x))
    found = _positive_lgamma(x if x > 0 else 1 - x)
    return found if x > 0 else log(math.pi) - log(abs(_sin_pi(x))) - found


def _positive_gamma(x: float) -> float:
    if x > 172:
        return math.inf
    if x == int(x):
        product = 1.0
        for k in range(2, int(x)):
            product *= k
        return product
    x, factor = _raised(x)
    half = power(x, (x - 0.5) / 2)
    return _ROOT_TWO_PI * exp(stirling_error(x)) * half * exp(-x) * half / factor


@routine
def gamma(x: float) -> float:
    if not math.isfinite(x):
        return x if x > 0 else math.nan
    found = _positive_gamma(x if x > 0 else 1 - x)
    if x > 0:
        return found
    sine = _sin_pi(x)
    return math.pi / sine / found if sine != 0 else math.nan
