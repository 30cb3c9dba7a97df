"""`verisweep doctor`: the steps from the driver to a launch, up to the first that fails."""

import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import distributions

from verikernels._runtime import backends
from verikernels.errors import size_text
from verisweep import __version__


def doctor() -> bool:
    print(
        f"verisweep {__version__}, Python {platform.python_version()}, {len(os.sched_getaffinity(0))} core(s)"
    )
    driver = _driver_version()
    builds = sorted(
        {found.name for found in distributions() if re.fullmatch(r"cupy(-.+)?", found.name or "")}
    )
    print(f"Driver: {f'for CUDA {driver}' if driver else 'none that nvidia-smi can reach'}")
    print(f"CuPy: {', '.join(builds) or 'not installed'}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    print(f"CUDA_VISIBLE_DEVICES: {'not set' if visible is None else repr(visible)}")
    obstacle = backends.gpu_obstacle() or _try_each_gpu()
    if obstacle:
        print(f"The GPU is not used, because {obstacle}.\n{_remedy(driver, builds)}")
    else:
        print("backend=auto uses the GPU.")
    return not obstacle


def _driver_version() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    answer = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"CUDA.* Version: *(\d+)", answer)
    return int(found[1]) if found else None


def _try_each_gpu() -> str:
    cupy = backends.namespace("cuda")
    for device, gpu in enumerate(backends.gpus()):
        try:
            with cupy.cuda.Device(device):
                total = int(cupy.arange(100).sum())
                print(f"GPU {device}: {gpu.name}, {size_text(backends.free_bytes('cuda'))} free")
        except Exception as error:
            return f"GPU {device} cannot run a kernel: {error}"
        if total != 4950:
            return f"GPU {device} gives a wrong sum"
    return ""


def _remedy(driver: int | None, builds: list[str]) -> str:
    if not driver:
        return (
            "This machine shows no NVIDIA driver. In a container, pass the GPU in; on a login node, "
            "use --profile slurm. Otherwise studies run on the CPU."
        )
    if driver < 12:
        return "CuPy needs a driver for CUDA 12 or later; update it."
    fitting = min(driver, 13)
    install = f"install verisweep with the extra [cuda{fitting}], or cupy-cuda{fitting}x[ctk] itself"
    if len(builds) > 1 or any(int(major) > driver for major in re.findall(r"\d+", " ".join(builds))):
        return f"Uninstall {' and '.join(builds)}, and then {install}."
    if builds and "CUDA_VISIBLE_DEVICES" in os.environ:
        return "If CUDA_VISIBLE_DEVICES hides the GPU, unset it; `nvidia-smi -L` lists the devices."
    return f"For this driver, {install}."
