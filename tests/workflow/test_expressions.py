import ast
import math
import random
import time
from fractions import Fraction

import numpy as np
import pytest

from verikernels import InputError
from verisweep.study.expressions import evaluation
from verisweep.study.expressions.parsing import Expression

TOY = "kernel: toy\n"


def values(text, **columns):
    columns = {name: np.array(column) for name, column in columns.items()}
    size = max(map(len, columns.values()), default=1)
    return Expression(text, "e", columns).evaluate(columns, size).tolist()


@pytest.mark.parametrize("exponent", [-200, -20, 0, 20, 200])
def test_comparisons_are_those_of_the_decimals_at_any_scale(exponent):
    a, b, c, above = ([float(f"{x}e{exponent}")] for x in ("0.1", "0.2", "0.3", "0.300000000000001"))
    for test in ("a + b <= c", "a + b == c", "a + b in [1, c]", "not a + b > c", "a + b < above"):
        assert values(test, a=a, b=b, c=c, above=above) == [True], test
    assert values("a + b != c or c < a + b or a + b - c != 0", a=a, b=b, c=c) == [False]
    assert values("c // a + int(c / a) + ceil((a + b) / a) + c % a", a=a, b=b, c=c) == [9]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("floor(100 * 0.29)", 29),
        ("int(-4.35 * 100)", -435),
        ("round(2.675, 2)", 2.68),
        ("round(1250, -2)", 1200),
        ("1 + 1e-30 > 1", True),
        ("1e16 + 3 - 1e16", 3),
        ("sqrt(0.3 - 0.1 - 0.2)", 0),
        ("int(1000 ** (1 / 3))", 10),
        ("floor(log10(0.7 + 0.2 + 0.1))", 0),
        ("pi / 2 == 1.5707963267948966", True),
        ("min(9007199254740993, 1e30)", 9007199254740993),
        ("9007199254740993 > 9007199254740992.0", True),
        ("3 ** 2000 > 2 ** 2000", True),
        ("false and 9 ** 9 ** 9 > 1", False),
        ("None if 0.1 + 0.2 > 0.3 else 'a'", "a"),
    ],
)
def test_values(text, expected):
    assert values(text) == [expected]


def test_a_row_does_not_depend_on_the_others():
    assert values("9007199254740993 // n if n else 0", n=[1, 0]) == [9007199254740993, 0]
    assert values("3 ** n", n=[39, -1, 700]) == [3**39, 1 / 3, 3**700]
    assert values("2 ** 60 + n if n else 0.5", n=[1, 0]) == [2**60 + 1, 0.5]


def test_where_sees_the_exact_value_of_a_derived_parameter(project):
    text = "sweep: [grid: {sleep_s: [0.1, 0.2]}]\nderived: {x: sleep_s + 0.2}\nwhere: x <= 0.3"
    assert project.load(TOY + text).points["x"].tolist() == [0.1 + 0.2]


def test_a_huge_power_is_refused_unless_its_point_is_dropped(project):
    sweep = TOY + "sweep: [grid: {seed: [2, 1e12]}]\n"
    with pytest.raises(InputError, match="thousands of digits"):
        project.load(sweep + "where: 3 ** seed % 7 == 2")
    with pytest.raises(InputError, match=r"derived\.x = inf"):
        project.load(sweep + "derived: {x: 3 ** seed % 7}")
    assert project.load(sweep + "derived: {x: 3 ** seed}\nwhere: seed < 9").points["x"].tolist() == [9]


def test_derived_values_have_the_bits_of_floating_point_arithmetic():
    x, y = np.random.default_rng(0).integers(1, 1000, (2, 2000)) / 100
    for text in ("x + y", "8 * x / (1 + y)", "x ** 2 - 200", "x ** 0.5", "x ** -1", "(x + 1e-3) % 0.25"):
        assert values(text, x=x, y=y) == eval(text).tolist()
    assert values("x ** y", x=x, y=y + 2) == [*map(math.pow, x, y + 2)]


