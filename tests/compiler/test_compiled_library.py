"""The library's maths against the host's, and its draws against SciPy's distributions."""

import math
from functools import partial

import numpy as np
import pytest
from scipy import stats

from verikernels._compiler.library import catalogue, elementary, functions, special
from verikernels._compiler.numerical import interpreter
from verikernels._compiler.point_functions import launch
from verikernels._compiler.point_functions.program import translate_function
from verikernels._runtime.backends import to_host

EDGES = [0.0, 0.5, 1.0, 2.0, 3.0, 5e-324, 1e-300, 1e300, 709.5, 710.3, 745.0, 171.5, math.inf, math.nan]
OF_MATH = {one.__name__: one for one in catalogue.RAISING if not isinstance(one, np.ufunc)}
OF_TWO = ("atan2", "hypot", "pow")


def arguments_for(name, size):
    rng = np.random.default_rng(7)
    spread = rng.choice([-1, 1], size) * 10 ** rng.uniform(-20, 13, size)
    first = np.concatenate([rng.uniform(-1, 1, size), rng.uniform(-30, 30, size), spread])
    edges = np.array([*EDGES, *(-x for x in EDGES)])
    if name not in OF_TWO:
        return [np.concatenate([first, edges])]
    second = rng.choice([*rng.uniform(-9, 9, size), *range(-9, 9)], len(first))
    return [
        np.append(own, edge) for own, edge in zip((first, second), np.meshgrid(edges, edges), strict=True)
    ]


@pytest.mark.parametrize("name", OF_MATH)
def test_a_function_is_the_host_s_but_for_rounding(name):
    original, ours = OF_MATH[name], catalogue.RAISING[OF_MATH[name]]
    # The host's own functions err by up to a unit, and its gamma functions by several.
    units = {"log": 1, "log2": 1, "exp": 1, "pow": 3, "sin": 1, "cos": 1, "gamma": 4000, "lgamma": 100}.get(
        name, 5
    )
    for row in zip(*(column.tolist() for column in arguments_for(name, 2000)), strict=True):
        found = ours(*row)
        try:
            expected = original(*row)
        except (ValueError, OverflowError):
            assert not math.isfinite(found), row
            continue
        if name in ("sin", "cos", "tan") and abs(row[0]) > elementary.LARGEST_ANGLE:
            assert math.isnan(found)
        elif math.isfinite(expected):
            scale = max(abs(expected), {"lgamma": 10, "gamma": 1e-290}.get(name, 0))
            assert abs(found - expected) <= units * math.ulp(scale), row
        else:
            assert repr(found) == repr(expected), row


def test_results_that_a_float_can_hold_are_exact():
    for k in range(1, 23):
        assert elementary.log10(10.0**k) == k == elementary.log2(2.0**k) == elementary.cbrt(float(k**3))
        assert elementary.power(10.0, k) == 10**k and elementary.power(k * k, 1.5) == k**3
        assert special.gamma(k) == math.factorial(k - 1)


def test_round_decides_ties_as_python_does():
    for digits in range(5):
        for x in (np.arange(-3000, 3000) / 10 ** (digits + 1)).tolist():
            assert functions.round_to_digits(x, digits) == round(x, digits)


def test_whole_number_functions():
    for n in range(40):
        assert [functions.comb(n, k) for k in range(42)] == [math.comb(n, k) for k in range(42)]
        assert functions.gcd(n, -12) == math.gcd(n, -12)
    assert [functions.factorial(n) for n in range(19)] == [math.factorial(n) for n in range(19)]
    with pytest.raises(AssertionError, match="an int ends at 2"):
        functions.factorial(19)


def test_compiled_maths_gives_the_interpreter_s_bits(compiler):
    names = [name for name in OF_MATH if name not in OF_TWO]
    calls = [f"catalogue.RAISING[math.{name}]" for name in (*names, *OF_TWO)]
    used = [f"g{at}(x{', y' * (at >= len(names))})" for at in range(len(calls))]
    head = "from verikernels._compiler.library import catalogue\n"
    head += "".join(f"g{at} = {call}\n" for at, call in enumerate(calls))
    function = compiler.define(f"{head}def f(x, y):\n    return {', '.join(used)}, np.logaddexp(x, y)")
    x, y = arguments_for("pow", 300)
    found = np.array([answer["value"] for answer in compiler.run(function, x=x, y=y)])
    expected = np.array([compiler.interpret(function, row, x=x, y=y)["value"] for row in range(len(x))])
    assert np.array_equal(np.isnan(found), np.isnan(expected))
    assert np.array_equal(*(np.nan_to_num(one).view(np.int64) for one in (found, expected)))


