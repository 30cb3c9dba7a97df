"""Objects that live in a process of their own, so that a crash cannot take their caller with it.

A Snakemake job forks these processes, since it is new and has used neither threads nor CUDA. Any other caller
may have used both, so it starts a new interpreter.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

_WATCH_S = 0.2
# An object that says it is idle gives back its memory after this long.
_IDLE_S = 600
_SPAWNED_MAIN = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    f"from {__name__} import serve_spawned; serve_spawned(*map(int, sys.argv[1:]))"
)


class DeathError(Exception):
    def __init__(self, exit_code: int) -> None:
        super().__init__(signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}")
        self.is_requested = -exit_code in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self.is_killed = -exit_code == signal.SIGKILL
        """The system kills a process in this way when memory runs out."""


class Process:
    """Calls the methods of an object, one at a time. The object is what `make` returns in the new process.

    This base class starts no process: it makes each call in place, when the result is asked for.
    """

    def __init__(self, make: Callable[[], object]) -> None:
        self._served = make()

    def send(self, method: str, *arguments: object) -> None:
        self._request = method, arguments

    def receive(self) -> Any:
        method, arguments = self._request
        return getattr(self._served, method)(*arguments)

    def answers_within(self, timeout_s: float) -> bool:
        return True

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        if close := getattr(self._served, "close", None):
            close()


class _ChildProcess(Process):
    _pipe: Connection
    _pid: int

    def _exit_code(self, wait: bool) -> int | None:
        raise NotImplementedError

    def send(self, method: str, *arguments: object) -> None:
        # If the child has died, `receive` says how.
        with suppress(ConnectionError):
            self._pipe.send((method, arguments))

    def answers_within(self, timeout_s: float) -> bool:
        return self._pipe.poll(timeout_s)

    def receive(self) -> Any:
        try:
            # The child's own children keep the pipe open, so its death does not always show there.
            while not self._pipe.poll(_WATCH_S):
                if self._exit_code(wait=False) is not None and not self._pipe.poll():
                    raise EOFError
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            raise DeathError(self._exit_code(wait=True) or 0) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        """End the child, and all that it has started."""
        if self._pipe.closed:
            return
        if self._exit_code(wait=False) is None:
            _kill_family(self._pid)
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        self._exit_code(wait=True)
        self._pipe.close()


class ForkedProcess(_ChildProcess):
    """CUDA works in the child only if this process has never used it."""

    def __init__(self, make: Callable[[], object]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(lambda: make, theirs, os.getpid()))
        self._process.start()
        self._pid = self._process.pid or 0
        theirs.close()

    def _exit_code(self, wait: bool) -> int | None:
        self._process.join(None if wait else 0)
        return self._process.exitcode


class SpawnedProcess(_ChildProcess):
    """A new interpreter with this one's import path. It does not run `__main__` again."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        path = json.dumps([os.fspath(entry) for entry in sys.path])
        command = [sys.executable, "-P", "-c", _SPAWNED_MAIN, str(theirs.fileno()), str(os.getpid()), path]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
        self._pid = self._process.pid
        theirs.close()
        self._pipe.send(make)

    def _exit_code(self, wait: bool) -> int | None:
        return self._process.wait() if wait else self._process.poll()


def serve_spawned(descriptor: int, parent: int) -> None:
    # A user's process pool then behaves as it does in a forked worker.
    multiprocessing.set_start_method("fork")
    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)
    _serve(pipe.recv, pipe, parent)


def _serve(get_maker: Callable[[], Callable[[], object]], pipe: Connection, parent: int) -> None:
    # A session of its own lets everything that a user's code starts be ended with it.
    if os.getsid(0) != os.getpid():
        os.setsid()
    _start_watchdog(parent, lambda: os.killpg(0, signal.SIGKILL))
    served = get_maker()()
    reply: tuple[object, Exception | None]
    with suppress(EOFError, ConnectionError):
        while not getattr(served, "is_idle", False) or pipe.poll(_IDLE_S):
            method, arguments = pipe.recv()
            try:
                reply = getattr(served, method)(*arguments), None
            except Exception as error:
                reply = None, error
            print(end="", flush=True)
            pipe.send(reply)
            del reply, arguments
    os._exit(0)


def exit_with(pid: int) -> None:
    """End this process and its children once that one has ended, so that a killed run leaves no job."""
    own = os.getpid()
    _start_watchdog(pid, lambda: os.getppid() == own and _kill_family(own))


def end_children() -> None:
    """A process pool that a user's code has left running would keep the job's log open for ever."""
    _kill_family(os.getpid())


def has_helpers() -> bool:
    """Whether this worker has any child besides its watchdog."""
    return len(psutil.Process().children()) > 1


def _kill_family(pid: int) -> bool:
    """Kill the process and its descendants, except the caller. Returns whether it was there."""
    try:
        process = psutil.Process(pid)
        family = [*process.children(recursive=True), process]
    except psutil.Error:
        return False
    for member in family:
        if member.pid != os.getpid():
            with suppress(psutil.Error):
                member.kill()
    return True


def _start_watchdog(pid: int, action: Callable[[], object]) -> None:
    """Have `action` called once this process or that one has ended.

    The watchdog is a process, since a thread cannot run while compiled code holds the interpreter's lock.
    """
    own = os.getpid()
    if os.fork():
        return
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.closerange(0, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
        with suppress(psutil.NoSuchProcess):
            other = psutil.Process(pid)
            while os.getppid() == own and other.is_running() and other.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_S)
        action()
    finally:
        os._exit(0)
