"""CUDA sources, their compiler options, and launches on the current stream."""

import math
import pkgutil
import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.watchdog import CutKernel, launch_s_on, with_cuts
from verikernels.errors import BackendError

# Without --fmad=false NVRTC fuses multiply-add, and results would differ from the CPU's.
OPTIONS = ("--std=c++17", "--fmad=false")
_DEFAULT_SHARED_BYTES = 48 * 1024
_WATCHDOG_HEADER = Path(__file__).resolve().with_name("headers") / "watchdog.cuh"


def read_source(path: Path, generated: tuple[tuple[str, str], ...] = (), is_cut: bool = False) -> str:
    """Return a CUDA file as one complete text, for NVRTC or for a host compiler.

    Our headers are written into the text, because CuPy's cache does not notice when a header is edited.
    `#include <generated NAME>` is replaced by the text that `generated` pairs with NAME.
    `is_cut` gives the text for a GPU with a watchdog.

    `FROM_PYTHON(module.name)` is replaced by the value of `verikernels.module.name`, so that a constant or
    an enum is defined only once. The module should not import Numba, which CUDA work does not need.

        constexpr int PERIOD = FROM_PYTHON(knapsack.problem.limits.PERIOD);
        enum Status : signed char { FROM_PYTHON(verdicts.Status) };
    """
    seen = set()

    def expand(file: Path) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = file.read_text(encoding="utf-8").replace("#pragma once", "")
        return re.sub(
            r'(?m)^#include "(.+)"$', lambda found: expand((file.parent / found[1]).resolve()), text
        )

    source = (
        expand(_WATCHDOG_HEADER) + with_cuts(expand(path.resolve())) if is_cut else expand(path.resolve())
    )
    for name, text in generated:
        source = source.replace(f"#include <generated {name}>", text)
    return re.sub(
        r"\bFROM_PYTHON\(([\w.]+)\)",
        lambda found: as_cpp(pkgutil.resolve_name("verikernels.{}:{}".format(*found[1].rsplit(".", 1)))),
        source,
    )


def as_cpp(value: Any) -> str:
    """Write a number as a C++ literal, and an `IntEnum` or a `Literal` of names as a list of enumerators."""
    if isinstance(value, type) and issubclass(value, IntEnum):
        return ", ".join(f"{name} = {int(member)}" for name, member in value.__members__.items())
    if get_origin(value) is Literal:
        return ", ".join(f"{name.upper()} = {code}" for code, name in enumerate(get_args(value)))
    if isinstance(value, int):
        return str(int(value)) if abs(value) < 2**63 else f"{int(value)}ULL"
    if isinstance(value, float) and math.isfinite(value):
        return value.hex()
    raise TypeError(f"{value!r} has no C++ form; use an integer, a finite float, an IntEnum or a Literal")


def struct(*words: int) -> Array:
    """Pack 8-byte fields into a struct that a kernel takes by value."""
    return np.array(words, np.int64).view(_struct_type(len(words)))


@cache
def _struct_type(n_words: int) -> np.dtype[np.void]:
    return np.dtype((np.void, 8 * n_words))


def address(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr


@dataclass(frozen=True)
class CudaFunction:
    """A `__global__` function, with its template arguments. It is compiled on first use, and cached."""

    source: Path
    name: str
    cooperative: bool = False
    """Whether all blocks must be resident at once, as a barrier across them needs."""
    generated: tuple[tuple[str, str], ...] = ()
    if_overdue: str = ""
    """The remedy for a block that is too long for a watchdog. A kernel with `WATCH_BLOCK` must have one."""

    def __call__(self, grid: int, block: int, *arguments: object, shared_bytes: int = 0) -> None:
        if grid:
            self.load()((grid,), (block,), arguments, shared_mem=shared_bytes)

    def resident_blocks(self, block: int, most_each: int, shared_bytes: int = 0) -> int:
        """How many blocks the device runs at once, with at most `most_each` on a multiprocessor."""
        driver = namespace("cuda").cuda.driver
        each = driver.occupancyMaxActiveBlocksPerMultiprocessor(self.load().kernel.ptr, block, shared_bytes)
        return min(each, most_each) * device_limits().multiprocessors

    def load(self) -> Any:
        device = namespace("cuda").cuda.runtime.getDevice()
        if (key := (device, launch_s_on(device) < math.inf)) not in self._loaded:
            self._loaded[key] = _load(self, *key)
        return self._loaded[key]

    @cached_property
    def _loaded(self) -> dict[tuple[int, bool], Any]:
        """The loaded function for each device. Hashing it for `_load`'s cache would slow every launch."""
        return {}


@cache
def _load(function: CudaFunction, device: int, is_cut: bool) -> Any:
    source = read_source(function.source, function.generated, is_cut)
    module = namespace("cuda").RawModule(
        code=source,
        options=OPTIONS,
        name_expressions=[function.name],
        enable_cooperative_groups=function.cooperative,
    )
    try:
        loaded = module.get_function(function.name)
    except Exception as error:
        raise BackendError(
            f"{function.name} in {function.source.name} does not compile or load: {error}"
        ) from error
    most = _limits(device).shared_bytes
    if most > _DEFAULT_SHARED_BYTES:
        loaded.max_dynamic_shared_size_bytes = most - loaded.shared_size_bytes
    if is_cut:
        multiprocessors = _limits(device).multiprocessors
        return CutKernel(loaded, function.name, function.cooperative, multiprocessors, function.if_overdue)
    return loaded


@dataclass(frozen=True)
class Limits:
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block can have, static and dynamic together."""


def device_limits() -> Limits:
    return _limits(namespace("cuda").cuda.runtime.getDevice())


@cache
def _limits(device: int) -> Limits:
    attributes = namespace("cuda").cuda.Device(device).attributes
    return Limits(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])
