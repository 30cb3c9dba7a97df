"""What the benchmarks share: clocks, the hardware's name and the table."""

import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from verikernels.backends import Backend, namespace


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
