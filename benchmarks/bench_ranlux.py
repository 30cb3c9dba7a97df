"""Times RANLUX. A sample of each array is compared with the big-integer reference before it is timed.

    python benchmarks/bench_ranlux.py [gpu] [engines] [cpu] [--seed N]

`cpu` needs a C compiler and GSL (libgsl-dev).
"""

import ctypes
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from timing import device_s, median_s, print_hardware, report, require, run_parts
from verikernels import Verdict, ranlux
from verikernels.backends import Array, Backend, namespace, to_host
from verikernels.ranlux import reference
from verikernels.ranlux.engines import ENGINES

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


def philox_s(out: Array) -> float:
    from cupy_backends.cuda.libs import curand

    fill = partial(curand.generateUniform, curand.createGenerator(_PHILOX), out.data.ptr, out.size)
    fill()
    seconds = device_s(fill)
    report("cuRAND's Philox, 2^30 float32", seconds, f"{SIZE / seconds / 1e9:.0f} G/s")
    return seconds


def beside_philox(name: str, seed: int, out: Array, rival_s: float) -> None:
    fill = partial(checked_generator(name, seed, out, "cuda").uniform, out=out)
    seconds = device_s(fill)
    note = f"{SIZE / seconds / 1e9:.0f} G/s, {rival_s / seconds:.2f} of Philox"
    report(
        f"{name}, {len(out):,} stream(s)",
        seconds,
        f"{note}; the whole call {median_s(fill, 'cuda') * 1e3:.3g} ms",
    )


def gpu(seed: int) -> None:
    print_hardware("cuda")
    cupy = namespace("cuda")
    out = cupy.empty(SIZE, np.float32)
    rival_s = philox_s(out)
    for name in ("james_lux3", "james_lux4"):
        for streams in (STREAMS, 2**20, 1):
            beside_philox(name, seed, out.reshape(streams, -1), rival_s)

    generator = ranlux.Generator(seed=seed, streams=4 * STREAMS)
    rows, sums, states = out.reshape(4 * STREAMS, -1), cupy.empty(4 * STREAMS), generator.device_states()
    kernel = cupy.RawKernel(ranlux.cuda_header() + _IN_A_KERNEL, "total")
    launch = partial(kernel, (len(rows) // 128,), (128,), (states, np.int32(rows.shape[1]), sums))
    launch()
    require(
        cupy.allclose(sums, generator.uniform(out=rows).sum(axis=1, dtype=float), rtol=1e-13),
        "a kernel's sums agree",
    )
    for work, call in (
        ("summed inside a user's kernel", launch),
        ("as normals", partial(generator.normal, out=rows)),
    ):
        seconds = device_s(call)
        report(f"james_lux3 {work}", seconds, f"{SIZE / seconds / 1e9:.0f} G/s")
    set_up(seed, "cuda")

    pool, started = cupy.cuda.MemoryPool(), time.perf_counter()
    with cupy.cuda.using_allocator(pool.malloc):
        solution = ranlux.solve(seed=seed, streams=10**3, count=10**9, keep_numbers=False)
    require(solution.verdict == Verdict.REPRODUCED, "the sample is reproduced")
    p_values = np.round([solution.p_uniformity, solution.p_serial, solution.p_streams], 2)
    note = f"{pool.total_bytes() / 2**30:.1f} GiB on the device; p-values {p_values}"
    report("the statistics of 10^12 numbers", time.perf_counter() - started, note)


def engines(seed: int) -> None:
    print_hardware("cuda")
    out = namespace("cuda").empty((STREAMS, SIZE // STREAMS), np.float32)
    rival_s = philox_s(out)
    for name in ENGINES:
        beside_philox(name, seed, out, rival_s)


def set_up(seed: int, backend: Backend) -> None:
    checked_generator("james_lux3", seed, namespace(backend).empty((10**6, 1)), backend)
    start = partial(ranlux.Generator, seed=seed, streams=10**6, backend=backend)
    report("starting a million streams", median_s(start, backend))


def cpu(seed: int) -> None:
    import numba

    print_hardware("cpu")
    numba.set_num_threads(1)
    out, theirs = np.empty((1, 2**24)), np.empty(2**24)
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "cc",
            "-O3",
            "-DHAVE_INLINE",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-lgsl",
            "-o",
            f"{folder}/gsl.so",
        ]
        subprocess.run(command, input=_GSL, text=True, check=True)
        fill = ctypes.CDLL(str(Path(folder, "gsl.so"))).fill
    rival = partial(fill, ctypes.c_ulong(seed), ctypes.c_long(out.size), ctypes.c_void_p(theirs.ctypes.data))
    rival_s = median_s(rival, repeats=3)
    report("GSL's ranlux, 2^24 float64", rival_s, f"{rival_s / out.size * 1e9:.1f} ns a number")
    for name in ENGINES:
        generator = checked_generator(name, seed, out, "cpu")
        require(name != "gsl_ranlux" or (out == theirs).all(), "GSL agrees")
        seconds = median_s(partial(generator.uniform, out=out))
        ratio = f", {rival_s / seconds:.1f} times GSL" * (name == "gsl_ranlux")
        report(f"one core, {name}", seconds, f"{seconds / out.size * 1e9:.2f} ns a number{ratio}")
    set_up(seed, "cpu")


if __name__ == "__main__":
    run_parts(__doc__, gpu, engines, cpu, seed=314159265)
