"""Choosing a back end, and moving arrays to it. Importing this needs no CuPy."""

import importlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate
from numbers import Number
from typing import Any, Literal
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.allowance import usable_bytes
from verikernels._runtime.capabilities import capability_fault, rated_slowdown
from verikernels._runtime.user_files import place_cupy_cache
from verikernels.errors import BackendError, HostMemoryError, InputError, shown, size_text

Backend = Literal["cpu", "cuda"]
Array = Any
"""A NumPy array on the CPU back end, and a CuPy array on CUDA."""
Layout = tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
"""The shapes and dtypes of some arrays."""

_ALIGNMENT = 256
BACKENDS = ("auto", "cuda", "cpu")
_DLPACK_ON_GPU = (2, 13)
"""kDLCUDA and kDLCUDAManaged."""
_CAPABILITY_ATTRIBUTES = (75, 76)
"""cudaDevAttrComputeCapabilityMajor and Minor, for which CuPy has no names."""


@cache
def gpu_obstacle() -> str:
    """Return why CUDA cannot be used, or "" if it can. This creates no context and takes no device memory."""
    try:
        cupy = namespace("cuda")
    except ImportError as error:
        return "CuPy is not installed" if error.name == "cupy" else f"CuPy does not load: {error}"
    try:
        runtime = cupy.cuda.runtime
        if not (count := runtime.getDeviceCount()):
            return "no CUDA device is visible"
        nvrtc = cupy.cuda.nvrtc.getVersion()[0]
        for device in range(count):
            major, minor = (runtime.deviceGetAttribute(part, device) for part in _CAPABILITY_ATTRIBUTES)
            if fault := capability_fault((major, minor), nvrtc):
                name = runtime.getDeviceProperties(device)["name"].decode()
                others = "; CUDA_VISIBLE_DEVICES can leave it out" if count > 1 else ""
                return f"GPU {device} ({name}) {fault}{others}"
    except RuntimeError as error:
        return f"CUDA is not usable: {error}"
    return ""


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    is_exclusive: bool
    """Whether the GPU allows only one process at a time."""
    slowdown: float = 1.0
    """The most by which it is slower than the data-centre GPU that the kernels' estimates are for."""


def gpus() -> list[Gpu]:
    """List the GPUs that CUDA_VISIBLE_DEVICES allows, in CUDA's order, without creating a context."""
    if gpu_obstacle():
        return []
    runtime, found = namespace("cuda").cuda.runtime, []
    for device in range(runtime.getDeviceCount()):
        properties = runtime.getDeviceProperties(device)
        # CuPy returns the 16 bytes as a C string, so a zero byte truncates it.
        uuid = UUID(bytes=properties["uuid"][:16].ljust(16, b"\0"))
        mode = runtime.deviceGetAttribute(runtime.cudaDevAttrComputeMode, device)
        ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, device)
        slowdown = rated_slowdown(properties["multiProcessorCount"], ratio)
        name = properties["name"].decode()
        found.append(Gpu(name, f"{uuid}@{properties['pciBusID']:02x}", mode != 0, slowdown))
    return found


def choose(backend: str, obstacle: Callable[[], str] | None = None) -> Backend:
    """Resolve `auto` to a back end, and raise an error if `cuda` is requested but cannot run.

    `obstacle` takes the place of `gpu_obstacle`.
    """
    if backend not in BACKENDS:
        raise InputError(f"backend = {backend!r}: use auto, cuda for the GPU, or cpu")
    if backend == "cpu":
        return "cpu"
    found = (obstacle or gpu_obstacle)()
    if backend == "cuda" and found:
        raise BackendError(f"backend is cuda, but {found}; use a machine with a GPU, or backend=cpu")
    return "cpu" if found else "cuda"


def backend_of(array: object) -> Backend:
    """Return the back end whose memory holds an array."""
    device = getattr(array, "__dlpack_device__", None)
    return "cuda" if device and device()[0] in _DLPACK_ON_GPU else "cpu"


@cache
def namespace(backend: Backend) -> Any:
    """Return the back end's array module, NumPy or CuPy."""
    if backend == "cpu":
        return np
    place_cupy_cache()
    import cupy

    return cupy


