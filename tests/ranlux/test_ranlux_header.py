"""The header for users' kernels, on the device and, so that CI runs it too, built for the host."""

import ctypes
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from verikernels._runtime.backends import namespace, to_backend, to_host
from verikernels.ranlux import Generator, cuda_header

STREAMS, MOST = 33, 3000
KERNEL = r"""
extern "C" __global__ void draw(unsigned *states, int n_streams, const int *counts, int most, double *out) {
  EACH_STREAM {
    ranlux::Stream stream(states, n_streams, k);
    for (int j = counts[k]; j < counts[n_streams + k]; j++)
      out[k * most + j] = j % 5 == 0 ? double(stream.raw()) : j % 5 == 1 ? stream.normal()
                        : j % 5 == 2 ? stream.uniform<float>() : stream.uniform();
    stream.save();
  }
}
"""
ON_HOST = r"""
#include <math.h>
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define EACH_STREAM for (int k = 0; k < n_streams; k++)
"""


def compiled(engine, backend, folder):
    if backend == "cuda":
        source = (
            "#define EACH_STREAM if (const int k = threadIdx.x; k < n_streams)\n"
            + cuda_header(engine)
            + KERNEL
        )
        return lambda *arguments: namespace("cuda").RawKernel(source, "draw")((1,), (64,), arguments)
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", folder / "draw.so"]
    subprocess.run(command, input=ON_HOST + cuda_header(engine) + KERNEL, text=True, check=True)
    draw = ctypes.CDLL(str(folder / "draw.so")).draw
    return lambda *arguments: draw(*(ctypes.c_void_p(a.ctypes.data) if a.ndim else int(a) for a in arguments))


@pytest.mark.parametrize(
    "engine", ["james_lux0", "james_lux3", "std_ranlux24", "ranluxpp", "luscher_ranlxs1", "luscher_ranlxd2"]
)
def test_kernels_draw_the_generators_numbers_and_go_on(backend, tmp_path, engine):
    def generator(backend):
        made = Generator(engine, 8061, streams=STREAMS, backend=backend)
        made.skip(1)
        return made

    wanted = generator("cpu").uniform(MOST)
    for j, (method, dtype) in enumerate([("raw", None), ("normal", None), ("uniform", np.float32)]):
        wanted[:, j::5] = getattr(generator("cpu"), method)(MOST, dtype)[:, j::5]
    draw, states = compiled(engine, backend, tmp_path), generator(backend).device_states()
    out = namespace(backend).zeros((STREAMS, MOST))
    stops = np.int32([[0] * STREAMS, 23 + np.arange(STREAMS) * 3, [MOST] * STREAMS])
    for counts in (stops[:2], stops[1:]):
        draw(states, np.int32(STREAMS), to_backend(counts, backend), np.int32(MOST), out)
    assert (to_host(out) == wanted).all()


@pytest.mark.gpu
def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ranlux_slab.py"))
    share, error, exact = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert abs(share - exact) < 4 * error < 1e-3


QUOTIENTS = r"""
extern "C" __global__ void count_wrong(int *n_wrong) {
  unsigned long long bits = blockIdx.x * blockDim.x + threadIdx.x;
  const auto next = [&] {
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15ULL + 1;
    return __longlong_as_double((1000LL << 52) + (bits >> 7));
  };
  for (int k = 0; k < 4096; k++) {
    const double a = next(), b = __longlong_as_double(__double_as_longlong(next()) | (1LL << k % 53) - 1);
    if (ranlux::quotient(a, b) != a / b) atomicAdd(n_wrong, 1);
  }
}
"""


@pytest.mark.gpu
def test_the_normals_division_rounds_as_ieee_does():
    """A divisor that ends in many ones is the hard case for Newton's method."""
    cupy = namespace("cuda")
    n_wrong = cupy.zeros(1, np.int32)
    cupy.RawKernel(cuda_header() + QUOTIENTS, "count_wrong")((4096,), (256,), (n_wrong,))
    assert not n_wrong.item()
