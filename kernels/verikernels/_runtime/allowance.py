"""The memory and cores that this process may use. A container or a job has less than its machine."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_PROC = Path("/proc/self")
# The files of a cgroup's limit and its use, and the prefix in memory.stat that includes its children.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def usable_bytes() -> int:
    """Return how much more memory can be taken without swapping or being killed."""
    return int(max(min(psutil.virtual_memory().available, *_room_in_cgroups(), _room_in_job()), 0))


def usable_cores() -> int:
    cores = [len(os.sched_getaffinity(0)), _of_job("SLURM_CPUS_ON_NODE")]
    for folder in _cgroups("cpu"):
        for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
            # Without a limit the quota is "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    cores.append(math.ceil(quota / period))
    return int(min(cores))


def usable_threads() -> int:
    """The user's `NUMBA_NUM_THREADS`, or else the usable cores. Numba's default counts all the machine's."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or usable_cores())


def _room_in_cgroups() -> Iterator[int]:
    for folder, limit, used_file, prefix in _memory_limits():
        with suppress(OSError, ValueError):
            used = int((folder / used_file).read_text())
            # The system gives up cached files before it kills anything.
            cached = re.findall(
                rf"(?m)^{prefix}(?:in)?active_file (\d+)", (folder / "memory.stat").read_text()
            )
            yield limit - used + sum(map(int, cached))


@cache
def _memory_limits() -> list[tuple[Path, int, str, str]]:
    found = []
    for folder in _cgroups("memory"):
        for limit_file, used_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                if (limit := int((folder / limit_file).read_text())) < psutil.virtual_memory().total:
                    found.append((folder, limit, used_file, prefix))
    return found


def _room_in_job() -> float:
    """Without cgroups, SLURM adds up the memory of a job's processes, and kills the job if it is too much."""
    mib = min(_of_job("SLURM_MEM_PER_NODE"), _of_job("SLURM_MEM_PER_CPU") * _of_job("SLURM_CPUS_ON_NODE"))
    if mib == math.inf or _memory_limits():
        return math.inf
    used, process = 0, psutil.Process()
    with suppress(psutil.Error):
        while process and process.uids().real == os.getuid() and not process.name().startswith("slurmstepd"):
            used, process = used + process.memory_info().rss, process.parent()
    return mib * 2**20 - used


def _of_job(name: str) -> float:
    """A number that SLURM has granted, or infinity. `salloc` sets some of them on the login node too."""
    text = os.environ.get(name, "") if "SLURMD_NODENAME" in os.environ else ""
    return (int(text) or math.inf) if text.isdigit() else math.inf


@cache
def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's cgroup and of those above it, in both versions of cgroups."""
    try:
        groups, mounts = ((_PROC / name).read_text(errors="replace") for name in ("cgroup", "mountinfo"))
    except OSError:
        return []
    paths = {
        name: Path(path)
        for names, path in re.findall(r"(?m)^\d+:([^:]*):(.*)", groups)
        for name in names.split(",")
    }
    folders = []
    for root, place, version, options in re.findall(
        r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - cgroup(2?) \S+ (\S+)", mounts
    ):
        path = paths.get("" if version else controller)
        # A container mounts only its own part of the tree.
        if path and path.is_relative_to(root) and (version or controller in options.split(",")):
            own = path.relative_to(root)
            folders += [Path(place, part) for part in (own, *own.parents)]
    return folders
