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

from verikernels._runtime.user_files import cache_folder

_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"(?m)^from verikernels([\w.]*) import (\([^)]*\)|.*)")


def add_cache(owner: Any, function: Callable[..., Any]) -> None:
    """Give a dispatcher or a C callback a cache that jobs can share, and that notices an edit to a callee."""
    import numba

    owner._cache = _cache_class()(function)
    code, source = function.__code__, Path(function.__code__.co_filename)
    name = f"{source.stem}.{function.__name__}"
    version = numba.__version__, code.co_firstlineno, _sources_hash(str(source), source.stat().st_mtime_ns)
    folders = [Path(owner._cache.cache_path)]
    # A read-only install may have been compiled when it was made.
    if not numba.config.CACHE_DIR and (beside := source.parent / "__pycache__") not in folders:
        folders.append(beside)
    owner._cache._cache_file = _CacheFiles([folder / name for folder in folders], version)


@cache
def _cache_class() -> type:
    """Numba's cache raises if it can write neither beside the source nor in the user's home."""
    from numba.core import caching

    class LastResort(caching.UserWideCacheLocator):
        def get_cache_path(self) -> str:
            return str(cache_folder() / "numba" / self.get_suitable_cache_subpath(self._py_file))

        def ensure_cache_path(self) -> None:
            """Without any folder, code is still compiled."""
            with suppress(OSError):
                super().ensure_cache_path()

    class Implementation(caching.CompileResultCacheImpl):
        _locator_classes = (
            caching.UserProvidedCacheLocator,
            caching.InTreeCacheLocator,
            LastResort,
        )

    class Cache(caching.FunctionCache):
        _impl_class = Implementation

    return Cache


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

    def __init__(self, stems: list[Path], version: object) -> None:
        """Entries are looked for at each of the `stems`, and saved at the first."""
        self._stems, self._version = stems, version

    def save(self, key: object, code: object) -> None:
        from numba.core.serialize import dumps

        path = self._path(self._stems[0], key)
        temporary = path.with_name(f"{uuid4().hex}.tmp.nbc")
        try:
            temporary.write_bytes(dumps((self._version, key, code)))
            temporary.replace(path)
        except OSError:
            # A home that is over its quota costs only the time to compile again.
            with suppress(OSError):
                temporary.unlink()

    def load(self, key: object) -> object:
        for stem in self._stems:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                version, saved_key, code = pickle.loads(self._path(stem, key).read_bytes())
                if (version, saved_key) == (self._version, key):
                    return code
        return None

    def flush(self) -> None:
        """Numba calls this to forget the entries. Ours can never be out of date."""

    def _path(self, stem: Path, key: object) -> Path:
        digest = hashlib.sha256(repr((self._version, key, sys.version_info[:2])).encode()).hexdigest()
        return stem.with_name(f"{stem.name}-{digest[:20]}.nbc")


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
