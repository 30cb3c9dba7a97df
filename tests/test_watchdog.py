"""Launches are cut on a GPU with a watchdog, and that changes no result."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from verikernels import InputError
from verikernels._runtime import watchdog
from verikernels._runtime.backends import namespace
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
