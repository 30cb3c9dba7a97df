"""Caching Numba functions that call into other files."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
"""For a function that only compiled code calls. Entry points for Python would double its compile time."""


def jit_calling(file: str, *siblings: str) -> Callable[..., Any]:
    """`numba.njit` with a cache that notices edits to the named sibling modules.

    Numba's own looks only at the function's file, and would go on running a callee's old code. It names
    its files after the function, so the siblings' hash goes into that name.
    """
    sources = b"".join((Path(file).parent / f"{name}.py").read_bytes() for name in siblings)
    suffix = hashlib.sha256(sources).hexdigest()[:8]

    def with_options(**options: Any) -> Callable[..., Any]:
        def compiled(function: Callable[..., Any]) -> Any:
            function.__qualname__ += f"_{suffix}"
            return numba.njit(cache=True, **options)(function)

        return compiled

    return with_options
