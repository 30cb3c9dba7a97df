"""Seeded random programs: the compiled code agrees with the interpreter, or the program is refused."""

import random
import re

import numpy as np
import pytest

from verikernels import InputError

HELPERS = """
TABLE, COUNTS = np.linspace(-1, 2, 4), (3, 1, 4, 1, 5)

def damped(x, limit=3):
    if abs(x) > limit:
        return limit / x
    return x

def bumped(v, k):
    v[k % 4] += 1
    return v

def either(v, w, x):
    if x > 0:
        return v * x
    return w.copy()
"""
FLOATS, INTS, ARRAYS = ("x", "y", "z"), ("i", "j"), ("a", "b", "c")
FORMS = {
    "F": [
        *("(F + F)", "(F - F)", "(F * F)", "F / (1 + abs(F))", "F // 0.7", "F % 1.3", "(-F)", "float(I)"),
        *("damped(F)", "min(F, F)", "(F if B else F)", "math.sin(F)", "np.tanh(F)", "math.erf(F)"),
        *("math.log(1 + F ** 2)", "abs(F) ** 0.3", "np.exp(-abs(F))", "math.atan2(F, F)", "round(F, 1)"),
        *("A[I % 4]", "A[-1]", "A.sum()", "(A @ A)", "max(A)", "TABLE[I % 4]", "a[I % 5]"),
        *("rng.normal(F)", "rng.random()", "rng.gamma(0.1 + abs(damped(F)))", "rng.choice(A)"),
    ],
    "I": [
        *("(I + I)", "(I - I)", "(I * I % 97)", "I // 3", "(I & I)", "int(damped(F) * 5)", "COUNTS[I % 5]"),
        *("int(A.argmax())", "rng.poisson(12.5)", "rng.binomial(abs(I), 0.3)", "(I if B else I)"),
    ],
    "B": ["(F < F)", "(I == I)", "(B and B)", "(B or B)", "(not B)", "(I < F <= I)", "(A > F).any()"],
    "A": [
        *("(A + A)", "(A * F)", "np.cos(A)", "A.copy()", "A[::-1]", "np.array([F, F, F, F])", "(TABLE - A)"),
        *(
            "either(A, A, F)",
            "bumped(A, I)",
            "np.where(A > F, A, F)",
            "rng.uniform(size=4)",
            "(A if B else A)",
        ),
    ],
}
LEAVES = {"F": [*FLOATS, "0.5", "2.25"], "I": [*INTS, "2", "7"], "B": ["(x > y)", "(i > 2)"], "A": ARRAYS}
STATEMENTS = [
    *("f = F", "f += F", "f, f = F, F", "n = I", "v[I % 4] = F", "v[I % 4] -= F", "v = A * 0.5"),
    *("v += A", "v[1:] = A[:-1]", "a, b = b, a"),
]

SHARING = [
    "v = A",
    "v = v",
    "b, c = A, A",
    "v = v + 1",
    "t = A + 1; v = t",
    "v[0] += 1",
    "a, b = b, a",
    "v += A",
]
"""Statements that give an array two names, and that show it."""


def expression(rng, form, depth):
    def filled(found):
        choices = FORMS[found[0]] if depth and rng.random() < 0.6 else LEAVES[found[0]]
        return expression(rng, rng.choice(choices), max(depth - 1, 0))

    return re.sub(r"\b[FIBA]\b", filled, form)


def block(rng, statements, depth, is_in_loop):
    lines = []
    for _ in range(rng.randint(1, 3) if depth < 2 or statements is SHARING else 6):
        heads = ["if B:", "for _ in range(I % 4):", "while rng.random() < 0.6:", "for z in A:"]
        if depth and rng.random() < 0.45:
            head = rng.choice(heads)
            lines += [
                expression(rng, head, 1),
                *block(rng, statements, depth - 1, is_in_loop or head != heads[0]),
            ]
            if head == heads[0] and rng.random() < 0.5:
                lines += ["else:", *block(rng, statements, depth - 1, is_in_loop)]
        elif is_in_loop and rng.random() < 0.15:
            lines.append(expression(rng, f"if B: {rng.choice(['break', 'continue'])}", 1))
        else:
            names = {"f": FLOATS, "n": INTS, "v": ARRAYS}
            form = re.sub(
                r"\b[fnv]\b", lambda found, n=names: rng.choice(n[found[0]]), rng.choice(statements)
            )
            lines.append(expression(rng, form, 2))
    return [f"    {line}" for line in lines]


def program(seed, statements):
    rng = random.Random(seed)
    start = "    z, j, a, b, c = 0.0, 1, np.full(4, x), TABLE * y, np.zeros(n)"
    end = "    return {'floats': (x, y, z), 'ints': (i, j), 'a': a, 'b': b, 'c': c}"
    return "\n".join([HELPERS, "def f(x, y, i, n, rng):", start, *block(rng, statements, 2, False), end])


def compare(compiler, seed, statements=STATEMENTS):
    """Returns how many points agreed, or None if the program is refused."""
    rng, function = np.random.default_rng(seed), compiler.define(source := program(seed, statements))
    columns = {
        "x": rng.normal(size=12),
        "y": rng.normal(size=12),
        "i": rng.integers(-5, 9, 12),
        "n": [4] * 12,
    }
    try:
        answers = compiler.run(function, **columns)
    except InputError as error:
        assert ".copy()" in str(error), source
        return None
    for row, found in enumerate(answers):
        if isinstance(found, str):
            if not re.search("2\\*\\*53|overflows|rng", found):
                with pytest.raises(IndexError):
                    compiler.interpret(function, row, **columns)
            continue
        for name, value in compiler.interpret(function, row, **columns).items():
            np.testing.assert_array_equal(found[name], value, f"{name} at {row} of seed {seed}\n{source}")
    return sum(isinstance(found, dict) for found in answers)


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_many_programs_in_cpp(cpp_compiler, first):
    counts = [compare(cpp_compiler, seed) for seed in range(first, first + 20)]
    assert sum(filter(None, counts)) >= 60


def test_a_few_programs_on_each_route(compiler):
    assert sum(filter(None, (compare(compiler, seed) for seed in range(100, 106)))) >= 24


def test_an_array_with_two_names_is_shared_or_refused(cpp_compiler):
    counts = [compare(cpp_compiler, seed, SHARING) for seed in range(60)]
    assert None in counts and sum(filter(None, counts)) >= 120
