"""However a GPU's threads share the work, the answers and the faults are those of a single thread."""

import math

import numpy as np
import pytest

from verikernels import InputError, Status, Verdict
from verikernels import lifecycle as lc
from verikernels._runtime.watchdog import forced_watchdog
from verikernels.lifecycle.own_model import launch, replays, schedule, solving
from verikernels.lifecycle.own_model.api import tables_of
from verikernels.lifecycle.own_model.results import prepared

H100 = 132 * 2048


class Investor(lc.Problem):
    """Utility reads neither `luck` nor `share`. It is coarse, so that many choices tie."""

    n_ages = 3
    beta = lc.Parameter(0.9)
    case = lc.Parameter(0)
    wealth = lc.State(lc.Grid(1, 9, 13), initial=3, capped=True)
    luck = lc.State([0, 1, 2], transition=[[0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0, 0.5, 0.5]])
    savings = lc.Choice(lc.Grid(0, 8, 601), refine=False, capped=True)
    share = lc.Choice(lc.Grid(0, 1, 17), refine=False)
    rests = lc.Choice([0, 1])
    stocks = lc.Shock({0.5: 0.5, 1.75: 0.25, 1.0: 0.25})

    def feasible(self):
        return self.savings < self.wealth - 0.5 * self.luck + 0.5 and not (self.rests and self.luck == 0)

    def utility(self):
        if self.case == 1 and self.wealth > 4 and self.rests and self.savings > 1:
            return math.sqrt(-1.0) if self.savings < 1.02 else math.nan
        return math.floor(8 * math.log(1 + self.wealth - self.savings)) + self.rests

    def next_wealth(self):
        if self.case == 2 and self.savings > 2 and self.share > 0.1:
            return math.log(-1.0) if self.share < 0.13 and self.stocks > 1 else math.nan
        return min(1 + self.luck * (1 - self.rests) + self.savings * (1 + self.share * (self.stocks - 1)), 9)


class Monotone(lc.Problem):
    n_ages = 3
    beta = lc.Parameter(0.9)
    case = lc.Parameter(0)
    luck = lc.State([0.0, 0.5], transition=[[0.75, 0.25], [0.5, 0.5]])
    wealth = lc.State(lc.Grid(0, 9, 701), initial=3, capped=True)
    savings = lc.Choice(lc.Grid(0.25, 9, 600), refine=False, capped=True)
    monotone = {"savings": "wealth"}  # noqa: RUF012

    def feasible(self):
        return self.savings < self.wealth + self.luck + 0.2

    def utility(self):
        if self.case == 1 and self.wealth > 4 and self.savings > 1:
            return math.sqrt(-1.0) if self.savings < 1.01 else math.nan
        return math.log(self.wealth + self.luck + 0.2 - self.savings)

    def next_wealth(self):
        return self.savings


def plan_of(problem):
    return prepared(tables_of(problem))[0].plan


def assert_same(found, expected):
    for name, array in vars(expected).items():
        if name != "backend":
            np.testing.assert_array_equal(getattr(found, name), array, name)


@pytest.mark.parametrize("cls", [Investor, pytest.param(Monotone, marks=pytest.mark.slow)])
def test_no_schedule_changes_an_answer_or_a_fault(solve, host, monkeypatch, cls):
    problem, shapes = cls(beta=[0.9, 0.5, 0.9, 0.9], case=[0, 0, 1, 2]), set()
    with monkeypatch.context() as serial, pytest.warns(UserWarning, match="sqrt needs a number"):
        serial.setattr(solving, "gpu_threads", lambda backend: 0)
        expected = lc.solve(problem, backend="cpu")
    assert expected.verdict[:2].max() <= Verdict.CHECKED and expected.status[2] == Status.ERROR
    for threads in (1, 300, 5000, H100, 2**24):
        monkeypatch.setattr(solving, "gpu_threads", lambda backend, own=threads: own)
        assert_same(solve(problem), expected)
        shapes.add((*schedule.Schedule(plan_of(problem), 4, threads, 0).solving,))
    assert len(shapes) > (cls is Investor) * 3


@pytest.mark.slow
@pytest.mark.parametrize("cls", [Investor, Monotone])
def test_the_64_bit_indices_of_a_huge_model_give_the_same(solve, monkeypatch, cls):
    expected, wide = solve(cls(case=[0, 1])), type("Wide", (cls,), {})(case=[0, 1])
    monkeypatch.setattr("verikernels.lifecycle.own_model.translation.plan._MOST_SHORT_WORDS", 0)
    assert plan_of(cls()).has_short_indices and not plan_of(wide).has_short_indices
    assert_same(solve(wide), expected)