def random_expression(rng, depth, functions):
    if not depth or rng.random() < 0.15:
        return rng.choice(["x", "y", "n", "m", "x", "n", "0.1", "0.3", "3", "10", "0", "9007199254740993"])
    a, b, c, d = (random_expression(rng, depth - 1, functions) for _ in range(4))
    test = rng.choice(["<", "<=", "==", "!=", ">"])
    return rng.choice(
        [
            *(f"({a} {sign} {b})" for sign in ("+", "+", "-", "-", "*", "*", "/", "//", "%")),
            f"({a} ** {rng.choice(['m', '2', '-1'])})",
            f"{rng.choice(['min', 'max'])}({a}, {b})",
            f"{rng.choice(functions)}({a})",
            f"round({a}, m)",
            f"({a} if {b} {test} {c} else {d})",
            f"({a} if {b} {test} {c} {rng.choice(['and', 'or'])} {d} in [0.3, 1] else {b})",
        ]
    )


def random_columns(rng):
    reals = [0.0, 0.1, 0.2, 0.3, -0.3, 0.7, 1.1, 2.5, 3.0, 2.675, 1e-20, 3e22, 1e-170]
    choices = {"x": reals, "y": reals, "n": [0, 1, -1, 3, 7, 100, 2**53 + 1, -(2**62)], "m": [-2, 0, 1, 2, 3]}
    return {name: rng.choices(options, k=12) for name, options in choices.items()}


class Fractions(ast.NodeTransformer):
    """Python's own evaluation, with every number a Fraction."""

    def visit(self, node):
        node = self.generic_visit(node)
        if isinstance(node, ast.Constant | ast.BinOp | ast.Call):
            inner = ast.Constant(repr(node.value)) if isinstance(node, ast.Constant) else node
            return ast.Call(ast.Name("F", ast.Load()), [inner], [])
        return node


@pytest.mark.parametrize("seed", range(4))
def test_columns_match_exact_arithmetic(seed):
    rng = random.Random(seed)
    names = {"F": Fraction, "floor": math.floor, "ceil": math.ceil}
    names["round"] = lambda x, digits=0: round(x, int(digits))
    for _ in range(100):
        left, right = (random_expression(rng, 2, ["floor", "ceil", "int", "abs", "round"]) for _ in range(2))
        columns = random_columns(rng)
        for text in (left, f"{left} <= {right}", f"floor({left})"):
            code = ast.unparse(Fractions().visit(ast.parse(text)))
            for row, found in enumerate(values(text, **columns)):
                point = {name: Fraction(repr(column[row])) for name, column in columns.items()}
                try:
                    exact = eval(code, names | point)
                except ZeroDivisionError:
                    continue
                if isinstance(found, int) or not exact:
                    assert found == exact, (text, point)
                elif 1e-300 < abs(exact) < 1e300:
                    # A float keeps its floating-point value while it has six right digits.
                    assert found == pytest.approx(float(exact), rel=1e-6, abs=0), (text, point)


@pytest.mark.parametrize("seed", range(4))
def test_a_column_equals_its_rows_alone_and_computed_exactly(seed):
    rng = random.Random(seed)
    for _ in range(60):
        text = random_expression(rng, 3, ["floor", "-", "abs", "sqrt", "exp", "log", "log10", "sin", "tan"])
        columns = random_columns(rng)
        alone = [values(text, **{n: c[row : row + 1] for n, c in columns.items()})[0] for row in range(12)]
        steps, arrays = (
            [("", ast.parse(text, mode="eval").body)],
            {n: np.array(c) for n, c in columns.items()},
        )
        with np.errstate(all="ignore"):
            exact = evaluation._exactly(steps, arrays, 12, None)
        for found in zip(values(text, **columns), alone, exact, strict=True):
            assert found[0] == found[1] == found[2] or all(v != v for v in found), (text, columns)


@pytest.mark.parametrize(
    "text", ["x + y <= 0.3", "floor(100 * x) % 2 == 0 and y != 0.5", "int(n / 2) + x ** y", "max(x - y, 0)"]
)
def test_a_million_rows_are_fast(text):
    n = np.arange(10**6)
    columns = {"n": n, "x": n // 1000 / 1000, "y": n % 1000 / 1000}
    started = time.process_time()
    result = Expression(text, "e", columns).evaluate(columns, n.size)
    assert time.process_time() - started < 3
    if text == "x + y <= 0.3":
        assert (result == (n // 1000 + n % 1000 <= 300)).all()
