"""Solve one shard. The kernel verifies each batch while its arrays are in memory."""

import os
import platform
import sys
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from filelock import FileLock

from verikernels import backends
from verikernels.backends import Backend
from verikernels.errors import BackendError, InputError
from verikernels.interface import Kernel, Outcome
from verikernels.parameters import Points, count, take
from verisweep.jobs.batches import batches, describe_exception, planned_kernel
from verisweep.store.files import Folder, create_hdf5
from verisweep.store.plans import read_header, read_table
from verisweep.store.shards import ShardWriter, write_manifest
from verisweep.study.inputs import Inputs

# Larger launches are no faster.
_LAUNCH_BYTES = {"cpu": 2**28, "cuda": 2**32}


def run(plan: Path, shard: str) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(folder, plan.stem)
    kernel, backend, wanted = (
        planned_kernel(header),
        backends.choose(header.backend),
        frozenset(header.wanted),
    )
    points = read_table(folder, plan.stem, f"shards/{shard}")
    ids = points.pop("point_id")

    with _turn_on_device(backend), create_hdf5(folder.shard(shard)) as file:
        started, clock = datetime.now(UTC), time.perf_counter()
        writer = ShardWriter(file, {name: kernel.outputs[name] for name in header.wanted}, len(ids))
        solver = _Solver(kernel, backend, wanted, header.inputs, points, writer)
        needs = kernel.estimate(header.inputs.locate(kernel, points), wanted).memory_bytes
        for rows in batches(
            kernel, points, needs, min(_LAUNCH_BYTES[backend], backends.free_bytes(backend) / 2)
        ):
            solver.solve(rows.start, rows.stop)
        writer.finish(points, ids)
    elapsed_s = time.perf_counter() - clock
    times = {"started": started.isoformat(timespec="seconds"), "elapsed_s": elapsed_s}
    write_manifest(folder, shard, wanted, _machine(backend) | times)
    print(f"{folder.root.name}: solved {len(ids):,} point(s) on {backend} in {elapsed_s:.1f} s")


@dataclass(frozen=True)
class _Solver:
    kernel: Kernel
    backend: Backend
    wanted: frozenset[str]
    inputs: Inputs
    points: Points
    writer: ShardWriter
    hashed: dict[str, object] = field(default_factory=dict)

    def solve(self, start: int, stop: int) -> None:
        """A batch that raises is halved until the points at fault stand alone."""
        try:
            outcome = self._attempt(take(self.points, slice(start, stop)))
        except BackendError:
            raise
        except Exception as error:
            message = describe_exception(error)
        else:
            self.writer.add(start, outcome)
            return
        # Outside the handler, whose traceback would keep the failed batch's arrays alive.
        if stop - start == 1:
            self.writer.add_error(start, message)
        else:
            self.solve(start, (start + stop) // 2)
            self.solve((start + stop) // 2, stop)

    def _attempt(self, points: Points) -> Outcome:
        self._require_unchanged(points)
        outcome = self.kernel.solve(self.inputs.locate(self.kernel, points), self.wanted, self.backend)
        self._require_unchanged(points)
        arrays = {
            name: (outcome.outputs.get(name), len(self.kernel.outputs[name].dims)) for name in self.wanted
        }
        for name, (array, n_dims) in {
            **arrays,
            "status": (outcome.status, 0),
            "verdict": (outcome.verdict, 0),
        }.items():
            if not isinstance(array, np.ndarray) or array.ndim != 1 + n_dims or len(array) != count(points):
                raise TypeError(
                    f"the kernel's {name} must be an array with {1 + n_dims} axes, and a row a point"
                )
        return outcome

    def _require_unchanged(self, points: Points) -> None:
        if fault := self.inputs.changed(self.kernel, points, self.hashed):
            raise InputError(fault)


def _gpu() -> dict[str, Any]:
    return backends.namespace("cuda").cuda.runtime.getDeviceProperties(0)


def _turn_on_device(backend: Backend) -> AbstractContextManager[Any]:
    """A user's jobs take turns on a GPU, so that each can size its launches by the free memory."""
    if backend == "cpu":
        return nullcontext()
    return FileLock(
        Path(tempfile.gettempdir(), f"verisweep-{os.getuid()}-gpu-{_gpu()['uuid'][:16].hex()}.lock")
    )


def _machine(backend: Backend) -> dict[str, str]:
    loaded = [
        name for name in ("verisweep", "numpy", "scipy", "numba", "cupy", "h5py") if name in sys.modules
    ]
    versions = {"python": platform.python_version(), "hdf5": h5py.version.hdf5_version}
    versions |= {name: sys.modules[name].__version__ for name in loaded}
    if backend == "cuda":
        cuda = backends.namespace("cuda").cuda
        device = _gpu()["name"].decode()
        versions |= {
            "cuda_driver": cuda.runtime.driverGetVersion(),
            "nvrtc": "{}.{}".format(*cuda.nvrtc.getVersion()),
        }
    else:
        device = f"{platform.machine()} CPU, {os.environ.get('NUMBA_NUM_THREADS', os.cpu_count())} thread(s)"
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return {"backend": backend, "device": device, "host": platform.node(), "versions": listed}
