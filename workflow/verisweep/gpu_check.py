"""The steps from the driver to a launch, up to the first that fails."""

import os
import re
from collections.abc import Callable
from importlib.metadata import distributions

from verikernels._runtime import backends
from verikernels._runtime.capabilities import OLDEST_CAPABILITY, ask_driver, fitting_cuda
from verikernels._runtime.watchdog import has_watchdog
from verikernels.errors import size_text

_NOTABLY_SLOWER = 4


def check_gpus(say: Callable[[str], None]) -> bool:
    """Say what each step finds. Returns whether this machine's GPUs can be used."""
    driver, capabilities = ask_driver()
    names = {found.name or "" for found in distributions()}
    builds = sorted(name for name in names if re.fullmatch(r"cupy(-.+)?", name))
    say(f"Driver: {f'for CUDA {driver}' if driver else 'none that nvidia-smi can reach'}")
    if capabilities:
        say(f"Compute capability: {', '.join('{}.{}'.format(*one) for one in capabilities)}")
    say(f"CuPy: {', '.join(builds) or 'not installed'}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    say(f"CUDA_VISIBLE_DEVICES: {'not set' if visible is None else repr(visible)}")
    if obstacle := backends.gpu_obstacle() or _try_each_gpu(say):
        say(f"The GPU is not used, because {obstacle}.")
        say(remedy(driver, capabilities, builds))
    return not obstacle


def _try_each_gpu(say: Callable[[str], None]) -> str:
    cupy = backends.namespace("cuda")
    for device, gpu in enumerate(backends.gpus()):
        try:
            with cupy.cuda.Device(device):
                total = int(cupy.arange(100).sum())
                line = f"GPU {device}: {gpu.name}, {size_text(backends.free_bytes('cuda'))} free"
                if has_watchdog():
                    line += "; it has a watchdog, so launches are kept under a second"
        except Exception as error:
            return f"GPU {device} cannot run a kernel: {error}"
        if gpu.slowdown >= _NOTABLY_SLOWER:
            line += f"; float64 can take about {gpu.slowdown:.0f} times as long as `plan` estimates"
        say(line)
        if total != 4950:
            return f"GPU {device} gives a wrong sum"
    return ""


def remedy(driver: int | None, capabilities: list[tuple[int, int]], builds: list[str]) -> str:
    """`driver` is its major version of CUDA, and `builds` are the installed packages of CuPy."""
    if not driver and "SLURM_JOB_ID" in os.environ:
        return "This node shows no NVIDIA driver. Name the GPUs' partition in slurm_gpu_partition."
    if not driver:
        return (
            "This machine shows no NVIDIA driver. In a container, pass the GPU in; on a login node, "
            "use --profile slurm. Otherwise studies run on the CPU."
        )
    if capabilities and max(capabilities) < OLDEST_CAPABILITY:
        return "The kernels need compute capability {}.{} or more, so studies run on the CPU.".format(
            *OLDEST_CAPABILITY
        )
    if not (fitting := fitting_cuda(driver, capabilities)):
        return "CuPy needs a driver for CUDA 12 or later; update it."
    install = f"install verisweep with the extra [cuda{fitting}], or cupy-cuda{fitting}x[ctk] itself"
    if len(builds) > 1 or any(int(major) > fitting for major in re.findall(r"\d+", " ".join(builds))):
        return f"Uninstall {' and '.join(builds)}, and then {install}."
    if builds and capabilities and min(capabilities) < OLDEST_CAPABILITY:
        return "Name only the newer GPUs in CUDA_VISIBLE_DEVICES; `nvidia-smi -L` lists the devices."
    if builds and "CUDA_VISIBLE_DEVICES" in os.environ:
        return "If CUDA_VISIBLE_DEVICES hides the GPU, unset it; `nvidia-smi -L` lists the devices."
    return f"For this driver and GPU, {install}."
