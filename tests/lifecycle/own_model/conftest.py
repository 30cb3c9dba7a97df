import ctypes
import hashlib
import shutil
import subprocess
import textwrap
import warnings
from functools import cache
from pathlib import Path

import pytest

from verikernels import lifecycle as lc
from verikernels._runtime.cuda_functions import read_source, struct
from verikernels._runtime.threads import spread
from verikernels.lifecycle.own_model import launch, solving
from verikernels.lifecycle.own_model.description.definition import definition_in

EXAMPLES = Path(__file__).parents[3] / "examples" / "lifecycle"
HEAD = "import math\nimport numpy as np\nfrom verikernels import lifecycle as lc\n"
ENTRY = """extern "C" void run(int64 low, int64 high, const int64 *c, const int64 *given,
                               int64 *w, const Launch *l) {
  for (int64 index = low; index < high; index++) run_index(c, given, w, *l, index / l->size, index % l->size);
}"""


@cache
def host_function(cpp, folder):
    function, path = launch.cuda_function(cpp), folder / f"{hashlib.sha256(cpp.encode()).hexdigest()}.so"
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    source = read_source(function.source, function.generated) + ENTRY
    subprocess.run(["g++", *flags, "-o", path, "-"], input=source, text=True, check=True)
    run = ctypes.CDLL(str(path)).run
    run.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_void_p] * 4
    return run


def use_host_compiler(monkeypatch, folder):
    """Run the generated C++, with a GPU's sharing of searches. It compiles far sooner than Numba does."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")

    def run(stage, given, workspaces, launch, work_s):
        arrays = stage.tables, given, workspaces, struct(*launch)
        size = launch.n_points * launch.size
        spread(
            host_function(stage.cpp, folder), size, *(array.ctypes.data for array in arrays), work_s=work_s
        )

    monkeypatch.setattr("verikernels.lifecycle.own_model.cpu.run", run)
    monkeypatch.setattr(solving.Solver, "_is_short_of_threads", lambda self, size: True)
    monkeypatch.setattr(solving.Solver, "_chunks_for", lambda self, n_problems, choices: 3 if choices else 1)


@pytest.fixture
def host(monkeypatch, tmp_path_factory):
    use_host_compiler(monkeypatch, tmp_path_factory.getbasetemp())


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def solve(request):
    """`lifecycle.solve` by the generated C++, without its warnings."""
    if request.param == "host":
        request.getfixturevalue("host")

    def solved(problem, **options):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return lc.solve(problem, backend="cuda" if request.param == "cuda" else "cpu", **options)

    return solved


@pytest.fixture
def model(tmp_path):
    """The class of a source text."""
    return lambda source: (
        definition_in(str(tmp_path / "model.py"), HEAD + textwrap.dedent(source).lstrip("\n")).cls
    )


@pytest.fixture
def example():
    return lambda name: definition_in(str(path := EXAMPLES / f"{name}.py"), path.read_text("utf-8")).cls
