"""Whether this machine has usable GPUs, and how many.

Loading CuPy and starting the driver take about as long as loading a study, so another process can do that
meanwhile. It then stays, as a driver that loses its last client may be slow to start again.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from verikernels._runtime import backends
from verisweep.engine.workers.fork_server import ServedProcess
from verisweep.engine.workers.processes import DeathError


class _Driver:
    def ask(self) -> tuple[str, int]:
        return backends.gpu_obstacle(), len(backends.gpus())


class GpuQuery:
    """Without `begin`, or if that process dies, this process asks the driver when an answer is needed."""

    def __init__(self) -> None:
        self._process: ServedProcess | None = None

    def begin(self, server: Callable[[], str]) -> None:
        """`server` gives the address of a fork server. It is called only if the question is still open."""
        if not self._process and "_answer" not in vars(self):
            with suppress(ConnectionError):
                self._process = ServedProcess(server(), _Driver)
                self._process.send("ask")

    @cached_property
    def _answer(self) -> tuple[str, int]:
        if self._process:
            with suppress(DeathError):
                return self._process.receive()
        return _Driver().ask()

    def obstacle(self) -> str:
        """Why CUDA cannot be used, or "" if it can."""
        return self._answer[0]

    def count(self) -> int:
        return self._answer[1]

    def choose(self, backend: str) -> backends.Backend:
        return backends.choose(backend, self.obstacle)
