import ctypes
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from verikernels import devs
from verikernels._runtime.cuda_functions import read_source, struct
from verikernels.devs.problem.layout import Header
from verikernels.devs.simulation.engine import Engine

ENTRY = """extern "C" void advance(const Runs *runs, const Layout *L) {
  for (int64 at = 0; at < runs->count; at++) run_alone(*runs, *L, at);
}"""
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("threads", "block", "blocks")]


@cache
def host_library(program, folder):
    source = read_source(Path(devs.__file__).parent / "cuda" / "steps.cuh", program.cpp) + ENTRY
    path = folder / f"{abs(hash(source))}.so"
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    subprocess.run(["g++", *flags, "-o", path, "-"], input=source, text=True, check=True)
    return ctypes.CDLL(str(path))


class HostEngine(Engine):
    """The generated C++ and a GPU thread's loop, built by the host's compiler."""

    def blank(self, count, words):
        if self.network.n_components > 64:
            pytest.skip("a thread takes at most 64 components")
        return super().blank(words, count).T

    def advance(self, horizon):
        m, constants = self.memory, (self.constants.ctypes.data, self.constants.shape[1])
        shared = self.tables.ctypes.data, self.graph.ctypes.data
        runs = struct(m.ctypes.data, *m.shape, *constants, *shared, horizon, *self.bounds, 1, 1)
        steps = -1
        while np.any(steps != self.header(Header.N_STEPS)):
            steps = self.header(Header.N_STEPS).copy()
            host_library(self.network._program, self.folder).advance(runs.ctypes, self.layout.ctypes)


@pytest.fixture(params=["cpu", "host", *ON_GPU])
def compiled(request, monkeypatch, tmp_path_factory):
    """`devs.solve` on each compiled engine, and in each way of spreading a run over a GPU."""
    if request.param == "host":
        if not shutil.which("g++"):
            pytest.skip("needs g++")
        HostEngine.folder = tmp_path_factory.getbasetemp()
        monkeypatch.setattr("verikernels.devs.cpu.solve.CpuEngine", HostEngine)
    elif request.param != "cpu":
        shape = (1, 64) if request.param != "blocks" else (3, 32)
        monkeypatch.setattr(
            "verikernels.devs.cuda.solve.in_threads", lambda n, _: n <= 64 and request.param == "threads"
        )
        monkeypatch.setattr("verikernels.devs.cuda.solve.team_shape", lambda *_: shape)
    return partial(devs.solve, backend="cpu" if request.param in ("cpu", "host") else "cuda")


@pytest.fixture
def solve(compiled):
    """As `compiled`, and demands the reference simulator's very results."""

    def both(model, *arguments, **options):
        solution = compiled(model, *arguments, **options)
        expected = devs.solve(model, *arguments, **options, backend="reference")
        for name, value in vars(expected).items():
            own = getattr(solution, name)
            if name == "message":
                assert [text.split(":")[0] for text in np.ravel(own)] == [
                    text.split(":")[0] for text in np.ravel(value)
                ]
            elif name != "backend":
                np.testing.assert_equal(
                    *(vars(x) if name == "trace" and x else x for x in (own, value)), err_msg=name
                )
        return solution

    return both
