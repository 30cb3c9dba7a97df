"""A compiled function, beside the same arithmetic in hand-written CUDA, in JAX and under Numba's `prange`."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import verisweep
from benchmarks.parts import Rival, Row, Rows, Target, faster, part, require
from benchmarks.rivals import installed
from benchmarks.studies import ROOT
from benchmarks.timing import median_s
from verikernels._compiler.point_functions.launch import run
from verikernels._compiler.point_functions.program import Program, translate_function
from verikernels._runtime.backends import Backend, namespace, to_host
from verikernels._runtime.user_code import run_source
from verikernels.random_engines import DEFAULT, random_engines
from verisweep.user_kernels.compiled.variants import inputs_of_draws

_RECOVERY, _STEPS = 0.1, 2000
_BY_HAND = """
extern "C" __global__ void peaks(const double *rates, double recovery, int steps, double *out) {
  const int point = blockIdx.x * blockDim.x + threadIdx.x;
  double rate = rates[point], s = 0.999, i = 0.001, peak = 0, h = 0.1;
  for (int step = 0; step < steps; step++) {
    const double in1 = rate * s * i, out1 = recovery * i;
    const double i2 = i + 0.5 * h * (in1 - out1), in2 = rate * (s - 0.5 * h * in1) * i2, out2 = recovery * i2;
    const double i3 = i + 0.5 * h * (in2 - out2), in3 = rate * (s - 0.5 * h * in2) * i3, out3 = recovery * i3;
    const double i4 = i + h * (in3 - out3), in4 = rate * (s - h * in3) * i4, out4 = recovery * i4;
    const double cases = (in1 + 2 * in2 + 2 * in3 + in4) * h / 6;
    s -= cases;
    i += cases - (out1 + 2 * out2 + 2 * out3 + out4) * h / 6;
    peak = fmax(peak, i);
  }
  out[point] = peak;
}"""


def stepped(s: Any, i: Any, rate: Any, recovery: float) -> tuple[Any, Any]:
    """One Runge-Kutta step of the SIR model."""
    h, in1, out1 = 0.1, rate * s * i, recovery * i
    i2 = i + 0.5 * h * (in1 - out1)
    in2, out2 = rate * (s - 0.5 * h * in1) * i2, recovery * i2
    i3 = i + 0.5 * h * (in2 - out2)
    in3, out3 = rate * (s - 0.5 * h * in2) * i3, recovery * i3
    i4 = i + h * (in3 - out3)
    in4, out4 = rate * (s - h * in3) * i4, recovery * i4
    cases = (in1 + 2 * in2 + 2 * in3 + in4) * h / 6
    return s - cases, i + (cases - (out1 + 2 * out2 + 2 * out3 + out4) * h / 6)


@verisweep.compiled
def peak_infected(rate: float = 0.3, recovery: float = _RECOVERY, steps: int = _STEPS) -> float:
    s, i, peak = 0.999, 0.001, 0.0
    for _ in range(steps):
        s, i = stepped(s, i, rate, recovery)
        peak = max(peak, i)
    return peak


def rates_for(seed: int, n: int) -> Any:
    return np.random.default_rng(seed).uniform(0.2, 0.6, n)


def ours(rates: Any, backend: Backend) -> Callable[[], Any]:
    """A call that solves the points from arrays on the back end, once its answers have been checked."""
    function: Any = peak_infected
    program = translate_function(function, {"rate": float, "recovery": float, "steps": int}, None, 1)
    inputs = {"rate": rates, "recovery": np.array([_RECOVERY]), "steps": np.array([_STEPS])}

    def solve() -> Any:
        return run(program, inputs, np.zeros(1, np.int64), len(rates), backend).outputs["value"]

    expected = [*map(peak_infected, rates[:20].tolist())]
    require(solve()[:20].tolist() == expected, "the compiled function gives Python's bits")
    return solve


def jax_s(rates: Any, expected: Any) -> float:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)

    def peak(rate: Any) -> Any:
        def step(_: Any, state: Any) -> Any:
            s, i = stepped(state[0], state[1], rate, _RECOVERY)
            return s, i, jax.numpy.maximum(state[2], i)

        return jax.lax.fori_loop(0, _STEPS, step, (0.999, 0.001, 0.0))[2]

    solve, given = jax.jit(jax.vmap(peak)), jax.numpy.asarray(rates)
    require(np.allclose(solve(given), expected, rtol=1e-9), "JAX agrees")
    return median_s(lambda: solve(given).block_until_ready())


def study_row(n: int, backend: Backend) -> Row:
    sweep = [{"grid": {"rate": {"start": 0.2, "stop": 0.6, "num": n}}}]
    for size in (2, n):
        with tempfile.TemporaryDirectory() as folder:
            study = {"kernel": peak_infected, "sweep": sweep if size == n else None}
            started = time.perf_counter()
            found = verisweep.run(study, results=folder, backend=backend, report=False)
            elapsed_s, n_reproduced = (
                time.perf_counter() - started,
                int((found.verdict == "reproduced").sum()),
            )
            require(n_reproduced and (found.status == "ok").all(), "the sample is reproduced")
    return Row("a whole study of as many, by `verisweep.run`", elapsed_s, note=f"{n_reproduced:,} reproduced")


def slab_rows(seed: int, n: int, backend: Backend) -> Rows:
    """The example `slab`, with the start of each point's stream."""
    path = ROOT / "examples" / "compiled" / "photons.py"
    function, replicates = run_source(str(path), path.read_text("utf-8"))[0].transmit, np.arange(n)
    for name in (DEFAULT, "ranluxpp", "james_lux3"):
        engine = random_engines().get(name)
        program, points = translate_function(function, {}, None, 10**8, engine), {"rng": replicates}
        points |= {"seed": np.broadcast_to(seed, n), "replicate": replicates}

        def solve(program: Program = program, points: Any = points, engine: Any = engine) -> Any:
            inputs = inputs_of_draws(points, engine, backend)
            return run(program, inputs, np.zeros(1, np.int64), n, backend).outputs["transmitted"]

        error = abs(float(solve().mean()) - 0.4) / (0.24 / 1000 / n) ** 0.5
        require(error < 5, "the exact share gets through")
        yield Row(f"{n:,} points of 1,000 photons in a slab, `rng: {name}`", median_s(solve, backend, 3))


