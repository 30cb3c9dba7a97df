"""Processes of a job: helpers that may crash, and leaving when the run has gone."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

_WATCH_S = 0.2


def exit_with(pid: int) -> None:
    """End this process and its children once that one has. A killed run would otherwise leave its jobs."""
    own = psutil.Process()
    _after_either_ends(pid, lambda: _kill_family(own))


def end_children() -> None:
    """A process pool that a user's code left running would keep the job's log open for ever."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def _kill_family(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for member in (*process.children(recursive=True), process):
            if member.pid != os.getpid():
                with suppress(psutil.Error):
                    member.kill()


def _after_either_ends(pid: int, action: Callable[[], None]) -> None:
    """Start a watchdog that acts once this process or that one has ended.

    It is a process, since a thread cannot run while compiled code holds the interpreter's lock.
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


class DeathError(Exception):
    def __init__(self, exit_code: int) -> None:
        super().__init__(signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}")
        self.is_requested = -exit_code in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self.is_killed = -exit_code == signal.SIGKILL
        """As the system does to a process when memory runs out."""


class Helper:
    """Calls an object's methods, one at a time. This one does so in place, when the result is asked for."""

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


class ForkedHelper(Helper):
    """The object is made, and lives, in a child. CUDA works there only if this process has never used it."""

    def __init__(self, make: Callable[[], object]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make, theirs, os.getpid()))
        self._process.start()
        theirs.close()

    def send(self, method: str, *arguments: object) -> None:
        try:
            self._pipe.send((method, arguments))
        except ConnectionError:
            # `receive` says how it died.
            return

    def answers_within(self, timeout_s: float) -> bool:
        return self._pipe.poll(timeout_s)

    def receive(self) -> Any:
        try:
            # The child's own children keep the pipe open, so its death does not always show there.
            while not self._pipe.poll(_WATCH_S):
                if not self._process.is_alive() and not self._pipe.poll():
                    raise EOFError
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise DeathError(self._process.exitcode or 0) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._pipe.closed:
            return
        assert self._process.pid
        if self._process.is_alive():
            _kill_family(psutil.Process(self._process.pid))
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self._pipe.close()


def _serve(make: Callable[[], object], pipe: Connection, parent: int) -> None:
    # A session of its own lets everything that a user's code starts be ended with it.
    os.setsid()
    _after_either_ends(parent, lambda: os.killpg(0, signal.SIGKILL))
    served = None
    reply: tuple[object, Exception | None]
    while True:
        method, arguments = pipe.recv()
        try:
            served = served or make()
            reply = getattr(served, method)(*arguments), None
        except Exception as error:
            reply = None, error
        print(end="", flush=True)
        pipe.send(reply)
        del reply