def test_one_search_serves_the_states_that_utility_does_not_read():
    plan = plan_of(Investor())
    assert (plan.together, plan.apart, plan.stored[-1]) == (("luck",), ("wealth",), "savings")
    launches = schedule.Schedule(plan, 1, 2**24, 0).solving
    assert [len(one.phases) for one in launches] == [3, 2]


def test_a_model_s_own_integers_keep_their_64_bits(solve, model):
    found = solve(
        model("""
    class Wide(lc.Problem):
        n_ages, beta, scale = 2, 1.0, lc.Parameter(2**33)
        x = lc.State([1, 2**32, 2**40 + 1], initial=1)
        y = lc.Choice([2**32, 1, 2**40 + 1])
        small = lc.Choice([0, 2**20])
        def feasible(self): return self.y * (self.y < 2**40 or self.x > 1)
        def utility(self): return self.y + self.small * self.small + self.scale * self.age
        def next_x(self): return self.y
    """)()
    )
    assert found.verdict == Verdict.PROVED and found.policy_y[0].tolist() == [2**32, 2**40 + 1, 2**40 + 1]
    assert found.welfare == 2**32 + 3 * 2**40 + 1 + 2**33


def test_tables_are_kept_only_while_their_declaration_and_parameters_are(model):
    cls = model("""
    VALUES, TOP = [0, 1], [2.0]
    class Kept(lc.Problem):
        n_ages, beta, top = lc.Parameter(2), lc.Parameter(0.9), lc.Parameter(1.0)
        pay = lc.Profile(1.0)
        x = lc.State(lc.Grid(0, 2 * top, 3), initial=0)
        y = lc.Choice(VALUES)
        z = lc.Choice(lc.Grid(0, lambda self: TOP[0], 2))
        def utility(self): return self.y * self.pay[self.age]
        def next_x(self): return self.x
    """)

    def last(name, array="nodes", **values):
        tables = tables_of(cls(**values))
        return [tables.arrays(name, row)[array].tolist() for row in range(len(tables.points["seed"]))]

    assert tables_of(cls()).arrays("x", 0) is tables_of(cls(beta=[0.5, 0.6])).arrays("x", 1)
    for tops in ([1.0], [3.0], [3.0, 1.0], [3.0, 3.0], [1.0, 3.0]):
        assert last("x", top=tops) == [[0, top, 2 * top] for top in tops]
    for pay, n_ages in ((1.0, 2), (1.0, 3), ([1, 2, 3], 3), ([1, 2, 4], 3)):
        assert last("pay", "value", pay=pay, n_ages=n_ages) == [np.full(n_ages, pay).tolist()]
    names = cls.utility.__globals__
    names["VALUES"][1], names["TOP"][0] = 5, 7.0
    assert (last("y"), last("z")) == ([[0, 5]], [[0, 7]])
    assert dict(plan_of(cls()).shape.axes[1].known) == {"nodes": (0, 5)}


class Powers(lc.Problem):
    n_ages, beta = 2, lc.Parameter(0.9)
    sigma, root, scale = lc.Parameter(2.0), lc.Parameter(-2), lc.Parameter(3.0)
    x = lc.State(lc.Grid(1, 2, 40), initial=1, capped=True)
    y = lc.Choice([0.1, 0.3, 0.7])

    def curvature(self):
        return 1 - self.sigma

    def utility(self):
        return self.scale * (self.x - self.y) ** self.curvature() / self.curvature() + self.y**self.root

    def next_x(self):
        return 1 + self.y


def test_a_large_batch_s_whole_exponents_become_constants_and_change_no_bit(solve, monkeypatch):
    def built_in(**values):
        stages, given = prepared(tables_of(Powers(**values)))
        return [entry for entry, _ in launch.constants_of(stages.plan, given.rows)]

    problems = [Powers(sigma=sigma, beta=[0.9, 0.8]) for sigma in (3.0, [3.0, 1.0])]
    with monkeypatch.context() as large:
        large.setattr(launch, "_LEAST_CPU_S_FOR_CONSTANTS", 0)
        found = [solve(problem, certify=False) for problem in problems]
        assert [built_in(sigma=one) for one in (2, [2, 2], [2, 3], 2.5, 40)] == [[2, 1]] * 2 + [[2]] * 3
    assert built_in() == [] and found[1].status.tolist() == [Status.OK, Status.ERROR]
    for own, problem in zip(found, problems, strict=True):
        assert_same(own, solve(problem, certify=False))


