"""The records that the public functions return. For a batch, each array has a leading `instance` axis."""

from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple

from verikernels._runtime.backends import Array, Backend


@dataclass(frozen=True)
class Instance:
    """A knapsack problem in exact integers: a profit in the user's units is `profits / 10**profit_digits`."""

    profits: Array
    """int64 (item,)"""
    weights: Array
    """int64 (item,)"""
    capacity: Decimal | None = None
    """The capacity in the user's units. Generated items have none, and a CSV file may have none."""
    profit_digits: int = 0
    weight_digits: int = 0
    name: str = ""
    """The instance's name in its file."""
    labels: tuple[str, ...] = ()
    """Each item's name, if the file has a column of them."""


@dataclass(frozen=True)
class Certificate:
    verdict: Array
    """int8: `Verdict.PROVED`, `REPRODUCED`, `CHECKED` or `FAILED`."""
    message: Array
    """On the host: what is wrong, or why the verdict is only `CHECKED`; otherwise empty."""


@dataclass(frozen=True, kw_only=True)
class Solution:
    """The answer of `solve`. Sums in the user's units are int64 for whole numbers, and otherwise float64."""

    selected: Array
    """bool (item,). Instances of mixed sizes are padded with False."""
    profit: Array
    weight: Array
    upper_bound: Array
    """No set earns more. It is `profit` once the exact method has finished."""
    gap: Array
    """`upper_bound - profit`"""
    exact_profit: Array
    """int64: `profit * 10**profit_digits`, and so on for the next two."""
    exact_weight: Array
    exact_upper_bound: Array
    profit_digits: Array
    weight_digits: Array
    lambda_numerator: Array
    """int64: the multipliers of the bound, over `denominator`, for the exact integers."""
    mu_numerator: Array
    denominator: Array
    status: Array
    """int8: `Status.OK`, or `LIMIT` if time or memory ran out."""
    verdict: Array
    """As in `Certificate`; `UNCHECKED` without `certify`."""
    message: Array
    """As in `Certificate`, or which limit was met."""
    n_states: Array | None = None
    """int64, for the exact method: the number of states in its list, summed over its steps."""
    best_walker: Array | None = None
    """int64, for the walk: the walker that found the set, numbered from 0."""
    best_step: Array | None = None
    """int64, for the walk: the number of steps after which that walker held the set."""
    walker_profits: Array | None = None
    """(walker,), on request: each walker's best profit."""
    profit_curve: Array | None = None
    """On request: entry c is the best profit within the capacity `c / 10**weight_digits`. In a batch, a
    shorter curve repeats its last entry."""
    backend: Backend = "cpu"
    """Where the arrays are: "cuda" for CuPy arrays, and "cpu" for NumPy's."""


class Row(IntEnum):
    """The rows of `Answers.numbers`."""

    PROFIT = 0
    WEIGHT = 1
    UPPER_BOUND = 2
    LAMBDA = 3
    MU = 4
    DENOMINATOR = 5
    ENDING = 6
    N_STATES = 7
    BEST_WALKER = 8
    BEST_STEP = 9


class Answers(NamedTuple):
    """The arrays that a back end fills in. Both start as zeros."""

    selected: Array
    """int8 (instance, item)"""
    numbers: Array
    """int64 (Row, instance)"""


class Finding(IntEnum):
    """What the verifier found."""

    BOUND_MET = 0
    NONE_BETTER = 1
    TOO_LARGE = 2
    NOT_OPTIMAL = 3
    """A better set exists, but the answer did not claim to be optimal."""
    BEATEN = 4
    OVERWEIGHT = 5
    WRONG_SUMS = 6
    WRONG_BOUND = 7
    WRONG_CURVE = 8
    """The profit curve is wrong. Only the host checks this."""
