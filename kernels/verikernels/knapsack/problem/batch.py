"""Checks a caller's items and capacities, and pads them into a batch of exact integers on one back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import (
    Array,
    Backend,
    as_array,
    backend_of,
    choose,
    namespace,
    require_memory,
    to_backend,
    to_host,
)
from verikernels.errors import InputError, shown
from verikernels.knapsack.problem.decimals import LARGEST_SUM, MOST_DIGITS, exact, scale_rows
from verikernels.knapsack.problem.limits import MOST_ITEMS
from verikernels.knapsack.problem.repeating_ratios import LARGEST_DENOMINATOR, is_repeating
from verikernels.knapsack.records import Instance
from verikernels.parameters import first_rows


class Batch(NamedTuple):
    """The instances as int64 arrays, in the order of `Batch` in batch.cuh."""

    profits: Array
    """(instance, item), padded with zeros."""
    weights: Array
    sizes: Array
    capacities: Array
    """The capacities, rounded down to the weights' unit."""
    ceilings: Array
    """The capacities, rounded up. A weight is strictly below its capacity if it is below this."""


@dataclass(frozen=True)
class Problems:
    batch: Batch
    profit_digits: NDArray[np.int64]
    weight_digits: NDArray[np.int64]
    batched: bool
    backend: Backend


def gather(profits: Any, weights: Any, capacity: Any, capacity_ratio: Any, backend: str) -> Problems:
    profits, weights, own_capacity, own_digits = _unpack(profits, weights)
    (p, sizes), (w, weight_sizes) = padded_rows(profits, "profits"), padded_rows(weights, "weights")
    _check_labels(profits, weights)
    if capacity is not None and capacity_ratio is not None:
        raise InputError("capacity and capacity_ratio are both set; remove one")
    name = "capacity" if capacity_ratio is None else "capacity_ratio"
    given = next((x for x in (capacity, capacity_ratio) if x is not None), own_capacity)
    limits = np.fromiter(given, object, len(given)) if isinstance(given, list | tuple) else to_host(given)
    if limits.ndim > 1:
        raise InputError(f"{name} has shape {limits.shape}; give a number, or one for each instance")
    count, batched = _count({"profits": sizes, "weights": weight_sizes, name: limits})
    sizes, weight_sizes = (np.broadcast_to(array, count) for array in (sizes, weight_sizes))
    if (differ := sizes != weight_sizes).any():
        at = int(differ.argmax())
        fault = f"there are {sizes[at]} profits and {weight_sizes[at]} weights"
        place = f"instance {at}: " if batched else ""
        raise InputError(f"{place}{fault}; give one of each for every item")

    chosen = backend_of(p) if backend == "auto" else choose(backend)
    require_memory(17.0 * count * p.shape[-1], chosen, f"a batch of {count:,} instances", "split it")
    p, profit_digits = _integers(p, "profit", own_digits[0], count, chosen)
    w, weight_digits = _integers(w, "weight", own_digits[1], count, chosen)
    if capacity_ratio is None:
        floors, ceilings = products(limits, name, [10**digits for digits in weight_digits.tolist()])
    else:
        floors = ceilings = products(limits, name, to_host(w.sum(axis=1)).tolist())[0]
    columns = to_backend(np.array([sizes, floors, ceilings], np.int64), chosen)
    return Problems(Batch(p, w, *columns), profit_digits, weight_digits, batched, chosen)


def arrays_of(profits: Any, weights: Any) -> list[Any]:
    """Return the arrays that hold a call's items, whether or not they are inside an `Instance`."""
    listed = profits if isinstance(profits, list | tuple) else [profits]
    if not listed or not isinstance(listed[0], Instance):
        return [profits, weights]
    return [array for one in listed if isinstance(one, Instance) for array in (one.profits, one.weights)]


def _unpack(profits: Any, weights: Any) -> tuple[Any, Any, Any, tuple[Any, Any]]:
    """Return the profits, the weights, the instances' own capacity, and the digits they are scaled by."""
    is_list = isinstance(profits, list | tuple) and profits and all(isinstance(x, Instance) for x in profits)
    if not is_list and not isinstance(profits, Instance):
        if weights is None:
            raise InputError(
                "weights are missing; give profits and weights separately, such as two columns of a table, "
                "or what generate or read_instances returns"
            )
        return profits, weights, None, (0, 0)
    if weights is not None:
        raise InputError("an Instance has its own weights; give its capacity by name, as capacity=...")

    def field(name: str) -> Any:
        return [getattr(one, name) for one in profits] if is_list else getattr(profits, name)

    digits = field("profit_digits"), field("weight_digits")
    return field("profits"), field("weights"), field("capacity"), digits


def _check_labels(profits: Any, weights: Any) -> None:
    """Refuse pandas objects that would mean something different by position than by their labels."""
    if isinstance(profits, list | tuple) and isinstance(weights, list | tuple):
        if profits and hasattr(profits[0], "axes"):
            for pair in zip(profits, weights, strict=False):
                _check_labels(*pair)
        return
    for name, given in (("profits", profits), ("weights", weights)):
        if len(getattr(given, "columns", ())) == 1 and len(given) > 1:
            raise InputError(
                f"{name} is a table of one column, so each item would be an instance by itself; "
                f"give the column, as table[{shown(given.columns[0])}]"
            )
    for ours, theirs in zip(
        getattr(profits, "axes", ())[::-1], getattr(weights, "axes", ())[::-1], strict=False
    ):
        if not ours.equals(theirs) and set(ours) == set(theirs) and len(ours) == len(theirs):
            raise InputError(
                "profits and weights have the same labels in different orders, and items go by position; "
                "put both in one order, as sort_index does"
            )


