"""A cache of compiled code that notices every edit, and that jobs can share.

Numba compiles callees and the values of globals into a function, but its cache looks only at the function's
own file. It also numbers its files without a lock, so jobs that compile at once can swap each other's code.
So our functions get other cache files, and a user's functions get no cache.

Importing this does not load Numba.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"(?m)^from verikernels([\w.]*) import (\([^)]*\)|.*)")


def add_cache(owner: Any, function: Callable[..., Any]) -> None:
    """Give a dispatcher or a C callback a cache that jobs can share, and that notices an edit to a callee."""
    import numba
    from numba.core.caching import FunctionCache

    owner._cache = FunctionCache(function)
    code = function.__code__
    mtime_ns = Path(code.co_filename).stat().st_mtime_ns
    stem = Path(owner._cache.cache_path, f"{Path(code.co_filename).stem}.{function.__name__}")
    version = numba.__version__, code.co_firstlineno, _sources_hash(code.co_filename, mtime_ns)
    owner._cache._cache_file = _CacheFiles(stem, version)


def uncompiled_callback(
    function: Callable[..., Any], signature: Any, options: dict[str, Any], compiler: type
) -> Any:
    """What `numba.cfunc` makes, before it compiles."""
    from numba.core.ccallback import CFunc

    return CFunc(function, (signature.args, signature.return_type), {}, options, compiler)


def bypass_cache_for(is_bypassed: Callable[[str], bool]) -> None:
    """From now on, Numba caches no function for whose file `is_bypassed` holds when it is defined."""
    from numba.core.caching import Cache

    def enable(cache: Any) -> None:
        cache._enabled = not is_bypassed(cache._py_func.__code__.co_filename)

    Cache.enable = enable


class _CacheFiles:
    """Stands in for Numba's index and data files. An entry is one file, named after all it depends on."""

    def __init__(self, stem: Path, version: object) -> None:
        self._stem, self._version = stem, version

    def save(self, key: object, code: object) -> None:
        from numba.core.serialize import dumps

        path = self._path(key)
        temporary = path.with_name(f"{uuid4().hex}.tmp.nbc")
        temporary.write_bytes(dumps((self._version, key, code)))
        temporary.replace(path)

    def load(self, key: object) -> object:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            version, saved_key, code = pickle.loads(self._path(key).read_bytes())
            return code if (version, saved_key) == (self._version, key) else None
        return None

    def flush(self) -> None:
        """Numba calls this to forget the entries. Ours can never be out of date."""

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((self._version, key, sys.version_info[:2])).encode()).hexdigest()
        return self._stem.with_name(f"{self._stem.name}-{digest[:20]}.nbc")


@cache
def _sources_hash(file: str, mtime_ns: int) -> str:
    """A hash of the file, and of all of our modules that it imports at its top, directly or not."""
    pending, hashes = [Path(file)], dict[Path, str]()
    while pending:
        if (path := pending.pop()) not in hashes:
            hashes[path], imported = _scan(path, path.stat().st_mtime_ns)
            pending += imported
    return hashlib.sha256("".join(sorted(hashes.values())).encode()).hexdigest()


@cache
def _scan(path: Path, mtime_ns: int) -> tuple[str, list[Path]]:
    text, imported = path.read_text("utf-8"), []
    for module, names in _IMPORT.findall(text):
        base = _PACKAGE.joinpath(*module.split("."))
        members = [base / f"{name}.py" for name in re.findall(r"\w+", names)] if base.is_dir() else []
        imported += [one for one in (base.with_suffix(".py"), *members) if one.is_file()]
    return hashlib.sha256(text.encode()).hexdigest(), imported