@part("cuda")
def compiled_gpu(seed: int) -> Rows:
    """An epidemic by 2,000 Runge-Kutta steps a point, from arrays on the GPU to arrays there. The
    hand-written kernel gives the same bits. JAX is timed if it is installed with CUDA."""
    cupy, n = namespace("cuda"), 2**20
    rates, peaks = cupy.asarray(rates_for(seed, n)), cupy.empty(n)
    solve, kernel = ours(rates, "cuda"), cupy.RawKernel(_BY_HAND, "peaks", options=("--fmad=false",))

    def by_hand() -> None:
        kernel((n // 128,), (128,), (rates, np.float64(_RECOVERY), np.int32(_STEPS), peaks))

    by_hand()
    require((solve() == peaks).all(), "the hand-written kernel gives the same bits")
    seconds, rival = median_s(solve, "cuda"), Rival("hand-written CUDA", median_s(by_hand, "cuda"))
    yield Row(
        f"{n:,} points", seconds, rival, (Target("1.2 times its time", seconds <= 1.2 * rival.seconds),)
    )
    if name := installed("jax", "`vmap` of JAX"):
        rival = Rival(name, jax_s(to_host(rates), to_host(peaks)))
        yield Row("the same", seconds, rival, faster(1, seconds, rival))
    yield study_row(n, "cuda")
    yield from slab_rows(seed, 2**18, "cuda")


@part("cpu", all_cores=True)
def compiled_cpu(seed: int) -> Rows:
    """The same on the CPU. The two are timed in turn, 15 times."""
    import numba

    n, step = 2**14, numba.njit(stepped)
    rates = rates_for(seed, n)

    @numba.njit(parallel=True)
    def by_prange(rates: Any, recovery: float, steps: int) -> Any:
        peaks = np.empty(len(rates))
        for point in numba.prange(len(rates)):
            s, i, peak = 0.999, 0.001, 0.0
            for _ in range(steps):
                s, i = step(s, i, rates[point], recovery)
                peak = max(peak, i)
            peaks[point] = peak
        return peaks

    calls = ours(rates, "cpu"), lambda: by_prange(rates, _RECOVERY, _STEPS)
    require(np.array_equal(calls[0](), calls[1]()), "Numba gives the same bits")
    rounds = [[median_s(call, repeats=1) for call in calls] for _ in range(15)]
    seconds, theirs = map(statistics.median, zip(*rounds, strict=True))
    rival = Rival(installed("numba", "`prange` of Numba"), theirs)
    yield Row(f"{n:,} points", seconds, rival, faster(1, seconds, rival))
    yield study_row(n, "cpu")
    yield from slab_rows(seed, 2**10, "cpu")
