"""Every CUDA variant compiles, with no GPU."""

import importlib
import math
import pkgutil
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import verikernels
from benchmarks.lifecycle_own_models import Portfolio
from verikernels._compiler.point_functions.launch import cuda_function
from verikernels._compiler.point_functions.program import translate_function
from verikernels._runtime.cuda_functions import OPTIONS, CudaFunction, as_cpp, read_source
from verikernels.lifecycle.own_model import launch as own_model
from verikernels.lifecycle.own_model.api import tables_of
from verikernels.lifecycle.own_model.results import prepared
from verikernels.lifecycle.own_model.stages import backward, forward
from verikernels.random_engines import random_engines

VARIANTS, PAUSING = defaultdict(list), {}
for module in pkgutil.walk_packages(verikernels.__path__, "verikernels."):
    for function in getattr(importlib.import_module(module.name), "FUNCTIONS", ()):
        if isinstance(function, CudaFunction):
            VARIANTS[function.source, function.generated].append(function.name)


def of_every_kind(n, x, rng):
    """Small and large arrays, routines and the clock."""
    small, large = np.zeros(3), rng.gamma(x, size=n)
    small[n] = math.erf(x) + math.gamma(x) + math.atan2(x, 2) + math.tanh(x) ** x + math.fmod(x, 3)
    return small.sum() + rng.binomial(n, 0.3) + rng.poisson(x) + rng.integers(n), np.cos(large).max()


def two_draws(rng):
    return rng.random() + rng.normal()


for program in (
    translate_function(of_every_kind, {"n": int, "x": float}, 1.0, 10),
    translate_function(two_draws, {}, None, 10, random_engines()["ranluxpp"]),
):
    function = cuda_function(program.cpp)
    VARIANTS[function.source, function.generated].append(function.name)
    PAUSING[function.generated] = cuda_function(program.pausing()[0]).generated
STAGES = prepared(tables_of(Portfolio()))[0]
for stage in (backward.tabulate, forward.live):
    function = own_model.cuda_function(STAGES.translated(stage).cpp)
    VARIANTS[function.source, function.generated].append(function.name)


def test_every_source_is_launched():
    assert {source for source, _ in VARIANTS} == set(Path(verikernels.__file__).parent.rglob("*.cu"))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_values_from_python_arrive_exactly(tmp_path):
    (source := tmp_path / "a.cu").write_text("""
        enum Verdict { FROM_PYTHON(verdicts.Verdict) };
        enum Family { FROM_PYTHON(lap.parameters.Family) };
        static_assert(PROVED == 0 && FAILED == 4 && LOW_RANK == 3);
        static_assert(FROM_PYTHON(lap.problem.limits.LARGEST_INTEGER) == 1400000000000000000LL);
        static_assert(FROM_PYTHON(knapsack.problem.limits.MARGIN) == 1 + 1e-8);
    """)
    command = ["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command, input=read_source(source), text=True, check=True)
    with pytest.raises(TypeError, match="has no C"):
        as_cpp(float("inf"))


def test_reading_the_sources_does_not_load_numba():
    code = f"""if True:
        import pathlib, sys
        sys.path.insert(0, {str(Path(verikernels.__file__).parents[1])!r})
        from verikernels._runtime.cuda_functions import read_source
        for path in {[str(source) for source, generated in VARIANTS if not generated]}:
            read_source(pathlib.Path(path))
            assert "numba" not in sys.modules, path
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def one_of_each_template(names):
    """The oldest architecture is the strictest, and the other differs only in a few shared headers."""
    return [next(own) for _, own in groupby(sorted(names), lambda name: name.partition("<")[0])]


@pytest.mark.parametrize(
    ("architecture", "choose", "effort", "is_cut"),
    [("sm_75", list, ["--Ofast-compile=max"], True), ("sm_90", one_of_each_template, [], False)],
    ids=["sm_75", "sm_90"],
)
@pytest.mark.parametrize("source", VARIANTS, ids=lambda key: "/".join(key[0].parts[-3:]))
def test_variants_compile(source, architecture, choose, effort, is_cut):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    text = read_source(source[0], PAUSING.get(source[1], source[1]) if is_cut else source[1], is_cut)
    assert text.count("grid_cut.skips_block()") == is_cut * text.count("__global__")
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), source[0].name.encode(), 0, [], [])
    for name in (names := choose(VARIANTS[source])):
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    added_by_cupy = "--device-as-default-execution-space", f"--gpu-architecture={architecture}"
    options = [option.encode() for option in (*OPTIONS, *added_by_cupy, *effort)]
    (result,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    # Not bytes: Python shares those of length 1, and NVRTC would write into them.
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert result == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    for name in names:
        assert nvrtc.nvrtcGetLoweredName(program, name.encode())[1]
