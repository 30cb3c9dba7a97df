"""RANLUX."""

import ctypes
import shutil
import subprocess
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.parts import Rival, Row, Rows, Target, duration, faster, figure, part, require, within
from benchmarks.timing import device_s, median_s
from verikernels import Verdict, ranlux
from verikernels._runtime.backends import Array, Backend, namespace, to_host
from verikernels.ranlux.problem.engines import ENGINES
from verikernels.ranlux.verify import reference

_FIRST_SEED = 314159265
_SHARES_OF_PHILOX = {"james_lux3": 0.85, "james_lux4": 0.55}
SIZE, STREAMS = 2**30, 2**16
_PHILOX = 161
_GSL = """
#include <gsl/gsl_rng.h>
void fill(unsigned long seed, long count, double *out) {
  gsl_rng *rng = gsl_rng_alloc(gsl_rng_ranlux);
  gsl_rng_set(rng, seed);
  for (long k = 0; k < count; k++) out[k] = gsl_rng_uniform(rng);
  gsl_rng_free(rng);
}
"""
_IN_A_KERNEL = """
extern "C" __global__ void total(unsigned *states, int count, double *sums) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  ranlux::Stream stream(states, gridDim.x * blockDim.x, k);
  double sum = 0;
  for (int j = 0; j < count; j++) sum += stream.uniform<float>();
  sums[k] = sum;
}
"""


def checked_generator(name: str, seed: int, out: Array, backend: Backend) -> ranlux.Generator:
    """Fills (stream, draw) `out`, and checks the start of the first stream and the end of the last."""
    generator, engine, (streams, count) = (
        ranlux.Generator(name, seed, streams=len(out), backend=backend),
        ENGINES[name],
        out.shape,
    )
    generator.uniform(out=out)
    length = min(count, 2**14)
    for stream, positions in ((0, range(length)), (streams - 1, range(count - length, count))):
        raw = reference.outputs(engine, seed, 0, stream, positions).tolist()
        wanted = np.array(
            [reference.uniform(engine, seed, 0, stream, *pair) for pair in zip(positions, raw, strict=True)]
        )
        if out.itemsize == 4 and engine.bits == 48:
            wanted = np.floor(wanted * 2**24) / 2**24
        require((to_host(out[stream, positions.start : positions.stop]) == wanted).all(), f"{name} is exact")
    return generator


def philox(out: Array) -> Rival:
    from cupy_backends.cuda.libs import curand

    fill = partial(curand.generateUniform, curand.createGenerator(_PHILOX), out.data.ptr, out.size)
    fill()
    return Rival("cuRAND's Philox", device_s(fill))


def rate(seconds: float) -> str:
    return f"{figure(SIZE / seconds / 1e9)} G/s"


def filling(name: str, seed: int, out: Array, rival: Rival) -> Row:
    fill = partial(checked_generator(name, seed, out, "cuda").uniform, out=out)
    seconds = device_s(fill)
    note = f"{rate(seconds)}; the whole call {duration(median_s(fill, 'cuda'))}"
    return Row(f"`{name}`", seconds, rival, note=note)


