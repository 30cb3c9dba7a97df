"""Launches are cut on a GPU with a watchdog, and that changes no result."""

import math
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from verikernels import InputError, Status, devs, lifecycle, ranlux
from verikernels._runtime import watchdog
from verikernels._runtime.backends import namespace, to_host
from verikernels._runtime.cuda_functions import CudaFunction
from verikernels._runtime.watchdog import forced_watchdog, has_watchdog, launch_ns, launch_s, spans


@pytest.fixture
def card(monkeypatch):
    """A GPU with a clock that only moves when it is told to."""
    card = SimpleNamespace(has_watchdog=True, now_s=0.0)
    runtime = SimpleNamespace(
        getDevice=lambda: 0,
        cudaDevAttrKernelExecTimeout=17,
        deviceGetAttribute=lambda attribute, _: {17: card.has_watchdog}[attribute],
    )
    stream = SimpleNamespace(synchronize=lambda: None)
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, get_current_stream=lambda: stream))
    monkeypatch.setattr(watchdog, "namespace", lambda _: cupy)
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(perf_counter=lambda: card.now_s))
    monkeypatch.delenv(watchdog.VARIABLE, raising=False)
    watchdog.launch_s_on.cache_clear()
    yield card
    watchdog.launch_s_on.cache_clear()


def test_a_card_without_a_watchdog_has_no_limit_unless_one_is_forced(card):
    card.has_watchdog = False
    assert (launch_s(), has_watchdog(), [*spans(10**9)], [*spans(0)]) == (math.inf, False, [(0, 10**9)], [])
    with forced_watchdog(0.001):
        assert (launch_ns(), has_watchdog()) == (10**6, True)
    assert launch_ns() == watchdog.NO_LIMIT_NS


@pytest.mark.parametrize(("text", "expected"), [("", 0.25), ("inf", math.inf), (" 1.5", 1.5), ("1e-3", 1e-3)])
def test_the_environment_replaces_the_limit(card, monkeypatch, text, expected):
    monkeypatch.setenv(watchdog.VARIABLE, text)
    assert launch_s() == expected


@pytest.mark.parametrize("text", ["nan", "-1", "0,5", "off"])
def test_a_limit_that_is_no_time_is_refused(card, monkeypatch, text):
    monkeypatch.setenv(watchdog.VARIABLE, text)
    with pytest.raises(InputError, match="give seconds"):
        launch_s()


@pytest.mark.parametrize("step_s", [1e-7, 1e-5, 64e-5, 0.2])
def test_spans_cover_the_steps_and_follow_the_measured_speed(card, step_s):
    count, covered, times = round(20 / step_s), 0, []
    for start, stop in spans(count):
        assert start == covered < stop
        covered = stop
        times.append(1e-5 + step_s * (stop - start))
        card.now_s += times[-1]
    assert covered == count and max(times) < 0.2501 and len(times) <= 100


@pytest.mark.gpu
def test_each_block_runs_once_however_unequal_the_blocks_are(tmp_path):
    (source := tmp_path / "wait.cu").write_text("""
        __global__ void __launch_bounds__(1024) wait(int *visits, long long ticks) {
          for (const long long start = clock64(); blockIdx.x > gridDim.x / 2 && clock64() - start < ticks;) {}
          atomicAdd(visits + blockIdx.x, 1);
        }
    """)
    function, visits = CudaFunction(source, "wait"), namespace("cuda").zeros(20_001, np.int32)
    with forced_watchdog(1e-4) as launches:
        function(len(visits), 1024, visits, np.int64(10**6))
    assert len(launches.by_name["wait"]) > 10 and (visits == 1024).all()
    function(len(visits), 1024, visits, np.int64(0))
    assert (visits == 2048).all()


def arrays_of(solution):
    fields = vars(solution).items()
    return {name: to_host(value) for name, value in fields if hasattr(value, "__dlpack_device__")}


