"""Time advances that the clock's rounding loses."""

import math

import numpy as np
import pytest

from verikernels import Status, devs
from verikernels.devs.problem.clock_rounding import CLOCK_OVERFLOW, LOST_ADVANCE
from verikernels.devs.revisions import may_lose_time


class Worker(devs.Atomic):
    """Waits `n_waits` times, and then works once. `how` says in which way it times the work."""

    wait = devs.Parameter(1.0)
    work = devs.Parameter(1.0)
    how = devs.Parameter(0)
    n_waits = devs.State(1)
    span = devs.State(0.0)
    began = devs.State(0.0)
    sojourn = devs.State(0.0)

    def time_advance(self):
        return self.wait if self.n_waits > 0 else self.span

    def internal(self):
        now = self.now
        self.n_waits -= 1
        if self.n_waits < 0:
            self.sojourn, self.span = now - self.began, math.inf
        elif self.n_waits == 0 and now <= self.now + 1e-30:
            self.began, self.span = now, self.work
            if self.how == 1:
                self.span = self.now + self.work - now
            elif self.how == 2:
                self.span = self.work + now - now
            elif self.how == 3:
                self.span = max(self.now + x for x in (self.work, 0.0)) - now


def workers(count=1, **values):
    model = devs.Coupled()
    model.observe("sojourn", model.add("workers", Worker(**values), count).sojourn, "min")
    return model


@pytest.mark.parametrize("how", range(4))
@pytest.mark.parametrize(("wait", "work"), [(1e17, 1), (1e17, 9), (1.7e9, 1e-7), (1, 1e-300)])
def test_a_lost_advance_is_an_error(solve, how, wait, work):
    solution = solve(workers(wait=wait, work=work, how=how))
    assert solution.status == Status.ERROR and np.isnan(solution.observables["sojourn"])
    assert solution.message == f"workers[0] at time {wait:.15g}: {LOST_ADVANCE}"


@pytest.mark.parametrize("how", range(4))
@pytest.mark.parametrize(
    ("wait", "work"), [(1e17, 16), (1e17, 0), (2.0**52, 1), (9, 0.1 + 0.2 - 0.3), (1.7e9, 1e-3)]
)
def test_an_advance_that_the_clock_holds_is_kept(solve, how, wait, work):
    solution = solve(workers(wait=wait, work=work, how=how))
    assert solution.status == Status.OK and solution.observables["sojourn"] == (wait + work) - wait


def test_one_loss_among_many_advances_and_components_is_an_error(solve):
    solution = solve(workers(3, wait=0.1, n_waits=3000, work=[1, 1e-15, 1]))
    assert solution.message.startswith("workers[1] at time 300") and LOST_ADVANCE in solution.message


@pytest.mark.parametrize("how", [0, 1])
def test_the_clock_may_not_overflow(solve, how):
    assert CLOCK_OVERFLOW in solve(workers(wait=1e308, work=1e308, how=how)).message


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("queue", {"arrival_rate": 1e-17, "arrivals": 5}, LOST_ADVANCE),
        ("queue", {"arrival_rate": 1e-320, "arrivals": 5}, "beyond the range of float64"),
        ("gpt", {"period": 1e17, "processing_time": 1, "observation_time": 1e18}, LOST_ADVANCE),
    ],
)
def test_built_in_models_lose_no_time(solve, name, values, reason):
    assert reason in solve(devs.build(name, **values)).message
    given = {"until": np.nan, "service_rate": 1, "servers": 1, "stations": 1} | values
    assert may_lose_time(name, {key: np.array([value]) for key, value in given.items()}).all()


class Hasty(devs.Cell):
    state = devs.State(0)

    def rule(self):
        return min(self.state + 1, 3)

    def delay(self):
        return 1e17 if self.state == 1 else 1


def test_a_cell_s_delay_may_not_be_lost(solve):
    devs.add_grid(model := devs.Coupled(), "cells", Hasty(), (1, 1))
    assert LOST_ADVANCE in solve(model).message


class Drawer(devs.Atomic):
    """From time `offset` on, its advances are exponential. With `ahead`, each is drawn a transition early."""

    offset = devs.Parameter(float)
    ahead = devs.Parameter(False)
    left = devs.State(int)
    wait = devs.State(0.0)
    drawn = devs.State(1.0)
    n_lost = devs.State(0)

    def start(self):
        self.wait = self.offset

    def time_advance(self):
        return self.wait if self.left else math.inf

    def internal(self):
        earlier, self.drawn = self.drawn, self.exponential(1)
        self.wait, self.left = earlier if self.ahead else self.drawn, self.left - 1
        self.n_lost += self.now + self.wait == self.now


def drawers(count, **values):
    model = devs.Coupled()
    model.observe("n_lost", model.add("drawers", Drawer(**values), count).n_lost)
    return model


@pytest.mark.parametrize("ahead", [False, True])
def test_a_long_random_run_may_lose_a_rare_draw(compiled, ahead):
    """At 2^34 the clock's step is 4e-6, so two draws in a million vanish."""
    solution = compiled(drawers(1, offset=2.0**34, left=500_000, ahead=ahead), seed=np.arange(6))
    is_ok = solution.status == Status.OK
    # One run in ten has a loss before it has kept enough advances.
    assert is_ok.sum() >= 4 and solution.observables["n_lost"][is_ok].sum() > 0


def test_short_random_runs_may_lose_a_draw_from_the_tail(compiled):
    """No component keeps 1,000 advances, and about 12 of all draws are off by over 1%."""
    solution = compiled(drawers(50, offset=2.0**30, left=500), seed=np.arange(80))
    assert (solution.status == Status.OK).all()


@pytest.mark.parametrize("ahead", [False, True])
def test_the_engines_excuse_the_same_losses(solve, ahead):
    solution = solve(drawers(1, offset=2.0**37, left=3000, ahead=ahead), seed=np.arange(8))
    assert {*solution.status} == {Status.OK, Status.ERROR}


class Timer(devs.Atomic):
    left = devs.State(float)
    out = devs.Output(bool)
    inp = devs.Input(bool)

    def time_advance(self):
        return self.left

    def output(self):
        self.out.send(True)

    def internal(self):
        self.left = math.inf

    def external(self, elapsed):
        self.left -= elapsed


def test_the_rest_of_an_interrupted_advance_may_be_tiny(solve):
    class Late(Timer):
        delay = devs.State(0.0)

        def internal(self):
            self.left, self.delay = self.delay, math.inf

    model = devs.Coupled()
    first = model.add("first", Timer(left=1e12 + 0.3))
    second = model.add("second", Late(left=1e12, delay=0.3002))
    model.connect(first.out, second.inp)
    solution = solve(model)
    assert (solution.status, solution.n_external) == (Status.OK, 1)
