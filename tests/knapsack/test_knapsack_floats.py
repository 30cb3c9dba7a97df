"""Floats that their shortest decimal would misread."""

import numpy as np
import pytest

from verikernels import InputError, knapsack
from verikernels._runtime.backends import to_host
from verikernels.knapsack.kernel import KERNEL
from verikernels.parameters import describe


@pytest.mark.parametrize("total", [3, 7, 11, 101, 1001])
def test_a_ratio_that_is_a_simple_fraction_gives_that_share(backend, total):
    shares, ones = np.arange(total + 1)[:12], np.ones(total, int)
    solution = knapsack.solve(ones, ones, capacity_ratio=shares / total, backend=backend)
    assert to_host(solution.profit).tolist() == shares.tolist()
    assert knapsack.solve(ones, ones, capacity_ratio=1 / total, backend=backend).profit == 1


def test_a_shorter_decimal_is_no_fraction():
    assert knapsack.solve([1] * 3, [1] * 3, capacity_ratio=0.333333333333, backend="cpu").profit == 0


def test_only_such_ratios_have_the_second_revision():
    ratios = np.array([1 / 3, 0.5, 0.1, np.nan, 0, 1, 1e300, 0.1 + 0.2, 1 / 1024])
    points = {name: one.column([None] * len(ratios)) for name, one in describe(KERNEL.parameters).items()}
    assert KERNEL.revisions(points | {"capacity_ratio": ratios}).tolist() == [2] + [1] * 8


@pytest.mark.parametrize(
    ("weights", "capacity"),
    [([2.0**60, 1024.0], 2**60 + 1024), (np.float32([2**30, 1]), 2**30 - 1), ([2**60 + 1, 1], 2.0**60)],
)
def test_a_whole_float_with_two_readings_is_refused(weights, capacity):
    with pytest.raises(InputError, match=r"may mean \d+ or \d+; give it as an int"):
        knapsack.solve([1, 1], weights, capacity, backend="cpu")
