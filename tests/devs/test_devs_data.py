"""Tables, arrays, queues, arrays of ports, and the maths and draws of compiled functions."""

import heapq
import math
from collections import deque
from typing import NamedTuple

import numpy as np
import pandas
import pytest
from scipy import stats

from verikernels import InputError, Status, devs

SQUARES = tuple(k * k for k in range(1000))
PAIRS = tuple((k, k / 4) for k in range(1000))
GRID = np.arange(12.0).reshape(3, 4)


class Order(NamedTuple):
    operation: int
    place: int
    value: float


class Clerk(devs.Atomic):
    """Carries out one order a step on a queue and a heap, and notes what comes out."""

    orders = devs.Table(Order)
    capacity = devs.Parameter(int)
    n_notes = devs.Parameter(int)
    line = devs.Queue(float, capacity)
    heap = devs.PriorityQueue((int, float), capacity)
    notes = devs.Array((float, float), n_notes)
    at = devs.State(0)

    def time_advance(self):
        return 1 if self.at < len(self.orders) else math.inf

    def internal(self):
        operation, place, value = self.orders[self.at]
        taken = 0.0
        if operation == 0:
            self.line.appendleft(value)
        elif operation == 1:
            self.line.insert(place, value)
        elif operation == 2:
            self.heap.push((place, value))
        elif operation == 3:
            taken = self.line.pop(place)
        elif operation == 4:
            self.line.remove(value)
        elif operation == 5:
            taken = self.heap.pop()[1]
        else:
            self.heap.remove((place, value))
        mixed = sum(k * x for k, x in enumerate(self.line, 1)) + (self.heap[0][1] if self.heap else 0)
        self.notes[self.at] = (taken, mixed)
        self.at += 1


def random_orders(rng, count, capacity):
    line, heap, orders, notes = deque(), [], [], []
    while len(orders) < count:
        operation, place, value, taken = (
            int(rng.integers(7)),
            int(rng.integers(-9, 9)),
            rng.integers(5) / 2,
            0,
        )
        if operation < 2 and len(line) < capacity:
            line.insert(place if operation else 0, value)
        elif operation == 2 and len(heap) < capacity:
            heapq.heappush(heap, (place, value))
        elif operation == 3 and -len(line) <= place < len(line):
            taken = line[place]
            del line[place]
        elif operation == 4 and value in line:
            line.remove(value)
        elif operation == 5 and len(heap) > capacity // 2:
            taken = heapq.heappop(heap)[1]
        elif operation == 6 and len(heap) > capacity // 2:
            place, value = heap.pop(rng.integers(len(heap)))
            heapq.heapify(heap)
        else:
            continue
        orders.append((operation, place, value))
        notes.append((taken, sum(k * x for k, x in enumerate(line, 1)) + (heap[0][1] if heap else 0)))
    return orders, notes


def test_queues_act_as_deque_and_heapq_do(solve):
    model, expected = devs.Coupled(), []
    for seed, capacity in enumerate((1, 2, 5, 13)):
        orders, notes = random_orders(np.random.default_rng(seed), 150 + seed, capacity)
        model.add(f"clerk{seed}", Clerk(orders=orders, capacity=capacity, n_notes=len(orders)))
        expected += notes
    states = solve(model, final_states=True).final_states
    assert [*zip(states["Clerk.notes.0"], states["Clerk.notes.1"], strict=True)] == expected


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ([(0, 0, 1), (1, 0, 1)], "the queue line is full; raise capacity"),
        ([(2, 0, 1), (2, 0, 1)], "the queue heap is full; raise capacity"),
        ([(0, 0, 1), (3, 1, 0)], "an index is outside the queue line"),
        ([(0, 0, 1), (4, 0, 2)], "not in the queue"),
        ([(2, 0, 1), (6, 1, 1)], "not in the queue"),
        ([(5, 0, 0)], "the queue heap is empty"),
        ([(0, 0, 1), (4, 0, 1), (0, 0, 1)], "an index is out of range"),
    ],
)
def test_a_wrong_use_of_a_queue_ends_the_run(solve, orders, message):
    (model := devs.Coupled()).add("clerk", Clerk(orders=orders, capacity=1, n_notes=2))
    solution = solve(model)
    assert solution.status == Status.ERROR and message in solution.message


class Reading(NamedTuple):
    x: float

    def level(self):
        return math.log10(self.x)