@part("cuda")
def gpu(seed: int) -> Rows:
    """The device's time to store 2³⁰ float32 uniforms as (stream, draw) in 65,536 streams. The start of the
    first stream and the end of the last are held against big integers."""
    out = namespace("cuda").empty((STREAMS, SIZE // STREAMS), np.float32)
    rival = philox(out)
    for name in ENGINES:
        row, share = filling(name, _FIRST_SEED + seed, out, rival), _SHARES_OF_PHILOX.get(name)
        yield replace(row, targets=faster(share, row.seconds, rival)) if share else row


@part("cuda")
def uses(seed: int) -> Rows:
    """Other ways to draw from `james_lux3`: 2³⁰ float32 numbers, by the device's time. The last two rows are
    whole calls."""
    cupy, seed = namespace("cuda"), _FIRST_SEED + seed
    out = cupy.empty(SIZE, np.float32)
    rival, odd = philox(out), 1001
    many, one = (filling("james_lux3", seed, out.reshape(n, -1), rival) for n in (2**20, 1))
    yield replace(many, work="2²⁰ streams")
    yield replace(one, work="one stream", targets=(Target("half of many", one.seconds <= 2 * many.seconds),))
    uneven = filling("james_lux3", seed, out[: SIZE // odd * odd].reshape(-1, odd), rival)
    yield replace(uneven, work=f"{odd:,} a stream, which is no multiple of 4")

    generator = ranlux.Generator(seed=seed, streams=4 * STREAMS)
    rows, sums, states = out.reshape(4 * STREAMS, -1), cupy.empty(4 * STREAMS), generator.device_states()
    kernel = cupy.RawKernel(ranlux.cuda_header() + _IN_A_KERNEL, "total")
    launch = partial(kernel, (len(rows) // 128,), (128,), (states, np.int32(rows.shape[1]), sums))
    launch()
    expected = generator.uniform(out=rows).sum(axis=1, dtype=float)
    require(cupy.allclose(sums, expected, rtol=1e-13), "a kernel's sums agree")
    normals = partial(generator.normal, out=rows)
    on_the_cpu = ranlux.Generator.restore(generator.save(), backend="cpu").normal(96, np.float32)
    require((to_host(normals()[:, :96]) == on_the_cpu).all(), "the CPU draws the same normals")
    yield Row("summed inside a user's kernel", seconds := device_s(launch), note=rate(seconds))
    seconds = device_s(normals)
    yield Row("as normals", seconds, None, (Target("150 G/s", rows.size / seconds >= 150e9),), rate(seconds))
    yield starting(seed, "cuda")

    pool, started = cupy.cuda.MemoryPool(), time.perf_counter()
    with cupy.cuda.using_allocator(pool.malloc):
        solution = ranlux.solve(seed=seed, streams=10**3, count=10**9, numbers=False)
    require(solution.verdict == Verdict.REPRODUCED, "the sample is reproduced")
    note = f"timed once; {pool.total_bytes() / 2**30:.1f} GiB on the device"
    yield Row("the statistics of 10¹² numbers, none kept", time.perf_counter() - started, note=note)


def starting(seed: int, backend: Backend) -> Row:
    checked_generator("james_lux3", seed, namespace(backend).empty((10**6, 1)), backend)
    start = partial(ranlux.Generator, seed=seed, streams=10**6, backend=backend)
    return Row("starting a million streams", median_s(start, backend))


def gsl(seed: int, expected: Array) -> Rival:
    """Its time for a number."""
    if not (shutil.which("gsl-config") and shutil.which("cc")):
        return Rival("GSL", 56e-9, is_elsewhere=True)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-DHAVE_INLINE", "-shared", "-fPIC", "-xc", "-", "-lgsl", "-o", f"{folder}/gsl.so"]
        subprocess.run(["cc", *flags], input=_GSL, text=True, check=True)
        function = ctypes.CDLL(f"{folder}/gsl.so").fill
    out = np.empty_like(expected)
    fill = partial(function, ctypes.c_ulong(seed), ctypes.c_long(out.size), ctypes.c_void_p(out.ctypes.data))
    fill()
    require((out == expected).all(), "GSL agrees")
    version = subprocess.check_output(["gsl-config", "--version"], text=True).strip()
    return Rival(f"GSL {version}", median_s(fill, repeats=3) / out.size)


@part("cpu")
def cpu(seed: int) -> Rows:
    """The time for a number, in storing 2²⁴ float64 uniforms of one stream."""
    out, seed = np.empty((1, 2**24)), _FIRST_SEED + seed
    for name in ENGINES:
        generator = checked_generator(name, seed, out, "cpu")
        rival = gsl(seed, out) if name == "gsl_ranlux" else None
        seconds = median_s(partial(generator.uniform, out=out)) / out.size
        yield Row(f"`{name}`", seconds, rival, faster(15, seconds, rival))
    yield starting(seed, "cpu")


@part("cpu")
def in_numpy(seed: int) -> Rows:
    """`ranluxpp` behind `np.random.Generator`: the time for a double in an array of 2²², and for a call of
    `random()` in a loop of Python."""
    ours, theirs = (
        np.random.Generator(bits) for bits in (ranlux.BitGenerator("ranluxpp", seed), np.random.PCG64(seed))
    )
    out, n_calls = np.empty(2**22), 10**5
    expected = ranlux.Generator("ranluxpp", seed, backend="cpu").uniform(out.size)
    require((ours.random(out=out) == expected).all(), "NumPy gets the engine's own numbers")
    seconds, rival_s = (median_s(partial(rng.random, out=out)) / out.size for rng in (ours, theirs))
    yield Row(
        "in an array", seconds, Rival("PCG64", rival_s), (Target("5 times its time", seconds <= 5 * rival_s),)
    )
    seconds, rival_s = (min(timeit.repeat(rng.random, number=n_calls)) / n_calls for rng in (ours, theirs))
    yield Row("one by one", seconds, Rival("PCG64", rival_s), (within(1e-6, seconds),))
