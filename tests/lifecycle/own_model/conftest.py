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
from verikernels._runtime.cuda_functions import read_source
from verikernels._runtime.threads import spread
from verikernels.lifecycle.own_model import launch, solving
from verikernels.lifecycle.own_model.description.definition import definition_in

EXAMPLES = Path(__file__).parents[3] / "examples" / "lifecycle"
HEAD = "import math\nimport numpy as np\nfrom verikernels import lifecycle as lc\n"
# One unit at a time goes through all phases, from the last unit down, so none can rely on another's results.
ENTRY = """
extern "C" void run(int64 low, int64 high, const Launch *l) {
  for (int64 unit = high - 1; unit >= low; unit--)
    for (int phase = 0; phase < l->n_phases; phase++)
      for (int64 k = 0, each = l->phases[phase].each; k < each; k++) {
        const int64 point = unit / l->n_units, at = unit % l->n_units * each + k;
        int64 *w = l->workspaces + point * l->workspace_words, faults[32];
        Offer offers[32][MOST_OFFERS + 1], best[MOST_OFFERS + 1];
        const int team = 1 << l->phases[phase].team_bits;
        for (int lane = 0; lane < team; lane++)
          faults[lane] = run_lane(*l, phase, point, w, at, lane, offers[lane]);
        for (int slot = 0; slot <= MOST_OFFERS; slot++) {
          Offer &own = best[slot] = offers[0][slot];
          for (int lane = 1; lane < team; lane++)
            own.merge(offers[lane][slot].value, offers[lane][slot].index);
          own.store(offering(IS_REPEATED ? 0 : phase).gap);
        }
        for (int lane = 0; lane < team; lane++)
          if (faults[lane] && offers[lane][0].index == best[0].index) lower_to(w, faults[lane]);
      }
}"""


@cache
def host_function(function, folder):
    path = folder / f"{hashlib.sha256(repr(function).encode()).hexdigest()}.so"
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    source = read_source(function.source, function.generated) + ENTRY
    subprocess.run(["g++", *flags, "-o", path, "-"], input=source, text=True, check=True)
    run = ctypes.CDLL(str(path)).run
    run.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_void_p]
    return run


def use_host_compiler(monkeypatch, folder):
    """Run the generated C++, with a GPU's schedule. It compiles far sooner than Numba does."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")

    def run(stages, own, batch, age_s, moment):
        arrays, n_points = (launch.tables_of(stages), *batch[:3]), len(batch.given)
        packed = launch.packed_launch(stages, own, batch, (array.ctypes.data for array in arrays))
        packed.view("int64")[:4] = moment
        function = host_function(launch.kernel_of(stages, batch.constants), folder)
        spread(function, n_points * own.n_units, packed.ctypes.data, work_s=n_points * age_s / 4)

    monkeypatch.setattr("verikernels.lifecycle.own_model.cpu.run", run)
    monkeypatch.setattr(solving, "gpu_threads", lambda backend: 2**18)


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