def test_the_interpreter_notices_a_wrong_function(monkeypatch):
    wrong = partial(interpreter._held_against, math.exp, lambda x: math.exp(x) * (1 + 1e-9))
    monkeypatch.setitem(interpreter._REPLACEMENTS, math.exp, wrong)
    with pytest.raises(interpreter.DisagreementError, match=r"exp\(1.0,\) is 2.718"):
        interpreter.interpreted(math.exp)(1.0)


def weighted(values, chances):
    return stats.rv_discrete(values=(values, chances))


DRAWS = {
    "random()": stats.uniform(),
    "uniform(-2, 5)": stats.uniform(-2, 7),
    "integers(7)": stats.randint(0, 7),
    "integers(-3, 3, endpoint=True)": stats.randint(-3, 4),
    "integers(3 * 2**50)": stats.uniform(0, 3 * 2**50),
    "choice(5)": stats.randint(0, 5),
    "choice((2, 4, 9), p=[0.2, 0.0, 0.8])": weighted([2, 9], [0.2, 0.8]),
    "normal(3, 2)": stats.norm(3, 2),
    "standard_normal()": stats.norm(),
    "exponential(4)": stats.expon(scale=4),
    "lognormal(1, 0.5)": stats.lognorm(0.5, scale=math.e),
    **{f"gamma({shape}, 2)": stats.gamma(shape, scale=2) for shape in (0.05, 1, 2.5, 1e6)},
    **{f"weibull({shape})": stats.weibull_min(shape) for shape in (0.5, 3)},
    **{f"triangular(1, {mode}, 5)": stats.triang((mode - 1) / 4, 1, 4) for mode in (1, 2, 5)},
    **{f"poisson({mean})": stats.poisson(mean) for mean in (0.3, 9.9, 10, 47.5, 3000)},
    "poisson(1e14)": stats.norm(1e14, 1e7),
    **{
        f"binomial({n}, {p})": stats.binom(n, p)
        for n, p in (
            (1, 0.3),
            (19, 0.5),
            (20, 0.5),
            (100, 0.93),
            (1000, 0.011),
            (10**5, 0.7),
            (10**12, 3e-12),
        )
    },
    "binomial(10**14, 0.5)": stats.norm(5e13, 5e6),
}


def fit_of(numbers, distribution):
    """The p-value of Kolmogorov's test, or of Pearson's for whole numbers."""
    if not hasattr(distribution, "pmf"):
        return stats.kstest(numbers, distribution.cdf).pvalue
    edges = np.unique(distribution.ppf(np.linspace(1e-4, 1 - 1e-4, 200)))
    edges = edges[distribution.sf(edges) > 1e-9]
    assert (distribution.pmf(np.unique(numbers)) > 0).all()
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(numbers)
    return stats.chisquare(
        np.bincount(np.searchsorted(edges, numbers), minlength=len(expected)), expected
    ).pvalue


def test_each_distribution_passes_a_test_against_scipy_s(compiler):
    function = compiler.define(f"def f(rng):\n    return {', '.join(f'rng.{call}' for call in DRAWS)}")
    size, program = 400_000, translate_function(function, {}, None, 1)
    found = launch.run(program, {"rng": np.arange(size)}, np.zeros(1, int), size, compiler.backend)
    numbers = to_host(found.outputs["value"])
    for (call, distribution), own in zip(DRAWS.items(), numbers.T, strict=True):
        assert fit_of(own, distribution) > 1e-4, call
    assert abs(stats.spearmanr(numbers[:40_000]).statistic - np.eye(len(DRAWS))).max() < 5 / 200
    for row in range(300):
        assert numbers[row].tolist() == [*compiler.interpret(function, row)["value"]]


def test_the_test_of_a_distribution_can_fail():
    rng = np.random.default_rng(0)
    assert fit_of(rng.poisson(10.05, 400_000), stats.poisson(10)) < 1e-4
    assert fit_of(rng.gamma(2.52, 2, 400_000), stats.gamma(2.5, scale=2)) < 1e-4


def test_draws_at_the_ends_of_their_ranges(cpp_compiler):
    calls = "rng.poisson(0), rng.binomial(0, 0.5), rng.binomial(9, 0), rng.binomial(9, 1), rng.gamma(0)"
    assert cpp_compiler.agree(f"def f(rng):\n    return {calls}")[0]["value"].tolist() == [0, 0, 0, 9, 0]
