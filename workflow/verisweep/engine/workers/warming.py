"""What a process can load before its work arrives, while it would otherwise wait."""

import importlib
from collections.abc import Iterable
from contextlib import suppress


def preload(modules: Iterable[str]) -> None:
    """Import these modules. One that cannot be imported fails where it is really used."""
    for name in modules:
        with suppress(ImportError):
            importlib.import_module(name)


def load_report() -> None:
    from verisweep.report.page import prepare

    prepare()


def load_back_end(backend: str) -> None:
    """Load CuPy or Numba, without starting CUDA or a thread."""
    if backend == "cuda":
        preload(["cupy"])
        return
    import numba

    # Numba loads most of itself only when it first compiles or reads its cache.
    numba.njit(lambda: 0)()
