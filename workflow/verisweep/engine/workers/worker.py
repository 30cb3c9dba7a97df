"""The part of a solve job that runs the kernel. It has a process of its own, so a crash loses one batch."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from verikernels._runtime import backends
from verikernels.errors import BackendError, ContractError, InputError
from verikernels.interface import Outcome, Output
from verikernels.parameters import Column, Points, count, group_codes, take
from verisweep.engine.batching import describe_exception, planned_kernel
from verisweep.store.plans import PlanHeader
from verisweep.store.usage import Usage
from verisweep.user_kernels.recording import Recorder
from verisweep.user_kernels.repeating import batch_dependence, needs_batch_check


@dataclass(frozen=True)
class Survey:
    """What the job needs to know of the kernel, the shard and the machine."""

    outputs: Mapping[str, Output]
    codes: Column
    """Equal for points that may share a batch."""
    memory_bytes: Column
    seconds: Column
    uuids: list[str]
    is_exclusive: bool
    """Whether a GPU admits only one process."""


@dataclass(frozen=True)
class Failure:
    message: str
    is_fatal: bool = False
    """Whether the process is of no further use."""
    is_general: bool = False
    """Whether no point is to blame."""
    is_killed: bool = False
    """Whether the system killed the process, as it does when memory runs out."""


class Worker:
    def __init__(self, header: PlanHeader, points: Points) -> None:
        folder = Path(header.inputs.folder)
        code = [folder / name for name in header.inputs.hashes if name.endswith(".py")]
        self._recorder = Recorder(folder, code) if header.cohort else None
        self._kernel, self._backend = planned_kernel(header), backends.choose(header.backend)
        self._inputs, self._wanted, self._points = header.inputs, frozenset(header.wanted), points
        self._hashed: dict[str, object] = {}

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
            self._recorder = None

    def survey(self) -> Survey:
        kernel, on_gpu = self._kernel, self._backend == "cuda"
        estimate = kernel.estimate(self._inputs.locate(kernel, self._points), self._wanted)
        gpus = backends.gpus() if on_gpu else []
        return Survey(
            outputs={name: kernel.outputs[name] for name in sorted(self._wanted)},
            codes=group_codes(kernel.batch_keys(self._points), count(self._points)),
            memory_bytes=estimate.memory_bytes,
            seconds=estimate.cuda_s if on_gpu else estimate.cpu_s,
            uuids=[gpu.uuid for gpu in gpus],
            is_exclusive=any(gpu.is_exclusive for gpu in gpus),
        )

    def use(self, device: int) -> int:
        """Returns the free memory there."""
        if self._backend == "cuda":
            backends.namespace("cuda").cuda.Device(device).use()
        return backends.free_bytes(self._backend)

    def solve(self, rows: slice) -> tuple[Outcome | Failure, Usage | None]:
        """The answer, and what a user's code has newly used."""
        if not self._recorder:
            return self._answer(rows), None
        answer = None if self._recorder.changed else self._answer(rows)
        usage = self._recorder.settle()
        if answer is None or self._recorder.changed:
            answer = Failure(
                f"{self._recorder.changed} changed while it was in use; run again", is_general=True
            )
        # A point's identity covers these by their content, so they may be renamed.
        for name in self._inputs.named_by(self._kernel, take(self._points, rows)):
            usage.forget(Path(self._inputs.folder, name))
        return answer, usage

    def check_batches(self, rows: Column, budget_s: float, floors: Mapping[str, float]) -> str:
        """How the answers of these rows depend on their batch on this back end, or ""."""
        if not needs_batch_check(self._kernel):
            return ""
        return batch_dependence(self._kernel, take(self._points, rows), self._attempt, budget_s, floors)

    def _answer(self, rows: slice) -> Outcome | Failure:
        try:
            return self._attempt(take(self._points, rows))
        except Exception as error:
            if self._is_poisoned():
                return Failure(f"the GPU faulted: {describe_exception(error)}", is_fatal=True)
            if isinstance(error, BackendError):
                raise
            return Failure(describe_exception(error), is_general=isinstance(error, ContractError))

    def _attempt(self, points: Points) -> Outcome:
        self._require_unchanged(points)
        outcome = self._kernel.solve(self._inputs.locate(self._kernel, points), self._wanted, self._backend)
        self._require_unchanged(points)
        outputs = {name: outcome.outputs.get(name) for name in self._wanted}
        for name, array in {**outputs, "status": outcome.status, "verdict": outcome.verdict}.items():
            n_axes = 1 + len(self._kernel.outputs[name].dims) if name in outputs else 1
            if not isinstance(array, np.ndarray) or array.ndim != n_axes or len(array) != count(points):
                raise ContractError(
                    f"the kernel's {name} must be an array with {n_axes} axes, and a row a point"
                )
        kept = {name: outcome.outputs[name] for name in self._wanted}
        return Outcome(kept, outcome.status, outcome.verdict, outcome.messages, outcome.lengths)

    def _require_unchanged(self, points: Points) -> None:
        if fault := self._inputs.changed(self._kernel, points, self._hashed):
            raise InputError(fault)

    def _is_poisoned(self) -> bool:
        """After a fault such as an illegal address, every CUDA call of the process fails."""
        if self._backend == "cuda":
            try:
                backends.namespace("cuda").cuda.runtime.deviceSynchronize()
            except RuntimeError:
                return True
        return False

    def machine(self, device: int) -> dict[str, str]:
        names = ("verisweep", "numpy", "scipy", "numba", "cupy", "h5py")
        versions = {"python": platform.python_version(), "hdf5": h5py.version.hdf5_version}
        versions |= {name: sys.modules[name].__version__ for name in names if name in sys.modules}
        name = f"{platform.machine()} CPU, {os.environ.get('NUMBA_NUM_THREADS', os.cpu_count())} thread(s)"
        if self._backend == "cuda":
            cuda, gpu = backends.namespace("cuda").cuda, backends.gpus()[device]
            name = f"{gpu.name}, {gpu.uuid}"
            versions["cuda_driver"] = cuda.runtime.driverGetVersion()
            versions["nvrtc"] = "{}.{}".format(*cuda.nvrtc.getVersion())
        listed = ", ".join(f"{library} {version}" for library, version in versions.items())
        return {"backend": self._backend, "device": name, "host": platform.node(), "versions": listed}
