"""The ranges of a search's unknowns, and the form of the function that a method asks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from verikernels.parameters import Column
from verisweep.study.designs import unit_design
from verisweep.study.questions.unknowns import Unknown

Function = Callable[[Column, Column], Column]
"""Takes each point's problem and (point, unknown) places. Gives (point, value), with NaN for a failure."""

_WIDE_RATIO = 20
_SCALE_NEAR_ZERO = 1e-3


@dataclass(frozen=True)
class Box:
    """Methods work on places. A place is an unknown's value, or the logarithm of that for a `log` range."""

    unknowns: list[Unknown]

    @cached_property
    def _ends(self) -> Column:
        return np.array([(unknown.low, unknown.high) for unknown in self.unknowns], float).T

    @cached_property
    def is_log(self) -> Column:
        return np.array([unknown.log for unknown in self.unknowns])

    @cached_property
    def is_whole(self) -> Column:
        return np.array([unknown.is_whole for unknown in self.unknowns])

    def places(self, values: Column) -> Column:
        return np.where(
            self.is_log, np.sign(values) * np.log(np.abs(np.where(self.is_log, values, 1))), values
        )

    @cached_property
    def low(self) -> Column:
        # A whole number has the places within a half of it.
        return self.places(self._ends[0] - self.is_whole / 2)

    @cached_property
    def high(self) -> Column:
        return self.places(self._ends[1] + self.is_whole / 2)

    @property
    def width(self) -> Column:
        return self.high - self.low

    def values(self, places: Column) -> Column:
        """The unknowns' values. The ends of a range come out exactly."""
        sign = np.sign(self._ends[0])
        values = np.where(self.is_log, sign * np.exp(np.where(self.is_log, sign * places, 0)), places)
        values = np.where(
            places <= self.low, self._ends[0], np.where(places >= self.high, self._ends[1], values)
        )
        return np.clip(np.where(self.is_whole, np.round(values), values), *self._ends)

    def scales(self, places: Column) -> Column:
        """The change in each place that counts as large: by its own size, but by no more than the range."""
        floor = np.where((self.low <= 0) & (self.high >= 0), _SCALE_NEAR_ZERO * self.width, 0)
        return np.minimum(self.width, np.where(self.is_log, 1, np.maximum(np.abs(places), floor)))

    def screen(self, size: int, seed: int) -> Column:
        """Places all over the box. Where a range spans decades, half of them are even in its logarithm."""
        shares = unit_design("sobol", size, len(self.unknowns), seed)
        places = self.low + self.width * shares
        for at in np.flatnonzero(~self.is_log & (self.low > 0) & (self.high > _WIDE_RATIO * self.low)):
            low, high = self.low[at], self.high[at]
            places[size // 2 :, at] = low * (high / low) ** shares[size // 2 :, at]
        return np.clip(places, self.low, self.high)


def on_each(function: Function, problems: Column, places: Column) -> Column:
    """Ask for (problem, candidate, unknown) places in one batch. Returns (problem, candidate, value)."""
    n_problems, n_each, n_unknowns = places.shape
    values = function(np.repeat(problems, n_each), places.reshape(-1, n_unknowns))
    return values.reshape(n_problems, n_each, -1)


def typical_sizes(values: Column) -> Column:
    """The median size of the finite values other than 0, over the candidates; or 1 without any."""
    sizes = np.sort(np.where(np.isfinite(values) & (values != 0), np.abs(values), np.nan), axis=1)
    middle = np.maximum(np.isfinite(sizes).sum(axis=1, keepdims=True) - 1, 0) // 2
    return np.nan_to_num(np.take_along_axis(sizes, middle, axis=1)[:, 0], nan=1.0)
