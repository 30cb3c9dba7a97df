"""Which of the library's functions stands for each of `math` and NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from verikernels._compiler.library import elementary, functions, special

Table = dict[Any, Callable[..., Any]]

_ELEMENTARY = [
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "cbrt", "hypot", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]

RAISING: Table = {
    **{getattr(math, name): getattr(elementary, name) for name in _ELEMENTARY},
    **{getattr(math, name): getattr(special, name) for name in ("erf", "erfc", "gamma", "lgamma")},
    math.pow: elementary.power,
    # These would else give NaN for a huge angle, where NumPy gives a number.
    **{getattr(np, name): getattr(elementary, name) for name in ("sin", "cos", "tan")},
}
"""Routines that stand for a function which raises, if it would give NaN or infinity from a finite number."""

ROUNDED: Table = {
    **{getattr(np, name): getattr(elementary, name) for name in (*_ELEMENTARY, "logaddexp")},
    **RAISING,
    np.float_power: elementary.power,
}
"""All routines that may differ from the original in the last bits."""

OF_ENTRIES: Table = {
    np.sqrt: elementary.sqrt,
    np.minimum: functions.minimum,
    np.maximum: functions.maximum,
    np.clip: functions.clip,
    np.where: functions.where,
    np.sign: functions.sign,
    np.square: functions.square,
    np.round: functions.numpy_round,
    np.around: functions.numpy_round,
    np.isclose: functions.numpy_isclose,
    **dict.fromkeys((math.degrees, np.degrees, np.rad2deg), functions.degrees),
    **dict.fromkeys((math.radians, np.radians, np.deg2rad), functions.radians),
    math.isclose: functions.math_isclose,
    math.factorial: functions.factorial,
    math.comb: functions.comb,
    math.gcd: functions.gcd,
}
"""Exact functions of numbers. NumPy's also take arrays, entry by entry."""

OF_ARRAYS: Table = {
    **dict.fromkeys((np.max, np.amax), functions.largest),
    **dict.fromkeys((np.min, np.amin), functions.smallest),
    np.argmax: functions.argmax,
    np.argmin: functions.argmin,
    np.any: functions.any_entry,
    np.all: functions.all_entries,
    np.count_nonzero: functions.count_nonzero,
    np.cumsum: functions.cumsum,
    np.diff: functions.diff,
    np.roll: functions.roll,
    np.eye: functions.identity,
    np.identity: functions.identity,
}
"""Exact functions of whole arrays."""

SUMMING: Table = {
    np.sum: functions.total,
    np.prod: functions.product,
    np.mean: functions.mean,
    np.var: functions.variance,
    np.std: functions.deviation,
    np.linalg.norm: functions.norm,
    np.linspace: functions.linspace,
}
"""Functions of whole arrays, in which NumPy's order of operations depends on the processor."""

ARRAY_METHODS = (
    *("sum", "prod", "mean", "var", "std", "dot", "max", "min", "argmax", "argmin", "any", "all"),
    *("cumsum", "clip", "round", "ravel"),
)
"""An array's methods that do what NumPy's function of the same name does."""
