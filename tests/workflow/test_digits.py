from decimal import Decimal, localcontext

import numpy as np
import pytest

from verisweep.study.digits import geometric, rounded


def test_rounding_is_that_of_printing():
    rng = np.random.default_rng(0)
    halves = [
        float(f"{digits}5e{power}") for digits, power in rng.integers([10**14, -30], [10**15, 5], (2000, 2))
    ]
    powers = 10.0 ** np.arange(-30, 30)
    edges = [0, 5e-324, 1.7e308, *powers, *np.nextafter(powers, 0), *(powers * (1 - 6e-16))]
    values = np.concatenate([rng.normal(size=20_000) * 10.0 ** rng.integers(-12, 18, 20_000), halves, edges])
    assert rounded(values).tolist() == [float(f"{value:.15g}") for value in values.tolist()]


@pytest.mark.parametrize(("start", "stop"), [(0.1, 1000), (-3, -1e-7), (1e-300, 1e300), (1, 10**30)])
def test_geometric_steps_are_those_of_decimal_arithmetic(start, stop):
    with localcontext(prec=40):
        first = Decimal(repr(start))
        growth = (Decimal(repr(stop)) / first).ln()
        expected = [float(f"{first * (growth * k / 3000).exp():.15g}") for k in range(3001)]
    assert geometric(start, stop, np.arange(3001), 3000).tolist() == expected
