"""Which GPUs our kernels run on, and with which CUDA. Run as a script, it prints the pins for this machine.

The Makefile does that before anything is installed, so this imports only the standard library.
"""

from __future__ import annotations

import re
import subprocess
import sys

OLDEST_CAPABILITY = (7, 0)
"""Volta. The kernels rely on its independent scheduling of a warp's threads."""
_OLDEST_FOR_CUDA = {12: OLDEST_CAPABILITY, 13: (7, 5)}
# An A100 has 108 multiprocessors, and float64 at half the rate of float32.
_DATA_CENTRE_RATE = 108 / 2


def capability_fault(capability: tuple[int, int], cuda: int) -> str:
    """Why a GPU cannot be used with this major version of NVRTC, or "". It goes on from the GPU's name."""
    has = "has compute capability {}.{}".format(*capability)
    if capability < OLDEST_CAPABILITY:
        return "{}, and the kernels need {}.{}, which is a V100's".format(has, *OLDEST_CAPABILITY)
    if cuda >= 13 and capability < _OLDEST_FOR_CUDA[13]:
        return f"{has}, for which this CuPy's CUDA {cuda} cannot compile; it needs cupy-cuda12x"
    return ""


def fitting_cuda(driver: int | None, capabilities: list[tuple[int, int]]) -> int | None:
    """The newest major version of CUDA that the driver runs and that compiles for each usable GPU."""
    usable = [one for one in capabilities if one >= OLDEST_CAPABILITY]
    if not driver or (capabilities and not usable):
        return None
    fitting = [cuda for cuda, oldest in _OLDEST_FOR_CUDA.items() if all(one >= oldest for one in usable)]
    return max((cuda for cuda in fitting if cuda <= driver), default=None)


def rated_slowdown(multiprocessors: int, float32_to_float64: int) -> float:
    """How many times longer than on a data-centre GPU pure float64 work takes, roughly and at least 1."""
    return max(_DATA_CENTRE_RATE * float32_to_float64 / multiprocessors, 1.0)


def ask_driver() -> tuple[int | None, list[tuple[int, int]]]:
    """The major version of CUDA that the driver offers, and each GPU's compute capability."""
    version = re.search(r"CUDA.* Version: *(\d+)", _nvidia_smi())
    listed = _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader") if version else ""
    capabilities = [(int(major), int(minor)) for major, minor in re.findall(r"(?m)^(\d+)\.(\d+)", listed)]
    return int(version[1]) if version else None, capabilities


def _nvidia_smi(*flags: str) -> str:
    try:
        return subprocess.run(["nvidia-smi", *flags], capture_output=True, text=True, check=False).stdout
    except OSError:
        return ""


if __name__ == "__main__":
    driver, capabilities = ask_driver()
    cuda = fitting_cuda(driver, capabilities)
    if driver and not cuda:
        fault = capability_fault(max(capabilities), 12) if capabilities else ""
        print(f"The GPU {fault or 'has a driver older than CUDA 12'}, so the CPU is used.", file=sys.stderr)
    print(f"cuda{cuda}" if cuda else "cpu")
