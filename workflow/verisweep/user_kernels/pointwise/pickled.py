"""A function that is given to `verisweep.run`, as it is at that moment, with all that it refers to.

The file is the function's hash on one line, then its pickle, and then that of a compiled function's sources.
The pickle holds line numbers and the names of a notebook's cells, so it changes when the function does not.
"""

import dis
import functools
import hashlib
import inspect
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from verikernels._runtime.user_files import is_users_file
from verikernels.errors import InputError
from verisweep.engine.failures import describe_exception
from verisweep.study.kernel_origin import PICKLED
from verisweep.user_kernels.compiled.marking import max_iterations_of
from verisweep.user_kernels.compiled.sources import provide, sources_of

_CACHED = type(functools.cache(len))
_KINDS_OF_CODE = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
_NO_STATE = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "_abc_impl", "__firstlineno__"),
    *("__file__", "__cached__", "__spec__", "__loader__", "__builtins__", "__path__", "__warningregistry__"),
}


def write_function(function: Callable[..., Any], folder: Path) -> Path:
    """Write the file into `folder`, under the function's name."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    path = folder / f"{name if name.isidentifier() else 'function'}{PICKLED}"
    # Otherwise another process would import these anew, and miss what the caller has changed in them.
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        m for n, m in [*sys.modules.items()] if _is_users(m) and m.__name__ == n and n not in registered
    ]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        with path.open("wb") as file:
            file.write(_hash_of(function).encode() + b"\n")
            (pickler := _Pickler(file, bool(max_iterations_of(function)))).dump(function)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"kernel: {name} refers to something that cannot be sent to another process "
            f"({describe_exception(error)}); make that inside the function, or put the function in a file "
            f'and give "FILE.py:{name}"'
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    with path.open("ab") as file:
        pickle.dump(sources_of(pickler.codes), file)
    return path


def read_function(content: bytes) -> tuple[Callable[..., Any], str]:
    """Return the function and its hash."""
    file = io.BytesIO(content)
    digest, function = file.readline().decode().rstrip(), pickle.load(file)
    provide(pickle.load(file))
    return function, digest


def _is_users(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    is_source = isinstance(module, types.ModuleType) and isinstance(file, str) and file.endswith(".py")
    return is_source and is_users_file(Path(str(file)).absolute())


def _goes_by_value(definition: Any) -> bool:
    """Whether a function or class is the user's own, or cannot be imported by its name."""
    module = sys.modules.get(definition.__module__)
    if module is None or definition.__module__ == "__main__" or _is_users(module):
        return True
    return functools.reduce(_member, definition.__qualname__.split("."), module) is not definition


def _member(holder: Any, name: str) -> Any:
    return getattr(holder, name, None)


def _cached_anew(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, needs_sources: bool = False) -> None:
        super().__init__(file)
        self._needs_sources = needs_sources
        self.codes: list[types.CodeType] = []
        """If sources are needed, those of the functions that have gone by value."""

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops the name of the file.
        if self._needs_sources and isinstance(value, types.CodeType):
            self.codes.append(value)
            return marshal.loads, (marshal.dumps(value),)
        # Python pickles a cached function by its name, which another process does not know.
        if isinstance(value, _CACHED) and _goes_by_value(value):
            own = {name: each for name, each in vars(value).items() if name != "cache_parameters"}
            return _cached_anew, (value.__wrapped__, value.cache_parameters()), own
        return super().reducer_override(value)


def _hash_of(function: Callable[..., Any]) -> str:
    digest = hashlib.sha256()
    _Describer(types.SimpleNamespace(write=digest.update)).dump(function)
    return digest.hexdigest()


class _Describer(_Pickler):
    """Writes what an object does, without what differs between sessions. Nothing ever loads its output."""

    def persistent_id(self, value: Any) -> Any:
        """Equal texts count as equal even if they are one object, and a set's order does not count."""
        if type(value) is str:
            return value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return [type(value).__name__, sorted(value, key=repr)]
        return None

    def reducer_override(self, value: Any) -> Any:
        # What an object holds goes into its state, which may refer to the object itself.
        if isinstance(value, types.CodeType):
            return list, (), _described_code(value)
        if isinstance(value, types.FunctionType) and _goes_by_value(value):
            return list, (), _described_function(value)
        if isinstance(value, type) and value.__module__ != "builtins" and _goes_by_value(value):
            return list, (), [value.__name__, value.__bases__, _members(value)]
        if isinstance(value, types.ModuleType) and _is_users(value):
            return list, (), _members(value)
        # Numba gives each compiled function a random name.
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return list, (), [value.py_func, repr(getattr(value, "targetoptions", None))]
        return super().reducer_override(value)


def _members(holder: Any) -> list[Any]:
    return sorted((name, each) for name, each in vars(holder).items() if name not in _NO_STATE)


def _described_function(function: types.FunctionType) -> list[Any]:
    names = sorted({*_global_names(function.__code__)} & function.__globals__.keys())
    used = [(name, function.__globals__[name]) for name in names]
    defaults = function.__defaults__, function.__kwdefaults__
    return [
        function.__code__,
        defaults,
        function.__annotations__,
        _members(function),
        function.__closure__,
        used,
    ]


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _global_names(instruction.argval)


def _described_code(code: types.CodeType) -> list[Any]:
    """The instructions, each with its constant. An unused constant, such as the docstring, is left out."""
    instructions = [
        (one.opname, code.co_consts[one.arg or 0] if one.opcode in dis.hasconst else one.arg)
        for one in dis.get_instructions(code)
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KINDS_OF_CODE
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    return [counts, names, instructions, code.co_exceptiontable]
