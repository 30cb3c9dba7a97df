"""What a process can load before its work arrives, while it would otherwise wait."""

import importlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec

from verikernels._runtime.user_files import place_cupy_cache

SPARE_CORES = 4
"""With this many cores, processes are started on a guess of what a study will need."""


def likely_backend(wanted: str) -> str:
    """Guess what `auto` comes to, without the time that it takes to ask the driver."""
    if wanted != "auto":
        return wanted
    return "cuda" if find_spec("cupy") else "cpu"


def preload(modules: Iterable[str]) -> None:
    """Import these modules. One that cannot be imported fails where it is really used."""
    for name in modules:
        with suppress(ImportError):
            importlib.import_module(name)


def load_kernel_for(job: str, name: str) -> None:
    """Import a built-in kernel, with what it needs to "solve" or to "verify"."""
    from verikernels.interface import load_kernel

    kernel = load_kernel(name)
    preload(kernel.audit_imports if job == "verify" else kernel.solve_imports)


def load_report() -> None:
    from verisweep.report.page import prepare

    prepare()


def load_back_end(backend: str) -> None:
    """Load CuPy or Numba, without starting CUDA or a thread."""
    if backend == "cuda":
        place_cupy_cache()
        preload(["cupy"])
        return
    import numba

    # Numba loads most of itself only when it first compiles or reads its cache.
    numba.njit(lambda: 0)()
