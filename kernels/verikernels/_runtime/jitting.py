"""`numba.njit` with a cache that is safe to share between jobs, and that notices edits to callees."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
"""For a function that only compiled code calls. Entry points for Python would double its compile time."""


class _LabelledFiles:
    """Numba's cache files, each of which says what it was compiled for.

    Numba gives a new entry the next free file number, without a lock, and writes the index first. So two
    processes can leave one's entry pointing at the other's code, for other types, or an entry can point
    at an earlier version's. Here such a file counts as missing, and is compiled again.
    """

    def __init__(self, files: Any) -> None:
        self.files, self.flush = files, files.flush
        self.source = numba.__version__, files._source_stamp

    def save(self, key: object, code: object) -> None:
        self.files.save(key, ((self.source, key), code))

    def load(self, key: object) -> object:
        entry = self.files.load(key)
        return entry[1] if entry and entry[0] == (self.source, key) else None


def jit(**options: Any) -> Callable[..., Any]:
    """To be used wherever `numba.njit(cache=True)` would be."""

    def compiled(function: Callable[..., Any]) -> Any:
        return _with_cache(numba.njit(**options)(function), function)

    return compiled


def callback(signature: Any, **options: Any) -> Callable[..., Any]:
    """The same for `numba.cfunc`, whose result has an address."""

    def compiled(function: Callable[..., Any]) -> Any:
        made = _with_cache(CFunc(function, (signature.args, signature.return_type), {}, options), function)
        made.compile()
        return made

    return compiled


def _with_cache(owner: Any, function: Callable[..., Any]) -> Any:
    owner._cache = FunctionCache(function)
    owner._cache._cache_file = _LabelledFiles(owner._cache._cache_file)
    return owner


def jit_calling(file: str, *siblings: str) -> Callable[..., Any]:
    """`jit` for functions that call into the named sibling modules.

    Numba's cache looks only at the function's file, and would go on running a callee's old code. It names
    its files after the function, so the siblings' hash goes into that name.
    """
    sources = b"".join((Path(file).parent / f"{name}.py").read_bytes() for name in siblings)
    suffix = hashlib.sha256(sources).hexdigest()[:8]

    def with_options(**options: Any) -> Callable[..., Any]:
        def compiled(function: Callable[..., Any]) -> Any:
            function.__qualname__ += f"_{suffix}"
            return jit(**options)(function)

        return compiled

    return with_options
