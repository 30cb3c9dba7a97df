"""One call of `build` serves many values of a float only if it gives what a call for each would."""

import numpy as np
import pytest

from verikernels.devs.formats import model_files
from verikernels.devs.kernel import KERNEL
from verikernels.devs.problem import variants
from verikernels.parameters import describe

SOURCE = """
import contextlib, functools, math
import numpy as np
from verikernels import devs
from verikernels.devs.models.queue import Source, Station
CALLS, KEPT = [], []

def build(rate: float = 1.0, service: float = 2.0, servers: int = 1):
    CALLS.append(1)
    model, weight, arrivals = devs.Coupled(), 1.0, 5
    {line}
    source = model.add("source", Source(rate=rate, left=arrivals))
    station = Station(rate=service, servers=servers)
    first, second = model.add("first", station), model.add("second", station, 2)
    model.connect(source.departures, first.arrivals, weight)
    model.connect(first.departures, second.arrivals)
    model.observe("waiting", second.n_waiting, "mean", time_average=True)
    model.observe("used", source.rate)
    {last}
    return model
"""
SIZE = 96


def solved(tmp_path, line="pass", last="pass"):
    """The outputs of a sweep over all three arguments, and how often solving it called `build`."""
    (tmp_path / "model.py").write_text(SOURCE.format(line=line, last=last))
    kernel = KERNEL.for_study({"model": "model.py"}, tmp_path, [])
    rng = np.random.default_rng(0)
    given = {"model": [str(tmp_path / "model.py")], "servers": rng.integers(1, 3, SIZE).tolist()}
    given |= {"rate": rng.uniform(0.1, 1, SIZE).tolist(), "service": rng.choice([1.0, 3.0], SIZE).tolist()}
    points = {
        name: np.broadcast_to(parameter.column(given.get(name, [None])), SIZE)
        for name, parameter in describe(kernel.parameters).items()
    }
    kernel = kernel.for_points(points)
    (calls := kernel._model.module.CALLS).clear()
    wanted = {name for name, output in kernel.outputs.items() if not output.on_request} - {"elapsed_s"}
    return kernel.solve(points, frozenset(wanted), "cpu").outputs, len(calls)


@pytest.mark.parametrize("held_bytes", [2**28, 2**16, 1])
def test_floats_that_are_only_passed_on_need_few_calls(tmp_path, monkeypatch, held_bytes):
    monkeypatch.setattr(variants, "_HELD_BYTES", held_bytes)
    found, n_calls = solved(tmp_path)
    monkeypatch.setattr(model_files, "_LEAST_FAMILY", SIZE + 1)
    expected, n_plain_calls = solved(tmp_path)
    np.testing.assert_equal(found, expected)
    assert (n_calls, n_plain_calls) == (4, SIZE) and len({*found["used"]}) == SIZE


@pytest.mark.parametrize(
    ("line", "last"),
    [
        ("rate = 2 * rate", "pass"),
        ("rate = math.sqrt(rate)", "pass"),
        ("rate = max(rate, 0.5)", "pass"),
        ("arrivals += bool(rate)", "pass"),
        ("arrivals += len(f'{rate}') % 2", "pass"),
        ("arrivals += hash(rate) % 2", "pass"),
        ("weight = rate", "pass"),
        ("rate = np.array([rate])[0]", "pass"),
        ("KEPT.append(rate)", "pass"),
        ("with contextlib.suppress(Exception): arrivals += rate > 0.5", "pass"),
        ("arrivals += isinstance(rate, float) and 0.4 < rate < 0.6", "pass"),
        ("arrivals += type(rate) is float and 0.4 < rate < 0.6", "pass"),
        ("arrivals += servers == 2 and rate > 0.5", "pass"),
        ("arrivals += servers == 1 and rate > 0.5", "pass"),
        ("pass", "model.derive('load', lambda waiting: waiting * rate)"),
    ],
)
def test_any_other_use_gets_a_call_for_each_value(tmp_path, monkeypatch, line, last):
    found, n_calls = solved(tmp_path, line, last)
    monkeypatch.setattr(model_files, "_LEAST_FAMILY", SIZE + 1)
    np.testing.assert_equal(found, solved(tmp_path, line, last)[0])
    assert n_calls > SIZE / 3
