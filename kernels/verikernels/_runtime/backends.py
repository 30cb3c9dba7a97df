"""Choosing a back end, and moving arrays to it. Importing this needs no CuPy."""

import ctypes
import importlib
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate, starmap
from numbers import Integral, Number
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
_ON_HOST = frozenset({type(None), np.ndarray, int, float})
_NOTHING_TO_DO = nullcontext()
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
    if type(array) is np.ndarray or isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return array
    if _is_tensor(array):
        return _view_tensor(array)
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


def as_numbers(array: Any) -> Array:
    """Do as `as_array` does, but copy bfloat16 and the 8-bit floats to float32, which holds them exactly.

    A list or a frame that mixes integers and floats is refused if float64 would round an integer.
    """
    # A pandas frame's attribute could be one of its columns.
    if not hasattr(type(array), "dtype"):
        numbers = as_array(array)
        if type(numbers) is np.ndarray and numbers.dtype == np.float64:
            _refuse_rounded(array, numbers)
        return numbers
    if _is_narrow_float(array.dtype):
        array = array.detach().float() if _is_tensor(array) else array.astype(np.float32)
    return as_array(array)


def _refuse_rounded(given: Any, floats: NDArray[np.float64]) -> None:
    if isinstance(given, list | tuple) or hasattr(type(given), "columns"):
        large = (abs(floats) >= 2**53) & (abs(floats) < np.inf)
        originals = given.astype(object) if large.any() and hasattr(type(given), "astype") else given
        for value in np.asarray(originals, object)[large] if large.any() else ():
            if isinstance(value, Integral) and int(value) != float(value):
                raise InputError(
                    f"the integer {value} would be rounded, since it stands among floats; scale down"
                )


@cache
def _is_narrow_float(dtype: object) -> bool:
    return str(dtype).removeprefix("torch.").startswith(("bfloat16", "float8"))


def _is_tensor(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def _view_tensor(tensor: Any) -> Array:
    """DLPack takes longer than a small solve, so it is used only where it has to order two streams."""
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided:
        raise InputError(f"a tensor has the layout {tensor.layout}; give a dense one")
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    if not tensor.is_cuda:
        return tensor.detach().numpy()
    cupy, device, dtype = namespace("cuda"), tensor.get_device(), _tensor_dtypes().get(tensor.dtype)
    if dtype is None or not tensor.numel() or not _shares_stream(device):
        return cupy.from_dlpack(tensor.detach())
    shape, step = tensor.shape, dtype.itemsize
    if tensor.is_contiguous():
        strides, n_bytes = None, tensor.numel() * step
    else:
        strides = [stride * step for stride in tensor.stride()]
        n_bytes = step + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), n_bytes, tensor, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


@cache
def _tensor_dtypes() -> dict[object, np.dtype[Any]]:
    names = ("float16", "float32", "float64", "int32", "int64")
    return {getattr(sys.modules["torch"], name): np.dtype(name) for name in names}


def _torch_stream(device: int) -> int:
    """Triton and torch's own compiler ask in this way, since `torch.cuda.current_stream` is slow."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)


def _shares_stream(device: int) -> bool:
    """Whether CuPy is working on this device, and on torch's stream."""
    cuda = namespace("cuda").cuda
    return device == cuda.runtime.getDevice() and cuda.get_current_stream(device).ptr == _torch_stream(device)


def borrowing(*given: Any) -> AbstractContextManager[None]:
    """Run a block of work on the device that holds the caller's arrays, or lists of arrays.

    DLPack makes CuPy's stream wait for torch's, but not the reverse. So torch's is made to wait here, or it
    could read an unfinished result, or reuse a tensor's memory while a kernel still reads it.
    """
    devices, has_tensor = set(), False
    for one in given:
        if type(one) in _ON_HOST:
            continue
        # Lists of plain numbers are skipped, since they may be long.
        is_list = isinstance(one, list | tuple) and one and not isinstance(one[0], Number)
        for item in one if is_list else [one]:
            if _is_tensor(item):
                if item.is_cuda:
                    devices.add(item.get_device())
                    has_tensor = True
            elif type(item) not in _ON_HOST and backend_of(item) == "cuda":
                devices.add(item.__dlpack_device__()[1])
    if not devices:
        return _NOTHING_TO_DO
    if len(devices) > 1:
        raise InputError(f"the arrays are on the GPUs {sorted(devices)}; move them to one")
    (device,) = devices
    is_ready = _shares_stream(device) if has_tensor else device == namespace("cuda").cuda.runtime.getDevice()
    return _NOTHING_TO_DO if is_ready else _on_device(device, has_tensor)


@contextmanager
def _on_device(device: int, has_tensor: bool) -> Iterator[None]:
    cuda = namespace("cuda").cuda
    with cuda.Device(device):
        yield
        if has_tensor:
            done = cuda.Event(disable_timing=True)
            done.record()
            cuda.runtime.streamWaitEvent(_torch_stream(device), done.ptr)


def to_host(array: Any) -> NDArray[Any]:
    array = as_array(array)
    return array if type(array) is np.ndarray else array.get()


def bytes_of(array: Array) -> bytes:
    """Copy a contiguous array of a back end to the host. For a small one this is quicker than `to_host`."""
    if type(array) is np.ndarray or not array.size:
        return array.tobytes()
    cuda, n_bytes = namespace("cuda").cuda, array.nbytes
    if array.data.device_id != cuda.runtime.getDevice():
        return array.get().tobytes()
    pinned, stream = cuda.alloc_pinned_memory(n_bytes), cuda.get_current_stream()
    array.data.copy_to_host_async(pinned.ptr, n_bytes, stream)
    stream.synchronize()
    return ctypes.string_at(pinned.ptr, n_bytes)


def to_backend(array: Any, backend: Backend) -> Array:
    return to_host(array) if backend == "cpu" else namespace(backend).asarray(as_array(array))


def empty_together(backend: Backend, layout: Layout) -> list[Array]:
    """Make uninitialised arrays of these shapes and dtypes. On the GPU they share one allocation."""
    if backend == "cpu":
        return [*starmap(np.empty, layout)]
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
