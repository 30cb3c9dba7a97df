"""Recording the files, modules and programs that a user's code really uses, through Python's audit hooks.

The hook appends each event to a temporary file, which forked children share, so a process pool's reads are
seen too. After each batch, `Recorder.settle` sorts the new events into a `Usage`.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from verikernels._runtime.user_code import Scope
from verikernels._runtime.user_files import HOME, is_users_file
from verisweep.store.usage import Usage, content_hash, stamp

# These differ between a cluster's nodes, or change by themselves, so they are watched and not hashed.
_SYSTEM = (
    *("/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/", "/run/", "/var/cache/", f"{HOME}/."),
    *("/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/share/"),
)
_SCRIPTS = {".py", ".sh", ".bash", ".r", ".jl", ".m", ".pl", ".do"}
_WORD = re.compile(r"""[^\s=<>|;&'"`,(){}\[\]]+""")
_QUOTED = re.compile(r"""(?=["']([^"'\n]+)["'])""")
_MOST_SCANNED_BYTES = 2**20
# A file's times come from a clock that lags by up to a tick.
_TICK_NS = 10_000_000

_recorders: list["Recorder"] = []
_is_hooked = False


class Recorder:
    """Records, from its making to `close`, what is used inside any scope of a user's code."""

    def __init__(self, folder: Path, code: Iterable[Path] = ()) -> None:
        """`folder` is the study's. `code` are the user's files that run without being read here."""
        global _is_hooked
        self._folder, self._events, self._n_settled = folder, tempfile.TemporaryFile("ab+"), 0  # noqa: SIM115
        self._noted: set[tuple[str, str, int]] = set()
        self._made: set[Path] = set()
        self._hashes: dict[Path, str] = {}
        self._unscanned, self._modules, self._has_run_programs = [*code], set[str](), False
        self._since_ns = time.time_ns() - _TICK_NS
        self.changed: Path | None = None
        """A file that was edited while it was in use."""
        _recorders.append(self)
        if not _is_hooked:
            # A hook cannot be removed, so there is one for all recorders.
            sys.addaudithook(_hook)
            _is_hooked = True

    def close(self) -> None:
        _recorders.remove(self)
        self._events.close()

    def note(self, kind: str, path: Path) -> None:
        if is_users_file(path) and (event := (kind, str(path), _changed_ns(path))) not in self._noted:
            self._noted.add(event)
            os.write(self._events.fileno(), f"{json.dumps(event)}\n".encode())

    def settle(self) -> Usage:
        """What has been used since the last call. Files that the code made itself are left out."""
        descriptor = self._events.fileno()
        text = os.pread(descriptor, os.fstat(descriptor).st_size - self._n_settled, self._n_settled)
        lines = text.split(b"\n")[:-1]
        self._n_settled += sum(len(line) + 1 for line in lines)
        events = [(kind, Path(path), changed_ns) for kind, path, changed_ns in map(json.loads, lines)]
        self._has_run_programs |= any(kind == "passed" for kind, _, _ in events)
        self._made |= {path for kind, path, _ in events if kind == "written"}
        usage = Usage(str(self._folder))
        for kind, path, changed_ns in events:
            if path not in self._made:
                self._sort(kind, path, changed_ns, usage)
        for path in (*self._named_in_code(), *self._new_libraries()):
            usage.add_watched(path, stamp(path))
        self._since_ns = time.time_ns() - _TICK_NS
        return usage

    def _sort(self, kind: str, path: Path, changed_ns: int, usage: Usage) -> None:
        is_system = str(path).startswith(_SYSTEM) and not path.is_relative_to(self._folder)
        if kind == "listed" or is_system:
            if path.exists():
                usage.add_watched(path, stamp(path))
            return
        if path.exists() and not path.is_file():
            return
        if changed_ns >= self._since_ns and path not in self._hashes:
            # Written during this batch: by a program, by C, or by a user who edited it just in time.
            if self._has_run_programs:
                self._made.add(path)
            elif path.exists():
                usage.add_watched(path, stamp(path))
            return
        digest, is_script = content_hash(path), path.suffix.lower() in _SCRIPTS
        if _changed_ns(path) != changed_ns:
            is_input = kind == "read" or is_script or os.access(path, os.X_OK)
            if not (is_input and changed_ns):
                self._made.add(path)
                return
            self.changed = path
        if self._hashes.setdefault(path, digest) != digest:
            self.changed = path
        usage.add_read(path, self._hashes[path])
        if digest and (is_script or kind == "passed"):
            self._unscanned.append(path)

    def _named_in_code(self) -> Iterator[Path]:
        """Files whose names stand in the code. C, a program or a spawned Python may read them unseen."""
        while self._unscanned:
            code = self._unscanned.pop()
            with suppress(OSError, UnicodeError):
                text = code.read_text("utf-8") if code.stat().st_size < _MOST_SCANNED_BYTES else ""
                words = {*_WORD.findall(text), *_QUOTED.findall(text)}
                for folder in {code.parent, self._folder}:
                    for path in (_absolute(word + end, folder) for word in words for end in ("", ".py")):
                        is_new = path not in self._made and path not in self._hashes and path != code
                        if is_new and 0 < _changed_ns(path) < self._since_ns and path.is_file():
                            yield path

    def _new_libraries(self) -> Iterator[Path]:
        """The top file of each installed package in use, which an upgrade writes anew."""
        names = {name for name in [*sys.modules] if "." not in name} - self._modules
        self._modules |= names
        for name in names:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and "-packages/" in file:
                yield Path(file)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if Scope.active and _recorders and event in _EVENTS:
        # An exception here would become the user's.
        with suppress(OSError, ValueError, TypeError):
            for kind, path in _EVENTS[event](*arguments):
                for recorder in _recorders:
                    recorder.note(kind, path)


_Events = Iterator[tuple[str, Path]]


def _opened(name: Any, mode: object, flags: int) -> _Events:
    path = _absolute(name)
    if path.suffix == ".pyc":
        path = Path(source_from_cache(path))
    is_read = flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL | os.O_APPEND)
    yield "read" if is_read else "written", path