def life_cycles():
    many = {"n_ages": 4, "beta": np.linspace(0.9, 0.99, 150), "n_transitory": 2, "sigma_transitory": 0.1}
    for sizes in ({**many, "n_assets": 70}, {"n_ages": 2, "n_assets": 140_000, "n_income": 2}):
        for kind in ({"choice": "grid"}, {"retirement_age": 1, "cash_floor": 0.3}):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                solution = lifecycle.solve(lifecycle.Model(**sizes, **kind), moments=True, backend="cuda")
            yield arrays_of(solution) | arrays_of(solution.moments)


def random_numbers():
    for streams, count, kind in ((1, 10**7, "normal"), (20_000, 7000, "uniform")):
        solution = ranlux.solve("ranluxpp", streams=streams, count=count, distribution=kind, backend="cuda")
        yield {**vars(solution), "numbers": to_host(solution.numbers[::97, ::7])}


def simulations():
    yield arrays_of(devs.solve(devs.build("queue", arrivals=300), replicate=np.arange(10**5), backend="cuda"))
    for size, n_runs in ((9, 600), (70, 1)):
        model = devs.build("sir", size=size)
        yield arrays_of(devs.solve(model, 30, replicate=np.arange(n_runs), backend="cuda"))


@pytest.mark.gpu
@pytest.mark.parametrize("work", [life_cycles, random_numbers, simulations])
def test_cuts_change_no_result(work):
    counts, found = [], []
    for limit_s in (1e3, 1e-5):
        with forced_watchdog(limit_s) as launches:
            found.append([*work()])
        counts.append(sum(map(len, launches.by_name.values())))
    assert counts[1] > counts[0] and all(len(arrays) > 2 for arrays in found[0])
    np.testing.assert_equal(found, [[*work()]] * 2)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [{"choice": "grid"}, {"retirement_age": 1, "cash_floor": 0.3}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_row_that_is_too_long_is_refused_in_each_kernel(monkeypatch, kind):
    """Each kernel in turn gets no time, so each of them leaves its work half done."""
    model, call, refused = (
        lifecycle.Model(n_ages=3, n_assets=9000, **kind),
        watchdog.CutKernel.__call__,
        set(),
    )

    def hurried(kernel, *arguments, **options):
        is_next = kernel.if_overdue and id(kernel) not in refused
        monkeypatch.setattr(watchdog, "_LONGEST_BLOCK", 1e-5 if is_next else 1e3)
        refused.add(id(kernel))
        call(kernel, *arguments, **options)

    expected, messages = lifecycle.solve(model, moments=True, backend="cuda"), []
    monkeypatch.setattr(watchdog.CutKernel, "__call__", hurried)
    with forced_watchdog():
        while True:
            try:
                solution = lifecycle.solve(model, moments=True, backend="cuda")
                break
            except InputError as error:
                messages.append(str(error))
    assert len(messages) >= 3 and all("lower n_assets or n_income, use backend=cpu" in m for m in messages)
    np.testing.assert_equal(arrays_of(solution), arrays_of(expected))


class Thinker(devs.Atomic):
    """In about half of the runs, one transition takes `effort` iterations."""

    effort = devs.Parameter(0)
    total = devs.State(0.0)

    def time_advance(self):
        return 1.0

    def internal(self):
        if self.random() < 0.5:
            for _ in range(self.effort):
                self.total = self.total * 0.5 + 1


def thinkers(count, effort):
    model = devs.Coupled()
    model.observe("total", model.add("all", Thinker(effort=effort * (np.arange(count) == 0)), count).total)
    return model


@pytest.mark.gpu
@pytest.mark.parametrize(("n_components", "n_runs"), [(1, 300), (40, 8), (5000, 8)])
def test_a_step_that_is_too_long_fails_its_own_run_alone(n_components, n_runs):
    runs = {"until": 1.5, "replicate": np.arange(n_runs), "backend": "cuda"}
    with forced_watchdog():
        is_long = devs.solve(thinkers(n_components, 1), **runs).observables["total"] > 0
        solution = devs.solve(thinkers(n_components, 10**12), **runs)
    assert 0 < is_long.sum() < n_runs
    assert np.array_equal(solution.status, np.where(is_long, Status.ERROR, Status.OK))
    assert all("drives a display" in text and "backend=cpu" in text for text in solution.message[is_long])
