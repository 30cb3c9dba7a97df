"""What limits each kernel's main case. Run as a program, this is what the profiler watches."""

import csv
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.lifecycle import ORIGINAL
from benchmarks.parts import Row, Rows, UnavailableError, part, require
from verikernels import Verdict, devs, knapsack, lap, lifecycle, ranlux
from verikernels._runtime.backends import namespace, to_host

_TIME = "gpu__time_duration.sum"
_UNITS = {
    "memory": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "float64": "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "instructions": "smsp__issue_active.avg.pct_of_peak_sustained_elapsed",
}
_BUSY_PERCENT = 60
_MARK = "next_case"


def _verified(solve: Callable[..., object], **timed: object) -> Callable[[], object]:
    require(to_host(vars(solve())["verdict"]).max() <= Verdict.CHECKED, "every answer is verified")
    return partial(solve, **timed)


def cases(seed: int) -> Iterator[tuple[str, Callable[[], object]]]:
    model = lifecycle.Model(
        **ORIGINAL, n_assets=1500, beta=np.random.default_rng(seed).uniform(0.9, 0.99, 2048)
    )
    yield "life-cycle, 2,048 models, `sigma` 2", _verified(partial(lifecycle.solve, model), certify=False)
    for count, n in ((16384, 32), (4096, 128), (1, 4096)):
        costs = lap.generate("uniform", n, seed=seed, replicate=np.arange(count))
        yield f"assignment, {count:,} of {n:,}²", _verified(partial(lap.solve, costs), certify=False)
    generator, out = ranlux.Generator(streams=2**16), namespace("cuda").empty((2**16, 2**14), np.float32)
    generator.uniform(out=out)
    yield "RANLUX, 2³⁰ numbers of `james_lux3`", partial(generator.uniform, out=out)
    items = knapsack.generate("uncorrelated", 1000, instance_seed=seed * 4096 + np.arange(4096))
    yield "knapsack, 4,096 uncorrelated", _verified(partial(knapsack.solve, items, capacity_ratio=0.5))
    grid = devs.flatten(devs.build("sir", size=1024))
    yield "DEVS, `sir`, 1,024²", _verified(partial(devs.solve, grid, 30, seed=seed))


def summary(work: str, launches: list[dict[str, str]]) -> Row:
    """Each launch counts by its time."""
    times_ns = [float(launch[_TIME]) for launch in launches]
    shares = {
        unit: float(np.average([float(launch[metric]) for launch in launches], weights=times_ns))
        for unit, metric in _UNITS.items()
    }
    busiest = max(shares, key=shares.__getitem__)
    bound = busiest if shares[busiest] >= _BUSY_PERCENT else "latency"
    listed = ", ".join(f"{unit} {share:.0f}%" for unit, share in shares.items())
    return Row(work, sum(times_ns) / 1e9, note=f"bound by **{bound}**: {listed}")


@part("cuda")
def gpu(seed: int) -> Rows:
    """The time of one call's launches, and the share of its peak at which Nsight Compute (`ncu`) finds each
    unit: the device's memory, the float64 pipes, and the issuing of instructions of any kind. A case is bound
    by a unit that is busy for 60% or more. Otherwise its threads mostly wait, for loads or for each other."""
    if not shutil.which("ncu"):
        raise UnavailableError("ncu is not on the PATH")
    command = ["ncu", "--csv", "--page=raw", "--print-units=base", "--profile-from-start=off"]
    command += [
        "--clock-control=none",
        "--cache-control=none",
        f"--metrics={','.join([_TIME, *_UNITS.values()])}",
    ]
    command += [sys.executable, "-m", __name__, str(seed)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    require("WrongAnswerError" not in done.stderr, "every answer is verified")
    if done.returncode:
        raise UnavailableError(f"ncu failed: {(done.stdout + done.stderr)[-500:]}")
    lines = done.stdout.splitlines()
    names = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    _units, *launches = csv.DictReader(line for line in lines if line.startswith('"'))
    launches = [{key: text.replace(",", "") for key, text in launch.items()} for launch in launches]
    groups = groupby(launches, lambda launch: _MARK in launch["Kernel Name"])
    yield from map(summary, names, ([*own] for is_mark, own in groups if not is_mark))


def main(seed: int) -> None:
    cupy = namespace("cuda")
    mark = partial(cupy.ElementwiseKernel("", "int8 x", "x = 0", _MARK), cupy.empty(1, np.int8))
    for name, call in cases(seed):
        print(_MARK + name, flush=True)
        cupy.cuda.runtime.profilerStart()
        mark()
        call()
        cupy.cuda.runtime.deviceSynchronize()
        cupy.cuda.runtime.profilerStop()


if __name__ == "__main__":
    main(int(sys.argv[1]))