class Endless(lc.Problem):
    """One state has seconds of work for a thread."""

    n_ages, beta = 1, lc.Parameter(0.9)
    x = lc.State(lc.Grid(1, 2, 3), initial=1)
    z = lc.Choice([0.0, 0.5])
    y = lc.Choice(lc.Grid(0, 0.5, 10**6), refine=False)

    def utility(self):
        total = 0.0
        for k in range(40):
            total += math.log(self.x + k + self.z - self.y * self.y) * self.y * (0.4 - self.y)
        return total

    def next_x(self):
        return self.x


@pytest.mark.parametrize("n_points", [1, 1000])
def test_a_long_search_is_shared_even_in_a_large_batch(n_points):
    plan = plan_of(Endless())
    own = schedule.Schedule(plan, n_points, H100, 0)
    assert 40 * 150 < plan.costs(is_cautious=True).choice < 40 * 250
    assert not any(one.has_long_threads for one in (*own.solving, *own.checking))
    assert own.solving[-2].n_units * own.solving[-2].phases[0].team > 3 * 10**4


@pytest.mark.gpu
@pytest.mark.parametrize("most_operations", [2**20, 64])
@pytest.mark.parametrize("cls", [Investor, Monotone])
def test_a_watchdog_changes_no_answer(monkeypatch, cls, most_operations):
    """With few operations allowed, searches have many chunks, and blocks a multiprocessor each."""
    expected = lc.solve(problem := cls(beta=np.linspace(0.5, 0.9, 150)), backend="cuda")
    monkeypatch.setattr(schedule, "_MOST_OPERATIONS", most_operations)
    monkeypatch.setattr(solving, "_schedule", schedule.Schedule)
    with forced_watchdog(1e-4) as launches:
        assert_same(lc.solve(problem, backend="cuda"), expected)
    assert len(launches.by_name["run_stages"]) > 30


@pytest.mark.gpu
def test_a_state_that_is_too_long_for_a_watchdog_is_refused_in_time(model):
    slow = model("""
    class Slow(lc.Problem):
        n_ages, beta, n = 1, 1.0, lc.Parameter(1)
        x = lc.State(lc.Grid(1, 2, 3), initial=1)
        y = lc.Choice(lc.Grid(0, 1, 40))
        def utility(self):
            total = self.x
            for k in range(self.n): total = math.log(total + 2)
            return total - (self.y - 0.4) ** 2
        def next_x(self): return self.x
    """)
    with forced_watchdog():
        assert lc.solve(slow(), backend="cuda").verdict == Verdict.PROVED
        with pytest.raises(InputError, match="give one state less work"):
            lc.solve(slow(n=10**7), backend="cuda")
        assert lc.solve(slow(), backend="cuda").verdict == Verdict.PROVED


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"certify": False}, {"certify": False, "keep": ()}])
def test_replayed_launches_follow_the_parameters(monkeypatch, options):
    problems = [Investor(beta=0.5 + 0.04 * k, case=k % 3) for k in range(9)]

    def answers():
        with pytest.warns(UserWarning, match="at age"):
            return [lc.solve(problem, backend="cuda", **options) for problem in problems]

    replays.replay_of.cache_clear()
    found = answers()
    assert replays.replay_of.cache_info().hits >= 6
    monkeypatch.setattr(solving, "_MOST_REPLAYED_AGES", 0)
    for own, expected in zip(found, answers(), strict=True):
        assert_same(own, expected)


@pytest.mark.slow
@pytest.mark.parametrize("n_states", [2, 3, 33, 40_000])
def test_a_monotone_line_of_any_length(solve, model, monkeypatch, n_states):
    """The longest needs two launches if a block takes it, and one for each step if not."""
    source = f"""
    class Line(lc.Problem):
        n_ages, beta = 2, lc.Parameter(0.9)
        wealth = lc.State(lc.Grid(1, 9, {n_states}), initial=1, capped=True)
        savings = lc.Choice(lc.Grid(0.5, 8, 70), refine=False, capped=True)
        monotone = {{"savings": "wealth"}}
        def feasible(self): return self.savings < self.wealth
        def utility(self): return math.sqrt(self.wealth - self.savings)
        def next_wealth(self): return self.savings + 0.5
    """
    expected = solve(model(source.replace("monotone =", "_ ="))(beta=[0.9, 0.8, 0.7]), certify=False)
    problem = model(source)(beta=[0.9, 0.8, 0.7])
    for threads in (1, H100):
        monkeypatch.setattr(solving, "gpu_threads", lambda backend, own=threads: own)
        assert_same(solve(problem, certify=False), expected)
