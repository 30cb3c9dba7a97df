import ctypes
import inspect
import shutil
import subprocess
import textwrap
import warnings
from contextlib import nullcontext
from functools import partial
from itertools import count

import numpy as np
import pytest

from verikernels._compiler.library.draws import Stream
from verikernels._compiler.numerical.interpreter import Rng, interpreted
from verikernels._compiler.point_functions import launch
from verikernels._compiler.point_functions.program import translate_function
from verikernels._runtime.backends import to_host
from verikernels._runtime.cuda_functions import read_source
from verikernels._runtime.user_code import run_source
from verikernels._runtime.watchdog import forced_watchdog

HEAD = "import math, random\nimport numpy as np\nfrom typing import NamedTuple\n"
ENTRY = """extern "C" void solve(const int64 *layout, const int64 *c, const int64 *given, int64 count,
                                 int64 *m, int64 *out) {
  for (int64 thread = 0; thread < 3; thread++) solve_share(layout, c, given, count, m, out, thread, 3);
}"""
# A launch has no time at all, so a point pauses wherever it can.
PAUSING_ENTRY = """extern "C" void solve(const int64 *layout, const int64 *c, const int64 *given, int64 count,
                                          int64 *m, int64 *out, int64 *pauses) {
  for (int64 thread = 0; thread < 3; thread++)
    while (solve_share(layout, c, given, count, m, out, thread, 3, pauses, 0)) {}
}"""
KINDS = {"b": bool, "i": int, "f": float}
NUMBERS = count()


def solve_on_host(folder, pauses, program, layout, given, shape, n_scratch, work_s):
    """The generated C++ in a GPU's layout, built by the host's compiler."""
    cpp, n_stored = program.pausing() if pauses else (program.cpp, 0)
    function, path = launch.cuda_function(cpp), folder / f"{next(NUMBERS)}.so"
    flags = ["-std=c++17", "-O0", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    source = read_source(function.source, function.generated) + (PAUSING_ENTRY if pauses else ENTRY)
    subprocess.run(["g++", *flags, "-o", path, "-"], input=source, text=True, check=True)
    scratch, outputs = np.full(3 * n_scratch + 1, -7), np.full(shape[::-1], np.nan)
    arrays = layout.ctypes, program.tables.ctypes, given.ctypes
    paused = np.zeros(3 * (launch.N_PAUSE_WORDS + n_stored) + 1, np.int64)
    written = scratch.ctypes, outputs.ctypes, paused.ctypes
    ctypes.CDLL(str(path)).solve(*arrays, ctypes.c_int64(shape[0]), *written)
    assert scratch[-1] == -7 and paused[-1] == 0
    return outputs.T


class Compiler:
    def __init__(self, backend, folder):
        self.backend, self.folder = backend, folder

    def define(self, source):
        """The function `f` of this source."""
        return run_source(str(self.folder / "model.py"), HEAD + textwrap.dedent(source).lstrip("\n"))[0].f

    def run(self, function, size=None, most_iterations=10**5, timeout_s=None, **columns):
        """Each point's fault, or its outputs. Point k draws from the stream of the key k."""
        columns = {name: np.asarray(column) for name, column in columns.items()}
        kinds = {name: KINDS[column.dtype.kind] for name, column in columns.items()}
        program = translate_function(function, kinds, timeout_s, most_iterations)
        size = size or max(map(len, columns.values()), default=1)
        found = launch.run(program, columns | {"rng": np.arange(size)}, np.zeros(1, int), size, self.backend)
        outputs, lengths = ({n: to_host(a) for n, a in own.items()} for own in (found.outputs, found.lengths))
        return [
            program.faults[code - 1]
            if code > 0
            else {
                name: array[row, : int(lengths[name][row])] if name in lengths else array[row]
                for name, array in outputs.items()
                if name not in lengths or lengths[name][row] >= 0
            }
            for row, code in enumerate(to_host(found.codes).astype(int))
        ]

    def interpret(self, function, row, plainly=False, **columns):
        arguments = {name: np.asarray(column)[row].item() for name, column in columns.items()}
        if "rng" in inspect.signature(function).parameters:
            arguments["rng"] = Rng(Stream(row))
        with warnings.catch_warnings(action="ignore"):
            found = (function if plainly else interpreted(function))(**arguments)
        return found if isinstance(found, dict) else {"value": found}

    def agree(self, source, size=None, **columns):
        """Demand the interpreter's very values, and nearly those of the function as it stands."""
        function = self.define(source)
        answers = self.run(function, size, **columns)
        for row, found in enumerate(answers):
            assert isinstance(found, dict), found
            expected, plain = (self.interpret(function, row, how, **columns) for how in (False, True))
            for name, value in found.items():
                own = np.asarray(expected.get(name, np.nan), float)
                np.testing.assert_array_equal(value, own, f"{name} at {row}", strict=True)
                np.testing.assert_allclose(value, np.asarray(plain.get(name, np.nan), float), 1e-11, 1e-13)
            assert expected.keys() <= found.keys()
        return answers


def compiler_for(route, monkeypatch, folder, launch_s=2e-5):
    """A `launch_s` of 0 costs a launch for each block and iteration, so it suits only small work."""
    if route.endswith("pausing"):
        monkeypatch.setattr("verikernels._compiler.point_functions.pausing.WORK_BETWEEN_LOOKS", 0)
    if route.startswith("host"):
        if not shutil.which("g++"):
            pytest.skip("needs g++")
        solve = partial(solve_on_host, folder, route.endswith("pausing"))
        monkeypatch.setattr("verikernels._compiler.point_functions.cpu.solve", solve)
    with forced_watchdog(launch_s) if route == "cuda-pausing" else nullcontext():
        yield Compiler("cuda" if route.startswith("cuda") else "cpu", folder)


PAUSING = [
    pytest.param("host-pausing", marks=pytest.mark.slow),
    pytest.param("cuda-pausing", marks=pytest.mark.gpu),
]


@pytest.fixture(params=["numba", "host", pytest.param("cuda", marks=pytest.mark.gpu), *PAUSING])
def compiler(request, monkeypatch, tmp_path):
    yield from compiler_for(request.param, monkeypatch, tmp_path)


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu), *PAUSING])
def cpp_compiler(request, monkeypatch, tmp_path):
    """For tests of many programs, which Numba would take long to compile."""
    yield from compiler_for(request.param, monkeypatch, tmp_path)


@pytest.fixture(params=["host-pausing", PAUSING[1]])
def pausing_compiler(request, monkeypatch, tmp_path):
    yield from compiler_for(request.param, monkeypatch, tmp_path, launch_s=0)


@pytest.fixture
def translator(tmp_path):
    """For tests that end before anything runs."""
    return Compiler("cpu", tmp_path)
