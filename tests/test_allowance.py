"""A process's own memory and cores, from made-up cgroup files laid out as the kernel lays them out."""

import os
from types import SimpleNamespace

import psutil
import pytest

from verikernels._runtime import allowance, backends
from verikernels.errors import HostMemoryError

GIB = 2**30
JOB = "system.slice/slurmstepd.scope/job_7"
LAYOUTS = {
    "version 2, limited above its own group": (
        f"0::/{JOB}/step_batch/task_0",
        ["/ {root} rw shared:9 - cgroup2 cgroup2 rw"],
        {
            f"{JOB}/step_batch/task_0/memory.max": "max",
            f"{JOB}/step_batch/task_0/cpu.max": "max 100000",
            f"{JOB}/memory.max": 4 * GIB,
            f"{JOB}/memory.current": 3 * GIB,
            f"{JOB}/memory.stat": f"anon {GIB}\nfile {2 * GIB}\ninactive_file {GIB}\nactive_file {GIB}",
            f"{JOB}/cpu.max": "250000 100000",
        },
    ),
    "version 1, in a container that mounts its own group": (
        "4:memory:/docker/a\n3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
        [
            "/docker/a {root}/memory ro - cgroup cgroup rw,memory",
            "/docker/a {root}/cpu ro master:3 - cgroup cgroup rw,cpu,cpuacct",
        ],
        {
            "memory/memory.limit_in_bytes": 4 * GIB,
            "memory/memory.usage_in_bytes": 2 * GIB,
            "memory/memory.stat": f"inactive_file 5\ntotal_inactive_file {GIB}\ntotal_active_file 0",
            "cpu/cpu.cfs_quota_us": 300000,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
}
UNLIMITED = (
    "4:memory:/\n2:cpu:/",
    ["/ {root} rw - cgroup cgroup rw,memory", "/ {root} rw - cgroup cgroup rw,cpu"],
    {"memory.limit_in_bytes": 2**63 - 4096, "cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
)


@pytest.fixture
def on_node(tmp_path, monkeypatch):
    """Makes this a node of 64 cores with 500 GiB free."""

    def lay_out(groups, mounts, files):
        mountinfo = "\n".join(f"30 25 0:26 {line.format(root=tmp_path)}" for line in mounts)
        for name, content in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    def forget():
        allowance._cgroups.cache_clear()
        allowance._memory_limits.cache_clear()

    monkeypatch.setattr(allowance, "_PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=512 * GIB, available=500 * GIB)
    )
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    forget()
    yield lay_out
    forget()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cgroup_limits_memory_and_cores(on_node, layout):
    on_node(*LAYOUTS[layout])
    assert (backends.free_bytes("cpu"), allowance.usable_cores()) == (3 * GIB, 3)
    with pytest.raises(HostMemoryError, match="has 3 GiB free"):
        backends.require_memory(5 * GIB, "cpu", "it", "ask for less")


def test_without_a_cgroup_slurms_grant_counts_only_inside_the_job(on_node, monkeypatch):
    on_node(*UNLIMITED)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "10240")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert (allowance.usable_bytes(), allowance.usable_cores()) == (500 * GIB, 64)
    monkeypatch.setenv("SLURMD_NODENAME", "node1")
    own = psutil.Process().memory_info().rss
    assert 20 * GIB < allowance.usable_bytes() < 40 * GIB - own / 2 and allowance.usable_cores() == 4
