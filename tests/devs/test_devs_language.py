"""The subset means what Python means, and all else is refused with its line."""

import math
import textwrap
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from verikernels import InputError, Status, devs

TABLE = (2, 0.5, 7)


class Colour(IntEnum):
    RED = 1
    BLUE = 2


class Point(NamedTuple):
    x: float
    y: float = 1

    def size(self):
        return abs(self.x) + abs(self.y)


def first_factor(n, start=2):
    for factor in range(start, n):
        for other in range(n, 1, -1):
            if other < factor:
                break
            if other % 5 == 0:
                continue
            if factor * other == n:
                return factor, True
    return n, False


def random_sign(unit):
    return 1 if unit.random() < 0.5 else -1


class Base(devs.Atomic):
    calls = devs.State(0)

    def bump(self):
        self.calls += 1
        return self.calls


class Calculator(Base):
    SCALE = 3
    a = devs.Parameter(float)
    b = devs.Parameter(float)
    i = devs.Parameter(int)
    j = devs.Parameter(int)
    division = devs.State((0.0, 0.0, 0.0, 0, 0, 0.0))
    rounding = devs.State((0, 0, 0, 0, 0.0, 0.0))
    bits = devs.State((0, 0, 0, False, False))
    functions = devs.State((0.0,) * 8)
    flow = devs.State((0, False, 0.0, 0, 0.0))
    point = devs.State(Point(0))
    one = other = devs.State(0)
    searches = devs.State((0, 0, 0.0, 0.0, False, False, False))
    kept = devs.State((0, 0.0, 0, 0.0, False, False))
    queue = devs.Queue(int, 3)

    @property
    def twice(self):
        return 2 * self.a

    def bump(self):
        return 10 * super().bump()

    def start(self):
        a, b, i, j = self.a, self.b, self.i, self.j
        self.division = (a // b, a % b, i / j, i // j, i % j, a * b + a)
        self.rounding = (round(a), int(a), math.floor(a), math.ceil(a), min(a, i, b), max((j, b)))
        self.bits = (i & j | ~i ^ 5, i >> abs(j), i << 3, -3 < i <= j != 2, j in (Colour.RED, 3) or not i)
        small, size = a % 50, abs(a) + 1e-9
        logarithms = (devs.log(size), devs.exp(-small * 15), devs.power(size, b % 3), devs.power(b, j))
        log, exp, power, whole_power = logarithms
        self.functions = (
            log,
            exp,
            power,
            whole_power,
            devs.sin(small),
            devs.cos(small),
            math.sqrt(size),
            self.normal(1, 2),
        )
        total = 0
        for k in range(4):
            if len(self.queue) == 3:
                total += self.queue.popleft() / 4
            self.queue.append(i + k)
        self.queue[-1] *= self.SCALE
        factor, is_found = first_factor(abs(i))
        order = self.calls + self.bump() - self.calls * (i > 0 and self.bump() > 0)
        self.flow = (factor, is_found, total + self.queue.pop() + self.queue[j % 2], order, TABLE[i % 6 - 3])
        a, b = b, a
        self.point = Point(y=self.twice if a > b else j, x=Point(a).size())
        self.one, self.other = i, j
        self.search(i, j)
        self.keep(i, j)

    def search(self, i, j):
        total = sum((j * k for k, j in enumerate(self.queue, 1) if j % 3), j)
        for k, step in enumerate([1, j, 3, 4]):
            if step < 0:
                continue
            if step == i % 5:
                break
            total += k * step**2
        least = min((k / 2 for k in self.queue if k > 0), default=float("inf"))
        is_any = any(self.bump() > i + k for k in range(3)) and all(self.queue)
        is_in = (2 * j in self.queue) ^ (i not in range(0, 30, 3)) ^ (j in [1, 2]) ^ (i in {0, 5})
        self.searches = (
            total,
            sum(k > j for k in TABLE),
            least,
            max(self.queue),
            is_any,
            is_in,
            bool(self.queue),
        )

    def keep(self, i, j):
        point, count = Point(i, j), 0
        turns, size = range(j), point.size
        point, j = Point(0), 50
        for _ in turns:
            count += 1
        if i == 99:
            print(f"{self.twice:.1f}", list(self.queue), size(), Colour(1).name)
        is_less, is_more = (i % 2, count) < (1, 2), Point(i % 2, count) >= (1, 2)
        self.kept = (count, size(), random_sign(self), point.x + j, is_less, is_more)


def test_arithmetic_is_python_s(solve):
    rng = np.random.default_rng(0)
    edges = [
        (0.5, 1),
        (1.5, -1),
        (2.5, 0.1),
        (-0.5, 3),
        (-2.5, -0.5),
        (0, -2),
        (6, 0.1),
        (-1e-300, 7),
        (1e15, 0.3),
    ]
    for scale in (1, 30, 1e6):
        a, b = np.r_[edges, rng.normal(0, scale, (55, 2))].T
        i, j = rng.integers(-40, 41, 64), rng.choice([-7, -2, -1, 1, 2, 3, 9], 64)
        (model := devs.Coupled()).add("all", Calculator(a=a, b=b, i=i, j=j), 64)
        solution = solve(model, final_states=True)
        assert solution.status == Status.OK, solution.message
        assert (solution.final_states["Calculator.division.1"] == a % b).all()
        assert (solution.final_states["Calculator.one"] == i).all()


@pytest.mark.parametrize(
    ("ours", "theirs", "low", "high"),
    [
        (devs.log, math.log, 0.5, 2),
        (lambda x: devs.log(2**x), lambda x: math.log(2**x), -1074, 1023),
        (devs.exp, math.exp, -750, 709),
        (devs.sin, math.sin, -1e6, 1e6),
        (devs.cos, math.cos, -10, 10),
        (lambda x: devs.power(x, 0.5), math.sqrt, 0.7, 1.4),
    ],
)
def test_functions_are_within_two_units_in_the_last_place(ours, theirs, low, high):
    for x in np.random.default_rng(0).uniform(low, high, 3000).tolist():
        assert abs(ours(x) - theirs(x)) <= 2 * math.ulp(theirs(x)), x


class Dice(devs.Atomic):
    draws = devs.State((0.0, 0.0, 0.0))

    def start(self):
        self.draws = (self.random(), self.exponential(4), self.normal(3, 2))


def test_draws_have_their_distributions_and_are_independent():
    (model := devs.Coupled()).add("dice", Dice(), 5000)
    states = devs.solve(
        model, seed=[0, 0, 1], replicate=[0, 1, 0], final_states=True, backend="cpu"
    ).final_states
    for draws, law in zip(
        states.values(), (stats.uniform(), stats.expon(0, 0.25), stats.norm(3, 2)), strict=True
    ):
        assert stats.kstest(draws.ravel(), law.cdf).pvalue > 1e-3
    columns = np.concatenate([*states.values(), np.roll(states["Dice.draws.0"], 1, axis=1)])
    assert abs(np.corrcoef(columns) - np.eye(12)).max() < 4 / math.sqrt(5000)


MODEL = """import math, random
import numpy as np
from verikernels import devs
class Unit(devs.Atomic):
    rate = devs.Parameter(1.0)
    n = devs.State(0)
    queue = devs.Queue(int, 2)
    inp = devs.Input(int)
    out = devs.Output(int)
    def external(self, elapsed): pass
    def {}
def build():
    model = devs.Coupled()
    units = model.add("units", Unit(), 3)
    {}
    return model
"""


def flattened(tmp_path, method="internal(self): pass", wiring="pass"):
    path = tmp_path / "shop.py"
    path.write_text(MODEL.format(textwrap.indent(method, " " * 8).lstrip(), wiring))
    return devs.flatten(devs.build(path))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = np.zeros(self.n)", "must have constant sizes"),
        ("x = np.zeros(999)", "declare a devs.Array"),
        ("try: pass\nfinally: pass", "`try:` is not in the subset"),
        ("x = self.queue == 0", "cannot be compared"),
        ("x = min(((1, 2), (0, 3)))", "a number is needed"),
        ("x = min(self.queue, key=abs)", "takes a sequence, and optionally default"),
        ("x = enumerate(self.queue)", "only as the sequence of a for loop"),
        ("x = self.queue if self.n else self.inp", "keep to one type"),
        ("print(self.queue.pop())", "leaves print out"),
        ("print(f'{self.normal(0, 1):.2f}')", "leaves print out"),
        ("self.n == 1", "does nothing"),
        ("self.queue.pop", "does nothing"),
        ("n = 1", "never read; did you mean self.n"),
        ("self.n = rate", "did you mean self.rate"),
        ("x = Unit.n.size", "no attribute size"),
        ("x = 'idle'", "IntEnum"),
        ("x = isinstance(self.rate, int)", "only for tuple"),
        ("x = self.rng.gama(1)", "did you mean 'gamma'"),
        ("x = random.random()", "use self.rng"),
        ("x = np.sort([2, 1])", "np.sort cannot be compiled"),
        ("self.n = self.rate", "self.n takes int, but is given float"),
        ("self.rate = 2", "is a parameter"),
        ("self.m = 2", "self.m is not a state"),
        ("x = self.rat", "did you mean 'rate'"),
        ("x = y", "the name y is not defined"),
        ("if self.n: y = [1]\nx = y", "y may not be set"),
        ("x = 1\nif self.n: x = (1, 2)", "keep to one type"),
        ("x = self.n or 2", "need a bool"),
        ("self.internal()", "recursion"),
        ("self.out.send(1)", r"sent only in output\(\)"),
        ("for x in self.inp: pass", r"read only in external\(\)"),
        ("self.queue.push(1)", "no method push"),
        ("self.queue.append()", "does not take these arguments"),
        ("x = self.queue[0.5]", "must be an int"),
        ("for x in self.n: pass", "a range, tuple, array, queue or input port is needed"),
        ("x = 10**16", r"exceeds 2\*\*53"),
    ],
)
def test_python_outside_the_subset_is_refused_with_its_line(tmp_path, body, message):
    line = 12 + body.count("\n") * ("try" not in body)
    with pytest.raises(InputError, match=f"shop.py, line {line}, in Unit: .*{message}"):
        flattened(tmp_path, f"internal(self):\n{body}")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("output(self): self.n += 1", r"output\(\) may not change"),
        ("output(self): self.out.send(0.5)", "the port out takes int, but is given float"),
        ("time_advance(self): return self.exponential(1)", r"time_advance\(\) may not .* draw"),
        ("time_advance(self): return self.rng.random()", r"time_advance\(\) may not .* draw"),
        ("time_advance(self): pass", "the time advance takes float, but is given None"),
        ("time_advance(self):\nif self.n: return 1", "can end without returning"),
        ("external(self): pass", r"external\(self\): too many"),
        ("time_advence(self): return 1", "nothing uses time_advence; did you mean time_advance"),
        ("ouput(self): self.out.send(1)", "did you mean output"),
        ("internal(self): self.n += 1", "internal would never run; add the method time_advance"),
        ("time_advance(self): return 1", "nothing would be sent on out"),
        ("internal(self) pass", "not valid Python"),
    ],
)
def test_a_wrong_method_is_refused(tmp_path, method, message):
    with pytest.raises(InputError, match=f"shop.py, line 1[012].*{message}"):
        flattened(tmp_path, method)


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        (
            "model.connect(units.out, units.input)",
            "line 15: units has no port or state 'input'; did you mean 'inp'",
        ),
        ("model.connect(units.inp, units.out)", "units.inp cannot be a source"),
        ("model.connect(units.out, model.output('x', float))", "units.out sends int, but x takes float"),
        ("model.connect(units.out, units.inp[:2])", "units.out and units.inp cannot be paired"),
        ("model.connect(units.out[3], units.inp)", "units.out: index 3 is out of bounds"),
        ("model.connect(units.out, devs.Coupled().output('x', int))", "x belongs to another"),
        ("model.connect(model.input('a', int), model.output('b', int))", "both this model's own"),
        ("model.connect(Unit.out, units.inp)", "what add returned"),
        ("model.add('units', Unit())", "'units' is used twice"),
        ("model.add('more', Unit)", r"write Unit\(\)"),
        ("model.add('more', Unit(), 2.5)", "must be whole numbers"),
        ("model.add('more', Unit(), (10**6, 10**6))", "the limit is"),
        ("model.add('more', Unit(n=[1, 2]), 3)", "more: n has 2 values for 3"),
        ("model.add('more', Unit(n=0.5))", "Unit.n: 0.5 is not a valid int"),
        ("model.add('more', model)", "more contains itself"),
        ("model.observe('x', units.inp)", "cannot be observed"),
        ("model.derive('x', lambda y: y)", "there is no observable 'y'"),
        ("del Unit.external", "messages to inp would be lost"),
        ("devs.State('idle')", "IntEnum"),
        ("model.add('more', Unit(n=np.zeros((2, 3))), (3, 2))", r"n has the shape \(2, 3\), but the part"),
        ("model.add('more', Unit(n=[[1], [1, 2]]), 2)", "different lengths"),
        ("model.add('more', unit := Unit()); unit.rate = 2", r"more: rate is set on the instance"),
        ("model.add('more', unit := Unit()); unit.jobs = devs.Input(int)", "declare jobs in the body"),
        ("units[0].out", r"as in units.name\[0\]"),
        ("1 / 0", "line 15: ZeroDivisionError"),
    ],
)
def test_wrong_wiring_names_the_component(tmp_path, wiring, message):
    with pytest.raises(InputError, match=message):
        flattened(tmp_path, wiring=wiring)


def test_code_too_deep_to_compile_is_refused(tmp_path):
    with pytest.raises(InputError, match="nested too deeply"):
        flattened(tmp_path, "internal(self):\n" + "if self.n: pass\nel" * 100 + "se: pass")


def test_the_next_process_finds_a_model_compiled(tmp_path):
    from verikernels._compiler.numba_loader import compiled
    from verikernels.devs.cpu.solve import entry_source

    small, large = (devs.flatten(devs.build("toggle", size=size))._program for size in (2, 9))
    assert small == large
    arguments = entry_source(small)
    compiled(*arguments)
    assert compiled.__wrapped__(*arguments).cache_hits == 1
