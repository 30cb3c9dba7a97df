"""`verisweep doctor`: whether this machine's GPU can be used, or with a profile, a cluster."""

import platform
from pathlib import Path

from verikernels._runtime.allowance import usable_bytes, usable_cores
from verikernels.errors import InputError, size_text
from verisweep import __version__
from verisweep.cli.cluster_doctor import check_cluster
from verisweep.gpu_check import check_gpus


def doctor(study: Path | None, results: Path | None, backend: str | None, flags: list[str]) -> bool:
    is_for_cluster = any(flag.partition("=")[0] in ("--profile", "--executor", "-e") for flag in flags)
    if not is_for_cluster and (study or results or backend or flags):
        raise InputError("doctor takes a study and flags only to check a cluster; add --profile slurm")
    machine = f"{usable_cores()} core(s), {size_text(usable_bytes())} free"
    print(f"verisweep {__version__}, Python {platform.python_version()}, {machine}", flush=True)
    if is_for_cluster:
        return check_cluster(study, results, backend, flags)
    if is_usable := check_gpus(print):
        print("backend=auto uses the GPU.")
    return is_usable