def padded_rows(given: Any, name: str) -> tuple[Array, NDArray[np.int64]]:
    """Return an array with one or two axes, padded with zeros, and the length of each row."""
    is_list = isinstance(given, list | tuple)
    if is_list and given and (isinstance(given[0], list | tuple) or np.ndim(given[0])):
        return _stacked([padded_rows(row, name)[0] for row in given], name)
    array = _from_list(given) if is_list else as_array(given)
    if array.ndim not in (1, 2):
        fault = f"has shape {array.shape}" if array.ndim else f"is {shown(given)}"
        raise InputError(
            f"{name} {fault}; give a list or an array with a number for each item, or a row for each instance"
        )
    if array.shape[-1] > MOST_ITEMS:
        raise InputError(f"there are {array.shape[-1]:,} {name}, and the limit is {MOST_ITEMS:,} items")
    return array, np.full(array.shape[:-1], array.shape[-1])


def _stacked(rows: list[Array], name: str) -> tuple[Array, NDArray[np.int64]]:
    if any(row.ndim != 1 for row in rows):
        raise InputError(f"{name} has more than two axes; give a number for each item of each instance")
    sizes, where = np.array([len(row) for row in rows]), backend_of(rows[0])
    # A common type could round some rows' numbers.
    dtype, where = (rows[0].dtype, where) if len({row.dtype for row in rows}) == 1 else (object, "cpu")
    padded = namespace(where).zeros((len(rows), sizes.max()), dtype)
    for at, row in enumerate(rows):
        padded[at, : len(row)] = list(to_host(row)) if dtype is object else to_backend(row, where)
    return padded, sizes


def _from_list(numbers: Sequence[Any]) -> NDArray[Any]:
    """Convert a list to an array exactly. NumPy would round large integers if the list also had a float."""
    kinds = set(map(type, numbers))
    if len(kinds) == 1 and isinstance(numbers[0], np.number):
        return np.array(numbers)
    if kinds <= {int, float} and max(map(abs, numbers), default=0) < 2**53:
        return np.array(numbers, np.float64 if float in kinds else np.int64)
    return np.fromiter(numbers, object, len(numbers))


def _count(arrays: dict[str, NDArray[Any]]) -> tuple[int, bool]:
    """Return the number of instances, and whether they were given as a batch."""
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        listed = " and ".join(f"{name} for {count}" for name, count in lengths.items())
        raise InputError(f"the batch has {listed} instances; give as many of each, or one for all")
    return next(iter(lengths.values()), 1), bool(lengths)


def _integers(rows: Array, what: str, own_digits: Any, count: int, backend: Backend) -> tuple[Array, Array]:
    def place(row: int, at: int) -> str:
        return f"instance {row}, item {at} (from 0)" if rows.ndim == 2 else f"item {at} (from 0)"

    integers, digits = scale_rows(rows if rows.ndim == 2 else rows[None], what, place)
    own, xp = np.array(own_digits), namespace(backend)
    if own.dtype.kind != "i" or ((own < 0) | (digits + own > MOST_DIGITS)).any():
        raise InputError(f"an Instance's {what}_digits must be a whole number from 0 to {MOST_DIGITS}")
    digits = np.broadcast_to(digits + own, count).copy()
    integers = to_backend(integers, backend)
    return integers if len(integers) == count else xp.repeat(integers, count, axis=0), digits


def products(limits: NDArray[Any], name: str, factors: list[int]) -> tuple[Array, Array]:
    """Multiply each limit by its factor, and round down and up.

    The results are capped at a value that no sum of weights exceeds.
    """
    floats = np.empty(0)
    if name == "capacity_ratio":
        is_float = limits.dtype == np.float64
        floats = np.unique(limits if is_float else [x for x in limits.flat if isinstance(x, float)])
    repeating = {*floats[is_repeating(floats)].tolist()}

    def ratio(limit: Any, place: str) -> tuple[int, int]:
        if limit is None:
            raise InputError(
                f"{place} is missing; set capacity, or capacity_ratio for a share of the total weight"
            )
        if (number := exact(limit, place)) < 0:
            raise InputError(f"{place} is {number}; it must be 0 or more")
        if isinstance(limit, float) and limit in repeating:
            return Fraction(limit).limit_denominator(LARGEST_DENOMINATOR).as_integer_ratio()
        # Past these ends the rounded products no longer change.
        return (max(min(number, LARGEST_SUM), Decimal("1e-60")) if number else 0).as_integer_ratio()

    codes: Any = slice(None)
    if limits.ndim:
        is_plain = limits.dtype.kind == "O" and set(map(type, limits)) == {int} and limits.min() >= 0
        if is_plain or (limits.dtype.kind in "iu" and (limits >= 0).all()):
            ratios = [(limit, 1) for limit in limits.tolist()]
        elif limits.dtype == np.float64:
            rows, codes = first_rows([limits], len(limits))
            ratios = [ratio(limits[at], f"instance {at}: {name}") for at in rows.tolist()]
        else:
            ratios = [ratio(limit, f"instance {at}: {name}") for at, limit in enumerate(limits)]
    else:
        ratios = [ratio(limits[()], name)]
    # Arrays of Python's integers cannot overflow.
    tops, bottoms = np.array(ratios, object).reshape(-1, 2)[codes].T
    scaled = tops * np.array(factors, object)
    floors = np.minimum(scaled // bottoms, LARGEST_SUM).astype(np.int64)
    return floors, floors + (scaled % bottoms != 0)