class Analyst(devs.Atomic):
    hours = devs.Table(float)
    rates = devs.Table(float)
    matrix = devs.Table(int, axes=2)
    x = devs.Parameter(float)
    loads = devs.Array(float, 4)
    maths = devs.State((0.0,) * 6)
    data = devs.State((0.0, 0, 0, 0.0, 0, False, 0.0))
    draws = devs.State((0.0, 0.0, 0, 0.0, 0))

    @property
    def cube_root(self):
        return self.x ** (1 / 3)

    def start(self):
        x, k = self.x, int(100 * self.x)
        self.maths = (math.log(x), x**2, self.cube_root, np.exp(x), Reading(x).level(), round(x, 2))
        self.loads[:] = self.matrix[k % 2]
        self.loads[k % 4] -= GRID[1, k % 4]
        whole, quarter = PAIRS[k]
        rate, place = np.interp(x, self.hours, self.rates), np.searchsorted(self.hours, x, side="right")
        self.data = (
            rate,
            place,
            SQUARES[k] + whole,
            quarter,
            np.argmin(self.loads),
            k in SQUARES,
            self.loads.sum(),
        )
        rng = self.rng
        self.draws = (
            rng.gamma(2, 3),
            rng.triangular(0, 1, 4),
            rng.poisson(30),
            rng.choice(self.rates),
            rng.integers(5),
        )


def analysts(x):
    tables = {"hours": [0, 2, 5, 10], "rates": [1, 4, 2, 8], "matrix": [[1, 2, 3, 4], [8, 7, 6, 5]]}
    (model := devs.Coupled()).add("analysts", Analyst(x=x, **tables), len(x))
    return model


def test_maths_and_data_give_what_numpy_gives(solve):
    x = np.random.default_rng(0).uniform(0.01, 9.99, 40)
    states, k = solve(analysts(x), final_states=True).final_states, (100 * x).astype(int)
    loads = np.array([[1, 2, 3, 4], [8, 7, 6, 5]])[k % 2] - np.eye(4)[k % 4] * GRID[1]
    maths = np.log(x), x * x, np.cbrt(x), np.exp(x), np.log10(x), x.round(2)
    data = np.interp(x, [0, 2, 5, 10], [1, 4, 2, 8]), np.digitize(x, [0, 2, 5, 10]), k * k + k, k / 4
    data += loads.argmin(axis=1), np.isin(k, SQUARES), loads.sum(axis=1)
    for name, columns in (("maths", maths), ("data", data)):
        for at, column in enumerate(columns):
            # The library's functions are within a unit in the last place, and so are NumPy's.
            np.testing.assert_allclose(states[f"Analyst.{name}.{at}"], column, rtol=1e-15)
    assert states["Analyst.loads"].tolist() == loads.ravel().tolist()


def test_rng_has_the_distributions_of_numpy():
    states = devs.solve(analysts(np.ones(4000)), final_states=True, backend="cpu").final_states
    gamma, triangular, poisson, chosen, whole = (states[f"Analyst.draws.{at}"] for at in range(5))
    assert stats.kstest(gamma, stats.gamma(2, scale=3).cdf).pvalue > 1e-3
    assert stats.kstest(triangular, stats.triang(0.25, scale=4).cdf).pvalue > 1e-3
    assert abs(poisson.mean() - 30) < 4 * math.sqrt(30 / 4000)
    for draws, values in ((chosen, [1, 2, 4, 8]), (whole, range(5))):
        found, counts = np.unique(draws, return_counts=True)
        assert found.tolist() == [*values] and stats.chisquare(counts).pvalue > 1e-3


def test_a_table_is_the_same_in_any_form():
    rows = [(1, 2, 0.5), (3, 4, 1.5)]
    frame = pandas.DataFrame(rows, columns=Order._fields).assign(note="x").iloc[:, ::-1]
    forms = rows, [*map(list, rows)], np.array(rows), frame, frame.to_dict("list"), frame.to_records()
    assert len({Clerk(orders=form, capacity=1, n_notes=1)._initial["orders"] for form in forms}) == 1


def test_a_table_is_copied_when_it_is_given():
    column = np.zeros(3)
    clerk = Clerk(orders={"operation": 0, "place": 0, "value": column}, capacity=1, n_notes=1)
    column += 1
    assert not clerk._initial["orders"].columns[2].any()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"orders": {"operation": [1], "place": [1], "valu": [1]}}, "no column value; did you mean 'valu'"),
        ({"orders": {"operation": [1], "place": [1, 2], "value": 0}}, "columns that have one length"),
        ({"orders": [(1, 0.5, 1)]}, "the column place: 0.5 is not a valid int"),
        ({"orders": [(1, 1, math.nan)]}, "the column value: it has a missing value"),
        ({"orders": [(1, 1)]}, "does not have the type Order"),
        ({"orders": "log.csv"}, "is not a table of Order"),
        ({"orders": None}, "orders has no default"),
        ({"capacity": -1}, "capacity is the size of line, and so must be from 0 to"),
        ({"n_notes": [1, 2**21]}, "n_notes is the size of notes"),
    ],
)
def test_wrong_data_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        Clerk(**{"orders": [], "capacity": 1, "n_notes": 1} | values)


