"""What the benchmarks share: the command line, clocks, the hardware's name and the table."""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from verikernels.backends import Backend, gpu_obstacle, namespace


def run_parts(description: str | None, *functions: Callable[..., None], **options: int) -> None:
    """Run the parts that the command line names. Each option is a flag with its default, passed to each."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all that can run by default"
    )
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = vars(parser.parse_args())
    for part in arguments.pop("parts") or (["cpu"] if gpu_obstacle() else parts):
        if part not in parts:
            parser.error(f"there is no part '{part}'")
        parts[part](**arguments)


def median_s(call: Callable[[], object], backend: Backend = "cpu", repeats: int = 7) -> float:
    """Wall time of the whole call, Python included, until the device has finished. Warm it up first."""
    wait = namespace("cuda").cuda.runtime.deviceSynchronize if backend == "cuda" else lambda: None
    times = []
    for _ in range(repeats):
        wait()
        started = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def device_s(call: Callable[[], object], repeats: int = 7) -> float:
    """Median time of the call's work on the device, which is kept busy until all of it has been queued."""
    cupy, times = namespace("cuda"), []
    ballast, start, stop = cupy.empty(2**28, np.float32), cupy.cuda.Event(), cupy.cuda.Event()
    for _ in range(repeats):
        # This also flushes the cache.
        for _ in range(8):
            ballast.fill(1)
        start.record()
        call()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) / 1e3)
    return statistics.median(times)


def require(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"wrong answer, so no timing: expected that {claim}")


def print_hardware(backend: Backend) -> None:
    if backend == "cuda":
        name = namespace("cuda").cuda.runtime.getDeviceProperties(0)["name"].decode()
    else:
        info = Path("/proc/cpuinfo")
        lines = info.read_text().splitlines() if info.exists() else []
        name = next(
            (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
        )
    print(f"\n{name}")


def report(work: str, seconds: float, note: str = "") -> None:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    print(f"{work:<58} {seconds * scale:>8.3g} {unit:<2}  {note}", flush=True)
