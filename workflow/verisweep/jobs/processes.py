"""Processes of a job: helpers that may crash, and leaving when the run has gone."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil

_WATCH_S = 0.2


def exit_with(pid: int) -> None:
    """End this process once that one has. A killed run would otherwise leave its jobs holding GPUs."""

    def watch() -> None:
        try:
            other = psutil.Process(pid)
            while other.is_running() and other.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_S)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class DeathError(Exception):
    def __init__(self, exit_code: int) -> None:
        super().__init__(signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}")
        self.from_outside = -exit_code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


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
        pass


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
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise DeathError(self._process.exitcode or 0) from None
        if error:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(make: Callable[[], object], pipe: Connection, parent: int) -> None:
    exit_with(parent)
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
