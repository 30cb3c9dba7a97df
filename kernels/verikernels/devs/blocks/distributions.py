"""Distributions of durations. Any NamedTuple with a method `draw(self, rng)` is one."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from verikernels._compiler.numerical.interpreter import interpreted

_NEGLIGIBLE = 2.0**-24
"""A draw below this share of its scale is 0. With a small shape many are, and the clock would lose them."""


class Exponential(NamedTuple):
    mean: float

    def draw(self, rng: Any) -> float:
        return rng.exponential(self.mean)


class Uniform(NamedTuple):
    low: float
    high: float

    def draw(self, rng: Any) -> float:
        return rng.uniform(self.low, self.high)


class Triangular(NamedTuple):
    low: float
    mode: float
    high: float

    def draw(self, rng: Any) -> float:
        return rng.triangular(self.low, self.mode, self.high)


class Lognormal(NamedTuple):
    """The mean and the deviation are those of the durations, and not of their logarithms."""

    mean: float
    deviation: float

    def draw(self, rng: Any) -> float:
        return self._by_logarithms().draw(rng)

    def _by_logarithms(self) -> "_ByLogarithms":
        assert self.mean > 0 and self.deviation >= 0, (
            "Lognormal needs a mean above 0, and no negative deviation"
        )
        variance = math.log1p((self.deviation / self.mean) ** 2)
        return _ByLogarithms(self.mean, -variance / 2, math.sqrt(variance))


class _ByLogarithms(NamedTuple):
    factor: float
    mean: float
    deviation: float

    def draw(self, rng: Any) -> float:
        return self.factor * rng.lognormal(self.mean, self.deviation)


def prepared(duration: Any) -> Any:
    """Compute once what a distribution of plain numbers would compute at every draw, with the same bits."""
    if type(duration) is Lognormal and all(type(number) in (int, float) for number in duration):
        # The run reports wrong numbers, as it does for the other distributions.
        with suppress(AssertionError, ArithmeticError):
            return interpreted(duration._by_logarithms)()
    return duration


class Gamma(NamedTuple):
    mean: float
    deviation: float

    def draw(self, rng: Any) -> float:
        assert self.mean > 0 and self.deviation > 0, "Gamma needs a mean and a deviation above 0"
        shape = (self.mean / self.deviation) ** 2
        share = rng.gamma(shape, 1 / shape)
        return self.mean * share if share > _NEGLIGIBLE else 0.0


class Weibull(NamedTuple):
    shape: float
    scale: float

    def draw(self, rng: Any) -> float:
        share = rng.weibull(self.shape)
        return self.scale * share if share > _NEGLIGIBLE else 0.0


@dataclass(frozen=True)
class Empirical:
    """Draws one of the observed values, each with the same chance."""

    values: Any
