"""Decimal numbers as exact integers: all profits of an instance share a power of ten, as do its weights."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import Array, backend_of, namespace, to_backend, to_host
from verikernels.errors import InputError, shown

LARGEST_SUM = 2**62 - 1
"""The limit on an instance's total weight and total |profit|, so that any two sums can be added in int64."""
MOST_DIGITS = 40
_NUMBERS = (int, float, Decimal, np.integer, np.floating)


class TooLongError(Exception):
    """An instance's sums could pass 62 bits, so it needs Python's integers."""


def brief(number: int | Decimal) -> str:
    """Format a number for a message, shortening it if it is long.

    Python refuses to print over 4,300 digits.
    """
    return (
        f"{Decimal(number):.6e}" if len(Decimal(number).as_tuple().digits) > 2 * MOST_DIGITS else str(number)
    )


def exact(number: object, what: str) -> int | Decimal:
    """Convert a number to an exact one.

    A float counts as the shortest decimal that gives it, so 0.1 is a tenth.
    """
    if not isinstance(number, _NUMBERS):
        number = to_host(number)[()] if getattr(number, "shape", None) == () else number
    if not isinstance(number, _NUMBERS) or isinstance(number, bool | np.timedelta64):
        given = repr(number) if isinstance(number, np.timedelta64) else shown(number)
        raise InputError(f"{what} is {given}; give a number, as an int, a float or a Decimal")
    if isinstance(number, int | np.integer):
        # A Decimal can be printed at any length.
        return Decimal(int(number)) if abs(int(number)) >= 10**MOST_DIGITS else int(number)
    if not (value := Decimal(str(number))).is_finite():
        raise InputError(f"{what} is {number}; give a finite number")
    if isinstance(number, float | np.floating) and abs(value) <= LARGEST_SUM and int(value) != int(number):
        raise InputError(
            f"{what} is a float too short for its digits, and may mean {int(number)} or {int(value)}; "
            "give it as an int or a Decimal"
        )
    return value


def to_integers(
    numbers: Sequence[int | Decimal], what: str, place: Callable[[int], str]
) -> tuple[NDArray[Any], int]:
    """Scale numbers by the smallest power of ten that makes them whole.

    Returns the integers and the exponent. They are int64 unless their sum could pass 62 bits.

    `what` is "profit" or "weight", and `place` describes an index in an error message, such as "line 7".
    """
    ratios, digits, scale = [], 0, 1
    for at, number in enumerate(numbers):
        if number < 0 and what == "weight":
            raise InputError(
                f"{place(at)}: the weight {brief(number)} is negative; weights must be 0 or more"
            )
        if not -LARGEST_SUM <= number <= LARGEST_SUM:
            raise InputError(
                f"{place(at)}: the {what} {brief(number)} would overflow 62 bits; use a larger unit"
            )
        is_tiny = isinstance(number, Decimal) and number and number.adjusted() < -MOST_DIGITS
        ratios.append((1, 10 ** (MOST_DIGITS + 1)) if is_tiny else number.as_integer_ratio())
        while scale % ratios[-1][1]:
            digits, scale = digits + 1, 10 * scale
            if digits > MOST_DIGITS:
                raise InputError(
                    f"{place(at)}: the {what} {brief(number)} has over {MOST_DIGITS} decimals; round it"
                )
    scaled = [numerator * (scale // denominator) for numerator, denominator in ratios]
    return np.array(scaled, np.int64 if sum(map(abs, scaled)) <= LARGEST_SUM else object), digits


def long_row(row: NDArray[Any], what: str) -> tuple[NDArray[Any], int]:
    """Scale one row as `to_integers` does, to Python's integers."""

    def place(at: int) -> str:
        return f"item {at} (from 0)"

    try:
        scaled, digits = scale_rows(row[None], what, lambda _, at: place(at))
        return scaled[0].astype(object), int(digits[0])
    except TooLongError:
        return to_integers([exact(x, f"{place(at)}: the {what}") for at, x in enumerate(row)], what, place)


def scale_rows(rows: Array, what: str, place: Callable[[int, int], str]) -> tuple[Array, NDArray[np.int64]]:
    """Apply `to_integers` to each row of an array, on its own device.

    Only rows that the fast path cannot convert safely are read number by number. Raises `TooLongError`
    if a row does not fit in int64.
    """
    backend, kind, digits = backend_of(rows), rows.dtype.kind, np.zeros(len(rows), np.int64)
    xp = namespace(backend)
    if kind in "iu" or not rows.size:
        low, high = (int(rows.min()), int(rows.max())) if rows.size else (0, 0)
        if max(high, -low) * rows.shape[1] <= LARGEST_SUM and (low >= 0 or what != "weight"):
            return xp.ascontiguousarray(rows, np.int64), digits
        scaled, sizes = rows.astype(np.int64, order="C"), abs(rows.astype(np.float64)).sum(axis=1)
    elif kind == "f":
        scaled, left = _scale_floats(xp, rows, digits)
        sizes = abs(scaled).sum(axis=1, dtype=np.float64)
        sizes[left] = np.inf
    else:
        scaled, sizes = np.zeros(rows.shape, np.int64), np.full(len(rows), np.inf)
    doubtful = (sizes > 0.99 * LARGEST_SUM) | ((scaled < 0).any(axis=1) & (what == "weight"))
    for row in np.flatnonzero(to_host(doubtful)).tolist():
        numbers = [exact(x, f"{place(row, at)}: the {what}") for at, x in enumerate(to_host(rows[row]))]
        integers, digits[row] = to_integers(numbers, what, partial(place, row))
        if integers.dtype == object:
            raise TooLongError
        scaled[row] = to_backend(integers, backend)
    return scaled, digits


def _scale_floats(xp: Any, rows: Array, digits: NDArray[np.int64]) -> tuple[Array, Array]:
    """Scale the rows whose floats are short, unambiguous decimals.

    Also returns the indices of the other rows.
    """
    scaled, left = xp.zeros(rows.shape, np.int64), xp.arange(len(rows))
    precision = min(np.finfo(rows.dtype).precision, 15)
    for count in range(precision + 1):
        with np.errstate(all="ignore"):
            whole = xp.rint(rows.astype(np.float64) * 10.0**count)
            comes_back = (whole / 10.0**count).astype(rows.dtype) == rows
            fits = (comes_back & (abs(whole) < 10.0**precision)).all(axis=1)
        scaled[left[fits]], digits[to_host(left[fits])] = whole[fits].astype(np.int64), count
        rows, left = rows[~fits], left[~fits]
        if not len(left):
            break
    return scaled, left


def in_unit(integer: int, digits: int) -> float:
    """Convert one integer of any length, with the result of `in_units` where that takes it."""
    return float(integer) / float(10**digits) if abs(integer) <= LARGEST_SUM else integer / 10**digits


def in_units(integers: Array, digits: NDArray[np.int64]) -> Array:
    """Convert rows of integers back to the user's units. They become float64 if any row has decimals."""
    if not digits.any():
        return integers
    scales = np.array([float(10**count) for count in range(MOST_DIGITS + 1)])[digits]
    return (integers.T / to_backend(scales, backend_of(integers))).T