@pytest.mark.parametrize(
    "text",
    [
        "time,work\n1.5,2\n3,4.25\n",
        "\ufeffCalls of May\r\n\r\nWork;Agent;TIME\r\n2;Ann;1,5\r\n\r\n4,25;Bo;3\r\n",
        "time\twork\n1.5\t2\n3\t4.25\n\n",
    ],
)
def test_columns_are_read_as_people_save_them(tmp_path, text):
    (path := tmp_path / "log.csv").write_text(text, "utf-8")
    columns = devs.read_columns(path, "time", "work")
    assert {name: column.tolist() for name, column in columns.items()} == {
        "time": [1.5, 3],
        "work": [2, 4.25],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,wrok\n1,2\n", "no column 'work'"),
        ("time,work\n1,\n2,3\n", "line 2"),
        ("time,work\n", "no rows"),
    ],
)
def test_a_faulty_file_of_columns_is_refused(tmp_path, text, message):
    (path := tmp_path / "log.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        devs.read_columns(path, "time", "work")


def test_a_row_of_totals_is_not_taken_for_an_arrival(tmp_path):
    (path := tmp_path / "log.csv").write_text("agent,time,minutes\nAnn,1,2\nBo,3,4\nTotal,4,6\n", "utf-8")
    with pytest.raises(InputError, match="line 4 looks like a total"):
        devs.read_columns(path, "time")
    assert devs.read_columns(path, "work", rows="1-3", columns={"work": "minutes"})["work"].tolist() == [2, 4]


class Letter(NamedTuple):
    to: int
    weight: float


class Office(devs.Atomic):
    """Each step it sends two letters by one way, and one by the last. It counts what comes by each way."""

    ways = devs.Parameter(int)
    step = devs.State(0)
    heard = devs.Array(int, ways)
    inp = devs.Input(Letter, size=ways)
    out = devs.Output(Letter, limit=3, size=ways)
    ticks_out = devs.Output(int)

    def time_advance(self):
        return 1 if self.step < 6 else math.inf

    def output(self):
        way = self.step % len(self.out)
        for to in (way, way, -1):
            self.out[to].send(Letter(to, self.now / 2))
        if self.step == 4:
            self.ticks_out.send(self.step)

    def internal(self):
        self.step += 1

    def external(self, elapsed):
        for way, port in enumerate(self.inp):
            self.heard[way] += len(port)


def post():
    inner, model = devs.Coupled(), devs.Coupled()
    small = inner.add("small", Office(ways=2))
    inner.connect(inner.input("inp", Letter, size=2), small.inp[::-1])
    inner.connect(small.out, inner.output("out", Letter, size=2))
    large, boxes = model.add("large", Office(ways=3), 2), model.add("boxes", inner, 3)
    model.connect(large.out[0], boxes.inp[:, 0])
    model.connect(large.out[1, 1], boxes.inp[0, 1])
    model.connect(boxes.out[2], large.inp[1, :2])
    model.connect(large.out[1, [0, 0, 1]], model.output("mail", Letter, size=3))
    model.connect(large.ticks_out, model.output("ticks", int))
    model.observe("heard", large.heard[1, 1:])
    return model


def test_a_message_takes_only_its_own_port(solve):
    solution = solve(post(), final_states=True, outputs=True)
    assert solution.final_states["Office.heard"].tolist() == [0, 0, 0, 6, 12, 0, 4, 4, 0, 4, 0, 10]
    assert solution.observables["heard"] == 12
    kept = solution.outputs
    assert (kept["ticks.time"].tolist(), kept["ticks.sender"].tolist()) == ([5, 5], [0, 1])
    assert kept["mail.time"].tolist() == [1] * 4 + [2] * 2 + [4] * 4 + [5] * 2
    assert kept["mail.index"].tolist() == [0, 1, 0, 1, 2, 2] * 2 and (kept["mail.sender"] == 1).all()
    assert (kept["mail.message.weight"] == kept["mail.time"] / 2).all()


def test_a_trace_has_names(solve):
    trace = solve(post(), 6, trace=True, replicate=[0, 1]).trace
    table = devs.trace_table(trace, 1).query("time == 5 and kind == 'output'")
    own = table[table.component == "large[1]"]
    assert own.port.tolist() == ["out[1]", "out[1]", "out[2]", "ticks_out"]
    np.testing.assert_equal(own[["message_to", "message"]].values.T, [[1, 1, -1, np.nan], [np.nan] * 3 + [4]])
    assert table.component.iloc[-1] == "boxes[2].small"
    with pytest.raises(InputError, match="give run"):
        devs.trace_table(trace)
