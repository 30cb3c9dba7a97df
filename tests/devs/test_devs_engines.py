"""The semantics, on models that are none of the built-in ones."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from verikernels import InputError, Status, Verdict, devs
from verikernels.devs import Kind
from verikernels.devs.cpu.solve import CpuEngine
from verikernels.devs.problem.layout import At, Header


class Token(NamedTuple):
    hops: int
    worth: float


class Relay(devs.Atomic):
    """Sends a few tokens, and passes on those that it gets, after 0, 1 or 2 periods."""

    period = devs.Parameter(1.0)
    n_own = devs.State(0)
    wait = devs.State(0.0)
    mixed = devs.State(0.0)
    held = devs.Queue(Token, 5)
    left = devs.Input(Token)
    right = devs.Input(Token)
    out = devs.Output(Token, limit=5)
    count = devs.Output(int)

    def time_advance(self):
        return self.wait if self.held or self.n_own else math.inf

    def output(self):
        for token in self.held:
            self.out.send(token)
        if len(self.held) > 1:
            self.count.send(len(self.held))

    def internal(self):
        self.held.clear()
        if self.n_own:
            self.n_own -= 1
            self.held.append(Token(4, self.random()))
        self.wait = int(3 * self.random()) * self.period

    def external(self, elapsed):
        self.wait = max(self.wait - elapsed, 0)
        for token in self.left:
            self.take(token)
        for token in self.right:
            self.take(token._replace(worth=-token.worth))

    def take(self, token):
        self.mixed = self.mixed / 2 + token.worth
        if not token.hops:
            return
        if len(self.held) == 5:
            self.held.popleft()
        self.held.append(Token(token.hops - 1, self.mixed))


class Listener(devs.Atomic):
    heard = devs.State(0.0)
    n_ties = devs.State(0)
    counts = devs.Input(int)

    def time_advance(self):
        return math.inf if self.now > 5 else 1

    def external(self, elapsed):
        for count, weight in self.counts.latest():
            self.heard = self.heard / 3 + count * weight + elapsed

    def confluent(self):
        self.n_ties += len(self.counts)


def random_model(rng, n, depth=2):
    model = devs.Coupled()
    own = {"period": rng.choice([0.5, 1, 0.1], n), "n_own": rng.integers(0, 4, n)}
    relays, listeners = model.add("relays", Relay(**own), n), model.add("listeners", Listener(), 2)

    def some(count):
        return rng.integers(0, n, count)

    model.connect(relays.out[some(n)], relays.left[some(n)])
    model.connect(relays.out[some(n)], relays.right[0])
    model.connect(relays.count[:, None], listeners.counts, rng.integers(1, 4, (n, 2)))
    model.connect(model.input("inp", Token), relays.right[some(2)])
    model.connect(relays.out[some(2)], model.output("out", Token))
    if depth:
        inner = model.add("inner", random_model(rng, min(n, 3), depth - 1), 2)
        model.connect(inner.out, inner.inp[::-1])
        model.connect(relays.out[some(1)], inner.inp)
        model.connect(inner.out, relays.left[some(2)])
    model.observe("held", relays.held, time_average=True)
    model.observe("mixed", relays.mixed[::2], "max")
    model.observe("period", relays.period, "mean")
    model.observe("heard", listeners.heard)
    return model


@pytest.mark.parametrize(("seed", "n"), [(0, 1), (1, 2), (2, 3), (3, 7), (4, 12), (5, 30), (6, 33), (7, 150)])
def test_random_models_give_one_trace(solve, seed, n):
    options = {"trace": True, "max_events": 10**5, "final_states": True, "sample_interval": 1.5}
    solution = solve(random_model(np.random.default_rng(seed), n), 9, seed=[seed, 99], **options)
    trace = solution.trace
    assert (solution.verdict == Verdict.CHECKED).all() and set(Kind) <= set(trace.kind.ravel())
    assert (trace.elapsed == 0).any() and trace.n_received.max() > 3


@pytest.mark.parametrize("max_events", [1, 17, 60, 61])
def test_a_bounded_trace_has_whole_steps(solve, max_events):
    model = random_model(np.random.default_rng(0), 4)
    whole, cut = (solve(model, 5, trace=True, max_events=most).trace for most in (10**4, max_events))
    assert cut.component.tolist() == whole.component[whole.step < whole.step[max_events]].tolist()
    assert cut.n_events == whole.n_events == len(whole.step)


def test_a_cut_trace_is_a_limit(solve):
    model = into_sink(2, burst=3, first=[1, 2])
    whole, cut = (solve(model, trace=True, max_events=most) for most in (10, 9))
    assert (whole.status, whole.message, len(whole.trace.step)) == (Status.OK, "", 10)
    assert (cut.status, cut.verdict, cut.observables) == (Status.LIMIT, Verdict.CHECKED, whole.observables)
    assert "the first 5 of 10 events; raise max_events" in cut.message
    assert solve(model, max_events=9).status == Status.OK


class Pulse(devs.Atomic):
    """Sends its number `burst` times at each of the times `first`, `first + period`, and so on."""

    number = devs.Parameter(1)
    burst = devs.Parameter(1)
    period = devs.Parameter(math.inf)
    first = devs.State(0.0)
    out = devs.Output(int, limit=3)

    def time_advance(self):
        return self.first

    def output(self):
        for k in range(self.burst):
            self.out.send(self.number + k)

    def internal(self):
        self.first = self.period


class Sink(devs.Atomic):
    n_heard = devs.State(0)
    digits = devs.State(0)
    gap = devs.State(0.0)
    inp = devs.Input(int)

    def external(self, elapsed):
        self.gap = elapsed
        for number in self.inp:
            self.n_heard, self.digits = self.n_heard + 1, (10 * self.digits + number) % 10**15


def into_sink(count=(), **values):
    model = devs.Coupled()
    pulses, sink = model.add("pulses", Pulse(**values), count), model.add("sink", Sink())
    model.connect(pulses.out, sink.inp)
    for name in ("n_heard", "digits", "gap"):
        model.observe(name, getattr(sink, name))
    return model


def test_elapsed_time_is_from_the_last_transition(solve):
    assert solve(into_sink(2, first=[3, 7.5])).observables["gap"] == 4.5


def test_an_output_lives_one_step(solve):
    assert solve(into_sink(3, first=[1, 2, 2], number=[4, 5, 6])).observables["digits"] == 456


def test_a_bag_holds_every_message_by_sender_and_emission(solve):
    solution = solve(into_sink(5, number=[7, 1, 4, 0, 3], burst=[3, 3, 3, 0, 2]))
    assert solution.observables["digits"] == 78912345634 and solution.n_messages == 11


@pytest.mark.parametrize("count", [63, 64, 65, 1025, 40_000])
def test_few_senders_among_many(compiled, count):
    senders, first = np.unique([0, 31, 32, count // 2, count - 2, count - 1]), np.full(count, math.inf)
    first[senders] = 1 + np.arange(len(senders)) % 2
    solution = compiled(into_sink(count, first=first, number=np.arange(count) % 10))
    assert solution.observables["digits"] == int("".join(map(str, np.r_[senders[::2], senders[1::2]] % 10)))
    assert solution.verdict == Verdict.CHECKED


@pytest.mark.parametrize("count", [3, 3000])
def test_a_broadcast_reaches_its_receivers_alone(solve, count):
    model = devs.Coupled()
    pulse, sinks = model.add("pulse", Pulse(period=1)), model.add("sinks", Sink(), count)
    model.connect(pulse.out, sinks.inp[np.arange(300) * 7 % (count - 1)])
    solution = solve(model, 2)
    assert (solution.n_messages, solution.n_external) == (600, 2 * min(count - 1, 300))


def test_nesting_keeps_the_order_of_senders_and_every_path(solve):
    inner, model = devs.Coupled(), devs.Coupled()
    pulses, out = inner.add("pulses", Pulse(number=[1, 2, 3, 4]), 2), inner.output("out", int)
    inner.connect(pulses.out[::-1], out)
    first, boxes, sink = (
        model.add("first", Pulse(number=9)),
        model.add("boxes", inner, 2),
        model.add("sink", Sink()),
    )
    model.add("unheard", Pulse(burst=2))
    model.connect(boxes.out[[1, 0, 1]], sink.inp)
    model.connect(first.out, sink.inp)
    model.observe("digits", sink.digits)
    solution = solve(model)
    assert (solution.observables["digits"], solution.n_unrouted) == (9123344, 2)
    assert [devs.flatten(model).name(i) for i in (3, 5, 6)] == ["boxes[1].pulses[0]", "unheard", "sink"]


@pytest.mark.parametrize(("until", "n_heard"), [(0, 0), (2, 0), (2.5, 1), (8, 2), (8.01, 3)])
def test_until_is_exclusive(solve, until, n_heard):
    assert solve(into_sink(first=2, period=3), until).observables["n_heard"] == n_heard


def test_an_infinite_until_is_none():
    assert devs.solve(into_sink(first=2), math.inf, backend="reference").end_time == 2


def test_samples_and_time_averages(solve):
    model = into_sink(2, first=[2, 5])
    model.observe("mean_heard", model._parts["sink"].n_heard, time_average=True)
    model.derive("rate", lambda n_heard, time: n_heard / time)
    ended, stopped = (solve(model, until, sample_interval=2) for until in (None, 10))
    assert ended.series["n_heard"].tolist() == [0, 1, 1, 2] and stopped.series["time"].tolist() == [
        0,
        2,
        4,
        6,
        8,
    ]
    assert stopped.series["mean_heard"].tolist() == [0, 0, 2 / 4, 5 / 6, 9 / 8]
    assert (ended.observables["mean_heard"], stopped.observables["mean_heard"]) == (3 / 5, 13 / 10)
    assert (ended.observables["rate"], stopped.series["rate"][1], stopped.end_time) == (2 / 5, 1 / 2, 5)


@pytest.mark.parametrize("replicate", [[0], [0, 1]])
def test_a_derived_observable_may_be_written_for_numbers(replicate):
    model = into_sink(2, first=[2, 5])
    model.derive("spacing", lambda n_heard, time: time / n_heard if n_heard else -1)
    model.derive("larger", lambda n_heard, gap: np.max([n_heard, gap]))
    series = devs.solve(model, 7, sample_interval=3, replicate=replicate, backend="cpu").series
    assert (series["spacing"][-1].tolist(), series["larger"][-1].tolist()) == ([-1, 3, 3], [0, 2, 3])
    model.derive("root", lambda gap: math.sqrt(-gap))
    assert np.isnan(devs.solve(model, replicate=replicate, backend="cpu").observables["root"]).all()
    model.derive("wrong", lambda gap: gap.root)
    with pytest.raises(InputError, match=r"wrong \(test_devs_engines.py, line \d+\): AttributeError"):
        devs.solve(model, replicate=replicate, backend="cpu")


def test_a_model_may_be_empty(solve):
    assert solve(into_sink(0), 5).n_steps == solve(devs.Coupled(), trace=True).n_steps == 0


class Ticker(devs.Atomic):
    ticks = True
    period = devs.Parameter(1.0)
    last_gap = devs.State(0)
    out = devs.Output(bool)
    inp = devs.Input(bool)

    def time_advance(self):
        return self.period - self.now % self.period

    def output(self):
        self.out.send(True)

    def external(self, elapsed):
        self.last_gap = elapsed


def tickers(periods):
    model = devs.Coupled()
    part = model.add("tickers", Ticker(period=periods), 2)
    model.connect(part.out[0], part.inp[1])
    return model


def test_ticks_tie_exactly_and_stay_whole(solve):
    assert solve(tickers([10**14 + 1, 3 * (10**14 + 1)]), 4e15).n_confluent == 13
    assert "whole number" in solve(tickers([1, 0.5]), 9).message
    assert "whole number" in solve(tickers([2**52, 2**52])).message
    (model := tickers(1)).add("sink", Sink())
    with pytest.raises(InputError, match="Ticker has ticks = True, but Sink does not"):
        devs.flatten(model)


class Faulty(devs.Atomic):
    """At time 2, in about half of all runs, it goes wrong in the way that `how` says."""

    how = devs.Parameter(0)
    is_bad = devs.State(False)
    x = devs.State(0.0)
    queue = devs.Queue(int, 1)
    out = devs.Output(int)

    def time_advance(self):
        if self.is_bad and self.how < 3:
            return (-1, math.nan, 0)[self.how]
        return 1 if self.now < 4 else math.inf

    def output(self):
        self.out.send(1)
        if self.is_bad and self.how == 3:
            self.out.send(2)

    def internal(self):
        zero = len(self.queue)
        self.is_bad |= self.now == 2 and self.random() < 0.5
        if not self.is_bad:
            return
        assert self.how != 4, "the shop is shut"
        if self.how == 5:
            self.x = 1 / zero
        elif self.how == 6:
            self.queue.append(1)
            self.queue.append(2)
        elif self.how == 7:
            self.x = self.queue[zero]
        elif self.how == 8:
            self.x = self.exponential(1) + devs.log(zero)
        elif self.how == 9:
            self.queue.append((2**52 + zero) * 3)
        elif self.how == 10:
            self.x = round(math.inf + zero)
        elif self.how == 11:
            self.x = math.sqrt(zero - 1)
        elif self.how == 12:
            self.x = self.queue.popleft()
        while self.how == 13:
            self.x += 1


def faulty(how):
    inner, model = devs.Coupled(), devs.Coupled()
    inner.add("units", Faulty(how=[99, 99, 99, how]), 2)
    model.add("shops", inner, 2)
    return model


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        *enumerate(
            (
                *["time 2: its time advance is negative or NaN"] * 2,
                "time 2: it is in a zero-time loop",
                "time 3: the port out is overfull",
                "the shop is shut (test_devs_engines.py, line",
                "division by zero",
                "the queue queue is full",
                "an index is outside",
                "log needs a positive, finite number (test_devs_engines.py, line",
                "exceeds 2**53",
                "cannot be converted to an integer",
                "sqrt needs",
                "is empty",
            )
        )
    ],
)
def test_a_fault_ends_its_run_alone(solve, how, reason):
    solution = solve(
        faulty(how), replicate=np.arange(8), max_zero_time_steps=50, trace=True, sample_interval=1
    )
    failed = solution.status == Status.ERROR
    assert 0 < failed.sum() < 8 and (solution.verdict[failed] == Verdict.UNCHECKED).all()
    assert (solution.verdict[~failed] == Verdict.CHECKED).all() and (solution.n_internal[~failed] == 16).all()
    for message in solution.message[failed]:
        assert message.startswith("shops[1].units[1] at time") and reason in message


def test_endless_loops_end(compiled):
    assert "iterations in one transition" in max(compiled(faulty(13), replicate=np.arange(4)).message)
    assert "zero-time loop" in max(compiled(faulty(2), replicate=np.arange(4)).message)


def test_the_time_limit_holds(backend):
    solution = devs.solve(into_sink(period=1), time_limit_s=0.3, backend=backend)
    assert (solution.status, solution.verdict) == (
        Status.LIMIT,
        Verdict.CHECKED,
    ) and "until" in solution.message
    assert solution.observables["n_heard"] == solution.n_steps == solution.end_time + 1 > 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda engine: engine.graph[0, engine.layout[At.TARGETS] :].fill(0), "messages received"),
        (lambda engine: engine.header(Header.UNCHANGED).fill(1), "an output had no"),
        (lambda engine: engine.header(Header.N_EXTERNAL).fill(1), "do not add up"),
        (lambda engine: engine.section(At.LAST_TIMES, 2)[:, 1:].view(float).fill(99), "the clock"),
        (lambda engine: engine.section(At.NEXT_TIMES, 2)[:, 1:].view(float).fill(0.5), "missed"),
    ],
)
def test_the_invariants_catch_a_damaged_engine(monkeypatch, damage, message):
    advance = CpuEngine.advance

    def damaged(engine, horizon):
        advance(engine, 1)
        damage(engine)
        advance(engine, 1 if message in ("the clock", "missed") else horizon)

    monkeypatch.setattr(CpuEngine, "advance", damaged)
    solution = devs.solve(into_sink(first=1, period=1), 5, backend="cpu")
    assert solution.verdict == Verdict.FAILED and message in solution.message


def test_a_component_keeps_its_stream_when_others_come(solve):
    def draws(n):
        model = devs.Coupled()
        model.add("early", Relay(n_own=1), n)
        model.add("late", Relay(n_own=1), 2)
        model.add("listener", Listener())
        model.observe("held", model._parts["late"].held, time_average=True)
        trace = solve(model, trace=True).trace
        sent = trace.kind == Kind.OUTPUT
        return trace.message[sent, 1][np.argsort(trace.component[sent])].tolist()

    few, many = draws(1), draws(4)
    assert few == [many[0], *many[-2:]] and len(set(many)) == 6
