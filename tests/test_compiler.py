"""The compiler without any kernel: plain functions give the interpreter's bits on both back ends."""

import ctypes
import math
import random
import shutil
import subprocess

import numpy as np
import pytest

from verikernels import InputError
from verikernels._compiler.functions import translate_function
from verikernels._compiler.library import maths
from verikernels._compiler.library.draws import Stream
from verikernels._compiler.numba_loader import compiled
from verikernels._compiler.value_types import leaves, taken_apart
from verikernels._runtime.cuda_functions import OPTIONS

ACT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
HOST_ENTRY = 'extern "C" int64 call(const int64 *a, int64 key, int64 *r) { return act(a, key, r); }'
KERNEL = 'extern "C" __global__ void call(const int64 *a, int64 *r) { r[0] = act(a, threadIdx.x, r + 1); }'


def clipped(x, bounds=(-2, 2.5)):
    if x < bounds[0]:
        return bounds[0]
    return min(x, bounds[1])


def walk(start: tuple[float, float], /, steps: int, rate=1.5, *, rng):
    (x, y), time, n_heads = start, 0, 0
    for step in range(steps):
        time += rng.exponential(rate)
        x += clipped(rng.normal(0, 2)) * maths.cos(time)
        y = maths.sin(y) + maths.log(1 + step**2) * maths.exp(-time)
        n_heads += rng.random() < 0.5
    return (x, y), maths.power(time, 0.3) + math.sqrt(abs(x)), n_heads, x > y


def collatz(n: int):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return 100 / steps


def words(shapes, values):
    pairs = zip(leaves(shapes), taken_apart(shapes, values), strict=True)
    return [
        np.array(value, float if kind is float else np.int64).view(np.int64) for (_, kind), value in pairs
    ]


@pytest.fixture(params=["numba", "host"])
def build(request, tmp_path):
    """Compiles a function. The result takes its arguments and a key, and gives the fault or the words."""
    if request.param == "host" and not shutil.which("g++"):
        pytest.skip("needs g++")

    def built(translated):
        if request.param == "numba":
            act = ACT(compiled(translated.python).address)
        else:
            flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
            command = ["g++", *flags, "-o", tmp_path / "act.so", "-"]
            subprocess.run(command, input=translated.cpp + HOST_ENTRY, text=True, check=True)
            act = ACT(("call", ctypes.CDLL(str(tmp_path / "act.so"))))

        def call(*values, key=0):
            given = np.concatenate([*map(words, translated.arguments.values(), values)])
            results = np.zeros(len(leaves(translated.result)), np.int64)
            fault = act(given.ctypes.data, key, results.ctypes.data)
            return translated.faults[fault - 1] if fault else results.tolist()

        return call

    return built


def test_loops_helpers_maths_and_draws_give_the_interpreter_s_bits(build):
    call = build(translated := translate_function(walk))
    for key in range(-20, 20):
        values = ((key / 3, 0.25), abs(key), 0.7)
        assert call(*values, key=key) == words(translated.result, walk(*values, rng=Stream(key)))


def test_errors_and_endless_loops_are_faults_with_a_line(build):
    call, line = build(translate_function(collatz)), collatz.__code__.co_firstlineno
    assert call(27) == words(float, collatz(27))
    assert call(1) == f"division by zero (test_compiler.py, line {line + 4})"
    assert call(0) == f"loops run over 4,194,304 iterations in one call (test_compiler.py, line {line + 2})"


def test_nvrtc_compiles_a_function():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = translate_function(walk).cpp + KERNEL
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"walk.cu", 0, [], [])
    options = [option.encode() for option in (*OPTIONS, "--gpu-architecture=sm_75")]
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)


def untyped(x):
    return x


def without_result(x=1.0):
    pass


def host_log(x=1.0):
    return math.log(x)


def host_random():
    return random.random()


def misspelt(rng):
    return rng.nromal(0, 1)


def printed_draw(rng):
    print(rng.random())
    return 1


def loop_over_number(n=3):
    return sum(n)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (untyped, "the argument x of untyped: its type is unknown"),
        (without_result, "must return a number"),
        (
            host_log,
            r"test_compiler.py, line \d+, in host_log: .* use verikernels._compiler.library.maths.log",
        ),
        (host_random, r"use rng.random\(\)"),
        (misspelt, "did you mean 'normal'"),
        (printed_draw, "leaves print out"),
        (loop_over_number, "a range or a tuple is needed here"),
    ],
)
def test_a_refusal_says_what_to_write(function, message):
    with pytest.raises(InputError, match=message):
        translate_function(function)
