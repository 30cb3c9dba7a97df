import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from verikernels import lap, lifecycle, ranlux
from verikernels._runtime.threads import spread


@pytest.mark.parametrize("count", [0, 1, 2, 17, 1000])
@pytest.mark.parametrize("work_s", [0, 1])
def test_the_stretches_cover_everything_once(monkeypatch, count, work_s):
    monkeypatch.setattr(numba, "get_num_threads", lambda: 3)
    seen = []
    spread(lambda low, high, step: seen.extend(range(low, high, step)), count, 1, work_s=work_s)
    assert sorted(seen) == [*range(count)]


@pytest.mark.parametrize("bad", [0, 50, 99])
def test_an_error_in_any_stretch_reaches_the_caller(monkeypatch, bad):
    monkeypatch.setattr(numba, "get_num_threads", lambda: 3)
    with pytest.raises(ZeroDivisionError):
        spread(lambda low, high: [1 / (k - bad) for k in range(low, high)], 100, work_s=1)


def every_kernel(seed):
    costs = lap.generate("uniform", 64, seed=seed, replicate=np.arange(64), backend="cpu")
    return (
        lap.solve(costs).objective.tolist(),
        float(lifecycle.solve(lifecycle.Model(n_assets=1000, w=5 + seed), backend="cpu").welfare),
        ranlux.solve(seed=seed, streams=2000, count=100, backend="cpu").checksum,
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_children_get_the_parents_answers():
    expected = [*map(every_kernel, range(4))]
    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(every_kernel, range(4))] == expected
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map_async(every_kernel, range(4)).get(timeout=120) == expected
