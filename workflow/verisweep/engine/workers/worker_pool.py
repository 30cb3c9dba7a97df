"""A solve job's workers: sizing their batches, keeping them fed, and finding the point at fault."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from verikernels.errors import BackendError
from verikernels.interface import Outcome
from verikernels.parameters import Column
from verisweep.engine.workers.processes import DeathError, Helper
from verisweep.engine.workers.worker import Failure, Survey
from verisweep.store.files import StoreError
from verisweep.store.usage import Usage

Result = tuple[slice, Outcome | str]
"""Rows, with their outcome or the message of their error."""

# Larger launches are no faster.
LAUNCH_BYTES = {"cpu": 2**28, "cuda": 2**32}
_MOST_POINTS = 2**16
# What a killed job loses. A GPU needs long batches to be full.
_BATCH_S = {"cpu": 3.0, "cuda": 15.0}
_FIRST_CPU_BATCH_S = 0.2
_LONG_S = 1.0
_MOST_CRASHES_IN_A_ROW = 10
# Large points often lie together, and say nothing about the smaller ones after them.
_MOST_KILLS_IN_A_ROW = 100
_KILLED = (
    "the solver was killed, probably for lack of memory; make the point smaller, or use a larger machine"
)


class Crew:
    def __init__(
        self,
        hire: Callable[[], Helper],
        n_workers: int,
        backend: str,
        threads: int,
        on_wait: Callable[[], None],
        usage: Usage,
    ) -> None:
        """`on_wait` is called when a batch proves to be a long one. `usage` gets what a user's code uses."""
        self._on_wait, self._usage = on_wait, usage
        self._hire, self._backend, self._threads = hire, backend, threads
        self._workers = [hire() for _ in range(n_workers)]
        try:
            self.survey: Survey = self._ask_all("survey")[0]
        except BaseException:
            self.close()
            raise
        self._ends = np.append(np.flatnonzero(np.diff(self.survey.codes)) + 1, len(self.survey.codes))
        self._work_s = np.cumsum(np.append(0, self.survey.seconds))
        self._most_s = _BATCH_S["cuda"] if backend == "cuda" else _FIRST_CPU_BATCH_S * threads
        self._crashes = self._kills = 0
        self.n_killed = 0
        """How many points were killed though they ran alone."""
        is_tight = self.survey.is_exclusive or 8 * self.survey.memory_bytes.max() >= LAUNCH_BYTES[backend]
        while is_tight and len(self._workers) > 1:
            self._workers.pop().close()

    def _ask_all(self, method: str, *arguments: object) -> list[Any]:
        for worker in self._workers:
            worker.send(method, *arguments)
        return [worker.receive() for worker in self._workers]

    def start_on(self, device: int) -> None:
        self._device = device
        free = min(self._ask_all("use", device))
        self._most_bytes = min(LAUNCH_BYTES[self._backend], free / 2 / len(self._workers))

    def machine(self) -> dict[str, str]:
        return self._workers[0].call("machine", self._device)

    def check_batches(self, rows: Column, budget_s: float, floors: Mapping[str, float]) -> str:
        return self._workers[0].call("check_batches", rows, budget_s, floors)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def solve(self, rows: slice) -> Iterator[Result]:
        """In order. A worker has its next batch before the last one's outcome is handed on."""
        batches = self._batches(rows)
        running: deque[tuple[int, slice, float]] = deque()

        def feed(worker: int) -> None:
            if batch := next(batches, None):
                self._send(worker, batch)
                running.append((worker, batch, time.perf_counter()))

        for worker in range(len(self._workers)):
            feed(worker)
        while running:
            worker, batch, started = running.popleft()
            answer = self._receive(worker)
            if isinstance(answer, Failure):
                yield from self._halve(worker, batch, answer)
                feed(worker)
            else:
                self._learn(batch, time.perf_counter() - started)
                feed(worker)
                yield batch, answer

    def _batches(self, rows: slice) -> Iterator[slice]:
        start, needs = rows.start, self.survey.memory_bytes
        while start < rows.stop:
            in_time = np.searchsorted(self._work_s, self._work_s[start] + self._most_s, side="right") - 1
            alike = self._ends[np.searchsorted(self._ends, start, side="right")]
            stop = min(max(in_time, start + self._threads), alike, start + _MOST_POINTS, rows.stop)
            # A batch is padded to its largest point.
            taken = np.maximum.accumulate(needs[start:stop]) * np.arange(1.0, stop - start + 1)
            stop = start + max(1, int(np.searchsorted(taken, self._most_bytes, side="right")))
            yield slice(start, stop)
            start = stop

    def _learn(self, batch: slice, elapsed_s: float) -> None:
        """On the CPU the clock corrects the estimate. A GPU's small batch is slow for another reason."""
        if self._backend == "cpu":
            estimated_s = self._work_s[batch.stop] - self._work_s[batch.start]
            self._most_s = min(estimated_s * _BATCH_S["cpu"] / elapsed_s, 8 * max(self._most_s, estimated_s))

    @property
    def _has_given_up(self) -> bool:
        return self._crashes >= _MOST_CRASHES_IN_A_ROW or self._kills >= _MOST_KILLS_IN_A_ROW

    def _send(self, worker: int, rows: slice) -> None:
        if not self._has_given_up:
            self._workers[worker].send("solve", rows)

    def _receive(self, worker: int) -> Outcome | Failure:
        if self._has_given_up:
            return Failure(
                f"not tried, since {self._crashes + self._kills} points in a row had crashed the solver"
            )
        if not self._workers[worker].answers_within(_LONG_S):
            self._on_wait()
        try:
            answer, usage = self._workers[worker].receive()
        except DeathError as death:
            if death.is_requested:
                raise BackendError(f"the solver was stopped ({death})") from None
            message = _KILLED if death.is_killed else f"the solver crashed: {death}"
            answer, usage = Failure(message, is_fatal=True, is_killed=death.is_killed), None
        if usage and (edited := self._usage.merge(usage)):
            raise StoreError(f"{edited[0]} changed while it was in use; run again")
        if not isinstance(answer, Failure):
            self._crashes = self._kills = 0
        elif answer.is_fatal:
            self._workers[worker].close()
            self._workers[worker] = self._hire()
            self._workers[worker].call("use", self._device)
        return answer

    def _halve(self, worker: int, rows: slice, failure: Failure) -> Iterator[Result]:
        """Try the halves of a batch that failed, until the points at fault stand alone."""
        size = rows.stop - rows.start
        if size == 1 or failure.is_general or self._has_given_up:
            self._crashes += failure.is_fatal and not failure.is_killed
            self._kills += failure.is_killed
            self.n_killed += failure.is_killed
            yield rows, failure.message
            return
        middle, both_pass = rows.start + size // 2, True
        for half in (slice(rows.start, middle), slice(middle, rows.stop)):
            self._send(worker, half)
            answer = self._receive(worker)
            if isinstance(answer, Failure):
                both_pass = False
                yield from self._halve(worker, half, answer)
            else:
                yield half, answer
        if both_pass:
            # No point was at fault, so memory was short.
            self._most_bytes = min(self._most_bytes, size / 2 * self.survey.memory_bytes[rows].max())