def _renamed(source: Any, target: Any, source_folder: int, target_folder: int) -> _Events:
    """The folders are descriptors, or -1 for the current one."""
    if target_folder == -1:
        yield "written", _absolute(target)


def _loaded(name: Any) -> _Events:
    if (path := _absolute(name)).is_file():
        yield "passed", path


def _listed(name: Any) -> _Events:
    # The import system lists each folder of sys.path. Frame 2 is the one that raised the event.
    if "importlib" not in sys._getframe(2).f_code.co_filename:
        yield "listed", _absolute(name or ".")


def _started(program: Any, arguments: Any, cwd: Any = None) -> _Events:
    """The program, and the files that its arguments name. In a shell's command any word may be either."""
    listed = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments
    texts = [os.fsdecode(text) for text in (program, *listed)]
    folder = _absolute(cwd or ".")
    for word in {
        *texts,
        *(word for text in texts for word in (*_WORD.findall(text), *_QUOTED.findall(text))),
    }:
        on_path = None if "/" in word else shutil.which(word)
        for path in (_absolute(name, folder) for name in (word, on_path) if name):
            if _changed_ns(path) and path.is_file():
                yield "passed", path


_EVENTS: dict[str, Any] = {
    "open": _opened,
    "import": lambda name, file, *_: _loaded(file),
    "ctypes.dlopen": _loaded,
    "sqlite3.connect": _loaded,
    "os.rename": _renamed,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "subprocess.Popen": lambda program, arguments, cwd, _: _started(program, arguments, cwd),
    "os.system": lambda command: _started("/bin/sh", command),
    "os.exec": lambda program, arguments, _: _started(program, arguments),
    "os.posix_spawn": lambda program, arguments, _: _started(program, arguments),
}


def _absolute(name: Any, folder: Path = Path()) -> Path:
    """Links are not followed, so that pointing one at another file counts as a change."""
    return Path(os.path.abspath(folder / os.fsdecode(name)))  # noqa: PTH100


def _changed_ns(path: Path) -> int:
    """When the file last changed, or 0 if there is none."""
    try:
        return path.stat().st_ctime_ns
    except (OSError, ValueError):
        return 0
