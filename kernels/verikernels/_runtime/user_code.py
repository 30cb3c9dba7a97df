"""Runs a user's Python file in an isolated scope, and reports its errors with their line numbers."""

import hashlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import ClassVar

from verikernels._runtime.numba_internals.caching import bypass_cache_for
from verikernels._runtime.user_files import is_users_file
from verikernels.errors import InputError

_OUR_PACKAGES = ("__main__", "verikernels", "verisweep")


class Scope:
    """The current folder, import path and modules of one user's code.

    They are in force inside `entered`, and are kept from one entry to the next. Outside it the process has
    its own again, so that the code cannot move the results, and two studies' `helper.py` never meet.
    """

    active: ClassVar["Scope | None"] = None

    def __init__(self, folder: Path | None = None) -> None:
        """The code starts in `folder`, or in the caller's current folder without one."""
        self._start = folder
        self._cwd: str | None = None
        self._path_before: list[str] = []
        self._path_after: list[str] = []
        self._folders: list[Path] = []
        self._modules: dict[str, ModuleType] = {}
        self._hidden_names: set[str] = set()
        self._hidden: dict[str, ModuleType] = {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        if Scope.active is self:
            yield
            return
        outer, cwd, path, names = Scope.active, Path.cwd(), [*sys.path], set(sys.modules)
        hooks = sys.excepthook, sys.unraisablehook
        if self._cwd:
            os.chdir(self._cwd)
        Scope.active, finder = self, _SourceFinder(path, self._folders)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
        sys.path[:] = [*self._path_before, *path, *self._path_after]
        self._hide(self._hidden_names | self._modules.keys())
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            self._take_back(path, names - self._hidden.keys())
            sys.meta_path.remove(finder)
            Scope.active, (sys.excepthook, sys.unraisablehook) = outer, hooks
            os.chdir(cwd)

    def admit(self, *folders: Path) -> None:
        """Prepare for a user's code, whose neighbours lie in `folders`. The scope must be entered."""
        if self._start and not self._cwd:
            os.chdir(self._start)
            self._cwd = str(self._start)
        for folder in (*folders, *filter(None, [self._start])):
            if folder not in self._folders:
                self._folders.append(folder)
                sys.path.append(str(folder))
                # The caller may have imported an earlier version of a neighbour.
                self._hidden_names |= _found_in([folder], set(sys.modules) - self._modules.keys())
        self._hide(self._hidden_names - self._hidden.keys() - self._modules.keys())
        if "numba" in sys.modules:
            bypass_cache_for(_is_in_scope)

    def _hide(self, names: set[str]) -> None:
        self._hidden |= {name: sys.modules.pop(name) for name in names if name in sys.modules}

    def _take_back(self, outer_path: list[str], outer_names: set[str]) -> None:
        """Move what the code added out of the process, and into this scope."""
        is_outer = [entry in outer_path for entry in sys.path]
        first_outer = is_outer.index(True) if any(is_outer) else len(is_outer)
        self._path_before = sys.path[:first_outer]
        self._path_after = [entry for entry in sys.path[first_outer:] if entry not in outer_path]
        self._path_after += [str(f) for f in self._folders if str(f) not in self._path_after]
        own_entries = [*self._path_before, *self._path_after]
        folders = [Path(entry).absolute() for entry in own_entries if is_users_file(Path(entry).absolute())]
        own_names = _found_in([*folders, *self._folders], set(sys.modules) - outer_names)
        self._modules = {name: sys.modules.pop(name) for name in own_names}
        sys.modules.update(self._hidden)
        self._hidden = {}
        for entry in own_entries:
            sys.path_importer_cache.pop(entry, None)
        sys.path[:] = outer_path
        if self._cwd:
            self._cwd = str(Path.cwd())


def _found_in(folders: Sequence[Path], names: set[str]) -> set[str]:
    """Return the modules among `names` whose top-level module or package is in one of the folders."""
    tops, wanted = set(), {*map(os.path.normpath, folders)}
    for top in {name.partition(".")[0] for name in names} - {*_OUR_PACKAGES} - sys.stdlib_module_names:
        attributes = getattr(sys.modules.get(top), "__dict__", {})
        places = [*attributes.get("__path__", ())] or [attributes.get("__file__")]
        paths = [os.path.split(os.path.normpath(place)) for place in places if isinstance(place, str)]
        if any(folder in wanted and name.partition(".")[0] == top for folder, name in paths):
            tops.add(top)
    return {name for name in names if name.partition(".")[0] in tops}


def _is_in_scope(file: str) -> bool:
    return Scope.active is not None and is_users_file(Path(file).absolute())


class _SourceFinder:
    """Finds modules as Python does, but keeps caches out of a user's code, and prefers its neighbours."""

    def __init__(self, outer_path: list[str], folders: list[Path]) -> None:
        self._outer_path, self._folders = outer_path, folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and path is None and (not spec.origin or is_users_file(Path(spec.origin).absolute())):
            # The caller's own script may have a `helper.py` beside it too.
            own = [
                entry for entry in sys.path if entry not in self._outer_path or Path(entry) in self._folders
            ]
            if (neighbour := PathFinder.find_spec(name, own, target)) and neighbour.origin:
                spec = neighbour
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            if name == "numba":
                spec.loader = _NumbaLoader(name, spec.origin)
            elif is_users_file(Path(spec.origin)):
                spec.loader = _SourceLoader(name, spec.origin)
        return spec


class _SourceLoader(SourceFileLoader):
    """Loads source without cached bytecode, whose one-second timestamps can miss an edit."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _NumbaLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        bypass_cache_for(_is_in_scope)


def run_source(path: str, source: str) -> tuple[ModuleType, list[Path]]:
    """Run the file in the active scope, or in a new one. Returns it with the neighbours that it imported."""
    folder, scope = Path(path).parent, Scope.active or Scope()
    module = ModuleType(f"user_code_{hashlib.sha256((path + source).encode()).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    # This makes `inspect` and tracebacks read the text that was run, even if the file changes.
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    with scope.entered():
        scope.admit(folder)
        before = set(sys.modules)
        with blamed_on(path):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        neighbours = (sys.modules[name] for name in _found_in([folder], set(sys.modules) - before))
        return module, [Path(file) for one in neighbours if (file := getattr(one, "__file__", None))]


@contextmanager
def blamed_on(path: str) -> Iterator[None]:
    """Turn any exception into an `InputError` that names the line of the user's file."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: not valid Python: {error.msg}") from None
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{f', line {lines[-1]}' if lines else ''}: {reason}") from error
