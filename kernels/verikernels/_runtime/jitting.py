"""`numba.njit` and `numba.cfunc`, with a cache that jobs can share and that notices edits to callees."""

from collections.abc import Callable
from typing import Any

import numba

from verikernels._runtime.numba_internals.caching import add_cache, uncompiled_callback
from verikernels._runtime.numba_internals.compiling import (
    LeanCompiler,
    LinkingCompiler,
    QuickCompiler,
    RolledCompiler,
)

INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
"""Options for a function that only compiled code calls. Entry points for Python double the compile time."""
LINKED = {**INNER, "pipeline_class": LinkingCompiler}
"""Like `INNER`, but the function is optimised only as a part of its callers, which compiles sooner.

The machine code can differ, so time a hot loop with both.
"""
INLINED = {**LINKED, "forceinline": True}
"""Like `LINKED`, and LLVM always inlines it. Numba's `inline="always"` compiles it anew for each call."""
ROLLED = {"nogil": True, "_nrt": False, "error_model": "numpy", "pipeline_class": RolledCompiler}
"""Options for an entry point that allocates no arrays. No loop is unrolled, so time it without them too."""
ROLLED_ALLOCATING = {**ROLLED, "_nrt": True}
"""Like `ROLLED`, where arrays are allocated. Reference counts are not pruned, so keep them out of loops."""
_DEFAULTS = {"no_cfunc_wrapper": True, "pipeline_class": QuickCompiler}


def jit(**options: Any) -> Callable[..., Any]:
    """Use this wherever `numba.njit(cache=True)` would be used."""

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**_DEFAULTS | options)(function)
        add_cache(dispatcher, function)
        return dispatcher

    return compiled


def callback(signature: Any, *, is_lowered: bool = False, **options: Any) -> Callable[..., Any]:
    """Compile a function to a C callback, which has an address.

    `is_lowered` says that it only calls what `direct_lowering.lowered` has made.
    """

    def compiled(function: Callable[..., Any]) -> Any:
        made = uncompiled_callback(
            function, signature, options, LeanCompiler if is_lowered else QuickCompiler
        )
        add_cache(made, function)
        made.compile()
        return made

    return compiled
