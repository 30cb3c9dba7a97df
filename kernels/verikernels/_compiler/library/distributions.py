"""Draws from the standard distributions. `rng.random()` is uniform, and strictly between 0 and 1.

generator.py checks the arguments first.
"""

import math

from verikernels._compiler.library.draws import Draws, polar_pair
from verikernels._compiler.library.elementary import exp, log1p
from verikernels._compiler.library.maths import log
from verikernels._compiler.library.routines import routine
from verikernels._compiler.library.special import lgamma, stirling_error

MOST_CHOICES = 2**52
_LEAST_MEAN_FOR_REJECTION = 10
# With a mean under 10, only rounding can take a search this far.
_LONGEST_SEARCH = 200


@routine
def below(rng: Draws, n: int) -> int:
    """A whole number from 0 to n - 1."""
    if n <= 2**20:
        # The chances differ by at most one part in 2**28.
        return int(rng.random() * n)
    while True:
        # Not every engine has 52 bits in one draw.
        high = int(rng.random() * 2**26)
        bits = high * 2**26 + int(rng.random() * 2**26)
        if bits < MOST_CHOICES - MOST_CHOICES % n:
            return bits % n


@routine
def standard_exponential(rng: Draws) -> float:
    return -log(rng.random())


@routine
def standard_normal(rng: Draws) -> float:
    x, factor = polar_pair(rng)
    return x * factor


@routine
def standard_gamma(rng: Draws, shape: float) -> float:
    """Marsaglia and Tsang (2000)."""
    if shape == 0:
        return 0.0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = standard_normal(rng)
        root = 1 + c * x
        if root > 0:
            v, u = root * root * root, rng.random()
            if u < 1 - 0.0331 * x * x * x * x or log(u) < x * x / 2 + d * (1 - v + log(v)):
                return d * v * exp(-standard_exponential(rng) / shape) if shape < 1 else d * v


@routine
def log_poisson_chance(k: float, mean: float) -> float:
    """In the form of Loader (2000), which loses no digits for a large mean."""
    if k < 10:
        return k * log(mean) - mean - lgamma(k + 1)
    return (k - mean) - k * log1p((k - mean) / mean) - log(2 * math.pi * k) / 2 - stirling_error(k)


@routine
def poisson(rng: Draws, mean: float) -> int:
    """By inversion for a small mean, and else by Hörmann's transformed rejection (1993)."""
    while mean < _LEAST_MEAN_FOR_REJECTION:
        left, chance, k = rng.random(), exp(-mean), 0
        while left > chance and k < _LONGEST_SEARCH:
            left, k = left - chance, k + 1
            chance *= mean / k
        if k < _LONGEST_SEARCH:
            return k
    b = 0.931 + 2.53 * math.sqrt(mean)
    a, height, sure = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = rng.random() - 0.5, rng.random()
        edge = 0.5 - abs(u)
        x = (2 * a / edge + b) * u + mean + 0.43
        if 0 <= x < 2**53 and (
            (edge >= 0.07 and v <= sure)
            or log(v * height / (a / (edge * edge) + b)) <= log_poisson_chance(int(x), mean)
        ):
            return int(x)


@routine
def binomial(rng: Draws, n: int, p: float) -> int:
    """For p of at most a half. The methods are those of `poisson`."""
    mean = n * p
    while mean < _LEAST_MEAN_FOR_REJECTION:
        left, chance, odds, k = rng.random(), exp(n * log1p(-p)), p / (1 - p), 0
        while left > chance and k < _LONGEST_SEARCH:
            left, k = left - chance, k + 1
            chance *= odds * (n - k + 1) / k
        if k < _LONGEST_SEARCH:
            return k
    deviation, mode = math.sqrt(mean * (1 - p)), int((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    a, height, sure = 0.0248 * b + 0.01 * p - 0.0873, (2.83 + 5.1 / b) * deviation, 0.92 - 4.2 / b
    while True:
        u, v = rng.random() - 0.5, rng.random()
        edge = 0.5 - abs(u)
        x = (2 * a / edge + b) * u + mean + 0.5
        if 0 <= x < n + 1:
            k = int(x)
            if edge >= 0.07 and v <= sure:
                return k
            # A binomial chance is in proportion to the product of two Poisson chances.
            ratio = log_poisson_chance(k, mean) - log_poisson_chance(mode, mean)
            ratio += log_poisson_chance(n - k, n - mean) - log_poisson_chance(n - mode, n - mean)
            if log(v * height / (a / (edge * edge) + b)) <= ratio:
                return k