@cache
def back_end(package: str | None, name: str) -> Any:
    """Import a kernel's module on first use, so that CUDA work never waits for Numba to load."""
    return importlib.import_module(f"{package}.{name}")


def as_array(array: Any) -> Array:
    """View any array as a NumPy or CuPy array on its own device. A tensor is detached from its gradient."""
    if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return array
    if getattr(array, "requires_grad", False):
        array = array.detach()
    if backend_of(array) == "cuda":
        return namespace("cuda").from_dlpack(array)
    if hasattr(array, "recordmask") and np.ma.is_masked(array):
        raise InputError("an array has masked entries, which would be read as numbers; fill or remove them")
    if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
        return np.from_dlpack(array)
    try:
        return np.asarray(array)
    except ValueError:
        raise InputError(f"{shown(array)} is not an array; give rows of one length") from None


@contextmanager
def borrowing(*given: object) -> Iterator[None]:
    """Run a block of work on the device that holds the caller's arrays, or lists of arrays.

    DLPack makes CuPy's stream wait for torch's, but not the reverse. So torch's is made to wait here, or it
    could read an unfinished result, or reuse a tensor's memory while a kernel still reads it.
    """
    lent = {(type(array), device[1]) for array, device in _placed(given) if device[0] in _DLPACK_ON_GPU}
    if not lent:
        yield
        return
    device, *others = sorted({device for _, device in lent})
    if others:
        raise InputError(f"the arrays are on the GPUs {[device, *others]}; move them to one")
    cuda, torch = namespace("cuda").cuda, sys.modules.get("torch")
    with cuda.Device(device):
        yield
        if torch and any(issubclass(kind, torch.Tensor) for kind, _ in lent):
            done = cuda.Event(disable_timing=True)
            done.record()
            cuda.runtime.streamWaitEvent(torch.cuda.current_stream(device).cuda_stream, done.ptr)


def _placed(given: Iterable[Any]) -> Iterator[tuple[object, tuple[int, int]]]:
    """Yield each array with its DLPack device. Lists of plain numbers are skipped, since they may be long."""
    for one in given:
        is_list = isinstance(one, list | tuple) and one and not isinstance(one[0], Number)
        for item in one if is_list else [one]:
            if hasattr(item, "__dlpack_device__"):
                yield item, item.__dlpack_device__()


def to_host(array: Any) -> NDArray[Any]:
    array = as_array(array)
    return array if type(array) is np.ndarray else array.get()


def to_backend(array: Any, backend: Backend) -> Array:
    return to_host(array) if backend == "cpu" else namespace(backend).asarray(as_array(array))


def empty_together(backend: Backend, layout: Layout) -> list[Array]:
    """Make uninitialised arrays of these shapes and dtypes. On the GPU they share one allocation."""
    if backend == "cpu":
        return [np.empty(shape, dtype) for shape, dtype in layout]
    cupy, (offsets, n_bytes) = namespace(backend), _offsets(layout)
    memory = cupy.cuda.alloc(n_bytes)
    return [
        cupy.ndarray(shape, dtype, memory + at) for (shape, dtype), at in zip(layout, offsets, strict=True)
    ]


@lru_cache(maxsize=256)
def _offsets(layout: Layout) -> tuple[list[int], int]:
    """Return where each array starts, and the bytes in all."""
    lengths = (-(-math.prod(shape) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT for shape, dtype in layout)
    *offsets, n_bytes = accumulate(lengths, initial=0)
    return offsets, n_bytes


def free_bytes(backend: Backend) -> int:
    """Return how many bytes are available for new arrays."""
    if backend == "cpu":
        return usable_bytes()
    cupy = namespace(backend)
    return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()


def require_memory(n_bytes: float, backend: Backend, what: str, remedy: str) -> None:
    """Refuse work that cannot fit, before any memory is taken."""
    # Asking the driver takes longer than a small solve does.
    if n_bytes > 2**27 and n_bytes > (free := free_bytes(backend)):
        where, kind = ("the GPU", InputError) if backend == "cuda" else ("this machine", HostMemoryError)
        raise kind(f"{what} needs {size_text(n_bytes)}, but {where} has {size_text(free)} free; {remedy}")
