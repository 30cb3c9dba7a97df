"""Python's audit events, as the files that a user's code reads, writes, lists or runs."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Literal

import h5py

from verikernels._runtime.user_code import Scope

Kind = Literal["read", "written", "appended", "opened", "run", "listed"]
"""A file that is `opened` may be read or written. So may one that is `run`, or is a program's argument."""

Listener = Callable[[Kind, Path], None]
listeners: list[Listener] = []
"""Each is told of every event inside a scope of a user's code."""

WORD = re.compile(r"""[^\s=<>|;&'"`,(){}\[\]]+""")
QUOTED = re.compile(r"""(?=["']([^"'\n]+)["'])""")

_Events = Iterator[tuple[Kind, Path]]


@cache
def install_hook() -> None:
    """A hook cannot be removed, so one serves all listeners."""
    sys.addaudithook(_hook)
    open_hdf5 = h5py.h5f.open

    # HDF5 opens files from C, where Python does not see it.
    @wraps(open_hdf5)
    def audited(name: bytes, *arguments: Any, **options: Any) -> Any:
        _hook("open", (name, None, os.O_RDWR))
        return open_hdf5(name, *arguments, **options)

    h5py.h5f.open = audited


def absolute(name: Any, folder: Path = Path()) -> Path:
    """Links are not followed, so that pointing one at another file counts as a change."""
    return Path(os.path.abspath(folder / os.fsdecode(name)))  # noqa: PTH100


def changed_ns(path: Path) -> int:
    """When the file last changed, or 0 if there is none."""
    try:
        return path.stat().st_ctime_ns
    except (OSError, ValueError):
        return 0


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if Scope.active and listeners and event in _EVENTS:
        # An exception here would become the user's.
        with suppress(OSError, ValueError, TypeError):
            for kind, path in _EVENTS[event](*arguments):
                for listener in listeners:
                    listener(kind, path)


def _opened(name: Any, mode: object, flags: int) -> _Events:
    path = absolute(name)
    if path.suffix == ".pyc":
        path = Path(source_from_cache(path))
    if flags & os.O_APPEND:
        yield "appended", path
    elif flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        yield "written", path
    else:
        yield "opened" if flags & os.O_RDWR else "read", path


def _renamed(source: Any, target: Any, source_folder: int, target_folder: int) -> _Events:
    """The folders are descriptors, or -1 for the current one."""
    if target_folder == -1:
        yield "written", absolute(target)


def _loaded(name: Any) -> _Events:
    if (path := absolute(name)).is_file():
        yield "run", path


def _listed(name: Any) -> _Events:
    # The import system lists each folder of sys.path. Frame 2 is the one that raised the event.
    if "importlib" not in sys._getframe(2).f_code.co_filename:
        yield "listed", absolute(name or ".")


def _started(program: Any, arguments: Any, cwd: Any = None) -> _Events:
    """The program, and the files that its arguments name. In a shell's command any word may be either."""
    listed = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments
    texts = [os.fsdecode(text) for text in (program, *listed)]
    words = {word for text in texts for word in (text, *WORD.findall(text), *QUOTED.findall(text))}
    folder = absolute(cwd or ".")
    for word in words:
        on_path = None if "/" in word else shutil.which(word)
        for path in (absolute(name, folder) for name in (word, on_path) if name):
            if changed_ns(path) and path.is_file():
                yield "run", path


_EVENTS: dict[str, Any] = {
    "open": _opened,
    "import": lambda name, file, *_: _loaded(file),
    "ctypes.dlopen": _loaded,
    "sqlite3.connect": lambda name: _opened(name, None, os.O_RDWR),
    "os.rename": _renamed,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "subprocess.Popen": lambda program, arguments, cwd, _: _started(program, arguments, cwd),
    "os.system": lambda command: _started("/bin/sh", command),
    "os.exec": lambda program, arguments, _: _started(program, arguments),
    "os.posix_spawn": lambda program, arguments, _: _started(program, arguments),
}
